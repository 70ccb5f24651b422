"""A table of finished text, for a terminal, for Markdown or for LaTeX."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from kerneljudge.report.run_failures import printable


class TableFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    LATEX = "latex"


SUFFIXES = {
    ".md": TableFormat.MARKDOWN,
    ".markdown": TableFormat.MARKDOWN,
    ".tex": TableFormat.LATEX,
}
_NUMBER = re.compile(r"-|[-+]?\d[\d.,/e+-]*(%|x|K|M|B)?( \[[^]]*\]| of \d+)?")
_WITH_INTERVAL = re.compile(r"(.+) (\[[^]]*\])")
_PAGE_POINTS, _COLUMN_GAP, _CHARACTER = 397.5, 12.0, 4.7  # ICLR's 5.5 in, in TeX's points
_LIVE_IN_MARKDOWN = re.compile(r"(?<!\w)@\w|\w@\w+\.|://|www\.|#\d|:\w+:")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\N{MICRO SIGN}": r"\textmu{}",
    "\N{GREEK SMALL LETTER MU}": r"\textmu{}",
    "\N{MINUS SIGN}": "$-$",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",  # special after \\ or !
}


class Code(str):
    """A cell that Markdown sets as code."""


Cell = str | Text  # a Text keeps its style on a terminal, and its boldness in Markdown


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    notes: Sequence[str] = ()  # sentences below it
    compact: bool = False  # on a terminal its gaps are narrow, and only its first column wraps

    @classmethod
    def of(
        cls, records: Iterable[Mapping[str, Cell]], title: str = "", notes: Sequence[str] = ()
    ) -> "Table":
        """A row for each record, and a column for each key that is not blank in all of them."""
        listed = list(records)
        keys = listed[0] if listed else ()
        header = [key for key in keys if any(record[key] for record in listed)]
        return cls(header, [[record[key] for key in header] for record in listed], title, notes)

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds only numbers, and so is aligned to the right."""
        return [
            place > 0 and all(_NUMBER.fullmatch(str(row[place]) or "-") for row in self.rows)
            for place in range(len(self.header))
        ]

    def __rich__(self) -> RenderableType:
        """Render for a terminal. Cells are never read as markup, and wrap rather than lose text."""
        parts: list[RenderableType] = [plain(self.title)] if self.title else []
        if self.rows:
            padding = (0, 1, 0, 0) if self.compact else (0, 1, 0, 1)
            table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding)
            for place, title in enumerate(self.header):
                table.add_column(plain(title), overflow="fold", no_wrap=self.compact and place > 0)
            for row in self.rows:
                table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
            parts.append(table)
        return Group(*parts, *map(plain, self.notes))

    def markdown(self) -> str:
        parts = [f"**{markdown_text(self.title)}**"] if self.title else []
        if self.rows:
            rule = ["---:" if numeric else "---" for numeric in self.numeric]
            header, *rows = ([*map(_markdown_cell, row)] for row in (self.header, *self.rows))
            parts.append("\n".join(map(_markdown_row, [header, rule, *rows])))
        return "\n\n".join([*parts, *map(markdown_text, self.notes)])

    def latex(self) -> str:
        """A booktabs tabular, to put inside a table. The title and the notes are comments."""
        lines = [f"% {_one_line(self.title)}"] if self.title else []
        if self.rows:
            columns = "".join("r" if numeric else "l" for numeric in self.numeric)
            texts = [list(map(str, row)) for row in (self.header, *self.rows)]
            wide = _points(texts) > _PAGE_POINTS
            header, *rows = map(self._latex_stacked if wide else _latex_row, texts)
            if wide:
                lines.append(r"{\small\setlength{\tabcolsep}{3pt}%")
            lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
            lines += [r"\bottomrule", r"\end{tabular}}" if wide else r"\end{tabular}"]
        return "\n".join([*lines, *(f"% {_one_line(note)}" for note in self.notes)])

    def _latex_stacked(self, row: Sequence[str]) -> str:
        """The row, and below it a line of its intervals, which narrows the columns."""
        values, intervals = list(row), [""] * len(row)
        for place, numeric in enumerate(self.numeric):
            if numeric and (found := _WITH_INTERVAL.fullmatch(row[place])):
                values[place], intervals[place] = found.groups()
        if not any(intervals):
            return _latex_row(row)
        small = (rf"{{\scriptsize {_latex_text(cell)}}}" if cell else "" for cell in intervals)
        return _latex_row(values) + "[-2pt]\n" + " & ".join(small) + r" \\[2pt]"


def source(tables: Iterable[Table], kind: TableFormat) -> str:
    """The tables as the text of a Markdown or LaTeX file."""
    texts = (table.latex() if kind == TableFormat.LATEX else table.markdown() for table in tables)
    return "\n\n".join(filter(None, texts)) + "\n"


def plain(text: str, style: str = "") -> Text:
    """Users' text for a terminal, where it must not move the cursor or change colours."""
    return Text(printable(text), style)


def _markdown_row(cells: Iterable[str]) -> str:
    # A backslash of the text's own would cancel the pipe's.
    escaped = (re.sub(r"(\\*)\|", r"\1\1\\|", cell) for cell in cells)
    return f"| {' | '.join(escaped)} |"


def markdown_text(text: str) -> str:
    """Text that stays text. A word that would be a link or a mention goes in code."""
    return " ".join(
        markdown_code(word) if _LIVE_IN_MARKDOWN.search(word) else _markdown_escaped(word)
        for word in _one_line(text).split()
    )


def markdown_code(text: str) -> str:
    text = _one_line(text) or "-"
    ticks = backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def backticks(text: str, least: int) -> str:
    """A fence that the text cannot close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, Code):
        return cell and markdown_code(cell)
    bold = isinstance(cell, Text) and "bold" in str(cell.style)
    return f"**{markdown_text(str(cell))}**" if bold else markdown_text(str(cell))


def _markdown_escaped(word: str) -> str:
    # Between letters or digits an underscore is plain, and a bracket is unless it ends a link.
    return re.sub(r"[\\`*<>~&$#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", word)


def _points(rows: Sequence[Sequence[str]]) -> float:
    """About how wide LaTeX sets the rows, at 10 pt."""
    columns = zip(*rows, strict=True)
    return sum(_COLUMN_GAP + _CHARACTER * max(map(len, column)) for column in columns)


def _latex_row(row: Sequence[str]) -> str:
    return " & ".join(map(_latex_text, row)) + r" \\"


def _latex_text(text: str) -> str:
    line = _one_line(text)
    if line == "-":
        return "--"
    escaped = "".join(_LATEX.get(character, character) for character in line)
    if _NUMBER.fullmatch(line):
        return escaped.replace("x", r"$\times$").replace("{[}", "[").replace("{]}", "]")
    return escaped


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
