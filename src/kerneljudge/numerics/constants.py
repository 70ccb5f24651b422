"""A constant that meets half-precision data, which a kernel may keep in either precision.

PyTorch's arithmetic keeps it wide, and the rounding of the result covers the difference. Its exact
operators, such as a clamp, a fill or a comparison, round it to the data's type. There the truth
takes the rounded constant and the noisy lanes the wide one.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import HALF_TYPES
from kerneljudge.numerics.rules import rule_for
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.tensors import is_inexact
from kerneljudge.torchapi import schema

_SCALARS = ("number", "Optional[number]", "Optional[float]")


def rounded_constants(call: Call) -> dict[str, float]:
    """The scalars that an exact operator rounds to a half type, as it rounds them."""
    data = next((tensor.dtype for tensor in call.tensors() if is_inexact(tensor)), None)
    dtype = call.get("dtype", data)
    if dtype not in HALF_TYPES or rule_for(call).kind != Kind.EXACT:
        return {}
    names = (argument.name for argument in schema(call.op).arguments if argument.type in _SCALARS)
    given = {name: call[name] for name in names if type(call[name]) in (int, float)}
    rounded = {name: torch.tensor(float(given[name]), dtype=dtype).item() for name in given}
    return {n: value for n, value in rounded.items() if value != given[n] and math.isfinite(value)}


def only_constants_differ(lanes: Sequence[Tensor], output: Tensor) -> bool:
    """Whether the lanes have no noise and end in one half-precision output, which is then exact."""
    if output.dtype not in HALF_TYPES or not torch.equal(lanes[1], lanes[2]):
        return False
    return all(torch.equal(lane.to(output.dtype), output) for lane in lanes[:2])
