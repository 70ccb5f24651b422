"""Grouping failures by cause: what went wrong, and on what kind of input."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor

from kerneljudge.core.case import GIVEN, Case
from kerneljudge.inputs.calling import TWICE
from kerneljudge.numerics.tensors import is_finite, tensors

ORDINARY, CUT_DOWN = "ordinary inputs", "ordinary values at smaller sizes"
EXTREME, SPECIAL = "extreme values", "NaN or infinity"
UPDATED, LATER_CALLS = "tensors updated in place", "later calls"
FORMS = ("other sizes", "other layouts")
DEGENERATE = ("empty tensors", "0-d tensors")
# For each kind of input that an operator's suite has, the assumption that leaves it out.
_ASSUMPTIONS = {
    "empty tensors": "nonempty",
    "0-d tensors": "nonempty",
    SPECIAL: "finite",
    "other layouts": "contiguous",
}
_FAMILIES = {
    "special": SPECIAL,
    "signs": "values of one sign",
    "layouts": "other layouts",
    "far": "other layouts",
    "sizes": "other sizes",
    "structure": "other integers or masks",
    "scalars": "other scalars",
    "unread": "other values",
    "padded": "other layouts",
    "thresholds": "other sizes",
    "ratios": "other scalars",
    "patterns": "values without the example's pattern",
    "padding": "NaN in unread elements",
    "widths": "other integer types",
    "again": UPDATED,
    "aliases": "aliased tensors",
}
_OF_VALUES = ("values", "signs", "draws", "special", "structure", "patterns", "padding", "again")


@dataclass(frozen=True)
class Cause:
    symptom: str
    inputs: str


def cause_of(case: Case, message: str, got: str | None = None) -> Cause:
    """`got` is the wrong value, if the message is about one."""
    if got is not None:
        symptom = "NaN or infinity" if got in ("nan", "inf", "-inf") else "values"
    else:  # the message, less whatever changes from one input to the next
        symptom = re.sub(r"\[[^]]*\]|\([^)]*\)|-?\d[\d,.e+-]*( elements?)?", "", message)[:80]
    return Cause(symptom, kind_of(case))


def kind_of(case: Case) -> str:
    family, given = case.family, tensors((case.args, case.kwargs))
    if case.id == GIVEN:
        return ORDINARY
    if any(tensor.numel() == 0 for tensor in given):
        return "empty tensors"
    if given and all(tensor.dim() == 0 for tensor in given):
        return "0-d tensors"
    if family == "gradients":
        dense = all(tensor.is_contiguous() for tensor in tensors(case.options))
        if TWICE in case.options:
            return "a second backward pass"
        return "other gradients" if dense else "other layouts of gradients"
    if family == "values" and "sizes" in case.assumptions:
        return CUT_DOWN
    if family in ("values", "draws"):
        return EXTREME if case.extreme else "other values"
    if family in _FAMILIES:
        return _FAMILIES[family]
    if not all(map(is_finite, given)):
        return SPECIAL
    if not _is_dense(given):
        return "other layouts"
    return EXTREME if case.extreme else ORDINARY


def form_of(case: Case) -> str:
    """What a kernel that refuses it has refused. Other values may come at another size."""
    kind = kind_of(case)
    return "other sizes" if case.family in _OF_VALUES and kind not in DEGENERATE else kind


def assumptions_of(case: Case) -> tuple[str, ...]:
    """Those that would leave it out, the narrowest first."""
    if case.family or case.id == GIVEN:
        return case.assumptions
    word = _ASSUMPTIONS.get(kind_of(case))
    return (word,) if word else ()


def is_assumed_away(case: Case, assume: Collection[str]) -> bool:
    """For a case that the search did not make, such as an operator's."""
    given = tensors((case.args, case.kwargs))
    # A 0-d tensor beside others may be a loss's gradient or a bound, which it must take.
    if "nonempty" in assume and given:
        shaped = [tensor for tensor in given if tensor.dim()]
        if not shaped or not all(tensor.numel() for tensor in shaped):
            return True
    if "finite" in assume and not all(map(is_finite, given)):
        return True
    if "dense-rows" in assume and any(t.stride()[-1:] not in ((), (1,)) for t in given):
        return True
    return "contiguous" in assume and not _is_dense(given)


def _is_dense(given: list[Tensor]) -> bool:
    return all(tensor.is_contiguous() and not tensor.storage_offset() for tensor in given)
