"""Every colour and shape that kerneljudge draws with. No other file holds a colour literal."""

import math
import zlib

import numpy as np
from matplotlib.colors import to_hex, to_rgb

# Neutral inks, for text, axes and statistical marks.
INK = "#222222"
MUTED = "#707070"
RULE = "#c4c4c4"
SHADE = "#e2e2e2"
WASH = "#f0f0f0"
PAPER = "#ffffff"
HOLLOW = "none"

# Verdicts, in the HTML report.
GOOD = "#176b36"
BAD = "#b3202c"

MODEL_COLOURS = (
    "#0b62b0", "#d55e00", "#008a5e", "#b5338a", "#a67c00", "#6a3fc0", "#0097b2", "#c21f30",
    "#5c8a00", "#8a4b1f", "#1a2a7a", "#e0457b", "#005a55", "#7a1240", "#4f7bea", "#e08a00",
    "#9b2fd6", "#1f9e2c", "#454200",
)  # fmt: skip
# Greyer than any model's, so that a compiler is never taken for one.
COMPILER_COLOURS = ("#3d4f5c", "#7d6b57", "#5f7a6e", "#75607f", "#8c5f5f", "#5d6f94", "#85854f")

# Matplotlib marker codes. Crosses are kept for undelivered results.
CONTROL_SHAPE = "o"
COMPILER_SHAPE = "p"
CROSS_SHAPE = "x"
Shape = str | tuple[int, int, float]
NAMED_SHAPES: dict[str, Shape] = {
    "square": "s",
    "triangle": "^",
    "diamond": "D",
    "triangle-down": "v",
    "star": "*",
    "triangle-left": "<",
    "triangle-right": ">",
    "thin-diamond": "d",
    "plus": "P",
    "four-star": (4, 1, 0.0),
}
TREATMENT_SHAPES = tuple(NAMED_SHAPES.values())

# Closer than this, two small marks pass for one colour. Compilers are grey on purpose.
ALIKE = 0.125
_CONES_OF_RGB = np.array(
    [[0.41222, 0.53633, 0.05145], [0.21190, 0.68070, 0.10740], [0.08830, 0.28172, 0.62998]]
)
_OKLAB_OF_CONES = np.array(
    [[0.21045, 0.79362, -0.00407], [1.97800, -2.42859, 0.45059], [0.02590, 0.78277, -0.80868]]
)


def slot(name: str, slots: int) -> int:
    """A place that depends on the name alone."""
    return zlib.crc32(name.encode()) % slots


def distance(first: str, second: str) -> float:
    """How different two colours look: their distance in Oklab, with lightness at half weight.

    Shades of one hue already stand for one model, so lightness tells two models apart poorly.
    """
    (light, *hue), (other_light, *other_hue) = _oklab(first), _oklab(second)
    return math.dist([light / 2, *hue], [other_light / 2, *other_hue])


def _oklab(colour: str) -> list[float]:
    rgb = np.array(to_rgb(colour))
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return list(_OKLAB_OF_CONES @ np.cbrt(_CONES_OF_RGB @ linear))


def lighter(colour: str, amount: float = 0.35) -> str:
    red, green, blue = (part + (1 - part) * amount for part in to_rgb(colour))
    return to_hex((red, green, blue))


def darker(colour: str, amount: float) -> str:
    red, green, blue = (part * (1 - amount) for part in to_rgb(colour))
    return to_hex((red, green, blue))
