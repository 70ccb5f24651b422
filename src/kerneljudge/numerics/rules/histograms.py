"""Histograms, where a value near an edge may fall on either side."""

import math
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.formats import ROUNDING, Arithmetic
from kerneljudge.numerics.rules.base import Kind, Rule, register
from kerneljudge.numerics.rules.conditioned import normwise
from kerneljudge.numerics.tensors import leaves, tensors


def _binned(call: Call, truth: Any, arithmetic: Arithmetic) -> list[Tensor]:
    results = leaves(truth)
    only_edges = family(call.op) == "_histogramdd_bin_edges"
    counts, edges = ([], results) if only_edges else (results[:1], results[1:])
    return [_counts(call, each, arithmetic) for each in counts] + [
        _edges(call, each, arithmetic) for each in edges
    ]


def _counts(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    noise = normwise(truth, list(range(truth.dim())), call["self"].numel(), arithmetic)
    return noise + truth.abs() * (_edges_in_widths(call) * arithmetic.u)


def _edges(call: Call, truth: Tensor, arithmetic: Arithmetic) -> Tensor:
    """As `linspace`, however many values there are. Edges that are given are only copied."""
    if tensors(call["bins"]):
        return torch.zeros_like(truth)
    return (truth.abs() + truth[0].abs() + truth[-1].abs()) * arithmetic.u


def _edges_in_widths(call: Call) -> float:
    """A density divides by the difference of two edges, which are rounded unless given."""
    if not call.get("density") or tensors(call["bins"]):
        return 0.0
    points, bins = call["self"], call["bins"]
    if isinstance(bins, int):
        points, bins = points.reshape(-1, 1), [bins]
    axes = torch.ops.aten._histogramdd_bin_edges(points, bins, range=call["range"])
    return sum(float(edges.abs().max() / edges.diff().min()) for edges in axes)


def _bin_position(call: Call, arithmetic: Arithmetic) -> dict[str, Tensor]:
    size = call["self"].abs()
    shifts = {"self": (size + size.max()) * (2 * arithmetic.u)} if size.numel() else {}
    if (weight := call.get("weight")) is not None:  # they may cancel, in a bin or in their total
        shifts["weight"] = weight.abs() * (ROUNDING * arithmetic.u * math.sqrt(weight.numel() + 2))
    return shifts


register(
    """histc histogram _histogramdd_bin_edges _histogramdd_from_bin_cts
    _histogramdd_from_bin_tensors""",
    Rule(
        Kind.SUM,
        "A value within rounding of a bin's edge may fall on either side; weights are summed. "
        "A density carries the rounding of its edges, and of the total weight. "
        "The edges themselves are held as `linspace` is.",
        noise=_binned,
        backward=_bin_position,
    ),
)
