"""Several processes' timings, on a simulated machine."""

import math
import random
import statistics

import pytest

from kerneljudge.timing.disturbance import Disturbance
from kerneljudge.timing.drift import drift_of
from kerneljudge.timing.paired import sample_rounds
from kerneljudge.timing.replicates import Replicates, Visit

BUSY = Disturbance(waiting=0.7, threads=2, others=1.0)
CROWDED = Disturbance(waiting=0.7, threads=8, others=0.0)


def measure(clock, make_arms):
    """`make_arms` gives a new process's baseline and candidate, as their times."""
    replicates = Replicates()
    while replicates.wants_more():
        start, arms = clock(), [clock.arm(side) for side in make_arms()]
        rounds = sample_rounds(arms, replicates.pace("a"), rng=random.Random(start), clock=clock)
        visit = Visit((1, 1), tuple(rounds.samples), rounds.steady, rounds.settled_after)
        replicates.add({"a": visit}, clock() - start)
    return replicates


def runs(clock, count, ratio, between=0.0, lasting=0.0):
    """Calls scatter by 4%, processes by `between`, and whole runs by `lasting`."""
    rng = random.Random(0)

    def arms(state):
        kernel = 2e-3 / ratio * state * rng.lognormvariate(0, between)
        return [lambda time=time: time * rng.lognormvariate(0, 0.04) for time in (2e-3, kernel)]

    states = (rng.lognormvariate(0, lasting) for _ in range(count))
    found, history = [], []
    for state in states:
        replicates = measure(clock, lambda state=state: arms(state))
        history.append(replicates.centre("a"))
        found.append(replicates.speedup("a", drift_of("pair", {"pair": history[-30:]})))
    return found


def test_identical_code_is_not_called_changed_and_three_percent_is_found(clock):
    assert sum(run.verdict != "cannot tell" for run in runs(clock, 200, 1, between=0.003)) <= 2
    assert sum(run.verdict == "faster" for run in runs(clock, 100, 1.03, between=0.003)) >= 90


def test_a_steady_pair_gets_a_narrow_interval_however_unlike_its_sides(clock):
    found = runs(clock, 20, 2, between=0.003)
    assert statistics.median(run.high / run.value for run in found) < 1.02


def test_intervals_hold_the_median_though_whole_runs_differ(clock):
    found = runs(clock, 100, 2.9, between=0.04, lasting=0.04)
    assert sum(run.low <= 2.9 <= run.high for run in found) >= 85
    assert sorted(math.log(run.high / run.value) for run in found)[50] <= 0.12
    assert clock() / 100 <= 0.4 + 5 * 0.2 + 3 * 0.4  # the sampling of nine processes


@pytest.mark.parametrize("first_is_warm", [False, True])
def test_every_process_outlasts_a_slow_start(clock, first_is_warm):
    slow_calls = iter([0] if first_is_warm else [])

    def arms():
        times = iter([3e-3] * next(slow_calls, 50))
        return 2e-3, lambda: next(times, 2e-3)

    replicates = measure(clock, arms)
    assert [visits["a"].log_speedup for visits in replicates.counted] == [0] * 6


def replay(disturbances, seconds=0.1, **options):
    replicates, given = Replicates(**options), iter(disturbances)
    while replicates.wants_more():
        disturbance = next(given, None)
        samples = [6.0 if disturbance else 0.5] * 9, [1.0] * 9
        replicates.add({"a": Visit((1, 1), samples, disturbance=disturbance)}, seconds)
    return replicates


@pytest.mark.parametrize("disturbance", [BUSY, CROWDED])
def test_a_disturbed_process_is_repeated(disturbance):
    replicates = replay([disturbance, None, disturbance, disturbance])
    assert (len(replicates.counted), replicates.speedup("a").value) == (6, 0.5)


def test_a_machine_that_stays_busy_has_the_timing_withheld_unless_that_is_allowed():
    replicates = replay([None, None] + [BUSY] * 20)
    assert (replicates.is_withheld, len(replicates.causes)) == (True, 3)
    assert not replay([BUSY] * 20, allow_disturbed=True).is_withheld


def test_threads_that_always_crowd_each_other_are_the_kernel_s_speed():
    assert len(replay([CROWDED] * 20).counted) == 6


def test_dear_processes_are_few_unless_their_number_is_given():
    assert len(replay([], seconds=20).counted) == 4
    assert len(replay([], seconds=20, processes=9).counted) == 9
