import gc
import random
from collections import Counter

import pytest

from kerneljudge.timing.sampler import BATCH_SECONDS, MAX_BATCH, CallArm, calibrate, interleave


def test_preparing_and_earlier_work_are_outside_the_clock_and_completion_is_inside(clock):
    queued = []

    def finish():
        clock.spend(sum(queued))
        queued.clear()

    def prepare():
        clock.spend(100)
        queued.append(50)

    assert CallArm(lambda: queued.append(2), prepare, finish, clock)(3) == 6


def test_the_collector_is_off_in_a_batch_and_back_after_an_error():
    seen = []

    def call():
        seen.append(gc.isenabled())
        raise KeyError

    with pytest.raises(KeyError):
        CallArm(call)(1)
    assert seen == [False]
    assert gc.isenabled()


def test_a_disabled_collector_stays_disabled():
    gc.disable()
    try:
        CallArm(lambda: None)(1)
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.parametrize("seconds", [1e-8, 3e-7, 1e-5, 1e-4])
def test_calibration_fills_a_batch(clock, seconds):
    assert calibrate(clock.arm(seconds)) * seconds == pytest.approx(BATCH_SECONDS, rel=0.25)


def test_a_long_call_is_calibrated_by_one_call(clock):
    assert calibrate(clock.arm(2.0)) == 1
    assert clock() == 2.0


def test_one_hiccup_does_not_settle_the_batch(clock):
    costs = iter([5e-3])
    assert calibrate(clock.arm(lambda: next(costs, 1e-6))) == 250


def test_a_clock_that_reads_zero_ends_calibration(clock):
    assert calibrate(clock.arm(0.0)) == MAX_BATCH


def test_samples_are_seconds_a_call_and_the_rule_sees_the_time_spent(clock):
    clock.spend(1000)
    arms = [clock.arm(1.0), clock.arm(0.5)]
    samples = interleave(arms, [2, 4], lambda _, seconds: seconds >= 12, clock=clock)
    assert samples == [[1.0] * 3, [0.5] * 3]


def test_every_round_runs_every_arm_once_in_a_fresh_order():
    log = []
    arms = [lambda _, name=name: log.append(name) or 1.0 for name in "abc"]
    interleave(arms, [1] * 3, lambda samples, _: len(samples[0]) == 600, rng=random.Random(0))
    orders = Counter("".join(log[at : at + 3]) for at in range(0, len(log), 3))
    assert all(sorted(order) == ["a", "b", "c"] for order in orders)
    assert len(orders) == 6
    assert min(orders.values()) > 70
