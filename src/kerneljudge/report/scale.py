"""Scaling curves in the terminal, and as a JSON document."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from kerneljudge.core.records import Verdict
from kerneljudge.report import units
from kerneljudge.report.run_failures import failure_lines, printable
from kerneljudge.report.tables import Table
from kerneljudge.report.tasks import verdict_cell
from kerneljudge.store.scaling import Curves, Point

_TRACEBACK_LINES = 12


def progress_line(point: Point) -> str:
    verdicts = ", ".join(f"{name} {side.verdict}" for name, side in point.sides.items())
    return f"{units.counted(point.ranks, 'rank')}: {verdicts}"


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


def _table(curves: Curves) -> Table:
    return Table.of(
        {
            "ranks": f"{point.ranks}*" if point.flags else str(point.ranks),
            "": name,
            "verdict": verdict_cell(side.verdict),
            "time [95%]": units.with_interval(side.seconds, units.seconds),
            "efficiency": "" if side.efficiency is None else f"{side.efficiency:.0%}",
            "over the reference [95%]": units.speedup_verdict(
                point.speedup if name == "kernel" else None
            ),
        }
        for point in curves.points
        for name, side in point.sides.items()
    )


def _details(point: Point) -> Iterator[RenderableType]:
    for name, side in point.sides.items():
        if side.verdict not in (Verdict.PASS, Verdict.UNTESTED):
            lines = failure_lines(side.failure) if side.failure else [side.reason or ""]
            lines += (side.traceback or "").splitlines()[-_TRACEBACK_LINES:]
            yield Text(f"\n{name} on {units.counted(point.ranks, 'rank')}: {side.verdict}", "bold")
            text = Text(printable("\n".join(lines)), overflow="fold")
            yield Padding(text, (0, 0, 0, 2), expand=False)
