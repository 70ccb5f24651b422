import math
from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

from kerneljudge.stats import geomean, means
from kerneljudge.stats.estimate import MIN_VALUES, Estimate
from kerneljudge.stats.means import arithmetic_mean, ratio_of_means, weighted_geomean
from kerneljudge.stats.repeats import bootstrap_median, log_density, rate, spread
from kerneljudge.stats.scaling import efficiency
from kerneljudge.stats.significance import adjusted, sign_flip

VALUES = np.random.default_rng(1).lognormal(0, 1, 300).tolist()


def test_sign_flip_is_the_share_of_all_sign_patterns_as_extreme():
    differences = [0.9, -0.3, 1.4, 0.2, 0.7, -0.5, 2.1, 0.05]
    sums = [abs(np.dot(signs, differences)) for signs in product((1, -1), repeat=8)]
    assert sign_flip(differences) == pytest.approx(
        np.mean(np.array(sums) >= sum(differences) - 1e-9)
    )


def test_sign_flip_is_exact_up_to_16_pairs_and_seeded_beyond():
    assert sign_flip(VALUES[:16]) == pytest.approx(2 / 2**16)
    assert sign_flip(VALUES[:17]) == pytest.approx(2 / 10_000, abs=3e-4)
    logs = np.log(VALUES[:40]).tolist()
    assert sign_flip(logs) == sign_flip(logs[::-1])
    assert sign_flip([0.0] * 8) == 1


@pytest.mark.parametrize("estimate", [geomean, arithmetic_mean, bootstrap_median])
def test_intervals_start_at_six_values(estimate):
    assert MIN_VALUES == 6
    assert estimate(VALUES[:5]).low is None and sign_flip(VALUES[:5]) is None
    six = estimate(VALUES[:6])
    assert six.low < six.value < six.high
    assert six == estimate(VALUES[5::-1])
    assert vars(estimate([2.0] * 6)) == pytest.approx(vars(Estimate(2, 2, 2)))


def test_benjamini_hochberg_skips_tests_not_made():
    assert adjusted([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.04, 0.04])
    assert adjusted([None]) == [None]


def test_a_change_of_cost_is_a_ratio_of_means_resampled_in_pairs():
    assert ratio_of_means([1, 100], [10, 50]).value == pytest.approx(101 / 60)
    doubled = ratio_of_means([2 * value for value in VALUES[:20]], VALUES[:20])
    assert (doubled.low, doubled.high) == pytest.approx((2, 2))


def test_the_closed_form_agrees_with_resampling(monkeypatch):
    resampled = arithmetic_mean(VALUES)
    monkeypatch.setattr(means, "MAX_RESAMPLED", 10)
    closed, width = arithmetic_mean(VALUES), resampled.high - resampled.low
    assert closed != resampled
    assert (closed.low, closed.high) == pytest.approx(
        (resampled.low, resampled.high), abs=width / 25
    )


def test_weights_count_as_repeats():
    assert weighted_geomean([2, 16], [2, 1]).value == pytest.approx(4)


def test_clopper_pearson_ends_solve_the_binomial_tails():
    estimate = rate(3, 10)
    assert binom.sf(2, 10, estimate.low) == pytest.approx(0.025)
    assert binom.cdf(3, 10, estimate.high) == pytest.approx(0.025)
    assert rate(0, 5).low == 0


def test_spread_of_repeats():
    found = spread(list(range(1, 10)))
    assert (found.least, found.q1, found.q3, found.most) == (1, 3, 7, 9)
    assert found.median == Estimate(5, 2, 8)


def test_density_is_over_the_logarithm():
    values, heights = zip(*log_density([0.1, 1, 1, 10]), strict=True)
    assert heights == pytest.approx(heights[::-1])
    assert math.prod(values) == pytest.approx(1)
    assert log_density([3, 3]) == []


def test_scaling_efficiency():
    assert efficiency(8, 2.5, 4) == pytest.approx(0.8)
    assert efficiency(8, 10, 4, "weak") == pytest.approx(0.8)
    assert efficiency(8, 10, 4, "weak", work_ratio=2) == pytest.approx(0.4)
