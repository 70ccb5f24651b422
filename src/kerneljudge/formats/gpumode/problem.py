"""One problem: `generate_input` makes the single argument of `ref_kernel` and `custom_kernel`."""

import random
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from kerneljudge.core.case import Arguments, Function
from kerneljudge.core.own_checks import Comparison, OwnRule
from kerneljudge.core.problem import Contract
from kerneljudge.core.records import OwnFault, Task
from kerneljudge.core.settings import Settings
from kerneljudge.core.sources import importing_from, load_defined, write_source
from kerneljudge.formats.function.modules import (
    MODULE,
    ProblemFault,
    check_defines,
    entry_text,
    problem_code,
    run_module,
)
from kerneljudge.formats.function.problem import Workload
from kerneljudge.formats.function.published import PublishedProblem
from kerneljudge.formats.gpumode.generating import Allocations
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.tensors import deep_copy
from kerneljudge.runtimes.emulation import Emulator

CANDIDATE, SUBMISSION = "custom_kernel", "submission.py"
_SEED_OFFSETS = 1 << 12  # few, since a problem may add its seed to its values


class Listed(msgspec.Struct):
    """One of a problem's tests or benchmarks."""

    name: str
    arguments: dict[str, Any]
    elements: int = 0
    judged: bool = True
    timed: bool = False


class Spec(msgspec.Struct, omit_defaults=True):
    """A task's `spec`."""

    listed: list[Listed] = []
    description: str = ""
    scratch: list[str] = []
    dtypes: list[str] = []  # of the results
    resized: bool = False
    notes: list[str] = []
    refusal: str | None = None


class GpuModeProblem(PublishedProblem):
    # A contest lists its sizes and settings, and submissions are tuned to them.
    assume = (*PublishedProblem.assume, "sizes", "scalars")

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.spec = msgspec.convert(task.spec, Spec)
        assert task.problem is not None
        self._source, self.reference_text = task.problem, entry_text(task.problem)
        self._generator = Emulator(device=settings.device)  # for all its code but the reference
        self._folder = tempfile.TemporaryDirectory(prefix="kerneljudge-problem-")
        entry = write_source(self._source, Path(self._folder.name))
        with importing_from(entry.parent):
            self._module, _ = self._generator.wrap(run_module)(self.reference_text, str(entry))
        sys.modules[MODULE] = self._module  # a worker finds the inputs' classes there
        check_defines(self._module, ("generate_input", "ref_kernel"))
        self.contract = Contract(defines=CANDIDATE, scratch=tuple(self.spec.scratch))
        self.is_resized = self.spec.resized
        if self.spec.resized:
            self.labels.append("resized")

    @cached_property
    def function(self) -> Function:
        return self._with_result_types(self._module.ref_kernel)

    @property
    def is_emulated(self) -> bool:
        """Inputs that ask for CUDA do not make the reference any less a baseline."""
        return self.emulator.emulated and self.emulator.for_gpu

    def workloads(self) -> Sequence[Workload]:
        return [self._workload(listed) for listed in self._fitting if listed.judged]

    def timed_workloads(self) -> Sequence[Workload]:
        return [self._workload(listed) for listed in self._fitting if listed.timed]

    def solution(self, folder: Path) -> Function:
        """Beside the problem's files, which it may import."""
        given = self.kernel.source
        assert given is not None
        own = {SUBMISSION if name == given.entry else name: t for name, t in given.files.items()}
        source = replace(given, entry=SUBMISSION, files=own | self._source.files)
        return self._with_result_types(load_defined(replace(self.kernel, source=source), folder))

    def shown_files(self) -> dict[str, str]:
        shown = {n: t for n, t in self._source.files.items() if n != "utils.py"}
        return {self._source.entry: ""} | shown | {"description": self.spec.description}

    def workload_rule(self, name: str) -> OwnRule | None:
        if not hasattr(self._module, "check_implementation"):
            return None
        return OwnRule("GPU MODE", "its check_implementation", self._own_check)

    def generate(self, arguments: dict[str, Any], limit: float = float("inf")) -> Any:
        def watched() -> Any:
            with Allocations(limit):
                return self._module.generate_input(**arguments)

        return self._generator.wrap(watched)()

    @cached_property
    def _fitting(self) -> list[Listed]:
        names = self.that_fit({listed.name: listed.elements for listed in self.spec.listed})
        return [listed for listed in self.spec.listed if listed.name in names]

    def _workload(self, listed: Listed) -> Workload:
        return Workload(listed.name, partial(self._arguments, listed.arguments))

    def _arguments(self, arguments: dict[str, Any]) -> Arguments:
        """Generate an input. A listed seed is public, so the run's is mixed in."""
        if isinstance(arguments.get("seed"), int):
            arguments = arguments | {"seed": arguments["seed"] + random.randrange(_SEED_OFFSETS)}
        return (self.generate(arguments),), {}

    def _with_result_types(self, function: Function) -> Function:
        """Cast its results to the listed types, since its harness compares across types."""
        dtypes = [getattr(torch, name) for name in self.spec.dtypes]

        def cast(value: Any, dtype: torch.dtype) -> Any:
            if not isinstance(value, Tensor) or value.dtype == dtype:
                return value
            truncates = value.is_floating_point() and not dtype.is_floating_point
            return value if truncates and not torch.equal(value, value.round()) else value.to(dtype)

        @wraps(function)
        def call(data: Any) -> Any:
            result = function(data)
            if isinstance(result, tuple | list) and len(result) == len(dtypes):
                return tuple(map(cast, result, dtypes))
            return cast(result, dtypes[0]) if len(dtypes) == 1 else result

        # Scratch tensors are named after this parameter, whatever the problem calls it.
        del call.__wrapped__
        return call

    def _own_check(self, expectation: Expectation, outcome: Outcome) -> Comparison:
        """Run the problem's check, which gives a pair, or in older problems its objections."""
        # Copied apart: an untouched buffer is the judge's own, and the check's reference fills it.
        data = deep_copy(expectation.inputs.args[0], self.settings.device)
        result = deep_copy(outcome.result, self.settings.device)
        try:
            with problem_code("check_implementation"):
                answer = self._generator.wrap(self._module.check_implementation)(data, result)
        except ProblemFault:  # as on a result that is no tensor
            return Comparison(OwnFault.RAISED)
        accepted = answer[0] if isinstance(answer, tuple) else not answer
        return Comparison(None if accepted else OwnFault.VALUES)
