"""The expectation for any function or module."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.arguments import Scratch, array_paths, scratch_arrays
from kerneljudge.numerics.arrays import is_array, is_jax
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.estimates import Estimator
from kerneljudge.numerics.expectation import Assessment, Expectation, Output
from kerneljudge.numerics.following import Exits, Followed, Follower, as_reference
from kerneljudge.numerics.formats import AS_DERIVED, Tolerance, raise_machine_fault
from kerneljudge.numerics.function_budgets import function_budgets
from kerneljudge.numerics.nested import flatten, leaves
from kerneljudge.numerics.numpy_following import in_pytorch
from kerneljudge.numerics.repeatable import run_repeatably
from kerneljudge.numerics.results import aligned, named_leaves, path_name
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.samples import in_chosen_order, in_order_of
from kerneljudge.numerics.tensors import is_unchanged
from kerneljudge.numerics.ties import Choice
from kerneljudge.torchapi import outside_modes

ESTIMATED = "estimated budget"
_NOT_FOLLOWED = "The reference's steps cannot be followed, so its rounding noise is estimated"
OWN_STATE = (
    "The reference also writes to state outside its arguments, such as a module's buffers. "
    "That is not checked: return it, or pass it in."
)


@dataclass
class FunctionExpectation(Expectation):
    """Its reference's result is flat, by name. An outcome may come in any nesting."""

    unordered: dict[int, Choice] = field(default_factory=dict)  # indices of an unsorted top-k
    # Where no output has those indices: the outputs in that order, and along which dimension.
    unranked: dict[int, int] = field(default_factory=dict)

    def assess(self, outcome: Outcome, *, excusing: bool = True) -> Assessment:
        with outside_modes():
            return super().assess(self.flat(outcome), excusing=excusing)

    def flat(self, outcome: Outcome) -> Outcome:
        return replace(outcome, result=aligned(outcome.result, list(self.reference.result)))

    def _values(self, outcome: Outcome) -> list[Any]:
        values = super()._values(outcome)
        for position, choice in self.unordered.items():
            values = in_chosen_order(values, values[position], choice)
        if self.unranked:
            own = super()._values(self.reference)
            for position, dim in self.unranked.items():
                values[position] = in_order_of(own[position], values[position], dim)
        return values


def expect_function(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tolerance: Tolerance = AS_DERIVED,
    *,
    scratch: Scratch = (),
    writes: Collection[int] = (),
) -> FunctionExpectation:
    """The expectation for a function or module.

    Inputs that it changes count as outputs, but for those that `scratch` names. So do the arrays
    at the positions `writes`, since a write by NumPy cannot be seen where it changes no value.
    """
    inputs = Outcome(None, args, kwargs)
    free = scratch_arrays(function, inputs, scratch)
    names = [path_name(path, "input") for path in array_paths(function, inputs)]

    def plain_form() -> FunctionExpectation:
        with as_reference(function, torch.is_grad_enabled()):
            own = run_repeatably(function, inputs)
        return replace(form_of(inputs, own, free, names, writes), tolerance=tolerance)

    if any(map(is_array, leaves((args, kwargs)))) and not _has_tensors(inputs):
        form = plain_form()
        return _followed_in_pytorch(function, form) or _estimated(function, form)
    follower, exits = Follower(function, inputs), Exits()
    first = None
    try:
        first = follower.start(_first_tried(tolerance), exits)
    except RuntimeError as error:  # sparse tensors, or an operator that has no float64 form
        raise_machine_fault(error)
    if first is None:
        return _estimated(function, plain_form())  # which raises if the fault is the reference's
    # A write may leave the values as they were, where a right kernel's rounding would not.
    written = [p for p, now in enumerate(first.outcome.arrays) if first.shadow.twins.followed(now)]
    form = replace(form_of(inputs, first.outcome, free, names, written), tolerance=tolerance)
    if not all(choice.ordered for _, choice in first.shadow.choices):
        form.unsorted = plain_form().reference.results
    if exits.seen or _computes_on_arrays(form, first):
        return _estimated(function, form)
    return _followed(follower, first, form)


def form_of(
    inputs: Outcome,
    reference: Outcome,
    scratch: Collection[int] = (),
    names: Sequence[str] = (),
    written: Collection[int] = (),
) -> FunctionExpectation:
    """All but the budgets, from the reference's own outcome.

    `scratch`, `names` and `written` go by position among the input arrays.
    """
    reference = replace(reference, result=named_leaves(reference.result))
    several = len(reference.result) > 1
    outputs = [Output(name if several else None, p) for p, name in enumerate(reference.result)]
    before, after = inputs.arrays, reference.arrays
    if len(before) != len(after):  # it has added to a container, so positions have moved
        outputs += [Output(f"input tensor {p}", argument=p) for p in range(len(after))]
        return FunctionExpectation(inputs, reference, outputs, Kind.COMPOSITE, list(before))
    changed = [p for p, was in enumerate(before) if p in written or not is_unchanged(was, after[p])]
    outputs += [
        Output(names[p] if names else f"input tensor {p}", argument=p)
        for p in changed
        if p not in scratch
    ]
    outputs += _changed_numbers(inputs, reference)
    writable = [before[p] for p in {*changed, *scratch}]
    return FunctionExpectation(inputs, reference, outputs, Kind.COMPOSITE, writable)


def _changed_numbers(inputs: Outcome, reference: Outcome) -> list[Output]:
    """Such as a cache's length, or an optimiser's count of steps."""
    before, after = (list(flatten((each.args, each.kwargs))) for each in (inputs, reference))
    return [
        Output(path_name(path[1:], "input"), leaf=position)
        for position, ((path, was), (_, now)) in enumerate(zip(before, after, strict=False))
        if len(before) == len(after) and type(now) in (bool, int, float) and now is not was
        if type(now) is not type(was) or (now != was and now == now)
    ]


def _followed(
    follower: Follower, first: Followed, form: FunctionExpectation
) -> FunctionExpectation:
    run = follower.keep(first, _first_tried(form.tolerance), form.outputs)
    choices = {p: sample.choice for p, sample in enumerate(run.samples) if sample and sample.choice}
    unordered = {p: choice for p, choice in choices.items() if not choice.ordered}
    unranked = {
        position: dim
        for position, sample in enumerate(run.samples)
        if sample and (dim := sample.origin.unordered) and -dim <= sample.lanes[0].dim()
    }
    return replace(
        form,
        rule=Kind.GENERIC if first.shadow.generic else Kind.COMPOSITE,
        stages=partial(function_budgets, follower),
        notes=(OWN_STATE,) if first.shadow.writes_elsewhere else (),
        unordered=unordered,
        unranked={} if unordered else unranked,
    )


def _followed_in_pytorch(
    function: Callable[..., Any], form: FunctionExpectation
) -> FunctionExpectation | None:
    """For NumPy. None unless NumPy's own result conforms to what was followed in its place."""
    if any(map(is_jax, leaves((form.inputs.args, form.inputs.kwargs)))):
        return None
    follower = Follower(*in_pytorch(function, form.inputs))
    try:
        with warnings.catch_warnings(action="ignore"):
            first = follower.start(_first_tried(form.tolerance))
    except Exception as error:  # noqa: BLE001 - the user's code, on arrays that it did not expect
        raise_machine_fault(error)
        return None
    shapes = [
        [getattr(leaf, "shape", None) for leaf in (*each.results, *each.arrays)]
        for each in (first.outcome, form.reference)
    ]
    if shapes[0] != shapes[1]:
        return None
    followed = replace(_followed(follower, first, form), _computed={}, notes=())
    return None if followed.check(form.reference) else followed


def _estimated(function: Callable[..., Any], form: FunctionExpectation) -> FunctionExpectation:
    with outside_modes():
        estimator = Estimator(function, form.inputs, form.reference, form.outputs)
    how = "around its run in float64" if estimator.has_truth else "around its own result"
    return replace(
        form,
        stages=partial(function_budgets, estimator),
        labels=(ESTIMATED,),
        notes=(f"{_NOT_FOLLOWED}, {how}.",),
    )


def _first_tried(tolerance: Tolerance) -> Tolerance:
    return tolerance if tolerance.extreme else replace(tolerance, slack=1.0)


def _has_tensors(inputs: Outcome) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in leaves((inputs.args, inputs.kwargs)))


def _computes_on_arrays(form: FunctionExpectation, first: Followed) -> bool:
    """Whether, beside its tensors, it returns or writes floating arrays of another library."""
    inputs = leaves((form.inputs.args, form.inputs.kwargs))
    arrays = [leaf for leaf in inputs if isinstance(leaf, Tensor) or is_array(leaf)]
    positions = (output.argument for output in form.outputs if output.argument is not None)
    written = any(p < len(arrays) and is_array(arrays[p]) for p in positions)
    return written or first.returns_arrays
