"""`kerneljudge bench`"""

from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from rich.live import Live
from rich.text import Text

from kerneljudge.bench import export, run
from kerneljudge.bench.options import Options, resolve
from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.errors import InputError
from kerneljudge.report.bench.terminal import print_benchmark, print_warnings
from kerneljudge.store.bench import BenchRun
from kerneljudge.study.csvfile import refuse_overwrite

if TYPE_CHECKING:
    from kerneljudge.report.bench.figure import Curves


@dataclass(frozen=True, kw_only=True)
class Output:
    list_: Annotated[bool, Parameter(name="--list")] = False
    """Name the selected benchmarks, and run none."""
    show: str | None = None
    """Print, export or plot a stored run in place of PATH: its number, or latest."""
    json: bool = False
    """Print one JSON document."""
    export: list[Path] = field(default_factory=list)
    """Also write the results to this .jsonl or .csv file. Repeatable."""
    plot: Path | None = None
    """Draw time against a numeric parameter in this .png, .pdf or .svg file."""
    plot_against: str | None = None
    """That parameter. By default the first numeric one."""
    fail_on_regression: bool = False
    """Exit with status 1 if a cell regressed since --baseline."""


def bench(
    path: Path | None = None,
    /,
    *,
    pattern: Annotated[list[str] | None, Parameter(alias="-t")] = None,
    options: Annotated[Options, Parameter(name="*")] = Options(),  # noqa: B008 - frozen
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
    _check(options, output)
    curves = _curves(output)
    incomplete = False
    if output.show is not None:
        if path or pattern or output.list_ or replace(options, store=Options.store) != Options():
            raise InputError("--show reads a stored run, and takes nothing that selects or runs.")
        found = _show(options.store, output.show, output.json)
    elif path is None:
        raise InputError("Name a suite's folder or one file, or a stored run with --show.")
    else:
        planned = run.plan(resolve(path, pattern or [], options))
        if output.list_:
            return _list(planned, output.json)
        if curves:
            curves.check(planned.timed_params())
        found, incomplete = _measure(planned, output.json), planned.incomplete
    print_warnings(console(stderr=output.json), found.warnings)
    if output.json:
        print_json({"run": found.run.id, "results": export.rows(found), "warnings": found.warnings})
    for file in output.export:
        export.export(found, file)
    if curves:
        curves.write(found.results)
    return Exit.KERNEL_FAILED if incomplete else _status(found, output.fail_on_regression)


def _check(options: Options, output: Output) -> None:
    if output.fail_on_regression and options.baseline is None and output.show is None:
        raise InputError("--fail-on-regression needs --baseline NAME.")
    if output.plot_against is not None and output.plot is None:
        raise InputError("--plot-against needs --plot FILE.")
    if output.list_ and (output.export or output.plot):
        raise InputError("--list measures nothing, so there is nothing to export or plot.")
    for file in output.export:
        export.check_export(file)
    refuse_overwrite([*output.export, *filter(None, [output.plot])], [options.store])


def _curves(output: Output) -> "Curves | None":
    if output.plot is None:
        return None
    from kerneljudge.report.bench.figure import Curves  # Matplotlib is slow to load

    return Curves(output.plot, output.plot_against)


def _measure(planned: run.Plan, as_json: bool) -> BenchRun:
    out = console(stderr=as_json)
    # No spinner: redrawing would compete with the benchmarks for the machine.
    with Live(console=out, auto_refresh=False, transient=True) as live:
        found = run.run(
            planned,
            run.Progress(
                started=lambda what: live.update(Text(f"Measuring {what}", "dim"), refresh=True),
                finished=lambda results: print_benchmark(out, results),
            ),
        )
    saved = planned.settings.save_baseline
    also = f", and as baseline '{saved}'" if saved else ""
    out.print(f"Saved in {planned.settings.store} as run {found.run.id}{also}.", soft_wrap=True)
    return found


def _show(store: Path, which: str, as_json: bool) -> BenchRun:
    if which != "latest" and not (which.isdecimal() and len(which) < 19):
        raise InputError(f"--show takes a run's number or 'latest', not {which!r}.")
    found = export.load_stored(store, None if which == "latest" else int(which))
    for _, results in groupby(found.results, key=lambda result: result.name):
        print_benchmark(console(stderr=as_json), list(results))
    return found


def _list(planned: run.Plan, as_json: bool) -> Exit:
    problems = planned.discovery.problems
    print_warnings(console(stderr=True), problems)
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
        print("\n".join(each.benchmark.name for each in planned.selected))
    return Exit.KERNEL_FAILED if planned.incomplete else Exit.OK


def _status(found: BenchRun, fail_on_regression: bool) -> Exit:
    statuses = {result.status for result in found.results}
    verdicts = {result.change.verdict for result in found.results if result.change}
    if statuses & {"failed", "timeout"} or (fail_on_regression and "regressed" in verdicts):
        return Exit.KERNEL_FAILED
    if "ok" not in statuses:
        raise InputError("Nothing was measured: every selected cell was skipped.")
    if fail_on_regression and not verdicts:
        raise InputError("No cell could be compared with a baseline.")
    return Exit.OK
