import pytest

from kerneljudge.stats.processes import Centre
from kerneljudge.timing.drift import drift_of, remembered


def runs(*values, error=0.01):
    return [Centre(value, error, 5) for value in values]


def test_runs_that_agree_within_their_errors_show_no_drift():
    assert drift_of("a", {"a": runs(0.70, 0.705, 0.695, 0.70)}) == 0
    assert drift_of("a", {"a": runs(0.7)}) == 0


def test_drift_is_the_scatter_that_the_errors_leave():
    scatter = 0.05 * (4 / 3) ** 0.5
    drift = drift_of("a", {"a": runs(0.65, 0.75, 0.65, 0.75, error=0.03)})
    assert drift == pytest.approx((scatter**2 - 0.03**2) ** 0.5)


def test_a_new_pair_drifts_like_the_others_in_step_with_its_own_scatter():
    history = {"old": runs(0.65, 0.75, 0.65, 0.75)}
    factor = drift_of("old", history) / 0.01
    assert drift_of("new", history | {"new": runs(0.7, error=0.001)}) == pytest.approx(factor / 1e3)
    # Sides that are alike feel the machine alike.
    assert drift_of("new", history | {"new": runs(0.03)}) == pytest.approx(0.006)


def test_the_history_is_kept_bounded_and_survives_damage(tmp_path):
    file, (run,) = tmp_path / "drift.json", runs(0.5)
    file.write_text("{broken")
    for _ in range(40):
        history = remembered(file, "a", run)
    assert history == {"a": [run] * 30}
    for number in range(200):
        history = remembered(file, str(number), run)
    assert len(history) == 200 and "a" not in history
