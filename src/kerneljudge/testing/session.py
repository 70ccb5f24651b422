"""What `check` and the pytest plugin share. It needs neither pytest nor PyTorch."""

import secrets
from collections.abc import Callable
from typing import Any

# Set by the plugin, for the length of a pytest run.
seed: int | None = None
listener: Callable[[str, Any], None] | None = None


def new_seed() -> int:
    return secrets.randbelow(1_000_000)


def choose_seed(given: int | None) -> int:
    if given is not None:
        return given
    return new_seed() if seed is None else seed


def record(candidate: Callable[..., Any], report: Any) -> None:
    if listener:
        listener(getattr(candidate, "__name__", type(candidate).__name__), report)
