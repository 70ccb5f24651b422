"""A whole run of `scale`: each rank count in turn, stored as it is measured."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from sqlite3 import Connection

import psutil
import torch

from kerneljudge.core.records import Verdict
from kerneljudge.errors import InputError
from kerneljudge.formats.distributed.messages import Join
from kerneljudge.formats.distributed.problem import Problem, read_source
from kerneljudge.judge.plan import check_device
from kerneljudge.judge.remote import Ended
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.tensors import tensors
from kerneljudge.scale.group import Group
from kerneljudge.scale.measuring import Measurement, failed
from kerneljudge.scale.options import ScaleOptions
from kerneljudge.scale.sites import Node, Site, local_indices
from kerneljudge.stats.scaling import efficiency
from kerneljudge.store.observations import REFERENCE_SETUP, Scaling, setup_name
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, save_source, start_run
from kerneljudge.store.scaling import Curves, Measured, Point, save_point
from kerneljudge.timing.locks import alone_on_machine

_CASES = 2
_RANK_BYTES = 64 << 20  # the least that a forked rank comes to own


class Plan:
    """Refuses bad input before any rank starts."""

    def __init__(self, path: Path, options: ScaleOptions) -> None:
        check_device(options.device)
        set_precision("full")
        self.problem, self.options = Problem(path), options
        beside = path / "kernel.py"
        self.file = options.kernel or (beside if beside.is_file() else None)
        self.kernel = read_source(self.file) if self.file else None
        name = (options.setup or "").strip() or (self.file.stem if self.file else "kernel")
        self.setup = setup_name(options.experiment, name, "")
        if self.setup == REFERENCE_SETUP:
            raise InputError(f"'{name}' names the reference's curve. Give the kernel a --setup.")
        self.cases = lru_cache(maxsize=1)(self._cases)
        first = tensors(self.cases(1)[0].reference.result)
        self.dtype = str(first[0].dtype).removeprefix("torch.") if first else ""

    def _cases(self, scale: int) -> list[Expectation]:
        assert self.options.seed is not None
        seeds = range(self.options.seed, self.options.seed + _CASES)
        return [self.problem.expect(self.problem.inputs(scale, seed)) for seed in seeds]


def run_scale(store: Connection, plan: Plan, site: Site, seen: Callable[[Point], object]) -> Curves:
    run, points = _start(store, plan), list[Point]()
    for ranks in plan.options.counts:
        point = measure(plan, site, ranks)
        points.append(point := _with_efficiency(point, points[0] if points else point, plan))
        save_point(store, run, point, _rows(point, points[0], plan))
        seen(point)
    finish_run(store, run)
    setup = plan.setup if plan.kernel else None
    return Curves(run, plan.problem.name, setup, plan.options.mode, plan.options.seed, points)


def measure(plan: Plan, site: Site, ranks: int) -> Point:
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
            _join(group, site, options)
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
            each = f" of {threads} threads" * (threads > 1)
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


def _join(group: Group, site: Site, options: ScaleOptions) -> None:
    meeting, indices = site.meeting(), local_indices(site.nodes(group.ranks))
    devices = ["cpu" if options.device == "cpu" else f"cuda:{index}" for index in indices]
    group.tell(
        [
            (Join(rank, group.ranks, device, options.threads, meeting, options.timeout), [])
            for rank, device in enumerate(devices)
        ]
    )


def _start(store: Connection, plan: Plan) -> int:
    sources = {"problem": plan.problem.source, "kernel": plan.kernel}
    for source in filter(None, sources.values()):
        save_source(store, source)
    settings = asdict(plan.options) | {
        "problem": plan.problem.file,
        "kernel": plan.file,
        "sources": {name: source and source.digest for name, source in sources.items()},
    }
    facts = {"device": torch.cuda.get_device_name(0)} if plan.options.device == "cuda" else {}
    return start_run(store, "scale", settings, gather(plan.problem.file.parent, **facts))


def _with_efficiency(point: Point, single: Point, plan: Plan) -> Point:
    def rated(side: Measured, alone: Measured | None) -> Measured:
        if not (side.seconds and alone and alone.seconds):
            return side
        times = alone.seconds.value, side.seconds.value
        value = efficiency(*times, point.ranks, plan.options.mode, point.work_ratio)
        return replace(side, efficiency=value)

    kernel = point.kernel and rated(point.kernel, single.kernel)
    return replace(point, reference=rated(point.reference, single.reference), kernel=kernel)


def _rows(point: Point, single: Point, plan: Plan) -> Iterator[Scaling]:
    sides = {
        REFERENCE_SETUP: (point.reference, single.reference),
        plan.setup: (point.kernel, single.kernel),
    }
    for setup, (side, alone) in sides.items():
        if side and alone:
            yield Scaling(
                setup=setup,
                kernel=plan.problem.name,
                experiment="" if setup == REFERENCE_SETUP else plan.options.experiment,
                dtype=plan.dtype,
                scaling_ranks=point.ranks,
                scaling_ranked_ns=1e9 * side.seconds.value if side.seconds else None,
                scaling_single_rank_ns=1e9 * alone.seconds.value if alone.seconds else None,
                scaling_mode=plan.options.mode,
                scaling_work_ratio=point.work_ratio,
                scaling_efficiency=side.efficiency,
            )
