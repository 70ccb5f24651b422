"""The change from one version of some code to another, and its verdict.

The unit is the process, since its samples share a memory layout and a moment. Processes that took
turns give a ratio each, and `paired_shift` is the one estimator for those. Separate runs are
compared by Welch's test, once `stats/canaries.py` has taken the machine's drift out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance
from typing import Literal, NamedTuple

from kerneljudge.stats.estimate import CONFIDENCE
from kerneljudge.stats.processes import Centre, across_processes

ChangeVerdict = Literal["no change", "within noise", "improved", "regressed"]

NOISE_THRESHOLD = 0.01
# For two values without an interval, where the threshold alone must stand for the noise.
BARE_THRESHOLD = 0.05
# A paired comparison is a gate for many cells at once, so it asks for more than criterion's 0.05.
PAIRED_SIGNIFICANCE = 0.01
# What one process cannot show: how far another would lie from it.
_PROCESS_NOISE = 0.02
# What all processes of a run share and no canary sees: the page cache, heat, other tenants.
_RUN_NOISE = 0.01
# Noise comes in spells, so this share of the variance between processes never averages out.
_PERSISTENT = 0.2
# Of paired processes, this share of the variance that their own samples do not explain comes from
# the machine's state, which outlasts them all. Intervals from six in a row were seen to need it.
_LASTING = 0.3
# Only sides that do different work feel that state differently. So it never accounts for more
# than this share of their log ratio.
UNLIKE = 0.2
_LARGEST_LOG = 700.0  # beyond it, exp overflows


class Process(NamedTuple):
    """One process's value and, if it is a time, its canaries. All are positive."""

    value: float
    canaries: tuple[float, float, float] | None = None  # processor, memory and waiting


@dataclass(frozen=True)
class Change:
    """Relative change, 0.2 being 20% more, with its 95% interval if the data give one."""

    value: float
    low: float | None
    high: float | None
    p: float | None
    verdict: ChangeVerdict
    drift: float | None = None  # the processor canary's own relative change


def change(before: Sequence[Process], after: Sequence[Process]) -> Change:
    """Compare two runs of at least two processes each. More is worse."""
    runs = (before, after)
    logs = [[math.log(process.value) for process in run] for run in runs]
    drift, shared = None, 0.0
    # A value that repeats exactly is a count, even if a timer gave it.
    if all(process.canaries for process in (*before, *after)) and any(map(variance, logs)):
        from kerneljudge.stats.canaries import without_drift  # workers may have no NumPy

        canaries = [[process.canaries or () for process in run] for run in runs]
        logs, doubt, drift = without_drift(logs, canaries, _PERSISTENT)
        shared = doubt + 2 * _RUN_NOISE**2
    old, new = (
        Centre(fmean(run), math.sqrt(variance(run) * (1 / len(run) + _PERSISTENT)), len(run) - 1)
        for run in logs
    )
    return replace(_from_shift(_welch(old, new, shared), 1 - CONFIDENCE), drift=drift)


def paired_shift(log_ratios: Sequence[float], noise: float = 0.0, drift: float = 0.0) -> Centre:
    """The log ratio of two sides, from one measurement of it in each of two or more processes.

    `noise` is the standard error of one such measurement, from its own samples. `drift` is how far
    whole runs have been seen to scatter beyond their standard errors.
    """
    centre = across_processes(log_ratios)
    between = max(0.0, centre.error**2 * len(log_ratios) - noise**2)
    lasting = min(_LASTING * between, (UNLIKE * centre.value) ** 2)
    return replace(centre, error=math.sqrt(centre.error**2 + max(lasting, drift**2)))


def paired_change(log_ratios: Sequence[float], noise: float = 0.0, drift: float = 0.0) -> Change:
    """The interval and verdict of `paired_shift`, from logs of after over before."""
    return _from_shift(paired_shift(log_ratios, noise, drift), PAIRED_SIGNIFICANCE)


def sampled_change(before: Centre, after: Centre) -> Change:
    """From two log times whose errors cover only the samples of one process."""
    return _from_shift(_welch(before, after, 2 * _PROCESS_NOISE**2), 1 - CONFIDENCE)


def bare_change(before: float, after: float) -> Change:
    """From two positive values that come with no measure of their noise."""
    found = Change(after / before - 1, low=None, high=None, p=None, verdict="within noise")
    return at_threshold(found, BARE_THRESHOLD)


def at_threshold(found: Change, threshold: float | None) -> Change:
    """The same change, with a verdict that needs its whole interval beyond `threshold`."""
    if threshold is None or found.verdict == "no change":
        return found
    low = found.value if found.low is None else found.low
    high = found.value if found.high is None else found.high
    if low > threshold:
        return replace(found, verdict="regressed")
    return replace(found, verdict="improved" if high < -threshold else "within noise")


def _welch(before: Centre, after: Centre, shared_variance: float) -> Centre:
    total = before.error**2 + after.error**2 + shared_variance
    weight = sum((run.error**2 / total) ** 2 / run.freedom for run in (before, after) if run.error)
    return Centre(after.value - before.value, math.sqrt(total), 1 / max(weight, 1e-6))


def _from_shift(shift: Centre, significance: float) -> Change:
    reach = shift.reach()
    value, low, high = (
        math.expm1(min(shift.value + end, _LARGEST_LOG)) for end in (0, -reach, reach)
    )
    verdict: ChangeVerdict = "no change" if shift.p >= significance else "within noise"
    return at_threshold(Change(value, low, high, shift.p, verdict), NOISE_THRESHOLD)
