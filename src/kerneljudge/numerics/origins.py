"""What each tensor of a function derives from, which says what a kernel may round it to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from operator import or_
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.formats import HALF_TYPES, roundoff, would_round
from kerneljudge.numerics.gates import starts_gate
from kerneljudge.numerics.row_terms import Product, Products, is_softmax
from kerneljudge.numerics.rules.base import Kind, Rule
from kerneljudge.numerics.tensors import is_inexact
from kerneljudge.torchapi import backward_step

_STORED_KINDS = (Kind.ROUNDING, Kind.SUM, Kind.PRODUCT, Kind.COMPOSITE)
_ACCUMULATORS = frozenset(("cumsum", "cumprod", "logcumsumexp", "logsumexp"))
_EXPONENTIALS = frozenset(("exp", "exp2", "_softmax", "_safe_softmax", "_log_softmax", "logsumexp"))


class Factors(IntEnum):
    """Whether a tensor is the elementwise product of two others."""

    NONE = 0
    ANY = 1
    OUTER = 2  # each of them broadcasts, as in the update of a recurrence's state


# The arguments of a sum that a kernel may form in the half type, if they are such products.
_SUMMED = {
    "sum": (("self",), Factors.ANY),
    "mean": (("self",), Factors.ANY),
    "add": (("self", "other"), Factors.OUTER),
}


@dataclass(frozen=True)
class Terms:
    """The terms of a matrix product that is spelled as a broadcast product, and then a sum."""

    shape: torch.Size
    inner: frozenset[int]  # the dimensions that both factors span
    half: torch.dtype | None  # if a factor may be rounded to it
    is_cut: bool  # the declared precision would change a factor


@dataclass(frozen=True)
class Origin:
    half: torch.dtype | None = None  # the half type of data that went into it
    only_half: bool = False  # without the reference's widening, it would have that type
    quantised: bool = False  # 8-bit codes went into it
    chain: int = 0  # the most steps that could be stored, on a path from half data to here
    step: int = 0  # the bit of the newest such step
    steps: int = 0  # the bits of every such step that went into it
    additions: int = 0  # in the running sum that it is, or is a multiple of
    factors: Factors = Factors.NONE  # of the product that it is, or is a multiple of
    gradient: bool = False  # autograd made it
    gate: bool = False  # from the gradient of an exponential's argument, as `gates` explains
    unordered: int | None = None  # the dimension, from the end, that has an unsorted top-k's order
    exact: bool = False  # it is followed, and yet no kernel would have rounded it
    terms: Terms | None = None
    product: Product | None = None


@dataclass
class Met:
    """What a run of a function has met so far."""

    has_half: bool = False
    has_softmax: bool = False
    quantises: bool = False  # a rounded value was quantised
    longest_chain: int = 0  # of steps that could be stored
    longest_sum: int = 0  # the most additions to one running sum
    longest_half_sum: int = 0  # and to one of half-precision data
    logits: int = 0  # the bits of the steps that lead to an exponential

    def see(self, call: Call, origin: Origin) -> None:
        self.longest_chain = max(self.longest_chain, origin.chain)
        self.longest_sum = max(self.longest_sum, origin.additions)
        if origin.half:
            self.has_half = True
            self.longest_half_sum = max(self.longest_half_sum, origin.additions)
        self.has_softmax |= is_softmax(call)
        if exponentiates(call):
            self.logits |= origin.steps


class Origins:
    def __init__(self) -> None:
        self._known: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()
        self._steps = 0

    def of(self, tensor: Tensor) -> Origin:
        known = self._known.get(tensor.untyped_storage(), Origin())
        if tensor.dtype in HALF_TYPES:
            return Origin(
                tensor.dtype,
                only_half=True,
                gradient=known.gradient,
                gate=known.gate,
                unordered=known.unordered,
            )
        is_code = tensor.itemsize == 1 and tensor.dtype != torch.bool
        return Origin(quantised=True) if is_code else known

    def is_new(self, tensor: Tensor) -> bool:
        """Whether the function made it, or was given it."""
        return tensor.untyped_storage() in self._known

    def is_exact(self, tensor: Tensor) -> bool:
        return self._known.get(tensor.untyped_storage(), Origin()).exact

    def record(self, tensor: Tensor, origin: Origin) -> None:
        if tensor.layout == torch.strided:
            if not is_inexact(tensor):
                origin = Origin(quantised=origin.quantised, unordered=origin.unordered)
            self._known[tensor.untyped_storage()] = origin

    def of_result(self, call: Call, rule: Rule) -> Origin:
        arguments = [tensor for tensor in call.tensors() if tensor.layout == torch.strided]
        found = [self.of(tensor) for tensor in arguments]
        half = max((o.half for o in found if o.half), key=roundoff, default=None)
        # As in type promotion, a scalar tensor does not widen the others.
        wide = (
            is_inexact(tensor) and tensor.dim() > 0 and not origin.only_half
            for tensor, origin in zip(arguments, found, strict=True)
        )
        only_half = any(origin.only_half for origin in found) and not any(wide)
        quantised = any(origin.quantised for origin in found)
        steps = reduce(or_, (origin.steps for origin in found), 0)
        is_linear = rule.kind == Kind.EXACT or family(call.op) in ("add", "mul", "_to_copy")
        additions = max((origin.additions for origin in found), default=0) if is_linear else 0
        additions += family(call.op) == "add"
        factors = [_factors(call), *(origin.factors for origin in found if is_linear)]
        origin = Origin(
            half,
            only_half,
            quantised,
            steps=steps,
            additions=additions,
            factors=Factors.NONE if family(call.op) == "add" else max(factors),
            gradient=backward_step() is not None,
            gate=starts_gate(call) or any(origin.gate for origin in found),
        )
        if not only_half:
            return origin
        chain = max(origin.chain for origin in found)
        if not may_be_stored(call, rule):
            return replace(origin, chain=chain, step=max(origin.step for origin in found))
        self._steps += 1
        step = 1 << self._steps
        return replace(origin, chain=chain + 1, step=step, steps=steps | step)

    def unordered(self, call: Call, result: Tensor) -> int | None:
        """An unsorted top-k's order goes on into what has the same shape."""
        if family(call.op) == "topk" and not call["sorted"] and result.dim():
            return int(call["dim"]) % result.dim() - result.dim()
        alike = (each for each in call.tensors() if each.shape == result.shape)
        dims = (self.of(each).unordered for each in alike if each.layout == torch.strided)
        return next(filter(None, dims), None)

    def operand_type(self, operand: Tensor, others: list[Tensor]) -> torch.dtype | None:
        """The half type that tensor cores may take this operand of a product in."""
        if not operand.is_floating_point() or operand.itemsize <= 2:
            return None
        origin = self.of(operand)
        if origin.half is None and origin.quantised:  # it is expanded to the other's type
            return next(filter(None, (self.of(other).half for other in others)), None)
        return origin.half

    def new_term(self, call: Call) -> str | None:
        """The name of the argument that this call adds to a running sum, if it has half data."""
        if family(call.op) != "add" or not all(is_inexact(call[n]) for n in ("self", "other")):
            return None
        term, total = sorted(("self", "other"), key=lambda name: self.of(call[name]).additions)
        return term if self.of(call[total]).additions and self.of(call[term]).half else None

    def summed_terms(self, call: Call) -> list[str]:
        """As `new_term`, but also the products that a reduction sums, or that start a state."""
        if term := self.new_term(call):
            return [term]
        names, least = _SUMMED.get(family(call.op), ((), Factors.NONE))
        origins = {name: self.of(call[name]) for name in names if is_inexact(call[name])}
        return [name for name, origin in origins.items() if origin.half and origin.factors >= least]

    def products(self, call: Call) -> Products:
        found = (
            (name, value, self._known.get(value.untyped_storage(), Origin()).product)
            for name, value in call.named.items()
            if is_inexact(value) and value.layout == torch.strided
        )
        return {name: known for name, value, known in found if known and known.is_all_of(value)}

    def terms(self, call: Call, result: Tensor, is_cut: Callable[[Tensor], bool]) -> Terms | None:
        factors = call.tensors()
        if family(call.op) != "mul" or len(factors) != 2 or factors[0].shape == factors[1].shape:
            return None
        sizes = zip(*(reversed(factor.shape) for factor in factors), strict=False)
        inner = frozenset(result.dim() - 1 - d for d, pair in enumerate(sizes) if min(pair) > 1)
        if not inner:
            return None
        types = ((factor, self.operand_type(factor, factors)) for factor in factors)
        rounded = (half for factor, half in types if half and bool(would_round(factor, half).any()))
        return Terms(result.shape, inner, next(rounded, None), any(map(is_cut, factors)))


def may_be_stored(call: Call, rule: Rule) -> bool:
    """Whether a half-precision kernel that is not fused would pass its result through memory.

    An elementary function is left out, since 1 + erf(x) would lose what erf has to say.
    """
    return rule.kind in _STORED_KINDS and family(call.op) not in _ACCUMULATORS


def exponentiates(call: Call) -> bool:
    """An exponential magnifies a rounding by the size of its argument, so logits stay wide."""
    return family(call.op) in _EXPONENTIALS or "attention" in family(call.op)


def _factors(call: Call) -> Factors:
    if family(call.op).endswith("_backward"):  # a gradient times a slope
        return Factors.ANY
    factors = [tensor for tensor in call.tensors() if tensor.dim()]
    if family(call.op) != "mul" or len(factors) != 2:
        return Factors.NONE
    dims = max(factor.dim() for factor in factors)
    each_broadcasts = all(1 in factor.shape or factor.dim() < dims for factor in factors)
    return Factors.OUTER if each_broadcasts else Factors.ANY
