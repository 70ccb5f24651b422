"""A model on a backend's kernels: each call is held to its rule, then the whole to its budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kerneljudge.core.case import Case, Function
from kerneljudge.core.problem import Contract
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.kernelbench.problem import KernelBenchProblem
from kerneljudge.formats.kernelbench.setup import OWN
from kerneljudge.formats.models.backend import BuiltinKernels, OnKernels, backend_kernels
from kerneljudge.inputs.calling import COTANGENTS
from kerneljudge.numerics.blame import Witnessed
from kerneljudge.numerics.calls import Call, Outcome, find_operator
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.expectation import Assessment, Expectation, combined
from kerneljudge.numerics.formats import Tolerance, raise_machine_fault
from kerneljudge.numerics.repeatable import run_repeatably
from kerneljudge.torchapi import REJECTED

_GARBLED = Assessment(
    Mismatch("the record of its kernel calls is not one that the model could leave"), math.inf
)


@dataclass
class WitnessedExpectation(Expectation):
    whole: Expectation = field(kw_only=True)
    settings: Settings = field(kw_only=True)

    def assess(self, outcome: Outcome, *, excusing: bool = True) -> Assessment:
        match outcome.result:
            case {"result": result, "raised": raised, "calls": list(calls)} if calls or raised:
                each = combined(self._assess_call(n, call) for n, call in enumerate(calls, 1))
                if each.mismatch:
                    return each
                if raised:
                    why = f"no kernel left its budget, but the model raised {raised}"
                    return Assessment(Mismatch(why), math.inf)
                whole = replace(self.whole, tolerance=self.tolerance)
                found = whole.assess(replace(outcome, result=result), excusing=excusing)
                if found.mismatch and calls:
                    why = f"{found.mismatch.message}, though no single kernel left its budget"
                    return replace(found, mismatch=replace(found.mismatch, message=why))
                return combined([found, each])
        return _GARBLED

    def _assess_call(self, number: int, call: Any) -> Assessment:
        match call:
            case (str(name), (tuple(args), dict(kwargs)), (result, tuple(after), dict(named))):
                tolerance = Tolerance(self.tolerance.precision, self.settings.ulp_limits.get(name))
                try:
                    made = Call(find_operator(name), args, kwargs)
                    made.outcome()
                except (InputError, *REJECTED) as error:
                    raise_machine_fault(error)
                    return _GARBLED
                return Witnessed(made, Outcome(result, after, named)).assess(number, tolerance)
        return _GARBLED


class BackendProblem(KernelBenchProblem):
    contract = Contract(replaces_work=False, profiled=False, repeated=False)
    shares_truths = False
    # Every call is judged, and the operator suites vary each one's inputs further.
    searched = False
    variants = ("signed",)
    gradient_variants = ("large",)

    def candidate(self, folder: Path) -> Function:
        kernels = backend_kernels(self.kernel, self._operators, self.settings.attempt, folder)
        return OnKernels(self.reference, kernels)

    def baseline(self) -> Function:
        runner = super().baseline()
        if self.settings.baseline == "compile":
            return runner
        # Routed as the candidate is, so that both sides pay for it.
        return OnKernels(runner, BuiltinKernels("aten", self._operators))

    @property
    def _operators(self) -> tuple[str, ...]:
        return self.setup.operators or ()

    @cached_property
    def _rehearsal(self) -> OnKernels:
        kernels = BuiltinKernels(self.kernel.builtin or "aten", self._operators)
        return OnKernels(self.reference, kernels)

    def cases(self) -> Iterator[Case]:
        used: set[str] = set()
        for case in super().cases():
            # A backward case holds its forward pass too.
            if self.setup.backward and COTANGENTS not in case.options:
                if case.id == OWN:
                    super().expect(case)  # finds out whether the model is weak
                continue
            if called := self._kernels_called(case):
                used |= called
                yield replace(case, options=case.options | {"witnessed": True})
        if not used:
            raise InputError("the model calls none of the kernels")
        if self.setup.operators:
            self.remark(None, f"It ran on the kernels of {', '.join(sorted(used))}.")

    def expect(self, case: Case) -> Expectation | None:
        whole = super().expect(case)
        if whole is None or "witnessed" not in case.options:
            return whole
        shared = whole.inputs, whole.reference, whole.outputs, whole.rule
        return WitnessedExpectation(
            *shared, tolerance=whole.tolerance, whole=whole, settings=self.settings
        )

    def _kernels_called(self, case: Case) -> set[str]:
        self._rehearsal.routing.calls.clear()
        run_repeatably(self._rehearsal, Outcome(None, *case.arguments))
        return set(self._rehearsal.routing.calls)
