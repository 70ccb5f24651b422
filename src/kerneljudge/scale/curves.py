"""A whole run of `scale`: each rank count in turn, stored as it is measured."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from sqlite3 import Connection

import psutil

from kerneljudge.core.devices import device_facts
from kerneljudge.core.records import Verdict
from kerneljudge.scale.measuring import measure_point
from kerneljudge.scale.plan import ScalePlan
from kerneljudge.scale.sites import Node, Site
from kerneljudge.stats.scaling import efficiency
from kerneljudge.store.observations import REFERENCE_SETUP, Scaling
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, insert_source, start_run
from kerneljudge.store.scaling import Curves, Measured, Point, save_point
from kerneljudge.timing.locks import alone_on_machine

_RANK_BYTES = 64 << 20  # the least that a forked rank comes to own; each side has its ranks


def run_scale(
    store: Connection, plan: ScalePlan, site: Site, seen: Callable[[Point], object]
) -> Curves:
    run, points = _start(store, plan), list[Point]()
    for ranks in plan.options.counts:
        point = measure(plan, site, ranks)
        points.append(point := _with_efficiency(point, points[0] if points else point, plan))
        save_point(store, run, point, _rows(point, points[0], plan))
        seen(point)
    finish_run(store, run)
    setup = plan.setup if plan.kernel else None
    return Curves(
        run, plan.problem.task.key.name, setup, plan.options.mode, plan.options.seed, points
    )


def measure(plan: ScalePlan, site: Site, ranks: int) -> Point:
    options, nodes = plan.options, site.nodes(min(ranks, site.most or ranks))
    if why := _impossible(site, nodes, ranks, options.device):
        hole = Measured(Verdict.UNTESTED, why)
        return Point(ranks, hole, hole if plan.kernel else None, flags=[why])
    weak = options.mode == "weak"
    skipped = Measured(Verdict.UNTESTED, "the reference failed") if plan.kernel else None
    point = Point(
        ranks,
        Measured(Verdict.UNTESTED),
        skipped,
        work_ratio=plan.problem.work_ratio(ranks) if weak else None,
        flags=list(crowding(nodes, options.threads)),
    )
    with alone_on_machine():
        return measure_point(plan, site, point)


def crowding(nodes: list[Node], threads: int) -> Iterator[str]:
    for node, ranks in Counter(nodes).items():
        if ranks * threads > node.cores:
            each = f" of {threads} threads" if threads > 1 else ""
            yield f"oversubscribed: {ranks} ranks{each} on the {node.cores} cores of {node.name}"


def _impossible(site: Site, nodes: list[Node], ranks: int, device: str) -> str | None:
    if site.most is not None and ranks > site.most:
        return f"torchrun started {site.most} processes, fewer than {ranks} ranks"
    for node, count in Counter(nodes).items():
        if device == "cuda" and count > node.gpus:
            return f"{count} ranks on the {node.gpus} GPUs of {node.name}: NCCL needs one each"
    if site.most is None and 2 * ranks * _RANK_BYTES > psutil.virtual_memory().available:
        return f"too little memory is free for {ranks} ranks"
    return None


def _start(store: Connection, plan: ScalePlan) -> int:
    sources = {"problem": plan.problem.source, "kernel": plan.kernel}
    with store:
        for source in filter(None, sources.values()):
            insert_source(store, source)
    settings = asdict(plan.options) | {
        "problem": plan.problem_file,
        "kernel": plan.file,
        "sources": {name: source and source.digest for name, source in sources.items()},
    }
    facts = device_facts(plan.options.device)
    return start_run(store, "scale", settings, gather(plan.problem_file.parent, **facts))


def _with_efficiency(point: Point, single: Point, plan: ScalePlan) -> Point:
    def rated(side: Measured, alone: Measured | None) -> Measured:
        if not (side.seconds and alone and alone.seconds):
            return side
        times = alone.seconds.value, side.seconds.value
        value = efficiency(*times, point.ranks, plan.options.mode, point.work_ratio)
        return replace(side, efficiency=value)

    kernel = point.kernel and rated(point.kernel, single.kernel)
    return replace(point, reference=rated(point.reference, single.reference), kernel=kernel)


def _rows(point: Point, single: Point, plan: ScalePlan) -> Iterator[Scaling]:
    sides = {
        REFERENCE_SETUP: (point.reference, single.reference),
        plan.setup: (point.kernel, single.kernel),
    }
    for setup, (side, alone) in sides.items():
        if side and alone:
            yield Scaling(
                setup=setup,
                kernel=plan.problem.task.key.name,
                experiment="" if setup == REFERENCE_SETUP else plan.options.experiment,
                dtype=plan.dtype,
                scaling_ranks=point.ranks,
                scaling_ranked_ns=1e9 * side.seconds.value if side.seconds else None,
                scaling_single_rank_ns=1e9 * alone.seconds.value if alone.seconds else None,
                scaling_mode=plan.options.mode,
                scaling_work_ratio=point.work_ratio,
                scaling_efficiency=side.efficiency,
            )
