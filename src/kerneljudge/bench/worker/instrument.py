"""The instrument that times every cell: batches of calls, with their set-up outside the clock."""

import math
import statistics
import time
from dataclasses import replace
from typing import NamedTuple

from kerneljudge.bench.protocol import Outcome
from kerneljudge.bench.worker.running import RunningCell, Session
from kerneljudge.store.bench_records import Canaries, Series
from kerneljudge.timing.devices import synchronizers, wait_for_devices
from kerneljudge.timing.sampler import CallArm, Clock, calibrate


class Batch(NamedTuple):
    """Seconds for all calls of one sample."""

    wall: float
    cpu: float
    cost: float  # real time, with set-up and teardown


class _BothClocks:
    """A clock to read at the start and the end of a region, which also notes its CPU time."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self.cpu = clock, 0.0
        self._start: float | None = None

    def __call__(self) -> float:
        if self._start is None:
            self.cpu = time.process_time()
            self._start = self._clock()
            return self._start
        now, end, again = self._clock(), time.process_time(), time.process_time()
        # Reading the CPU clock is a system call, which can outlast the region itself.
        spent = end - self.cpu
        self.cpu = max(spent - (again - end), min(spent, now - self._start))
        return now


class TimedCell(RunningCell):
    def __init__(self, session: Session, position: int) -> None:
        super().__init__(session, position)
        self._raw = session.benchmark.kind == "timeraw"
        self._quantities = session.job.quantities
        self._timer: Clock | None = None
        self.number = 0  # calls a sample; zero until it is known
        self.last = Batch(0.0, 0.0, 0.0)
        self.cost = math.inf  # of a sample that nothing interrupted
        self.kept: dict[int, Batch] = {}  # by round

    @property
    def isolates_calls(self) -> bool:
        return self.strategy.setup_per == "call" and self.variant.has_hooks and not self._raw

    @property
    def given_number(self) -> int:
        return self.strategy.number or int(self._raw)

    def sample(self, number: int = 0) -> Batch:
        """Time one batch; by default of the strategy's number of calls, or else of one."""
        start = time.perf_counter()
        with self.guarded():
            with self.prepared():
                number = number or self.given_number or 1  # the set-up may have just given it
                at_once = 1 if self.isolates_calls else number
                wall, cpu = self._time(at_once)
            for _ in range(number - at_once):
                self.beat()
                with self.prepared():
                    more_wall, more_cpu = self._time(1)
                wall, cpu = wall + more_wall, cpu + more_cpu
            self.last = Batch(wall, cpu, time.perf_counter() - start)
        return self.last

    def calibrate(self) -> None:
        """Find how many calls fill a sample, in real time whatever the benchmark's timer says."""
        seconds = max(self.strategy.sample_time, 1e-9)
        if self.given_number:
            self.number = self.given_number
        elif self.isolates_calls:
            self.number = calibrate(
                lambda n: self.sample(n).cost if self.alive else seconds, seconds
            )
        else:
            with self.guarded(), self.prepared():
                arm = CallArm(self.variant.call, finish=wait_for_devices())
                self.number = calibrate(arm, seconds)

    def outcome(self, canaries: Canaries) -> Outcome:
        rounds = sorted(self.kept)
        totals = {
            "wall_time": [self.kept[index].wall for index in rounds],
            "cpu_time": [self.kept[index].cpu for index in rounds],
        }
        series = {
            quantity: Series(
                [total / self.number for total in totals[quantity]],
                number=self.number,
                rounds=rounds,
                canaries=canaries,
            )
            for quantity in self._quantities
        }
        if not all(0 <= total < math.inf for total in totals["wall_time"]):
            raise ValueError("the benchmark's timer ran backwards, or gave no number")
        timer = getattr(self._timer, "__name__", "of the benchmark") if self._timer else None
        return Outcome(
            self.cell,
            "ok",
            series=series,
            strategy=replace(self.strategy, timer=timer),
            synchronized=[] if self._raw else list(synchronizers()),
            wait_share=self._wait_share(statistics.median(totals["wall_time"])),
        )

    def _time(self, number: int) -> tuple[float, float]:
        if self._raw:
            return self.variant.time_raw(number), 0.0
        self._timer = self._timer or self.variant.timer()
        clock = self._timer or time.perf_counter
        both = _BothClocks(clock) if "cpu_time" in self._quantities else None
        wall = CallArm(self.variant.call, finish=wait_for_devices(), clock=both or clock)(number)
        return float(wall), both.cpu if both else 0.0

    def _wait_share(self, batch_seconds: float) -> float:
        if self._raw or self._timer or not synchronizers() or not batch_seconds:
            return 0.0
        idle = min(CallArm(wait_for_devices())(1) for _ in range(3))
        return min(1.0, idle * (self.number if self.isolates_calls else 1) / batch_seconds)
