import math
import random

import pytest

from kerneljudge.stats.change import paired_change
from kerneljudge.timing.ratio import mean_speedup, paired_speedup, process_speedup
from kerneljudge.timing.replicates import Visit, speedup_of


def noisy(rng, seconds, rounds=40):
    return [seconds * rng.lognormvariate(0, 0.05) for _ in range(rounds)]


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [(0.5, "faster"), (2.0, "slower"), (1.0, "cannot tell"), (0.997, "cannot tell")],
)
def test_verdicts(candidate, verdict):
    found = paired_speedup([1.0] * 9, [candidate] * 9)
    assert found.verdict == verdict
    assert [found.low, found.value, found.high] == pytest.approx([1 / candidate] * 3)


def test_pairing_cancels_what_a_round_does_to_both_sides():
    machine = [1, 9, 2, 30, 1, 4, 1, 7, 2]
    found = paired_speedup([1.1 * slow for slow in machine], machine)
    assert [found.low, found.high] == pytest.approx([1.1, 1.1])


def test_swapping_the_sides_inverts_the_ratio():
    rng = random.Random(0)
    a, b = noisy(rng, 1.3), noisy(rng, 1.0)
    there, back = paired_speedup(a, b), paired_speedup(b, a)
    assert [there.low, there.value] == pytest.approx([1 / back.high, 1 / back.value])


def test_six_rounds_are_the_fewest():
    assert paired_speedup([2.0] * 6, [1.0] * 6).low == pytest.approx(2)
    with pytest.raises(ValueError, match="too few rounds"):
        paired_speedup([2.0] * 5, [1.0] * 5)


def test_a_sample_of_zero_seconds_gives_a_finite_ratio():
    assert math.isfinite(paired_speedup([1e-6] * 9, [0.0] * 9).high)


def test_equal_sides_are_covered_and_rarely_judged():
    rng = random.Random(1)
    found = [paired_speedup(noisy(rng, 1), noisy(rng, 1)) for _ in range(1000)]
    assert 930 <= sum(each.low <= 1 <= each.high for each in found) <= 985
    assert sum(each.verdict != "cannot tell" for each in found) <= 5


def test_cases_combine_as_a_geometric_mean_with_a_narrower_interval():
    assert mean_speedup([([8.0] * 9, [1.0] * 9), ([1.0] * 9, [2.0] * 9)]).value == pytest.approx(2)
    rng = random.Random(2)

    def width(cases):
        found = mean_speedup([(noisy(rng, 1), noisy(rng, 1)) for _ in range(cases)])
        return math.log(found.high / found.low)

    one, four = (sum(width(cases) for _ in range(100)) for cases in (1, 4))
    assert four == pytest.approx(one / 2, rel=0.1)


def test_the_same_processes_get_one_interval_and_verdict_from_every_command():
    rng, verdicts = random.Random(3), set()
    for _ in range(200):
        size, scatter = rng.choice([-0.3, -0.03, 0, 0.03, 0.3]), rng.choice([0.002, 0.02])
        logs = [rng.gauss(size, scatter) for _ in range(8)]
        change, speedup = paired_change(logs), process_speedup([-log for log in logs])
        assert [1 + change.low, 1 + change.high] == pytest.approx(
            [1 / speedup.high, 1 / speedup.low]
        )
        visits = [[Visit((0, 0), ([1.0] * 3, [math.exp(log)] * 3))] for log in logs]
        assert speedup_of(visits).verdict == speedup.verdict
        verdicts.add((change.verdict, speedup.verdict))
    # A change between the two commands' thresholds is all that they word differently.
    verdicts = {pair for pair in verdicts if pair[0] != "within noise"}
    assert verdicts == {
        ("regressed", "slower"),
        ("improved", "faster"),
        ("no change", "cannot tell"),
    }


@pytest.mark.parametrize("count", [3, 6, 16])
def test_equal_processes_are_covered_and_rarely_judged(count):
    rng = random.Random(count)
    found = [process_speedup([rng.gauss(0, 0.03) for _ in range(count)]) for _ in range(1000)]
    assert sum(each.low <= 1 <= each.high for each in found) >= 940
    assert sum(each.verdict != "cannot tell" for each in found) <= 5
