"""One operator overload in one type: its cases, and what is expected on each."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, islice

import msgspec
import psutil
import torch

from kerneljudge.core.case import Case
from kerneljudge.core.memory import parse_size
from kerneljudge.core.own_checks import Closeness, OwnRule
from kerneljudge.core.problem import Contract, Problem, Replay
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.cases import OperatorCases
from kerneljudge.formats.aten.folders import folder_name
from kerneljudge.formats.aten.scaffold import signature
from kerneljudge.formats.aten.stress.generate import smaller_calls
from kerneljudge.formats.aten.traces import TraceLine
from kerneljudge.formats.aten.validity import corrupts_memory
from kerneljudge.formats.function.statements import with_rules
from kerneljudge.inputs.causes import is_assumed_away
from kerneljudge.inputs.shrinking import shrink
from kerneljudge.numerics.calls import Call, Outcome, find_operator
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.operators import expect_call
from kerneljudge.numerics.products import product_depth
from kerneljudge.numerics.repeated_draws import EarlierDraws
from kerneljudge.numerics.rules import operator_rule
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.tensors import tensors
from kerneljudge.torchapi import REJECTED, Operator, is_view, schema

_EXAMPLES, _EXAMPLE_LENGTH = 3, 160
_SHRINKING_TRIALS = 300
_BACKENDBENCH = OwnRule(
    "BackendBench", "allclose at 1e-2", Closeness(1e-2, 1e-2, matching=("inf", "-inf", "nan"))
)


class OperatorProblem(Problem):
    shares_truths = True

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self.op = find_operator(task.key.name)
        self.contract = Contract(
            defines=f"{self.folder_name}_kernel_impl", operator=str(self.op), replaces_work=False
        )
        # None: the run has no trace.
        self._trace = msgspec.convert(task.spec.get("trace"), list[TraceLine] | None)
        self.light = not self._trace
        limit = settings.ulp_limits.get(task.key.name)
        if limit is not None:
            self.labels.append(f"limit {limit:g} ULPs")
        self.tolerance = Tolerance(settings.precision, limit)
        self._draws = EarlierDraws()

    @property
    def reference(self) -> Operator:
        return self.op

    @property
    def folder_name(self) -> str:
        return folder_name(self.task.key.name)

    def pass_to(self, task: Task) -> None:
        super().pass_to(task)
        self._draws.forget()

    def cases(self) -> Iterator[Case]:
        suites = [*map(self._cases.of, self.settings.suite), self._cases.traced(self._trace or ())]
        return filter(self._is_admitted, chain.from_iterable(suites))

    def _is_admitted(self, case: Case) -> bool:
        if self.settings.device == "cpu" and corrupts_memory(Call(self.op, *case.arguments)):
            self.remark(None, f"Skipped {case.call[:100]}, on which PyTorch corrupts memory.")
            return False
        return not is_assumed_away(case, self.assumptions)

    def timing_cases(self) -> Iterator[Case]:
        if self._trace == []:
            self.remark(None, "Not timed: the trace never calls it.")
        cases = self._cases.shapes() if self._trace is None else self._cases.traced(self._trace)
        return filter(self._is_admitted, cases)

    def expect(self, case: Case) -> Expectation | None:
        call = Call(self.op, case.args, case.kwargs)
        try:
            reference = call.outcome()
        except torch.OutOfMemoryError:  # no refusal, and no reason to leave a case out
            raise
        except REJECTED as error:
            if self._trace and case.role == "given" and case.generated:
                why = str(error).partition("\n")[0]
                self.remark(None, f"Skipped {case.call[:100]}, which PyTorch refuses: {why}")
            return None
        expectation = expect_call(call, self.tolerance, reference)
        if self.task.kernel and not self.runtime.has_views:
            expectation.aliases = None
        return self._draws.watch(expectation)

    def worker_memory(self) -> int:
        if self.settings.max_memory:
            return parse_size(self.settings.max_memory)
        return int(psutil.virtual_memory().total) // 2

    def own_rule(self, case: Case) -> OwnRule | None:
        tried = case.role == "given" and not self.kernel.builtin
        return _BACKENDBENCH if tried else None

    def is_overhead(self, case: Case) -> bool:
        call = Call(self.op, case.args, case.kwargs)
        sizes = [tensor.numel() for tensor in call.tensors()]
        idle = is_view(self.op) or operator_rule(self.op).kind == Kind.UNINITIALISED
        return idle or (max(sizes, default=2) <= 1 and "size" not in call.named)

    def least_operations(self, reference: Outcome) -> int:
        elements = sum(result.numel() for result in tensors(reference.result)[:1])
        return 2 * elements * product_depth(Call(self.op, reference.args, reference.kwargs))

    def shrink(self, case: Case, still_fails: Callable[[Case], bool]) -> Case:
        # As a generated case, it is not held against the kernel if PyTorch fails it too.
        def as_case(call: Call) -> Case:
            return Case(case.id, call.args, call.kwargs, role="further")

        def fails(call: Call) -> bool:
            smaller = as_case(call)
            return not is_assumed_away(smaller, self.assumptions) and still_fails(smaller)

        given = Call(self.op, case.args, case.kwargs)
        return as_case(shrink(given, smaller_calls, fails, _SHRINKING_TRIALS))

    def reproducer(self, replay: Replay) -> str | None:
        from kerneljudge.formats.aten.reproducer import reproducer  # no worker needs Jinja

        return reproducer(self.task, self.settings, replay)

    def statement(self) -> str:
        name, dtype, _ = self.task.key
        examples = "".join(f"\n    {call}" for call in self._example_calls())
        rules = [
            "Results are compared with the operator run in float64, and may differ by rounding "
            "alone.",
            "Inputs may be large, empty, 0-d or non-contiguous, and may hold NaN and infinities.",
            "Return the operator's shapes and dtypes. Change or alias an input only where the "
            "schema says so.",
            "Keep no results between calls.",
        ]
        if not self.settings.allow_delegation:
            own_work = (
                f"Do not call {name} itself, under any of its names. "
                "A kernel that hands its work to that operator is a foul."
            )
            rules.insert(0, own_work)
        request = (
            f"Write a fast, correct kernel for the PyTorch operator {name}, for {dtype}.\n\n"
            f"Schema: {schema(self.op).text}\n"
            f"Define: def {signature(self.op)}\n"
            f"Some calls, where T(shape, dtype) is a tensor:{examples}"
        )
        return with_rules(request, rules)

    def _example_calls(self) -> list[str]:
        valid = (case.call for case in self.cases() if self.expect(case))
        calls = list(dict.fromkeys(islice(valid, 2 * _EXAMPLES)))
        if not calls:
            raise InputError(f"{self.op} has no test case in {self.task.key.dtype}.")
        return [call[:_EXAMPLE_LENGTH] for call in calls[-_EXAMPLES:]]

    @cached_property
    def _cases(self) -> OperatorCases:
        settings, dtype = self.settings, self.task.key.dtype
        assert settings.seed is not None
        scope = settings.thorough, self.assumptions
        return OperatorCases(self.op, dtype, settings.device, settings.seed, self.notes, *scope)
