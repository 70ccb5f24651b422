"""The median of times and of their ratios, which every table and figure takes from here."""

from typing import Any

import numpy as np
import pandas as pd


def log_medians(values: pd.DataFrame, groups: "pd.Series[Any]") -> pd.DataFrame:
    """Each group's medians on the log scale, as `stats.repeats.log_median` takes one."""
    medians = pd.DataFrame(np.exp(pd.DataFrame(np.log(values)).groupby(groups).median()))
    # Where the median is one of the values, give it back without the rounding of exp(log(x)).
    usual = values.groupby(groups).median()
    return medians.mask(np.isclose(medians, usual, rtol=1e-13, atol=0), usual)
