"""A whole run of `scale`: each rank count in turn, stored as it is measured."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from sqlite3 import Connection

import psutil

from kerneljudge.core.devices import check_device, device_facts
from kerneljudge.core.records import Verdict
from kerneljudge.errors import InputError
from kerneljudge.formats.distributed.format import problem_file
from kerneljudge.formats.distributed.problem import (
    DistributedProblem,
    distributed_task,
    read_source,
)
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.tensors import tensors
from kerneljudge.process.child import Ended
from kerneljudge.scale.group import Group
from kerneljudge.scale.measuring import Measurement, failed
from kerneljudge.scale.messages import LOOPBACK, Confine, Host, Join
from kerneljudge.scale.options import ScaleOptions
from kerneljudge.scale.sites import Node, Site, local_indices
from kerneljudge.stats.scaling import efficiency
from kerneljudge.store.observations import REFERENCE_SETUP, Scaling, setup_name
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, insert_source, start_run
from kerneljudge.store.scaling import Curves, Measured, Point, save_point
from kerneljudge.timing.locks import alone_on_machine

_RANK_BYTES = 64 << 20  # the least that a forked rank comes to own


class ScalePlan:
    """Refuses bad input before any rank starts."""

    def __init__(self, path: Path, options: ScaleOptions) -> None:
        check_device(options.device)
        set_precision("full")
        self.problem_file, self.options = problem_file(path), options
        self.problem = DistributedProblem(distributed_task(self.problem_file), options.settings)
        self.file = options.kernel_file(path)
        self.kernel = read_source(self.file) if self.file else None
        name = (options.setup or "").strip() or (self.file.stem if self.file else "kernel")
        self.setup = setup_name(options.experiment, name, "")
        if self.setup == REFERENCE_SETUP:
            raise InputError(f"'{name}' names the reference's curve. Give the kernel a --setup.")
        self.cases = lru_cache(maxsize=1)(self._cases)
        first = tensors(self.cases(1)[0].reference.result)
        self.dtype = str(first[0].dtype).removeprefix("torch.") if first else ""

    def _cases(self, scale: int) -> list[Expectation]:
        return [self.problem.expect(case) for case in self.problem.cases(scale)]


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
    with alone_on_machine(), Group(site, ranks, options.timeout) as group:
        cases = plan.cases(ranks if weak else 1)
        measurement = Measurement(group, plan.problem, cases, options.seconds)
        try:
            _join(group, site, plan)
            point = replace(point, reference=measurement.reference())
        except Ended as ended:
            return replace(point, reference=failed(ended))
        try:
            kernel, speedup = measurement.kernel(plan.kernel) if plan.kernel else (None, None)
        except Ended as ended:
            return replace(point, kernel=failed(ended))
    return replace(point, kernel=kernel, speedup=speedup, flags=point.flags + measurement.flags)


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
    if site.most is None and ranks * _RANK_BYTES > psutil.virtual_memory().available:
        return f"too little memory is free for {ranks} ranks"
    return None


def _join(group: Group, site: Site, plan: ScalePlan) -> None:
    options, indices = plan.options, local_indices(site.nodes(group.ranks))
    group.tell_all(Confine(plan.kernel or plan.problem.source, plan.problem.worker_memory()))
    if (meeting := site.meeting()) is None:
        ((hosted, _),) = group.tell([(Host(), [])])
        meeting = LOOPBACK, hosted.port, "group"
    devices = ["cpu" if options.device == "cpu" else f"cuda:{index}" for index in indices]
    group.tell(
        [
            (Join(rank, group.ranks, device, options.threads, meeting, options.timeout), [])
            for rank, device in enumerate(devices)
        ]
    )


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
