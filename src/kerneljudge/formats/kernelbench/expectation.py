"""What is due from a solution, which may hold its weights otherwise than the problem does."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kerneljudge.formats.kernelbench.runner import UNMATCHED, WEIGHT_GRADIENT
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Assessment
from kerneljudge.search.leniency import LenientExpectation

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
        outputs = [replace(output, judged=output.name not in absent) for output in self.outputs]
        rest = replace(self, outputs=outputs)
        return rest.assess(replace(outcome, result=result | own), excusing=excusing)


def _is_unmatched(value: Any) -> bool:
    return isinstance(value, str) and value == UNMATCHED
