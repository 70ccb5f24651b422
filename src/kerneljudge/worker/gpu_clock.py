"""The time that a call takes on a GPU, without the gap in which the host launches it.

The GPU is kept busy while the host queues the new inputs, a cache flush, an event, the call and
another event. So it meets them back to back, as under Triton's `do_bench` and nvbench.
"""

import statistics
import time
from collections.abc import Callable
from functools import cached_property

import torch

from kerneljudge.timing.sampler import CallArm

# Several times what launching an autotuned Triton kernel takes. Host work beyond it leaves the
# GPU idle between the events, and so is timed.
HEAD_START_SECONDS = 250e-6
_MOST_PREPARING_SECONDS = 2e-3
_CYCLES_PER_SECOND = 2e9  # about the highest clock of any GPU; a lower one lengthens the wait
_RESOLUTION_SECONDS = 0.5e-6  # of CUDA's events
_IDLE_SAMPLES, _LATENCY_FACTOR, _LATENCY_SECONDS = 9, 3, 30e-6


class GpuClock:
    """`wait` returns once every stream of the current device is idle."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self._wait = wait
        self._start, self._end, self._idle = (
            torch.cuda.Event(enable_timing=True) for _ in range(3)
        )
        self._held_at: float | None = None
        self._preparing = 0.0  # how long the host took from `hold` to the last call

    def hold(self) -> None:
        """Stall the current stream. Call this before the inputs are written.

        Work on a stream that does not wait for the current one would run before the first event.
        This way it also runs before its inputs are there, and gives a wrong result.
        """
        self._held_at = time.perf_counter()
        torch.cuda._sleep(int((self._preparing + HEAD_START_SECONDS) * _CYCLES_PER_SECOND))

    def seconds(self, call: Callable[[], object], flush: Callable[[], None]) -> float:
        inside, after = self._measure(call, flush)
        # The second event does not wait for other streams. If one was still at work, that counts.
        if after > _LATENCY_FACTOR * self._latency + _LATENCY_SECONDS:
            inside += after - self._latency
        return max(inside, _RESOLUTION_SECONDS)

    @cached_property
    def _latency(self) -> float:
        """From the end of all work to an event that the host records on seeing that."""
        idle = (self._measure(lambda: None, lambda: None) for _ in range(_IDLE_SAMPLES))
        return statistics.median(after for _, after in idle)

    def _measure(
        self, call: Callable[[], object], flush: Callable[[], None]
    ) -> tuple[float, float]:
        """The seconds between the two events, and from the second until the device was idle."""
        if self._held_at is None:
            self.hold()
        held_at, self._held_at = self._held_at, None
        assert held_at is not None

        def queue() -> None:
            self._start.record()
            self._preparing = min(time.perf_counter() - held_at, _MOST_PREPARING_SECONDS)
            call()
            self._end.record()
            self._wait()
            self._idle.record()

        CallArm(queue, prepare=flush)(1)
        self._idle.synchronize()
        return self._start.elapsed_time(self._end) / 1000, self._end.elapsed_time(self._idle) / 1000
