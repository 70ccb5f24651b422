"""What is expected of a solution, which may hold its weights otherwise than the problem does."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kerneljudge.formats.kernelbench.runner import UNMATCHED, WEIGHT_GRADIENT
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Assessment, Output
from kerneljudge.numerics.leniency import LenientExpectation
from kerneljudge.numerics.tensors import is_unchanged, tensors
from kerneljudge.torchapi import storage_id

Remark = Callable[[str, str], None]  # a label, and the note that explains it


@dataclass
class ProblemExpectation(LenientExpectation):
    remark: Remark = field(kw_only=True)
    varied: bool = field(kw_only=True)  # the case moves zero and unit weights

    def assess(self, outcome: Outcome, *, excusing: bool = True) -> Assessment:
        if self.varied and _is_unmatched(outcome.result):
            self.remark(
                "initial weights",
                "The solution does not hold the problem's zero and unit weights, "
                "so it is right only while they keep those values.",
            )
            return Assessment(None, 0.0)
        if spared := self._left_alone(outcome):
            outputs = [replace(o, judged=False) if o in spared else o for o in self.outputs]
            return replace(self, outputs=outputs).assess(outcome, excusing=excusing)
        result = self.flat(outcome).result
        absent = [
            n for n, v in result.items() if n.startswith(WEIGHT_GRADIENT) and _is_unmatched(v)
        ]
        if not absent:
            return super().assess(outcome, excusing=excusing)
        names = ", ".join(name.removeprefix(WEIGHT_GRADIENT) for name in absent[:5])
        self.remark(
            "some gradients",
            f"The gradients of {len(absent)} weights are not judged, since the solution "
            f"holds them in another layout: {names}.",
        )
        own = {name: self.reference.result.get(name) for name in absent}
        outputs = [
            replace(output, judged=output.judged and output.name not in absent)
            for output in self.outputs
        ]
        rest = replace(self, outputs=outputs)
        return rest.assess(replace(outcome, result=result | own), excusing=excusing)

    def _left_alone(self, outcome: Outcome) -> list[Output]:
        """The inputs in which the problem returns its result, and which the solution left alone."""
        before, after = self.inputs.arrays, outcome.arrays
        returned = set(map(storage_id, tensors(self.reference.result)))
        return [
            output
            for output in self.outputs
            if output.judged and output.argument is not None and len(before) == len(after)
            if storage_id(output.of(self.reference)) in returned
            if is_unchanged(before[output.argument], after[output.argument])
        ]


def _is_unmatched(value: Any) -> bool:
    return isinstance(value, str) and value == UNMATCHED
