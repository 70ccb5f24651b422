"""Scaling curves in the terminal, and as a JSON document."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kerneljudge.core.records import Verdict
from kerneljudge.report import units
from kerneljudge.report.run_failures import failure_lines, printable
from kerneljudge.store.scaling import Curves, Measured, Point

_STYLES = {Verdict.PASS: "green", Verdict.UNTESTED: "yellow"}
_TRACEBACK_LINES = 12


def progress_line(point: Point) -> str:
    verdicts = ", ".join(f"{name} {side.verdict}" for name, side in point.sides.items())
    return f"{_ranks(point)}: {verdicts}"


def scale_display(curves: Curves, store: Path) -> RenderableType:
    flags = [f"warning: {flag}." for point in curves.points for flag in point.flags]
    return Group(
        Text(printable(f"{curves.problem}, {curves.mode} scaling"), "bold"),
        _table(curves),
        *(part for point in curves.points for part in _details(point)),
        Text(),
        *(Text(printable(flag), "yellow") for flag in flags),
        Text(printable(f"Run {curves.run}, seed {curves.seed}. In {store}.")),
    )


def scale_document(curves: Curves) -> dict[str, Any]:
    """Raw samples stay in the store."""
    document = asdict(curves)
    for point, described in zip(curves.points, document["points"], strict=True):
        for name in point.sides:
            described[name]["rounds"] = len(described[name].pop("samples"))
    return document


def _ranks(point: Point) -> str:
    return f"{point.ranks} rank{'s' * (point.ranks > 1)}"


def _table(curves: Curves) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for title in ("ranks", "", "verdict", "time [95%]", "efficiency", "over the reference [95%]"):
        table.add_column(Text(title))
    for point in curves.points:
        for name, side in point.sides.items():
            speed = point.speedup if name == "kernel" else None
            table.add_row(
                f"{point.ranks}{'*' * bool(point.flags)}",
                name,
                Text(side.verdict, _STYLES.get(side.verdict, "bold red")),
                Text(_time(side)),
                "" if side.efficiency is None else f"{side.efficiency:.0%}",
                Text(f"{units.speedup(speed)} {speed.verdict}" if speed else ""),
            )
    return table


def _time(side: Measured) -> str:
    if not (time := side.seconds) or time.low is None or time.high is None:
        return ""
    return f"{units.seconds(time.value)} [{units.seconds(time.low)}, {units.seconds(time.high)}]"


def _details(point: Point) -> Iterator[RenderableType]:
    for name, side in point.sides.items():
        if side.verdict not in (Verdict.PASS, Verdict.UNTESTED):
            lines = failure_lines(side.failure) if side.failure else [side.reason or ""]
            lines += (side.traceback or "").splitlines()[-_TRACEBACK_LINES:]
            yield Text(f"\n{name} on {_ranks(point)}: {side.verdict}", "bold")
            text = Text(printable("\n".join(lines)), overflow="fold")
            yield Padding(text, (0, 0, 0, 2), expand=False)
