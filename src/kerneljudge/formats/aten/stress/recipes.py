"""What the stress suite varies. The list is the same for every operator and every seed."""

from dataclasses import dataclass
from typing import Literal

from kerneljudge.formats.aten.stress.scalars import Scalars
from kerneljudge.formats.aten.stress.values import BEYOND_INTERMEDIATES, PATTERNED, VALUES
from kerneljudge.inputs.layouts import LAYOUTS

Growth = Literal["one", "all", "none", "scalar"]


@dataclass(frozen=True)
class Recipe:
    growth: Growth  # which dimensions take `length`; "one" lets the others grow a little
    length: int
    elements: int  # roughly the most that a tensor may have
    values: str = "signed"
    first_only: bool = False  # the other tensors stay signed
    layout: str | None = None
    scalars: Scalars | None = None
    along: bool = False  # the long dimension is one that the operator works along

    def __str__(self) -> str:
        parts = [f"{self.values} values", self.layout, self.scalars and f"scalars {self.scalars}"]
        return ", ".join(filter(None, parts))


_TINY, _SMALL, _LARGE = 1 << 9, 1 << 12, 1 << 16
HUGE = 1_150_000  # more than 1024 blocks of 1024; only where the budget is cheap
# Just past the usual vector widths and block sizes, then several blocks long.
_LENGTHS = (9, 17, 33, 65, 129, 257, 513, 1025, 2049, 4097, 8193)

RECIPES = (
    *(
        Recipe("one", length, max(_SMALL, 6 * length), values)
        for length in _LENGTHS
        for values in ("signed", "positive")
    ),
    Recipe("one", 16385, _LARGE),
    Recipe("one", 65537, 5 * _LARGE, "positive"),
    Recipe("one", 65537, 2 * _LARGE),
    Recipe("all", 1 << 21, HUGE),
    *(Recipe("one", length, 4 * _SMALL) for length in (64, 1024)),
    *(Recipe("all", length, _LARGE) for length in (17, 33, 65, 129, 257)),
    *(
        Recipe("one", length, _SMALL, values, first_only)
        for values in VALUES
        if values not in ("signed", "positive", *BEYOND_INTERMEDIATES, *PATTERNED)
        for length, first_only in ((37, False), (300, True))
    ),
    *(Recipe("one", 2500, 4 * _SMALL, values, True) for values in ("offset", "masked", "ties")),
    *(
        Recipe("all", 19, _SMALL, first_only=first_only, layout=layout)
        for layout in LAYOUTS
        for first_only in (False, True)
    ),
    *(Recipe("one", length, _SMALL) for length in (0, 0, 1, 1)),
    Recipe("scalar", 1, 1),
    *(
        Recipe("one", 41, _SMALL, values, scalars="scaled")
        for values in ("signed", "signed", "positive", "large", "small")
    ),
    *(Recipe("one", 41, _SMALL, values, scalars="above 1") for values in ("signed", "moderate")),
    *(Recipe("one", 41, _SMALL, values, True, scalars="zero") for values in ("signed", "NaN")),
    *(Recipe("all", length, 64, scalars="left out") for length in (2, 2, 2, 5)),
    *(Recipe("one", 150, _TINY, values, True, along=True) for values in PATTERNED),
)

# These are tried in each of an operator's modes, since a kernel has separate code for each.
MODE_RECIPES = tuple(
    Recipe("one", 70, _TINY, values, along=True) for values in ("signed", "NaN", "ties")
)
REDUCTION_RECIPES = tuple(
    Recipe("one", 300, _TINY, values, True, along=True)
    for values in (*BEYOND_INTERMEDIATES, "large")
)

# A distribution shows only in many draws.
RANDOM_RECIPES = (
    *(
        Recipe("all", 1 << 18, 1 << 18, "positive", scalars=other)
        for other in (None, "scaled", "scaled")
    ),
    *(Recipe("one", 1 << 17, 1 << 18, "signed") for _ in range(3)),
    *(Recipe("all", 75, 1 << 14, "positive", layout=layout) for layout in LAYOUTS),
    Recipe("one", 0, _SMALL),
)

TIMING_RECIPES = (Recipe("all", 1 << 18, 1 << 18),)
GPU_TIMING_RECIPES = (Recipe("all", 1 << 24, 1 << 24),)  # only where the budget is cheap
