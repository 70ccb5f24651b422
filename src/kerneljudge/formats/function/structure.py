"""Inputs with a structure that a solution may rely on: labels, order, symmetry, probabilities.

Timed calls and the guards' probes scale each floating element afresh, which would spoil it. So
such inputs are held.
"""

from dataclasses import replace

import torch
from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.numerics.tensors import tensors
from kerneljudge.search.draws import is_whole


def with_structure_held(case: Case) -> Case:
    given = tensors((case.args, case.kwargs))
    held = (p for p, tensor in enumerate(given) if _is_real(tensor) and _has_structure(tensor))
    return replace(case, held=tuple(held))


def with_all_held(case: Case) -> Case:
    given = tensors((case.args, case.kwargs))
    return replace(case, held=tuple(p for p, tensor in enumerate(given) if _is_real(tensor)))


def is_all_held(case: Case) -> bool:
    """Whether every timed call gets the same values."""
    return len(case.held) == sum(map(_is_real, tensors((case.args, case.kwargs)))) > 0


def _is_real(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize > 1


def _is_sorted(tensor: Tensor) -> bool:
    """Along its last dimension, either way."""
    later, earlier = tensor[..., 1:], tensor[..., :-1]
    falls, rises = bool((later < earlier).any()), bool((later > earlier).any())
    return tensor.shape[-1] > 2 and falls != rises


def _has_structure(tensor: Tensor) -> bool:
    if tensor.numel() < 2:
        return False
    square = tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] > 1
    if is_whole(tensor) or _is_sorted(tensor) or (square and torch.equal(tensor, tensor.mT)):
        return True
    slack = 16 * torch.finfo(tensor.dtype).eps
    dims = {tensor.dim() - 1, min(1, tensor.dim() - 1)}
    totals = (total for dim in dims for total in (tensor.sum(dim), tensor.norm(dim=dim)))
    return any(bool(((total - 1).abs() < slack).all()) for total in totals)
