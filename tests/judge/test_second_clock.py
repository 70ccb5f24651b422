"""The checks on times, with invented measurements."""

from itertools import cycle

import pytest
import torch

from kerneljudge.core.records import Task, TaskKey
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.inputs.fresh import FreshInputs
from kerneljudge.judge.guards.speed_limit import Work, least_work
from kerneljudge.judge.speed.second_clock import ATTEMPTS, short_clock
from kerneljudge.numerics.calls import Call
from kerneljudge.roofline.limits import Level, Limits

aten = torch.ops.aten


def turns(*pairs):
    """Ten calls, each said to take the first figure and taking the second, in milliseconds."""
    return cycle([([said / 1e3] * 10, took / 100) for said, took in pairs]).__next__


def test_a_clock_that_is_short_every_time_is_found():
    assert "said to take 1 ms took 21 ms" in short_clock(turns((0.1, 2.1)), turns((1, 1.1)))


def test_converting_arrays_between_calls_is_not_hidden_time():
    assert short_clock(turns((0.1, 1.1)), turns((1, 1.1)))
    assert not short_clock(turns((0.1, 1.1)), turns((1, 1.1)), converting=0.005)
    assert short_clock(turns((0.1, 9)), turns((1, 1.1)), converting=0.005)


def test_load_does_not_look_like_a_short_clock():
    loaded = turns(*[(0.1, 9)] * (ATTEMPTS - 2), (0.1, 0.2), (0.1, 0.2))
    assert not short_clock(loaded, turns((1, 1.1)))
    assert not short_clock(turns((0.1, 9)), turns((1, 9)))


@pytest.mark.parametrize("when", [0, 1, ATTEMPTS - 1])
def test_one_stall_of_the_baseline_clears_nobody(when):
    stalling = turns(*[(20, 40) if at == when else (1, 1.1) for at in range(ATTEMPTS)])
    assert short_clock(turns((0.1, 2.1)), stalling)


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
