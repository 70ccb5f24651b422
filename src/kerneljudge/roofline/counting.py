"""The work that one call of a reference needs: each byte moved once, and its arithmetic.

The call's operators are recorded, and then read backwards from its results. So what no result
needs is not counted, such as the pages of a cache that were cast and never gathered.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Arguments, Function
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.following import Exits
from kerneljudge.numerics.repeatable import repeatable
from kerneljudge.numerics.tensors import deep_copy, same_values, tensors
from kerneljudge.numerics.unfused import run_as_usual, unfused
from kerneljudge.roofline import operators
from kerneljudge.roofline.limits import OTHER, Work
from kerneljudge.roofline.regions import Marks, Part, Region
from kerneljudge.torchapi import DispatchMode, Operator, is_chain, is_view, run_chain, storage_id


@dataclass
class _Step:
    reads: list[Region]
    writes: list[Region]
    elementwise: bool
    kind: str  # of its arithmetic
    operations: int
    select: operators.Select | None = None  # which elements of its first argument it reads
    hidden: dict[int, Tensor] = field(default_factory=dict)  # by argument: what a mask leaves out
    keeps: bool = False  # it leaves most of what it writes into as it was
    needed: bool = False  # by the caller, whatever follows


def count_work(
    reference: Function, arguments: Arguments, scratch: Collection[int] = (), foreign: bool = False
) -> Work:
    """Count the bytes and operations of one call.

    `scratch` gives the positions of tensors whose memory a kernel need not touch.

    A `foreign` reference is known to compute in another library.
    """
    args, kwargs = deep_copy(arguments)
    given, tape, exits = tensors((args, kwargs)), _Tape(), Exits()
    inputs = [tape.region(tensor) for tensor in given]
    tape.scratch = {inputs[position].memory for position in scratch}
    with torch.no_grad(), repeatable(reference), unfused(), tape, exits:
        result = reference(*args, **kwargs)
    if foreign or exits.seen:
        pairs = enumerate(zip(tensors(arguments), given, strict=True))
        return _from_outside([pair for position, pair in pairs if position not in scratch], result)
    results = [tape.region(tensor) for tensor in tensors(result) if tensor.layout == torch.strided]
    needs, made = Marks(), Marks()
    outside = tape.outside - tape.scratch
    for region in results:
        if region.memory not in outside:  # a scratch buffer that is returned is a result
            needs.mark(region)
            made.mark(region)
    operations = _follow_back(tape.steps, needs)
    read = {memory: needs.bytes_in(memory) for memory in outside}
    stored = {memory: tape.written.bytes_in(memory) + tape.scattered[memory] for memory in outside}
    fresh = sum(map(made.bytes_in, {region.memory for region in results}))
    return Work(
        read=sum(read.values()),
        written=fresh + sum(stored.values()),
        updated=sum(min(read[memory], stored[memory]) for memory in outside),
        operations={kind: amount for kind, amount in operations.items() if amount},
    )


def _from_outside(inputs: list[tuple[Tensor, Tensor]], result: Any) -> Work:
    """Count bytes from the inputs before and after. One that changed may never have been read."""
    changed = sum(now.nbytes for was, now in inputs if not bool(same_values(was, now).all()))
    own = {storage_id(now) for _, now in inputs}
    return Work(
        read=sum(now.nbytes for _, now in inputs) - changed,
        written=changed + sum(t.nbytes for t in tensors(result) if storage_id(t) not in own),
        updated=0,
        operations={},
        complete=False,
    )


def _follow_back(steps: list[_Step], needs: Marks) -> Counter[str]:
    """Count the arithmetic that was needed, and leave in `needs` what must be read."""
    operations: Counter[str] = Counter()
    for step in reversed(steps):
        parts = [step.needed or needs.part(region) for region in step.writes]
        if not step.needed and all(part is False for part in parts):
            continue
        if not step.keeps:
            for region in step.writes:
                needs.clear(region)
        part = parts[0] if len(parts) == 1 else True
        share = 1.0 if isinstance(part, bool) else int(part.count_nonzero()) / part.numel()
        operations[step.kind] += round(step.operations * share)
        for position, region in enumerate(step.reads):
            if position == 0 and step.select:
                _mark_selected(needs, region, step.select)
            elif step.elementwise and region.shape == step.writes[0].shape:
                needs.mark(region, _without(part, step.hidden.get(position)))
            else:
                needs.mark(region)
    return operations


def _without(part: Part, hidden: Tensor | None) -> Part:
    return part if hidden is None else ~hidden & part


def _mark_selected(needs: Marks, region: Region, select: operators.Select) -> None:
    # Set in place, so that a loop over a cache's pages does not pay for the whole cache each time.
    flags = None if 0 in region.stride else needs.flags(region)
    if flags is None:
        needs.mark(region)
    else:
        select(flags)


class _Tape(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self.outside: set[int] = set()  # the memories of inputs and weights
        self.scratch: set[int] = set()
        self.written, self.scattered = Marks(), Counter[int]()  # of those
        self._memories: dict[int, int] = {}  # an address may be used again, and a number is not
        self._numbers = count()
        self._narrowest: dict[int, torch.dtype] = {}  # of the data that went into each

    def region(self, tensor: Tensor, fresh: bool = False) -> Region:
        address = storage_id(tensor)
        if fresh or address not in self._memories:
            self._memories[address] = next(self._numbers)
            if not fresh:
                self.outside.add(self._memories[address])
        size, offset = tensor.untyped_storage().nbytes(), int(tensor.storage_offset())
        shape, stride = tuple(tensor.shape), tensor.stride()
        return Region(self._memories[address], size, tensor.itemsize, shape, stride, offset)

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_chain(op):
            with self:
                return run_chain(op, *args, **kwargs)
        call = Call(op, args, kwargs)
        result = run_as_usual(call)
        if family(op) == "lift_fresh":  # a constant, or another library's array
            self.region(result, fresh=storage_id(result) not in self._memories)
        elif not is_view(op):
            self._record(call, result)
        return result

    def _record(self, call: Call, result: Any) -> None:
        name, given = family(call.op), call.tensors()
        changed = tensors(call.written())
        known = {storage_id(tensor) for tensor in given}
        fresh = [tensor for tensor in tensors(result) if storage_id(tensor) not in known]
        if not (changed or fresh) and tensors(result):  # a view that its schema does not declare
            return
        scatters = name in operators.SCATTERS and bool(changed)
        read = tensors(
            (call.args, {k: v for k, v in call.kwargs.items() if k not in call.written()})
        )
        read = read[1:] if scatters or operators.ignores_first(call) else read
        reads = [self.region(tensor) for tensor in read]
        writes = [*map(self.region, changed), *(self.region(t, fresh=True) for t in fresh)]
        kind, operations = self._arithmetic(call, result)
        self._note_types(read, writes)
        leaving = [one for one in writes if one.memory in self.outside - self.scratch]
        for region in leaving:
            if scatters:
                self.scattered[region.memory] += (
                    operators.scattered_elements(call) * region.itemsize
                )
            else:
                self.written.mark(region)
        step = _Step(
            reads=reads,
            writes=writes,
            elementwise=operators.is_elementwise(call) and len(writes) == 1,
            kind=kind,
            operations=operations,
            select=operators.GATHERS[name](call) if name in operators.GATHERS else None,
            hidden=_hidden(call),
            keeps=scatters,
            needed=bool(leaving) or not writes,
        )
        self.steps.append(step)

    def _arithmetic(self, call: Call, result: Any) -> tuple[str, int]:
        """Count a call's operations. A product of widened operands has the type they came from."""
        if operations := operators.product_operations(call, result):
            types = map(self._origin, operators.product_operands(call))
            widest = max(types, key=lambda dtype: dtype.itemsize)
            return str(widest.to_real()).removeprefix("torch."), operations
        return OTHER, operators.other_operations(call, result)

    def _origin(self, tensor: Tensor) -> torch.dtype:
        found = self._narrowest.get(self.region(tensor).memory, tensor.dtype)
        return min(tensor.dtype, found, key=lambda dtype: dtype.itemsize)

    def _note_types(self, read: list[Tensor], writes: list[Region]) -> None:
        data = [t for t in read if t.is_floating_point() and t.dim()]
        if origins := [self._origin(tensor) for tensor in data]:
            for region in writes:
                self._narrowest[region.memory] = min(origins, key=lambda dtype: dtype.itemsize)


def _hidden(call: Call) -> dict[int, Tensor]:
    name = family(call.op)
    if name == "masked_fill":
        return {0: call["mask"].to("cpu", copy=True)}
    if name == "where" and len(call.tensors()) == 3:
        chosen = call["condition"].to("cpu", torch.bool, copy=True)
        return {1: ~chosen, 2: chosen}
    return {}
