"""The edge of a Triton kernel's domain: offsets, grids, and lines that no case reached."""

import inspect

import pytest
import torch

from kerneljudge import check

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
