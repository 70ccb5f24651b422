"""Interleaving a benchmark's cells in one process.

Every cell's samples are spread evenly over the same rounds: a quick cell takes part in all of
them, a slow one in few. Counts are fixed beforehand, so no interval gains from a lucky stop.
"""

import math
import random
from collections import defaultdict
from functools import partial
from statistics import geometric_mean

from kerneljudge.bench.protocol import Cell, row_of
from kerneljudge.bench.worker.instrument import Batch, TimedCell
from kerneljudge.bench.worker.running import Session, Watch
from kerneljudge.stats.processes import level
from kerneljudge.store.bench_records import Canaries, Strategy
from kerneljudge.timing.context import canary, load
from kerneljudge.timing.devices import synchronizers
from kerneljudge.timing.sampler import Arm, Samples, interleave

_FIRST, _SECOND = -2, -1  # the opening rounds, which warm up
# A call this long has warmed itself up, and is too dear to throw away.
_LONG_SECONDS = 0.05
_SAME_AS_SECOND = 1.25
# The least samples of a cell, and the seconds that they may take. Nine give a distribution-free
# interval; from seven on, Student's is as narrow as that of asv's ten samples.
_LEAST = ((9, 2.0), (7, 10.0), (5, 20.0), (3, math.inf))
# The fewest pairs in which one round against the rest still leaves a verdict.
_PAIRED = 12
_MOST = 2000


def time_cells(session: Session, watch: Watch) -> None:
    watch.loads.append(load())
    cells = [TimedCell(session, position) for position in range(len(session.job.cells))]
    _warm_up(cells, session, watch)
    cells = [cell for cell in cells if cell.alive]
    if not cells:
        return
    due = _plan(cells, session)
    _Rounds(due, watch, session.benchmark.name).run()
    watch.loads.append(load())
    canaries = Canaries(level(watch.canary), *map(geometric_mean, zip(*watch.loads, strict=True)))
    for cell in cells:
        if cell.alive:
            with cell.guarded():
                session.send(cell.outcome(canaries))


def sample_count(strategy: Strategy, cost: float, number: int, processes: int, least: int) -> int:
    """How many samples each process takes of a cell, when one costs `cost` seconds."""
    if isinstance(strategy.repeat, tuple):
        least, most, seconds = strategy.repeat
    elif strategy.repeat:
        return strategy.repeat
    else:
        least, most, seconds = math.ceil(least / processes), _MOST, strategy.max_time / processes
    least = max(least, 1, math.ceil(strategy.min_run_count / number))
    return min(most, max(least, int(seconds / max(cost, 1e-9))))


def takes_part(index: int, count: int, rounds: int) -> bool:
    """Whether a cell with `count` samples to take runs in round `index` of `rounds`."""
    return (index + 1) * count // rounds > index * count // rounds


def _warm_up(cells: list[TimedCell], session: Session, watch: Watch) -> None:
    first: dict[Cell, Batch] = {}
    for cell in random.Random().sample(cells, len(cells)):
        if cell.alive:
            watch.canary.append(canary())
            awaited = synchronizers().keys()
            batch = cell.sample()
            # The call that starts a device was not waited for, so its time is unknown.
            complete = awaited == synchronizers().keys()
            first[cell.cell] = batch if complete else batch._replace(wall=math.inf)
            watch.look(session.benchmark.title(cell.cell))
    for cell in random.Random().sample(cells, len(cells)):
        if cell.alive:
            _settle(cell, first[cell.cell], paired=session.job.axis is not None)
            watch.canary.append(canary())


def _settle(cell: TimedCell, first: Batch, *, paired: bool) -> None:
    """Fix the cell's number of calls and finish its warm-up, keeping what can count."""
    strategy, given = cell.strategy, cell.given_number
    if given and strategy.warmup_time == 0:
        cell.number, cell.cost = given, first.cost
        cell.kept = {_FIRST: first} if first.wall < math.inf else {}
        return
    second = cell.sample()
    if not cell.alive:
        return
    spent = second.cost if given or cell.isolates_calls else min(second.wall, second.cost)
    if spent >= max(_LONG_SECONDS, strategy.sample_time) and first.cost >= strategy.warmup_time:
        cell.number, cell.cost = given or 1, min(first.cost, second.cost)
        if not paired:
            cell.kept[_SECOND] = second
            plain = "warmup_time" not in strategy.origins and strategy.repeat != 1
            if plain and first.wall <= _SAME_AS_SECOND * second.wall:
                cell.kept[_FIRST] = first
        return
    cell.calibrate()
    warm = 0.0
    while cell.alive:
        cost = cell.sample(cell.number).cost
        warm, cell.cost = warm + cost, min(cell.cost, cost)
        if warm >= strategy.warmup_time:
            return


def _plan(cells: list[TimedCell], session: Session) -> dict[TimedCell, int]:
    """How many more samples each cell takes. Rivals take theirs in the same rounds."""
    axis = session.job.axis
    rows = defaultdict(list)
    for cell in cells:
        rows[cell.cell if axis is None else row_of(cell.cell, axis)].append(cell)
    due = {}
    for row in rows.values():
        cost = max(cell.cost for cell in row)
        numbers = [cell.number for cell in row]
        # A batch's first call runs colder than the rest, so close rivals need equal batches.
        if max(numbers) <= 4 * min(numbers) and not any(cell.given_number for cell in row):
            for cell in row:
                cell.number = max(numbers)
        affordable = next(count for count, seconds in _LEAST if count * cost <= seconds)
        least = _PAIRED if len(row) > 1 else affordable
        for cell in row:
            count = sample_count(cell.strategy, cost, cell.number, session.job.processes, least)
            due[cell] = max(0, count - len(cell.kept))
    return due


class _Rounds:
    def __init__(self, due: dict[TimedCell, int], watch: Watch, name: str) -> None:
        self._due, self._watch, self._name = due, watch, name
        self._index, self._count = 0, max(1, *due.values())

    def run(self) -> None:
        arms: list[Arm] = [partial(self._turn, cell) for cell in self._due]
        numbers = [cell.number for cell in self._due]
        samples = interleave([*arms, lambda _: canary()], [*numbers, 1], self._next)
        self._watch.canary += samples[-1]

    def _turn(self, cell: TimedCell, number: int) -> float:
        if not (cell.alive and takes_part(self._index, self._due[cell], self._count)):
            return math.nan
        cell.kept[self._index] = cell.sample(number)
        return cell.last.wall

    def _next(self, samples: Samples, seconds: float) -> bool:
        self._watch.glance(self._name)
        self._index += 1
        return self._index == self._count or not any(cell.alive for cell in self._due)
