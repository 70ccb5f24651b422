"""The median of times and of their ratios, which every table and figure takes from here."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd


def log_medians(values: pd.DataFrame, groups: "pd.Series[Any]") -> pd.DataFrame:
    """Each group's medians on the log scale, so that those of 1/x are the reciprocals of x's.

    The usual median of 0.25x and 4x is 2.125x whichever side is on top. This one is 1x.
    """
    medians = pd.DataFrame(np.exp(pd.DataFrame(np.log(values)).groupby(groups).median()))
    # Where the median is one of the values, give it back without the rounding of exp(log(x)).
    usual = values.groupby(groups).median()
    return medians.mask(np.isclose(medians, usual, rtol=1e-13, atol=0), usual)


def log_median(values: Sequence[float]) -> float:
    """That of one group."""
    if len(values) == 1:
        return float(values[0])
    frame = pd.DataFrame({"value": values}, dtype=float)
    return float(log_medians(frame, pd.Series("", frame.index))["value"].iloc[0])


def log_quantile(values: Sequence[float], share: float) -> float:
    """Quartiles to go with that median: between two values, they too lie on the log scale."""
    ordered, place = sorted(values), share * (len(values) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return float(below * (above / below) ** (place % 1))
