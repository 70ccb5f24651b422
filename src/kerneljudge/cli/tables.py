"""Printing a command's tables in the format asked for."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import console, print_json
from kerneljudge.errors import InputError
from kerneljudge.report.tables import Table, TableFormat, source


@dataclass(frozen=True, kw_only=True)
class Printing:
    format: TableFormat = TableFormat.TEXT
    """Print the tables for a terminal, as Markdown or as LaTeX."""
    json: bool = False
    """Print one JSON document, and the tables to standard error."""

    def __post_init__(self) -> None:
        if self.json and self.format != TableFormat.TEXT:
            raise InputError(
                f"--json and --format {self.format} each take standard output. Give one."
            )

    def show(self, tables: Iterable[Table], document: object) -> None:
        if self.format != TableFormat.TEXT:
            print(source(tables, self.format), end="")
            return
        out = console(stderr=self.json)
        for place, table in enumerate(tables):
            if place:
                out.print()
            out.print(table)
        if self.json:
            print_json(document)


PrintingFlags = Annotated[Printing, Parameter(name="*")]
AS_TEXT = Printing()
