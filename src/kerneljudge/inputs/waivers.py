"""Which of `numerics.leniency`'s waivers an invented case gets."""

from dataclasses import replace
from functools import cache

from kerneljudge.core.case import Case
from kerneljudge.inputs.arguments import flatten, replaced, unflatten
from kerneljudge.inputs.space import InputSpace
from kerneljudge.inputs.usage import ABSORBING
from kerneljudge.numerics import leniency
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.functions import FunctionExpectation
from kerneljudge.numerics.repeatable import run_repeatably
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import as_real, is_inexact

_CHOICES = {
    "topk",
    "sort",
    "argmax",
    "argmin",
    "kthvalue",
    "median",
    "quantising cast",
    "max",
    "min",
}
_CHOICES |= {"searchsorted", "bucketize"}


def waivers_for(
    space: InputSpace, case: Case, expectation: FunctionExpectation
) -> list[leniency.Waiver]:
    """What the case does not hold a kernel to."""
    if not case.extreme:
        return []
    eps = leniency.half_eps(space.tensors.values())
    waivers = [leniency.negligible(space.usual_sizes, eps)]
    if special := special_positions(space, case):
        waivers.append(_around_specials(space, case, special, expectation))
    return waivers


def special_positions(space: InputSpace, case: Case) -> list[int]:
    if case.family != "special":
        return []
    leaves = flatten((case.args, case.kwargs))
    return [
        position
        for position, given in space.tensors.items()
        if is_inexact(given)
        and bool(as_real(given).isfinite().all())
        and not bool(as_real(leaves[position]).isfinite().all())
    ]


def _around_specials(
    space: InputSpace, case: Case, positions: list[int], expectation: FunctionExpectation
) -> leniency.Waiver:
    leaves, usage = flatten((case.args, case.kwargs)), space.usage

    def outputs_with(sizes: float) -> list[object]:
        finite = {}
        for position in positions:
            value = sizes * space.floats[position].size
            finite[position] = leaves[position].nan_to_num(value, value, value)
        args, kwargs = unflatten(space.arguments, replaced(leaves, finite))
        inputs = Outcome(None, *replace(case, args=args, kwargs=kwargs).arguments)
        outcome = run_repeatably(space.reference, inputs)
        outcome = replace(outcome, result=named_leaves(outcome.result))
        return [output.of(outcome) for output in expectation.outputs]

    reached = set().union(*(usage.reached[position] for position in positions))
    return leniency.indeterminate(
        cache(lambda: [outputs_with(sizes) for sizes in (0.25, 8)]),
        has_nan=any(bool(leaves[position].isnan().any()) for position in positions),
        masks=bool(reached & ABSORBING) or (usage.pointwise and bool(reached)),
        chooses=bool(reached & _CHOICES),
    )
