"""Workloads at other sizes: for `--set`, for `--shrink`, and where a definition has none."""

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
from kerneljudge.formats.function.modules import problem_code, seeded
from kerneljudge.runtimes.emulation import Emulator

# In elements of inputs and outputs.
_SMALL, _KEEPS_CONSTANTS, _MOST_PROBED = 1 << 18, 1 << 21, 1 << 26
_WORKLOADS_KEPT = 3
_VARIABLE_CAPS = (7, 16, 32, 128, 256)  # a reference may need whole blocks
_LEAST_WIDTHS = (128, 256, 512)
_LEAST_COUNT = 16


@dataclass(frozen=True)
class Sized:
    definition: Definition
    workloads: list[Workload]


def made_workload(
    definition: Definition, like: Workload | None, fixed: Mapping[str, int]
) -> Workload:
    """`like` lends its scalars. It is one that cannot be used as it is."""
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
    """Variable axes give way first. Constants do only if they must, and never `pinned` ones."""
    definition = sized.definition
    ordered = sorted(sized.workloads, key=lambda one: axes.elements(definition, one.axes))
    if small := [one for one in ordered if axes.elements(definition, one.axes) <= _SMALL]:
        return Sized(definition, small[:_WORKLOADS_KEPT])
    free = {n: s for n, s in constants(definition).items() if n not in fixed and s not in pinned}
    for workload in _smaller_workloads(definition, ordered[0], fixed):
        if axes.elements(definition, workload.axes) > _KEEPS_CONSTANTS:
            neutral = _without_offsets(workload)
            for narrower in _narrower(free):
                for changes in _fewer(definition, neutral, free, narrower):
                    if _works(smaller := with_constants(definition, changes), neutral, sol):
                        return Sized(smaller, [neutral])
        if _works(definition, workload, sol):
            return Sized(definition, [workload])
    return Sized(definition, ordered[:1])


def _variable(definition: Definition, workload: Workload) -> axes.Sizes:
    return {name: workload.axes[name] for name in axes.variables(definition)}


def _at(workload: Workload, sizes: axes.Sizes) -> Workload:
    """Its blobs no longer fit, so those inputs are drawn. It is another workload, by its uuid."""
    inputs = {
        name: Input("random") if given.type == "safetensors" else given
        for name, given in workload.inputs.items()
    }
    name = uuid.uuid5(uuid.NAMESPACE_OID, msgspec.json.encode((sizes, inputs)).decode())
    return replace(workload, uuid=str(name), axes=sizes, inputs=inputs)


def _without_offsets(workload: Workload) -> Workload:
    """An offset into a constant axis may lie past its new end."""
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


def _narrower(free: axes.Sizes) -> Iterator[axes.Sizes]:
    """Wide axes that differ by a power of two keep their ratio, as one may be twice another."""
    wide = {name: size for name, size in free.items() if size >= WIDE}
    if not wide:
        yield {}
        return
    for width in _LEAST_WIDTHS:
        narrower = {
            name: width * size // min(s for s in wide.values() if _odd(s) == _odd(size))
            for name, size in wide.items()
        }
        yield narrower
        # Or one is split into heads, which must then be fewer.
        heads = {
            name: narrower[whole] // free["head_dim"]
            for name, count in free.items()
            for whole, size in wide.items()
            if name.endswith("heads") and count * free.get("head_dim", 0) == size
        }
        if heads:
            yield narrower | heads


def _odd(size: int) -> int:
    return size // (size & -size)


def _fewer(
    definition: Definition, workload: Workload, free: axes.Sizes, narrower: axes.Sizes
) -> list[axes.Sizes]:
    """With counts, such as of experts or heads, cut too. Equal ones change together.

    The first is the least change that makes it small. The others follow by size.
    """

    def elements(changes: axes.Sizes) -> int:
        return axes.elements(with_constants(definition, changes), workload.axes)

    options = [narrower]
    for size in sorted({s for s in free.values() if _LEAST_COUNT < s < WIDE}, reverse=True):
        cut = {name: _LEAST_COUNT for name in free.keys() - narrower if free[name] == size}
        if "num_local_experts" in cut and free.get("num_experts", 0) > size:
            cut["num_experts"] = 2 * _LEAST_COUNT  # or no token might go to a local one
        if elements(narrower | cut) < 0.9 * elements(narrower):
            options += [option | cut for option in options]
    return sorted(options, key=lambda changes: (max(_SMALL, elements(changes)), len(changes)))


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
