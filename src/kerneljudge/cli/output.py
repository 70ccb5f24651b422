"""Exit statuses and the two output streams."""

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


class Exit(IntEnum):
    OK = 0
    KERNEL_FAILED = 1
    BAD_INPUT = 2  # also when nothing was judged
    JUDGE_FAILED = 3


def console(*, stderr: bool = False) -> "Console":
    """A console that prints users' text as it is. With --json, people read standard error."""
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = max(made.width, 100)
    return made


def print_json(document: object) -> None:
    from kerneljudge.store.runs import to_json

    print(to_json(document))
