"""The change from one version of some code to another, and its verdict.

The unit is the process, since its samples share a memory layout and a moment. Processes that took
turns give a ratio each. Between separate runs, canaries timed in each process show the machine's
drift. How much of it the code feels is fitted within the runs, the change is corrected by that
much, and what the fit leaves open widens the interval.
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
# The slope of log time on each log canary, until the data say more. On the processor's it is 0
# for a sleep, 0.5 for a matrix product and up to 1.2 for Python code; on the others, 0 to 1.
_SLOPES, _SLOPE_ERROR = (0.6, 0.2, 0.6), 0.35
# No slope is exact, since a machine has more than one way to be slow.
_LEAST_SLOPE_ERROR = 0.05
# Each canary scatters this much by itself, which says nothing about a slope and would flatten it.
_CANARY_NOISE = (0.03, 0.04, 0.3)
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
        logs, doubt, drift = _without_drift(runs)
        shared = doubt + 2 * _RUN_NOISE**2
    old, new = (
        Centre(fmean(run), math.sqrt(variance(run) * (1 / len(run) + _PERSISTENT)), len(run) - 1)
        for run in logs
    )
    return replace(_from_shift(_welch(old, new, shared), 1 - CONFIDENCE), drift=drift)


def paired_change(log_ratios: Sequence[float]) -> Change:
    """From the log of after over before in each of two or more pairs of processes."""
    return _from_shift(across_processes(log_ratios), PAIRED_SIGNIFICANCE)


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


def _without_drift(runs: Sequence[Sequence[Process]]) -> tuple[list[list[float]], float, float]:
    """The corrected logs of each run, the variance that correcting adds, and the drift."""
    import numpy as np  # workers load this module for its types, and may have no NumPy

    xs = [np.log([process.canaries or () for process in run]) for run in runs]
    ys = [np.log([process.value for process in run]) for run in runs]
    x, y = (np.concatenate([part - part.mean(axis=0) for part in parts]) for parts in (xs, ys))
    freedom = len(y) - len(runs)
    fit = np.linalg.lstsq(x, y)[0]
    scatter = np.sum((y - x @ fit) ** 2) / (freedom - len(fit)) if freedom > len(fit) else np.inf
    noise = np.outer(_CANARY_NOISE, _CANARY_NOISE)
    spread, axes = np.linalg.eigh(x.T @ x / noise)
    real = np.maximum(spread - freedom, 0)
    evidence = noise * ((axes * real**2 / np.maximum(spread, 1e-12)) @ axes.T)
    evidence /= max(scatter, 1e-12) * (1 + _PERSISTENT * len(y) / len(runs))
    prior = np.eye(len(fit)) / _SLOPE_ERROR**2
    covariance = np.linalg.inv(evidence + prior)
    slopes = covariance @ (evidence @ fit + prior @ _SLOPES)
    drift = xs[1].mean(axis=0) - xs[0].mean(axis=0)
    # A machine that moves within a run may be slow in another way in the next.
    moved = drift @ drift + sum(np.var(canaries, axis=0).sum() for canaries in xs)
    doubt = drift @ covariance @ drift + moved * _LEAST_SLOPE_ERROR**2
    corrected = [(logs - canaries @ slopes).tolist() for canaries, logs in zip(xs, ys, strict=True)]
    return corrected, float(doubt), math.expm1(drift[0])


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
