"""The vectors of one operator in one type. They are its only cases: nothing is searched."""

import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from kerneljudge.core.case import Case, Function
from kerneljudge.core.own_checks import Comparison, OwnRule, results_of
from kerneljudge.core.problem import Contract
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.core.sources import write_source
from kerneljudge.formats.aten.routing import Routing, load_kernels
from kerneljudge.formats.function.problem import Workload
from kerneljudge.formats.function.published import PublishedProblem
from kerneljudge.formats.function.statements import with_rules
from kerneljudge.formats.webnn import tolerances
from kerneljudge.formats.webnn.operators import OPERATORS
from kerneljudge.formats.webnn.vectors import Vector, run_graph
from kerneljudge.inputs.holding import with_structure_held
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.tensors import deep_copy

VECTORS, GRAPH = "vectors.json", "graph"
_EXAMPLES = 8


class VectorsProblem(PublishedProblem):
    """Its task's name is the operator's, or `graph` for vectors that have several."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        assert task.problem is not None
        self._listed = msgspec.convert(json.loads(task.problem.files[VECTORS]), list[Vector])
        # A backend's kernels replace some of PyTorch's operators, and the others run as before.
        self._is_backend = task.spec.get("backend", False)
        own = not self._is_backend
        self.contract = Contract(defines=task.key.name, replaces_work=own, profiled=own)
        if self.notes:
            self.labels.append("partly unchecked")

    @property
    def function(self) -> Function:
        return run_graph if self.task.key.name == GRAPH else OPERATORS[self.task.key.name]

    def workloads(self) -> Sequence[Workload]:
        return [Workload(name, vector.arguments) for name, vector in self.vectors.items()]

    def cases(self) -> Iterator[Case]:
        for name, vector in self.vectors.items():
            args, kwargs = vector.arguments()
            if self.settings.device != "cpu":
                args, kwargs = deep_copy((args, kwargs), self.settings.device)
            yield with_structure_held(Case(name, args, kwargs, vector.name))

    def timing_cases(self) -> Iterator[Case]:
        """The vectors are too small for a time to mean anything."""
        return iter(())

    def shrink(self, case: Case, still_fails: Callable[[Case], bool]) -> Case:
        return case

    def solution(self, folder: Path) -> Function:
        if not self._is_backend:
            return super().solution(folder)
        assert self.kernel.source is not None
        write_source(self.kernel.source, folder)
        return Routing(load_kernels(folder, self.settings.attempt)).active()(self.function)

    def shown_files(self) -> dict[str, str]:
        return {}

    def statement(self) -> str:
        name, signature = self.task.key.name, inspect.signature(self.function)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        calls = [str(case) for case in self.cases()][:_EXAMPLES]
        rules = [
            "It does what the WebNN specification says of that operator, on PyTorch tensors.",
            "Results are compared with a reference in float64, and may differ by rounding alone.",
            *(f"One call, where T(shape, dtype) is a tensor: {call}" for call in calls),
        ]
        return with_rules(f"Write {name}{inspect.Signature(bare)}.", rules)

    def own_rule(self, case: Case) -> OwnRule | None:
        vector = self.vectors[case.id]
        if (ulps := tolerances.allowed_ulps(vector)) is None:
            return None

        def compare(expectation: Expectation, outcome: Outcome) -> Comparison:
            return tolerances.compare(results_of(expectation, outcome), vector.expected(), ulps)

        return OwnRule("WebNN", f"{ulps} ULPs from the vector's expected values", compare)

    @cached_property
    def vectors(self) -> dict[str, Vector]:
        """Those that fit in memory, by the ids of their cases."""
        vectors = {f"workload/{number}": vector for number, vector in enumerate(self._listed)}
        names = self.that_fit({name: vector.elements for name, vector in vectors.items()})
        return {name: vectors[name] for name in names}
