"""Pooling and interpolation: weighted sums over a neighbourhood."""

import math
from typing import Any

from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.formats import ROUNDING, Arithmetic
from kerneljudge.numerics.rules.base import Kind, Rule, register
from kerneljudge.numerics.rules.reductions import in_place_noise
from kerneljudge.numerics.rules.summation import coherence, sample_runs


def _fan(source: Tensor, result: Tensor, dims: int) -> int:
    """At most how many elements of the finer grid meet one of the coarser."""
    pairs = zip(source.shape[-dims:], result.shape[-dims:], strict=True)
    return math.prod(math.ceil(max(pair) / max(1, min(pair))) + 1 for pair in pairs)


def _spatial(call: Call) -> int:
    return next(n for n in (1, 2, 3) if f"{n}d" in family(call.op))


def _average(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    source, dims = call.args[0], _spatial(call)
    window = call.get("kernel_size")
    count = math.prod((list(window) * dims)[:dims]) if window else _fan(source, truth, dims)
    magnitudes = Call(call.op, (source.abs(), *call.args[1:]), call.kwargs).run().abs()
    factor = coherence(sample_runs(source, count), arithmetic)
    noise = magnitudes * (ROUNDING * arithmetic.u * math.sqrt(count + 4) * factor)
    if "backward" in family(call.op):  # each window's share is added into place
        return noise + in_place_noise(0 * magnitudes, magnitudes, count + 1, arithmetic)
    return noise


register(
    """avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward
    avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward""",
    Rule(
        Kind.SUM,
        "A window's sum and a division, relative to the mean magnitude. "
        "The backward pass adds into place.",
        noise=_average,
    ),
)


def _largest(tensor: Tensor, dims: int) -> Tensor:
    """The largest finite magnitude in each plane."""
    return tensor.abs().nan_to_num(0, 0).amax(list(range(-dims, 0)), keepdim=True)


def _interpolation(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Any:
    source, dims = call.args[0], _spatial(call)
    backward = "backward" in family(call.op)
    extent = sum((truth if backward else source).shape[-dims:])
    gain = _fan(source, truth, dims) ** 0.5 if backward else 1.0
    taps = 4**dims if "cubic" in family(call.op) else 2**dims
    scale = ROUNDING * (arithmetic.u * (extent + taps) + arithmetic.stored_u) * gain
    return (_largest(source, dims) * scale).expand(truth.shape)


register(
    " ".join(
        f"{name} {name}_backward"
        for name in (
            *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"),
            *("upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
        )
    ),
    Rule(
        Kind.SUM,
        "A weight is the fraction of a rounded coordinate, so it errs by u times the extent, "
        "may be stored, and multiplies differences as large as the plane's values.",
        noise=_interpolation,
    ),
)


def _grid_rounding(call: Call, arithmetic: Arithmetic) -> dict[str, Tensor]:
    return {"grid": (call["grid"].abs() + 1) * arithmetic.u}


def _grid_weights(call: Call, truth: Any, arithmetic: Arithmetic) -> Any:
    image, dims = call["input"], _spatial(call)
    taps = 4**dims if call["interpolation_mode"] == 2 else 2**dims
    scale = ROUNDING * arithmetic.u * taps
    if "grad_output" not in call.named:
        return (_largest(image, dims) * scale).expand(truth.shape)
    gradient = call["grad_output"]
    points = math.prod(gradient.shape[2:])
    summed = 0 if truth[0] is None else truth[0].abs() / taps
    to_image = (_largest(gradient, dims) + summed) * (scale * math.sqrt(points))
    channels = (_largest(image, dims) * gradient.abs()).sum(1).unsqueeze(-1)
    to_grid = channels * (scale * max(image.shape[2:]))
    return [
        None if result is None else noise.expand(result.shape)
        for noise, result in zip((to_image, to_grid), truth, strict=True)
    ]


register(
    "grid_sampler_2d grid_sampler_3d grid_sampler_2d_backward grid_sampler_3d_backward",
    Rule(
        Kind.SUM,
        "Unnormalising rounds each coordinate, which may cross a pixel's edge; "
        "then each tap's weight is rounded.",
        noise=_grid_weights,
        backward=_grid_rounding,
    ),
)
