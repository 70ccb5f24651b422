"""The change between two separate runs, each made of several fresh processes.

The unit is the process, since its samples share a memory layout and a moment. A canary timed in
each process shows the machine's drift. Code feels between none and all of that drift, and the
interval spans every such sensitivity that the data leave open.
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
# What all processes of a run share and no canary sees: the page cache, heat, memory traffic.
_RUN_NOISE = 0.01
# The canary's own scatter between processes, which flattens any slope fitted against it.
_CANARY_NOISE = 0.02


class Process(NamedTuple):
    """One process's median, and its canary's if the value is a time. Both are positive."""

    value: float
    canary: float | None = None


@dataclass(frozen=True)
class Change:
    """Relative change, 0.2 being 20% more, with its 95% interval."""

    value: float
    low: float
    high: float
    p: float
    verdict: ChangeVerdict
    drift: float | None = None  # the canary's own relative change


class _Logs(NamedTuple):
    values: list[float]
    canaries: list[float]

    def corrected(self, sensitivity: float) -> list[float]:
        return [y - sensitivity * x for y, x in zip(self.values, self.canaries, strict=True)]


class _Test(NamedTuple):
    shift: float
    half_width: float
    p: float


def change(before: Sequence[Process], after: Sequence[Process]) -> Change:
    """Compare two runs of at least two processes each. More is worse."""
    timed = all(process.canary for process in (*before, *after))
    old, new = (_logs(run, timed) for run in (before, after))
    shared = 2 * _RUN_NOISE**2 if timed else 0.0
    least, most = (
        _welch(old.corrected(sensitivity), new.corrected(sensitivity), shared)
        for sensitivity in _sensitivities(old, new)
    )
    low = math.expm1(min(test.shift - test.half_width for test in (least, most)))
    high = math.expm1(min(700.0, max(test.shift + test.half_width for test in (least, most))))
    # If the two ends disagree in sign, some sensitivity between them explains it all.
    p = max(least.p, most.p) if least.shift * most.shift > 0 else 1.0
    drift = math.expm1(fmean(new.canaries) - fmean(old.canaries)) if timed else None
    return Change(math.expm1(least.shift), low, high, p, _verdict(low, high, p), drift)


def _logs(run: Sequence[Process], timed: bool) -> _Logs:
    canaries = [math.log(each.canary) if timed and each.canary else 0.0 for each in run]
    return _Logs([math.log(each.value) for each in run], canaries)


def _sensitivities(*runs: _Logs) -> tuple[float, float]:
    """The interval of the slope of log time on log canary within the runs, cut to [0, 1]."""
    xs = [x - fmean(run.canaries) for run in runs for x in run.canaries]
    ys = [y - fmean(run.values) for run in runs for y in run.values]
    freedom, spread = len(xs) - len(runs) - 1, math.fsum(x * x for x in xs)
    real = spread - (freedom + 1) * _CANARY_NOISE**2
    if real <= spread / 2:  # the machine held still within each run, which shows nothing
        return 0.0, 1.0
    slope = math.fsum(x * y for x, y in zip(xs, ys, strict=True)) / spread
    residual = math.fsum((y - slope * x) ** 2 for x, y in zip(xs, ys, strict=True)) / freedom
    half = t_factor(freedom) * math.sqrt(residual / spread)
    least, most = max(0.0, slope - half), max(0.0, slope + half) * spread / real
    # Code can feel a busy neighbour more than the canary does, but that needs evidence.
    return (least, most) if least > 1 else (least, min(most, max(1.0, slope)))


def _welch(before: list[float], after: list[float], shared_variance: float) -> _Test:
    from scipy.special import stdtr

    shift = fmean(after) - fmean(before)
    parts = [(variance(run) / len(run), len(run) - 1) for run in (before, after)]
    total = sum(part for part, _ in parts) + shared_variance
    if total == 0:  # a count or a size can repeat exactly
        same = math.isclose(shift, 0, abs_tol=1e-12)
        return _Test(0.0, 0.0, 1.0) if same else _Test(shift, 0.0, 0.0)
    weight = sum((part / total) ** 2 / freedom for part, freedom in parts)
    freedom, error = 1 / max(weight, 1e-6), math.sqrt(total)
    return _Test(shift, t_factor(freedom) * error, 2 * float(stdtr(freedom, -abs(shift) / error)))


def _verdict(low: float, high: float, p: float) -> ChangeVerdict:
    if p >= 1 - CONFIDENCE:
        return "no change"
    if low > NOISE_THRESHOLD:
        return "regressed"
    return "improved" if high < -NOISE_THRESHOLD else "within noise"
