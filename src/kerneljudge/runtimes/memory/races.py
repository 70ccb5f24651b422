"""Who has touched each element in a launch, and which accesses therefore race.

A GPU runs actors in any order. So two of them race if they touch one element, at least one
writes it without an atomic, and the order could matter.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_SEVERAL = np.iinfo(np.int32).max  # as a writer: several actors, all with one value
_PAGE_BITS = 9
_MOST_UNPAGED = 1 << 23  # elements


@dataclass(frozen=True)
class Race:
    lane: int
    other: int | None  # the other actor, if there is just one
    other_did: str


class History:
    """That of one storage. A large one has entries only for the pages that were touched.

    `ordered` marks the lanes of actors that have acted on an atomic's result. That is how locks
    and counters are written, so their accesses are taken as ordered.
    """

    def __init__(self, elements: int) -> None:
        self._pages: Array | None = None  # where each page's entries are, from 1
        self._pages_used = 0
        if elements > _MOST_UNPAGED:
            self._pages, elements = np.zeros((elements >> _PAGE_BITS) + 1, np.int32), 0
        # Actors are counted from 1 in these, so that 0 means none.
        self._readers = np.zeros(elements, np.int32)
        self._writers = np.zeros(elements, np.int32)  # negative for an atomic
        self._written = False
        self.shared_write = False

    def load(self, places: Array, actors: Array, ordered: Array | None) -> Race | None:
        entries, actors = self._entries(places), actors + 1
        self._readers[entries] = actors
        if not self._written:
            return None
        writers = self._writers[entries]
        racing = (writers > 0) & (writers != actors) & (writers != _SEVERAL)
        return _first(racing, ordered, writers, "writes")

    def atomic(self, places: Array, actors: Array, ordered: Array | None) -> Race | None:
        entries, actors = self._entries(places), actors + 1
        writers = self._writers[entries]
        self._writers[entries], self._written = np.where(writers > 0, writers, -actors), True
        return _first((writers > 0) & (writers != actors), ordered, writers, "writes")

    def store(
        self, places: Array, actors: Array, ordered: Array | None, changed: Array, lost: Array
    ) -> Race | None:
        """`changed` lanes differ from what was there, and `lost` ones from what is there now."""
        entries, actors = self._entries(places), actors + 1
        readers, earlier = self._readers[entries], np.abs(self._writers[entries])
        self._writers[entries], self._written = actors, True
        together = self._writers[entries]
        after_other, with_other = (earlier != 0) & (earlier != actors), together != actors
        race = (
            _first(with_other & lost, ordered, together, "writes another value to")
            or _first(after_other & changed, ordered, earlier, "writes another value to")
            or _first((readers != 0) & (readers != actors) & changed, ordered, readers, "reads")
        )
        shared = after_other | with_other
        if ordered is not None:
            shared &= ~ordered
        if shared.any():
            self._writers[entries[shared]], self.shared_write = _SEVERAL, True
        return race

    def _entries(self, places: Array) -> Array:
        if self._pages is None:
            return places
        pages = places >> _PAGE_BITS
        new = np.unique(pages[self._pages[pages] == 0])
        self._pages[new] = self._pages_used + 1 + np.arange(len(new))
        self._pages_used += len(new)
        if (missing := (self._pages_used << _PAGE_BITS) - len(self._readers)) > 0:
            more = (0, missing + len(self._readers) // 2)
            self._readers, self._writers = np.pad(self._readers, more), np.pad(self._writers, more)
        entries: Array = places + ((self._pages[pages] - 1 - pages) << _PAGE_BITS)
        return entries


def _first(racing: Array, ordered: Array | None, others: Array, did: str) -> Race | None:
    if ordered is not None:
        racing = racing & ~ordered
    if not racing.any():
        return None
    lane = int(racing.argmax())
    return Race(lane, None if others[lane] == _SEVERAL else int(others[lane]) - 1, did)
