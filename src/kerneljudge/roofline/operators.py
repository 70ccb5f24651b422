"""What one operator's call costs: its arithmetic, and which elements it reads."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.products import product_depth
from kerneljudge.numerics.tensors import is_inexact, tensors

Select = Callable[[Tensor], object]  # sets the flags of the elements that a call reads

COPIES = {"_to_copy", "clone", "copy"}
SCATTERS = {"index_put", "_index_put_impl", "index_copy", "index_add", "scatter", "scatter_add"}
# They overwrite their first argument, or take no more than its shape.
_BLIND = {"copy", "fill", "zero", "normal", "uniform", "resize_as"}
_MOVES = {"cat", "stack", "repeat", "flip", "roll", "constant_pad_nd", "tril", "triu", "arange"}
_OTHER_PRODUCTS = {"dot": 0, "vdot": 0, "_int_mm": 0, "_scaled_mm": 0, "_addmm_activation": 1}


def ignores_first(call: Call) -> bool:
    name = family(call.op)
    return name in _BLIND or name.endswith("_like") or name.startswith("new_")


def is_elementwise(call: Call) -> bool:
    """Whether each element of the result comes from that place in each argument."""
    name = family(call.op)
    return torch.Tag.pointwise in call.op.tags or name in COPIES or name == "masked_fill"


def product_operands(call: Call) -> list[Tensor]:
    """The two that are multiplied. A bias comes first in a product, and last in a convolution."""
    given = call.tensors()
    return given[1:3] if "add" in family(call.op) else given[:2]


def product_operations(call: Call, result: Any) -> int:
    """Count a product's, a convolution's or attention's operations; a multiply-add is two."""
    name, results = family(call.op), tensors(result)
    if name == "convolution_backward":
        places = call["input"] if call["transposed"] else call["grad_output"]
        return 2 * int(places.numel() * _taps(call) * sum(call["output_mask"][:2]))
    if name == "convolution" and call["transposed"]:
        return 2 * int(call["input"].numel() * _taps(call))
    if name.startswith("_scaled_dot_product"):
        return _attention(call) * (2 if name.endswith("backward") else 1)
    if name == "addbmm":
        return 2 * int(call["batch1"].numel() * call["batch2"].shape[-1])
    if name in _OTHER_PRODUCTS:
        return 2 * results[0].numel() * int(call.args[_OTHER_PRODUCTS[name]].shape[-1])
    return 2 * results[0].numel() * product_depth(call) if results else 0


def other_operations(call: Call, result: Any) -> int:
    """One for each floating element that it takes or gives, unless it only moves them."""
    name = family(call.op)
    if name in COPIES | _MOVES | SCATTERS or name in GATHERS or ignores_first(call):
        return 0
    if not any(map(is_inexact, call.tensors())):
        return 0
    return max(tensor.numel() for tensor in tensors((call.args, result)) or call.tensors())


def scattered_elements(call: Call) -> int:
    """How many elements of its first argument a scatter writes, at most."""
    target = call.args[0]
    if "indices" in call.named:
        written = torch.ops.aten.index(target, call["indices"])
    else:
        written = call["index"] if "scatter" in family(call.op) else call["source"]
    return int(min(written.numel(), target.numel()))


def _taps(call: Call) -> int:
    """Count one output's weights, which in a grouped convolution are one group's channels."""
    return int(call["weight"].shape[1:].numel())


def _attention(call: Call) -> int:
    query, key, value = call["query"], call["key"], call["value"]
    queries, keys = query.shape[-2], key.shape[-2]
    pairs = queries * keys
    if call.get("is_causal"):
        triangle = min(queries, keys)
        pairs = triangle * (triangle + 1) // 2 + (queries - triangle) * keys
    return 2 * int(query.shape[:-2].numel() * pairs * (query.shape[-1] + value.shape[-1]))


def _held(index: Tensor) -> Tensor:
    """A copy, since the call may go on to change it."""
    copy = index.to("cpu", copy=True)
    return copy if copy.dtype in (torch.bool, torch.uint8) else copy.long()


def _rows(dim: int, index: Tensor) -> Select:
    rows = _held(index).flatten()
    return lambda flags: flags.index_fill_(dim, rows, True)


def _scattered(dim: int, index: Tensor) -> Select:
    places = _held(index)
    return lambda flags: flags.scatter_(dim, places, True)


def _indexed(indices: list[Tensor | None]) -> Select:
    places = [None if index is None else _held(index) for index in indices]
    return lambda flags: torch.ops.aten.index_put_(flags, places, torch.tensor(True))


def _labelled(target: Tensor, classes: int) -> Select:
    labels = target.clamp(0, classes - 1)  # an ignored label lies outside
    return _scattered(-1, labels.unsqueeze(-1))


# Those that read only some elements of their first argument.
GATHERS: dict[str, Callable[[Call], Select]] = {
    "index": lambda call: _indexed(call["indices"]),
    "_unsafe_index": lambda call: _indexed(call["indices"]),
    "index_select": lambda call: _rows(call["dim"], call["index"]),
    "embedding": lambda call: _rows(0, call["indices"]),
    "_embedding_bag": lambda call: _rows(0, call["indices"]),
    "_embedding_bag_forward_only": lambda call: _rows(0, call["indices"]),
    "gather": lambda call: _scattered(call["dim"], call["index"]),
    "nll_loss_forward": lambda call: _labelled(call["target"], call["self"].shape[-1]),
}
