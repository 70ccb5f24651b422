"""Valid values for a call that is known only by its shapes."""

import math
from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.formats.aten.traces import DeviceInUse, Shape, Unsupported, parse_call
from kerneljudge.formats.aten.validity import keep_in_domain, make_indices_valid
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.nested import leaves, map_leaves
from kerneljudge.torchapi import Operator, schema

aten = torch.ops.aten
# The judge's copies, the float64 truth with its noisy lanes, and the worker's copies.
_BYTES_AN_ELEMENT = 200


def filled_call(op: Operator, text: str, dtype: torch.dtype, rng: CaseRng, device: str) -> Call:
    """A trace's call with its floating tensors recast, and values that the operator accepts."""
    args, kwargs = parse_call(text)
    shapes = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Shape)]
    elements = [max(_extent(shape), math.prod(shape.size)) for shape in shapes]
    needed = _BYTES_AN_ELEMENT * max(elements, default=0)
    if needed > psutil.virtual_memory().available:
        raise Unsupported(f"judging it needs about {needed / 2**30:,.0f} GiB of memory.")

    def fill(leaf: Any) -> Any:
        if isinstance(leaf, Shape):
            return _tensor(leaf, _recast(leaf.dtype, dtype), rng)
        if isinstance(leaf, DeviceInUse):
            return torch.device(device)
        return _recast(leaf, dtype) if isinstance(leaf, torch.dtype) else leaf

    call = Call(op, *map_leaves(fill, (args, kwargs)))
    if len(args) > len(schema(op).arguments):
        raise Unsupported("it has more arguments than the operator takes.")
    if (call.get("half_to_float") and not device.startswith("cuda")) or dtype.itemsize > 2:
        call = call.replace(half_to_float=False)
    call = keep_in_domain(make_indices_valid(call, rng))
    call = _SAVED[family(op)](call) if family(op) in _SAVED else call
    return call if device == "cpu" else call.copy(device)


def _recast(given: torch.dtype, dtype: torch.dtype) -> torch.dtype:
    if given.is_complex and not dtype.is_complex:
        return torch.complex128 if dtype == torch.float64 else torch.complex64
    return dtype if given.is_floating_point else given


def _extent(shape: Shape) -> int:
    if shape.stride is None or 0 in shape.size:
        return math.prod(shape.size)
    return 1 + sum((n - 1) * step for n, step in zip(shape.size, shape.stride, strict=True))


def _tensor(shape: Shape, dtype: torch.dtype, rng: CaseRng) -> Tensor:
    count = (_extent(shape),)
    if dtype.is_complex:
        memory = torch.complex(rng.normal(count), rng.normal(count))
    elif dtype.is_floating_point:
        memory = rng.normal(count)
    else:
        memory = rng.integers(0, 2, count) if dtype.itemsize == 1 else rng.integers(1, 99, count)
    memory = memory.to(dtype)
    return memory.as_strided(shape.size, shape.stride) if shape.stride else memory.view(shape.size)


def _with(call: Call, **values: Any) -> Call:
    """Overwrite arguments in place where they fit, which keeps the trace's strides."""
    changes = {}
    for name, value in values.items():
        old = call[name]
        fits = old is not None and old.shape == value.shape and old.dtype == value.dtype
        changes[name] = old.copy_(value) if fits and 0 not in old.stride() else value
    return call.replace(**changes)


def _layer_norm(call: Call) -> Call:
    names = ("input", "normalized_shape", "weight", "bias")
    _, mean, rstd = aten.native_layer_norm(*(call[name] for name in names), 1e-5)
    return _with(call, mean=mean, rstd=rstd)


def _group_norm(call: Call) -> Call:
    sizes = (call[name] for name in ("N", "C", "HxW", "group"))
    _, mean, rstd = aten.native_group_norm(call["input"], call["weight"], None, *sizes, 1e-5)
    return _with(call, mean=mean, rstd=rstd)


def _batch_norm(call: Call) -> Call:
    if not call["train"]:
        return call
    _, mean, rstd = aten.native_batch_norm(
        call["input"], call["weight"], None, None, None, True, 0.1, call["eps"]
    )
    return _with(call, save_mean=mean, save_invstd=rstd)


def _total_weight(call: Call) -> Call:
    forward = getattr(aten, family(call.op).replace("backward", "forward"))
    names = ("self", "target", "weight", "reduction", "ignore_index")
    return _with(call, total_weight=forward(*(call[name] for name in names))[1])


def _pool_indices(call: Call) -> Call:
    forward = getattr(aten, family(call.op).removesuffix("_backward"))
    return _with(call, indices=leaves(forward(*call.args[1:-1]))[1])


# What a forward pass would have saved for each backward operator.
_SAVED: dict[str, Callable[[Call], Call]] = {
    "native_layer_norm_backward": _layer_norm,
    "native_group_norm_backward": _group_norm,
    "native_batch_norm_backward": _batch_norm,
    "nll_loss_backward": _total_weight,
    "nll_loss2d_backward": _total_weight,
    "max_pool2d_with_indices_backward": _pool_indices,
    "max_pool3d_with_indices_backward": _pool_indices,
    "_softmax_backward_data": lambda c: _with(c, output=c["output"].softmax(c["dim"])),
    "_log_softmax_backward_data": lambda c: _with(c, output=c["output"].log_softmax(c["dim"])),
    "tanh_backward": lambda c: _with(c, output=c["output"].tanh()),
    "sigmoid_backward": lambda c: _with(c, output=c["output"].sigmoid()),
}
