"""Bugs that the search found in shipped kernels, each in a small kernel of our own.

Every one is right on its example. `benchmarks/production` judges the originals.
"""

import functools

import torch
import triton
import triton.language as tl

import kerneljudge


def norm_from_squares(x):
    """Liger's GroupNorm. Far from 0 the two terms cancel, and the root is of a negative."""
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean * mean + 1e-5).rsqrt()


def merged_variance(x):
    """FlagGems' var_mean. Each part is centred, but they are merged through their squares."""
    parts = [part for part in x.tensor_split(2, -1) if part.shape[-1]]
    squares = sum(p.shape[-1] * (p.var(-1, correction=0) + p.mean(-1) ** 2) for p in parts)
    return squares / x.shape[-1] - x.mean(-1) ** 2


def log_softmax(x):
    """FlagGems' log_softmax. A maximum drops NaN, so its lane is then skipped as if masked."""
    top = torch.fmax(x, torch.full_like(x, -torch.inf))
    return x - torch.where(top == -torch.inf, top, x).logsumexp(-1, keepdim=True)


@triton.jit
def _column_argmax(X, Y, columns, ROWS: tl.constexpr):
    column = tl.program_id(0)
    tl.store(Y + column, tl.argmax(tl.load(X + tl.arange(0, ROWS) * columns + column), 0))


def argmax(x):
    """FlagGems' argmax. A short outer axis is its own tile, which must be a power of 2."""
    y = torch.empty(x.shape[1], dtype=torch.int64, device=x.device)
    _column_argmax[(len(y),)](x.contiguous(), y, len(y), len(x))
    return y


@triton.jit
def _multiply(A, B, Y, row_stride, width, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    a = tl.load(A + row * row_stride + i, mask=i < width)
    tl.store(Y + row * width + i, a * tl.load(B + row * width + i, mask=i < width), mask=i < width)


class _Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, in_place):
        ctx.save_for_backward(x.exp().contiguous())
        ctx.in_place = in_place
        return x.exp()

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        dy, dx = (dy.contiguous(), y) if ctx.in_place else (dy, torch.empty_like(y))
        width = y.shape[1]
        _multiply[(len(y),)](dy, y, dx, dy.stride(0), width, triton.next_power_of_2(width))
        return dx, None


def dense_gradient(x):
    """Unsloth's LayerNorm and RMSNorm. The gradient from `y.sum()` has a last stride of 0."""
    return _Exp.apply(x, False)


def overwritten_input(x):
    """Unsloth's cross entropy. The gradient is stored over what a second pass will read."""
    return _Exp.apply(x, True)


@functools.lru_cache(4)
def _starts(offsets):
    return offsets[:-1].clone()


def first_tokens(x, offsets):
    """flash-linear-attention's token_shift. What it derives from offsets is kept by identity."""
    return x[_starts(offsets)]


def examples():
    """Each kernel, with its reference and its example."""
    x, tracked = torch.randn(8, 32), torch.randn(8, 32, requires_grad=True)
    return {
        norm_from_squares: (lambda x: torch.layer_norm(x, x.shape[-1:]), [x]),
        merged_variance: (lambda x: x.var(-1, correction=0), [x]),
        log_softmax: (lambda x: x.log_softmax(-1), [x]),
        argmax: (lambda x: x.argmax(0), [x]),
        dense_gradient: (torch.exp, [tracked]),
        overwritten_input: (torch.exp, [tracked]),
        first_tokens: (
            lambda x, offsets: x[offsets[:-1]],
            [torch.randn(40, 8), torch.tensor([0, 7, 19, 40])],
        ),
    }


if __name__ == "__main__":
    for kernel, (reference, arguments) in examples().items():
        print(kernel.__name__, kerneljudge.check(kernel, reference, arguments, seed=1), end="\n\n")
