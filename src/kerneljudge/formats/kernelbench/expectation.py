"""What is due from a solution, which may hold its weights otherwise than the problem does."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from kerneljudge.formats.kernelbench.runner import UNMATCHED, WEIGHT_GRADIENT
from kerneljudge.numerics.blame import is_excused
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.expectation import Output
from kerneljudge.numerics.functions import FunctionExpectation

Remark = Callable[[str, str], None]  # a label, and the note that explains it


@dataclass
class ProblemExpectation(FunctionExpectation):
    remark: Remark = field(kw_only=True)
    varied: bool = field(kw_only=True)  # the case moves zero and unit weights

    _failed: tuple[FunctionExpectation, Outcome] | None = None

    def __post_init__(self) -> None:
        # A problem may overwrite its inputs to save memory. A solution need not.
        self.outputs = [output for output in self.outputs if output.argument is None]

    def pytorch_fails(self) -> bool:
        """Asked after a failed check, whose outcome must then be about as good as PyTorch's."""
        return self._failed is not None and is_excused(*self._failed)

    def check(self, outcome: Outcome) -> Mismatch | None:
        if self.varied and _is_unmatched(outcome.result):
            self.remark(
                "initial weights",
                "The solution does not hold the problem's zero and unit weights, "
                "so it is right only while they keep those values.",
            )
            return None
        result = self.flat(outcome).result
        absent = [
            n for n, v in result.items() if n.startswith(WEIGHT_GRADIENT) and _is_unmatched(v)
        ]
        if not absent:
            return self._check_on(self.outputs, replace(outcome, result=result))
        names = ", ".join(name.removeprefix(WEIGHT_GRADIENT) for name in absent[:5])
        self.remark(
            "some gradients",
            f"The gradients of {len(absent)} weights are not judged, since the solution "
            f"holds them in another layout: {names}.",
        )
        own = {name: self.reference.result.get(name) for name in absent}
        outputs = [replace(output, judged=output.name not in absent) for output in self.outputs]
        return self._check_on(outputs, replace(outcome, result=result | own))

    def _check_on(self, outputs: list[Output], outcome: Outcome) -> Mismatch | None:
        """The copy shares this one's budgets, as they are computed."""
        shared = {part.name: getattr(self, part.name) for part in fields(FunctionExpectation)}
        shared["outputs"] = outputs
        plain = FunctionExpectation(**shared)
        mismatch = plain.check(outcome)
        self._failed = (plain, outcome) if mismatch else None
        return mismatch


def _is_unmatched(value: Any) -> bool:
    return isinstance(value, str) and value == UNMATCHED
