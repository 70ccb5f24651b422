"""Which line of the kernel's own files did something."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from kerneljudge.numerics.calls import family
from kerneljudge.torchapi import DispatchMode, Operator
from kerneljudge.worker.fouls import is_kernel_code


def calling_line() -> tuple[str, int] | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_kernel_code(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def defined_at(value: object) -> str:
    """A clause to end a message with, if the kernel defines this function or class."""
    members = vars(value).values() if isinstance(value, type) else [value]
    for member in members:
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function) and is_kernel_code(function.__code__.co_filename):
            code = function.__code__
            return f"; see {Path(code.co_filename).name}:{code.co_firstlineno}"
    return ""


class _FirstLines(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, str] = {}

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if line := calling_line():
            self.lines.setdefault(family(op), f"{Path(line[0]).name}:{line[1]}")
        return op(*args, **kwargs)


def operator_lines(call: Callable[[], object]) -> dict[str, str]:
    """For each family of operators, the file and line that first calls it."""
    mode = _FirstLines()
    with mode, suppress(Exception):  # the kernel's; its foul stands anyway
        call()
    return mode.lines
