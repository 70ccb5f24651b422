"""Tests per operator, in the terminal."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from kerneljudge.report.tables import Table

if TYPE_CHECKING:
    from kerneljudge.formats.aten.census import Census

_BAR = 40
_LISTED = 20  # up to this many operators get a row each


def suites_display(censuses: Sequence["Census"]) -> RenderableType:
    header = ("suite", "operators", "total", "mean", "median", "min", "max", "standard deviation")
    rows = [
        (c.suite, *(_number(getattr(c, title.replace(" ", "_"))) for title in header[1:]))
        for c in censuses
    ]
    parts: list[RenderableType] = [Table(header, rows)]
    parts += [part for census in censuses for part in _details(census)]
    names = sorted({name for census in censuses for name in census.counts})
    if len(names) <= _LISTED:
        each = [(name, *(str(c.counts.get(name, 0)) for c in censuses)) for name in names]
        parts += [Text(), Table(("operator", *(c.suite for c in censuses)), each)]
    return Group(*parts)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}".removesuffix(".0")


def _details(census: "Census") -> Iterator[RenderableType]:
    yield Text(f"\n{census.suite}: operators by their number of tests", "bold")
    most = max(1, *census.histogram.values())
    for name, count in census.histogram.items():
        yield Text(f"  {name:>5} {count:>5} {'#' * math.ceil(_BAR * count / most)}".rstrip())
    if census.thin:
        thin = (f"{name} ({census.counts[name]})" for name in census.thin)
        yield Text(f"Thinly tested: {', '.join(thin)}.")
    if census.untested:
        yield Text(f"No tests: {', '.join(census.untested)}.")
