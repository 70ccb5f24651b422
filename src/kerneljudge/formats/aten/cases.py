"""Every case of one operator, from each suite."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import torch

from kerneljudge.core.case import Case, CaseRng
from kerneljudge.formats.aten.filling import filled_call
from kerneljudge.formats.aten.opinfo import as_writing, samples
from kerneljudge.formats.aten.stress import Stress
from kerneljudge.formats.aten.traces import Trace, TraceLine, Unsupported, read_traces
from kerneljudge.inputs.search import ROUNDS_IF_THOROUGH
from kerneljudge.numerics.calls import Call, functional_sibling
from kerneljudge.numerics.tensors import is_inexact
from kerneljudge.torchapi import REJECTED, Operator

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: torch.float64}
_PROMOTED = 24


@cache
def _built_in_shapes(device: str) -> Trace:
    name = "shapes.txt" if device == "cpu" else "gpu_shapes.txt"
    return read_traces([Path(__file__).with_name(name)])


@dataclass
class OperatorCases:
    op: Operator
    dtype: str
    device: str
    seed: int
    notes: list[str] = field(default_factory=list)  # about cases that could not be made
    thorough: bool = False
    assume: tuple[str, ...] = ()

    def of(self, suite: str) -> Iterator[Case]:
        """The cases of a suite; none if it is not made of one operator's."""
        made = {"opinfo": self.opinfo, "stress": self.stress, "promotion": self.promotion}
        return made[suite]() if suite in made else iter(())

    def opinfo(self) -> Iterator[Case]:
        for number, call in enumerate(self._recorded):
            yield Case(f"opinfo/{number}", call.args, call.kwargs, generated=False)

    def stress(self) -> Iterator[Case]:
        if "sizes" in self.assume:
            return iter(())
        rounds = ROUNDS_IF_THOROUGH if self.thorough else 1
        return self._stress.cases(rounds, other_scalars="scalars" not in self.assume)

    def promotion(self) -> Iterator[Case]:
        """Pointwise calls with one operand in the next wider type, as under mixed precision."""
        wider = _WIDER.get(getattr(torch, self.dtype))
        if not wider or torch.Tag.pointwise not in self.op.tags:
            return
        for number, call in enumerate(self._recorded[:_PROMOTED]):
            names = [name for name, value in call.named.items() if is_inexact(value)]
            if len(names) > 1:
                name = names[number % len(names)]
                mixed = call.replace(**{name: call[name].to(wider)})
                about = "mixed types"
                yield Case(f"promotion/{number}", mixed.args, mixed.kwargs, about, role="further")

    def traced(self, lines: Sequence[TraceLine]) -> Iterator[Case]:
        return self._filled("trace", self.op, lines)

    def shapes(self) -> Iterator[Case]:
        """Realistic sizes: our own list, or else an OpInfo sample made large."""
        listed = functional_sibling(self.op) or self.op
        lines = _built_in_shapes(self.device).lines.get(str(listed))
        if lines and getattr(torch, self.dtype).is_floating_point:
            return self._filled("shapes", listed, lines)
        return self._stress.large_cases()

    @cached_property
    def _recorded(self) -> list[Call]:
        return samples(self.dtype, self.device).calls(self.op)

    @cached_property
    def _stress(self) -> Stress:
        return Stress(self.op, samples(self.dtype, self.device), self.dtype, self.seed)

    def _filled(self, suite: str, op: Operator, lines: Sequence[TraceLine]) -> Iterator[Case]:
        for number, line in enumerate(lines):
            name = f"{suite}/{number}"
            rng = CaseRng(self.seed, self.op, self.dtype, name)
            try:
                call = filled_call(op, line.text, getattr(torch, self.dtype), rng, self.device)
            except (Unsupported, *REJECTED) as why:
                note = f"Skipped {line.text[:100]}: {str(why).splitlines()[0]}"
                if note not in self.notes:
                    self.notes.append(note)
                continue
            if made := call if op is self.op else as_writing(call, self.op):
                yield Case(name, made.args, made.kwargs, count=line.count)
