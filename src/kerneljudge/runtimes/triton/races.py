"""Who has touched each element in a launch, and which accesses therefore race.

A GPU runs programs in any order. So two of them race if they touch one element, at least one
writes it without an atomic, and the order could matter. Programs are numbered from 1 here.
"""

from dataclasses import dataclass

import numpy as np

from kerneljudge.runtimes.triton.ir import Value

_SEVERAL = np.iinfo(np.int32).max  # as a writer: several programs, all with one value


@dataclass(frozen=True)
class Race:
    lane: int
    other: int | None  # the other program, if there is just one
    other_did: str


class History:
    """`ordered` marks the lanes of programs that have acted on an atomic's result.

    That is how locks and counters are written, so their accesses are taken as ordered.
    """

    def __init__(self, elements: int) -> None:
        self._readers = np.zeros(elements, np.int32)
        self._writers = np.zeros(elements, np.int32)  # negative for an atomic
        self._written = False
        self.shared_write = False

    def load(self, places: Value, programs: Value, ordered: Value | None) -> Race | None:
        self._readers[places] = programs
        if not self._written:
            return None
        writers = self._writers[places]
        racing = (writers > 0) & (writers != programs) & (writers != _SEVERAL)
        return _first(racing, ordered, writers, "writes")

    def atomic(self, places: Value, programs: Value, ordered: Value | None) -> Race | None:
        writers = self._writers[places]
        self._writers[places], self._written = np.where(writers > 0, writers, -programs), True
        return _first((writers > 0) & (writers != programs), ordered, writers, "writes")

    def store(
        self, places: Value, programs: Value, ordered: Value | None, changed: Value, lost: Value
    ) -> Race | None:
        """`changed` lanes differ from what was there, and `lost` ones from what is there now."""
        readers, earlier = self._readers[places], np.abs(self._writers[places])
        self._writers[places], self._written = programs, True
        together = self._writers[places]
        after_other, with_other = (earlier != 0) & (earlier != programs), together != programs
        race = (
            _first(with_other & lost, ordered, together, "writes another value to")
            or _first(after_other & changed, ordered, earlier, "writes another value to")
            or _first((readers != 0) & (readers != programs) & changed, ordered, readers, "reads")
        )
        shared = after_other | with_other
        if ordered is not None:
            shared &= ~ordered
        if shared.any():
            self._writers[places[shared]], self.shared_write = _SEVERAL, True
        return race


def _first(racing: Value, ordered: Value | None, others: Value, did: str) -> Race | None:
    if ordered is not None:
        racing = racing & ~ordered
    if not racing.any():
        return None
    lane = int(racing.argmax())
    return Race(lane, None if others[lane] == _SEVERAL else int(others[lane]), did)
