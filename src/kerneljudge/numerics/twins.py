"""The float64 twins of a function's tensors, and of the numbers that it takes out of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import wide_type, widen
from kerneljudge.numerics.tensors import view_like
from kerneljudge.numerics.truth import as_float64


@dataclass(frozen=True)
class _Twin:
    dtype: torch.dtype  # of the real memory, which a view may reinterpret
    lanes: list[Tensor]


class Twins:
    """`count` lanes for each tensor. The first is the truth, and the others carry noise."""

    def __init__(self, count: int) -> None:
        self.count = count
        # Keyed by memory, so that views and in-place writes need no bookkeeping.
        self._twins: WeakKeyDictionary[Any, _Twin] = WeakKeyDictionary()
        self._numbers: dict[float, list[float]] = {}  # the lanes of what `.item()` gave

    def followed(self, tensor: Tensor) -> bool:
        """Whether any rounding went into it. If not, its own values are the truth."""
        twin = self._twins.get(tensor.untyped_storage())
        return twin is not None and twin.dtype == tensor.dtype.to_real()

    def lanes(self, tensor: Tensor) -> list[Tensor]:
        if not self.followed(tensor):
            return [widen(tensor.detach())] * self.count
        twin = self._twins[tensor.untyped_storage()]
        return [view_like(memory, tensor, wide_type(tensor.dtype)) for memory in twin.lanes]

    def lane_calls(self, call: Call) -> list[Call]:
        """The call on each lane. Where no argument has noise, they are one object."""
        call = call.functional()
        arguments = call.tensors()
        lanes = {id(tensor): self.lanes(tensor) for tensor in arguments}

        # A small whole number is more likely a constant of the code's own.
        floats = (v for v in call.args if type(v) is float and (v % 1 or abs(v) > 1024))
        numbers = [v for v in floats if v in self._numbers]

        def twin(value: Any, index: int) -> Any:
            if isinstance(value, Tensor):
                return lanes[id(value)][index]
            known = type(value) is float and value in numbers
            return self._numbers[value][index] if known else widen(value)

        def lane(index: int) -> Call:
            return as_float64(call.map(lambda value: twin(value, index)))

        if not numbers and not any(map(self.followed, arguments)):
            return [lane(0)] * self.count
        return [lane(index) for index in range(self.count)]

    def keep_number(self, number: Any, source: Tensor) -> None:
        if type(number) is float and self.followed(source):
            self._numbers[number] = [lane.item() for lane in self.lanes(source)]

    def number_lanes(self, number: float) -> list[Tensor] | None:
        """For a result that is a Python float, which only `.item()` can have rounded."""
        if not self._numbers:
            return None
        if number in self._numbers:
            return list(torch.tensor(self._numbers[number], dtype=torch.float64))
        # Python has worked on it, out of sight. It gets the noisiest number's relative noise.
        known = torch.tensor(
            [[*lanes, real] for real, lanes in self._numbers.items()], dtype=torch.float64
        )
        shares = (known[:, 1:] / known[:, :1]).nan_to_num(1, 1, 1)
        worst = shares[(shares - 1).abs().amax(1).argmax()]
        return [worst.new_tensor(number), *(number * (1 + (worst[:-1] - 1) * 2**0.5))]

    def follow(self, tensor: Tensor) -> None:
        """Give a tensor lanes of its own, which start from its present values."""
        if not self.followed(tensor):
            count = tensor.untyped_storage().nbytes() // tensor.itemsize
            whole = widen(tensor.detach().as_strided((count,), (1,), 0))
            self.adopt(tensor, [whole.clone() for _ in range(self.count)])

    def adopt(self, tensor: Tensor, memories: Sequence[Tensor]) -> None:
        self._twins[tensor.untyped_storage()] = _Twin(tensor.dtype.to_real(), list(memories))

    def bind(self, real: Tensor, lanes: Sequence[Tensor]) -> None:
        if real.numel() == 0:
            return
        if not self.followed(real):
            if _interchangeable(real, lanes):
                self.adopt(real, lanes)
                return
            self.follow(real)
        for target, value in zip(self.lanes(real), lanes, strict=True):
            target.copy_(value)

    def make_constant(self, tensor: Tensor) -> None:
        """Its real values become those of every lane."""
        if self.followed(tensor):
            self.bind(tensor, [widen(tensor)] * self.count)


def _interchangeable(real: Tensor, lanes: Sequence[Tensor]) -> bool:
    """Whether the lanes can serve as the twin's memory, without a copy."""
    if len({lane.data_ptr() for lane in lanes}) < len(lanes) or real.is_conj():
        return False
    slots = real.untyped_storage().nbytes() // real.itemsize
    return all(
        lane.dtype == wide_type(real.dtype)
        and (lane.stride(), lane.storage_offset()) == (real.stride(), real.storage_offset())
        and lane.untyped_storage().nbytes() == slots * lane.itemsize
        and not lane.is_conj()
        for lane in lanes
    )
