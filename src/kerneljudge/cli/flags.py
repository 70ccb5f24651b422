"""Which flags were typed. A value alone does not say, since it may equal the default."""

from collections.abc import Sequence
from contextvars import ContextVar

TYPED: ContextVar[frozenset[str]] = ContextVar("typed", default=frozenset())


def names_of_flags(words: Sequence[str]) -> frozenset[str]:
    flags = (word.partition("=")[0] for word in words if word.startswith("--"))
    return frozenset(flag.removeprefix("--").replace("-", "_") for flag in flags)
