"""The fair-timing sequence: short batches of every arm, in a fresh random order each round."""

import gc
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

Clock = Callable[[], float]
Arm = Callable[[int], float]
"""Makes that many calls and returns the seconds that they took."""
Samples = list[list[float]]
"""Seconds a call, by arm and then by round."""
StoppingRule = Callable[[Samples, float], bool]
"""Given the samples and the seconds spent so far, says whether to stop."""

# Long beside a clock's resolution, short beside a scheduler's time slice.
BATCH_SECONDS = 2.5e-4
MAX_BATCH = 1 << 20


@dataclass
class CallArm:
    """An arm that calls a function. `prepare` is outside the clock and `finish` inside it."""

    call: Callable[[], object]
    prepare: Callable[[], object] = lambda: None
    finish: Callable[[], object] = lambda: None
    clock: Clock = field(default=time.perf_counter)

    def __call__(self, number: int) -> float:
        call, calls = self.call, range(number)
        self.prepare()
        self.finish()
        collecting = gc.isenabled()
        gc.disable()
        try:
            start = self.clock()
            for _ in calls:
                call()
            self.finish()
            return self.clock() - start
        finally:
            if collecting:
                gc.enable()


def calibrate(arm: Arm, batch_seconds: float = BATCH_SECONDS) -> int:
    """How many calls fill a batch. This also warms the arm up."""
    number = 1
    while number < MAX_BATCH:
        seconds = arm(number)
        if seconds < 200 * batch_seconds:  # a hiccup must not settle it; a long call is no hiccup
            seconds = min(seconds, arm(number))
        if seconds >= batch_seconds / 2:
            return max(1, round(number * batch_seconds / seconds))
        number *= min(10, math.ceil(batch_seconds / max(seconds, 1e-9)))
    return MAX_BATCH


def matched(numbers: Sequence[int]) -> list[int]:
    """A batch's first call runs colder than the rest, so close rivals get equal batches."""
    return [max(numbers)] * len(numbers) if max(numbers) <= 4 * min(numbers) else list(numbers)


def interleave(
    arms: Sequence[Arm],
    numbers: Sequence[int],
    stop: StoppingRule,
    *,
    rng: random.Random | None = None,
    clock: Clock = time.perf_counter,
) -> Samples:
    """Run rounds of one batch an arm until `stop` says so.

    The random order is what makes the interval valid: for equal arms, whatever the machine
    does, each round's log ratio is as likely to be positive as negative.
    """
    rng = rng or random.Random()
    samples: Samples = [[] for _ in arms]
    order = list(range(len(arms)))
    start = clock()
    while True:
        rng.shuffle(order)
        for index in order:
            samples[index].append(arms[index](numbers[index]) / numbers[index])
        if stop(samples, clock() - start):
            return samples
