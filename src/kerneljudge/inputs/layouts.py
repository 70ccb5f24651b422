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


def _outer_swapped(tensor: Tensor, rng: CaseRng) -> Tensor:
    """As attention's heads and positions often are. The last dimension stays dense."""
    if tensor.dim() < 3:
        return tensor
    return tensor.transpose(-2, -3).contiguous().transpose(-2, -3)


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
    dims = [dim for dim, size in enumerate(tensor.shape) if size > 1]
    return broadcast(tensor, [rng.python.choice(dims)] if dims else [])


def broadcast(tensor: Tensor, dims: list[int]) -> Tensor:
    """The first slice, repeated. The rest stay in memory: a kernel that takes the view for
    dense then gives a wrong answer, where it might have crashed the caller."""
    first = tuple(slice(1 if dim in dims else None) for dim in range(tensor.dim()))
    return tensor.clone(memory_format=torch.contiguous_format)[first].expand(tensor.shape)


LAYOUTS: dict[str, Callable[[Tensor, CaseRng], Tensor]] = {
    "transposed": _transposed,
    "channels last": _channels_last,
    "every other element": _stepped,
    "sliced": _sliced,
    "unaligned": _unaligned,
    "broadcast": _broadcast,
    "outer dimensions swapped": _outer_swapped,
}


def laid_out(layout: str, tensor: Tensor, rng: CaseRng) -> Tensor:
    return LAYOUTS[layout](tensor, rng) if tensor.dim() and tensor.numel() else tensor


def laid_out_like(values: Tensor, like: Tensor) -> Tensor:
    """With the type, device, order of dimensions and broadcasting of `like`."""
    values = values.to(like.device, like.dtype)
    if values.dim() != like.dim() or like.is_contiguous():
        return values.contiguous()
    repeated = [d for d in range(like.dim()) if like.stride(d) == 0 and like.shape[d] > 1]
    if repeated:
        return broadcast(values, repeated)
    return _permuted(values, sorted(range(like.dim()), key=lambda dim: -like.stride()[dim]))
