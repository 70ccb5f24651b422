"""When two spellings name one thing."""

import re
import unicodedata
from collections.abc import Iterable

from kerneljudge.errors import InputError

_PROBLEM = re.compile(r"(level\d+/\d+)(_.*)?", re.DOTALL)
_INVISIBLE = dict.fromkeys(map(ord, "\N{SOFT HYPHEN}\u200b\u200e\u200f\u2060\ufeff"))


def plain(name: str) -> str:
    """Remove differences that cannot be seen: odd spaces, and how accents are coded."""
    if name.isascii():
        return name
    visible = unicodedata.normalize("NFC", name).translate(_INVISIBLE)
    spaced = "".join(" " if unicodedata.category(c) == "Zs" else c for c in visible)
    return spaced.replace("\N{NON-BREAKING HYPHEN}", "-").replace("\N{HYPHEN}", "-").strip()


def problem_number(kernel: str) -> str | None:
    """`level1/23` for `level1/23_Softmax`: all that KernelBench's results say of a problem."""
    match = _PROBLEM.fullmatch(kernel)
    return match[1] if match else None


def in_counting_order(name: str) -> tuple[str, str]:
    """2_relu before 10_matmul."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name), name


def folder_of(kernel: str) -> str:
    """`level1` for `level1/23_Softmax`; blank for a name without one."""
    match = re.match(r"([\w.-]+)/", kernel)
    return match[1] if match else ""


class Names:
    """Finds a name among the known ones, in any letter case unless that is ambiguous.

    A KernelBench problem is found with or without the words after its number.
    """

    def __init__(self, known: Iterable[str]) -> None:
        self._known = set(known)
        self._folded: dict[str, list[str]] = {}
        for name in self._known:
            self._folded.setdefault(name.casefold(), []).append(name)
            number = problem_number(name)
            if number and number not in self._known:
                self._folded.setdefault(number, []).append(name)

    def find(self, name: str) -> str | None:
        name = plain(name)
        if name in self._known:
            return name
        matches = self._folded.get(name.casefold(), [])
        if len(matches) > 1:
            raise InputError(f"'{name}' could be {' or '.join(sorted(matches))}.")
        if matches:
            return matches[0]
        number = problem_number(name)
        return number if number in self._known else None
