"""The expectation for one operator call."""

from dataclasses import replace
from functools import partial

import torch

from kerneljudge.numerics.arguments import Scratch, scratch_arrays
from kerneljudge.numerics.budgets import operator_budgets
from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.expectation import Expectation, Output
from kerneljudge.numerics.following import chain_budgets
from kerneljudge.numerics.formats import AS_DERIVED, Tolerance
from kerneljudge.numerics.rules import rule_for
from kerneljudge.numerics.rules.base import Kind, Rule
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.tensors import is_inexact, leaves, tensors
from kerneljudge.numerics.truth import arithmetic_of
from kerneljudge.torchapi import is_view, schema


def expect_call(
    call: Call,
    tolerance: Tolerance = AS_DERIVED,
    reference: Outcome | None = None,
    *,
    scratch: Scratch = (),
) -> Expectation:
    """`reference` saves running PyTorch again. If PyTorch rejects the call, this raises.

    Slack and extreme inputs never widen an operator's rule.
    """
    rule, reference = rule_for(call), reference or call.outcome()
    inputs, outputs = (
        Outcome(None, call.args, call.kwargs),
        _operator_outputs(call, rule, reference),
    )
    free = scratch_arrays(call.op, inputs, scratch) if scratch != () else set()
    outputs = [replace(o, judged=False) if o.argument in free else o for o in outputs]
    expectation = Expectation(
        inputs,
        reference,
        outputs,
        rule.kind,
        writable=tensors(call.written()) + [inputs.arrays[position] for position in free],
        aliases=schema(call.op).aliases,
        notes=(rule.unchecked,) if rule.unchecked else (),
        tolerance=Tolerance(tolerance.precision, tolerance.ulp_limit),
    )
    expected = [output.of(reference) for output in outputs]
    if rule.check:
        expectation.defining_property = partial(rule.check, call)
    elif rule.kind == Kind.CHAIN:
        expectation.stages = partial(chain_budgets, call, outputs)
    # An empty result needs no truth, and float64 refuses some calls that oneDNN gives one for.
    elif any(is_inexact(value) and value.numel() for value in map(as_tensor, expected)):
        rounds = rule.kind != Kind.EXACT or tolerance.ulp_limit is not None
        if rounds and not is_view(call.op):
            expectation.stages = lambda declared: operator_budgets(
                call,
                rule,
                arithmetic_of(expected, declared.precision),
                expected,
                declared.ulp_limit,
            )
    return expectation


def _operator_outputs(call: Call, rule: Rule, reference: Outcome) -> list[Output]:
    results, names = leaves(reference.result), schema(call.op).returns
    skipped = set(rule.scratch(call) if rule.scratch else ())
    skipped |= {p for p, wanted in enumerate(call.get("output_mask", ())) if not wanted}
    outputs = [
        Output(
            (len(names) == len(results) and names[p]) or f"output {p}" if results[1:] else None,
            result=p,
            judged=p not in skipped and result is not None,
            other_dtypes=(torch.float32, call.args[0].dtype)
            if p in rule.statistics and call.args[0].itemsize == 2
            else (),
        )
        for p, result in enumerate(results)
    ]
    given, after = call.tensors(), tensors((reference.args, reference.kwargs))
    for name, value in call.written().items():
        for tensor in tensors(value):
            position = next(p for p, other in enumerate(given) if other is tensor)
            if not any(after[position] is result for result in results):
                outputs.append(Output(name, argument=position))
    return outputs
