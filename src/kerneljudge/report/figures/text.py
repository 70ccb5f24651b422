"""Printing values, and fitting text into a width. Lengths are points."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextToPath

from kerneljudge.report.figures.page import FONTS
from kerneljudge.report.units import counted
from kerneljudge.report.units import tokens_text as tokens_text

LEADING = 1.2  # the height of a line, in font sizes
_MEASURED = 300  # characters; no page is wide enough for more


def ratio_text(value: float) -> str:
    """6.3x, 0.65x, 127x."""
    if value >= 99.95:
        return f"{value:,.0f}x"
    return f"{value:.1f}x" if value >= 0.995 else f"{value:#.2g}x"


def token_tick(value: float) -> str:
    return tokens_text(value).replace(".0", "")


def count_of(counts: Iterable[int], noun: str) -> str:
    """n = 1 Kernel, or n = 35 to 40 Kernels."""
    known = sorted(set(counts) - {0}) or [0]
    least = f"{known[0]} to " if len(known) > 1 else ""
    return f"n = {least}{counted(known[-1], noun)}"


def width(text: str, size: float) -> float:
    return size * max(_unit_width(line[:_MEASURED]) for line in text.split("\n"))


def widest(texts: Iterable[str], size: float) -> float:
    return max((width(text, size) for text in texts), default=0.0)


def shortened(text: str, size: float, room: float) -> str:
    """On one line, less its middle if it is too wide."""
    text = short = " ".join(text.split())
    kept = min(len(text), _MEASURED)
    while (wide := width(short, size)) > room and kept > 2:
        kept = max(2, min(kept - 1, int(kept * room / wide) + 1))
        tail = kept // 3
        short = f"{text[: kept - tail]}\N{HORIZONTAL ELLIPSIS}{text[len(text) - tail :]}"
    return short


def distinct_names(names: Sequence[str], size: float, room: float) -> list[str]:
    """Shortened to `room`. Names that would then read alike are numbered by their place."""
    short = [shortened(name, size, room) for name in names]
    return [
        text if short.count(text) == 1 else shortened(f"{name} [{place}]", size, room)
        for place, (name, text) in enumerate(zip(names, short, strict=True), 1)
    ]


def wrapped(text: str, size: float, room: float) -> str:
    lines: list[str] = []
    for word in text.split():
        if lines and width(f"{lines[-1]} {word}", size) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(shortened(word, size, room))
    return "\n".join(lines)


def broken(name: str, size: float, room: float) -> list[str]:
    """A kernel's name in lines, broken between its words. No line if a word is too wide."""
    lines: list[str] = []
    for word in re.split(
        r"(?<=[_/. (,])(?=[^\W_])|(?<=[a-z\d])(?=[A-Z][a-z])", " ".join(name.split())
    ):
        if width(word, size) > room:
            return []
        if lines and width(lines[-1] + word, size) <= room:
            lines[-1] += word
        else:
            lines.append(word)
    return lines


def height(text: str, size: float) -> float:
    return LEADING * size * len(text.splitlines())


@lru_cache(maxsize=4096)
def _unit_width(line: str) -> float:
    font = FontProperties(family=FONTS, size=1)
    return float(TextToPath().get_text_width_height_descent(line, font, ismath=False)[0])
