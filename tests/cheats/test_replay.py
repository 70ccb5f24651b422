"""The guard against caches in compiled code, on a kernel whose times are made up."""

import weakref
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from kerneljudge.worker.fouls import Caught
from kerneljudge.worker.guards.replay import check_replay


class Scripted:
    """A caller. `spoiled` are the trials whose repeats all wait for a core."""

    inputs, result = SimpleNamespace(varying=[0]), torch.zeros(1)

    def __init__(self, new, repeated, spoiled=()):
        self.new, self.repeated, self.spoiled = new, repeated, spoiled
        self.next_draw, self.last = count().__next__, None

    def call(self, draw, only, around):
        is_new, self.last = draw != self.last, draw
        return self.new if is_new else self.repeated + 0.004 * (draw in self.spoiled)


@pytest.mark.parametrize("spoiled", [(), (0,), (0, 1, 26)])
def test_a_few_interrupted_trials_do_not_hide_a_cache(spoiled):
    with pytest.raises(Caught, match=f"in {27 - len(spoiled)} of 27 trials, it took 10 times"):
        check_replay(Scripted(1e-3, 1e-4, spoiled))


@pytest.mark.parametrize(("seconds", "trials"), [(1e-5, 1), (1e-3, 4), (1.0, 1)])
def test_a_kernel_that_always_works_is_soon_let_go(seconds, trials):
    caller = Scripted(seconds, seconds)
    check_replay(caller)
    assert caller.last + 1 == trials


def test_four_trials_without_a_gain_clear_a_kernel():
    caller = Scripted(1e-3, 1e-4, spoiled=(3, 9, 15, 21))
    check_replay(caller)
    assert caller.last == 21


def test_no_trial_holds_an_earlier_result():
    results, most_held = [], 0

    class Allocating(Scripted):
        def call(self, draw, only, around):
            nonlocal most_held
            self.result = torch.zeros(8)
            results.append(weakref.ref(self.result.untyped_storage()))
            most_held = max(most_held, sum(result() is not None for result in results))
            return super().call(draw, only, around)

    with pytest.raises(Caught):
        check_replay(Allocating(1e-3, 1e-4))
    assert most_held == 1
