"""Paired tests, and their correction for being many."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import false_discovery_control, permutation_test

from kerneljudge.stats.estimate import CONFIDENCE, MIN_VALUES, RESAMPLES

EXACT_PAIRS = 16
FALSE_DISCOVERY_RATE = round(1 - CONFIDENCE, 12)


def sign_flip(differences: Sequence[float]) -> float | None:
    """The two-sided p-value of a zero mean difference; None when there are too few pairs."""
    if len(differences) < MIN_VALUES:
        return None
    result = permutation_test(
        (np.sort(differences),),
        np.mean,
        permutation_type="samples",
        n_resamples=np.inf if len(differences) <= EXACT_PAIRS else RESAMPLES,
        batch=max(1, 2**20 // len(differences)),
        rng=np.random.default_rng(0),
    )
    return float(result.pvalue)


def adjusted(p_values: Sequence[float | None]) -> list[float | None]:
    """Benjamini-Hochberg over the tests that were made."""
    made = [p for p in p_values if p is not None]
    corrected = iter(false_discovery_control(made) if made else ())
    return [None if p is None else float(next(corrected)) for p in p_values]
