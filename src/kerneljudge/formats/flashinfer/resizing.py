"""Workloads at other sizes: for `--set`, for `--shrink`, and where a definition has none."""

import math
import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace
from torch import Tensor

from kerneljudge.errors import InputError
from kerneljudge.formats.flashinfer import axes
from kerneljudge.formats.flashinfer.blobs import Blobs
from kerneljudge.formats.flashinfer.calling import load_reference
from kerneljudge.formats.flashinfer.constants import WIDE, constants, with_constants
from kerneljudge.formats.flashinfer.inputs import make_arguments
from kerneljudge.formats.flashinfer.schema import Definition, Input, Workload
from kerneljudge.formats.function.halving import Footprint, Sizes, effort, halve
from kerneljudge.formats.function.modules import problem_code, seeded
from kerneljudge.runtimes.emulation import Emulator

# In elements of inputs and outputs.
_SMALL, _KEEPS_CONSTANTS, _MOST_PROBED = 1 << 18, 1 << 21, 1 << 26
_MOST_TRIED = 1 << 23  # in each of the many runs that halving takes
_WORKLOADS_KEPT = 3
_VARIABLE_CAPS = (7, 16, 32, 128, 256)  # a reference may need whole blocks
_LEAST_WIDTH, _LEAST_COUNT = 128, 16


@dataclass(frozen=True)
class Sized:
    definition: Definition
    workloads: list[Workload]


def made_workload(
    definition: Definition, like: Workload | None, fixed: Mapping[str, int]
) -> Workload:
    """A small workload made from the axes. `like`, which cannot be used, lends its scalars."""
    if like is None:
        kind = "custom" if definition.custom_inputs_entrypoint else "random"
        inputs = {n: msgspec.convert({"type": kind}, Input) for n in definition.inputs}
        like = Workload("", {}, inputs)
    return _at(like, axes.repaired(definition, axes.made_axes(definition) | dict(fixed), fixed))


def with_sizes_set(sized: Sized, sizes: Mapping[str, int]) -> Sized:
    definition = sized.definition
    for name in sizes:
        if definition.axes[name].type == "expr":
            raise InputError(f"--set: {name} is {definition.axes[name].expression}. Set those.")
    fixed = {n: size for n, size in sizes.items() if definition.axes[n].type == "var"}
    definition = with_constants(definition, {n: s for n, s in sizes.items() if n not in fixed})
    changed = (
        _at(workload, axes.repaired(definition, _variable(definition, workload) | fixed, fixed))
        for workload in sized.workloads
    )
    return Sized(definition, list({workload.uuid: workload for workload in changed}.values()))


def shrunk(sized: Sized, fixed: Collection[str], pinned: Collection[int], sol: bool) -> Sized:
    """Cut the variable axes, and constants only if need be. `pinned` ones are never cut."""
    definition = sized.definition
    ordered = sorted(sized.workloads, key=lambda one: axes.elements(definition, one.axes))
    if small := [one for one in ordered if axes.elements(definition, one.axes) <= _SMALL]:
        return Sized(definition, small[:_WORKLOADS_KEPT])
    free = {n: s for n, s in constants(definition).items() if n not in fixed and s not in pinned}
    for workload in _smaller_workloads(definition, ordered[0], fixed):
        if axes.elements(definition, workload.axes) > _KEEPS_CONSTANTS:
            neutral = _without_offsets(workload)
            if smaller := _with_constants_halved(definition, neutral, free, sol):
                return Sized(smaller, [neutral])
        if _works(definition, workload, sol):
            return Sized(definition, [workload])
    return Sized(definition, ordered[:1])


def _variable(definition: Definition, workload: Workload) -> axes.Sizes:
    return {name: workload.axes[name] for name in axes.variables(definition)}


def _at(workload: Workload, sizes: axes.Sizes) -> Workload:
    """The workload at these sizes, under a new uuid. Its blobs no longer fit, and are drawn."""
    inputs = {
        name: Input("random") if given.type == "safetensors" else given
        for name, given in workload.inputs.items()
    }
    name = uuid.uuid5(uuid.NAMESPACE_OID, msgspec.json.encode((sizes, inputs)).decode())
    return replace(workload, uuid=str(name), axes=sizes, inputs=inputs)


def _without_offsets(workload: Workload) -> Workload:
    """The workload without its offsets, which may lie past a constant axis's new end."""
    return replace(workload, inputs={n: i for n, i in workload.inputs.items() if "offset" not in n})


def _smaller_workloads(
    definition: Definition, workload: Workload, fixed: Collection[str]
) -> Iterator[Workload]:
    given, made = _variable(definition, workload), axes.made_axes(definition)
    tried = []
    for cap in _VARIABLE_CAPS:
        caps = {n: max(made[n], cap) if made[n] > 3 else made[n] for n in given}
        capped = {n: size if n in fixed else min(size, caps[n]) for n, size in given.items()}
        try:
            sizes = axes.repaired(definition, capped, fixed)
        except InputError:
            continue
        if sizes not in tried:
            tried.append(sizes)
            yield _at(workload, sizes)


def _with_constants_halved(
    definition: Definition, workload: Workload, free: axes.Sizes, sol: bool
) -> Definition | None:
    """The wide ones, and counts such as of heads only if that is not enough.

    They go by their true values, since equal ones change together.
    """

    def changed(by_value: Sizes) -> Definition:
        cut = {int(true): size for true, size in by_value.items() if size != int(true)}
        return with_constants(definition, {n: cut[s] for n, s in free.items() if s in cut})

    def trial(by_value: Sizes) -> Footprint | None:
        smaller = changed(by_value)
        elements = axes.elements(smaller, workload.axes)
        works = elements <= _MOST_TRIED and _works(smaller, workload, sol)
        return Footprint(4 * elements, outputs=1) if works else None

    found: list[tuple[Sizes, Footprint]] = []
    for least in (WIDE, 0):
        sizes = {str(size): size for size in free.values() if size >= least}
        found += halve(sizes, _halved, trial, _SMALL)[0]
        if found and effort(found[-1][1]) <= _SMALL:
            break
    return changed(min(found, key=lambda step: effort(step[1]))[0]) if found else None


def _halved(true: str, size: int) -> int:
    """The next lower power of two, which fills whole blocks."""
    least = _LEAST_WIDTH if int(true) >= WIDE else _LEAST_COUNT
    return 2 ** (math.ceil(math.log2(size)) - 1) if size > least else size


def _works(definition: Definition, workload: Workload, sol: bool) -> bool:
    """Whether the reference takes these sizes, and gives the declared shapes without a NaN."""
    emulator = Emulator(definition.reference)
    try:
        sizes = axes.resolved(definition, workload.axes)
        if axes.elements(definition, sizes) > _MOST_PROBED or 0 in _used(definition, sizes):
            return False
        if axes.broken_constraint(definition, sizes):
            return False
        with problem_code("The reference"), seeded(0):
            module, run = load_reference(definition, emulator)
            make = emulator.wrap(make_arguments)
            arguments = make(definition, workload, module, Blobs().load, sol=sol)
            result = emulator.wrap(run)(*arguments)
    except InputError:
        return False
    values = (*arguments, *(result if isinstance(result, tuple) else [result]))
    operands = (*definition.inputs.values(), *definition.outputs.values())
    return all(
        list(value.shape) == axes.shape_of(operand, sizes) and not value.float().isnan().any()
        for value, operand in zip(values, operands, strict=False)
        if isinstance(value, Tensor)
    )


def _used(definition: Definition, sizes: axes.Sizes) -> list[int]:
    return [n for operand in definition.inputs.values() for n in axes.shape_of(operand, sizes)]
