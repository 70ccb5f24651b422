"""The Triton interpreter against a real GPU, kernel by kernel. `make gpu-check` runs these."""

import math

import pytest
import torch

from kerneljudge.runtimes.emulation import Emulator

from .kernels import NEEDS_A_DEVICE

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402

pytestmark = NEEDS_A_DEVICE

SIZE = 1024
SPECIAL = [0.0, -0.0, 0.5, 1.5, 2.5, -2.5, 6e-8, 6e4, 7e4, math.inf, -math.inf, math.nan]


@triton.jit
def apply(X, Y, OUT, body: tl.constexpr, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(OUT + at, body(tl.load(X + at), tl.load(Y + at)))


@triton.jit
def quotient(x, y):
    return x // y


@triton.jit
def remainder(x, y):
    return x % y


@triton.jit
def shifted(x, y):
    return (x >> (y & 31)) ^ (x << (y & 15))


@triton.jit
def wrapped(x, y):
    return x * y + tl.umulhi(x.to(tl.uint32), y.to(tl.uint32)).to(tl.int32)


@triton.jit
def drawn(x, y):
    return tl.randint(7, x & 0xFFFF).to(tl.int32)


@triton.jit
def scanned(x, y):
    return tl.cumsum(x, 0) + tl.argmax(y & 7, 0) + tl.sort(y)


@triton.jit
def to_half(x, y):
    return x.to(tl.float16).to(tl.float32)


@triton.jit
def to_bfloat(x, y):
    return x.to(tl.bfloat16).to(tl.float32)


@triton.jit
def to_integer(x, y):
    return tl.where(tl.abs(x) < 1e5, x, 0).to(tl.int32).to(tl.float32)


@triton.jit
def extremes(x, y):
    return tl.where(y > 0, tl.maximum(x, y), tl.minimum(y, x, tl.PropagateNan.ALL))


@triton.jit
def rounded(x, y):
    return tl.div_rn(tl.sqrt_rn(tl.abs(x)), y)


@triton.jit
def approximate(x, y):
    return tl.exp(-tl.abs(y)) * tl.sqrt(tl.abs(x)) / (1 + tl.sigmoid(y))


@triton.jit
def product(x, y):
    left, right = tl.reshape(x, (32, 32)), tl.reshape(y, (32, 32))
    return tl.reshape(tl.dot(left, right, input_precision="ieee"), (1024,))


@triton.jit
def tf32_product(x, y):
    return tl.reshape(tl.dot(tl.reshape(x, (32, 32)), tl.reshape(y, (32, 32))), (1024,))


def integers():
    x, y = torch.randint(-(1 << 31) + 1, 1 << 31, (2, SIZE), dtype=torch.int32)
    return x, (y >> 20) | 1


def floats():
    return 3 * torch.randn(SIZE), 3 * torch.randn(SIZE)


def specials():
    x, y = floats()
    x[: len(SPECIAL)] = torch.tensor(SPECIAL)
    return x, y


def positives():
    """A sum of these does not cancel, so TF32's cuts show far above its order of addition."""
    return 1 + torch.rand(SIZE), 1 + torch.rand(SIZE)


# Each with its inputs, and how many float32 ULPs the two may lie apart.
BODIES = {
    **dict.fromkeys((quotient, remainder, shifted, wrapped, drawn, scanned), (integers, 0)),
    **dict.fromkeys((to_half, to_bfloat, to_integer, extremes, rounded), (specials, 0)),
    approximate: (floats, 32),
    product: (positives, 16),
    tf32_product: (positives, 32),
}


def result(body, x, y):
    out = torch.empty_like(x)
    apply[(1,)](x, y, out, body, SIZE)
    return out


@pytest.mark.parametrize("body", BODIES, ids=lambda body: body.__name__)
def test_the_interpreter_computes_what_the_device_does(body):
    draw, ulps = BODIES[body]
    x, y = draw()
    emulator = Emulator()
    interpreted = emulator.wrap(result)(body, x, y)
    assert emulator.interpreted
    on_device = result(body, x.cuda(), y.cuda()).cpu()
    rtol = ulps * torch.finfo().eps
    torch.testing.assert_close(interpreted, on_device, rtol=rtol, atol=0, equal_nan=True)
