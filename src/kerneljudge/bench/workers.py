"""Getting jobs done by workers, so that a cell that crashes or hangs costs only itself."""

import tempfile
from dataclasses import replace
from pathlib import Path

from kerneljudge.bench.drift import Drift
from kerneljudge.bench.launch import run_worker
from kerneljudge.bench.options import Settings
from kerneljudge.bench.protocol import (
    NO_CELL,
    Benchmark,
    Cell,
    Discovery,
    Job,
    Observation,
    Outcome,
)
from kerneljudge.errors import InputError


class Workers:
    """Workers run in scratch folders, as under asv; one `setup_cache` keeps one folder."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self._settings, self._scratch = settings, scratch
        self._homes: dict[str | None, tuple[Path, Outcome | None]] = {None: (self._folder(), None)}
        self.drift = Drift()

    def discover(self, modules: list[str] | None) -> Discovery:
        root = self._settings.suite.root
        job = Job("discover", str(root), modules)
        messages, ending = run_worker(job, self._settings, self._folder())
        for message in messages:
            if isinstance(message, Discovery):
                return message
        raise InputError(
            f"{self._settings.python} could not load {root}: {ending.reason}.\n{ending.output}"
        )

    def run(self, job: Job) -> dict[Cell, Outcome]:
        """An outcome for every cell. After a death, a new worker takes up the others."""
        assert job.benchmark is not None
        home, no_cache = self._home(job, job.benchmark)
        if no_cache:
            return {cell: replace(no_cache, cell=cell) for cell in job.cells}
        done: dict[Cell, Outcome] = {}
        while left := [cell for cell in job.cells if cell not in done]:
            messages, ending = run_worker(replace(job, cells=left), self._settings, home)
            for message in messages:
                if isinstance(message, Outcome):
                    done[message.cell] = message
                elif isinstance(message, Observation) and job.action not in ("audit", "profile"):
                    self.drift.add(message)
            for cell in left if ending.position == NO_CELL else [left[ending.position]]:
                done.setdefault(
                    cell, Outcome(cell, ending.status, ending.reason, ending.output or None)
                )
        return done

    def _home(self, job: Job, benchmark: Benchmark) -> tuple[Path, Outcome | None]:
        """The benchmark's working folder, and what kept its cache from being made."""
        if benchmark.cache_key not in self._homes:
            folder = self._folder()
            messages, ending = run_worker(replace(job, action="cache"), self._settings, folder)
            died = Outcome((), ending.status, ending.reason, ending.output or None)
            made = next((message for message in messages if isinstance(message, Outcome)), died)
            problem = replace(made, reason=f"setup_cache: {made.reason or 'not implemented'}")
            self._homes[benchmark.cache_key] = (folder, None if made.status == "ok" else problem)
        return self._homes[benchmark.cache_key]

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))
