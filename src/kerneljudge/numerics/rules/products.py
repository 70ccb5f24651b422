"""Matrix products, convolutions and Fourier transforms: sums whose terms are products."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import ROUNDING, Arithmetic
from kerneljudge.numerics.rules.base import ErrorOf, Kind, Rule, register
from kerneljudge.numerics.rules.summation import (
    FEW_TERMS,
    coherence,
    independent_noise,
    sample_rows,
    sample_runs,
    typical_size,
)
from kerneljudge.numerics.tensors import is_inexact, leaves

_SCALES = ("alpha", "beta")
# Truncating to TF32 takes 0.72 of its roundoff from an operand on average, and there are two.
OPERAND_SHRINK = 1.5 * 2.0**-11


def _on_squares(call: Call) -> list[Any]:
    """An operator linear in each tensor gives Σterm² when run on their squares."""

    def square(tensor: Tensor) -> Tensor:
        return tensor.abs().square_() if is_inexact(tensor) else tensor

    scales = {name: abs(call[name]) ** 2 for name in _SCALES if name in call.named}
    return leaves(call.map_tensors(square).replace(**scales).run())


def _noise(
    squares: Tensor, truth: Tensor, terms: Tensor, arithmetic: Arithmetic, stores: int = 0
) -> Tensor:
    """`terms` are those of a few sums, which give the depth and how coherently they round.

    `stores` partial sums may pass through memory of the result's type.
    """
    depth = terms.shape[-1] * (1 + truth.is_complex())
    factor = coherence(terms, arithmetic)
    size = typical_size(squares, truth)
    relative = ROUNDING * arithmetic.u * math.sqrt(depth + 2) * factor
    relative += ROUNDING * arithmetic.stored_u * math.sqrt(min(stores, FEW_TERMS))
    # n parts, each rounded and then added in place, come to √(1 + n/2) roundings of a typical
    # result. The size here is √2 such results, so the RMS limit admits about 32 parts.
    relative += ROUNDING * arithmetic.partial_u
    relative += _truncated_sums(depth, truth, arithmetic)
    # Both operands are cut to the lower precision, which hardware may do by truncating.
    return size.mul_(relative + arithmetic.operand_u)


def _truncated_sums(depth: int, like: Tensor, arithmetic: Arithmetic) -> float:
    """Tensor cores truncate the accumulator after every 8 or 16 terms.

    A GPU may use them for full float32 too, by splitting each operand into TF32 parts.
    """
    in_float32 = like.is_cuda and arithmetic.working == torch.float32
    return arithmetic.u * depth / 16 if arithmetic.tensor_cores or in_float32 else 0.0


def _shrink(depth: Callable[[Call], int]) -> Callable[[Call, Arithmetic], float]:
    """Truncation is always towards zero, so later sums do not average it away."""

    def bias(call: Call, arithmetic: Arithmetic) -> float:
        sums = _truncated_sums(depth(call), call.tensors()[0], arithmetic)
        return sums + OPERAND_SHRINK if arithmetic.operand_u else sums

    return bias


def _product_rule(left: str, right: str) -> Rule:
    return Rule(
        Kind.PRODUCT,
        "A sum's noise over the depth. `--precision` adds the truncation of both operands, "
        "or with `split-k` the rounding of partial sums.",
        noise=_matrix_product(left, right),
        bias=_shrink(lambda call: call[left].shape[-1]),
        operands=(left, right),
    )


def _matrix_product(left: str, right: str) -> ErrorOf:
    def noise(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
        a, b = call[left], call[right]
        terms = sample_rows(a) * sample_rows(b, -2 if b.dim() > 1 else -1)
        # addbmm adds one product after another into its output.
        stores = len(a) if a.dim() > truth.dim() == 2 else 0
        terms = terms.repeat(1, stores) if stores else terms
        return _noise(_on_squares(call)[0], truth, terms, arithmetic, stores)

    return noise


for _families, _operands in {
    "mm bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm addbmm": ("batch1", "batch2"),
    "mv": ("self", "vec"),
    "addmv": ("mat", "vec"),
    "dot": ("self", "tensor"),
    "vdot": ("self", "other"),
}.items():
    register(_families, _product_rule(*_operands))


def _unscaled(call: Call) -> Call:
    """A float8 product as an ordinary one, with each scale applied to its operand."""
    left, right = (
        call[operand] * math.prod(leaves(call[scale]))
        for operand, scale in (("self", "scale_a"), ("mat2", "scale_b"))
    )
    return Call(torch.ops.aten.addmm.default, (call.get("bias", left.new_zeros(())), left, right))


register(
    "_scaled_mm _scaled_mm_v2",
    Rule(
        Kind.PRODUCT,
        "As `addmm` on the float8 operands times their scales, for a scale a tensor or a row.",
        noise=lambda call, *rest: _matrix_product("mat1", "mat2")(_unscaled(call), *rest),
        truth=lambda call, arithmetic: _unscaled(call).run(),
    ),
)


def _terms(first: Tensor, second: Tensor, depth: int) -> Tensor:
    return sample_runs(first, depth) * sample_runs(second, depth)


def _depths(call: Call) -> tuple[int, int]:
    """Terms in an output element, and in an element of the input's gradient."""
    weight = call["weight"]
    window = math.prod(weight.shape[2:])
    inner, outer = weight.shape[1] * window, weight.shape[0] // call["groups"] * window
    return (outer, inner) if call["transposed"] else (inner, outer)


def _convolution(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    terms = _terms(call["input"], call["weight"], _depths(call)[0])
    stores = (call["bias"] is not None) + _overlaps(call) * call["transposed"]
    return _noise(_on_squares(call)[0], truth, terms, arithmetic, stores)


def _overlaps(call: Call) -> int:
    return math.prod(call["weight"].shape[2:])


def _convolution_backward(call: Call, truth: Any, arithmetic: Arithmetic) -> list[Tensor | None]:
    gradient = call["grad_output"]
    positions = gradient.numel() // max(1, gradient.shape[1])
    terms = (
        _terms(gradient, call["weight"], _depths(call)[1]),
        _terms(gradient, call["input"], positions),
        sample_runs(gradient, positions),
    )
    stores = (_overlaps(call) * (not call["transposed"]), len(gradient), len(gradient))
    return [
        None if result is None else _noise(squares, result, sample, arithmetic, count)
        for squares, result, sample, count in zip(
            _on_squares(call), truth, terms, stores, strict=True
        )
    ]


def _trilinear(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    depth = max(call[name].numel() for name in ("i1", "i2", "i3"))
    return _noise(_on_squares(call)[0], truth, _terms(call["i1"], call["i2"], depth), arithmetic, 2)


_STAGED = (
    "As a matrix product. The sum may be stored before a bias is added, and where taps or "
    "samples are added into place: transposed, and in the backward pass."
)
register(
    "convolution _convolution",
    Rule(
        Kind.PRODUCT,
        _STAGED,
        noise=_convolution,
        bias=_shrink(lambda call: _depths(call)[0]),
        operands=("input", "weight"),
    ),
)
register(
    "convolution_backward",
    Rule(
        Kind.PRODUCT,
        _STAGED,
        noise=_convolution_backward,
        bias=_shrink(lambda call: _depths(call)[1]),
        operands=("grad_output", "input", "weight"),
    ),
)
register("_trilinear", Rule(Kind.PRODUCT, "Two products, the first stored.", noise=_trilinear))


def _fourier(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    dims = call["dim"]
    lengths = [max(truth.shape[d], call["self"].shape[d]) for d in dims]
    # By Parseval's theorem, Σterm² is the transform's mean square.
    squares = truth.abs().square().mean(dims, keepdim=True) if dims else truth.abs().square()
    # Each butterfly stage also multiplies by a rounded twiddle; Bluestein's method runs three.
    stages = 3 * 4 * math.log2(math.prod(lengths) + 1)
    return independent_noise(squares, truth, math.ceil(sum(lengths) + stages), arithmetic.u)


register(
    "_fft_c2c _fft_c2r _fft_r2c",
    Rule(
        Kind.PRODUCT,
        "Every output sums every input, so the noise is relative to the transform's RMS. "
        "It admits the direct sum as well as an FFT.",
        noise=_fourier,
    ),
)
