"""Interleaving a benchmark's cells in one process.

Every cell's samples are spread evenly over the same rounds: a quick cell takes part in all of
them, a slow one in few. Counts are fixed beforehand, so no interval gains from a lucky stop.
"""

import math
import random
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from kerneljudge.bench.protocol import Cell, row_of
from kerneljudge.bench.worker.instrument import Batch, TimedCell
from kerneljudge.bench.worker.running import Session, Watch
from kerneljudge.bench.worker.turns import Turns, taking_turns
from kerneljudge.stats.processes import level
from kerneljudge.store.bench_records import Canaries, Strategy
from kerneljudge.timing.context import canary, load
from kerneljudge.timing.devices import synchronizers
from kerneljudge.timing.sampler import Arm, Samples, interleave, matched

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
    with taking_turns(session) as turns:
        watch.loads.append(load())
        cells = [TimedCell(session, position) for position in range(len(session.job.cells))]
        _warm_up(cells, session, watch)
        cells = [cell for cell in cells if cell.alive]
        if not cells:
            return
        rounds = _Rounds(_plan(cells, session), watch, session, turns)
        rounds.run()
        watch.loads.append(load())
        stayed = bool(turns and turns.exchange(True))  # whether the rival lived to the end
    canaries = Canaries(level(watch.canary), *map(geometric_mean, zip(*watch.loads, strict=True)))
    for cell in cells:
        if cell.alive:
            with cell.guarded():
                paired = stayed and cell in rounds.paired
                session.send(replace(cell.outcome(canaries), paired=paired))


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
    paired = session.job.axis is not None or session.job.pairing is not None
    for cell in random.Random().sample(cells, len(cells)):
        if cell.alive:
            _settle(cell, first[cell.cell], paired=paired)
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
        if not any(cell.given_number for cell in row):
            for cell, number in zip(row, matched([cell.number for cell in row]), strict=True):
                cell.number = number
        affordable = next(count for count, seconds in _LEAST if count * cost <= seconds)
        least = _PAIRED if len(row) > 1 else affordable
        for cell in row:
            count = sample_count(cell.strategy, cost, cell.number, session.job.processes, least)
            due[cell] = max(0, count - len(cell.kept))
    return due


class _Wish(NamedTuple):
    """How one process would sample a group of its cells."""

    samples: int
    number: int  # calls a sample; zero if the benchmark fixes it


class _Rounds:
    """With a rival process, both follow one order, and rival cells run back to back."""

    def __init__(
        self, due: dict[TimedCell, int], watch: Watch, session: Session, turns: Turns | None
    ) -> None:
        self._watch, self._name, self._turns = watch, session.benchmark.name, turns
        pairing = session.job.pairing
        self._rng = random.Random(pairing.seed if pairing else None)
        self._groups: dict[Cell, list[TimedCell]] = defaultdict(list)
        for cell in due:
            self._groups[pairing.keys[cell.cell] if pairing else cell.cell].append(cell)
        ours = {key: _wish(group, due) for key, group in self._groups.items()}
        theirs: dict[Cell, _Wish] = (turns.exchange(ours) if turns else None) or {}
        self._due = {key: wish.samples for key, wish in (theirs | ours).items()}
        self.paired: set[TimedCell] = set()
        for key in ours.keys() & theirs.keys():
            self._due[key] = min(ours[key].samples, theirs[key].samples)
            for cell in self._groups[key]:
                self.paired.add(cell)
                if theirs[key].number and not cell.given_number:
                    cell.number = matched([cell.number, theirs[key].number])[0]
        self._index, self._count = 0, max(1, *self._due.values())

    def run(self) -> None:
        arms: list[Arm] = [partial(self._turn, key) for key in sorted(self._due)]
        arms.append(lambda _: canary())
        samples = interleave(arms, [1] * len(arms), self._next, rng=self._rng)
        self._watch.canary += samples[-1]

    def _turn(self, key: Cell, _: int) -> float:
        if takes_part(self._index, self._due[key], self._count):
            with self._turns.both(self._rng) if self._turns else nullcontext():
                for cell in self._groups[key]:
                    if cell.alive:
                        cell.kept[self._index] = cell.sample(cell.number)
        return math.nan  # the cells keep their own samples

    def _next(self, samples: Samples, seconds: float) -> bool:
        self._watch.glance(self._name)
        self._index += 1
        return self._index == self._count


def _wish(group: list[TimedCell], due: dict[TimedCell, int]) -> _Wish:
    number = 0 if group[0].given_number else max(cell.number for cell in group)
    return _Wish(samples=min(due[cell] for cell in group), number=number)
