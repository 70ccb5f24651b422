"""A model as a function of a case. The reference and the solution are run by the same code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from kerneljudge.core.case import OPTIONS
from kerneljudge.formats.kernelbench.setup import Setup
from kerneljudge.formats.kernelbench.weights import State, parameters, with_varied_weights
from kerneljudge.inputs.calling import COTANGENTS, with_gradients
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import is_inexact, map_tensors
from kerneljudge.torchapi import outside_modes

# In place of a result that cannot be compared, since the solution holds its weights otherwise.
UNMATCHED = "unmatched"
CALLS = "calls"  # a case's option: so many in a row, each from the state that the last one left
WEIGHT_GRADIENT = "gradient of weight "
# By the reference's names: a weight, whether it is transposed, and the shape that is due.
Trained = dict[str, tuple[Tensor, bool, torch.Size] | None]


@dataclass(frozen=True)
class Placement:
    """Only float32 is recast. Integers, and any type that a problem spells out, are kept."""

    dtype: torch.dtype
    device: str

    def tensor(self, tensor: Tensor) -> Tensor:
        dtype = self.dtype if tensor.dtype == torch.float32 else tensor.dtype
        return tensor.detach().to(self.device, dtype)

    def values(self, values: Any) -> Any:
        return map_tensors(self.tensor, values)

    def model(self, model: Any) -> Any:
        if not isinstance(model, Module):
            return model
        for tensor in (*model.parameters(), *model.buffers()):
            if tensor.dtype == torch.float32 and self.dtype != torch.float32:
                tensor.data = tensor.data.to(self.dtype)
        return model.to(self.device)


@dataclass(frozen=True)
class Maker:
    """Builds a model with its initial weights, or with the zero and unit ones varied."""

    construct: Callable[[], Any]
    setup: Setup
    placement: Placement
    seed: int

    def __call__(self, varied: bool) -> Any:
        with outside_modes(), torch.enable_grad() if self.setup.backward else torch.no_grad():
            if varied:
                model = with_varied_weights(self.construct, self.seed, self.setup.evaluate)
            else:
                model = self.construct()
            if self.setup.evaluate and isinstance(model, Module):
                model.eval()
            return self.placement.model(model)


class Instance:
    """One constructed model. `call` may be a compiled or wrapped form of it."""

    def __init__(self, model: Any, setup: Setup, trained: Trained | None = None) -> None:
        self.model, self.call, self._setup = model, model, setup
        self._state = State(model) if setup.stateful else None
        self._trained = _own_weights(model) if trained is None else trained

    def __call__(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        if self._state:
            self._state.restore()
        if self._setup.random:
            torch.default_generator.manual_seed(0)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed(0)
        if COTANGENTS in options:
            with torch.enable_grad():
                return self._with_gradients(args, options[COTANGENTS])
        with torch.no_grad():
            if CALLS not in options:
                return self.call(*args)
            numbers = range(1, options[CALLS] + 1)
            return {f"call {n}": map_tensors(torch.clone, self.call(*args)) for n in numbers}

    def _with_gradients(self, args: Sequence[Any], cotangents: list[Any]) -> dict[str, Any]:
        args = map_tensors(lambda t: t.detach().requires_grad_(is_inexact(t)), list(args))
        sources = {name: t for name, t in named_leaves(args, "input").items() if is_inexact(t)}
        for name, match in self._trained.items():
            if match:
                weight = match[0] if match[0].requires_grad else match[0].detach().requires_grad_()
                sources[f"weight {name}"] = weight
        # Autograd forbids writing to a leaf.
        result = self.call(*(map_tensors(torch.clone, args) if self._setup.mutates else args))
        outputs: dict[str, Any] = with_gradients(result, sources, cotangents, twice=False)
        for name, source in sources.items():
            found = outputs[f"gradient of {name}"]
            # With no graph they are zeros, which is wrong unless the reference agrees.
            dense = found.to_dense() if isinstance(found, Tensor) else torch.zeros_like(source)
            outputs[f"gradient of {name}"] = dense
        for name, match in self._trained.items():
            gradient = outputs.pop(WEIGHT_GRADIENT + name, UNMATCHED)
            if match:
                gradient = (gradient.T if match[1] else gradient).reshape(match[2])
            outputs[WEIGHT_GRADIENT + name] = gradient
        return outputs


def _own_weights(model: Any) -> Trained:
    return {name: (w, False, w.shape) for name, w in parameters(model).items() if w.requires_grad}


class Runner:
    """Called with a case's `arguments`. Its options are `weights`, `cotangents` and `calls`."""

    def __init__(self, instance: Callable[[bool], Instance | None]) -> None:
        self._instance = instance
        self._made = {False: instance(False)}

    def instance(self, varied: bool = False) -> Instance | None:
        if varied not in self._made:
            with outside_modes():
                self._made[varied] = self._instance(varied)
        return self._made[varied]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        options = kwargs.get(OPTIONS, {})
        instance = self.instance(has_varied_weights(options))
        return instance(args, options) if instance else UNMATCHED


def has_varied_weights(options: dict[str, Any]) -> bool:
    return options.get("weights") == "varied"


def reference_runner(make: Maker, wrap: Callable[[Any], Any] = lambda model: model) -> Runner:
    def instance(varied: bool) -> Instance:
        made = Instance(make(varied), make.setup)
        made.call = wrap(made.model)
        return made

    return Runner(instance)
