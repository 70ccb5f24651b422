"""One benchmark's results in the terminal: grids, ratios, changes, failures and profiles."""

from collections.abc import Sequence
from dataclasses import asdict
from textwrap import indent

from rich.console import Console
from rich.text import Text

from kerneljudge.report.bench.grid import grids, speedup_cell, value_cell
from kerneljudge.report.bench.values import amount
from kerneljudge.store.bench_records import TIMES, Result
from kerneljudge.timing.scope import Scope

_CHANGE_STYLES = {"regressed": "bold red", "improved": "bold green"}


def print_benchmark(out: Console, results: Sequence[Result]) -> None:
    for quantity in dict.fromkeys(result.quantity for result in results):
        cells = [result for result in results if result.quantity == quantity]
        out.print(_heading(cells), soft_wrap=True)
        for table in grids(cells, value_cell, out.width):
            out.print(table)
            out.print()
        _print_speedups(out, cells)
        for result in cells:
            _print_change(out, result)
    _print_failures(out, results)
    for result in results:
        _print_profile(out, result)


def print_warnings(out: Console, warnings: Sequence[str]) -> None:
    for warning in warnings:
        out.print(Text.assemble(("warning: ", "yellow"), warning), soft_wrap=True)


def _heading(cells: Sequence[Result]) -> Text:
    first = next((result for result in cells if result.status == "ok"), cells[0])
    notes = [first.quantity.replace("_", " ")]
    if first.quantity in TIMES and first.strategy:
        notes += [f"by the timer {first.strategy.timer}"] if first.strategy.timer else []
        notes += ["median ± 95% interval", f"set-up per {first.strategy.setup_per}"]
        notes += [f"synchronised with {name}" for name in first.synchronized]
    pretty = f" ({first.pretty_name})" if first.pretty_name else ""
    return Text.assemble((first.name, "bold"), pretty, (f": {', '.join(notes)}", "dim"))


def _print_speedups(out: Console, cells: Sequence[Result]) -> None:
    if not any(result.speedup for result in cells):
        return
    versus = cells[0].versus
    rivals = [
        result
        for result in cells
        if versus not in [f"{name}={label}" for name, label in result.labels.items()]
    ]
    out.print(f"Speedup over {versus}, paired, with its 95% interval", soft_wrap=True)
    for table in grids(rivals, speedup_cell, out.width):
        out.print(table)
        out.print()


def _print_change(out: Console, result: Result) -> None:
    if (change := result.change) is None:
        return
    ends = (result.low, result.value, result.high)
    values = " ".join(amount(end, result.unit) for end in ends if end is not None)
    label = "time:" if result.quantity in TIMES else "value:"
    changes = " ".join(f"{end:+.1%}" for end in (change.low, change.value, change.high))
    p = "p < 0.001" if change.p < 0.001 else f"p = {change.p:.3f}"
    out.print(f"{result.title}\n  {label:9} [{values}]", soft_wrap=True)
    verdict = (change.verdict, _CHANGE_STYLES.get(change.verdict, ""))
    out.print(Text.assemble(f"  change:   [{changes}] ({p}) ", verdict), soft_wrap=True)
    if result.quantity in TIMES and result.outliers:
        counts = {kind.replace("_", " "): n for kind, n in asdict(result.outliers).items() if n}
        total = sum(len(series.samples) for series in result.series)
        kinds = f" ({', '.join(f'{n} {kind}' for kind, n in counts.items())})" if counts else ""
        out.print(f"  outliers: {sum(counts.values())} of {total} samples{kinds}", soft_wrap=True)
    out.print()


def _print_failures(out: Console, results: Sequence[Result]) -> None:
    """Each cause once, under the first cell that it hit."""
    causes: dict[str | None, dict[str, Result]] = {}
    for result in results:
        if result.status in ("failed", "timeout"):
            causes.setdefault(result.reason, {})[result.title] = result
    for reason, cells in causes.items():
        first, *others = cells.values()
        more = f" and {len(others)} more" if others else ""
        out.print(Text(f"{first.title}{more}: {reason}", "red"), soft_wrap=True)
        if first.traceback:
            out.print(indent(first.traceback, "  "), style="dim", soft_wrap=True)
        out.print()


def _print_profile(out: Console, result: Result) -> None:
    if result.profile is None:
        return
    out.print(f"Profile of {result.title}", style="bold", soft_wrap=True)
    scope = result.scope or Scope()
    activities = [(f"{name} ({scope.calls[name]})", share) for name, share in scope.shares.items()]
    sections = {
        "by line": [(spot.place, spot.share) for spot in result.profile.lines],
        "by function, own time": [(spot.place, spot.share) for spot in result.profile.functions],
        "by activity": activities,
    }
    for title, shares in sections.items():
        if shares:
            out.print(f"  {title}")
        for place, share in shares:
            out.print(f"  {share:6.0%}  {place}", soft_wrap=True)
    out.print()
