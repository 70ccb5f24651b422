"""One side of a timing: turns of single calls, each on values never seen before."""

import math
import time

from kerneljudge.timing.cores import placed_on
from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.timing.disturbance import ThreadMonitor
from kerneljudge.timing.scope import Scope, audit
from kerneljudge.worker.calls import Caller
from kerneljudge.worker.messages import Sampled, Turn
from kerneljudge.worker.outputs import Kept

# A turn's first call finds the caches as the other side left them. Beside a call this long, that
# does not matter.
_LONG_SECONDS = 0.05
_LEAST_SHORT_CALLS = 3


class Side:
    """The baseline and the kernel are treated alike, down to the copies kept."""

    def __init__(self, caller: Caller) -> None:
        self.caller, self._least = caller, math.inf
        self.kept: list[tuple[int, Kept]] = []

    def call(self, keeping: bool = False) -> float:
        """The quickest is kept for checking: if any call shirked, that one did.

        With `keeping`, this one is kept beside it.
        """
        seconds = self.caller.call(draw := self.caller.next_draw())
        if keeping:
            self.kept.append((draw, self.caller.keep()))
        elif seconds < self._least:
            self._least, self.kept = seconds, [(draw, self.caller.keep())]
        self.caller.release()
        return seconds

    def take(self, turn: Turn) -> Sampled:
        samples = []
        with placed_on(turn.core):
            if turn.calls > 1 and self._least < _LONG_SECONDS:
                samples.append(self.call())  # which wakes its thread pools
        monitor, end = ThreadMonitor(), time.perf_counter() + turn.seconds
        samples.append(self.call())
        # One stalled call must not be all that a turn of short calls has to show.
        least = _LEAST_SHORT_CALLS if self._least < turn.seconds else 1
        while len(samples) < turn.calls and (len(samples) < least or time.perf_counter() < end):
            samples.append(self.call())
        return Sampled(samples, monitor.waits())

    def scope(self) -> Scope:
        caller = self.caller
        return audit(
            caller.bare, prepare=lambda: caller.prepare(caller.next_draw()), finish=synchronize_cuda
        )
