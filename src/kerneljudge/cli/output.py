"""Exit statuses and the two output streams."""

import io
import signal
import sys
from collections.abc import Iterator, Sequence
from enum import IntEnum

from rich.console import Console

_LINES_IN_A_LOG = 10


class Exit(IntEnum):
    OK = 0
    KERNEL_FAILED = 1
    BAD_INPUT = 2  # also when nothing was judged
    JUDGE_FAILED = 3
    INTERRUPTED = 128 + signal.SIGINT
    PIPE_CLOSED = 128 + signal.SIGPIPE


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which blames a kernel


def console(*, stderr: bool = False, markup: bool = False) -> Console:
    """A console that prints users' text as it is. With --json, people read standard error."""
    made = _Console(stderr=stderr, markup=markup, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = max(made.width, 100)
    return made


def print_json(document: object) -> None:
    from kerneljudge.store.runs import to_json

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as JSON is, whatever the terminal
    print(to_json(document))


def with_progress(items: Sequence[str], title: str) -> Iterator[str]:
    """A bar on a terminal; in a log, a line for every tenth of a long list."""
    from rich.progress import track

    shown = console(stderr=True)
    step = max(_LINES_IN_A_LOG, len(items) // _LINES_IN_A_LOG)
    tracked = track(items, title, console=shown, transient=True, disable=not shown.is_terminal)
    for number, item in enumerate(tracked, 1):
        yield item
        if number % step == 0 and not shown.is_terminal:
            print(f"[{number}/{len(items)}] {title}", file=sys.stderr, flush=True)
