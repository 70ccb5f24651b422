"""Getting jobs done by workers, so that a cell that crashes or hangs costs only itself."""

import tempfile
from dataclasses import replace
from pathlib import Path

from kerneljudge.bench.checkout import Checkout
from kerneljudge.bench.drift import Drift
from kerneljudge.bench.launch import Environment, Launch, Report, run_worker
from kerneljudge.bench.protocol import (
    NO_CELL,
    Cell,
    Discovery,
    Imported,
    Job,
    Observation,
    Outcome,
)
from kerneljudge.errors import InputError
from kerneljudge.store.bench_records import Project

Outcomes = dict[Cell, Outcome]


class Workers:
    """Workers run in scratch folders, as under asv; one `setup_cache` keeps one folder."""

    def __init__(self, environment: Environment, scratch: Path, checkout: Checkout | None) -> None:
        self.environment, self._scratch, self._checkout = environment, scratch, checkout
        self._homes: dict[str | None, tuple[Path, Outcome | None]] = {None: (self._folder(), None)}
        self._imported: dict[str, Imported] = {}
        self.drift = Drift()

    @property
    def project(self) -> Project | None:
        """The checkout's package, as the workers have imported it so far."""
        return self._checkout.project(self._imported) if self._checkout else None

    def discover(self, modules: list[str] | None) -> Discovery:
        messages, ending = run_worker(
            self._launch(Job("discover", modules=modules), self._folder())
        )
        for message in messages:
            if isinstance(message, Discovery):
                self._imported |= message.imported
                return message
        python, root = self.environment.python, self.environment.suite.root
        raise InputError(f"{python} could not load {root}: {ending.reason}.\n{ending.output}")

    def run(self, job: Job, begun: Report | None = None) -> Outcomes:
        """An outcome for every cell. After a death, a new worker takes up the others.

        `begun` is the report of a worker that has had the job already.
        """
        home, no_cache = self._home(job)
        if no_cache:
            return {cell: replace(no_cache, cell=cell) for cell in job.cells}
        done: Outcomes = {}
        while left := [cell for cell in job.cells if cell not in done]:
            messages, ending = begun or run_worker(self._launch(replace(job, cells=left), home))
            begun = None
            for message in messages:
                if isinstance(message, Outcome):
                    done[message.cell] = message
                elif isinstance(message, Observation) and job.action not in ("audit", "profile"):
                    self.drift.add(message)
                    self._imported |= message.imported
            blamed = left if ending.position == NO_CELL else [left[ending.position]]
            for cell in blamed:
                done.setdefault(
                    cell, Outcome(cell, ending.status, ending.reason, ending.output or None)
                )
        return done

    def launch(self, job: Job) -> Launch | None:
        """How to start a worker on the job; None if it has nothing to run."""
        home, no_cache = self._home(job)
        return self._launch(job, home) if job.cells and not no_cache else None

    def _launch(self, job: Job, cwd: Path) -> Launch:
        packages = self._checkout.packages if self._checkout else ()
        job = replace(job, root=str(self.environment.suite.root), packages=packages)
        return Launch(job, self.environment, cwd)

    def _home(self, job: Job) -> tuple[Path, Outcome | None]:
        """The benchmark's working folder, and what kept its cache from being made."""
        assert job.benchmark is not None
        if (key := job.benchmark.cache_key) not in self._homes:
            folder = self._folder()
            messages, ending = run_worker(self._launch(replace(job, action="cache"), folder))
            died = Outcome((), ending.status, ending.reason, ending.output or None)
            made = next((message for message in messages if isinstance(message, Outcome)), died)
            problem = replace(made, reason=f"setup_cache: {made.reason or 'not implemented'}")
            self._homes[key] = (folder, None if made.status == "ok" else problem)
        return self._homes[key]

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))
