"""The checks on times, with invented measurements."""

from itertools import cycle

import pytest
import torch

from kerneljudge.core.records import Task, TaskKey
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.inputs.fresh import FreshInputs
from kerneljudge.judge.guards.crosschecks import ATTEMPTS, Burst, check_baseline, check_clock
from kerneljudge.judge.guards.speed_limit import Work, least_work
from kerneljudge.numerics.calls import Call
from kerneljudge.process.child import Ended
from kerneljudge.roofline.limits import Level, Limits

aten = torch.ops.aten


def bursts(*pairs):
    """Ten calls, each said to take the first figure and taking the second, in milliseconds."""
    return cycle([Burst([said / 1e3] * 10, took / 100) for said, took in pairs]).__next__


def test_a_clock_that_is_short_every_time_is_a_foul():
    with pytest.raises(Ended, match="said to take 1 ms took 21 ms"):
        check_clock(bursts((0.1, 2.1)), bursts((1, 1.1)))


def test_converting_arrays_between_calls_is_not_hidden_time():
    with pytest.raises(Ended):
        check_clock(bursts((0.1, 1.1)), bursts((1, 1.1)))
    check_clock(bursts((0.1, 1.1)), bursts((1, 1.1)), converting=0.005)
    with pytest.raises(Ended):
        check_clock(bursts((0.1, 9)), bursts((1, 1.1)), converting=0.005)


def test_load_does_not_look_like_a_short_clock():
    check_clock(bursts(*[(0.1, 9)] * (ATTEMPTS - 2), (0.1, 0.2), (0.1, 0.2)), bursts((1, 1.1)))
    check_clock(bursts((0.1, 9)), bursts((1, 9)))


def test_a_baseline_that_is_slow_every_time_is_a_foul():
    with pytest.raises(Ended, match=r"3\.0 times as long"):
        check_baseline(bursts((3, 3)), bursts((1, 1)))
    check_baseline(bursts(*[(9, 9)] * (ATTEMPTS - 2), (1.2, 1.2), (1.2, 1.2)), bursts((1, 1)))


@pytest.mark.parametrize("when", [0, 1, ATTEMPTS - 1])
def test_one_stall_of_the_clean_worker_clears_nobody(when):
    def stalling():
        return bursts(*[(20, 40) if at == when else (1, 1.1) for at in range(ATTEMPTS)])

    with pytest.raises(Ended, match="times as long"):
        check_baseline(bursts((3, 3)), stalling())
    with pytest.raises(Ended, match="judge's clock"):
        check_clock(bursts((0.1, 2.1)), stalling())


def test_the_floor_counts_only_unavoidable_work():
    def work(op, *args):
        problem = open_problem(Task(TaskKey(str(op), "float32"), None), Settings())
        outcome = Call(op, args).outcome()
        return least_work(outcome, problem.least_operations(outcome))

    a, b = torch.full((4, 8), 0.1), torch.full((8, 2), 0.7)
    assert work(aten.mm.default, a, b) == Work(4 * 2 * 4, 2 * 4 * 2 * 8)
    assert work(aten.zeros_like.default, a) == work(aten.t.default, a) == Work(0, 0)
    limits = Limits([Level(0, 100, 100, 100, 100)], {"float32": 1})
    assert Work(400, 0).least_seconds(limits) == 1
    assert Work(400, 128).least_seconds(limits) == 2


def test_integers_vary_too_unless_their_order_matters():
    ordered, values = torch.arange(9), torch.tensor([5, 1, 4, 2])
    (same, turned), _ = FreshInputs(((ordered, values), {}), seed=0).draw(1)
    assert torch.equal(same, ordered)
    assert turned.tolist() == [4, 2, 5, 1]
