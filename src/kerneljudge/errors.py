"""The two ways a command can fail without reaching a verdict."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """Bad usage or input. The message names the cause and is shown without a traceback."""


class KernelRefused(InputError):
    """The bad input is the kernel itself, and its problem is sound."""


class JudgeError(RuntimeError):
    """The judge itself failed. This says nothing about the kernel."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name; empty if nothing is close."""
    close = get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def some(names: Sequence[object], most: int = 5) -> str:
    """The first few names, for a message: "a, b and 3 more"."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(
        f"{purpose} needs the '{extra}' extra. "
        f'In a checkout of kerneljudge, run: pip install ".[{extra}]"'
    )
