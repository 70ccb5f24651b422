"""Cutting a failing call down while it keeps failing."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from kerneljudge.formats.aten.stress.cooking import Seed
from kerneljudge.formats.aten.stress.sizes import resized
from kerneljudge.numerics.calls import Call

MAX_TRIALS = 300


def shrink(call: Call, still_fails: Callable[[Call], bool]) -> Call:
    """Greedy: take the first smaller call that fails, and start again from it."""
    trials = 0
    while True:
        for smaller in _smaller(call):
            trials += 1
            if trials > MAX_TRIALS:
                return call
            if still_fails(smaller):
                call = smaller
                break
        else:
            return call


def _smaller(call: Call) -> Iterator[Call]:
    seed = Seed(call)
    if seed.frozen:
        return
    if not all(tensor.is_contiguous() for tensor in call.tensors()):
        yield call.map_tensors(Tensor.contiguous)
    for axis in sorted(seed.axes, key=lambda axis: -axis.size):
        # Halves first, then ever thinner slivers: a fault past a block's end needs the block.
        cuts = dict.fromkeys(axis.size >> shift for shift in range(1, axis.size.bit_length()))
        for cut in cuts:
            for from_end in (False, True):
                crop = partial(_cropped, from_end=from_end)
                yield resized(call, {axis: axis.size - cut}, crop)


def _cropped(tensor: Tensor, shape: list[int], from_end: bool) -> Tensor:
    window = tuple(slice(-size, None) if from_end else slice(size) for size in shape)
    part = tensor[window]
    # A view would keep the whole of the old memory, which only a fault of layout needs.
    return part.clone() if tensor.is_contiguous() else part
