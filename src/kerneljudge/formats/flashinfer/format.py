"""From a solution's JSON file, or a folder of them, and `--problems` to tasks."""

import ast
import math
import re
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import msgspec

from kerneljudge.core.problem import Format, Plan
from kerneljudge.core.python_files import parsed
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.registry import is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.flashinfer import axes, files, resizing
from kerneljudge.formats.flashinfer.blobs import blob_inputs, gather_blobs, locate
from kerneljudge.formats.flashinfer.calling import ENTRY
from kerneljudge.formats.flashinfer.constants import changed_lines, spelled_out
from kerneljudge.formats.flashinfer.problem import DefinitionProblem
from kerneljudge.formats.flashinfer.sampling import SamplingProblem, is_sampling
from kerneljudge.formats.flashinfer.schema import (
    DTYPES,
    Definition,
    Workload,
    read_definition,
    read_workloads,
)
from kerneljudge.formats.flashinfer.stored import Spec, as_source, from_task
from kerneljudge.formats.function.published import (
    PublishedProblem,
    integers_to_set,
    needs_all_memory,
    refuse_fixed_flags,
)
from kerneljudge.formats.function.scope import chosen_problems

_DRAWS = re.compile(r"\b(multinomial|bernoulli|dropout|rand(n|int|perm)?(_like)?)\(")


class FlashInferFormat(Format):
    name = "flashinfer"

    def recognises(self, candidate: str, settings: Settings) -> bool:
        return settings.problems is not None and bool(files.definition_files(settings.problems))

    def plan(self, candidate: str, settings: Settings) -> Plan:
        assert settings.problems is not None
        refuse_fixed_flags(settings)
        found, warnings = files.find_definitions(settings.problems)
        chosen = chosen_problems(found, settings)
        if is_builtin(candidate):
            entries = {name: [files.Entry(candidate, Kernel(candidate))] for name in found}
        else:
            alone = chosen if Path(candidate).suffix == ".py" and chosen else found
            entries, more = files.find_solutions(Path(candidate), alone)
            warnings += more
        definitions = {name: read_definition(found[name]) for name in chosen or entries}
        sizes = integers_to_set({n: one.axes for n, one in definitions.items()}, settings)
        tasks = []
        for name, definition in definitions.items():
            key = TaskKey(name, _main_dtype(definition))
            if name not in entries:
                tasks.append(Task(key, None, format=self.name))
                continue
            prepare = cache(partial(_prepared, found[name], definition, sizes[name], settings))
            for sample, entry in enumerate(entries[name]):
                code = "\n".join(entry.kernel.source.files.values()) if entry.kernel.source else ""
                source, spec = prepare(spelled_out(definition, code))
                spec = msgspec.structs.replace(spec, solution=entry.name, build=entry.build)
                plain = msgspec.to_builtins(spec)
                tasks.append(
                    Task(key._replace(sample=sample), entry.kernel, source, self.name, plain)
                )
        return Plan(candidate, settings, tasks, warnings)

    def open(self, task: Task, settings: Settings) -> PublishedProblem:
        kind = SamplingProblem if is_sampling(from_task(task)[0]) else DefinitionProblem
        return kind(task, settings)

    def runs_alone(self, task: Task, settings: Settings, jobs: int) -> bool:
        return needs_all_memory(task.spec.get("elements", 0), settings, jobs)


def _prepared(
    file: Path,
    definition: Definition,
    sizes: Mapping[str, int],
    settings: Settings,
    pinned: frozenset[int],
) -> tuple[Source, Spec]:
    sol = files.is_sol(file)
    usable, notes = _usable_workloads(file, definition)
    sized = given = resizing.Sized(definition, usable)
    if sizes:
        sized = resizing.with_sizes_set(sized, sizes)
    if settings.shrink:
        sized = resizing.shrunk(sized, sizes, pinned, sol)
    counts = {one.uuid: axes.elements(sized.definition, one.axes) for one in sized.workloads}
    workloads = sorted(sized.workloads, key=lambda one: counts[one.uuid])
    blobs = gather_blobs(sized.definition, workloads, file)
    constants = {
        name: axis.value or 0
        for name, axis in sized.definition.axes.items()
        if axis != definition.axes[name]
    }
    if sized != given:
        notes += _resizing_notes(given, sized, constants)
    if blobs.on_disk:
        notes.append(
            f"{len(blobs.on_disk)} of its blobs are too large to store with the run, so judging "
            "it again needs them where they are."
        )
    spec = Spec(
        sol=sol,
        blobs_on_disk=blobs.on_disk,
        constants=constants,
        changed_lines=changed_lines(definition, sized.definition),
        resized=sized != given,
        random=_draws_numbers(definition),
        elements=max(counts.values()),
        notes=[*notes, *axes.unread_constraints(definition)],
    )
    return as_source(sized.definition, workloads, blobs), spec


def _usable_workloads(file: Path, definition: Definition) -> tuple[list[Workload], list[str]]:
    listed: dict[str, Workload] = {}
    for source in files.workload_files(file, definition.name):
        for workload in read_workloads(source, definition):
            sizes = axes.resolved(definition, workload.axes)
            if broken := axes.broken_constraint(definition, sizes):
                raise InputError(f"{source}: axes: {workload.uuid} breaks '{broken.text}'.")
            listed[workload.uuid] = workload
    missing = {
        workload.uuid: given.path
        for workload in listed.values()
        for given in blob_inputs(workload).values()
        if locate(given, file) is None
    }
    usable = [workload for workload in listed.values() if workload.uuid not in missing]
    notes = []
    if missing:
        notes.append(
            f"Skipped {len(missing)} of its {len(listed)} workloads, whose blobs are missing or "
            f"only Git LFS pointers, such as {next(iter(missing.values()))}."
        )
    if not usable:
        usable = [resizing.made_workload(definition, next(iter(listed.values()), None), {})]
        notes.append(f"It has no usable workload, so one was made: {_shown(usable[0].axes)}.")
    return usable, notes


def _resizing_notes(
    given: resizing.Sized, sized: resizing.Sized, constants: Mapping[str, int]
) -> list[str]:
    if all(workload in given.workloads for workload in sized.workloads) and not constants:
        return [f"Resized: the {len(sized.workloads)} smallest of its workloads are judged."]
    notes = [f"Resized: {_shown(sized.workloads[0].axes | dict(constants))}."]
    if constants:
        notes.append(
            "Constant axes changed, and a solution may count on them: confirm a failure at the "
            "definition's own sizes."
        )
    return notes


def _shown(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "no axis varies"


def _main_dtype(definition: Definition) -> str:
    """That of its largest floating input."""
    sizes = axes.resolved(definition, axes.made_axes(definition))
    tensors = [operand for operand in definition.inputs.values() if operand.shape is not None]
    main = max(
        tensors or definition.outputs.values(),
        key=lambda one: (DTYPES[one.dtype].is_floating_point, math.prod(axes.shape_of(one, sizes))),
    )
    return main.dtype


def _draws_numbers(definition: Definition) -> bool:
    tree = parsed(definition.reference)
    return any(
        isinstance(node, ast.FunctionDef)
        and node.name == ENTRY
        and bool(_DRAWS.search(ast.unparse(node)))
        for node in (tree.body if tree else ())
    )
