"""The pool of judges behind `Judge` and `solve`."""

from kerneljudge.core.records import Provenance
from kerneljudge.core.settings import Settings
from kerneljudge.judge.pool import Pool
from kerneljudge.service.assignment import Assignment


class Judges(Pool):
    def assign(self, settings: Settings) -> list[Assignment]:
        """What the settings' scope asks for. Refuses a kernel that could not be judged."""
        found: list[Assignment] = self.call("kerneljudge.service.requests:assign", settings)
        return found

    def provenance(self, settings: Settings) -> Provenance:
        found: Provenance = self.call("kerneljudge.service.requests:provenance", settings)
        return found
