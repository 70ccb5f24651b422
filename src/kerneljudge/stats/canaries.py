"""Taking a machine's drift out of two separate runs, by a Bayesian regression on canaries.

A canary is a fixed piece of work that each process times. How much of its change a benchmark feels
is fitted within the runs. What the fit leaves open widens the interval.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.floating[Any]]

# The slope of log time on each log canary, until the data say more. On the processor's it is 0
# for a sleep, 0.5 for a matrix product and up to 1.2 for Python code; on the others, 0 to 1.
_SLOPES, _SLOPE_ERROR = (0.6, 0.2, 0.6), 0.35
# No slope is exact, since a machine has more than one way to be slow.
_LEAST_SLOPE_ERROR = 0.05
# Each canary scatters this much by itself, which says nothing about a slope and would flatten it.
_CANARY_NOISE = (0.03, 0.04, 0.3)


class Corrected(NamedTuple):
    logs: list[list[float]]  # of each run's values, as if the machine had held still
    variance: float  # that correcting adds to their difference
    drift: float  # the first canary's relative change


def without_drift(
    logs: Sequence[Sequence[float]], canaries: Sequence[Sequence[Sequence[float]]], lasting: float
) -> Corrected:
    """Both hold two runs, and an entry a process. `lasting` is the variance's persistent share."""
    xs, ys = [np.log(run) for run in canaries], [np.array(run) for run in logs]
    x, y = (np.concatenate([run - run.mean(axis=0) for run in runs]) for runs in (xs, ys))
    slopes, covariance = _slopes(x, y, lasting)
    drift = xs[1].mean(axis=0) - xs[0].mean(axis=0)
    # A machine that moves within a run may be slow in another way in the next.
    moved = drift @ drift + sum(np.var(run, axis=0).sum() for run in xs)
    variance = drift @ covariance @ drift + moved * _LEAST_SLOPE_ERROR**2
    corrected = [(own - states @ slopes).tolist() for states, own in zip(xs, ys, strict=True)]
    return Corrected(corrected, float(variance), math.expm1(drift[0]))


def _slopes(x: _Array, y: _Array, lasting: float) -> tuple[_Array, _Array]:
    """The posterior mean and covariance of the slopes, from two runs centred on their own means."""
    freedom = len(y) - 2
    fit = np.linalg.lstsq(x, y)[0]
    residual = np.sum((y - x @ fit) ** 2) / (freedom - len(fit)) if freedom > len(fit) else np.inf
    residual = max(residual, 1e-12) * (1 + lasting * len(y) / 2)
    precision = _signal(x, freedom) / residual
    prior = np.eye(len(fit)) / _SLOPE_ERROR**2
    covariance = np.linalg.inv(precision + prior)
    return covariance @ (precision @ fit + prior @ _SLOPES), covariance


def _signal(x: _Array, freedom: int) -> _Array:
    """The canaries' scatter matrix, less what their own noise explains."""
    noise = np.outer(_CANARY_NOISE, _CANARY_NOISE)
    scatter, directions = np.linalg.eigh(x.T @ x / noise)  # noise alone gives `freedom` on each
    real = np.maximum(scatter - freedom, 0)
    reliability = real / np.maximum(scatter, 1e-12)
    signal: _Array = noise * ((directions * real * reliability) @ directions.T)
    return signal
