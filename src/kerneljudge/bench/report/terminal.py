"""One benchmark's results in the terminal: grids, ratios, changes, failures and profiles."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import groupby
from textwrap import indent

from rich.console import Console
from rich.text import Text

from kerneljudge.bench.checkout import WRONG_CODE
from kerneljudge.bench.report import changes
from kerneljudge.bench.report.grid import benchmarks, grid, speedup_cell, value_cell
from kerneljudge.bench.report.values import amount
from kerneljudge.errors import some
from kerneljudge.report.tables import plain
from kerneljudge.store.bench import BenchRun
from kerneljudge.store.bench_records import TIMES, Before, Result
from kerneljudge.timing.scope import Scope


def print_results(out: Console, results: Sequence[Result]) -> None:
    for _, named in groupby(results, key=lambda result: result.name):
        own = list(named)
        for cells in benchmarks(own):
            out.print(_heading(cells), soft_wrap=True)
            _print_grid(out, cells, value_cell)
            _print_speedups(out, cells)
            for result in cells:
                _print_change(out, result)
        _print_failures(out, own)
        for result in own:
            _print_profile(out, result)


def print_warnings(out: Console, warnings: Sequence[str]) -> None:
    for warning in warnings:
        style = "bold red" if warning.startswith(WRONG_CODE) else ""
        out.print(Text.assemble(("warning: ", "yellow"), plain(warning, style)), soft_wrap=True)


def print_projects(out: Console, found: BenchRun) -> None:
    """Which copy of the checkout's package each side imported."""
    for name, text in changes.facts(found).items():
        if name.startswith("Project"):
            _say(out, f"{name}: {text}", "dim")


def print_changes(out: Console, results: Sequence[Result]) -> None:
    """The close of a comparison: how many cells got each verdict, and those that moved."""
    if (baseline := changes.compared_with(results)) is None:
        return
    _say(out, f"Against {baseline}: {changes.headline(results)}.", "bold")
    for result in changes.by_severity(results):
        if result.change and (style := changes.STYLES.get(result.change.verdict)):
            quantity = "" if result.quantity == "wall_time" else f", {_quantity(result)}"
            moved = f"{result.change.verdict:9} {changes.change_text(result.change)}"
            _say(out, f"  {moved}  {result.title}{quantity}", style)
    for title in dict.fromkeys(result.title for result in results if result.has_vanished):
        _say(out, f"  no longer measured: {title}", "bold red")


def _say(out: Console, text: str, style: str = "") -> None:
    out.print(plain(text, style), soft_wrap=True)


def _quantity(result: Result) -> str:
    return result.quantity.replace("_", " ")


def _heading(cells: Sequence[Result]) -> Text:
    first = next((result for result in cells if result.status == "ok"), cells[0])
    notes = [_quantity(first)]
    if first.reported:
        interval = "" if first.low is None else " ± 95% interval"
        notes += [first.reported.statistic + interval, f"from {first.reported.tool}"]
    if first.quantity in TIMES and first.strategy:
        if first.strategy.timer:
            notes.append(f"by the timer {first.strategy.timer}")
        notes += ["median ± 95% interval", f"set-up per {first.strategy.setup_per}"]
        notes += [f"synchronised with {name}" for name in first.synchronized]
    pretty = f" ({first.pretty_name})" if first.pretty_name else ""
    return Text.assemble(
        plain(first.name, "bold"), plain(pretty), plain(f": {', '.join(notes)}", "dim")
    )


def _print_grid(out: Console, cells: Sequence[Result], draw: Callable[[Result], Text]) -> None:
    out.print(grid(cells, draw, out.width) if cells[0].labels else Text("  ") + draw(cells[0]))
    out.print()


def _print_speedups(out: Console, cells: Sequence[Result]) -> None:
    versus = next((result.versus for result in cells if result.speedup), None)
    if versus is None:
        return
    rivals = [
        result
        for result in cells
        if versus not in [f"{name}={label}" for name, label in result.labels.items()]
    ]
    _say(out, f"Speedup over {versus}, paired, with its 95% interval")
    _print_grid(out, rivals, speedup_cell)


def _print_change(out: Console, result: Result) -> None:
    if (change := result.change) is None:
        return
    _say(out, result.title)
    if result.before:
        _say(out, f"  before:   [{_ends(result.before, result.unit)}]")
    label = "time:" if result.quantity in TIMES else "value:"
    _say(out, f"  {label:9} [{_ends(result, result.unit)}]")
    ends = (change.low, change.value, change.high)
    moved = " ".join(f"{end:+.1%}" for end in ends if end is not None)
    verdict = changes.verdict_cell(change)
    out.print(Text.assemble(f"  change:   [{moved}] ({_p(change.p)}) ", verdict), soft_wrap=True)
    if result.quantity in TIMES and result.outliers and result.low is not None:
        counts = {kind.replace("_", " "): n for kind, n in asdict(result.outliers).items() if n}
        total = sum(len(series.samples) for series in result.series)
        kinds = f" ({', '.join(f'{n} {kind}' for kind, n in counts.items())})" if counts else ""
        _say(out, f"  outliers: {sum(counts.values())} of {total} samples{kinds}")
    out.print()


def _ends(estimate: Result | Before, unit: str) -> str:
    ends = (estimate.low, estimate.value, estimate.high)
    return " ".join(amount(end, unit) for end in ends if end is not None)


def _p(p: float | None) -> str:
    if p is None:
        return "no interval"
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _print_failures(out: Console, results: Sequence[Result]) -> None:
    """Each cause once, under the first cell that it hit."""
    causes: dict[str | None, dict[str, Result]] = {}
    for result in results:
        if result.status in ("failed", "timeout"):
            causes.setdefault(result.reason, {})[result.title] = result
    for reason, cells in causes.items():
        first = next(iter(cells.values()))
        _say(out, f"{some(list(cells), 1)}: {reason}", "red")
        if first.traceback:
            _say(out, indent(first.traceback, "  "), "dim")
        out.print()


def _print_profile(out: Console, result: Result) -> None:
    if result.profile is None:
        return
    _say(out, f"Profile of {result.title}", "bold")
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
            _say(out, f"  {share:6.0%}  {place}")
    out.print()
