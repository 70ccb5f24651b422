import random

import pytest

from kerneljudge.timing.paired import sample_rounds
from kerneljudge.timing.stopping import Pace, settling_rounds


def sample(clock, pace, baseline, candidate):
    return sample_rounds([clock.arm(baseline), clock.arm(candidate)], pace, clock=clock)


def test_slow_calls_get_a_warm_up_and_the_least_rounds(clock):
    rounds = sample(clock, Pace(min_rounds=3), 1.0, 1.0)
    assert (len(rounds.samples[0]), clock()) == (3, 8)


@pytest.mark.parametrize(("noise", "seconds"), [(0.001, 0.415), (0.3, 2.015)])
def test_only_a_narrow_interval_ends_it_early(clock, noise, seconds):
    rng = random.Random(0)
    sample(clock, Pace(2, enough=0.4), 1e-3, lambda: 1e-3 * rng.lognormvariate(0, noise))
    assert clock() == pytest.approx(seconds, abs=0.01)


def test_a_surprising_ratio_is_watched_until_it_settles(clock):
    pace = Pace(0.1, patience=0.6, expected=0.0)
    rounds = sample(clock, pace, 2e-3, lambda: 3e-3 if clock() < 0.25 else 2e-3)
    assert (set(rounds.samples[1]), rounds.steady) == ({2e-3}, True)
    assert 0.25 <= rounds.settled_after < 0.35


def test_the_rounds_are_capped(clock):
    rounds = sample(clock, Pace(max_rounds=100), 1e-6, 1e-6)
    assert (len(rounds.samples[0]), clock()) == (50, pytest.approx(2e-4))


def test_noise_and_a_spell_in_the_middle_are_no_warm_up():
    rng = random.Random(0)
    noisy = [[rng.gauss(0, 0.2) for _ in range(200)] for _ in range(100)]
    assert sum(map(bool, map(settling_rounds, noisy))) <= 2
    assert settling_rounds([0.0] * 40 + [0.5] * 20 + [0.0] * 40) == 0
    assert 30 <= settling_rounds([0.5] * 30 + [0.0] * 70) <= 50
