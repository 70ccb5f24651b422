"""The change between two separate runs, each made of several fresh processes.

The unit is the process, since its samples share a memory layout and a moment. Canaries timed in
each process show the machine's drift. How much of it the code feels is fitted within the runs,
the change is corrected by that much, and what the fit leaves open widens the interval.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal, NamedTuple

from kerneljudge.stats.estimate import CONFIDENCE
from kerneljudge.stats.processes import t_factor

ChangeVerdict = Literal["no change", "within noise", "improved", "regressed"]

NOISE_THRESHOLD = 0.01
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
    """Relative change, 0.2 being 20% more, with its 95% interval."""

    value: float
    low: float
    high: float
    p: float
    verdict: ChangeVerdict
    drift: float | None = None  # the processor canary's own relative change


def change(before: Sequence[Process], after: Sequence[Process]) -> Change:
    """Compare two runs of at least two processes each. More is worse."""
    runs = (before, after)
    logs = [[math.log(process.value) for process in run] for run in runs]
    # A value that repeats exactly is a count, even if a timer gave it.
    if all(process.canaries for process in (*before, *after)) and any(map(variance, logs)):
        logs, doubt, drift = _without_drift(runs)
        shift, half, p = _welch(logs, doubt + 2 * _RUN_NOISE**2)
    else:
        (shift, half, p), drift = _welch(logs, 0.0), None
    value, low, high = (math.expm1(min(shift + end, _LARGEST_LOG)) for end in (0, -half, half))
    return Change(value, low, high, p, _verdict(low, high, p), drift)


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


def _welch(runs: Sequence[list[float]], shared_variance: float) -> tuple[float, float, float]:
    """The shift from the first run to the second, its interval's half width, and p."""
    from scipy.special import stdtr

    shift = fmean(runs[1]) - fmean(runs[0])
    parts = [(variance(run) * (1 / len(run) + _PERSISTENT), len(run) - 1) for run in runs]
    total = sum(part for part, _ in parts) + shared_variance
    if total == 0:
        return (0.0, 0.0, 1.0) if math.isclose(shift, 0, abs_tol=1e-12) else (shift, 0.0, 0.0)
    weight = sum((part / total) ** 2 / freedom for part, freedom in parts)
    freedom, error = 1 / max(weight, 1e-6), math.sqrt(total)
    return shift, t_factor(freedom) * error, 2 * float(stdtr(freedom, -abs(shift) / error))


def _verdict(low: float, high: float, p: float) -> ChangeVerdict:
    if p >= 1 - CONFIDENCE:
        return "no change"
    if low > NOISE_THRESHOLD:
        return "regressed"
    return "improved" if high < -NOISE_THRESHOLD else "within noise"
