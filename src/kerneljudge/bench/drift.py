"""What changed under a run's feet, from all that its workers saw."""

from kerneljudge.bench.protocol import Observation
from kerneljudge.errors import some
from kerneljudge.timing.context import (
    Context,
    canary_drift,
    canary_levels,
    differences,
    load_drift,
    stamps,
)


class Drift:
    def __init__(self) -> None:
        self._changes: list[str] = []
        self._contexts: dict[str, Context] = {}
        self._files: dict[str, tuple[int, int]] = {}
        self._levels: list[float] = []
        self._stretches: list[float] = []

    def add(self, module: str, seen: Observation) -> None:
        # Modules may set their own threads on import, so only like is compared with like.
        before = self._contexts.get(module, {})
        self._changes += [f"{each} between processes" for each in differences(before, seen.context)]
        self._changes += [f"{change} in {place}" for change, place in seen.changes.items()]
        self._contexts[module] = seen.context
        self._files = seen.files | self._files
        self._levels += canary_levels(seen.canary)
        self._stretches += [load.stretch for load in seen.loads]

    def warnings(self) -> list[str]:
        changes = list(dict.fromkeys(self._changes))
        edited = [file for file, stamp in stamps(self._files).items() if stamp != self._files[file]]
        if edited:
            changes.append(f"source files changed: {some(edited, 3)}")
        if speed := canary_drift(self._levels):
            changes.append(f"{speed}, so the machine's speed varied")
        if share := load_drift(self._stretches):
            changes.append(f"{share}, so the machine's load varied")
        return [f"The execution context drifted during the run: {change}." for change in changes]
