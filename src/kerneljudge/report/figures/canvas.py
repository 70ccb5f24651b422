"""A figure of fixed width, laid out from the top in points, that ends with its key."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerBase, HandlerTuple
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, ScaledTranslation

from kerneljudge.report.figures import text
from kerneljudge.report.figures.marks import Entry, SideBySide
from kerneljudge.report.figures.page import KEY_PT, LABEL_PT, POINTS
from kerneljudge.report.figures.scales import Scale, margin

EDGE = 2.0  # kept clear on every side
BELOW = 13.0  # for the ticks under axes
_PAD, _BETWEEN = 0.4 * KEY_PT, 1.2 * KEY_PT  # after a handle, and between columns

Span = tuple[float, float]  # a left edge and a width
_T = TypeVar("_T")


class Canvas:
    def __init__(self, inches: float) -> None:
        self.figure = Figure(figsize=(inches, 1))
        FigureCanvasAgg(self.figure)
        self.width = inches * POINTS
        self.y = EDGE  # from the top; the caller moves it down
        self._boxes: dict[Axes, tuple[float, float, float, float]] = {}
        to_pixels = Affine2D().scale(1 / POINTS, -1 / POINTS) + self.figure.dpi_scale_trans
        self._from_top = to_pixels + ScaledTranslation(0, 1, self.figure.transFigure)  # type: ignore[arg-type]

    def axes(self, left: float, width: float, height: float, gid: str) -> Axes:
        """New axes whose top is at `y`, without x ticks."""
        axes = self.figure.add_axes((0, 0, 1, 1), gid=gid)
        axes.set_xticks([])
        self._boxes[axes] = (left, self.y, width, height)
        return axes

    def label(self, x: float, y: float, words: str, **style: Any) -> None:
        self.figure.text(x, y, words, transform=self._from_top, **style)

    def side_label(self, words: str, top: float, bottom: float) -> None:
        """The label of a vertical axis, or of a stack of them."""
        style = {"size": LABEL_PT, "rotation": 90, "ha": "left", "va": "center"}
        self.label(EDGE / 2, (top + bottom) / 2, words, multialignment="center", **style)

    def bottom_label(self, middle: float, words: str) -> None:
        """The label of a horizontal axis, at `y`, which moves below it."""
        self.label(middle, self.y, words, size=LABEL_PT, ha="center", va="top")
        self.y += text.LEADING * LABEL_PT

    def row(self, scale: Scale, gid: str, *spans: Span) -> list[Axes]:
        """Axes side by side, on one labelled scale. `y` moves below them."""
        row = [self.axes(left, wide, scale.height, gid) for left, wide in spans]
        for axes in row:
            scale.apply(axes, labelled=axes is row[0])
        self.side_label(scale.label, self.y, self.y + scale.height)
        self.y += scale.height
        return row

    def frame(self, upright: Scale, gid: str, right: float, label: str) -> tuple[Axes, float]:
        """Axes across the page, less `right`, with a `label` below them; and their length."""
        left = margin([upright])
        wide = self.width - left - EDGE - right
        self.y += 3
        (axes,) = self.row(upright, gid, (left, wide))
        self.y += BELOW
        self.bottom_label(left + wide / 2, label)
        return axes, wide

    def lines(
        self, panels: Sequence[_T], left: float, narrowest: float, gap: float
    ) -> Iterator[tuple[Sequence[_T], list[Span]]]:
        """Deal panels evenly into as few lines as hold them, and yield each with their spans."""
        room = self.width - left - EDGE + gap
        across = evenly(len(panels), max(1, int(room / (narrowest + gap))))
        pitch = room / across
        for start in range(0, len(panels), across):
            line = panels[start : start + across]
            yield line, [(left + place * pitch, pitch - gap) for place in range(len(line))]

    def finish(self, key: Sequence[Entry], handle: float = 1.1) -> Figure:
        """Add the key and size the figure. `handle` is its handles' length, in font sizes."""
        drawn = {artist.get_gid() for axes in self._boxes for artist in axes.get_children()}
        key = [entry for entry in key if entry.gid is None or entry.gid in drawn]
        room, beside = self.width - 2 * EDGE, handle * KEY_PT + _PAD
        labels = [text.wrapped(entry.label, KEY_PT, room - beside - 2) for entry in key]
        handles: list[Any] = [entry.handle for entry in key]
        legend = self.figure.legend(
            handles,
            labels,
            loc="lower center",
            ncols=_columns(labels, room, beside),
            handlelength=handle,
            borderpad=0,
            borderaxespad=EDGE / KEY_PT,
            handler_map={str: _Character(), SideBySide: HandlerTuple(ndivide=None, pad=0)},
        )
        for words in self.figure.findobj(Text):
            words.set(linespacing=1.05)  # the font's own is made for formulas
        height = self.y + 4 + legend.get_window_extent().height * POINTS / self.figure.dpi + EDGE
        self.figure.set_size_inches(self.width / POINTS, height / POINTS)
        for axes, (left, top, wide, tall) in self._boxes.items():
            bottom = 1 - (top + tall) / height
            axes.set_position((left / self.width, bottom, wide / self.width, tall / height))
        return self.figure


def evenly(count: int, most: int) -> int:
    """How many go in a line, so that the fewest lines of at most `most` are about as full."""
    return math.ceil(count / math.ceil(count / most))


class _Character(HandlerBase):
    def legend_artist(self, legend: Any, orig_handle: Any, fontsize: Any, handlebox: Any) -> Text:
        middle = handlebox.width / 2
        artist = Text(middle, 0, orig_handle, size=fontsize, horizontalalignment="center")
        handlebox.add_artist(artist)
        return artist


def _columns(labels: list[str], room: float, beside: float) -> int:
    """The most columns that fit, filled as Matplotlib fills them."""
    widths = [text.width(label, KEY_PT) + beside + _BETWEEN for label in labels]
    for count in range(len(labels), 1, -1):
        if sum(column.max() for column in np.array_split(widths, count)) - _BETWEEN < room - 2:
            return count
    return 1
