"""Printing a command's tables in the format asked for."""

from collections.abc import Sequence

from kerneljudge.cli.output import console
from kerneljudge.errors import InputError
from kerneljudge.report.tables import Table, TableFormat, source


def check_format(kind: TableFormat, *, json: bool) -> None:
    if json and kind != TableFormat.TEXT:
        raise InputError(f"--json and --format {kind} each take standard output. Give one.")


def print_tables(tables: Sequence[Table], kind: TableFormat, *, json: bool) -> None:
    if kind != TableFormat.TEXT:
        print(source(tables, kind), end="")
        return
    out = console(stderr=json)
    for place, table in enumerate(tables):
        if place:
            out.print()
        out.print(table)
