"""Every colour and shape that kerneljudge draws with. No other file holds a colour literal."""

import zlib

from matplotlib.colors import to_hex, to_rgb

# Neutral inks, for text, axes and statistical marks.
INK = "#222222"
MUTED = "#707070"
RULE = "#c4c4c4"
WASH = "#f0f0f0"
PAPER = "#ffffff"
HOLLOW = "none"

# Verdicts, in the HTML report.
GOOD = "#176b36"
BAD = "#b3202c"

MODEL_COLOURS = (
    "#0b62b0", "#d55e00", "#008a5e", "#b5338a", "#a67c00", "#6a3fc0", "#0097b2", "#c21f30",
    "#5c8a00", "#8a4b1f", "#1a2a7a", "#e0457b", "#005a55", "#7a1240", "#4f7bea", "#e08a00",
    "#9b2fd6", "#1f9e2c", "#5e5a00",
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


def slot(name: str, slots: int) -> int:
    """A place that depends on the name alone."""
    return zlib.crc32(name.encode()) % slots


def lighter(colour: str, amount: float = 0.35) -> str:
    red, green, blue = (part + (1 - part) * amount for part in to_rgb(colour))
    return to_hex((red, green, blue))


def darker(colour: str, amount: float) -> str:
    red, green, blue = (part * (1 - amount) for part in to_rgb(colour))
    return to_hex((red, green, blue))
