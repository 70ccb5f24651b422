"""Naming many kernels along one horizontal axis."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes

from kerneljudge.report.figures import palette, text
from kerneljudge.report.figures.page import SMALLEST_PT, TICK_PT

_UPRIGHT_ROOM = 88.0  # the longest name that stands upright, in points
_TICK_ROOM = 5.0
_NUMBER_PITCH = 16.0


@dataclass(frozen=True)
class Names:
    """Tick labels by position: along the bottom, and when they are too many, the top too."""

    below: dict[int, str]
    above: dict[int, str]
    size: float = TICK_PT
    upright: bool = False
    numbered: bool = False

    def room(self, labels: dict[int, str]) -> float:
        if not labels:
            return 0.0
        if self.upright:
            return _TICK_ROOM + text.widest(labels.values(), self.size)
        return _TICK_ROOM + max(text.height(label, self.size) for label in labels.values())

    def apply(self, axes: Axes, *, top: bool = False) -> None:
        labels = self.above if top else self.below
        axes.set_xticks(list(labels), list(labels.values()))
        axes.tick_params(axis="x", labelsize=self.size, labelrotation=90 * self.upright)
        axes.tick_params(top=top, labeltop=top, bottom=not top, labelbottom=not top)


def fit_names(kernels: Sequence[str], pitch: float) -> Names:
    """Level if they fit, else upright, else on both sides in turn, else numbers for names."""
    folders = {name.rpartition("/")[0] for name in kernels}
    folder = folders.pop() if len(folders) == 1 else ""  # one that all share says nothing
    kernels = [name.removeprefix(f"{folder}/").removesuffix(".py") for name in kernels]
    if (size := min(TICK_PT, (pitch - 3) / max(text.widest(kernels, 1), 1))) >= SMALLEST_PT:
        return Names(dict(enumerate(" ".join(name.split()) for name in kernels)), {}, size)
    for sides in (1, 2):
        if (size := min(TICK_PT, sides * pitch / 1.02)) >= SMALLEST_PT:
            labels = list(enumerate(text.distinct_names(kernels, size, _UPRIGHT_ROOM)))
            above = dict(labels[1::2]) if sides == 2 else {}
            return Names(dict(labels[::sides]), above, size, upright=True)
    return numbers(len(kernels), pitch)


def numbers(kernels: int, pitch: float) -> Names:
    steps = (part * 10**power for power in range(9) for part in (1, 2, 5))
    step = next(step for step in steps if step * pitch >= _NUMBER_PITCH)
    last = kernels - int(_NUMBER_PITCH / 2 / pitch)  # so that none reaches past the kernels
    return Names({n - 1: str(n) for n in range(step, last + 1, step)}, {}, numbered=True)


def stripe(axes: Axes, kernels: int) -> None:
    """Shade every other kernel, so that the eye can follow one from row to row."""
    axes.broken_barh(
        [(place - 0.5, 1) for place in range(1, kernels, 2)],
        (0, 1),
        transform=axes.get_xaxis_transform(),
        facecolor=palette.lighter(palette.WASH, 0.25),
        linewidth=0,
        zorder=0,
    )
