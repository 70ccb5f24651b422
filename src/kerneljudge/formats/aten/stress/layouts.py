"""The same values, placed otherwise in memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng


def _permuted(tensor: Tensor, order: list[int]) -> Tensor:
    back = [order.index(dim) for dim in range(tensor.dim())]
    return tensor.permute(order).contiguous().permute(back)


def _transposed(tensor: Tensor, rng: CaseRng) -> Tensor:
    return _permuted(tensor, list(reversed(range(tensor.dim()))))


def _channels_last(tensor: Tensor, rng: CaseRng) -> Tensor:
    return _permuted(tensor, [0, *range(2, tensor.dim()), 1]) if tensor.dim() > 2 else tensor


def _surrounded(tensor: Tensor, shape: list[int], rng: CaseRng) -> Tensor:
    """Memory of other plausible values, so that reading beside a view changes the result."""
    picks = rng.integers(0, tensor.numel(), shape)
    return tensor.reshape(-1)[picks]


def _stepped(tensor: Tensor, rng: CaseRng) -> Tensor:
    shape = [*tensor.shape[:-1], 2 * tensor.shape[-1]]
    return _surrounded(tensor, shape, rng)[..., ::2].copy_(tensor)


def _sliced(tensor: Tensor, rng: CaseRng) -> Tensor:
    shape = [*tensor.shape[:-1], tensor.shape[-1] + 5]
    return _surrounded(tensor, shape, rng)[..., 3:-2].copy_(tensor)


def _unaligned(tensor: Tensor, rng: CaseRng) -> Tensor:
    return _surrounded(tensor, [tensor.numel() + 4], rng)[1:-3].view(tensor.shape).copy_(tensor)


def _broadcast(tensor: Tensor, rng: CaseRng) -> Tensor:
    dim = rng.python.randrange(tensor.dim())
    return torch.narrow_copy(tensor, dim, 0, 1).expand(tensor.shape)


LAYOUTS: dict[str, Callable[[Tensor, CaseRng], Tensor]] = {
    "transposed": _transposed,
    "channels last": _channels_last,
    "every other element": _stepped,
    "sliced": _sliced,
    "unaligned": _unaligned,
    "broadcast": _broadcast,
}


def laid_out(layout: str, tensor: Tensor, rng: CaseRng) -> Tensor:
    return LAYOUTS[layout](tensor, rng) if tensor.dim() and tensor.numel() else tensor
