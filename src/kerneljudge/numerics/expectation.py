"""What a right result of one call looks like, and the check of an outcome against it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.budgets import Budgets
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Budget, Mismatch, compare, excess
from kerneljudge.numerics.formats import widen
from kerneljudge.numerics.semantics import as_tensor, check_aliasing, check_form, check_mutation
from kerneljudge.numerics.tensors import tensors

# No further sample could rescue a result that has this many elements this far out.
_HOPELESS_BUDGETS, _HOPELESS_ELEMENTS = 1e4, 8


@dataclass(frozen=True)
class Output:
    """One value to judge: a result, or else an input that the call writes."""

    name: str | None
    result: int | None = None  # its position among the result's leaves
    argument: int | None = None  # or among the input tensors
    judged: bool = True
    other_dtypes: tuple[torch.dtype, ...] = ()

    def of(self, outcome: Outcome) -> Any:
        if self.result is not None:
            return outcome.results[self.result]
        return tensors((outcome.args, outcome.kwargs))[self.argument or 0]


@dataclass
class Expectation:
    """Made by `expect_call` or `expect_function`. Budgets are computed when first needed."""

    inputs: Outcome  # as they were before the call
    reference: Outcome  # PyTorch's own, in the same dtype
    outputs: list[Output]
    rule: str
    writable: list[Tensor] = field(default_factory=list)
    aliases: bool | None = None  # whether the schema declares any; None leaves it unchecked
    stages: Iterator[Budgets] | None = None  # None: exactly PyTorch's values
    defining_property: Callable[[list[Any], list[Any]], Mismatch | None] | None = None
    _computed: list[Budgets] = field(default_factory=list)

    def check(self, outcome: Outcome) -> Mismatch | None:
        mismatch = self._check_semantics(outcome) or self._check_values(outcome)
        return mismatch and replace(mismatch, allclose_accepts=self._allclose(outcome))

    def pytorch_fails(self) -> bool:
        """Whether the case is beyond the specification, since PyTorch's own kernel fails it.

        Needing over half of a noise budget counts: a kernel just as accurate could then fail
        by chance.
        """
        strays = check_mutation(self.inputs, self.reference, self.writable)
        return (strays or self._check_values(self.reference, share=0.5)) is not None

    def budgets(self) -> Iterator[Budgets]:
        yield from list(self._computed)
        # Not `yield from`, which would close the source when a caller stops early.
        for budgets in self.stages or ():
            self._computed.append(budgets)
            yield budgets

    def _check_semantics(self, outcome: Outcome) -> Mismatch | None:
        count, due_count = len(outcome.results), len(self.reference.results)
        if count != due_count:
            return Mismatch(f"returned {count} values, due {due_count}")
        if wrong := check_mutation(self.inputs, outcome, self.writable):
            return wrong
        for output in filter(lambda output: output.judged, self.outputs):
            got, due = output.of(outcome), output.of(self.reference)
            wrong = check_form(got, due, *output.other_dtypes)
            if not wrong and self.aliases is not None and isinstance(got, Tensor):
                declared = self.aliases or output.argument is not None
                wrong = check_aliasing(got, outcome, due, self.reference, declared)
            if wrong:
                return replace(wrong, output=output.name)
        return None

    def _check_values(self, outcome: Outcome, share: float = 1.0) -> Mismatch | None:
        got, due = self._values(outcome), self._values(self.reference)
        if self.defining_property:
            return self.defining_property(got, due)
        pending = [p for p, o in enumerate(self.outputs) if o.judged and isinstance(due[p], Tensor)]
        wrong: dict[int, Mismatch] = {}
        exact: list[Budgets] = [[None] * len(due)]
        for stage, budgets in enumerate(self.budgets() if self.stages else iter(exact)):
            held = {p: _share_of(budgets[p] or Budget(due[p]), share) for p in pending}
            wrong = {p: found for p in pending if (found := compare(got[p], held[p]))}
            pending = list(wrong)
            if not wrong:
                return None
            if stage >= 2 and (lost := [p for p in pending if _hopeless(got[p], held[p])]):
                pending = lost
                break
        return replace(wrong[pending[0]], output=self.outputs[pending[0]].name)

    def _values(self, outcome: Outcome) -> list[Any]:
        values = (as_tensor(output.of(outcome)) for output in self.outputs)
        return [value.detach() if isinstance(value, Tensor) else value for value in values]

    def _allclose(self, outcome: Outcome) -> bool:
        """Whether the usual check, of results alone against PyTorch's, would accept this."""
        got, due = (list(map(as_tensor, o.results)) for o in (outcome, self.reference))
        return len(got) == len(due) and all(
            check_form(mine, theirs) is None
            and torch.allclose(widen(mine), widen(theirs), rtol=1e-2, atol=1e-2, equal_nan=True)
            for mine, theirs in zip(got, due, strict=True)
            if isinstance(theirs, Tensor)
        )


def _share_of(budget: Budget, share: float) -> Budget:
    if share == 1 or budget.spread is None:
        return budget
    return replace(budget, spread=budget.spread * share)


def _hopeless(got: Tensor, budget: Budget) -> bool:
    if budget.spread is None:
        return True
    far = excess(got, budget.truth, budget.spread) > _HOPELESS_BUDGETS
    return int(far.sum()) >= max(_HOPELESS_ELEMENTS, got.numel() // 10)
