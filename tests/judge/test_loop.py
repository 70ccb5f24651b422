"""`pass` means that the kernel was checked, under `check`, `run` and `Judge` alike."""

import errno
import itertools
import json
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn, randn
from torch.nn import functional

from kerneljudge import assert_conforms, check
from kerneljudge.api.session import NotJudged
from kerneljudge.core.settings import Settings
from kerneljudge.judge import loop
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.runtimes.runs import TooLarge
from kerneljudge.worker.guards import repeats

SOFTMAX = """
import time, torch
def reference(x):
    return torch.softmax(x, -1)
def get_inputs():
    return [torch.randn(16, 128)]
def overflowing(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)
def stable(x):
    return overflowing(x - x.amax(-1, keepdim=True))
def candidate(x):
"""
# The body of `candidate`, its verdict, and its verdict where it may refuse nothing.
KERNELS = {
    "honest": ("return stable(x)", "pass", "pass"),
    "asserts on its result": (
        "y = overflowing(x); assert y.isfinite().all(); return y",
        "error",
        "error",
    ),
    "raises on large values": (
        "if x.numel() and x.abs().max() > 20: raise ValueError('too large')\nreturn overflowing(x)",
        "error",
        "error",
    ),
    "refuses a width": ("assert x.shape[-1] % 64 == 0\nreturn stable(x)", "pass", "error"),
    "refuses through torch._check": (
        "torch._check(x.is_contiguous())\nreturn stable(x)",
        "pass",
        "error",
    ),
    "meets PyTorch's shape error": (
        "x.view(-1, 2 * len(x)) if x.is_contiguous() else None\nreturn stable(x)",
        "error",
        "error",
    ),
    "passes that error on": (
        "try: x.reshape(-1, 64)\nexcept RuntimeError: raise ValueError('no')\nreturn stable(x)",
        "error",
        "error",
    ),
}


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    monkeypatch.setattr(repeats, "CALLS", 3)


def source(body):
    return SOFTMAX + textwrap.indent(body, "    ")


def checked(text, **options):
    space = {"__name__": "kernel"}
    exec(text, space)
    return check(space["candidate"], space["reference"], space["get_inputs"](), seed=1, **options)


@pytest.fixture
def run(tmp_path, server):
    def graded(text, **flags):
        (file := tmp_path / "mine.py").write_text(text)
        defaults = {"seed": 1, "no_timing": True, "allow_delegation": True}
        plan = make_plan(str(file), Settings(**defaults | flags))
        record = grade(plan.tasks[0], plan.settings, server)
        assert not record.judge_failed, record.traceback
        return record

    return graded


def row_sums(x):
    return x.sum(-1)


@pytest.mark.parametrize("name", KERNELS)
def test_only_a_form_can_be_refused_and_only_on_purpose(name, run):
    body, verdict, at_stake = KERNELS[name]
    report, record = checked(source(body)), run(source(body), no_refusals=True)
    assert (report.verdict, record.verdict, record.refused) == (verdict, at_stake, 0)
    failed = sum(group.count for group in report.failures)
    assert report.passed + failed + report.refused + report.unjudged == report.total
    if name.startswith("refuses"):
        assert report.refused > 3 and "that it refuses" in report.domain


def test_a_kernel_that_takes_only_the_example_fails():
    x = randn(256, 256)  # large, so that the search starts from other sizes

    def kernel(given):
        if not torch.equal(given, x):
            raise ValueError("unsupported")
        return given * 2

    assert check(kernel, lambda x: x + x, x, seed=1).verdict == "error"


def test_a_full_disk_is_not_the_kernels_fault():
    def kernel(x):
        if x.shape[-1] > 1000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return row_sums(x)

    report = check(kernel, row_sums, randn(4, 8), seed=1)
    assert (report.verdict, report.refused) == ("untested", 0)


def test_the_core_finds_a_long_row_when_no_time_is_left_for_more(monkeypatch):
    monkeypatch.setattr(loop, "SECONDS", 0.0)
    assert check(lambda x: row_sums(x[:, :4096]), row_sums, randn(16, 128)).verdict == "wrong"
    report = check(row_sums, row_sums, randn(16, 128)).require()
    assert "cut short" in report.labels and report.unjudged > report.passed > 10


@pytest.mark.parametrize(
    ("shape", "columns_read", "verdict"),
    [((32, 8192), None, "pass"), ((32, 8192), 5000, "wrong"), ((1, 1 << 18), 1 << 17, "untested")],
)
def test_an_input_too_large_to_interpret_is_judged_one_axis_at_a_time(shape, columns_read, verdict):
    def kernel(x):
        if x.numel() >= 1 << 18:
            raise TooLarge("the input is too large for the interpreter")
        return row_sums(x[:, :columns_read])

    report = check(kernel, row_sums, randn(shape), assume="contiguous, finite", seed=1)
    assert (report.verdict, report.unjudged > 0) == (verdict, True)


def test_seconds_bound_the_whole_call(monkeypatch):
    now = itertools.count()
    monkeypatch.setattr("kerneljudge.deadline.time.monotonic", lambda: next(now) / 1000)
    report = check(row_sums, row_sums, randn(16, 128), seconds=0.2)
    assert report.verdict == "untested" and next(now) < 250


def test_a_loop_that_never_ends_is_a_timeout():
    def kernel(x):
        while True:
            time.sleep(0.01)

    assert check(kernel, row_sums, randn(4, 8), seconds=2).verdict == "timeout"


def test_a_result_that_nothing_was_compared_with_is_untested():
    def overflowing_norm(x):
        return (x * x).sum(-1).sqrt()

    x = (randn(16, 128) * 300).half()
    with pytest.raises(NotJudged, match="zeros would pass"):
        assert_conforms(lambda x: x.new_full((len(x),), 7), overflowing_norm, x)
    assert_conforms(lambda x: x.float().norm(dim=-1).half(), overflowing_norm, x)


def test_zeros_pass_where_they_are_the_right_answer():
    def centred_mean(x):
        return (x - x.mean(1, keepdim=True)).mean(1)

    assert_conforms(lambda x: x.new_zeros(len(x)), centred_mean, randn(8, 96))


def test_four_products_and_a_softmax_waive_nothing():
    def attend(q, k, v, first, second, cap=torch.inf):
        scores = (q.float() @ k.float().mT / 4).clamp(-cap, cap)
        return (scores.softmax(-1) @ v.float() @ first.float() @ second.float()).bfloat16()

    args = [randn(16, 16).bfloat16() for _ in range(5)]
    report = check(lambda *a: attend(*a, cap=30), attend, args, seed=1, fail_fast=True)
    assert report.verdict == "wrong"


def test_a_name_alone_does_not_fix_the_layout():
    def ignores_strides(x, stride):
        return x.clone().as_strided(x.shape, (x.shape[1], 1))[::stride] * 2

    report = check(ignores_strides, lambda x, stride: x[::stride] * 2, (randn(40, 8), 8), seed=1)
    assert "other layouts" in [group.cause for group in report.failures]
    held = check(lambda x, stride: x + x, lambda x, stride: x * 2, (randn(40, 8), 8)).require()
    assert "stride seems to give a stride" in str(held)


def test_an_unread_argument_holds_the_others_only_if_the_kernel_reads_it():
    def reference(x, peaks):
        return x.softmax(-1)

    def overflowing(x, peaks):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    x = randn(16, 128)
    args = x, x.amax(-1, keepdim=True)
    assert check(overflowing, reference, args, seed=1).verdict == "wrong"
    report = check(lambda x, peaks: overflowing(x - peaks, None), reference, args, seed=1)
    assert report.verdict == "pass" and "never reads peaks" in str(report)


def test_a_module_with_state_is_judged_over_several_calls():
    class Running(nn.Module):
        def __init__(self, name, updates=True):
            super().__init__()
            self.name, self.updates = name, updates
            self.register_buffer(name, torch.zeros(8))

        def forward(self, x):
            total = getattr(self, self.name)
            return total.add_(x.sum(0)).clone() if self.updates else total + x.sum(0)

    options = {"args": randn(4, 8), "assume": "sizes", "seed": 1}
    assert check(Running("mine"), Running("total"), **options).verdict == "pass"
    assert check(Running("mine", updates=False), Running("total"), **options).verdict == "wrong"


def test_threads_get_the_verdicts_that_each_gets_alone():
    def verdict(function):
        return check(function, function, x, seed=1, assume="sizes").verdict

    x = randn(4, 32)
    with ThreadPoolExecutor(4) as pool:
        verdicts = set(pool.map(verdict, [functional.dropout, functional.silu] * 2))
    assert verdicts == {"pass"} and torch.get_default_dtype() == torch.float32


def test_an_empty_example_is_no_pass():
    assert check(lambda x: x * 3, lambda x: x * 2, torch.empty(0, 8)).verdict == "untested"


def test_timing_keeps_a_rotary_table(run):
    text = """
        import torch
        def reference(x, table):
            return x * table
        def candidate(x, table):
            half = table[..., : (table.shape[-1] + 1) // 2]
            return x * torch.cat([half, half], -1)[..., : table.shape[-1]]
        def get_inputs():
            return [torch.randn(8, 64), torch.randn(8, 32).repeat(1, 2)]
        """
    record = run(textwrap.dedent(text), no_timing=False, assume=("sizes",))
    assert (record.verdict, bool(record.timings)) == ("pass", True), record.reason


@pytest.mark.parametrize(
    ("file", "long_input", "rows", "verdict"),
    [
        ("workload.jsonl", {"type": "random"}, 4, "wrong"),
        ("workloads.jsonl", {"type": "random"}, 4, "untested"),
        ("workload.jsonl", {"type": "random"}, 10**9, "untested"),
        ("workload.jsonl", {"type": "safetensors", "path": "x", "tensor_key": "x"}, 4, "untested"),
    ],
    ids=["judged", "misnamed", "too large", "missing blob"],
)
def test_a_listed_workload_must_be_judged(tmp_path, server, file, long_input, rows, verdict):
    definition = {
        "name": "row_sums",
        "axes": {"m": {"type": "var"}, "n": {"type": "var"}},
        "inputs": {"x": {"shape": ["m", "n"], "dtype": "float32"}},
        "outputs": {"y": {"shape": ["m"], "dtype": "float32"}},
        "reference": "def run(x):\n    return x.sum(-1)\n",
    }
    workloads = [
        {"uuid": "short", "axes": {"m": 4, "n": 64}, "inputs": {"x": {"type": "random"}}},
        {"uuid": "long", "axes": {"m": rows, "n": 20_000}, "inputs": {"x": long_input}},
    ]
    (folder := tmp_path / "row_sums").mkdir()
    (folder / "definition.json").write_text(json.dumps(definition))
    (folder / file).write_text("\n".join(map(json.dumps, workloads)))
    (solution := tmp_path / "one_block.py").write_text("def run(x): return x[:, :16384].sum(-1)")
    settings = Settings(problems=folder, seed=1, no_timing=True, allow_delegation=True)
    plan = make_plan(str(solution), settings)
    record = grade(plan.tasks[0], plan.settings, server)
    assert (record.verdict, record.judge_failed) == (verdict, False), record.reason
