"""Operations that move a block's elements, or count them."""

import numpy as np

from kerneljudge.runtimes.triton.arithmetic import Rule
from kerneljudge.runtimes.triton.ir import Operation, Value, expanded


def whole_operands(op: Operation, *values: Value) -> list[Value]:
    """Each at its full shape, and all for as many programs."""
    programs = max(map(len, values))
    pairs = zip(values, op.operand_types, strict=True)
    return [expanded(value, operand.shape, programs) for value, operand in pairs]


def _range(op: Operation) -> Value:
    return np.arange(op.attributes["start"], op.attributes["end"], dtype=np.int32)[None]


def _expand(value: Value, axis: int) -> Value:
    return value.reshape(*value.shape[:axis], 1, *value.shape[axis:])  # np.expand_dims is slow


def _reshape(op: Operation, value: Value) -> Value:
    return expanded(value, op.operand_types[0].shape).reshape(len(value), *op.type.shape)


def _transpose(op: Operation, value: Value) -> Value:
    return value.transpose(0, *(axis + 1 for axis in op.attributes["order"]))


def _gather(op: Operation, source: Value, indices: Value) -> Value:
    source, indices = whole_operands(op, source, indices)
    axis = op.attributes["axis"] + 1
    # An index out of range gives an unspecified element, which a kernel may go on to discard.
    return np.take_along_axis(source, indices % source.shape[axis], axis)


def _histogram(op: Operation, *operands: Value) -> Value:
    values, *mask = whole_operands(op, *operands)
    (bins,), programs = op.type.shape, len(values)
    counted = (values >= 0) & (values < bins) & (mask[0] if mask else True)
    places = values + bins * np.arange(programs)[:, None]
    counts = np.bincount(places[counted], minlength=programs * bins)
    return counts.reshape(programs, bins).astype(op.type.dtype)


RULES: dict[str, Rule] = {
    "tt.make_range": _range,
    "tt.splat": lambda op, value: value.reshape(-1, *(1,) * len(op.type.shape)),
    "tt.unsplat": lambda op, value: value.reshape(-1),
    "tt.broadcast": lambda op, value: value,
    "tt.expand_dims": lambda op, value: _expand(value, op.attributes["axis"] + 1),
    "tt.reshape": _reshape,
    "tt.trans": _transpose,
    "tt.cat": lambda op, a, b: np.concatenate(whole_operands(op, a, b), axis=1),
    "tt.join": lambda op, a, b: np.stack(np.broadcast_arrays(a, b), axis=-1),
    "tt.split": lambda op, value: [value[..., 0], value[..., -1]],
    "tt.gather": _gather,
    "tt.histogram": _histogram,
}
