"""A failure in words, and the command that replays it."""

import shlex
from pathlib import Path

from kerneljudge.config import DEFAULT_STORE
from kerneljudge.core.records import Failure, TaskRecord


def failure_lines(failure: Failure) -> list[str]:
    where = f"{failure.output}: " if failure.output else ""
    lines = [f"case {failure.case}: {failure.call}", f"{where}{failure.message}"]
    if failure.element is not None:
        lines.append(f"at {list(failure.element)}: got {failure.got}, due {failure.due}")
    if failure.error_ulps is not None and failure.allowed_ulps is not None:
        lines[-1] += (
            f"; {_ulps(failure.error_ulps)} ULPs off, {_ulps(failure.allowed_ulps)} allowed"
        )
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


def _ulps(count: float) -> str:
    return f"{count:,.1f}" if count < 1e9 else f"{count:.2g}"
