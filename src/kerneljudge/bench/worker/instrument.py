"""The instrument that times every cell: batches of calls, with their set-up outside the clock."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kerneljudge.bench.protocol import Job, Outcome, WarmedUp
from kerneljudge.bench.worker.adapter import Variant
from kerneljudge.bench.worker.cells import RunningCell
from kerneljudge.store.bench_records import Canaries, Series
from kerneljudge.timing.devices import synchronizers, wait_for_devices
from kerneljudge.timing.sampler import CallArm, Clock, calibrate

_FIRST, _SECOND = -2, -1  # the opening rounds, which warm up
# A call this long has warmed itself up, and is too dear to throw away.
_LONG_SECONDS = 0.05
_SAME_AS_SECOND = 1.25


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
    """A timing's steps, in order: `first_call`, `warm_up`, `take_sample` and `outcome`."""

    def __init__(self, job: Job, variant: Variant, beat: Callable[[], None]) -> None:
        super().__init__(job, variant, beat)
        self._raw = variant.benchmark.kind == "timeraw"
        self._timer: Clock | None = None
        self._kept: dict[int, Batch] = {}  # by round

    def first_call(self) -> None:
        awaited = synchronizers().keys()
        self._first = self._sample()
        if awaited != synchronizers().keys():  # it started a device, which was not waited for
            self._first = self._first._replace(wall=math.inf)

    def warm_up(self, paired: bool) -> WarmedUp:
        """Find the number of calls a sample and finish the warm-up, keeping what can count."""
        self._number, cost = self._settle(paired)
        is_fixed = bool(self._given_number)
        return WarmedUp(self.strategy, self._number, is_fixed, cost, len(self._kept))

    def take_sample(self, round_: int, number: int) -> None:
        self._kept[round_], self._number = self._sample(number), number

    def outcome(self, canaries: Canaries) -> Outcome:
        rounds = sorted(self._kept)
        walls, cpus, _ = zip(*(self._kept[index] for index in rounds), strict=True)
        if not all(0 <= wall < math.inf for wall in walls):
            raise ValueError("the benchmark's timer ran backwards, or gave no number")
        series = {}
        for quantity in self.job.quantities:
            totals = walls if quantity == "wall_time" else cpus
            samples = [total / self._number for total in totals]
            series[quantity] = Series(samples, self._number, rounds=rounds, canaries=canaries)
        timer = getattr(self._timer, "__name__", "of the benchmark") if self._timer else None
        return Outcome(
            "ok",
            series=series,
            strategy=replace(self.strategy, timer=timer),
            synchronized=[] if self._raw else list(synchronizers()),
            wait_share=self._wait_share(statistics.median(walls)),
        )

    @property
    def _isolates_calls(self) -> bool:
        return self.strategy.setup_per == "call" and self.variant.has_hooks and not self._raw

    @property
    def _given_number(self) -> int:
        return self.strategy.number or int(self._raw)

    def _settle(self, paired: bool) -> tuple[int, float]:
        """Return the calls a sample, and the cost of a sample that nothing interrupted."""
        strategy, given, first = self.strategy, self._given_number, self._first
        if given and strategy.warmup_time == 0:
            self._kept = {_FIRST: first} if first.wall < math.inf else {}
            return given, first.cost
        second = self._sample()
        spent = second.cost if given or self._isolates_calls else min(second.wall, second.cost)
        if spent >= max(_LONG_SECONDS, strategy.sample_time) and first.cost >= strategy.warmup_time:
            if not paired:
                self._kept[_SECOND] = second
                plain = "warmup_time" not in strategy.origins and strategy.repeat != 1
                if plain and first.wall <= _SAME_AS_SECOND * second.wall:
                    self._kept[_FIRST] = first
            return given or 1, min(first.cost, second.cost)
        number = given or self._calibrate()
        spent = least = self._sample(number).cost
        while spent < strategy.warmup_time:
            cost = self._sample(number).cost
            spent, least = spent + cost, min(least, cost)
        return number, least

    def _calibrate(self) -> int:
        """Find how many calls fill a sample, in real time whatever the benchmark's timer says."""
        seconds = max(self.strategy.sample_time, 1e-9)
        if self._isolates_calls:
            return calibrate(lambda number: self._sample(number).cost, seconds)
        with self.prepared():
            return calibrate(CallArm(self.variant.call, finish=wait_for_devices()), seconds)

    def _sample(self, number: int = 0) -> Batch:
        """Time one batch; by default of the strategy's number of calls, or else of one."""
        start = time.perf_counter()
        with self.prepared():
            number = number or self._given_number or 1  # the set-up may have just given it
            at_once = 1 if self._isolates_calls else number
            wall, cpu = self._time(at_once)
        for _ in range(number - at_once):
            with self.prepared():
                more_wall, more_cpu = self._time(1)
            wall, cpu = wall + more_wall, cpu + more_cpu
        return Batch(wall, cpu, time.perf_counter() - start)

    def _time(self, number: int) -> tuple[float, float]:
        if self._raw:
            return self.variant.time_raw(number), 0.0
        self._timer = self._timer or self.variant.timer()
        clock = self._timer or time.perf_counter
        both = _BothClocks(clock) if "cpu_time" in self.job.quantities else None
        wall = CallArm(self.variant.call, finish=wait_for_devices(), clock=both or clock)(number)
        return float(wall), both.cpu if both else 0.0

    def _wait_share(self, batch_seconds: float) -> float:
        if self._raw or self._timer or not synchronizers() or not batch_seconds:
            return 0.0
        idle = min(CallArm(wait_for_devices())(1) for _ in range(3))
        return min(1.0, idle * (self._number if self._isolates_calls else 1) / batch_seconds)
