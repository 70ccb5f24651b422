"""A module's weights and other state.

Zero and unit initial weights hide a solution that ignores them, so one case moves them. Each
moves by a pattern that depends only on its value and size: names, order and shapes may differ.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from kerneljudge.core.case import CaseRng

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def parameters(model: Any) -> dict[str, Tensor]:
    """Its weights by name. A solution need not be a module at all."""
    return dict(model.named_parameters()) if isinstance(model, Module) else {}


def _modules(model: Any) -> list[Module]:
    return list(model.modules()) if isinstance(model, Module) else []


def _read(model: Any, evaluate: bool) -> list[Tensor]:
    """Weights, and buffers in eval mode: training never reads running statistics."""
    reading = [module for module in _modules(model) if evaluate or not module.training]
    return [*parameters(model).values(), *(b for m in reading for b in m.buffers(recurse=False))]


def _trivial(weights: Iterable[Tensor]) -> Iterator[tuple[int, Tensor]]:
    for tensor in weights:
        if tensor.is_floating_point() and not torch.nn.parameter.is_lazy(tensor) and tensor.numel():
            first = float(tensor.detach().flatten()[0])
            if first in (0, 1) and bool((tensor == first).all()):
                yield int(first), tensor


def trivial_weights(model: Any) -> Counter[tuple[int, int]]:
    """How many there are of each value and size."""
    return Counter((value, tensor.numel()) for value, tensor in _trivial(_read(model, False)))


def varied_weight(seed: int, value: int, size: int) -> Tensor:
    return value + CaseRng(seed, "weights", value, size).uniform(size) - 0.5


def with_varied_weights(construct: Callable[[], Any], seed: int, evaluate: bool) -> Any:
    def vary(weights: list[Tensor]) -> None:
        for value, tensor in _trivial(weights):
            tensor.data.copy_(varied_weight(seed, value, tensor.numel()).view(tensor.shape))

    # As each is added, since the constructor may go on to pack or fold its weights.
    with (
        register_module_module_registration_hook(lambda _, __, new: vary(_read(new, evaluate))),
        register_module_parameter_registration_hook(lambda _, __, new: vary([new])),
    ):
        model = construct()
    vary(_read(model, evaluate))
    return model


def counterparts(reference: Any, solution: Any) -> dict[str, tuple[Tensor, bool] | None]:
    """For each trained weight, the solution's of equal values, and whether that is transposed."""
    wanted = {name: w for name, w in parameters(reference).items() if w.requires_grad}
    free = parameters(solution)
    found: dict[str, tuple[Tensor, bool] | None] = dict.fromkeys(wanted)
    for by_name in (True, False):
        for name in [name for name, match in found.items() if match is None]:
            for theirs in [other for other in free if other == name or not by_name]:
                if (transposed := _orientation(wanted[name], free[theirs])) is not None:
                    found[name] = free.pop(theirs), transposed
                    break
    return found


def _orientation(weight: Tensor, other: Tensor) -> bool | None:
    if (weight.numel(), weight.dtype) != (other.numel(), other.dtype):
        return None
    if torch.equal(weight.flatten(), other.flatten()):
        return False
    return True if other.dim() == 2 and torch.equal(weight.flatten(), other.T.flatten()) else None


def held_state(model: Any) -> dict[tuple[Module, str], Tensor]:
    """Buffers and plain tensor attributes, but for batch norm's, which training never reads."""
    return {
        (module, name): value
        for module in _modules(model)
        for name, value in (*vars(module).items(), *module.named_buffers(recurse=False))
        if isinstance(value, Tensor) and name not in _STATISTICS
    }


class State:
    """What a module held after construction, so that every call can start from it."""

    def __init__(self, model: Any) -> None:
        self._tensors = {place: t.detach().clone() for place, t in held_state(model).items()}
        self._plain = [
            (module, name, value)
            for module in _modules(model)
            for name, value in vars(module).items()
            if value is None or type(value) in (bool, int, float)
        ]

    def restore(self) -> None:
        for (module, name), tensor in self._tensors.items():
            setattr(module, name, tensor.clone())
        for module, name, value in self._plain:
            vars(module)[name] = value
