"""A workload's arguments: given, loaded, drawn, or made by the definition's own function."""

import math
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kerneljudge.errors import InputError
from kerneljudge.formats.flashinfer.axes import POOL, Sizes, constraints, resolved, shape_of
from kerneljudge.formats.flashinfer.schema import DTYPES, Definition, Input, Operand, Workload

Shape = list[int]
LoadBlob = Callable[[Input], Tensor]

# SOL-ExecBench draws a floating input by its name, and its solutions may count on that.
_SOL_DRAWS: tuple[tuple[str, Callable[[Shape], Tensor]], ...] = (
    (r"(.*norm\d*)_weight", torch.ones),
    (r"(.*norm\d*)_bias", torch.zeros),
    (r"(x|text|aspect_ratio|drop|attention)_mask", lambda shape: torch.randint(0, 2, shape)),
    (r"cos|cos_cached|rope_cos", lambda shape: torch.randn(shape).cos()),
    (r"sin|sin_cached|rope_sin", lambda shape: torch.randn(shape).sin()),
    (r"(.*_)?(r?std|var|variance)\d*", lambda shape: torch.randn(shape).abs() + 0.1),
    (r"A_cumsum", lambda shape: _uniform(shape, -0.1, 0).cumsum(-1)),
    (r"A_log", lambda shape: _uniform(shape, -5, -1)),
    (r"A", lambda shape: _uniform(shape, -1, -0.001)),
    (r"g", lambda shape: _uniform(shape, -5, 0)),
    (r"(attn|attention|routing)_weights", lambda shape: torch.randn(shape).softmax(-1)),
)
_SOL_MATRIX = re.compile(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")


def make_arguments(
    definition: Definition,
    workload: Workload,
    module: ModuleType,
    load: LoadBlob,
    *,
    sol: bool,
    device: str = "cpu",
) -> tuple[Any, ...]:
    """A workload's arguments. One that it does not list is drawn, as in both harnesses."""
    sizes = resolved(definition, workload.axes)
    custom = _custom_inputs(definition, workload, module, sizes, device)
    arguments: list[Any] = []
    for name, operand in definition.inputs.items():
        given = workload.inputs.get(name, Input("random"))
        if given.type == "scalar":
            arguments.append(given.value)
        elif given.type == "safetensors":
            arguments.append(load(given))
        elif given.type == "custom":
            arguments.append(custom[name])
        elif operand.shape is None:
            arguments.append(_scalar(name, operand))
        else:
            arguments.append(_drawn(definition, name, sizes, sol))
    return tuple(arguments)


def _custom_inputs(
    definition: Definition, workload: Workload, module: ModuleType, sizes: Sizes, device: str
) -> dict[str, Any]:
    wanted = [name for name, given in workload.inputs.items() if given.type == "custom"]
    if not wanted:
        return {}
    entry = definition.custom_inputs_entrypoint or ""
    where = f"{definition.name}: custom_inputs_entrypoint"
    if not callable(getattr(module, entry, None)):
        raise InputError(f"{where}: the reference does not define {entry}.")
    scalars = {n: given.value for n, given in workload.inputs.items() if given.type == "scalar"}
    made: dict[str, Any] = getattr(module, entry)(sizes | scalars, torch.device(device))
    for name in wanted:
        if name not in made:
            raise InputError(f"{where}: {entry} gives no '{name}'.")
    return made


def _scalar(name: str, operand: Operand) -> bool | int | float:
    dtype = DTYPES[operand.dtype]
    if dtype == torch.bool:
        return True
    if not dtype.is_floating_point:
        return 0 if "offset" in name else 2
    return 1e-5 if "eps" in name else 0.15


def _drawn(definition: Definition, name: str, sizes: Sizes, sol: bool) -> Tensor:
    operand = definition.inputs[name]
    shape, dtype = shape_of(operand, sizes), DTYPES[operand.dtype]
    if dtype == torch.float4_e2m1fn_x2:
        raise InputError(f"inputs.{name}: PyTorch has no arithmetic on {operand.dtype} to follow.")
    if dtype == torch.bool:
        return torch.randint(0, 2, shape).bool()
    if not dtype.is_floating_point:
        return _integers(definition, name, shape, sizes).to(dtype)
    if dtype.itemsize == 1:
        return torch.randn(shape).clamp(-2, 2).to(dtype)
    if definition.op_type == "sampling" and name == "probs":
        return torch.randn(shape).softmax(-1).to(dtype)
    if definition.op_type == "sampling" and name == "top_p":
        return _uniform(shape, 0.3, 0.95).to(dtype)
    return (_sol_values(name, shape, dtype) if sol else torch.randn(shape)).to(dtype)


def _sol_values(name: str, shape: Shape, dtype: torch.dtype) -> Tensor:
    if name in ("attention_mask", "causal_mask") and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1)
    for pattern, draw in _SOL_DRAWS:
        if re.fullmatch(pattern, name):
            return draw(shape)
    if len(shape) > 1 and _SOL_MATRIX.fullmatch(name):
        return torch.randn(shape) / math.sqrt(max(1, shape[-1]))
    return torch.randn(shape)


def _integers(definition: Definition, name: str, shape: Shape, sizes: Sizes) -> Tensor:
    """Draw valid integers, going by constraints and names: nothing else says what they mean."""
    operand, page = definition.inputs[name], sizes.get("page_size", 1)
    pools = [size for axis, size in sizes.items() if POOL.search(axis)]
    experts = sizes.get("num_experts")
    if (total := _total_of_offsets(definition, name, sizes)) is not None and len(shape) == 1:
        # The same shares for all offsets, so that no query is longer than its keys.
        return (torch.linspace(0, 1, shape[0], dtype=torch.float64) ** 1.3 * total).round()
    if name.endswith("last_page_len"):
        return torch.randint(page // 2 + 1, page + 1, shape)
    if name.endswith("lens") and "max_num_pages" in sizes:
        return torch.randint(1, page * min(sizes["max_num_pages"], *pools, 1 << 30) + 1, shape)
    if name == "top_k":
        return torch.randint(2, 50, shape)
    if experts and "high 16 bits" in (operand.description or ""):
        weights = torch.rand(shape).bfloat16().view(torch.int16)
        return (_distinct(shape, experts) << 16) | weights
    if pools and re.search(r"indices$|table$|positions$", name):
        return _distinct(shape, pools[0])
    if "fp8" in name:  # bytes that are finite both as float8 and as part of a float32 scale
        return torch.randint(0x38, 0x40, shape)
    limits = torch.iinfo(DTYPES[operand.dtype])
    return torch.randint(max(limits.min, -1024), min(limits.max + 1, 1024), shape)


def _total_of_offsets(definition: Definition, name: str, sizes: Sizes) -> int | None:
    for equated in filter(None, (constraint.equated() for constraint in constraints(definition))):
        if equated[1].last_element_of() == name:
            return sizes.get(equated[0])
    return None


def _distinct(shape: Shape, count: int) -> Tensor:
    """Below `count`, and different within a row as far as there are enough."""
    width = shape[-1] if shape else 1
    order = torch.rand(*shape[:-1], max(count, width)).argsort(-1)
    return (order[..., :width] % max(1, count)).reshape(shape)


def _uniform(shape: Shape, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(shape)
