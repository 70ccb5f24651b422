"""Which flags were typed. A value alone does not say, since it may equal the default."""

from contextvars import ContextVar

TYPED: ContextVar[frozenset[str]] = ContextVar("typed", default=frozenset())
