"""Printed sizes. A figure is drawn at the width it will have on the page, and never scaled."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

import matplotlib.style

from kerneljudge.report.figures import palette

TICK_PT = 7.0
LABEL_PT = 8.0
KEY_PT = 6.0
SMALLEST_PT = 5.5
FONTS = ["STIXGeneral", "DejaVu Sans"]  # both ship with Matplotlib
POINTS = 72  # in an inch
PNG_DPI = 200
PAGE_HEIGHT = 9 * POINTS  # of the text block, at ICLR and ACM alike


class Width(StrEnum):
    ICLR = "iclr"
    ACM_COLUMN = "acm-column"
    ACM_TEXT = "acm-text"

    @property
    def inches(self) -> float:
        return {Width.ICLR: 5.5, Width.ACM_COLUMN: 3.33, Width.ACM_TEXT: 7.0}[self]


_STYLE = {
    "font.family": FONTS,
    "font.size": TICK_PT,
    "text.parse_math": False,  # a kernel may have dollars in its name
    "text.hinting": "none",  # so that text is as wide in the PNG as in the PDF
    "text.color": palette.INK,
    "svg.hashsalt": "kerneljudge",  # so that equal data is equal bytes
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "figure.dpi": PNG_DPI,
    "figure.labelsize": LABEL_PT,
    "axes.titlesize": LABEL_PT,
    "axes.titlepad": 3,
    "axes.labelsize": LABEL_PT,
    "axes.labelpad": 2,
    "axes.labelcolor": palette.INK,
    "axes.edgecolor": palette.MUTED,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.fontsize": KEY_PT,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.35,
    "lines.linewidth": 0.8,
    "lines.markeredgewidth": 0.6,
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {
            "labelsize": TICK_PT,
            "labelcolor": palette.INK,
            "color": palette.MUTED,
            "major.size": 2.5,
            "major.width": 0.5,
            "major.pad": 1.5,
            "minor.size": 1.3,
            "minor.width": 0.35,
        }.items()
    },
}


@contextmanager
def printed_style() -> Iterator[None]:
    """Draw and save inside this; the user's matplotlibrc has no say."""
    with matplotlib.style.context(["default", _STYLE]):
        yield
