import random
from functools import partial

import pytest

import kerneljudge
from kerneljudge.timing import paired
from kerneljudge.timing.ratio import paired_speedup
from kerneljudge.timing.sampler import CallArm
from kerneljudge.timing.stopping import NarrowRatio


def sample(clock, baseline, candidate):
    arms = clock.arm(baseline), clock.arm(candidate)
    return paired.sample_pair(*arms, NarrowRatio(), rng=random.Random(0), clock=clock)


def test_the_first_call_is_reported_apart(clock):
    compiling = iter([30.0])
    _, candidate = sample(clock, 1e-3, lambda: next(compiling, 1e-3))
    assert candidate.first_call == 30.0
    assert set(candidate.samples) == {1e-3}


@pytest.mark.parametrize(("candidate", "numbers"), [(2e-6, (250, 250)), (1e-5, (250, 25))])
def test_only_close_rivals_get_equal_batches(clock, candidate, numbers):
    assert tuple(side.number for side in sample(clock, 1e-6, candidate)) == numbers


def test_a_machine_that_slows_down_does_not_favour_either_side(clock):
    def cost():
        return 1e-3 * (1 + 5 * clock())

    before, after = sample(clock, cost, cost)
    found = paired_speedup(before.samples, after.samples)
    assert found.verdict == "cannot tell"
    assert found.value == pytest.approx(1, abs=0.006)


def test_speedup_waits_for_the_device(clock, monkeypatch):
    queued = []

    def synchronize():
        clock.spend(sum(queued))
        queued.clear()

    monkeypatch.setattr(paired, "CallArm", partial(CallArm, clock=clock))
    monkeypatch.setattr(paired, "synchronize_cuda", synchronize)
    found = kerneljudge.speedup(lambda: clock.spend(1e-3), lambda: queued.append(4e-3))
    assert (found.value, found.verdict) == (pytest.approx(0.25), "slower")
