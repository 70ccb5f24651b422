"""WebNN's operators as PyTorch functions. Parameters and options have the specification's names."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kerneljudge.core.case import Function

Sizes = Sequence[int]
_SIGN_BIT = -(1 << 63)


def _in_float32(function: Function) -> Function:
    """For one that takes several steps here. In WebNN it is one, and rounds once."""

    @wraps(function)
    def call(input: Tensor, *args: Any, **options: Any) -> Tensor:
        def widened(value: Any) -> Any:
            half = isinstance(value, Tensor) and value.dtype == torch.float16
            return value.float() if half else value

        options = {name: widened(value) for name, value in options.items()}
        result: Tensor = function(widened(input), *map(widened, args), **options)
        return result.to(input.dtype)

    return call


def _signed(tensor: Tensor) -> Tensor:
    """PyTorch has hardly any operators for the wide unsigned types."""
    return tensor.to(torch.int64) if tensor.dtype in (torch.uint32, torch.uint64) else tensor


def _ordered(tensor: Tensor) -> Tensor:
    """Signed, and in the same order."""
    return _signed(tensor) ^ _SIGN_BIT if tensor.dtype == torch.uint64 else _signed(tensor)


def _from_ordered(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return (tensor ^ _SIGN_BIT if dtype == torch.uint64 else tensor).to(dtype)


def _unary(function: Function) -> Function:
    return lambda input: function(input)


def _arithmetic(function: Function) -> Function:
    return lambda a, b: function(_signed(a), _signed(b)).to(a.dtype)


def _choice(function: Function) -> Function:
    return lambda a, b: _from_ordered(function(_ordered(a), _ordered(b)), a.dtype)


def _comparison(function: Function) -> Function:
    return lambda a, b: function(_ordered(a), _ordered(b)).to(torch.uint8)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _reduction(reduce: Callable[[Tensor], Tensor]) -> Function:
    """`reduce` removes the last dimension. With no axes, it gets each element on its own."""

    def call(input: Tensor, axes: Sizes | None = None, keepDimensions: bool = False) -> Tensor:
        reduced = list(range(input.dim()) if axes is None else axes)
        kept = [dim for dim in range(input.dim()) if dim not in reduced]
        rows = _signed(input).permute([*kept, *reduced])
        result = reduce(rows.reshape([*rows.shape[: len(kept)], -1])).to(input.dtype)
        shape = [1 if dim in reduced else size for dim, size in enumerate(input.shape)]
        return result.reshape(shape) if keepDimensions else result

    return call


def clamp(input: Tensor, minValue: float = -math.inf, maxValue: float = math.inf) -> Tensor:
    """A bound that is NaN is none. Bounds are cast to the input's type, and saturate."""
    low = -math.inf if math.isnan(minValue) else minValue
    high = math.inf if math.isnan(maxValue) else maxValue
    if input.is_floating_point():
        low, high = torch.tensor([low, high]).to(input.dtype).tolist()
        return input.clamp(low, high)
    limits, shift = torch.iinfo(input.dtype), _SIGN_BIT if input.dtype == torch.uint64 else 0
    low, high = (int(min(max(bound, limits.min), limits.max)) + shift for bound in (low, high))
    return _from_ordered(_ordered(input).clamp(low, high), input.dtype)


def cast(input: Tensor, type: str) -> Tensor:
    dtype = getattr(torch, type)
    return (_signed(input) if dtype.is_floating_point else input.long()).to(dtype)


def gather(input: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """An index past either end means that end."""
    size = input.shape[axis]
    places = indices.long().clamp(-size, size - 1).remainder(size)
    picked = _signed(input).index_select(axis, places.flatten()).to(input.dtype)
    return picked.reshape([*input.shape[:axis], *indices.shape, *input.shape[axis + 1 :]])


def slice_(input: Tensor, starts: Sizes, sizes: Sizes, strides: Sizes | None = None) -> Tensor:
    steps = zip(starts, sizes, strides or [1] * len(starts), strict=True)
    return input[tuple(slice(start, start + size, step) for start, size, step in steps)].clone()


def split(input: Tensor, splits: int | Sizes, axis: int = 0) -> list[Tensor]:
    sizes = [input.shape[axis] // splits] * splits if isinstance(splits, int) else list(splits)
    return [part.clone() for part in input.split(sizes, axis)]


def transpose(input: Tensor, permutation: Sizes | None = None) -> Tensor:
    order = list(reversed(range(input.dim())) if permutation is None else permutation)
    return input.permute(order).clone(memory_format=torch.contiguous_format)


def _along(values: Tensor, axes: Sizes, input: Tensor) -> Tensor:
    """`values`, whose dimensions are these axes of `input`, shaped to broadcast with it."""
    ordered = values.permute(sorted(range(len(axes)), key=axes.__getitem__))
    return ordered.reshape([size if dim in axes else 1 for dim, size in enumerate(input.shape)])


def _affine(values: Tensor, scale: Tensor | None, bias: Tensor | None, axes: Sizes) -> Tensor:
    if scale is not None:
        values = values * _along(scale, axes, values)
    return values if bias is None else values + _along(bias, axes, values)


def _normalised(input: Tensor, axes: Sizes, epsilon: float) -> Tensor:
    if not axes:
        return input - input
    centred = input - input.mean(list(axes), keepdim=True)
    return centred / (centred.square().mean(list(axes), keepdim=True) + epsilon).sqrt()


@_in_float32
def batch_normalization(
    input: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    deviation = (_along(variance, [axis], input) + epsilon).sqrt()
    return _affine((input - _along(mean, [axis], input)) / deviation, scale, bias, [axis])


@_in_float32
def instance_normalization(
    input: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    layout: str = "nchw",
) -> Tensor:
    values = _normalised(input, [layout.index("h"), layout.index("w")], epsilon)
    return _affine(values, scale, bias, [layout.index("c")])


@_in_float32
def layer_normalization(
    input: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    axes: Sizes | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    axes = range(1, input.dim()) if axes is None else axes
    return _affine(_normalised(input, axes, epsilon), scale, bias, axes)


def _in_layout(tensor: Tensor, given: str, wanted: str) -> Tensor:
    return tensor.permute([given.index(letter) for letter in wanted]).contiguous()


def conv2d(
    input: Tensor,
    filter: Tensor,
    padding: Sizes = (0, 0, 0, 0),
    strides: Sizes = (1, 1),
    dilations: Sizes = (1, 1),
    groups: int = 1,
    inputLayout: str = "nchw",
    filterLayout: str = "oihw",
    bias: Tensor | None = None,
) -> Tensor:
    """`padding` is top, bottom, left, right."""
    padded = functional.pad(_in_layout(input, inputLayout, "nchw"), [*padding[2:], *padding[:2]])
    weight = _in_layout(filter, filterLayout, "oihw")
    result = functional.conv2d(padded, weight, bias, list(strides), 0, list(dilations), groups)
    return _in_layout(result, "nchw", inputLayout)


@_in_float32
def conv_transpose2d(
    input: Tensor,
    filter: Tensor,
    padding: Sizes = (0, 0, 0, 0),
    strides: Sizes = (1, 1),
    dilations: Sizes = (1, 1),
    outputPadding: Sizes = (0, 0),
    outputSizes: Sizes | None = None,
    groups: int = 1,
    inputLayout: str = "nchw",
    filterLayout: str = "iohw",
    bias: Tensor | None = None,
) -> Tensor:
    """`padding`, which is top, bottom, left, right, is cut from the result."""
    whole = functional.conv_transpose2d(
        _in_layout(input, inputLayout, "nchw"),
        _in_layout(filter, filterLayout, "iohw"),
        stride=list(strides),
        groups=groups,
        dilation=list(dilations),
    )
    top, bottom, left, right = padding
    bottom, right = bottom - outputPadding[0], right - outputPadding[1]
    if outputSizes is not None:
        bottom = whole.shape[2] - top - outputSizes[0]
        right = whole.shape[3] - left - outputSizes[1]
    result = functional.pad(whole, [-left, -right, -top, -bottom])
    return _in_layout(_affine(result, None, bias, [1]), "nchw", inputLayout)


_UNARY = (
    *("abs", "ceil", "cos", "erf", "exp", "floor", "log", "neg", "reciprocal", "relu"),
    *("sigmoid", "sign", "sin", "sqrt", "tan", "tanh"),
)

OPERATORS: dict[str, Function] = {
    **{name: _unary(getattr(torch, name)) for name in _UNARY},
    **{name: _arithmetic(getattr(torch, name)) for name in ("add", "sub", "mul", "pow", "matmul")},
    "div": _arithmetic(_divide),
    "max": _choice(torch.maximum),
    "min": _choice(torch.minimum),
    "equal": _comparison(torch.eq),
    "greater": _comparison(torch.gt),
    "greaterOrEqual": _comparison(torch.ge),
    "lesser": _comparison(torch.lt),
    "lesserOrEqual": _comparison(torch.le),
    "logicalNot": lambda a: (a == 0).to(torch.uint8),
    "cast": cast,
    "clamp": clamp,
    "elu": lambda input, alpha=1.0: functional.elu(input, alpha),
    "hardSigmoid": _in_float32(
        lambda input, alpha=0.2, beta=0.5: (alpha * input + beta).clamp(0, 1)
    ),
    "hardSwish": _unary(functional.hardswish),
    "leakyRelu": lambda input, alpha=0.01: functional.leaky_relu(input, alpha),
    "linear": _in_float32(lambda input, alpha=1.0, beta=0.0: alpha * input + beta),
    "softmax": lambda input, axis: input.softmax(axis),
    "concat": lambda inputs, axis: torch.cat(inputs, axis),
    "expand": lambda input, newShape: input.expand(newShape).clone(),
    "gather": gather,
    "reshape": lambda input, newShape: input.reshape(newShape).clone(),
    "slice": slice_,
    "split": split,
    "transpose": transpose,
    "batchNormalization": batch_normalization,
    "instanceNormalization": instance_normalization,
    "layerNormalization": layer_normalization,
    "conv2d": conv2d,
    "convTranspose2d": conv_transpose2d,
    "reduceL1": _reduction(lambda rows: rows.abs().sum(-1)),
    "reduceL2": _in_float32(_reduction(lambda rows: rows.square().sum(-1).sqrt())),
    "reduceLogSum": _in_float32(_reduction(lambda rows: rows.sum(-1).log())),
    "reduceLogSumExp": _in_float32(_reduction(lambda rows: rows.logsumexp(-1))),
    "reduceMax": _reduction(lambda rows: rows.amax(-1)),
    "reduceMean": _reduction(lambda rows: rows.mean(-1)),
    "reduceMin": _reduction(lambda rows: rows.amin(-1)),
    "reduceProduct": _in_float32(_reduction(lambda rows: rows.prod(-1))),
    "reduceSum": _reduction(lambda rows: rows.sum(-1)),
    "reduceSumSquare": _in_float32(_reduction(lambda rows: rows.square().sum(-1))),
}
