"""What `check` and the pytest plugin share. It needs neither pytest nor PyTorch."""

import secrets
from collections.abc import Callable
from typing import Any

# Set by the plugin, for the length of a pytest run.
seed: int | None = None
listener: Callable[[str, Any], None] | None = None
unread: dict[int, Any] = {}  # reports of no pass at which nobody has looked, by their identity


class NotJudged(AssertionError):
    """A kernel was neither passed nor failed."""

    def __init__(self, report: Any) -> None:
        super().__init__(f"The kernel was not judged, so it may be right or wrong.\n{report}")
        self.report = report


def new_seed() -> int:
    return secrets.randbelow(1_000_000)


def choose_seed(given: int | None) -> int:
    if given is not None:
        return given
    return new_seed() if seed is None else seed


def record(candidate: Callable[..., Any], report: Any) -> None:
    if listener:
        listener(getattr(candidate, "__name__", type(candidate).__name__), report)
        if not report:
            unread[id(report)] = report
