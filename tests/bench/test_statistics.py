import math
import random
import statistics

import pytest
from scipy import stats

from kerneljudge.stats.change import Process, change
from kerneljudge.stats.outliers import Outliers, count_outliers
from kerneljudge.stats.processes import level, typical


def simulated_run(rng, count, slope, factor=1.0):
    """A machine that runs at half speed in spells, and processes that differ by 2%."""
    slow, shared, processes = rng.random() < 0.5, rng.gauss(0, 0.01), []
    for _ in range(count):
        slow ^= rng.random() < 0.2
        state = math.log(2) * slow
        value = factor * math.exp(slope * state + shared + rng.gauss(0, 0.02))
        canaries = (math.exp(state + rng.gauss(0, 0.02)), rng.lognormvariate(0, 0.05), 1.0)
        processes.append(Process(value, canaries))
    return processes


@pytest.mark.parametrize("slope", [0.0, 0.5, 1.15])
def test_false_alarms_and_power_on_a_drifting_machine(slope):
    rng = random.Random(0)

    def verdicts(factor):
        runs = (
            (simulated_run(rng, 16, slope), simulated_run(rng, 8, slope, factor))
            for _ in range(100)
        )
        return [change(*pair).verdict for pair in runs]

    assert sum(verdict in ("improved", "regressed") for verdict in verdicts(1.0)) <= 2
    assert verdicts(1.2).count("regressed") >= 95


@pytest.mark.parametrize("slope", [0.0, 0.5, 1.15])
def test_a_machine_that_changed_between_two_steady_runs_is_no_change(slope):
    def run(speed):
        return [Process(speed**slope * (1 + at / 500), (speed, 1.0, 1.0)) for at in range(8)]

    found = change(run(1.0), run(2.0))
    assert (found.verdict, found.drift) == ("no change", pytest.approx(1.0))


def test_processes_that_disagree_widen_the_interval_beyond_welch_s():
    before, after = [1.0, 1.3, 0.9, 1.1], [1.2, 1.5, 1.0, 1.4]
    found = change([*map(Process, before)], [*map(Process, after)])
    logs = [[math.log(value) for value in run] for run in (after, before)]
    welch = stats.ttest_ind(*logs, equal_var=False).confidence_interval()
    widening = math.sqrt(1 + 0.2 * 4)
    width = math.log((1 + found.high) / (1 + found.low))
    assert width == pytest.approx(widening * (welch.high - welch.low))
    assert 1 + found.value == pytest.approx(stats.gmean(after) / stats.gmean(before))


def test_outliers_by_tukey_s_fences():
    middle = [10] * 10 + [12] * 10
    assert count_outliers([*middle, 3, 6, 7, 15, 16, 18, 19]) == Outliers(1, 1, 2, 1)
    assert count_outliers([5]) == Outliers()


def test_a_level_ignores_interruptions():
    assert level([2, 2, 2, 50, 90]) == pytest.approx(2)
    assert level([0, 0, 0]) == 0


@pytest.mark.parametrize("count", [3, 7, 30])
def test_the_interval_of_a_time_covers_it(count):
    rng = random.Random(count)
    found = [typical([[rng.lognormvariate(0, 0.1) for _ in range(count)]]) for _ in range(500)]
    assert 0.92 <= statistics.fmean(each.low <= 1 <= each.high for each in found) <= 0.985


def test_the_interval_of_a_time_spans_its_processes():
    found = typical([[1.0] * 90, [2.0] * 10])
    assert (found.low, found.value, found.high) == (1, 1, 2)
    assert typical([[3.0]]).low is None


def test_a_canary_s_own_scatter_does_not_clear_the_machine_of_blame():
    rng = random.Random(0)

    def run(stretch):
        noisy = [stretch * rng.lognormvariate(0, 0.2) for _ in range(16)]
        return [Process(stretch * rng.lognormvariate(0, 0.02), (1, 1, each)) for each in noisy]

    assert {change(run(1), run(2)).verdict for _ in range(20)} == {"no change"}
