"""Where a LaTeX paper includes graphics, and how wide its text is there. Nothing is executed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from kerneljudge.config import read_text
from kerneljudge.errors import InputError
from kerneljudge.report.figures.page import Width

_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27, "bp": 72, "pc": 72.27 / 12}
_LENGTH = re.compile(r"(\d+\.?\d*|\.\d+)?\s*(\\[a-zA-Z]+|[a-z]{2})")
_TOKEN = re.compile(r"\\([a-zA-Z]+)\*?|\\.|[{}]", re.DOTALL)
_MACRO = re.compile(r"\s*(\\[a-zA-Z]+)")
_COMMENT = re.compile(r"(\\verb\*?(\S).*?\2|%.*)|\\.")
_UNREAD = re.compile(
    r"\\begin\{(comment|verbatim|lstlisting|minted)\}.*?\\end\{\1\}"
    r"|\\iffalse\b.*?\\(?:fi|else)\b|\\end\{document\}.*",
    re.DOTALL,
)
_BOXES = ("minipage", "subfigure", "subtable", "wrapfigure", "wraptable")
_DEFINITIONS = ("newcommand", "renewcommand", "providecommand", "def")
_MAX_DEPTH, _MAX_READS = 20, 20_000


@dataclass(frozen=True)
class Frame:
    """What holds inside one group or environment."""

    lengths: dict[str, float] = field(default_factory=dict)  # inches, by macro
    scale: float = 1.0  # of the enclosing \scalebox
    resized: tuple[str, str] | None = None  # the width and height of the enclosing \resizebox
    unknown: str = ""  # an enclosing construct whose effect is not worked out

    def inches(self, text: str) -> float | None:
        """Convert a TeX length; None for one that is not known here."""
        if not (match := _LENGTH.fullmatch(text.strip().strip("{}").strip())):
            return None
        unit = 1 / _PER_INCH[match[2]] if match[2] in _PER_INCH else self.lengths.get(match[2])
        return None if unit is None else float(match[1] or 1) * unit

    def with_width(self, inches: float | None, *names: str) -> "Frame":
        kept = {name: length for name, length in self.lengths.items() if name not in names}
        return replace(self, lengths=kept | (dict.fromkeys(names, inches) if inches else {}))


@dataclass(frozen=True)
class Graphic:
    place: str  # file:line
    name: str
    keys: dict[str, str]
    frame: Frame
    folders: tuple[Path, ...]


_LINE = (r"\linewidth", r"\hsize")
_COLUMN = (*_LINE, r"\columnwidth")
_TEXT = (*_COLUMN, r"\textwidth")


def graphics(paper: Path, text_width: float | None, column_width: float | None) -> list[Graphic]:
    """Find a paper's graphics. Widths that are given override those of its style."""
    reader = _Reader(paper, text_width, column_width)
    return list(reader.read(_Source(str(paper), _cleaned(read_text(paper))), 0))


def _cleaned(text: str) -> str:
    text = _COMMENT.sub(lambda match: "" if match[1] else match[0], text)
    return _UNREAD.sub(lambda match: "\n" * match[0].count("\n"), text)


class _Source:
    def __init__(self, name: str, text: str, place: str | None = None) -> None:
        self.name, self.text, self.at, self._place = name, text, 0, place

    @property
    def place(self) -> str:
        line = self.text.count("\n", 0, self.at) + 1
        return self._place or f"{self.name}:{line}"

    def opens(self, bracket: str) -> bool:
        """Step past the bracket if it comes next."""
        if match := re.compile(rf"\s*{re.escape(bracket)}").match(self.text, self.at):
            self.at = match.end()
        return bool(match)

    def argument(self) -> str:
        """Step past a group in braces or a lone macro, and return it; blank without either."""
        if self.opens("{"):
            return self._up_to("}")
        if bare := _MACRO.match(self.text, self.at):
            self.at = bare.end()
        return bare[1] if bare else ""

    def optional(self) -> list[str]:
        found = []
        while self.opens("["):
            found.append(self._up_to("]"))
        return found

    def _up_to(self, closing: str) -> str:
        depth, start = 0, self.at
        for match in re.compile(r"\\.|[{}\]]", re.DOTALL).finditer(self.text, start):
            if match[0] == closing and not depth:
                self.at = match.end()
                return self.text[start : match.start()].strip()
            depth += (match[0] == "{") - (match[0] == "}")
        raise InputError(f"{self.place}: a {closing} is missing.")


class _Reader:
    def __init__(self, paper: Path, text: float | None, column: float | None) -> None:
        self.root, self.given = paper.parent, (text, column)
        self.folders = [self.root]
        self.frames = [Frame()]
        self.macros: dict[str, tuple[int, str | None, str]] = {}  # arguments, a default, the body
        self.two_columns, self.reads = False, 0
        self._page(None, None)

    def read(self, source: _Source, depth: int) -> Iterator[Graphic]:
        self.reads += 1
        if depth > _MAX_DEPTH or self.reads > _MAX_READS:
            raise InputError(f"{source.place}: files or macros include each other without end.")
        while token := _TOKEN.search(source.text, source.at):
            source.at, word = token.end(), token[1]
            if word == "includegraphics":
                yield self._graphic(source)
            elif word in ("input", "include", "subfile"):
                yield from self.read(self._included(source), depth + 1)
            elif word in self.macros and "includegraphics" in self.macros[word][2]:
                yield from self.read(self._expanded(word, source), depth + 1)
            elif token[0] == "}" or word == "end":  # an \end's own braces open and close a group
                self.frames = self.frames[:-1] or self.frames
            elif token[0] == "{":
                self.frames.append(self.frames[-1])
            elif word and (inner := self._opened(word, source)):
                self.frames.append(inner)
            elif word:
                self._setting(word, source)

    def _graphic(self, source: _Source) -> Graphic:
        given = self._plain(",".join(source.optional()))
        pairs = [part.partition("=") for part in given.split(",")]
        keys = {key.strip(): value.strip() for key, _, value in pairs}
        name = re.sub(r'[{}"]', "", self._plain(source.argument()))
        return Graphic(source.place, name, keys, self.frames[-1], tuple(self.folders))

    def _included(self, source: _Source) -> _Source:
        bare = re.compile(r"\s*([\w./-]*)").match(source.text, source.at)
        name = self._plain(source.argument() or (bare[1] if bare else ""))
        for path in (self.root / f"{name}.tex", self.root / name):
            if path.is_file():
                return _Source(str(path), _cleaned(read_text(path)))
        if name == "glyphtounicode":  # from the TeX installation
            return _Source(name, "")
        raise InputError(f"{source.place}: includes {name}, which is not there.")

    def _expanded(self, word: str, source: _Source) -> _Source:
        count, default, body = self.macros[word]
        given = [] if default is None else (source.optional() or [default])[:1]
        given += [source.argument() for _ in range(count - len(given))]
        for number, argument in enumerate(given, 1):
            body = body.replace(f"#{number}", argument)
        return _Source(source.name, body, source.place)

    def _plain(self, text: str) -> str:
        """With the user's macros that take no argument written out."""
        known = {name: body for name, (count, _, body) in self.macros.items() if not count}
        return re.sub(r"\\([a-zA-Z]+)", lambda match: known.get(match[1], match[0]), text)

    def _opened(self, word: str, source: _Source) -> Frame | None:
        """The frame that this command opens, if it opens one."""
        frame = self.frames[-1]
        if word == "begin":
            return self._environment(source)
        if word == "scalebox":
            factor = frame.inches(f"{source.argument()}in")
            source.optional()
            if factor:
                frame = replace(frame, scale=frame.scale * factor)
            else:
                frame = replace(frame, unknown=word)
        elif word == "adjustbox":
            source.argument()
            frame = replace(frame, unknown=word)
        elif word == "resizebox":
            frame = replace(frame, resized=(source.argument(), source.argument()))
        elif word == "parbox":
            source.optional()
            frame = frame.with_width(frame.inches(self._plain(source.argument())), *_LINE)
        else:
            return None
        return frame if source.opens("{") else None

    def _environment(self, source: _Source) -> Frame:
        name, frame = source.argument(), self.frames[-1]
        if name in ("figure*", "table*", "teaserfigure"):
            return frame.with_width(frame.lengths.get(r"\textwidth"), *_LINE)
        if name == "adjustbox":
            return replace(frame, unknown=name)
        if name.startswith("multicols"):
            return frame.with_width(None, *_COLUMN)
        if name not in _BOXES:
            return frame
        source.optional()
        if wrapped := name.startswith("wrap"):
            source.argument()
            source.optional()
        width = frame.inches(self._plain(source.argument()))
        return frame.with_width(width, *(_COLUMN if wrapped else _TEXT))

    def _setting(self, word: str, source: _Source) -> None:
        if word in ("documentclass", "usepackage", "geometry"):
            self._style(f"{','.join(source.optional())},{source.argument()}")
        elif word == "graphicspath":
            names = re.findall(r"\{([^{}]*)\}", source.argument())
            self.folders += [self.root / name for name in names]
        elif word == "setlength":
            name, inches = source.argument(), self.frames[-1].inches(source.argument())
            if name == r"\textwidth" and len(self.frames) == 1:
                self._page(inches, None)
            else:
                self.frames[-1] = self.frames[-1].with_width(inches, name)
        elif word == "setkeys" and source.argument() == "Gin":
            self.frames[-1] = replace(self.frames[-1], unknown="setkeys{Gin}")
        elif word in _DEFINITIONS:
            self._define(source)

    def _define(self, source: _Source) -> None:
        name, count = source.argument().lstrip("\\"), 0
        while source.opens(f"#{count + 1}"):
            count += 1
        first, default, *_ = [*source.optional(), None, None]
        count = int(first) if first and re.fullmatch(r"\d", first) else count
        self.macros[name] = (count, default, source.argument())

    def _style(self, text: str) -> None:
        words = {word.strip().rpartition("/")[2] for word in text.split(",")}
        self.two_columns |= "twocolumn" in words
        if "acmart" in words and words & {"sigconf", "sigplan", "format=sigconf", "format=sigplan"}:
            self.two_columns = True
            self._page(Width.ACM_TEXT.inches, Width.ACM_COLUMN.inches)
        elif any(re.match(r"iclr|neurips", word) for word in words):
            self._page(Width.ICLR.inches, None)
        elif stated := re.search(r"\btextwidth\s*=([^,]+)", text):
            self._page(self.frames[0].inches(stated[1]), None)

    def _page(self, text: float | None, column: float | None) -> None:
        text = self.given[0] or text
        column = self.given[1] or column or (None if self.two_columns else text)
        self.frames[0] = self.frames[0].with_width(text, *_TEXT).with_width(column, *_COLUMN)
