"""A definition with its workloads, as a function problem."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torch import Tensor

from kerneljudge.core.case import Arguments, Case, Function
from kerneljudge.core.own_checks import Closeness, OwnRule
from kerneljudge.core.problem import Contract
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.flashinfer import axes, calling, schema
from kerneljudge.formats.flashinfer.inputs import make_arguments
from kerneljudge.formats.flashinfer.stored import DEFINITION, REFERENCE, from_task
from kerneljudge.formats.function.problem import Workload
from kerneljudge.formats.function.published import PublishedProblem
from kerneljudge.numerics.expectation import Expectation


class DefinitionProblem(PublishedProblem):
    contract = Contract(defines=calling.ENTRY)

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.definition, workloads, self._blobs, self.spec = from_task(task)
        self._workloads = {workload.uuid: workload for workload in workloads}
        self._module, self._run = calling.load_reference(self.definition, self.emulator)
        self.left_out |= self.spec.left_out
        self.is_resized = bool(self.spec.constants)
        if self.spec.resized:
            self.labels.append("resized")

    @property
    def function(self) -> Function:
        return self._run

    def workloads(self) -> Sequence[Workload]:
        return [Workload(name, partial(self._arguments, name)) for name in self._fitting]

    def check_feasible(self) -> None:
        source, build = self.kernel.source, self.spec.build
        if source is None or build is None or not calling.is_compiled(source):
            return
        if self.settings.device == "cpu" and any(name.endswith(".cu") for name in source.files):
            raise InputError("It needs a GPU: it is written in CUDA C++.")
        binding = build.binding or ("torch" if self.spec.sol else "tvm-ffi")
        if binding != "torch" and "PYBIND11_MODULE" not in self.kernel.text:
            raise InputError("Its binding is tvm-ffi. Only the torch binding can be built.")

    def solution(self, folder: Path) -> Function:
        build = self.spec.build
        function = calling.load_solution(self.kernel, build, self.spec.changed_lines, folder)
        if build is None or not build.destination_passing_style:
            return calling.returning_outputs(function, self.definition)
        workloads = list(self._workloads.values())
        return calling.with_destinations(function, self.definition, workloads, self.spec.sol)

    def search_options(self) -> dict[str, Any]:
        return {"axes": self._varying_axes(), "valid_sizes": self._are_valid}

    def expect(self, case: Case) -> Expectation | None:
        """None for an invented case that breaks a constraint, one on values too."""
        if case.family:
            shown = axes.sizes_of(self.definition, case.args)
            sizes = axes.resolved(self.definition, shown, complete=False)
            if axes.broken_constraint(self.definition, sizes, case.args):
                return None
        return super().expect(case)

    def shown_files(self) -> dict[str, str]:
        assert self.task.problem is not None
        return {name: self.task.problem.files[name] for name in (REFERENCE, DEFINITION)}

    def workload_rule(self, name: str) -> OwnRule | None:
        if self.spec.sol:
            return _sol_rule(self._workloads[name].tolerance or schema.Tolerance())
        share = 0.95 if self.definition.op_type == "moe" else 1.0
        close = Closeness(
            1e-2, 1e-2, adds=False, share=share, matching=(), only_finite=True, same_dtype=True
        )
        text = f"{share:.0%} of elements within 1e-2, absolute or relative, and all finite"
        return OwnRule("FlashInfer-Bench", text, close, itemised=True)

    @cached_property
    def _fitting(self) -> list[str]:
        count = partial(axes.elements, self.definition)
        return self.that_fit({name: count(one.axes) for name, one in self._workloads.items()})

    def _arguments(self, name: str) -> Arguments:
        workload, load = self._workloads[name], self._blobs.load
        sol, device = self.spec.sol, self.settings.device
        made = make_arguments(self.definition, workload, self._module, load, sol=sol, device=device)
        return tuple(v.detach() if isinstance(v, Tensor) else v for v in made), {}

    def _varying_axes(self) -> dict[str, list[tuple[int, int]]]:
        """Where each variable axis lies. Empty if one is in no input, as outputs may then vary."""
        slots: dict[str, list[tuple[int, int]]] = {}
        fixed = axes.resolved(self.definition, {}, complete=False)
        for position, operand in enumerate(self.definition.inputs.values()):
            for dim, name in enumerate(map(str, operand.shape or ())):
                if name in self.definition.axes and name not in fixed:
                    slots.setdefault(name, []).append((position, dim))
        return slots if slots.keys() >= set(axes.variables(self.definition)) else {}

    def _are_valid(self, shown: dict[str, int]) -> bool:
        try:
            sizes = axes.resolved(
                self.definition, {name: shown[name] for name in axes.variables(self.definition)}
            )
        except InputError:
            return False
        return shown.items() <= sizes.items() and not axes.broken_constraint(self.definition, sizes)


def _sol_rule(tolerance: schema.Tolerance) -> OwnRule:
    share, cap = tolerance.required_matched_ratio, tolerance.max_error_cap
    close = Closeness(
        tolerance.max_atol,
        tolerance.max_rtol,
        share=share,
        cap=math.inf if cap is None else cap,
        matching=("-inf",) if tolerance.allow_negative_inf else (),
        only_finite=True,
        same_dtype=True,
        refuses_zeros=True,
    )
    text = f"{share:.0%} of elements within atol {close.atol:.2g} and rtol {close.rtol:.2g}"
    return OwnRule("SOL-ExecBench", text, close, itemised=True)
