"""How far a machine's speedups move from run to run, beyond what each run's own processes show.

The machine's state outlasts a run, and unlike code feels it differently. Only timing a pair again
shows by how much, so each machine's latest runs are remembered.
"""

import math
import statistics
from contextlib import suppress
from pathlib import Path

import msgspec

from kerneljudge.outputs import write_text
from kerneljudge.stats.change import UNLIKE
from kerneljudge.stats.processes import Centre

_PAIRS_KEPT, _RUNS_KEPT = 200, 30
_TELLING_RUNS = 4  # of a pair, before it says anything of others

History = dict[str, list[Centre]]
"""The log speedups of each pair's runs. The pair that was timed last comes last."""


def remembered(file: Path, pair: str, run: Centre) -> History:
    """Add this run to the machine's history. A cache that cannot be used loses only the past."""
    history: History = {}
    with suppress(OSError, msgspec.DecodeError):
        history = msgspec.json.decode(file.read_bytes(), type=History)
    history[pair] = [*history.pop(pair, []), run][-_RUNS_KEPT:]
    history = dict(list(history.items())[-_PAIRS_KEPT:])
    with suppress(OSError, ValueError):
        write_text(file, msgspec.json.encode(history).decode(), [])
    return history


def drift_of(pair: str, history: History) -> float:
    """For the pair's latest run: the standard deviation that its standard error leaves out.

    Until the pair has a history of its own, it is taken to drift like the machine's others.
    """
    runs = history[pair]
    if len(runs) >= _TELLING_RUNS:
        return _excess(runs)
    others = [one for one in history.values() if len(one) >= _TELLING_RUNS and _error(one)]
    factor = statistics.median([_excess(one) / _error(one) for one in others] or [0])
    usual = min(factor * runs[-1].error, UNLIKE * abs(runs[-1].value))
    return max(usual, _excess(runs))


def _excess(runs: list[Centre]) -> float:
    scatter = statistics.variance(run.value for run in runs) if len(runs) > 1 else 0.0
    return math.sqrt(max(0.0, scatter - _error(runs) ** 2))


def _error(runs: list[Centre]) -> float:
    """A run's usual standard error. One wild run must not explain the others' scatter away."""
    return statistics.median(run.error for run in runs)
