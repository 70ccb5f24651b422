"""The pool of judges behind `Judge` and `solve`."""

import threading
from collections.abc import Sequence

from kerneljudge.core.records import Provenance
from kerneljudge.core.settings import Settings
from kerneljudge.judge.pool import Pool
from kerneljudge.process.reads import Stamps, has_changed
from kerneljudge.process.server import Launch
from kerneljudge.service.assignment import Assigned, Assignment

_SCOPES_KEPT = 4096


class Judges(Pool):
    def __init__(
        self, devices: Sequence[str | None], launch: Launch, secrets: Sequence[str] = ()
    ) -> None:
        super().__init__(devices, launch, secrets)
        self._assigned: dict[Settings, Assigned] = {}
        self._held: Stamps = {}  # of the user's modules and data that some judge has loaded
        self._books = threading.Lock()

    def assign(self, settings: Settings) -> list[Assignment]:
        """What the settings' scope asks for. Refuses a kernel that could not be judged.

        The answer is kept for as long as all that was read to give it stays the same.
        """
        with self._books:
            if has_changed(self._held):
                self.renew()
                self._assigned, self._held = {}, {}
            found = self._assigned.get(settings)
        if found is None or found.refusal or has_changed(found.read):
            found = self.call("kerneljudge.service.requests:assign", settings)
        with self._books:
            self._held = found.held | self._held
            self._assigned[settings] = found
            if len(self._assigned) > _SCOPES_KEPT:
                del self._assigned[next(iter(self._assigned))]
        if found.refusal:
            raise found.refusal
        return found.assignments

    def provenance(self, settings: Settings) -> Provenance:
        found: Provenance = self.call("kerneljudge.service.requests:provenance", settings)
        return found
