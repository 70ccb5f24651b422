"""`kerneljudge run`."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from kerneljudge.cli.flags import TYPED
from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.config import DEFAULT_STORE, project_settings
from kerneljudge.core.records import Run, TaskRecord, Verdict
from kerneljudge.core.runtime import is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.runs.resume import find_resumable, given_names, resumed_settings
from kerneljudge.outputs import check_output, write_text
from kerneljudge.process.imports import import_frozen
from kerneljudge.process.server import CANDIDATE_VARIABLE, Launch, Server, is_trusted
from kerneljudge.report.junit import junit_xml
from kerneljudge.report.run import progress, run_document, show_shapes, show_tasks, show_totals
from kerneljudge.store.database import open_store

if TYPE_CHECKING:
    from kerneljudge.judge.runs.running import Prepared, Result


@dataclass(frozen=True)
class Output:
    """Where results go.

    Parameters
    ----------
    store
        The SQLite file that keeps every run.
    json
        Print one JSON document, and all else to standard error.
    junit
        Also write the verdicts to this file, as JUnit XML.
    exit_zero
        Exit 0 even if a kernel fails.
    shapes
        Also show the times and the roofline of each shape.
    verbose
        Show every task's causes and notes, and the scores of every policy.
    """

    store: Path = DEFAULT_STORE
    json: bool = False
    junit: Path | None = None
    exit_zero: bool = False
    shapes: bool = False
    verbose: bool = False


_SETTINGS, OUTPUT = Settings(), Output()


def run(
    candidate: str | None = None,
    /,
    *,
    settings: Annotated[Settings, Parameter(name="*")] = _SETTINGS,
    output: Annotated[Output, Parameter(name="*")] = OUTPUT,
    resume: bool = False,
) -> int:
    """Judge kernels: are they right, and are they faster?

    Parameters
    ----------
    candidate
        A file that defines reference, candidate and get_inputs(); a folder of operators' kernels;
        a solution to --problems; or a built-in: aten, decomp, compile[:BACKEND] or
        onnxruntime[:PROVIDER].
    resume
        Complete the candidate's latest run with its stored settings, unless its code was edited.
    """
    given = given_names(settings, TYPED.get())
    earlier = _resumable(candidate, settings, given, output.store) if resume else None
    if earlier is None and candidate is None:
        missing = "The store holds no run to resume." if resume else "What should be judged?"
        raise InputError(f"{missing} Name a file, a folder, or aten, decomp or compile.")
    chosen = resumed_settings(earlier, settings, given) if earlier else settings.resolved()

    def prepare() -> "Prepared":
        from kerneljudge.judge.runs.placing import plan_on_gpu
        from kerneljudge.judge.runs.running import new_plan, resumed_plan

        if earlier is None:
            is_placed = {"device", "target", "cluster"} & {*given, *project_settings()}
            on_gpu = None if is_placed else plan_on_gpu(str(candidate), chosen)
            return on_gpu or new_plan(str(candidate), chosen)
        prepared = resumed_plan(output.store, earlier, candidate, chosen, settings.seed)
        if prepared.run:
            print(f"Resuming run {earlier.id}, with its kernels as stored.", file=sys.stderr)
        else:
            print(f"Run {earlier.id} was of other code, so this is a new one.", file=sys.stderr)
        return prepared

    return judge_and_show(prepare, chosen, output, candidate or "")


def judge_and_show(
    prepare: "Callable[[], Prepared]", settings: Settings, output: Output, candidate: str = ""
) -> int:
    if output.junit:
        check_output(output.junit, [output.store, settings.problems, *settings.trace])
    try:
        with ExitStack() as closing:

            @cache
            def server(trusted: bool) -> Server:
                launch = Launch.of(settings, [output.store], trusted)
                warm = replace(launch, environment={CANDIDATE_VARIABLE: candidate})
                return closing.enter_context(Server.launched(warm))

            if candidate and settings.cluster is None:
                # Started first, so that its import of PyTorch runs beside ours.
                with suppress(InputError):  # bad input is to be reported before a missing sandbox
                    server(_seems_trusted(candidate, settings))
            import_frozen("kerneljudge.judge.runs.running")
            with redirect_stdout(sys.stderr):
                prepared = prepare()
                trusted = all(map(is_trusted, prepared.plan.tasks))
                here = None if settings.cluster else server(trusted)
                result = _judge(prepared, here, output.store)
            return _show(result, output)
    except KeyboardInterrupt:
        print("\nInterrupted. Finished tasks are kept; --resume does the rest.", file=sys.stderr)
        return Exit.INTERRUPTED


def _seems_trusted(candidate: str, settings: Settings) -> bool:
    """What the plan will most likely show. Only the plan decides."""
    path = Path(candidate)
    holds_problems = path.is_file() or not any(path.glob("*/*.py"))
    return is_builtin(candidate) or (settings.problems is None and holds_problems)


def _resumable(
    candidate: str | None, settings: Settings, given: set[str], path: Path
) -> Run | None:
    if not path.exists():
        return None
    with open_store(path, create=True) as store:  # a kill may have left it without tables
        return find_resumable(store, candidate, settings, given)


def _judge(prepared: "Prepared", server: Server | None, path: Path) -> "Result":
    from kerneljudge.judge.runs.running import complete, executor, pending, start

    plan = prepared.plan
    with executor(plan.settings, server, path) as grader, open_store(path, create=True) as store:
        run = prepared.run or start(store, plan, **prepared.facts)
        with progress(console(stderr=True), len(pending(store, run, plan.tasks))) as seen:
            return complete(store, run, plan, grader, seen)


def _show(result: "Result", output: Output) -> Exit:
    shown = (result.run, result.tasks, result.scores, result.warnings)
    if output.junit:
        write_text(output.junit, junit_xml(result.run, result.tasks, output.store))
    terminal = console(stderr=output.json)
    show_tasks(terminal, result.run, result.tasks, output.store, output.verbose)
    if output.shapes:
        show_shapes(terminal, result.tasks)
    show_totals(terminal, *shown, output.verbose)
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
    if verdicts != {Verdict.PASS}:
        return Exit.KERNEL_FAILED
    # A gate must not open for a kernel that was supplied and never checked.
    if untested := [t.title for t in tasks if t.verdict == Verdict.UNTESTED and t.source]:
        print(f"error: {len(untested)} not judged, such as {untested[0]}.", file=sys.stderr)
        return Exit.BAD_INPUT
    return Exit.OK
