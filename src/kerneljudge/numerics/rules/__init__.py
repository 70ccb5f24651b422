"""One rule an operator, each with its reason. The modules here fill the table on import."""

from functools import cache

import torch

from kerneljudge.numerics.calls import Call, family, functional_sibling
from kerneljudge.numerics.rules import (  # noqa: F401 - importing them fills the table
    attention,
    cells,
    choices,
    composites,
    conditioned,
    ctc,
    elementwise,
    exact,
    factorisations,
    histograms,
    linalg,
    norms,
    products,
    random,
    reductions,
    resampling,
    special,
)
from kerneljudge.numerics.rules.base import TABLE, Rule
from kerneljudge.torchapi import Operator, decomposition, is_chain, is_view


@cache
def operator_rule(op: Operator) -> Rule:
    name = family(op)
    if op.namespace == "aten" and name in TABLE:
        return TABLE[name]
    if is_view(op) or torch.Tag.view_copy in op.tags:
        return exact.MOVEMENT
    if is_chain(op):
        return composites.CHAIN
    if torch.Tag.nondeterministic_seeded in op.tags:
        return random.LIKE_PYTORCH
    if decomposition(functional_sibling(op) or op):
        return composites.DECOMPOSED
    return conditioned.GENERIC


def rule_for(call: Call) -> Rule:
    rule = operator_rule(call.op)
    return (rule.unless and rule.unless(call)) or rule
