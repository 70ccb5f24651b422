"""Inputs with a structure that a solution may rely on: labels, symmetry, probabilities.

Timed calls and the guards' probes scale each floating element afresh, which would spoil it. So
such inputs travel as integers, and the runner views them in their own type again.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Case

# A keyword that takes the fresh values when no input can, or integers would be shuffled instead.
STIRRED = "stirred"
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_SAMPLED = 1 << 16


def held_in_domain(case: Case) -> Case:
    floating = {p: a for p, a in enumerate(case.args) if isinstance(a, Tensor) and _is_real(a)}
    held = [position for position, tensor in floating.items() if _has_structure(tensor)]
    if not held:
        return case
    kwargs: dict[str, Any] = {"bits": [(p, floating[p].dtype) for p in held]}
    if len(held) == len(floating):
        kwargs[STIRRED] = torch.ones(1)
    return replace(case, args=held_like(case.args, kwargs), kwargs=case.kwargs | kwargs)


def held_like(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    held = dict(kwargs.get("bits", ()))
    return tuple(a.view(_BITS[a.itemsize]) if p in held else a for p, a in enumerate(args))


def is_whole(tensor: Tensor) -> bool:
    """Whether floating values are labels or a mask."""
    start = torch.atleast_1d(tensor)[:1].flatten()[:_SAMPLED]  # most tensors fail at once
    return _is_real(tensor) and all(torch.equal(part, part.round()) for part in (start, tensor))


def _is_real(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize in _BITS


def _has_structure(tensor: Tensor) -> bool:
    if tensor.numel() < 2:
        return False
    square = tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] > 1
    if is_whole(tensor) or (square and torch.equal(tensor, tensor.mT)):
        return True
    slack = 16 * torch.finfo(tensor.dtype).eps
    dims = {tensor.dim() - 1, min(1, tensor.dim() - 1)}
    totals = (total for dim in dims for total in (tensor.sum(dim), tensor.norm(dim=dim)))
    return any(bool(((total - 1).abs() < slack).all()) for total in totals)
