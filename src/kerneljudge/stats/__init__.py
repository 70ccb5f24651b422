"""Numbers in, numbers out."""

from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import geomean

__all__ = ["Estimate", "geomean"]
