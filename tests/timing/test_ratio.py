import math
import random

import pytest

from kerneljudge.timing.ratio import mean_speedup, paired_speedup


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


def test_six_rounds_give_an_interval_but_no_verdict():
    assert paired_speedup([2.0] * 6, [1.0] * 6).verdict == "cannot tell"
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
    case = (noisy(rng, 1), noisy(rng, 1))
    one, four = mean_speedup([case]), mean_speedup([case] * 4)
    assert math.log(four.high / four.low) == pytest.approx(math.log(one.high / one.low) / 2)
