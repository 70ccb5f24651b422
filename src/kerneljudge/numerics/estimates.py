"""The budget of a reference that cannot be followed, estimated from outside.

Its run on float64 inputs is the truth. Each sample of noise adds three things: how far the truth
moves when the inputs are rounded once more, the reference's own error on nearby inputs, and the
noise of a sum as long as the longest dimension, for kernels that add in another order.
"""

import math
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerneljudge.numerics.arrays import is_array, is_jax, to_array, to_tensor
from kerneljudge.numerics.budgets import SAMPLES_A_ROUND
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Output, values_of
from kerneljudge.numerics.following import as_reference
from kerneljudge.numerics.formats import (
    HALF_TYPES,
    ROUNDING,
    Tolerance,
    raise_machine_fault,
    roundoff,
    widen,
)
from kerneljudge.numerics.function_budgets import Run
from kerneljudge.numerics.function_shadow import Latitude
from kerneljudge.numerics.nested import leaves, map_leaves
from kerneljudge.numerics.noise import Noise
from kerneljudge.numerics.origins import Met
from kerneljudge.numerics.repeatable import run_repeatably
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.samples import Sample
from kerneljudge.numerics.tensors import is_inexact

Change = Callable[[Tensor], Tensor]
# Code that takes float64 memory for float32 gives junk, and not a better result.
_AGREEMENT = 0.1


class Estimator:
    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Outcome,
        reference: Outcome,
        outputs: list[Output],
    ) -> None:
        self._function, self._inputs, self._outputs = function, inputs, outputs
        self._with_gradients = torch.is_grad_enabled()
        self._own = values_of(outputs, reference)
        wide = self._run(widen, wide=True)
        self.has_truth = wide is not None and all(map(_agrees, wide, self._own))
        self._truth = wide if wide and self.has_truth else [widen(v) for v in self._own]
        floats = [v.dtype for v in (*inputs.arrays, *self._own) if is_inexact(v) and v.dim()]
        self._u = min(map(roundoff, [torch.float32, *floats]))
        self._has_half = any(dtype in HALF_TYPES for dtype in floats)
        self._longest = max((n for array in inputs.arrays for n in array.shape), default=1)

    def __call__(self, tolerance: Tolerance, latitude: Latitude, seed: int) -> Run:
        noise = Noise(seed)
        lanes = [self._lane(tolerance, noise) for _ in range(SAMPLES_A_ROUND)]
        samples = [
            Sample([truth, *noisy], own.dtype) if isinstance(own, Tensor) else None
            for own, truth, *noisy in zip(self._own, self._truth, *lanes, strict=True)
        ]
        return Run(samples, smooth=False, met=Met(has_half=self._has_half))

    def _lane(self, tolerance: Tolerance, noise: Noise) -> list[Any]:
        u = self._u * tolerance.noise_factor
        lower = max(u, tolerance.operand_u)

        def rounded_again(values: Tensor) -> Tensor:
            half = values.dtype in HALF_TYPES
            return _moved(values, noise, ROUNDING * roundoff(values.dtype) if half else 2 * lower)

        def nearby(values: Tensor) -> Tensor:
            return _moved(values, noise, 2 * roundoff(values.dtype)).to(values.dtype)

        if self.has_truth:
            lane = self._run(rounded_again, wide=True) or self._truth
            nearby_inputs = self._changed(self._inputs, nearby, wide=False)
            own = self._run(lambda values: values, wide=False, inputs=nearby_inputs)
            exact = self._run(widen, wide=True, inputs=nearby_inputs)
            if own and exact:
                lane = list(map(_with_error, lane, own, exact))
        else:
            lane = [widen(value) for value in self._run(nearby, wide=False) or self._own]
        of_sum = ROUNDING * u * math.sqrt(2 * (self._longest + 2))
        return [
            noise.added(value, _typical(value) * of_sum) if is_inexact(value) else value
            for value in lane
        ]

    def _run(self, change: Change, wide: bool, inputs: Outcome | None = None) -> list[Any] | None:
        """The outputs on changed inputs; None if the reference refuses them, or changes shape."""
        uses_jax = any(map(is_jax, leaves((self._inputs.args, self._inputs.kwargs))))
        with (
            sys.modules["jax"].enable_x64() if wide and uses_jax else nullcontext(),
            as_reference(self._function, self._with_gradients),
            warnings.catch_warnings(action="ignore"),
        ):
            changed = self._changed(inputs or self._inputs, change, wide)
            try:
                outcome = run_repeatably(self._function, changed)
            except Exception as error:  # noqa: BLE001 - the reference is the user's, of any library
                raise_machine_fault(error)
                return None
            outcome = replace(outcome, result=named_leaves(outcome.result))
            if len(outcome.results) != sum(o.result is not None for o in self._outputs):
                return None
            values = values_of(self._outputs, outcome)
        shapes = [[getattr(value, "shape", None) for value in side] for side in (values, self._own)]
        return [widen(value) for value in values] if shapes[0] == shapes[1] else None

    @staticmethod
    def _changed(inputs: Outcome, change: Change, wide: bool) -> Outcome:
        def changed(leaf: Any) -> Any:
            values = to_tensor(leaf) if is_array(leaf) else leaf
            if not is_inexact(values) or values.itemsize == 1:  # float8 holds codes
                return leaf
            result = change(values.detach())
            if isinstance(leaf, Tensor):
                return result.requires_grad_(leaf.requires_grad)
            wide_type = np.complex128 if result.is_complex() else np.float64
            return to_array(widen(result), like=leaf, dtype=wide_type if wide else leaf.dtype)

        return Outcome(None, *map_leaves(changed, (inputs.args, inputs.kwargs)))


def _moved(values: Tensor, noise: Noise, relative: float) -> Tensor:
    """Ones stay, as zeros do: they are masks, or the edge of a domain."""
    wide = widen(values)
    size = wide.abs().nan_to_num(0, 0)
    return noise.added(wide, size.masked_fill(size == 1, 0) * relative)


def _with_error(lane: Any, own: Any, exact: Any) -> Any:
    return lane + (own - exact).nan_to_num(0, 0, 0) if is_inexact(lane) else lane


def _typical(values: Tensor) -> Tensor:
    squares = values.abs().nan_to_num(0, 0).square()
    return (squares + squares.mean()).sqrt()


def _agrees(wide: Any, own: Any) -> bool:
    if not is_inexact(own):
        return True
    finite = widen(own).isfinite()
    gap = (wide - widen(own))[finite].abs()
    return not gap.numel() or bool(gap.median() <= _AGREEMENT * wide[finite].abs().max())
