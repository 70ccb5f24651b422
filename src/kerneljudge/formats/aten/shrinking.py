"""Cutting a failing call down while it keeps failing."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from kerneljudge.formats.aten.stress.generate import Template
from kerneljudge.formats.aten.stress.sizes import resized
from kerneljudge.inputs import shrinking
from kerneljudge.numerics.calls import Call

MAX_TRIALS = 300


def shrink(call: Call, still_fails: Callable[[Call], bool]) -> Call:
    return shrinking.shrink(call, _smaller, still_fails, MAX_TRIALS)


def _smaller(call: Call) -> Iterator[Call]:
    template = Template(call)
    if template.frozen:
        return
    if not all(tensor.is_contiguous() for tensor in call.tensors()):
        yield call.map_tensors(Tensor.contiguous)
    for axis in sorted(template.axes, key=lambda axis: -axis.size):
        for length in dict.fromkeys(shrinking.shorter_lengths(axis.size)):
            for from_end in (False, True):
                yield resized(call, {axis: length}, partial(shrinking.crop, from_end=from_end))
