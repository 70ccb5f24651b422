"""A figure of fixed width, laid out from the top in points, that ends with its key."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerBase, HandlerTuple
from matplotlib.text import Text

from kerneljudge.report.figures import text
from kerneljudge.report.figures.marks import Entry, SideBySide
from kerneljudge.report.figures.page import KEY_PT, LABEL_PT, POINTS
from kerneljudge.report.figures.scales import Scale, margin

EDGE = 2.0  # kept clear on every side
_PAD, _BETWEEN = 0.4 * KEY_PT, 1.2 * KEY_PT  # after a handle, and between columns


class Canvas:
    def __init__(self, inches: float) -> None:
        self.figure = Figure(figsize=(inches, 1))
        FigureCanvasAgg(self.figure)
        self.width = inches * POINTS
        self.y = EDGE  # from the top; the caller moves it down
        self._boxes: dict[Axes, tuple[float, float, float, float]] = {}
        self._labels: dict[Text, tuple[float, float]] = {}

    def axes(self, left: float, width: float, height: float, gid: str) -> Axes:
        """New axes whose top is at `y`, without x ticks."""
        axes = self.figure.add_axes((0, 0, 1, 1), gid=gid)
        axes.set_xticks([])
        self._boxes[axes] = (left, self.y, width, height)
        return axes

    def label(self, x: float, y: float, words: str, **style: Any) -> None:
        self._labels[self.figure.text(0, 0, words, **style)] = (x, y)

    def side_label(self, words: str, top: float, bottom: float) -> None:
        """The label of a vertical axis, or of a stack of them."""
        style = {"size": LABEL_PT, "rotation": 90, "ha": "left", "va": "center"}
        self.label(EDGE / 2, (top + bottom) / 2, words, multialignment="center", **style)

    def bottom_label(self, middle: float, words: str) -> None:
        """The label of a horizontal axis, at `y`, which moves below it."""
        self.label(middle, self.y, words, size=LABEL_PT, ha="center", va="top")
        self.y += text.LEADING * LABEL_PT

    def frame(self, upright: Scale, gid: str, right: float) -> tuple[Axes, float]:
        """Labelled axes across the page, less `right`, with room for ticks; and their length."""
        left = margin([upright])
        wide = self.width - left - EDGE - right
        self.y += 3
        axes = self.axes(left, wide, upright.height, gid)
        upright.apply(axes)
        self.side_label(upright.label, self.y, self.y + upright.height)
        self.y += upright.height + 13
        return axes, wide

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
        for label, (x, y) in self._labels.items():
            label.set_position((x / self.width, 1 - y / height))
        return self.figure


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
