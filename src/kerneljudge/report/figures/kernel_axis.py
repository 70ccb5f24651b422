"""Naming many kernels along one horizontal axis."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes

from kerneljudge.report.figures import palette, text
from kerneljudge.report.figures.page import KEY_PT, SMALLEST_PT, TICK_PT
from kerneljudge.report.figures.registry import title_case
from kerneljudge.study.names import folder_of, problem_number

BY_PLACE = "Kernel Number"
_MOST_LINES = 4  # of a name that lies level
_UPRIGHT_ROOM = 80.0  # the longest name that stands upright, in points
_TICK_ROOM = 5.0
_NUMBER_PITCH = 16.0
_STRIPE_PITCH = 5.0  # narrower stripes shimmer
_WRAPPED_PITCH = 36.0  # from here on, a name cut short reads better level than upright


@dataclass(frozen=True)
class Names:
    """Tick labels by position: along the bottom, and when they are too many, the top too."""

    below: dict[int, str]
    above: dict[int, str]
    size: float = TICK_PT
    upright: bool = False
    numbered: str = ""  # what the labels are, if they are numbers

    def room(self, labels: dict[int, str]) -> float:
        if not labels:
            return 0.0
        if self.upright:
            return _TICK_ROOM + text.widest(labels.values(), self.size)
        return _TICK_ROOM + max(text.height(label, self.size) for label in labels.values())

    def apply(self, axes: Axes, *, top: bool = False) -> None:
        labels = self.above if top else self.below
        axes.set_xticks(list(labels), list(labels.values()))
        axes.tick_params(axis="x", labelsize=self.size, labelrotation=90 if self.upright else 0)
        axes.tick_params(top=top, labeltop=top, bottom=not top, labelbottom=not top)


def in_one_folder(kernels: Sequence[str]) -> bool:
    return len(set(map(folder_of, kernels))) == 1


def folder_title(folder: str) -> str:
    """Level 1 for level1."""
    return re.sub(r"^([A-Za-z]{3,})(\d+)$", r"\1 \2", title_case(folder))


def folders(kernels: Sequence[str], pitch: float) -> dict[str, range]:
    """The places of each folder, such as a level, if each lies together and has room for a name."""
    spans: dict[str, range] = {}
    start = 0
    for folder, run in groupby(kernels, folder_of):
        span = range(start, start + len(list(run)))
        if not folder or folder in spans or text.width(folder, SMALLEST_PT) > len(span) * pitch:
            return {}
        spans[folder], start = span, span.stop
    return spans if len(spans) > 1 else {}


def fit_names(kernels: Sequence[str], pitch: float, *, bare: bool) -> Names:
    """Level if they fit, else upright, else on both sides in turn, else numbers for names.

    `bare` leaves out the kernels' folders, which the figure names apart or which all share.
    """
    full = kernels
    if bare:
        kernels = [name.removeprefix(f"{folder_of(name)}/") for name in kernels]
    kernels = [name.removesuffix(".py") for name in kernels]
    if (size := min(TICK_PT, (pitch - 3) / max(text.widest(kernels, 1), 1))) >= SMALLEST_PT:
        return Names(dict(enumerate(" ".join(name.split()) for name in kernels)), {}, size)
    broken = [text.broken(name, KEY_PT, pitch - 3) for name in kernels]
    if all(broken) and (pitch >= _WRAPPED_PITCH or max(map(len, broken)) <= _MOST_LINES):
        level = ["\n".join(_cut(lines)) for lines in broken]
        if len(set(level)) == len(set(kernels)):
            return Names(dict(enumerate(level)), {}, KEY_PT)
    # Problems are known by their numbers, which say more than two walls of cut names.
    most_sides = 1 if bare and all(map(problem_number, full)) else 2
    for sides in range(1, most_sides + 1):
        if (size := min(TICK_PT, sides * pitch / 1.02)) >= SMALLEST_PT:
            labels = list(enumerate(text.distinct_names(kernels, size, _UPRIGHT_ROOM)))
            above = dict(labels[1::2]) if sides == 2 else {}
            return Names(dict(labels[::sides]), above, size, upright=True)
    return numbers(full, pitch, bare=bare)


def _cut(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[: _MOST_LINES - 2], "\N{HORIZONTAL ELLIPSIS}", lines[-1]]


def numbers(kernels: Sequence[str], pitch: float, *, bare: bool, first: int = 1) -> Names:
    """KernelBench's problems by their own numbers, and other kernels by their places."""
    steps = (part * 10**power for power in range(9) for part in (1, 2, 5))
    step = next(step for step in steps if step * pitch >= _NUMBER_PITCH)
    own = [int(found.partition("/")[2]) for found in map(problem_number, kernels) if found]
    problems = len(own) == len(kernels) and bare
    labels: dict[int, str] = {}
    shown = own if problems else range(first, first + len(kernels))
    for place, number in enumerate(shown):
        clear = (place - max(labels, default=-step)) * pitch >= _NUMBER_PITCH * 0.8
        inside = (len(kernels) - 1 - place) * pitch >= _NUMBER_PITCH / 4
        if number % step == 0 and clear and inside:
            labels[place] = str(number)
    title = "Problem Number" if problems else BY_PLACE
    if problems and in_one_folder(kernels):
        title += f" in {folder_title(folder_of(kernels[0]))}"
    return Names(labels, {}, numbered=title)


def stripe(axes: Axes, kernels: int, pitch: float) -> None:
    """Shade every other kernel, so that the eye can follow one from row to row."""
    if pitch >= _STRIPE_PITCH:
        shade(
            axes, range(1, kernels, 2), 1, facecolor=palette.lighter(palette.WASH, 0.25), zorder=0
        )


def shade(axes: Axes, places: Iterable[float], wide: float, **style: Any) -> None:
    """Fill the axes' whole height around each place."""
    spans = [(place - wide / 2, wide) for place in places]
    axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), linewidth=0, **style)
