"""Getting cells done by workers, so that a cell that crashes or hangs costs only itself."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from kerneljudge.bench.drift import Drift
from kerneljudge.bench.launch import Died, Environment, Turns, Worker
from kerneljudge.bench.protocol import (
    Benchmark,
    Cell,
    Discovery,
    Failed,
    Imported,
    Job,
    Observation,
    Outcome,
)
from kerneljudge.bench.strategy import Layers
from kerneljudge.bench.worker.instrument import TimedCell
from kerneljudge.bench.worker.session import Session
from kerneljudge.errors import InputError
from kerneljudge.store.bench_records import Project, Quantity

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")


class Workers:
    """The workers of one environment. They run in scratch folders, as under asv."""

    def __init__(self, environment: Environment, scratch: Path, layers: Layers) -> None:
        self.environment, self._scratch = environment, scratch
        packages = environment.checkout.packages if environment.checkout else ()
        self.job = Job(str(environment.suite.root), packages, layers=layers)
        self._homes: dict[str | None, Path | Outcome] = {None: self._folder()}
        self.imported: dict[str, Imported] = {}
        self.drift = Drift()

    @property
    def project(self) -> Project | None:
        """The checkout's package, as the workers have imported it so far."""
        checkout = self.environment.checkout
        return checkout.project(self.imported) if checkout else None

    def discover(self, modules: list[str] | None) -> Discovery:
        with Worker(self.environment, self.job, self._folder(), Turns()) as worker:
            worker.ask(Session.discover, modules)
            try:
                found: Discovery = worker.answer()
            except Died as died:
                raise InputError(
                    f"{self.environment.python} could not load {self.job.root}: "
                    f"{died.outcome.reason}.\n{died.outcome.traceback or ''}"
                ) from None
        self.imported |= found.imported
        return replace(found, problems=list(map(self.environment.hidden, found.problems)))

    def home(self, job: Job, timeout: float) -> Path:
        """The benchmark's folder, in which `setup_cache` has run once. Raises Failed."""
        assert job.benchmark is not None
        if (key := job.benchmark.cache_key) not in self._homes:
            if job.benchmark.cache_timeout and "timeout" not in job.layers.flags:
                timeout = job.benchmark.cache_timeout
            self._homes[key] = self._make_cache(job, timeout)
        if isinstance(home := self._homes[key], Outcome):
            raise Failed(home)
        return home

    def _make_cache(self, job: Job, timeout: float) -> Path | Outcome:
        with Worker(self.environment, job, folder := self._folder(), Turns()) as worker:
            try:
                worker.ask(Session.load)
                worker.answer()
                worker.ask(Session.make_cache)
                worker.answer(timeout)
            except Failed as failed:
                reason = f"setup_cache: {failed.outcome.reason or 'not implemented'}"
                return replace(failed.outcome, reason=reason)
        return folder

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))


class Pass:
    """Some cells of a benchmark, on their way to an outcome each from one more process."""

    def __init__(
        self, workers: Workers, benchmark: Benchmark, cells: list[Cell], quantities: list[Quantity]
    ) -> None:
        self._workers, self.benchmark, self._cells = workers, benchmark, cells
        self._job = replace(workers.job, benchmark=benchmark, quantities=tuple(quantities))
        self._timeout = self._job.layers.resolve(self.benchmark.attributes).timeout
        self.outcomes: dict[Cell, Outcome] = {}
        if self._cells:
            try:
                self._home = workers.home(self._job, self._timeout)
            except Failed as failed:
                self._fail(self._cells, failed)

    @property
    def left(self) -> list[Cell]:
        return [cell for cell in self._cells if cell not in self.outcomes]

    def start(self, turns: Turns, has_rival: bool) -> Worker:
        """Start a process, which loads the benchmark. `answer` waits for that."""
        job = replace(self._job, cells=self.left, has_rival=has_rival)
        self._worker = Worker(self._workers.environment, job, self._home, turns)
        self._worker.ask(Session.load)
        return self._worker

    def answer(self) -> Any:
        """The answer to a request outside any cell, whose failure is that of all."""
        try:
            return self._worker.answer()
        except Failed as failed:
            self._fail(self.left, failed)
            raise

    def call(self, method: Callable[..., _Result], *args: object) -> _Result:
        """Call a method of the worker's session."""
        self._worker.ask(method, *args)
        result: _Result = self.answer()
        return result

    def in_cell(
        self,
        cell: Cell,
        step: Callable[Concatenate[TimedCell, _Args], _Result],
        *args: _Args.args,
        **_: _Args.kwargs,
    ) -> _Result | None:
        """Take one step of a cell. None if the cell has failed, now or before."""
        if cell in self.outcomes:
            return None
        self._worker.ask(Session.in_cell, cell, step, *args)
        try:
            result: _Result = self._worker.answer(self._timeout)
        except Failed as failed:
            self._fail([cell], failed)
            if isinstance(failed, Died):
                raise
            return None
        return result

    def observe(self) -> Observation:
        """Add what the process saw of its surroundings to what is known of the run."""
        seen = self.call(Session.observation)
        self._workers.drift.add(self.benchmark.address.module, seen)
        self._workers.imported |= seen.imported
        return seen

    def each_once(
        self, step: Callable[[TimedCell], Outcome], *, observed: bool = True
    ) -> dict[Cell, Outcome]:
        """Get every cell's outcome by a single step."""

        def work(_: list[Pass]) -> None:
            for cell in self.left:
                if outcome := self.in_cell(cell, step):
                    self.outcomes[cell] = outcome
                self.call(Session.look, self.benchmark.title(cell))
            if observed:
                self.observe()

        complete([self], work)
        return self.outcomes

    def _fail(self, cells: Sequence[Cell], failed: Failed) -> None:
        self.outcomes |= dict.fromkeys(cells, failed.outcome)


def complete(passes: Sequence[Pass], work: Callable[[list[Pass]], None]) -> None:
    """Give each pass a process and do the work. After a death, new ones take up what is left."""
    while active := [each for each in passes if each.left]:
        with suppress(Failed), ExitStack() as workers:
            turns = Turns()
            for each in active:
                workers.enter_context(each.start(turns, has_rival=len(active) > 1))
            for each in active:
                each.answer()
            work(active)
