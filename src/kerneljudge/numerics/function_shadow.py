"""Following a whole function, so that its budget does not depend on how it is spelled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.constants import rounded_constants
from kerneljudge.numerics.formats import HALF_TYPES, Arithmetic, Tolerance, would_cut, would_round
from kerneljudge.numerics.gates import starts_gate, undecayed
from kerneljudge.numerics.lost_values import probed
from kerneljudge.numerics.noise import Noise
from kerneljudge.numerics.origins import Met, Origin, Origins, exponentiates, may_be_stored
from kerneljudge.numerics.quantising import codes_in, is_exact, quantiser
from kerneljudge.numerics.row_terms import Products, product_after, recomputed, with_row_noise
from kerneljudge.numerics.rules import rule_for
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.rules.products import OPERAND_SHRINK
from kerneljudge.numerics.shadow import Shadow, narrows
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.numerics.ties import Choice, choice_of, is_choice, picks_in, picks_in_windows
from kerneljudge.torchapi import Operator, is_chain, is_view, storage_id

_CONSTANT = torch.ops.aten.lift_fresh.default


@dataclass(frozen=True)
class Latitude:
    """What a kernel may do otherwise than the reference, in one run of it."""

    in_float64: bool = False  # the function's inputs or outputs are float64
    stores: float = 0.0  # the share of a half rounding that each intermediate may take
    terms: float = 0.0  # and that each term of a recurrence may take
    every_sum: bool = False  # or of any sum
    output: torch.dtype | None = None  # see `Arithmetic`
    logits: int = 0  # the steps that lead to an exponential, and may not; see `Origin`
    recomputes: bool = False  # a softmax, for its gradient; see `row_terms`
    probing: bool = False  # for values that float64 itself loses; see `lost_values`
    world: int | None = None  # see `worlds`; None leaves the reference its own
    open_choices: frozenset[Operator] = frozenset()  # those whose indices matter


class FunctionShadow(Shadow):
    def __init__(self, samples: int, seed: int, tolerance: Tolerance, latitude: Latitude) -> None:
        super().__init__(samples, Noise(seed), tolerance.precision, tolerance.noise_factor)
        self.choices: list[tuple[Operator, Choice]] = []
        self.met = Met()
        self.writes_elsewhere = False  # than in its arguments and its own tensors
        self._latitude, self.origins = latitude, Origins()
        self._operand_u = tolerance.operand_u
        self._read: set[int] = set()  # the memories of chosen indices that were used
        self._chosen: set[int] = set()
        self._picks: list[tuple[Operator, Tensor]] = []  # their indices
        self._origin = Origin()  # of the operator that is running
        self._from_exact = False  # none of its arguments was rounded
        self._products: Products = {}  # among its arguments

    def receive(self, arguments: list[Tensor]) -> None:
        for tensor in arguments:
            self.origins.record(tensor, Origin())

    def open_choices(self, outputs: list[Tensor]) -> frozenset[Operator]:
        """The choices whose indices, and not just their values, go into the outputs."""
        returned = set(map(storage_id, outputs))
        used = self._read | returned
        chosen = (op for op, choice in self.choices if storage_id(choice.indices) in used)
        # A pool's gradient reads its indices too, and is a jump like ReLU's.
        picked = (op for op, indices in self._picks if storage_id(indices) in returned)
        return frozenset((*chosen, *picked))

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op == _CONSTANT:
            self.origins.record(args[0], Origin())
        if is_view(op) or is_chain(op):
            return super().dispatch(op, args, kwargs)
        call = Call(op, args, kwargs)
        self._origin = origin = self.origins.of_result(call, rule_for(call))
        self._products = products = self.origins.products(call) if origin.half else {}
        self.met.see(call, origin)
        self.writes_elsewhere |= not all(map(self.origins.is_new, tensors(call.written())))
        if self._chosen:
            self._read |= self._chosen.intersection(map(storage_id, call.tensors()))
        self._from_exact = from_exact = not any(map(self._is_rounded, call.tensors()))
        if found := quantiser(call):
            result = self._quantise(call, *found)
            # In place, the codes may be only a part of the memory that an origin describes.
            origin = replace(origin, exact=result.nbytes == result.untyped_storage().nbytes())
        elif is_choice(call):
            result = self._choose(call)
        elif picks_in_windows(call):
            result = self._pick(call)
        else:
            result = super().dispatch(op, args, kwargs)
        origin = replace(origin, product=product_after(call, products, origin.half))
        if from_exact and (rule_for(call).kind == Kind.EXACT or is_exact(call, result)):
            origin = replace(origin, exact=origin.exact or not narrows(call))
        for output in tensors(result):
            self.met.has_half |= output.dtype in HALF_TYPES
            terms = self.origins.terms(call, output, self._is_cut)
            unordered = self.origins.unordered(call, output)
            self.origins.record(output, replace(origin, terms=terms, unordered=unordered))
        return result

    def _is_rounded(self, tensor: Tensor) -> bool:
        return self.twins.followed(tensor) and not self.origins.is_exact(tensor)

    def _has_noise(self, call: Call) -> bool:
        return super()._has_noise(call) or bool(rounded_constants(call))

    def _is_cut(self, operand: Tensor) -> bool:
        """Whether the declared precision would change this operand of a product."""
        if not self._operand_u:
            return False
        return self._is_rounded(operand) or would_cut(operand, self._operand_u)

    def _quantise(self, call: Call, source: Tensor, code_of: Callable[[Tensor], Tensor]) -> Any:
        """The codes are part of the function, and so carry no noise."""
        codes = None
        if self._is_rounded(source):
            self.met.quantises = True
            if self._latitude.world is not None:
                codes = codes_in(self._latitude.world, self.twins.lanes(source), code_of)
        result = call.run()
        if codes is not None:
            result.copy_(codes)
        self.twins.make_constant(result)
        return result

    def _choose(self, call: Call) -> Any:
        lanes, world = self.twins.lanes(call["self"]), self._latitude.world
        if world is not None and call.op not in self._latitude.open_choices:
            return super().dispatch(call.op, call.args, call.kwargs)
        # Any order is right for an unsorted top-k, and a candidate's is brought into this one.
        ran = call.replace(sorted=True) if "sorted" in call.named else call
        result = ran.run()
        choice = choice_of(call, lanes, result)
        if choice.values is not None and self.twins.followed(call["self"]):
            self.twins.bind(choice.values, [ran.replace(self=lane).run()[0] for lane in lanes])
        if world is not None:
            choice.indices.copy_(choice.order_in(world).movedim(-1, choice.dim))
        self.choices.append((call.op, choice))
        self._chosen.add(storage_id(choice.indices))
        return result

    def _pick(self, call: Call) -> Any:
        values, indices = super().dispatch(call.op, call.args, call.kwargs)
        world = self._latitude.world
        if world is not None and call.op in self._latitude.open_choices:
            indices.copy_(picks_in(world, call, self.twins.lanes(call["self"])))
            self.twins.make_constant(indices)
        self._picks.append((call.op, indices))
        return values, indices

    def _arithmetic(self, call: Call, result: Any) -> Arithmetic:
        found = replace(super()._arithmetic(call, result), output=self._latitude.output)
        if found.working == torch.float64:
            if self._latitude.in_float64:
                return found
            found = replace(found, result=torch.float32)
        rule, half = rule_for(call), self._origin.half
        is_product = rule.kind == Kind.PRODUCT and rule.operands
        if is_product and found.operand_u and not any(map(self._is_cut, _operands(call).values())):
            return replace(found, precision="full", half_operands=True)
        if half is None or found.narrow or not rule.operands:
            return found
        # Attention's parts say for themselves which operands they round.
        return replace(found, result=half) if rule.parts else replace(found, half_operands=True)

    def _lane_calls(self, call: Call) -> list[Call]:
        lanes = super()._lane_calls(call)
        if constants := rounded_constants(call):
            lanes = [lanes[0].replace(**constants), *lanes[1:]]
        operands = _operands(call)
        for name, operand in operands.items():
            half = self.origins.operand_type(operand, list(operands.values()))
            if half and bool((moves := would_round(operand, half)).any()):
                truth = lanes[0][name]
                errors = [self._noise.rounding(truth, half) * moves for _ in lanes[1:]]
                lanes = _with_errors(lanes, name, errors)
        if "attention" in family(call.op) and "out" in call.named:
            lanes = self._with_rounded(lanes, "out", 1.0)  # see `row_terms`
        for name in self._summed_terms(call):
            if self._is_rounded(call[name]):
                lanes = self._with_rounded(lanes, name, self._latitude.terms)
        return self._as_product(call, lanes) if family(call.op) == "sum" else lanes

    def _summed_terms(self, call: Call) -> list[str]:
        """The arguments that may be rounded before they are added.

        A chunked scan makes a product of the recurrence, and so rounds its terms. Rounding the
        state alone would leave no budget where they cancel.
        """
        if self._latitude.every_sum:
            return self.origins.summed_terms(call)
        term = self.origins.new_term(call) if self._latitude.terms else None
        return [term] if term else []

    def _with_rounded(self, lanes: list[Call], name: str, share: float) -> list[Call]:
        """As `_in_half`, for the argument of this name."""
        values = self._in_half([lane[name] for lane in lanes], share)
        return [lane.replace(**{name: value}) for lane, value in zip(lanes, values, strict=True)]

    def _as_product(self, call: Call, lanes: list[Call]) -> list[Call]:
        """A sum of broadcast products is a matrix product, whose operands may be rounded."""
        terms, truth = self.origins.of(call["self"]).terms, lanes[0]["self"]
        if terms is None or terms.shape != truth.shape or not call.get("dim"):
            return lanes
        if not terms.inner.issuperset(dim % truth.dim() for dim in call["dim"]):
            return lanes
        if terms.half:
            lanes = self._with_rounded(lanes, "self", 1.0)
        if terms.is_cut and (lower := self._arithmetic(call, call["self"]).operand_u):
            shrinks = (truth * (OPERAND_SHRINK * self._noise.sign()) for _ in lanes[1:])
            errors = [self._noise.added(shrink, truth.abs() * lower) for shrink in shrinks]
            lanes = _with_errors(lanes, "self", errors)
        return lanes

    def _at_edge(
        self, call: Call, real: Tensor, lanes: Sequence[Any], moves: bool
    ) -> Sequence[Any]:
        lanes = super()._at_edge(call, real, lanes, moves)
        if self._latitude.probing:
            lanes = probed(call, lanes, self._from_exact)
        if self.met.longest_sum > 1 and starts_gate(call):
            lanes = undecayed(lanes, self.twins.lanes(call["self"]))
        if self._latitude.recomputes:
            lanes = recomputed(call, lanes, self.twins, self._noise)
        lanes = with_row_noise(call, self._products, lanes, self._noise)
        return lanes if real.dtype in HALF_TYPES else self._stored(call, lanes)

    def inside(self, outer: Call, call: Call, lanes: Sequence[Any]) -> Sequence[Any]:
        if torch.Tag.pointwise in outer.op.tags or exponentiates(outer):
            return lanes
        # A norm's backward pass sums such products into the gradient of its weight.
        is_term = self._origin.gradient and family(call.op) == "mul"
        if self._latitude.every_sum and is_term:
            return self._in_half(lanes, self._latitude.terms)
        return self._stored(call, lanes)

    def _stored(self, call: Call, lanes: Sequence[Any]) -> Sequence[Any]:
        """The rounding that this step would have had, had the reference not widened or fused."""
        share, step = self._latitude.stores, self._origin.step
        is_stored = share and self._origin.chain and may_be_stored(call, rule_for(call))
        if not is_stored or step & self._latitude.logits:
            return lanes
        return self._in_half(lanes, share)

    def _in_half(self, lanes: Sequence[Tensor], share: float) -> list[Tensor]:
        """With a share of one rounding to the half type of the data that went into this step."""
        truth, half = lanes[0], self._origin.half
        if half is None or not truth.is_floating_point():
            return list(lanes)
        noisy = (lane.add(self._noise.rounding(truth, half), alpha=share) for lane in lanes[1:])
        return [truth, *noisy]


def _operands(call: Call) -> dict[str, Tensor]:
    return {name: call[name] for name in rule_for(call).operands if is_inexact(call.get(name))}


def _with_errors(lanes: list[Call], name: str, errors: list[Tensor]) -> list[Call]:
    pairs = zip(lanes[1:], errors, strict=True)
    return [lanes[0], *(lane.replace(**{name: lane[name] + error}) for lane, error in pairs)]
