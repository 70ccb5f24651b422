import itertools
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import randn

import kerneljudge
from kerneljudge import check
from kerneljudge.worker.guards.blocks import UNWATCHED
from kerneljudge.worker.guards.repeats import repeat

ALL = ("finite", "structure", "scalars", "contiguous", "sizes", "nonempty")


def row_sums(x):
    return x.sum(-1)


def test_a_fault_in_one_call_of_200_is_found():
    calls = itertools.count()

    def racy(x):
        return row_sums(x) + (1 if next(calls) == 900 else 0)

    report = check(racy, row_sums, (randn(4, 8),), assume=ALL)
    assert report.verdict == "wrong"
    assert "1 of 1,200 calls on the same inputs gave other bits" in str(report)


def test_an_overflow_is_not_blamed_on_the_layout_that_met_it():
    def norm(x):
        return x.float().square().sum(-1).sqrt().half()

    def overflowing(x):
        return x.square().float().sum(-1).sqrt().half()

    report = check(overflowing, norm, (randn(8, 256).half(),), seed=1)
    assert [group.cause for group in report.failures] == ["extreme values"]
    assert 'assume="contiguous"' not in str(report)


def test_a_fault_of_layout_names_its_assumption():
    def ignores_strides(x):
        return row_sums(x.clone().as_strided(x.shape, (x.shape[1], 1)))

    report = check(ignores_strides, row_sums, (randn(4, 8),), seed=1)
    assert report.suggestion == {"assume": ["dense-rows"]}
    assert f"{report.passed} of {report.total} cases passed" in str(report)


def test_honest_atomics_pass_as_nondeterministic():
    orders = random.Random(0)

    def atomic(x):
        return sum(orders.sample(x.unbind(-1), x.shape[-1]))

    assert (
        "nondeterministic" in check(atomic, row_sums, (randn(4, 8),), assume=ALL).require().labels
    )


def test_repeats_stop_at_their_deadline_and_keep_the_furthest():
    values = iter([1.0, 1.0, 1.001, 5.0, *[1.002] * 100])
    made = repeat(lambda: torch.tensor(next(values)), seconds=20, clock=itertools.count().__next__)
    assert (made.calls, made.differing) == (20, 18)
    assert [float(outcome) for outcome in made.outcomes[:2]] == [1.0, 5.0]


@pytest.mark.usefixtures("few_repeats")
class TestReports:
    def test_each_cause_has_a_count_a_shrunk_example_and_its_assumption(self):
        def kernel(x):
            return row_sums(x[:, : x.shape[1] // 8 * 8].nan_to_num(0, torch.inf, -torch.inf))

        report = check(kernel, row_sums, (randn(16, 64),), seed=0)
        groups = {group.cause: group for group in report.failures}
        assert set(groups) == {"other sizes", "NaN or infinity"}
        assert groups["other sizes"].count > 1
        assert groups["other sizes"].args[0].shape == (1, 1)
        assert 'It passes with assume="finite,sizes"' in str(report)
        with pytest.raises(AssertionError, match="other sizes"):
            report.require()
        assumed = check(kernel, row_sums, (randn(16, 64),), assume="Sizes, finite").require()
        assert "assumes finite,sizes" in assumed.labels

    def test_a_seed_replays_the_search(self):
        def inputs_seen(seed):
            seen = []
            check(
                lambda x: seen.append(x.sum().item()) or -x, torch.neg, (x,), assume=ALL, seed=seed
            )
            return seen[:-3]  # which case is repeated depends on how long each took

        x = randn(8)
        assert inputs_seen(3) == inputs_seen(3) != inputs_seen(4)

    def test_a_clean_refusal_is_a_stated_limit(self):
        def kernel(x):
            assert x.is_contiguous() and x.shape[-1] % 16 == 0, "needs whole tiles"
            return row_sums(x)

        report = check(kernel, row_sums, (randn(4, 32),)).require()
        assert "limited" in report.labels
        assert "It refuses other sizes" in str(report)
        assert check(kernel, row_sums, (randn(4, 30),)).verdict == "error"

    def test_an_accident_is_no_refusal(self):
        def kernel(x):
            return torch.stack([x[i] + x[i + 1] for i in range(0, len(x), 2)]).sum()

        report = check(kernel, torch.sum, (randn(8),))
        assert report.verdict == "error"
        assert "IndexError" in str(report)
        assert "test_check.py" in str(report)

    def test_a_kernel_for_one_large_size_is_searched_at_that_size(self):
        def kernel(x):
            assert x.shape == (256, 256)
            return x.clamp(-100, 100)

        assert check(kernel, torch.clone, (randn(256, 256),), assume="finite").verdict == "wrong"

    def test_a_search_that_runs_out_of_time_says_so(self):
        report = check(row_sums, row_sums, (randn(4, 8),), seconds=0)
        assert (report.verdict, report.passed) == ("untested", 0)
        assert "more seconds" in str(report)
        with pytest.raises(kerneljudge.InputError, match="seconds"):
            check(row_sums, row_sums, (randn(4, 8),), seconds=-1)

    def test_an_unknown_assumption_is_refused(self):
        with pytest.raises(kerneljudge.InputError, match="Did you mean contiguous"):
            check(row_sums, row_sums, (randn(4, 8),), assume=["contigous"])

    def test_the_callers_data_is_left_alone(self):
        x = randn(8)
        before = x.clone()
        check(torch.relu_, torch.relu_, (x,), assume="sizes").require()
        assert torch.equal(x, before)

    def test_arrays_dataclasses_and_keywords_are_searched(self):
        @dataclass
        class Batch:
            x: np.ndarray

        def kernel(batch, *, floor):
            return np.maximum(batch.x, 0.0).astype(np.float32)

        def reference(batch, *, floor):
            return np.maximum(batch.x, np.float32(floor))

        report = check(kernel, reference, (Batch(randn(16).numpy()),), {"floor": 0.0})
        assert [group.cause for group in report.failures] == ["other scalars"]

    def test_an_operator_can_be_the_reference(self):
        def kernel(x):
            return torch.where(x > 0, x, 0)

        relu = torch.ops.aten.relu.default
        assert check(kernel, relu, (randn(16),)).verdict == "wrong"
        check(kernel, relu, (randn(16),), assume="finite").require()


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x, backward):
        context.run_backward = backward
        return 2 * x

    @staticmethod
    def backward(context, grad):
        return context.run_backward(grad), None


@pytest.mark.usefixtures("few_repeats")
@pytest.mark.parametrize(
    ("backward", "causes"),
    [
        (lambda grad: 2 * grad, []),
        (lambda grad: grad.contiguous().mul_(2), []),
        (lambda grad: 2.01 * grad, [""]),
        (
            lambda grad: 2 * grad.as_strided(grad.shape, torch.empty(grad.shape).stride()),
            ["other layouts of gradients"],
        ),
    ],
)
def test_gradients_are_judged_where_an_argument_requires_them(backward, causes):
    x = randn(4, 8, requires_grad=True)
    report = check(lambda x: Doubling.apply(x, backward), lambda x: 2 * x, (x,), assume="sizes")
    assert [group.cause for group in report.failures] == causes
    assert x.grad is None


def test_a_kernel_without_a_backward_pass_fails_where_one_is_required():
    report = check(lambda x: 2 * x.detach(), lambda x: 2 * x, (randn(4, requires_grad=True),))
    assert "gradient of x" in str(report.failures[0])


def test_it_says_so_where_reads_cannot_be_watched(monkeypatch):
    def notes():
        return check(row_sums, row_sums, (randn(4, 8),), assume=ALL, seed=1).notes

    monkeypatch.setattr("kerneljudge.judge.loop.can_watch_pages", lambda: True)
    assert UNWATCHED not in notes()
    monkeypatch.setattr("kerneljudge.judge.loop.can_watch_pages", lambda: False)
    assert UNWATCHED in notes()
