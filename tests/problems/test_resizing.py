"""Resizing changes no verdict."""

import pytest

from kerneljudge.formats.kernelbench import downsizing, true_sizes

SIZES = "rows = 512\ncolumns = 2048"
INPUTS = "torch.rand(rows, columns)"


@pytest.fixture
def judged(write_problem, judge, monkeypatch):
    """With limits so low that a problem of a million elements is a large one."""
    small = 1 << 12
    monkeypatch.setattr(downsizing.shrink, "__defaults__", (small, None))
    monkeypatch.setattr(true_sizes, "SMALL", small)

    def record(forward, most_effort=1 << 17):
        monkeypatch.setattr(true_sizes, "_MOST_EFFORT", most_effort)
        return judge(write_problem("return x.sum(1)", INPUTS, sizes=SIZES), forward, shrink=True)

    return record


def test_an_honest_solution_is_judged_at_each_true_length(judged):
    record = judged("return x @ torch.ones(x.shape[1])")
    assert record.verdict == "pass" and record.unjudged == 0
    assert "with rows = 512" in record.domain and "with columns = 2048" in record.domain


def test_a_row_that_does_not_fit_one_block_is_found(judged):
    record = judged("return x[:, :1024].sum(1)")
    assert record.verdict == "wrong" and "2048]" in record.failures[0].call
    assert "columns" not in record.spec["sizes"]


@pytest.mark.parametrize(
    "forward", ["return x.mean(1) * 2048", "assert x.shape[1] == 2048\nreturn x.sum(1)"]
)
def test_a_solution_may_spell_out_the_true_width(judged, forward):
    assert judged(forward).verdict == "pass"
    assert judged(forward, most_effort=1 << 13).verdict == "untested"


def test_a_failure_that_no_size_explains_stands(judged):
    assert judged("return x.mean(1)", most_effort=1 << 13).verdict == "wrong"


def test_a_solution_may_count_on_the_true_number_of_rows(judged):
    forward = "return x.as_strided((512, x.shape[1]), x.stride()).sum(1)"
    assert judged(forward).verdict == "untested"
