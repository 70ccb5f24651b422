"""The tolerances of web-platform-tests' own harness, which the vectors' files do not keep."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.own_checks import Comparison
from kerneljudge.core.records import OwnFault
from kerneljudge.formats.webnn.vectors import Vector

_EXACT = (
    *("abs", "ceil", "clamp", "concat", "expand", "floor", "gather", "max", "min", "neg", "cast"),
    *("reduceMax", "reduceMin", "relu", "reshape", "sign", "slice", "split", "transpose"),
)
# In ULPs of float32, and of float16.
_FIXED = dict.fromkeys(_EXACT, (0, 0)) | {
    **dict.fromkeys(("add", "sub", "mul", "sqrt"), (1, 1)),
    **dict.fromkeys(("div", "hardSigmoid", "linear", "reciprocal"), (2, 2)),
    "batchNormalization": (6, 6),
    "elu": (18, 18),
    "exp": (32, 1),
    "hardSwish": (4, 4),
    "leakyRelu": (1, 2),
    "pow": (32, 2),
    "sigmoid": (34, 10),
    "tanh": (16, 16),
}
# So many for each of the n terms of a result, and so many more.
_BY_TERMS = {
    **dict.fromkeys(("reduceL1", "reduceProduct", "reduceSum"), (1, 0)),
    **dict.fromkeys(("matmul", "conv2d", "convTranspose2d", "reduceSumSquare"), (2, 0)),
    "reduceL2": (2, 1),
    "reduceLogSum": (1, 18),
    "reduceLogSumExp": (2, 18),
    "reduceMean": (1, 2),
    "softmax": (3, 3),
}
_BITS = {torch.float32: torch.int32, torch.float16: torch.int16}


def allowed_ulps(vector: Vector) -> int | None:
    """None where that harness's rule is not known here."""
    if len(vector.graph.operators) != 1:
        return None
    name = vector.graph.operators[0].name
    output = next(iter(vector.graph.expected_outputs.values()))
    if "int" in output.descriptor.data_type:
        return 0
    if name in _FIXED:
        return _FIXED[name][output.descriptor.data_type == "float16"]
    if name not in _BY_TERMS:
        return None
    each, more = _BY_TERMS[name]
    return each * _terms(name, vector, output.descriptor.shape) + more


def compare(got: Sequence[Any], due: Sequence[Tensor], ulps: int) -> Comparison:
    if [getattr(value, "shape", None) for value in got] != [value.shape for value in due]:
        return Comparison(OwnFault.SHAPE)
    for mine, theirs in zip((value.detach().cpu() for value in got), due, strict=True):
        if mine.dtype != theirs.dtype:
            return Comparison(OwnFault.DTYPE)
        if theirs.is_floating_point():
            near = (_rank(mine) - _rank(theirs)).abs() <= ulps
            right = torch.equal(mine.isnan(), theirs.isnan()) and bool(near[~mine.isnan()].all())
        else:
            right = torch.equal(mine.long(), theirs.long())
        if not right:
            return Comparison(OwnFault.VALUES)
    return Comparison()


def _terms(name: str, vector: Vector, result: list[int]) -> int:
    args, options = vector.arguments()
    if name == "matmul":
        return int(args[0].shape[-1])
    if name == "softmax":
        return int(args[0].shape[args[1]])
    if name.startswith("conv"):
        channels = result[options.get("inputLayout", "nchw").index("c")]
        return int(args[1].numel() // channels)
    return int(args[0].numel() // max(1, math.prod(result)))


def _rank(values: Tensor) -> Tensor:
    """Neighbouring numbers differ by 1."""
    magnitude = values.abs().view(_BITS[values.dtype]).long()
    return torch.where(values < 0, -magnitude, magnitude)
