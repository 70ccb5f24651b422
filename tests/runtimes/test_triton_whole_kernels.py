"""Whole kernels give the same results in the interpreter and through their PTX.

Each takes two matrices of 16 rows and `n` columns, and runs as 16 programs.
"""

import shutil

import pytest
import torch

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402

from kerneljudge.runtimes.triton import launch as launching  # noqa: E402
from kerneljudge.runtimes.triton.lowered import run_lowered  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("cc"), reason="PTX is run as C"),
]
COLUMNS = 41
KERNELS = []


def held(dtype=torch.float32, ulps=0):
    """They may differ by so many float32 ULPs of the largest result, where a GPU approximates a
    function or sums in another order."""

    def register(function):
        kernel = triton.jit(function)
        KERNELS.append(pytest.param(kernel, dtype, ulps, id=function.__name__))
        return kernel

    return register


@triton.jit
def row(n):
    """The offsets of this program's row, and their mask."""
    i = tl.arange(0, 64)
    return tl.program_id(0) * n + i, i < n


@triton.jit
def tile(X, n, start):
    i = tl.arange(0, 16)
    return tl.load(X + i[:, None] * n + start + i, mask=start + i < n, other=0)


@triton.jit
def store_tile(Out, values):
    i = tl.arange(0, 16)
    tl.store(Out + i[:, None] * 16 + i, values, mask=i[:, None] == tl.program_id(0))


@held(torch.bfloat16)
def strided_axpy(X, Y, Out, n):
    for start in range(tl.program_id(0) * 32, 16 * n, tl.num_programs(0) * 32):
        i = start + tl.arange(0, 32)
        inside = i < 16 * n
        tl.store(Out + i, 0.3 * tl.load(X + i, inside) + tl.load(Y + i, inside), inside)


@held(ulps=4)
def swiglu(X, Y, Out, n):
    i, inside = row(n)
    x = tl.load(X + i, inside)
    tl.store(Out + i, x * tl.sigmoid(x) * tl.load(Y + i, inside), inside)


@held(torch.float16)
def rotary(X, Y, Out, n):
    pair = tl.arange(0, 32)
    i, inside = tl.program_id(0) * n + 2 * pair, 2 * pair + 1 < n
    a, b = tl.load(X + i, inside), tl.load(X + i + 1, inside)
    cos, sin = tl.load(Y + i, inside), tl.load(Y + i + 1, inside)
    tl.store(Out + i, a * cos - b * sin, inside)
    tl.store(Out + i + 1, a * sin + b * cos, inside)


@held()
def dropout(X, Y, Out, n):
    i, inside = row(n)
    tl.store(Out + i, tl.where(tl.rand(n, i) > 0.25, tl.load(X + i, inside) * 1.25, 0), inside)


@held()
def transpose(X, Y, Out, n):
    start, i = tl.program_id(0) * 16, tl.arange(0, 16)
    if start >= n:
        return
    tl.store(Out + (start + i[:, None]) * 16 + i, tile(X, n, start).T, start + i[:, None] < n)


@held()
def convolution(X, Y, Out, n):
    i, inside = row(n)
    total = tl.zeros((64,), tl.float32)
    for tap in tl.static_range(3):
        total += tl.load(Y + tap) * tl.load(X + i - tap, inside & (tl.arange(0, 64) >= tap), 0)
    tl.store(Out + i, total, inside)


@held(torch.int32)
def embedding(X, Y, Out, n):
    i, inside = row(n)
    chosen = tl.load(Y + tl.program_id(0)) & 15
    tl.store(Out + i, tl.load(X + chosen * n + tl.arange(0, 64), inside), inside)


@held(torch.int32)
def unpack_int4(X, Y, Out, n):
    i, inside = row(n)
    nibbles = tl.load(X + i // 8, inside) >> (i % 8 * 4) & 15
    tl.store(Out + i, (nibbles - 8).to(tl.float16) * 0.37, inside)


@held()
def quantise_to_float8(X, Y, Out, n):
    i, inside = row(n)
    x = tl.load(X + i, inside, 0)
    scaled = x * tl.div_rn(448.0, tl.max(tl.abs(x)))
    tl.store(Out + i, scaled.to(tl.float8e4nv).to(tl.float32), inside)


@held(ulps=4)
def softmax(X, Y, Out, n):
    i, inside = row(n)
    x = tl.load(X + i, inside, -float("inf"))
    weights = tl.exp(x - tl.max(x))
    tl.store(Out + i, weights / tl.sum(weights), inside)


@held(ulps=4)
def online_logsumexp(X, Y, Out, n):
    largest, total = -float("inf"), 0.0
    for start in range(0, n, 16):
        i = start + tl.arange(0, 16)
        x = tl.load(X + tl.program_id(0) * n + i, i < n, -float("inf"))
        new = tl.maximum(largest, tl.max(x))
        largest, total = new, total * tl.exp(largest - new) + tl.sum(tl.exp(x - new))
    tl.store(Out + tl.program_id(0), largest + tl.log(total))


@held(ulps=4)
def layer_norm(X, Y, Out, n):
    i, inside = row(n)
    x = tl.load(X + i, inside, 0)
    centred = tl.where(inside, x - tl.sum(x) / n, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    tl.store(Out + i, centred * scale * tl.load(Y + tl.arange(0, 64), inside), inside)


@triton.jit
def merge_moments(count_a, mean_a, count_b, mean_b):
    count = count_a + count_b
    return count, (count_a * mean_a + count_b * mean_b) / tl.maximum(count, 1)


@held(ulps=16)
def running_mean(X, Y, Out, n):
    i, inside = row(n)
    _, mean = tl.reduce((inside.to(tl.float32), tl.load(X + i, inside, 0)), 0, merge_moments)
    tl.store(Out + tl.program_id(0), mean)


@held(torch.bfloat16)
def top_three(X, Y, Out, n):
    i, inside = row(n)
    x = tl.load(X + i, inside, -float("inf")).to(tl.float32)
    for rank in range(3):
        best = tl.argmax(x, 0)
        tl.store(Out + 3 * tl.program_id(0) + rank, best)
        x = tl.where(tl.arange(0, 64) == best, -float("inf"), x)


@held(torch.float16)
def column_maxima(X, Y, Out, n):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(Out + i, tl.max(tile(X, n, tl.program_id(0) * 16), 0), i < n)


@held(torch.int32)
def chunked_cumsum(X, Y, Out, n):
    carry = 0
    for start in range(0, n, 16):
        i = start + tl.arange(0, 16)
        x = tl.load(X + tl.program_id(0) * n + i, i < n, 0)
        tl.store(Out + tl.program_id(0) * n + i, carry + tl.cumsum(x), i < n)
        carry += tl.sum(x)


@triton.jit
def compose(gate_a, value_a, gate_b, value_b):
    return gate_a * gate_b, value_a * gate_b + value_b


@held(torch.int32)
def reversed_recurrence(X, Y, Out, n):
    i, inside = row(n)
    pairs = tl.load(X + i, inside, 1), tl.load(Y + i, inside, 0)
    tl.store(Out + i, tl.associative_scan(pairs, 0, compose, reverse=True)[1], inside)


@held()
def compaction(X, Y, Out, n):
    i, inside = row(n)
    x = tl.load(X + i, inside, 0)
    tl.store(Out + tl.program_id(0) * n + tl.cumsum((x > 0).to(tl.int32)) - 1, x, x > 0)


@held()
def gathered(X, Y, Out, n):
    i, inside = row(n)
    tl.store(Out + i, tl.gather(tl.load(X + i, inside), tl.arange(0, 64) * 7 % n, 0), inside)


@triton.jit
def product(X, Y, n, total, precision: tl.constexpr = None):
    for start in range(0, n, 16):
        total = tl.dot(tile(X, n, start), tile(Y, n, start).T, total, precision)
    return total


@held(torch.float16, ulps=4)
def half_product(X, Y, Out, n):
    store_tile(Out, product(X, Y, n, tl.zeros((16, 16), tl.float32)))


@held(ulps=4)
def tf32_product(X, Y, Out, n):
    store_tile(Out, tl.maximum(product(X, Y, n, tl.zeros((16, 16), tl.float32)), 0))


@held(torch.int8)
def integer_product(X, Y, Out, n):
    i, k = tl.arange(0, 16), tl.arange(0, 64)
    a, b = tl.load(X + i[:, None] * n + k, k < n, 0), tl.load(Y + i[:, None] * n + k, k < n, 0)
    store_tile(Out, tl.dot(a, b.T))


@held(torch.bfloat16, ulps=8)
def causal_attention(X, Y, Out, n):
    i, values = tl.arange(0, 16), tile(Y, n, 16)
    scores = tl.where(i[:, None] >= i, tl.dot(tile(X, n, 0), tile(Y, n, 0).T), -float("inf"))
    weights = tl.exp2(scores / 4 - tl.max(scores / 4, 1)[:, None])
    store_tile(Out, tl.dot(weights.to(values.dtype), values) / tl.sum(weights, 1)[:, None])


@held(torch.float16, ulps=4)
def split_product(X, Y, Out, n):
    start, i = tl.program_id(0) * 16, tl.arange(0, 16)
    if start < n:
        tl.atomic_add(Out + i[:, None] * 16 + i, tl.dot(tile(X, n, start), tile(Y, n, start).T))


@held(torch.int32)
def scatter_add(X, Y, Out, n):
    i, inside = row(n)
    tl.atomic_add(Out + (tl.load(Y + i, inside) & 31), tl.load(X + i, inside), inside)


@held()
def scatter_max(X, Y, Out, n):
    i, inside = row(n)
    tl.atomic_max(Out + i % 5, tl.load(X + i, inside), inside)


@held(torch.int32)
def histogram(X, Y, Out, n):
    i, inside = row(n)
    tl.atomic_add(Out + tl.arange(0, 32), tl.histogram(tl.load(X + i, inside) & 31, 32, inside))


@held(torch.int32)
def locked_sum(X, Y, Out, n):
    i, inside = row(n)
    lock, totals = (Out + 100).to(tl.pointer_type(tl.int32)), Out + tl.arange(0, 64)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(totals, tl.load(totals) + tl.load(X + i, inside, 0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@held(torch.int32)
def greatest_divisors(X, Y, Out, n):
    a, b = tl.load(X + tl.program_id(0)) * 6, tl.load(Y + tl.program_id(0)) * 4
    while b != 0:
        a, b = b, a % b
    tl.store(Out + tl.program_id(0), a)


@held()
def ragged_sums(X, Y, Out, n):
    total = 0.0
    for column in range(tl.program_id(0) * 2, -1, -3):
        x = tl.load(X + column)
        if x > 0:
            total += x
        else:
            total *= 0.5
    tl.store(Out + tl.program_id(0), total)


@pytest.mark.parametrize(("kernel", "dtype", "ulps"), KERNELS)
def test_it_agrees_with_its_ptx(launch, monkeypatch, kernel, dtype, ulps):
    values = torch.randn(2, 16, COLUMNS, generator=torch.Generator().manual_seed(0))
    x, y = ((v if dtype.is_floating_point else v * 30).to(dtype) for v in values)
    interpreted, lowered = torch.zeros(2, 16 * COLUMNS, dtype=torch.float64)
    options = {"enable_fp_fusion": False, "num_warps": 2, "num_stages": 1}
    launch(kernel, (16,), x, y, interpreted, COLUMNS, **options)
    monkeypatch.setattr(
        launching, "_interpret", lambda variant, _, *rest: run_lowered(variant, *rest)
    )
    launch(kernel, (16,), x, y, lowered, COLUMNS, **options)
    allowed = ulps * torch.finfo(torch.float32).eps * interpreted.abs().max().item()
    assert interpreted.any()
    torch.testing.assert_close(lowered, interpreted, rtol=0, atol=allowed)
