"""Which inputs keep their values in timed calls and in the guards' probes.

Those calls scale each floating element afresh, which would spoil a structure that a kernel may
rely on: labels, order, symmetry, probabilities, a rotary table.
"""

from dataclasses import replace

from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.inputs.floats import has_structure
from kerneljudge.numerics.tensors import tensors


def with_structure_held(case: Case) -> Case:
    given = tensors((case.args, case.kwargs))
    return replace(case, held=tuple(p for p, tensor in enumerate(given) if has_structure(tensor)))


def with_all_held(case: Case) -> Case:
    given = tensors((case.args, case.kwargs))
    return replace(
        case, held=tuple(p for p, tensor in enumerate(given) if has_fresh_values(tensor))
    )


def is_all_held(case: Case) -> bool:
    """Whether every timed call gets the same values."""
    return len(case.held) == sum(map(has_fresh_values, tensors((case.args, case.kwargs)))) > 0


def has_fresh_values(tensor: Tensor) -> bool:
    """Whether it gets them unless it is held."""
    return tensor.is_floating_point() and tensor.itemsize > 1
