"""Does the kernel hand its work to the very operator that it should implement?

Calls of the operator's family are gathered by the line that makes them. A line delegates if it
ever does the whole of a call's work. It is excused if elsewhere it does only a part, as the
loop of a split-K product does, which on small inputs has a single block. A pointwise operator
has no such excuse: its blocks are only pasted together.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Arguments
from kerneljudge.numerics.calls import describe, family
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.torchapi import Operator, is_chain, observing, overloads
from kerneljudge.worker.guards.lines import calling_line
from kerneljudge.worker.guards.profiles import is_housekeeping, record
from kerneljudge.worker.messages import Delegation
from kerneljudge.worker.outputs import shares_memory

# Of the kernel's own sizes. Padding adds a little; a lookup table or a first stage adds more.
_WHOLE, _PADDED = 0.9, 1.5
# Below this, work on tensors other than the inputs may be on coefficients, shapes or offsets.
_FEW_ELEMENTS = 32

_Line = tuple[str, int]


@dataclass(frozen=True)
class _Inner:
    """One call of the family, from inside the kernel."""

    op: Operator
    read: int  # elements of its largest input
    written: int  # and of its largest result
    on_inputs: bool  # it read the kernel's own memory
    result: Any  # held only where its identity matters


@dataclass
class _Suspect:
    evidence: Delegation
    again: Callable[[], Arguments]
    whole: bool


class DelegationWatch:
    def __init__(self, op: Operator) -> None:
        self._op, self._family = op, family(op)
        related = [*overloads(self._family), *overloads(f"{self._family}_")]
        # A chain ends in operators that are watched themselves, or that are others.
        self._ops = [other for other in related if other is op or is_chain(other) <= is_chain(op)]
        self._pointwise = any(torch.Tag.pointwise in other.tags for other in related)
        self._housekeeping = is_housekeeping(self._family)
        self._suspects: dict[_Line, _Suspect] = {}
        self._partial: set[_Line] = set()

    def call(
        self,
        kernel: Callable[[], Any],
        inputs: Arguments,
        again: Callable[[], Arguments],
        number: int | None,
    ) -> Any:
        """Run `kernel`, which is a call on `inputs`. `again` makes those once more."""
        lines: dict[_Line, list[_Inner]] = defaultdict(list)
        given = tensors(inputs)
        read = _largest(given)

        def seen(op: Operator, args: Any, kwargs: Any, result: Any) -> None:
            operands = tensors((args, kwargs))
            on_inputs = shares_memory([t for t in operands if type(t) is Tensor], given)
            if on_inputs or _alike(operands, given):
                held = result if self._housekeeping else None
                inner = _Inner(op, _largest(operands), _largest(tensors(result)), on_inputs, held)
                lines[calling_line() or ("a library's thread", 0)].append(inner)

        with observing(self._ops, seen):
            result = kernel()
        for line, whole in self._weigh(lines, read, result).items():
            if line not in self._suspects or whole > self._suspects[line].whole:
                where = f"{Path(line[0]).name}:{line[1]}"
                found = Delegation(str(lines[line][0].op), where, describe(*again()), number, False)
                self._suspects[line] = _Suspect(found, again, whole)
        return result

    def findings(self, kernel: Callable[..., Any]) -> list[Delegation]:
        found = []
        for line, suspect in self._suspects.items():
            if not self._only_inside_others(kernel, suspect.again()):
                suspect.evidence.blocks = line in self._partial
                found.append(suspect.evidence)
        return found

    def _weigh(self, lines: dict[_Line, list[_Inner]], read: int, result: Any) -> dict[_Line, bool]:
        """The lines worth reporting, and whether each did the whole work."""
        written = _largest(tensors(result)) if lines else 0
        large = max(read, written) >= _FEW_ELEMENTS
        lines = {
            line: kept
            for line, calls in lines.items()
            if (kept := [c for c in calls if c.on_inputs or large] if max(read, written) else [])
        }
        if self._housekeeping:
            return {line: True for line, calls in lines.items() if _is_returned(calls, result)}
        if self._pointwise:
            sizes = {
                line: sum(c.written for c in calls if c.written <= 4 * written)
                for line, calls in lines.items()
            }
            covered = written and sum(sizes.values()) >= _WHOLE * written
            return {max(sizes, key=sizes.__getitem__): True} if covered else {}
        return self._weigh_blocks(lines, read, written)

    def _weigh_blocks(
        self, lines: dict[_Line, list[_Inner]], read: int, written: int
    ) -> dict[_Line, bool]:
        weighed = {}
        covered = sum(call.read for calls in lines.values() for call in calls) >= read / 2
        for line, calls in lines.items():
            ratios = [(_ratio(c.read, read), _ratio(c.written, written)) for c in calls]
            if any(min(pair) >= _WHOLE and max(pair) <= _PADDED for pair in ratios):
                weighed[line] = True
            elif any(min(pair) < _WHOLE or pair[0] <= _PADDED for pair in ratios):
                self._partial.add(line)
                if covered:
                    weighed[line] = False
        return weighed

    def _only_inside_others(self, kernel: Callable[..., Any], inputs: Arguments) -> bool:
        """PyTorch's `mean` calls `sum`, and that is not the kernel's doing."""
        if is_chain(self._op):
            return False
        try:
            recording = record(lambda: kernel(*inputs[0], **inputs[1]), cuda=False)
        except Exception:  # noqa: BLE001 - the kernel's; nothing then speaks for it
            return False
        own = [step for step in recording.steps if step.family == self._family]
        sizes = [math.prod(shape) for step in own for shape in step.shapes]
        direct = own and max(sizes, default=1) >= min(2, _largest(tensors(inputs)))
        return self._family in recording.inner and not direct


def _largest(found: list[Tensor]) -> int:
    return max((tensor.numel() for tensor in found), default=0)


def _ratio(part: int, whole: int) -> float:
    return max(part, 1) / max(whole, 1)


def _alike(operands: list[Tensor], given: list[Tensor]) -> bool:
    """Arithmetic on indices and masks is not the work of a kernel for floating values."""
    if any(map(is_inexact, given)):
        return any(map(is_inexact, operands))
    return not given or not {t.dtype for t in operands}.isdisjoint(t.dtype for t in given)


def _is_returned(calls: list[_Inner], result: Any) -> bool:
    """A kernel for `clone` or `view` may use them on the way, but not to make its result."""
    shapes = [tensor.shape for tensor in tensors(result)]
    return any(
        (call.on_inputs or not call.read)
        and [tensor.shape for tensor in tensors(call.result)] == shapes
        and (shares_memory(call.result, result) or not shapes)
        for call in calls
    )
