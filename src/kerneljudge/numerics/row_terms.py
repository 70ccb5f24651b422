"""The row term of attention's backward pass, which a fused kernel takes from its rounded output.

The softmax's gradient subtracts Σ P·dP from each row, where dP = dO·Vᵀ. Flash attention never
holds a whole row, and computes the equal Σ O·dO from the output O = P·V, as it was stored. That
errs by the size of the terms, however far they cancel, which no rounding of dP does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.noise import Noise
from kerneljudge.numerics.twins import Twins

_MOST_EXCESS = 100  # past float32's range, and far within float64's


@dataclass(frozen=True)
class Product:
    """A tensor that is `left @ right` of half-precision data, perhaps times `weights`."""

    left: Tensor
    right: Tensor
    half: torch.dtype
    weights: Tensor | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.left.shape[:-1], self.right.shape[-1]

    def is_all_of(self, tensor: Tensor) -> bool:
        """Whether the tensor, which is in the product's memory, has the product's rows."""
        whole = tensor.numel() == torch.Size(self.shape).numel() > 0 and tensor.is_contiguous()
        return whole and tensor.shape[-1:] == self.shape[-1:]

    def weighted(self, weights: Tensor) -> "Product":
        return replace(self, weights=weights.detach())

    def row_errors(self, noise: Noise, count: int) -> list[Tensor]:
        """Samples of each row's error, as columns. Rows that are alike err alike."""
        assert self.weights is not None
        output = self.weights.double().reshape(self.shape) @ self.right.double().mT
        sums = ((noise.rounding(output, self.half) * self.left).sum(-1) for _ in range(count))
        return [each.nan_to_num(0, 0, 0).view(*self.weights.shape[:-1], 1) for each in sums]


Products = dict[str, Product]  # by the name of the argument


def product_after(call: Call, given: Products, half: torch.dtype | None) -> Product | None:
    """What the call's result is, if it is a product, or a cast or a weighting of one."""
    name = family(call.op)
    if call.written():
        return None
    if name in ("mm", "bmm") and half:
        return Product(call["self"].detach(), call["mat2"].detach(), half)
    if name in ("_to_copy", "_unsafe_view"):
        return given.get("self")
    if name == "mul":
        for one, other in (("self", "other"), ("other", "self")):
            alike = one in given and getattr(call[other], "shape", None) == call[one].shape
            if alike and given[one].weights is None and call[other].is_floating_point():
                return given[one].weighted(call[other])
    return None


def with_row_noise(
    call: Call, given: Products, lanes: Sequence[Tensor], noise: Noise
) -> Sequence[Tensor]:
    """For the softmax's gradient, as one operator or spelled out with a sum."""
    name = family(call.op)
    if name == "_softmax_backward_data" and "grad_output" in given:
        weights = call["output"]
        if not _is_last(call["dim"], weights):
            return lanes
        rows = given["grad_output"].weighted(weights).row_errors(noise, len(lanes) - 1)
        errors = [row * weights for row in rows]
    elif name == "sum" and "self" in given and given["self"].weights is not None:
        dims = list(call.get("dim", ()))
        if len(dims) != 1 or not _is_last(dims[0], call["self"]):
            return lanes
        rows = given["self"].row_errors(noise, len(lanes) - 1)
        errors = [row.view(lanes[0].shape) for row in rows]
    else:
        return lanes
    return [lanes[0], *(lane + error for lane, error in zip(lanes[1:], errors, strict=True))]


def is_softmax(call: Call) -> bool:
    return family(call.op) in ("_softmax", "_safe_softmax")


def recomputed(call: Call, lanes: Sequence[Tensor], twins: Twins, noise: Noise) -> Sequence[Tensor]:
    """The lanes of a softmax or its gradient, as a fused backward pass has them.

    It recomputes the logits, and may round them otherwise than the forward pass did. The
    log-sum-exp and the row term are still those of the forward pass.
    """
    if is_softmax(call):
        saved, *own = (lane.logsumexp(call["dim"], True) for lane in twins.lanes(call["self"]))
        excess = ((each - saved).nan_to_num(0, 0, 0).clamp(max=_MOST_EXCESS) for each in own)
        return [lanes[0], *(lane * by.exp() for lane, by in zip(lanes[1:], excess, strict=True))]
    if family(call.op) != "_softmax_backward_data":
        return lanes
    (saved, *own), gradient = twins.lanes(call["output"]), twins.lanes(call["grad_output"])[0]
    moves = (((each - saved) * gradient).sum(call["dim"], True) for each in own)
    # Of either sign, or it would only undo the noise of a kernel that sums its own weights.
    errors = (each * move * noise.sign() for each, move in zip(own, moves, strict=True))
    return [lanes[0], *(lane + error for lane, error in zip(lanes[1:], errors, strict=True))]


def _is_last(dim: int, tensor: Tensor) -> bool:
    return dim in (-1, tensor.dim() - 1)
