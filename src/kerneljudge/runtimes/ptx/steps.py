"""An instruction on its way to C, and the table of those that do more than compute a value."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from kerneljudge.runtimes.ptx.arithmetic import compile_pattern
from kerneljudge.runtimes.ptx.operands import Frame


@dataclass
class Step:
    frame: Frame
    opcode: str
    operands: list[str]
    parts: dict[str, str]  # the named groups of its pattern, empty where absent
    site: int
    work: float = 0.5  # about the nanoseconds that it takes one thread
    stores: tuple[str, int] | None = None  # in which space, and how many bytes at least

    def wait(self, state: str) -> str:
        return f"WAIT({state}, {self.site});"

    def sync_warp(self, mask: str = "~0u", sent: str = "0") -> str:
        self.work += 4
        return f"t->mask = {mask}, t->sent = {sent}; {self.wait('AT_WARP_SYNC')}"


Handler = Callable[[Step], str]
_handlers: list[tuple[re.Pattern[str], Handler]] = []
_PARTS = {
    "SPACE": "(?P<space>global|shared(?:::cta)?|local|const|param(?:::entry|::func)?)",
    "SCOPE": "cta|gpu|sys",
    "HINT": "L[12]::\\w+",  # for the caches
}


def handles(pattern: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _handlers.append((compile_pattern(pattern, _PARTS), handler))
        return handler

    return register


@cache
def find_handler(opcode: str) -> tuple[Handler, dict[str, str]] | None:
    for pattern, handler in _handlers:
        if match := pattern.fullmatch(opcode):
            return handler, match.groupdict("")
    return None
