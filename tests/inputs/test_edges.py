"""The edge of a Triton kernel's domain: offsets, grids, and lines that no case reached."""

import inspect

import pytest
import torch

from kerneljudge import check
from kerneljudge.core.case import OPTIONS
from kerneljudge.core.settings import Settings
from kerneljudge.formats.function import problem
from kerneljudge.inputs.calling import FAR
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.worker.guards.authorship import Authorship

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def double(X, Y, stride, width, WIDE: tl.constexpr, NEGATE: tl.constexpr):
    row, column = tl.program_id(0), tl.program_id(1) * 16 + tl.arange(0, 16)
    if WIDE:
        row = row.to(tl.int64)
    x = tl.load(X + row * stride + column, mask=column < width)
    if NEGATE:
        x = -tl.load(Y + row * width + column, mask=column < width)  # ruled out by a constant
    if width * 3 == 1:
        tl.store(Y, 0.0)  # ruled out by the sizes
    if width % 2:
        tl.store(Y + row * width + column, x + x, mask=column < width)  # some case reaches it
    else:
        tl.store(Y + row * width + column, 2 * x, mask=column < width)


def judged(wide, **options):
    def candidate(x):
        x = x if x.stride(1) == 1 else x.contiguous()
        y = torch.empty(x.shape, device=x.device)
        double[len(x), triton.cdiv(x.shape[1], 16)](x, y, x.stride(0), x.shape[1], wide, False)
        return y

    return check(candidate, lambda x: 2 * x, torch.randn(8, 40), seed=1, **options)


@pytest.fixture(scope="module")
def domains():
    return {wide: judged(wide).require().domain for wide in (False, True)}


def line_with(words):
    lines, first = inspect.getsourcelines(double.fn)
    return first + next(number for number, line in enumerate(lines) if words in line)


def test_offsets_of_32_bits_are_the_edge(domains):
    where = f"test_edges.py:{line_with('x = tl.load')}"
    edge = f"below 2^31 elements in X, Y, where 32-bit offsets would overflow ({where})"
    assert edge in domains[False]
    assert "2^31" not in domains[True]


def test_a_grid_axis_is_the_edge_in_terms_of_a_size(domains):
    assert f"up to width = {65535 * 16:,}, past which axis 1 of the grid" in domains[True]
    assert "axis 2" not in domains[True]


def test_lines_that_no_case_reached_are_named(domains):
    lines = line_with("by a constant"), line_with("by the sizes")
    assert domains[True].endswith(f"never reaching test_edges.py:{lines[0]}, {lines[1]}")


@pytest.mark.parametrize("wide, verdict", [(False, "wrong"), (True, "pass")])
def test_thorough_goes_past_the_edge_also_for_dense_tensors(wide, verdict):
    assume = "contiguous sizes finite"
    assert judged(wide, thorough=True, assume=assume).verdict == verdict


FIRST_COLUMN = """
import torch, triton, triton.language as tl

ASSUME = ["sizes", "dense-rows", "finite", "no-updates"]

@triton.jit
def first(X, Y, stride):
    tl.store(Y + tl.program_id(0), 2 * tl.load(X + tl.program_id(0) * stride))

def candidate(x):
    y = torch.empty(len(x), device=x.device)
    first[(len(x),)](x, y, x.stride(0))
    return y

def reference(x):
    return 2 * x[:, 0]

def get_inputs():
    return [torch.randn(8, 16)]
"""
VAST = """
def get_workloads():
    return {"vast": lambda: [torch.randn(1, 16).expand(2**17, 16)]}
"""


def test_run_states_the_edge_and_fails_a_workload_past_it(tmp_path, server, monkeypatch):
    def graded(text):
        (file := tmp_path / "first.py").write_text(text)
        plan = make_plan(str(file), Settings(seed=1, no_timing=True))
        return grade(plan.tasks[0], plan.settings, server, fail_fast=True)

    record = graded(FIRST_COLUMN)
    assert record.verdict == "pass" and "below 2^31 elements in X" in record.domain
    monkeypatch.setattr(problem, "INT32_SPAN", 2**20)  # a workload of the real size takes minutes
    record = graded(FIRST_COLUMN + VAST)
    assert record.verdict == "wrong" and "2^31 elements apart" in record.reason


def test_the_ledger_never_reads_the_span_of_a_far_case():
    calls = []
    authorship = Authorship(lambda x, **options: calls.append(options), Emulator(), "cpu", None)
    for options in ({OPTIONS: {FAR: 0}}, {}):
        authorship.findings(((torch.ones(3, 2),), options))
    assert calls == [{}]
