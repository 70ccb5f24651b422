"""`check-figures`: is each figure of a LaTeX paper placed at the size that it was drawn for?"""

import math
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from PIL import Image
from pypdf import PdfReader
from pypdf.errors import PyPdfError

from kerneljudge.config import read_text
from kerneljudge.errors import InputError
from kerneljudge.report.figures.page import POINTS
from kerneljudge.report.latex import Frame, Graphic, graphics

TOLERANCE = 0.01
_SUFFIXES = ("", ".pdf", ".png", ".jpg", ".jpeg")  # in pdfTeX's order


@dataclass(frozen=True)
class Options:
    """Check that a LaTeX paper places each figure at scale 1."""

    paper: Path
    """The main .tex file, or the folder that holds it."""
    _: KW_ONLY
    text_width: float | None = None
    """The text's width in inches. Known for ICLR, NeurIPS and two-column acmart."""
    column_width: float | None = None
    """A column's width in inches."""


@dataclass(frozen=True)
class Placement:
    place: str
    figure: str
    ok: bool
    drawn_inches: float | None = None
    scale: float | None = None
    problem: str | None = None  # why the scale is not known

    @property
    def sentence(self) -> str:
        start = f"{self.place}: {self.figure}"
        if self.scale is None or self.drawn_inches is None:
            return f"{start}: NOT CHECKED: {self.problem}."
        if self.ok:
            return f"{start}: ok, scale {self.scale:.3f}."
        return (
            f"{start}: SCALED by {self.scale:.3f}: drawn {self.drawn_inches:.2f} in wide, placed "
            f"at {self.drawn_inches * self.scale:.2f} in. Redraw it at that width."
        )


def check_figures(options: Options) -> list[Placement]:
    widths = (options.text_width, options.column_width)
    if not all(width is None or 0 < width < math.inf for width in widths):
        raise InputError("--text-width and --column-width must be above 0 inches.")
    paper = _main_file(options.paper)
    if not (found := graphics(paper, *widths)):
        raise InputError(f"{paper}: has no \\includegraphics, so nothing was checked.")
    return [_placement(graphic) for graphic in found]


def _main_file(paper: Path) -> Path:
    if not paper.is_dir():
        return paper
    mains = [file for file in sorted(paper.glob("*.tex")) if "\\documentclass" in read_text(file)]
    if len(mains) != 1:
        raise InputError(f"{paper}: holds {len(mains)} files with a \\documentclass. Name one.")
    return mains[0]


def _placement(graphic: Graphic) -> Placement:
    try:
        size = _size(graphic)
        scale = max(_scales(graphic, size), key=lambda scale: abs(scale - 1))
    except InputError as error:
        return Placement(graphic.place, graphic.name, False, problem=str(error))
    ok = abs(scale - 1) <= TOLERANCE + 1e-9
    return Placement(graphic.place, graphic.name, ok, size[0], scale)


def _size(graphic: Graphic) -> tuple[float, float]:
    """In inches, as drawn."""
    paths = (folder / (graphic.name + end) for end in _SUFFIXES for folder in graphic.folders)
    if (path := next((path for path in paths if path.is_file()), None)) is None:
        raise InputError("no such PDF, PNG or JPEG file")
    try:
        if path.suffix.lower() == ".pdf":
            box = PdfReader(path).pages[int(graphic.keys.get("page", 1)) - 1].cropbox
            return float(box.width) / POINTS, float(box.height) / POINTS
        with Image.open(path) as image:
            across, down = image.info.get("dpi", (POINTS, POINTS))
            return image.width / across, image.height / down
    except (OSError, PyPdfError, ValueError, LookupError, ZeroDivisionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _scales(graphic: Graphic, size: tuple[float, float]) -> list[float]:
    """Across and down."""
    frame, keys = graphic.frame, graphic.keys
    bound = next((key for key in keys if key.startswith(("max ", "min "))), "")
    if unknown := frame.unknown or bound:
        raise InputError(f"cannot work out what {unknown} does to it")
    size = _visible(graphic, size)
    if frame.resized:
        wanted = [None if side == "!" else side for side in frame.resized]
    else:
        wanted = [keys.get("width"), keys.get("height") or keys.get("totalheight")]
    scales = [_inches(frame, to) / side for to, side in zip(wanted, size, strict=True) if to]
    if "keepaspectratio" in keys and keys["keepaspectratio"] != "false" and scales:
        scales = [min(scales)]
    factor = frame.scale * (1 if frame.resized else _number(keys.get("scale", "1")))
    return [factor * scale for scale in scales or [1.0]]


def _visible(graphic: Graphic, size: tuple[float, float]) -> tuple[float, float]:
    """What a width or height applies to: the size after trimming, and after an earlier turn."""
    keys = graphic.keys
    for key in ("viewport", "trim"):
        if key in keys:
            sides = keys[key].strip("{}").split()
            if len(sides) != 4:
                raise InputError(f"{key} needs four lengths")
            left, bottom, right, top = (
                _inches(graphic.frame, side if side[-1].isalpha() else f"{side}bp")
                for side in sides
            )
            trimmed = size[0] - left - right, size[1] - bottom - top
            size = trimmed if key == "trim" else (right - left, top - bottom)
    if min(size) <= 0:
        raise InputError("nothing of it is visible")
    if "angle" not in keys:
        return size
    after_turn = list(keys)[list(keys).index("angle") :]
    if graphic.frame.resized or {"width", "height", "totalheight"}.intersection(after_turn):
        angle = math.radians(_number(keys["angle"]))
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        size = cos * size[0] + sin * size[1], sin * size[0] + cos * size[1]
    return size


def _inches(frame: Frame, text: str) -> float:
    if (inches := frame.inches(text)) is None:
        hint = "; give --text-width and --column-width" if "width" in text else ""
        raise InputError(f"the length {text} is not known{hint}")
    return inches


def _number(text: str) -> float:
    try:
        return float(text.strip("{}"))
    except ValueError:
        raise InputError(f"{text} is not a number") from None
