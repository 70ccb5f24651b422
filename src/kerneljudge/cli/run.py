"""`kerneljudge run`."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.config import DEFAULT_STORE
from kerneljudge.judge.server import Server
from kerneljudge.judge.settings import Settings
from kerneljudge.report.run import progress, run_display, run_document
from kerneljudge.store.database import open_store
from kerneljudge.store.records import TaskRecord, Verdict

if TYPE_CHECKING:
    from sqlite3 import Connection

    from kerneljudge.judge.plan import Plan


@dataclass(frozen=True)
class Output:
    """Where results go.

    Parameters
    ----------
    store
        The SQLite file that keeps every run.
    json
        Print one JSON document, and all else to standard error.
    exit_zero
        Exit 0 even if a kernel fails.
    """

    store: Path = DEFAULT_STORE
    json: bool = False
    exit_zero: bool = False


_SETTINGS, OUTPUT = Settings(), Output()


def run(
    candidate: str,
    /,
    *,
    settings: Annotated[Settings, Parameter(name="*")] = _SETTINGS,
    output: Annotated[Output, Parameter(name="*")] = OUTPUT,
) -> Exit:
    """Judge kernels: are they right, and are they faster?

    Parameters
    ----------
    candidate
        A folder of kernels, or a built-in: aten, decomp or compile.
    """
    settings = settings.resolved()
    # Started first, so that its import of PyTorch runs beside ours.
    with Server.start() as server:
        from kerneljudge.judge.plan import make_plan
        from kerneljudge.judge.runs import start

        with redirect_stdout(sys.stderr):
            plan = make_plan(candidate, settings)
        with open_store(output.store, create=True) as store:
            return judge_and_show(store, start(store, plan), plan, server, output)


def judge_and_show(
    store: "Connection", run: int, plan: "Plan", server: Server, output: Output
) -> Exit:
    from kerneljudge.judge.runs import complete, owed

    remaining = len(owed(store, run, plan.tasks))
    with redirect_stdout(sys.stderr), progress(console(stderr=True), remaining) as seen:
        result = complete(store, run, plan, server, seen)
    shown = (result.run, result.tasks, result.scores, result.warnings)
    console(stderr=output.json).print(run_display(*shown, output.store))
    if output.json:
        print_json(run_document(*shown))
    status = exit_status(result.tasks)
    return Exit.OK if output.exit_zero and status == Exit.KERNEL_FAILED else status


def exit_status(tasks: list[TaskRecord]) -> Exit:
    verdicts = {task.verdict for task in tasks} - {Verdict.UNTESTED}
    if any(task.judge_failed for task in tasks):
        return Exit.JUDGE_FAILED
    if not verdicts - {Verdict.MISSING}:
        print("error: nothing was judged.", file=sys.stderr)
        return Exit.BAD_INPUT
    return Exit.OK if verdicts == {Verdict.PASS} else Exit.KERNEL_FAILED
