"""Interleaving cells, in one process or in two that take turns.

Every cell's samples are spread evenly over the same rounds: a quick cell takes part in all of
them, a slow one in few. Counts are fixed beforehand, so no interval gains from a lucky stop.
"""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean

from kerneljudge.bench.protocol import Cell, Outcome, WarmedUp
from kerneljudge.bench.worker.instrument import TimedCell
from kerneljudge.bench.worker.session import Session
from kerneljudge.bench.workers import Pass
from kerneljudge.stats.processes import level
from kerneljudge.store.bench_records import Canaries, Strategy
from kerneljudge.timing.sampler import matched

# The least samples of a cell, and the seconds that they may take. Nine give a distribution-free
# interval; from seven on, Student's is as narrow as that of asv's ten samples.
_LEAST = ((9, 2.0), (7, 10.0), (5, 20.0), (3, math.inf))
# The fewest pairs in which one round against the rest still leaves a verdict.
_PAIRED = 12
_MOST = 2000

Member = tuple[Pass, Cell]
Row = list[Member]
"""Cells that are compared with each other, and so are sampled back to back."""


def time_rows(rows: Sequence[Row], processes: int, passes: list[Pass]) -> None:
    """Time the cells that the passes have left. That many `processes` share the sampling."""
    rng = random.Random()
    rng.shuffle(passes)
    paired = {member for row in rows if len(row) > 1 for member in row}
    warm: dict[Member, WarmedUp] = {}
    for each in passes:
        warm |= _warm_up(each, paired, rng)
    plans = [_plan(row, warm, processes) for row in rows if any(one in warm for one in row)]
    rounds = max([1, *(count for count, _ in plans)])
    for index in range(rounds):
        turns: list[Callable[[], object]] = [partial(p.call, Session.time_canary) for p in passes]
        for count, numbers in plans:
            if takes_part(index, count, rounds):
                turns.append(partial(_sample_row, numbers, index, rng))
        for turn in rng.sample(turns, len(turns)):
            turn()
    # No outcome stands before all are in, since after a death the rivals must be timed again.
    finished = [(each, _outcomes(each)) for each in passes]
    for each, outcomes in finished:
        each.outcomes |= outcomes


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


def _warm_up(each: Pass, paired: set[Member], rng: random.Random) -> dict[Member, WarmedUp]:
    each.call(Session.measure_load)
    for cell in rng.sample(each.left, len(each.left)):
        each.call(Session.time_canary)
        each.in_cell(cell, TimedCell.first_call)
        each.call(Session.look, each.benchmark.title(cell))
    warm = {}
    for cell in rng.sample(each.left, len(each.left)):
        if found := each.in_cell(cell, TimedCell.warm_up, (each, cell) in paired):
            warm[each, cell] = found
        each.call(Session.time_canary)
    return warm


def _plan(row: Row, warm: dict[Member, WarmedUp], processes: int) -> tuple[int, dict[Member, int]]:
    """How many more samples a row takes, and of how many calls for each of its cells."""
    cells = {member: warm[member] for member in row if member in warm}
    numbers = [cell.number for cell in cells.values()]
    if not any(cell.is_fixed for cell in cells.values()):
        numbers = matched(numbers)
    cost = max(cell.cost for cell in cells.values())
    least = next(count for count, seconds in _LEAST if count * cost <= seconds)
    if len(cells) > 1 and processes == 1:  # the rounds alone must give the interval
        least = _PAIRED
    counts = [
        sample_count(cell.strategy, cost, number, processes, least)
        for cell, number in zip(cells.values(), numbers, strict=True)
    ]
    kept = min(cell.kept for cell in cells.values())
    return max(0, min(counts) - kept), dict(zip(cells, numbers, strict=True))


def _sample_row(numbers: dict[Member, int], index: int, rng: random.Random) -> None:
    for each, cell in rng.sample(list(numbers), len(numbers)):
        each.in_cell(cell, TimedCell.take_sample, index, numbers[each, cell])


def _outcomes(each: Pass) -> dict[Cell, Outcome]:
    each.call(Session.measure_load)
    seen = each.observe()
    canaries = Canaries(level(seen.canary), *map(geometric_mean, zip(*seen.loads, strict=True)))
    found = {cell: each.in_cell(cell, TimedCell.outcome, canaries) for cell in each.left}
    return {cell: outcome for cell, outcome in found.items() if outcome}
