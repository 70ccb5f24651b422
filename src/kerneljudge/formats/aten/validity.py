"""What an operator asks of its arguments' values: indices in range, and numbers in a domain."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import CaseRng
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.rules import TABLE
from kerneljudge.numerics.tensors import is_inexact, view_like


def _along(call: Call) -> int:
    return int(torch.atleast_1d(call["self"]).shape[call["dim"]])


def _classes(call: Call) -> int:
    return int(call["self"].shape[1 if call["self"].dim() > 1 else 0])


# For each family: its index argument, and how many places that can point at.
_INDICES: dict[str, tuple[str, Callable[[Call], int]]] = {
    name: entry
    for names, entry in {
        "gather scatter scatter_add scatter_reduce": ("index", _along),
        "index_select index_add index_copy index_fill index_reduce": ("index", _along),
        "take put": ("index", lambda call: call["self"].numel()),
        "embedding _embedding_bag _embedding_bag_forward_only": (
            "indices",
            lambda call: len(call["weight"]),
        ),
        "embedding_renorm": ("indices", lambda call: len(call["self"])),
        "embedding_dense_backward": ("indices", lambda call: call["num_weights"]),
        "nll_loss_forward nll_loss2d_forward nll_loss_backward nll_loss2d_backward": (
            "target",
            _classes,
        ),
        "multi_margin_loss multi_margin_loss_backward": ("target", _classes),
    }.items()
    for name in names.split()
}
_INDEX_LISTS = ("index", "index_put", "_index_put_impl", "_unsafe_index", "_unsafe_index_put")


def knows_indices(call: Call) -> bool:
    return family(call.op) in _INDICES or family(call.op) in _INDEX_LISTS


def corrupts_memory(call: Call) -> bool:
    """Whether PyTorch's own CPU kernel may write outside its tensors, and so end the judge.

    Its grid sampler holds offsets in as many bits as the values have. It also clamps coordinates
    in the values' type, where the last index of a long side rounds up to one past the end.
    """
    if not family(call.op).startswith("grid_sampler"):
        return False
    sides, dtype = call["input"].shape[2:], call["input"].dtype
    if dtype not in (torch.float16, torch.bfloat16):
        return False
    longest = 2 / torch.finfo(dtype).eps
    return math.prod(sides) >= 1 << 15 or any(side > longest for side in sides)


def make_indices_valid(call: Call, rng: CaseRng) -> Call:
    """Fresh indices, over the whole of the range that the other arguments give them."""
    name = family(call.op)
    if name in _INDEX_LISTS:
        return call.replace(indices=_index_list(call, rng))
    if name not in _INDICES:
        return call
    argument, places = _INDICES[name]
    count, indices = places(call), call[argument]
    indices = _drawn(indices, count, rng)
    # The value that asks for an element to be skipped must occur, or it goes untested.
    skipped = call.get("ignore_index", call.get("padding_idx", -1))
    if (skipped >= 0 or "ignore_index" in call.named) and indices.numel() > 4:
        indices = indices.masked_fill(rng.uniform(indices.shape) < 0.1, skipped)
    call = call.replace(**{argument: indices})
    if "offsets" in call.named and call["offsets"].numel():
        starts = rng.integers(0, indices.numel(), call["offsets"].shape).sort().values
        starts[0] = 0
        starts[-1] = indices.numel() if call["include_last_offset"] else starts[-1]
        call = call.replace(offsets=starts.to(call["offsets"].dtype))
    return call


def _index_list(call: Call, rng: CaseRng) -> list[Any]:
    made, dim = [], 0
    for index in call["indices"]:
        mask = index is not None and index.itemsize == 1
        valid = index is None or mask or dim >= call["self"].dim()
        made.append(index if valid else _drawn(index, call["self"].shape[dim], rng))
        dim += index.dim() if mask else 1
    return made


def _drawn(like: Tensor, places: int, rng: CaseRng) -> Tensor:
    slots = like.untyped_storage().nbytes() // like.itemsize
    return view_like(rng.integers(0, places, (slots,)).to(like.dtype), like)


def _positive(values: Tensor) -> Tensor:
    return values.abs()


def _unit(values: Tensor) -> Tensor:
    return values.where(values.abs() <= 1, 1 / values)


def _probability(values: Tensor) -> Tensor:
    return _unit(values).abs()


def _near_one(values: Tensor) -> Tensor:
    """Factors whose partial products, in any order, neither overflow nor vanish."""
    wide = values.float() if values.itemsize < 4 else values
    scale = min(1.0, 3 / max(1, len(values)) ** 0.5)
    return (wide.sign() * (scale * (1000 * wide.frexp()[0]).sin()).exp()).to(values.dtype)


_POLYNOMIALS = [name for name in TABLE if "polynomial" in name]
Domain = Callable[[Tensor], Tensor]
# Arguments whose meaning bounds them. Outside, PyTorch raises or backends disagree.
_REQUIRED: dict[str, dict[str, Domain]] = {
    "bernoulli": {"self": _probability, "p": _probability},
    "binary_cross_entropy": {"self": _probability, "target": _probability, "weight": _positive},
    "binary_cross_entropy_with_logits": {
        "target": _probability,
        "weight": _positive,
        "pos_weight": _positive,
    },
    "multinomial": {"self": _positive},
    "poisson": {"self": _positive},
    "normal": {"std": _positive},
    "nll_loss_forward": {"weight": _positive},
    "nll_loss2d_forward": {"weight": _positive},
    "prod": {"self": _near_one},
    "cumprod": {"self": _near_one},
    "soft_margin_loss": {"target": torch.sign},
}
_ANYWHERE: dict[str, Domain] = {"running_var": _positive, "random_samples": _probability}
# Where the function is real. Elsewhere it is NaN, which tests little and times differently.
_NATURAL: dict[str, dict[str, Domain]] = {
    **{name: {"self": _positive} for name in ("sqrt", "rsqrt", "pow")},
    **{name: {"self": _positive} for name in ("log", "log2", "log10", "log1p")},
    **{name: {"self": _unit} for name in ["asin", "acos", "atanh", "erfinv"]},
    **{name: {"self": _probability} for name in ["logit", "special_ndtri"]},
    **{name: {"self": _positive, "other": _positive} for name in ["igamma", "igammac"]},
    **{name: {"x": _unit} for name in _POLYNOMIALS},  # far outside, they overflow
    "acosh": {"self": lambda values: values.abs() + 1},
}


def keep_in_domain(call: Call, natural: bool = True) -> Call:
    """Fold values into what the operator requires and, if `natural`, into where it is real."""
    name = family(call.op)
    # A polynomial's recurrence takes as many steps as its degree.
    degree: dict[str, Domain] = {"n": lambda values: values.nan_to_num(0, 0, 0) % 16}
    domains = (
        degree | _ANYWHERE | _REQUIRED.get(name, {}) | (_NATURAL.get(name, {}) if natural else {})
    )
    changes = {}
    for argument, fold in domains.items():
        if is_inexact(value := call.get(argument)) and not value.is_complex():
            slots = value.untyped_storage().nbytes() // value.itemsize
            changes[argument] = view_like(fold(value.as_strided((slots,), (1,), 0)), value)
    return call.replace(**changes) if changes else call
