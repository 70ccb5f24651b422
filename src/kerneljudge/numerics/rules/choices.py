"""Ties and repeated indices, where PyTorch leaves the choice open."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.compare import Mismatch, exactly, wherever
from kerneljudge.numerics.rules.base import Kind, Rule, register
from kerneljudge.numerics.rules.exact import MOVEMENT
from kerneljudge.numerics.rules.reductions import ACCUMULATED, REDUCED_INTO_PLACE
from kerneljudge.numerics.tensors import same_values

aten = torch.ops.aten


def _point_at(source: Tensor, dim: int, got: list[Any], expected: list[Any]) -> Mismatch | None:
    """Each index must lead to its value."""
    values, indices = got
    if indices.numel() == 0:
        return None
    source = torch.atleast_1d(source)
    outside = (indices < 0) | (indices >= source.shape[dim])
    if wrong := wherever(outside, "an index is out of range", indices, expected[1]):
        return wrong
    shape = list(source.shape)
    shape[dim] = -1
    found = source.gather(dim, indices.reshape(shape)).reshape(values.shape)
    return wherever(
        ~same_values(found, values), "an index points at another value", indices, expected[1]
    )


def _selected(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    wrong = exactly(got[0], expected[0])
    return wrong or (_point_at(call["self"], call["dim"], got, expected) if len(got) > 1 else None)


def _ordered(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    dim, mine, theirs = call["dim"], got[0], expected[0]
    if not call.get("sorted", True):
        mine, theirs = mine.sort(dim).values, theirs.sort(dim).values
    if wrong := exactly(mine, theirs) or _point_at(call["self"], dim, got, expected):
        return wrong
    repeated = torch.atleast_1d(got[1]).sort(dim).values.diff(dim=dim) == 0
    return Mismatch("an index is given twice") if bool(repeated.any()) else None


def _running(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    ahead = got[1] >= torch.ones_like(got[1]).cumsum(call["dim"])
    return _selected(call, got, expected) or wherever(
        ahead, "an index lies ahead", got[1], expected[1]
    )


def _mode(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    source, dim = torch.atleast_1d(call["self"]), call["dim"]
    shape = list(source.shape)
    shape[dim] = 1
    mine, theirs = ((source == out[0].reshape(shape)).sum(dim) for out in (got, expected))
    rarer = (mine < theirs).reshape(got[0].shape)
    wrong = wherever(rarer, "not a most frequent value", got[0], expected[0])
    return wrong or _point_at(source, dim, got, expected)


_AT_INDEX = "Values are exact, and each index may be any that holds its value"
register("kthvalue median nanmedian", Rule(Kind.CHOICE, f"{_AT_INDEX}.", check=_selected))
register("cummax cummin", Rule(Kind.CHOICE, f"{_AT_INDEX}, so far.", check=_running))
register("mode", Rule(Kind.CHOICE, "Any most frequent value, at any of its indices.", check=_mode))
register(
    "sort topk",
    Rule(
        Kind.CHOICE,
        f"{_AT_INDEX}, once. A stable sort is exact.",
        check=_ordered,
        unless=lambda call: MOVEMENT if call.get("stable") else None,
    ),
)


def _pooled(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    source, dims = call["self"], 3 if "3d" in family(call.op) else 2
    if (wrong := exactly(got[0], expected[0])) or torch.equal(got[1], expected[1]):
        return wrong
    flat = [[output.flatten(-dims) for output in side] for side in (got, expected)]
    if wrong := _point_at(source.flatten(-dims), -1, *flat):
        return wrong
    # Pooling a coordinate, and its negative, gives each window's two edges.
    plane = source.shape[-dims:]
    wide = call.map_tensors(lambda tensor: tensor.double())
    everywhere = torch.arange(plane.numel(), device=source.device).view(plane)
    axes = zip(*(torch.unravel_index(at, plane) for at in (everywhere, got[1])), strict=True)
    outside = torch.zeros_like(got[1], dtype=torch.bool)
    for coordinate, chosen in axes:
        for sign in (1, -1):
            ramp = (sign * coordinate).double().expand(source.shape).contiguous()
            outside |= sign * chosen > wide.replace(self=ramp).run()[0]
    return wherever(outside, "an index lies outside its window", got[1], expected[1])


register(
    """max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    fractional_max_pool2d fractional_max_pool3d""",
    Rule(Kind.CHOICE, f"{_AT_INDEX}, within the window.", check=_pooled),
)


def _writes(call: Call) -> tuple[Tensor, Tensor]:
    """The flat position that each written value goes to, and those values."""
    target, name = call["self"], family(call.op)
    flat = torch.arange(target.numel(), device=target.device).view(target.shape)
    if name == "scatter":
        places = flat.gather(call["dim"], call["index"])
        window = tuple(slice(size) for size in torch.atleast_1d(places).shape)
        return places, torch.atleast_1d(call["src"])[window].reshape(places.shape)
    if name == "index_copy":
        return flat.index_select(call["dim"], call["index"]), call["source"]
    if name == "put":
        return flat.take(call["index"]), call["source"]
    places = aten.index.Tensor(flat, call["indices"])
    return places, torch.empty_like(places, dtype=target.dtype).copy_(call["values"])


def _any_writer(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    right = same_values(got[0], expected[0]).flatten()
    if not bool(right.all()):
        places, values = (tensor.flatten() for tensor in _writes(call))
        right[places[same_values(got[0].flatten()[places], values)]] = True
    return wherever(~right.view(got[0].shape), "must be exact", got[0], expected[0])


def _unless_combined(call: Call) -> Rule | None:
    if call.get("accumulate") or call.get("reduce") == "add":
        return ACCUMULATED
    if call.get("reduce"):
        return REDUCED_INTO_PLACE
    return MOVEMENT if "value" in call.named else None


register(
    "scatter index_copy index_put _index_put_impl _unsafe_index_put put",
    Rule(
        Kind.CHOICE,
        "Exact, but any of the values written to one place may win. Accumulating, it is a sum.",
        check=_any_writer,
        unless=_unless_combined,
    ),
)


def _unique(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    values, order = got[0].sort()
    wrong = exactly(values, expected[0].sort().values)
    if not wrong and call["return_inverse"]:
        inside = got[1].clamp(0, max(0, len(values) - 1))
        wrong = exactly(got[1], inside) or exactly(got[0][inside], call["self"])
    if not wrong and call.get("return_counts"):
        wrong = exactly(got[2][order], expected[2][expected[0].argsort()])
    return wrong


register(
    "_unique _unique2",
    replace(
        MOVEMENT,
        kind=Kind.CHOICE,
        reason="Exact when sorted; otherwise in any order that the inverse and counts follow.",
        check=_unique,
        unless=lambda call: MOVEMENT if call["sorted"] else None,
    ),
)
