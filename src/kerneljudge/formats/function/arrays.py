"""A function problem whose reference or solution is written in NumPy or JAX.

The search and the truth see the reference's own arrays. A case holds tensors, which can travel.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from kerneljudge.core.case import Arguments, Case, End, Function
from kerneljudge.core.records import Task
from kerneljudge.core.runtime import Runtime, find_runtime
from kerneljudge.errors import InputError, KernelRefused
from kerneljudge.formats.function.file import FileProblem
from kerneljudge.formats.function.libraries import solution_library
from kerneljudge.formats.function.problem import Workload
from kerneljudge.inputs.calling import as_reference
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.nested import leaves
from kerneljudge.numerics.tensors import deep_copy, same_values
from kerneljudge.runtimes.arrays import (
    JAX,
    NUMPY,
    TORCH,
    ArrayRuntime,
    JaxRuntime,
    as_tensors,
    library_of,
)


def versions_of(arguments: Arguments) -> list[int]:
    return [array._version for array in Outcome(None, *as_tensors(arguments)).arrays]


def array_facts(before: Arguments, after: Arguments, versions: list[int]) -> dict[str, Any]:
    """For a task's `spec`, from the arguments around one call of the reference.

    `versions` are those that `after` had before it. Making an input may already have written it.
    """
    libraries = [library for leaf in leaves(before) if (library := library_of(leaf))]
    was, now = (Outcome(None, *as_tensors(side)).arrays for side in (before, after))
    written = [
        position
        for position, (old, new, version) in enumerate(zip(was, now, versions, strict=False))
        if new._version != version
        or old.shape != new.shape
        or not bool(same_values(old, new).all())
    ]
    return {"libraries": libraries, "written": written}


def has_arrays(task: Task) -> bool:
    return _inputs_library(task) != TORCH or solution_library(task.kernel, TORCH) != TORCH


def _inputs_library(task: Task) -> str:
    libraries = task.spec.get("libraries", ())
    return next((library for library in (JAX, NUMPY) if library in libraries), TORCH)


class ArrayProblem(FileProblem):
    shares_truths = False  # its cases follow the solution's library

    @cached_property
    def runtime(self) -> Runtime:
        if self._library == _inputs_library(self.task):
            return self.baseline_runtime
        if self._library == JAX:
            return JaxRuntime(self.task.spec.get("written", ()))
        return ArrayRuntime([NUMPY]) if self._library == NUMPY else Runtime()

    @cached_property
    def baseline_runtime(self) -> Runtime:
        if self._has_tensors:
            return find_runtime(self.settings.baseline)
        return ArrayRuntime(self.task.spec["libraries"])

    @property
    def reference(self) -> Function:
        return super().reference if self._has_tensors else self.built_by(Runtime())

    def check_feasible(self) -> None:
        if self._library == JAX and find_spec("jax") is None:
            raise KernelRefused("This kernel needs JAX, which is not installed.")
        on_host = not self._has_tensors or self._library == NUMPY
        if on_host and self.settings.device != "cpu":
            refusal = KernelRefused if self._has_tensors else InputError
            raise refusal("--device: NumPy's arrays, and inputs that are JAX's, stay on the CPU.")
        if self._has_tensors:
            return
        for name in (self.kernel.builtin or "aten", self.settings.baseline):
            if name != "aten":
                raise InputError(f"{name} needs a reference that takes PyTorch's tensors.")
        self.settings.refuse("backward", why="needs a reference that takes PyTorch's tensors")

    def cases(self) -> Iterator[Case]:
        if not self.kernel.builtin:
            self.remark(self._library, f"It was called with the arrays of {self._library}.")
        return map(_portable, super().cases())

    def cases_after(self, case: Case, end: End) -> Iterator[Case] | None:
        more = super().cases_after(case, end)
        return None if more is None else map(_portable, more)

    def timing_cases(self) -> Iterator[Case]:
        for case in super().timing_cases():
            if case.options:  # converting gradients would fall inside the clock
                self.remark(None, "Only its forward pass is timed.")
            yield replace(case, options={})

    def _case(self, kind: str, workload: Workload) -> Case:
        return _portable(super()._case(kind, workload))

    def _expectation(self, case: Case) -> Expectation:
        expectation = super()._expectation(self._native(case))
        if not self._has_tensors:
            expectation = _about_tensors(expectation, case)
        return _allowing_int32(expectation) if self._library == JAX else expectation

    def shrink(self, case: Case, still_fails: Callable[[Case], bool]) -> Case:
        smallest = super().shrink(self._native(case), lambda one: still_fails(_portable(one)))
        return _portable(smallest)

    def solution(self, folder: Path) -> Function:
        return self.runtime.build(super().solution(folder))

    def built_by(self, runtime: Runtime) -> Function:
        if self._has_tensors:
            return super().built_by(runtime)
        return as_reference(self.baseline_runtime.build(self.function))

    @cached_property
    def _library(self) -> str:
        return solution_library(self.task.kernel, _inputs_library(self.task))

    @property
    def _has_tensors(self) -> bool:
        return _inputs_library(self.task) == TORCH

    def _native(self, case: Case) -> Case:
        if not isinstance(runtime := self.baseline_runtime, ArrayRuntime):
            return case
        args, kwargs = runtime.convert((case.args, case.kwargs)).arguments
        return replace(case, args=args, kwargs=kwargs)


def _portable(case: Case) -> Case:
    args, kwargs = as_tensors((case.args, case.kwargs))
    return replace(case, args=args, kwargs=kwargs)


def _about_tensors(expectation: Expectation, case: Case) -> Expectation:
    """The same, for an outcome whose arguments are the case's tensors."""
    inputs = Outcome(None, *case.arguments)
    written = [
        position
        for position, array in enumerate(expectation.inputs.arrays)
        if any(array is one for one in expectation.writable)
    ]
    after = Outcome(expectation.reference.result, *deep_copy(case.arguments))
    for position in written:
        after.arrays[position].copy_(expectation.reference.arrays[position])
    writable = [inputs.arrays[position] for position in written]
    return replace(expectation, inputs=inputs, reference=after, writable=writable)


def _allowing_int32(expectation: Expectation) -> Expectation:
    """The same, with int32 for int64: JAX's integers have 32 bits by default."""
    outputs = [
        replace(output, other_dtypes=(*output.other_dtypes, torch.int32))
        if getattr(output.of(expectation.reference), "dtype", None) == torch.int64
        else output
        for output in expectation.outputs
    ]
    return replace(expectation, outputs=outputs)
