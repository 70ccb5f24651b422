"""A task's failures in words, and the command that replays one."""

import shlex
from pathlib import Path

from kerneljudge.config import DEFAULT_STORE
from kerneljudge.core.records import Failure, TaskRecord, Verdict
from kerneljudge.core.suggestion import describe_suggestion
from kerneljudge.numerics.declarations import spell

_TRACEBACK_LINES = 12


def task_details(task: TaskRecord, in_full: bool) -> list[str]:
    """Why it did not pass, and what to do. `in_full` adds the further causes, and the notes."""
    if task.verdict == Verdict.PASS and not in_full:
        return []
    if not task.failures:
        lines = [task.reason or ""]
    elif in_full:
        lines = grouped_lines(task.failures, task.advice)
    else:
        lines = _first_cause(task.failures)
    if task.suggestion and in_full:
        lines.insert(0, describe_suggestion(task.suggestion, task.failures, flags=True))
    elif task.suggestion:
        lines.append(f"It passes with {spell(task.suggestion, flags=True)}.")
    elif task.advice and not in_full:
        lines.append(task.advice)
    if task.traceback and task.verdict != Verdict.WRONG:
        lines += task.traceback.splitlines()[-_TRACEBACK_LINES:]
    lines.append(_disagreement(task))
    if in_full or task.verdict != Verdict.WRONG:  # they may say what would let it run
        lines += task.notes + task.excuses
    if in_full and task.passed and task.domain:
        lines.append(f"Judged on {task.domain}.")
    return [line for line in lines if line]


def _first_cause(failures: list[Failure]) -> list[str]:
    first, *others = failures
    lines = [f"On {first.cause or first.call}: {first.finding}"]
    if first.shrunk:
        lines.append(f"It shrinks to {first.shrunk}")
    if causes := dict.fromkeys(other.cause or other.call for other in others):
        lines.append(f"It also fails on {'; '.join(causes)}.")
    return lines


def _disagreement(task: TaskRecord) -> str:
    """What the format's own harness would have said, if that differs from the verdict."""
    own = task.own_check
    if own is None or own.accepts == (task.verdict == Verdict.PASS):
        return ""
    said = "accepted it" if own.accepts else f"rejected {own.total - own.passed} of its cases"
    return f"{own.harness}'s own check ({own.rule}) would have {said}."


def failure_lines(failure: Failure) -> list[str]:
    where = f"{failure.output}: " if failure.output else ""
    lines = [f"case {failure.case}: {failure.call}", f"{where}{failure.message}"]
    if failure.element is not None:
        lines.append(f"at {list(failure.element)}: got {failure.got}, due {failure.due}")
    if failure.ulps_off:
        lines[-1] += f"; {failure.ulps_off}"
    if failure.allclose_accepts is not None:
        usual = "would have missed this" if failure.allclose_accepts else "catches this too"
        lines.append(f"allclose at 1e-2 {usual}")
    if failure.shrunk:
        lines.append(f"shrinks to {failure.shrunk}")
    return lines


def cause_line(failure: Failure) -> str:
    """Empty for a failure that stands alone, such as a crash."""
    if failure.cause is None:
        return ""
    cases = "1 case" if failure.count == 1 else f"{failure.count:,} cases"
    return f"{failure.verdict} on {failure.cause}: {cases}"


def grouped_lines(failures: list[Failure], advice: str | None = None) -> list[str]:
    """Every cause with its example."""
    lines = []
    for failure in failures:
        example = failure_lines(failure)
        if advice and failure.allclose_accepts is not None:
            example, advice = [*example, advice], None
        heading = cause_line(failure)
        lines += [heading, *(f"  {line}" for line in example)] if heading else example
    return lines


def replay_command(run: int, task: TaskRecord, failure: Failure, store: Path) -> str:
    words = ["kerneljudge", "explain", task.name, "--run", str(run), "--dtype", task.dtype]
    words += ["--case", failure.case]
    if task.sample:
        words += ["--sample", str(task.sample)]
    if store != DEFAULT_STORE:
        words += ["--store", str(store)]
    return shlex.join(words)


def printable(text: str) -> str:
    """A kernel's words cannot move the cursor or recolour the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
