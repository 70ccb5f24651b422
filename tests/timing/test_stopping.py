import pytest

from kerneljudge.timing.stopping import NarrowRatio


def steady(rounds):
    return [[1.0] * rounds, [2.0] * rounds]


def noisy(rounds):
    return [[1.0] * rounds, [1 + 0.1 * (index % 2) for index in range(rounds)]]


def test_spent_time_stops_it_but_never_before_a_verdict_is_possible():
    stop = NarrowRatio(max_seconds=1)
    assert not stop(noisy(8), 100)
    assert stop(noisy(9), 1)
    assert not stop(noisy(9), 0.99)


def test_it_looks_only_when_the_rounds_have_doubled():
    assert [n for n in range(1, 200) if NarrowRatio()(steady(n), 0)] == [32, 64, 128]


@pytest.mark.parametrize(("half_width", "stops"), [(0.04, False), (0.05, True)])
def test_it_stops_on_the_width_of_the_interval(half_width, stops):
    assert NarrowRatio(half_width=half_width)(noisy(64), 0) is stops
