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
from kerneljudge.core.runtime import is_builtin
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
    usable, left_out = _usable_workloads(file, definition)
    notes = []
    if sizes or settings.shrink:  # the user has asked for other sizes than the listed ones
        notes, left_out = [f"Not judged: {why}." for why in left_out], {}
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
        left_out=left_out,
    )
    return as_source(sized.definition, workloads, blobs), spec


def _usable_workloads(file: Path, definition: Definition) -> tuple[list[Workload], dict[str, int]]:
    """At least one, and how many are left out for each reason."""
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
    left_out = {}
    if missing:
        why = f"some of its workloads' blobs are missing, such as {next(iter(missing.values()))}"
        left_out[f"{why}. Fetch them, with Git LFS if they are only its pointers"] = len(missing)
    elif not listed and axes.variables(definition):
        name = "workload.jsonl" if files.is_sol(file) else f"{definition.name}.jsonl"
        left_out[f"it has no workload. List some in {name}, or give its sizes with --set"] = 1
    made = partial(resizing.made_workload, definition, next(iter(listed.values()), None), {})
    return usable or [made()], left_out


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
