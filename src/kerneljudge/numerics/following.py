"""Running a reference under a shadow, and reading its outputs' lanes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerneljudge.numerics.arrays import is_array, to_tensor
from kerneljudge.numerics.budgets import SAMPLES_A_ROUND
from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.constants import only_constants_differ
from kerneljudge.numerics.expectation import Budgets, Output
from kerneljudge.numerics.formats import Tolerance, full_precision, raise_machine_fault, widen
from kerneljudge.numerics.function_budgets import Run, function_budgets
from kerneljudge.numerics.function_shadow import FunctionShadow, Latitude
from kerneljudge.numerics.noise import Noise
from kerneljudge.numerics.repeatable import repeatable, run_repeatably
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.samples import Sample, chosen_by
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.shadow import Shadow
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.numerics.ties import Choice
from kerneljudge.numerics.unfused import unfused
from kerneljudge.torchapi import REJECTED, outside_modes

_EXITS = (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr, Tensor.tolist)


class Exits(TorchFunctionMode):
    """Sees floating-point data leave PyTorch's operators, where no shadow can follow it."""

    seen = False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _EXITS and is_inexact(args[0]) and args[0].numel() > 1:
            self.seen = True
        return func(*args, **(kwargs or {}))


@dataclass(frozen=True)
class Followed:
    """One run of a reference."""

    outcome: Outcome
    shadow: FunctionShadow
    in_float64: bool
    returns_arrays: bool  # floating ones, of another library

    def run(self, outputs: list[Output]) -> Run:
        values = [_value(output, self.outcome) for output in outputs]
        number_type = torch.float64 if self.in_float64 else torch.float32
        return Run(
            samples=[self._sample(value, number_type) for value in values],
            smooth=not self.shadow.jumps,
            met=self.shadow.met,
            open_choices=self.shadow.open_choices(tensors(values)),
        )

    def _sample(self, value: Any, number_type: torch.dtype) -> Sample | None:
        choices = [choice for _, choice in self.shadow.choices]
        sample = _sample(value, self.shadow, number_type, choices)
        if sample is None or not isinstance(value, Tensor):
            return sample
        return replace(sample, origin=self.shadow.origins.of(value))


class Follower:
    """Follows one reference on one input, as often as its budgets need."""

    def __init__(self, function: Callable[..., Any], inputs: Outcome) -> None:
        self._function, self._inputs = function, inputs
        self._with_gradients = torch.is_grad_enabled()
        # A scalar in float64, such as an epsilon from NumPy, does not set the working type.
        sized = [array for array in inputs.arrays if array.dim()] or inputs.arrays
        self._in_float64 = any(map(_is_float64, sized))
        self._outputs: list[Output] = []
        self._first: dict[tuple[Tolerance, Latitude, int], Run] = {}

    def start(self, tolerance: Tolerance, watch: Exits | None = None) -> Followed:
        """The first run, which also finds the working type."""
        first = self._follow(tolerance, Latitude(), 0, watch or nullcontext())
        if self._in_float64 or not any(map(_is_float64, first.outcome.results)):
            return first
        self._in_float64 = True
        return self._follow(tolerance, Latitude(), 0, nullcontext())

    def keep(self, first: Followed, tolerance: Tolerance, outputs: list[Output]) -> Run:
        """Name the outputs, and let the first run serve as the first sample."""
        self._outputs = outputs
        run = self._first[tolerance, Latitude(), 0] = first.run(outputs)
        return run

    def __call__(self, tolerance: Tolerance, latitude: Latitude, seed: int) -> Run:
        kept = self._first.pop((tolerance, latitude, seed), None)
        if kept is not None:
            return kept
        try:
            followed = self._follow(tolerance, latitude, seed, nullcontext())
        except REJECTED as error:
            raise_machine_fault(error)
            if latitude.world is None:
                raise
            # A turned code has left the reference's domain, as an index out of range does.
            return self(tolerance, replace(latitude, world=None), seed)
        return followed.run(self._outputs)

    def _follow(
        self,
        tolerance: Tolerance,
        latitude: Latitude,
        seed: int,
        watch: AbstractContextManager[Any],
    ) -> Followed:
        latitude = replace(latitude, in_float64=self._in_float64)
        shadow = FunctionShadow(SAMPLES_A_ROUND, seed, tolerance, latitude)

        def followed(*args: Any, **kwargs: Any) -> Any:
            shadow.receive(tensors((args, kwargs)))
            with shadow, watch:
                return self._function(*args, **kwargs)

        with as_reference(self._function, self._with_gradients):
            outcome = run_repeatably(followed, self._inputs)
            arrays = (to_tensor(leaf) for leaf in outcome.results if is_array(leaf))
            returns_arrays = any(map(is_inexact, arrays))
            outcome = replace(outcome, result=named_leaves(outcome.result))
        return Followed(outcome, shadow, self._in_float64, returns_arrays)


@contextmanager
def as_reference(function: Callable[..., Any], with_gradients: bool) -> Iterator[None]:
    """On PyTorch's own kernels, unfused and at full precision, whatever the caller has enabled."""
    with (
        outside_modes(),
        torch.set_grad_enabled(with_gradients),
        full_precision(),
        unfused(),
        repeatable(function),
    ):
        yield


def chain_budgets(call: Call, outputs: list[Output], tolerance: Tolerance) -> Iterator[Budgets]:
    """For an operator that PyTorch defines as calls of others. It is held as written."""

    def runner(tolerance: Tolerance, latitude: Latitude, seed: int) -> Run:
        shadow = Shadow(SAMPLES_A_ROUND, Noise(seed), tolerance.precision)

        def followed(*args: Any, **kwargs: Any) -> Any:
            with shadow:
                return call.op(*args, **kwargs)

        with as_reference(call.op, torch.is_grad_enabled()):
            outcome = run_repeatably(followed, Outcome(None, call.args, call.kwargs))
        samples = [_sample(output.of(outcome), shadow, torch.float64, []) for output in outputs]
        return Run(samples, smooth=not shadow.jumps)

    return function_budgets(runner, tolerance)


def _value(output: Output, outcome: Outcome) -> Any:
    """None where another world has taken a path with fewer outputs."""
    return None if (output.result or 0) >= max(1, len(outcome.results)) else output.of(outcome)


def _sample(
    value: Any, shadow: Shadow, number_type: torch.dtype, choices: list[Choice]
) -> Sample | None:
    if type(value) is float:
        return Sample(shadow.twins.number_lanes(value) or [as_tensor(value)] * 2, number_type)
    if not isinstance(value := as_tensor(value), Tensor):
        return None
    if shadow.twins.followed(value):
        lanes = shadow.twins.lanes(value)
        return Sample(lanes[:1] if only_constants_differ(lanes, value) else lanes, value.dtype)
    exact = value.detach()
    if is_inexact(value) and value.itemsize == 1:  # float8 has no arithmetic
        exact = widen(exact)
    return Sample([exact], value.dtype, chosen_by(value, choices))


def _is_float64(value: Any) -> bool:
    return is_inexact(value) and value.dtype.to_real() == torch.float64
