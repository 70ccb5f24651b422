"""`kerneljudge bench`"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.live import Live

from kerneljudge.bench import export, history, planning, run
from kerneljudge.bench.importing import import_runs
from kerneljudge.bench.options import Options, resolve, threshold
from kerneljudge.bench.report import terminal
from kerneljudge.bench.report.stored import history_tables, listing_tables
from kerneljudge.bench.selection import narrowed
from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.cli.tables import Printing
from kerneljudge.errors import InputError
from kerneljudge.outputs import check_output
from kerneljudge.report.run_failures import printable
from kerneljudge.report.tables import plain
from kerneljudge.store.bench import BenchRun

if TYPE_CHECKING:
    from kerneljudge.bench.report.figure import Curves


@dataclass(frozen=True, kw_only=True)
class Stored:
    """What to work on in place of PATH."""

    import_: Annotated[list[Path], Parameter(name="--import", consume_multiple=True)] = field(
        default_factory=list
    )
    """Store results of criterion, Google Benchmark, pytest-benchmark, nvbench or asv as a run."""
    show: str | None = None
    """Print, export or plot a stored run: its number, or latest."""
    compare: tuple[str, str] | None = None
    """OLD NEW: the change between two stored runs or baselines."""
    history: list[str] = field(default_factory=list)
    """Every stored result of the benchmarks that this regular expression finds. Repeatable."""
    runs: bool = False
    """List the stored runs and baselines."""


@dataclass(frozen=True, kw_only=True)
class Output:
    list_: Annotated[bool, Parameter(name="--list")] = False
    """Name the selected benchmarks, and run none."""
    json: bool = False
    """Print one JSON document."""
    export: list[Path] = field(default_factory=list)
    """Also write the results to this .jsonl or .csv file. Repeatable."""
    plot: Path | None = None
    """Draw every measured quantity in this .png, .pdf or .svg file."""
    plot_against: str | None = None
    """The parameter to draw along. By default the first numeric one."""
    fail_on_regression: bool = False
    """Exit with status 1 if a cell regressed, or is no longer measured."""


# The flags that each of those takes, besides --store and --json.
_OF_A_RUN = {"pattern", "threshold", "fail_on_regression", "export", "plot", "plot_against"}
_TAKES = {
    "import_": {*_OF_A_RUN, "measure", "baseline", "save_baseline"},
    "show": _OF_A_RUN,
    "compare": _OF_A_RUN,
    "history": {"export", "plot"},
    "runs": set(),
}


def bench(
    path: Path | None = None,
    /,
    *,
    pattern: Annotated[list[str] | None, Parameter(alias="-t")] = None,
    options: Annotated[Options, Parameter(name="*")] = Options(),  # noqa: B008 - frozen
    stored: Annotated[Stored, Parameter(name="*")] = Stored(),
    output: Annotated[Output, Parameter(name="*")] = Output(),
) -> Exit:
    """Run parametrized, asv-style benchmarks.

    Parameters
    ----------
    path
        A suite's folder, or one file.
    pattern
        Keep the benchmarks or cells that this regular expression finds. Repeatable.
    """
    patterns = pattern or []
    try:
        _check_mode(path, patterns, options, stored, output)
        _check_outputs(options, stored, output)
        if path is not None:
            return _run(path, patterns, options, output)
        if stored.import_:
            return _import(stored.import_, patterns, options, output)
        if stored.runs:
            return _runs(options.store, output)
        if stored.history:
            return _history(options.store, stored.history, output)
        return _stored_run(patterns, options, stored, output)
    except InputError as error:  # it may quote a suite, a file or a build
        raise InputError(printable(str(error))) from None


def _check_mode(
    path: Path | None, patterns: list[str], options: Options, stored: Stored, output: Output
) -> None:
    modes = _given(stored)
    if not modes:
        if path is None:
            raise InputError("Name a suite's folder or one file, or a stored run with --show.")
        return
    given = [*_given(options), *modes[1:], *_given(output), *(["pattern"] if patterns else [])]
    extra = [_flag(name) for name in given if name not in {"store", "json", *_TAKES[modes[0]]}]
    if extra or path:
        other = extra[0] if extra else path
        raise InputError(f"{_flag(modes[0])} runs no benchmarks, and does not go with {other}.")


def _given(flags: Options | Stored | Output) -> list[str]:
    defaults = vars(type(flags)())
    return [name for name, value in vars(flags).items() if value != defaults[name]]


def _flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def _check_outputs(options: Options, stored: Stored, output: Output) -> None:
    compares = options.baseline or options.against or stored.show or stored.compare
    if output.fail_on_regression and not compares:
        raise InputError("--fail-on-regression needs --baseline NAME or --against REF.")
    if options.threshold is not None and not compares:
        raise InputError("--threshold needs --baseline NAME or --against REF.")
    if output.plot_against is not None and output.plot is None:
        raise InputError("--plot-against needs --plot FILE.")
    if output.list_ and (output.export or output.plot):
        raise InputError("--list measures nothing, so there is nothing to export or plot.")
    for file in output.export:
        export.check_export(file)
    for file in (*output.export, *filter(None, [output.plot])):
        check_output(file, [options.store, *stored.import_])
    _curves(output)


def _curves(output: Output) -> "Curves | None":
    if output.plot is None:
        return None
    from kerneljudge.bench.report.figure import Curves  # Matplotlib is slow to load

    return Curves(output.plot, output.plot_against)


def _run(path: Path, patterns: list[str], options: Options, output: Output) -> Exit:
    settings, out = resolve(path, patterns, options), console(stderr=output.json)
    if output.list_:
        with planning.plan(settings) as planned:
            return _list(planned, output.json)
    with (
        _unwinding_on_signals(),
        _status_line(out) as doing,
        planning.plan(settings, doing) as planned,
    ):
        if curves := _curves(output):
            curves.check(planned.params())
        terminal.print_warnings(out, planned.wrong_code())  # early enough to stop the run
        found = run.run(planned, doing, lambda new: terminal.print_results(out, new))
    _print_saved(out, options, f"run {found.run.id}")
    _finish(found, output)
    return Exit.KERNEL_FAILED if planned.incomplete else _status(found, output.fail_on_regression)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """End by an exception on SIGTERM and SIGHUP, so that workers and scratch trees are removed."""
    with ExitStack() as restoring:
        for number in (signal.SIGTERM, signal.SIGHUP):
            # nohup ignores one, and only the main thread may set a handler.
            if signal.getsignal(number) == signal.SIG_DFL and current_thread() is main_thread():
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                restoring.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextmanager
def _status_line(out: Console) -> Iterator[Callable[[str], None]]:
    # No spinner: redrawing would compete with the benchmarks for the machine.
    with Live(console=out, auto_refresh=False, transient=True) as live:
        yield lambda what: live.update(plain(what, "dim"), refresh=True)


def _import(paths: list[Path], patterns: list[str], options: Options, output: Output) -> Exit:
    imported, out = import_runs(paths, patterns, options), console(stderr=output.json)
    first, last = imported.runs[0], imported.last
    terminal.print_results(out, last.results)
    several = f"runs {first} to {last.run.id}; the last is shown"
    _print_saved(out, options, f"run {first}" if first == last.run.id else several)
    found = replace(last, warnings=last.warnings + [f"Left out {why}" for why in imported.refused])
    _finish(found, output)
    # What failed under another tool is no failure of the import.
    return _status(found, True) if output.fail_on_regression else Exit.OK


def _stored_run(patterns: list[str], options: Options, stored: Stored, output: Output) -> Exit:
    if stored.compare:
        found = history.compare(options.store, *stored.compare, threshold(options))
    else:  # the project's threshold must not overrule the one that the run had
        given = None if options.threshold is None else threshold(options)
        found = history.show(options.store, stored.show or "", given)
    found = narrowed(found, patterns)
    if patterns and not found.results:
        raise InputError(f"No result matches {' or '.join(patterns)}.")
    terminal.print_results(console(stderr=output.json), found.results)
    _finish(found, output)
    return _status(found, output.fail_on_regression)


def _runs(store: Path, output: Output) -> Exit:
    listing = history.listing(store)
    Printing(json=output.json).show(listing_tables(listing), listing)
    return Exit.OK


def _history(store: Path, patterns: list[str], output: Output) -> Exit:
    found = history.history(store, patterns)
    rows = [export.row(result, each) for each, result in found]
    Printing(json=output.json).show(history_tables(found), {"results": rows})
    for file in output.export:
        export.export(rows, file)
    if curves := _curves(output):
        curves.write_history(found)
    return Exit.OK


def _print_saved(out: Console, options: Options, what: str) -> None:
    also = f", and as baseline '{options.save_baseline}'" if options.save_baseline else ""
    out.print(plain(f"Saved in {options.store} as {what}{also}."), soft_wrap=True)


def _finish(found: BenchRun, output: Output) -> None:
    out, rows = console(stderr=output.json), export.rows(found)
    terminal.print_projects(out, found)
    terminal.print_warnings(out, found.warnings)
    terminal.print_changes(out, found.results)
    if output.json:
        print_json({"run": found.run.id, "results": rows, "warnings": found.warnings})
    for file in output.export:
        export.export(rows, file)
    if curves := _curves(output):
        curves.write(found.results)


def _list(planned: planning.Plan, as_json: bool) -> Exit:
    problems = planned.discovery.problems
    terminal.print_warnings(console(stderr=True), problems)
    if as_json:
        listed = [
            {
                "name": each.benchmark.name,
                "kind": each.benchmark.kind,
                "cells": [each.benchmark.params(cell) for cell in each.cells],
            }
            for each in planned.selected
        ]
        print_json({"benchmarks": listed, "warnings": problems})
    else:
        print(printable("\n".join(each.benchmark.name for each in planned.selected)))
    return Exit.KERNEL_FAILED if planned.incomplete else Exit.OK


def _status(found: BenchRun, fail_on_regression: bool) -> Exit:
    statuses = {result.status for result in found.results}
    verdicts = {result.change.verdict for result in found.results if result.change}
    worse = "regressed" in verdicts or any(result.has_vanished for result in found.results)
    if statuses & {"failed", "timeout"} or (fail_on_regression and worse):
        return Exit.KERNEL_FAILED
    if "ok" not in statuses:
        raise InputError("Nothing was measured: every selected cell was skipped.")
    if not verdicts and (fail_on_regression or found.run.settings.get("against")):
        raise InputError("No cell could be compared with a baseline.")
    return Exit.OK
