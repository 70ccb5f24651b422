"""The limit on tokens, over requests that run side by side."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_CHARACTERS_A_TOKEN = 3  # code runs at 3 to 4; the lower figure errs towards stopping early


class Exhausted(Exception):
    """The limit is reached, so the request was not made."""


def estimate(characters: int) -> int:
    return math.ceil(characters / _CHARACTERS_A_TOKEN)


class Budget:
    """A request starts only if the limit would still stand were those in flight to cost their most.

    So requests go one at a time near the limit, and only the last can pass it.
    """

    def __init__(self, limit: int | None, spent: int = 0) -> None:
        self.limit, self.spent = limit, spent
        self._dearest = self._reserved = 0
        self._changed = asyncio.Condition()

    def charge(self, tokens: int) -> None:
        self.spent += tokens
        self._dearest = max(self._dearest, tokens)

    @asynccontextmanager
    async def request(self, most: int) -> AsyncIterator[None]:
        if self.limit is None:
            yield
            return
        limit = self.limit
        async with self._changed:
            await self._changed.wait_for(
                lambda: not self._reserved or self.spent + self._reserved + most <= limit
            )
            if self.spent >= limit:
                raise Exhausted(f"the limit of {limit:,} tokens is reached")
            # Until a reply has shown what one costs, nothing bounds it.
            reserved = max(most, self._dearest) if self._dearest else limit
            self._reserved += reserved
        try:
            yield
        finally:
            self._reserved -= reserved
            async with self._changed:
                self._changed.notify_all()
