"""Definitions, workloads and solutions as their files hold them, and what makes one invalid."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
import torch

from kerneljudge.config import read_text
from kerneljudge.core.reading import parse_json, typed
from kerneljudge.errors import InputError, suggestion
from kerneljudge.formats.flashinfer.expressions import NotAnExpression, expression

DTYPES = {
    name: getattr(torch, name)
    for name in (
        *("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
        *("float4_e2m1fn_x2", "int64", "int32", "int16", "int8", "uint8", "bool"),
    )
} | {"float4_e2m1": torch.float4_e2m1fn_x2}


class Axis(msgspec.Struct, omit_defaults=True):
    type: Literal["const", "var", "expr"]
    value: int | None = None
    expression: str | None = None
    description: str | None = None


class Operand(msgspec.Struct, omit_defaults=True):
    shape: list[str | int] | None  # None: a Python scalar
    dtype: str
    optional: bool = False
    description: str | None = None


class Definition(msgspec.Struct, omit_defaults=True):
    name: str
    axes: dict[str, Axis]
    inputs: dict[str, Operand]
    outputs: dict[str, Operand]
    reference: str
    op_type: str | None = None
    description: str | None = None
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None


class Input(msgspec.Struct, omit_defaults=True):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: bool | int | float | None = None
    path: str | None = None
    tensor_key: str | None = None


class Tolerance(msgspec.Struct):
    """SOL-ExecBench's, with its defaults."""

    max_atol: float = 1e-2
    max_rtol: float = 1e-2
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


class Workload(msgspec.Struct, omit_defaults=True):
    uuid: str
    axes: dict[str, int]
    inputs: dict[str, Input]
    tolerance: Tolerance | None = None


class SourceFile(msgspec.Struct):
    path: str
    content: str | None = None  # None: it lies beside the solution


class CompileOptions(msgspec.Struct):
    """The defaults are SOL-ExecBench's. As there, they hold only if a solution has this table."""

    cflags: list[str] = []
    cuda_cflags: list[str] = msgspec.field(default_factory=lambda: ["-O3", "--use_fast_math"])
    ld_flags: list[str] = msgspec.field(default_factory=lambda: ["-lcuda"])


class Build(msgspec.Struct):
    entry_point: str
    destination_passing_style: bool = True
    binding: str | None = None
    compile_options: CompileOptions | None = None


class Solution(msgspec.Struct):
    name: str
    definition: str
    spec: Build
    sources: list[SourceFile]


def read_definition(file: Path) -> Definition:
    definition = typed(parse_json(read_text(file), file), Definition, file, "a definition")
    for name, axis in definition.axes.items():
        _check_axis(axis, definition, f"{file}: axes.{name}")
    for group, operands in (("inputs", definition.inputs), ("outputs", definition.outputs)):
        for name, operand in operands.items():
            _check_operand(operand, definition, f"{file}: {group}.{name}")
    if not definition.outputs:
        raise InputError(f"{file}: outputs: there are none.")
    return definition


def read_workloads(file: Path, definition: Definition) -> list[Workload]:
    """A line is a bare workload, or a whole trace. One that is listed twice counts once."""
    workloads: dict[str, Workload] = {}
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if not line.strip():
            continue
        where = f"{file}, line {number}"
        content = parse_json(line, where)
        if isinstance(content, dict) and "workload" in content:
            if content.get("definition", definition.name) != definition.name:
                other = content["definition"]
                raise InputError(f"{where}: definition: it is {other}, not {definition.name}.")
            content = content["workload"]
        workload = typed(content, Workload, where, "a workload")
        _check_workload(workload, definition, where)
        if workloads.setdefault(workload.uuid, workload) != workload:
            raise InputError(f"{where}: uuid: another workload has {workload.uuid} too.")
    return list(workloads.values())


def _check_axis(axis: Axis, definition: Definition, where: str) -> None:
    if axis.type == "const" and (axis.value is None or axis.value < 0):
        raise InputError(f"{where}.value: a const axis needs one, of 0 or more.")
    if axis.type != "expr":
        return
    try:
        names = expression(axis.expression or "").names
    except NotAnExpression as why:
        raise InputError(f"{where}.expression: not arithmetic on axes: {why}.") from None
    for name in sorted(names):
        _check_known(name, definition.axes, f"{where}.expression", "axis")


def _check_operand(operand: Operand, definition: Definition, where: str) -> None:
    _check_known(operand.dtype, DTYPES, f"{where}.dtype", "dtype")
    for size in map(str, operand.shape or ()):
        if not size.isdecimal():
            _check_known(size, definition.axes, f"{where}.shape", "axis")


def _check_workload(workload: Workload, definition: Definition, where: str) -> None:
    for name, size in workload.axes.items():
        _check_known(name, definition.axes, f"{where}: axes", "axis")
        axis = definition.axes[name]
        if size < 0:
            raise InputError(f"{where}: axes.{name}: {size} is negative.")
        if axis.type == "const" and size != axis.value:
            raise InputError(f"{where}: axes.{name}: the definition fixes it at {axis.value}.")
    for name, axis in definition.axes.items():
        if axis.type == "var" and name not in workload.axes:
            raise InputError(f"{where}: axes.{name}: missing.")
    for name, given in workload.inputs.items():
        _check_known(name, definition.inputs, f"{where}: inputs", "input")
        needed = {"scalar": ("value",), "safetensors": ("path", "tensor_key")}.get(given.type, ())
        for key in needed:
            if getattr(given, key) is None:
                raise InputError(f"{where}: inputs.{name}.{key}: missing.")
        if given.type == "custom" and not definition.custom_inputs_entrypoint:
            raise InputError(
                f"{where}: inputs.{name}: custom, but the definition has no "
                "custom_inputs_entrypoint."
            )


def _check_known(name: str, known: Mapping[str, Any], where: str, kind: str) -> None:
    if name not in known:
        raise InputError(f"{where}: unknown {kind} '{name}'.{suggestion(name, known)}")
