"""What one run of a problem shows: the sizes of its inputs, its buffers and its result types."""

import ast
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec
import torch
from msgspec import structs
from torch import Tensor

from kerneljudge.core.records import Task
from kerneljudge.errors import InputError
from kerneljudge.formats.function.format import typed_key
from kerneljudge.formats.function.halving import Footprint, Sizes, effort, halve
from kerneljudge.formats.function.modules import ProblemFault, problem_code, seeded
from kerneljudge.formats.function.separation import problem_part
from kerneljudge.formats.gpumode.generating import TooMany
from kerneljudge.formats.gpumode.problem import GpuModeProblem, Listed
from kerneljudge.inputs.space import InputSpace
from kerneljudge.numerics.arguments import array_paths
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.tensors import as_real, tensors

# In elements of the inputs. A larger benchmark is judged only while it is timed.
_SMALL, _ALWAYS_JUDGED = 1 << 17, 1 << 22
_TENSORS_GUESSED = 3  # of an input too large to be made just for counting
_LEAST_HALVED = 64
_NOT_UNIQUE = re.compile(r"linalg\.(eigh?|qr|svd)\(|\bgeqrf\(")


def surveyed(problem: GpuModeProblem, fixed: Collection[str]) -> Task:
    """Its task, complete. `fixed` are the sizes that `--set` gave."""
    # Its inputs may well be made with one of them.
    reference = problem_part(ast.parse(problem.reference_text), ["ref_kernel"], "generate_input")
    if found := _NOT_UNIQUE.search(ast.unparse(ast.Module(reference, []))):
        raise InputError(
            f"Its reference calls {found[0][:-1]}, whose result is not unique: a right "
            "submission may differ from it in signs."
        )
    limit = _SMALL if problem.settings.shrink else _ALWAYS_JUDGED
    listed = [_counted(problem, one, limit) for one in problem.spec.listed]
    listed.sort(key=lambda one: (one.timed, one.elements))
    notes: list[str] = []
    if problem.settings.shrink and any(one.elements > _SMALL for one in listed):
        listed, notes = _shrunk(problem, listed, fixed)
    listed = [
        structs.replace(one, judged=not one.timed or one.elements <= _ALWAYS_JUDGED)
        for one in listed
    ]
    with problem_code("generate_input"), seeded(0):
        data = problem.generate(listed[0].arguments)
    key = typed_key(problem.task.key, ((data,), {}))
    with problem_code("The reference"):
        space = InputSpace(problem.function, ((data,), {}), (), problem.emulator.wrap)
    spec = structs.replace(
        problem.spec,
        listed=listed,
        scratch=_buffers(problem, space, data),
        dtypes=_result_types(space.first.results, tensors(data)),
        resized=problem.spec.resized or bool(notes),
        notes=problem.spec.notes + notes,
    )
    return replace(problem.task, key=key, spec=msgspec.to_builtins(spec))


def shown(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in arguments.items() if name != "seed")


def _counted(problem: GpuModeProblem, listed: Listed, limit: int) -> Listed:
    with problem_code(f"generate_input({shown(listed.arguments)})"), seeded(0):
        try:
            count = sum(map(torch.numel, tensors(problem.generate(listed.arguments, limit))))
        except TooMany as stopped:
            count = _TENSORS_GUESSED * stopped.elements
    return structs.replace(listed, elements=count)


def _shrunk(
    problem: GpuModeProblem, listed: list[Listed], fixed: Collection[str]
) -> tuple[list[Listed], list[str]]:
    """The listed sizes that are small, since a submission may know no others."""
    small = [one for one in listed if one.elements <= _SMALL]
    if small:
        note = f"Resized: {len(small)} of its {len(listed)} tests and benchmarks are small enough."
    else:
        small = [_halved(problem, listed[0], fixed)]
        note = f"Resized: {shown(small[0].arguments)}. A submission may count on the listed sizes."
    if not any(one.timed for one in small):
        small[-1] = structs.replace(small[-1], timed=True)
    return small, [note]


def _halved(problem: GpuModeProblem, listed: Listed, fixed: Collection[str]) -> Listed:
    """The entry at the smallest halved sizes at which the reference runs."""

    def trial(sizes: Sizes) -> Footprint | None:
        try:
            with problem_code("generate_input"), seeded(0):
                given = tensors(problem.generate(listed.arguments | sizes, _ALWAYS_JUDGED))
        except ProblemFault:
            return None
        size = 4 * sum(map(torch.numel, given))  # as if float32, so that its effort is its elements
        return Footprint(size, outputs=size, shapes=tuple(tuple(t.shape) for t in given))

    kept = {"seed", *fixed}
    free = {n: v for n, v in listed.arguments.items() if type(v) is int and n not in kept}
    steps, _ = halve(free, _half, trial, _SMALL)
    for sizes, footprint in reversed(steps):
        step = Listed(listed.name, listed.arguments | sizes, int(effort(footprint)))
        if _runs(problem, step):
            return step
    return listed


def _half(name: str, size: int) -> int:
    return size // 2 if size >= 2 * _LEAST_HALVED else size


def _runs(problem: GpuModeProblem, listed: Listed) -> bool:
    try:
        with problem_code("The reference"), seeded(0):
            problem.emulator.wrap(problem.function)(problem.generate(listed.arguments))
    except ProblemFault:
        return False
    return True


def _buffers(problem: GpuModeProblem, space: InputSpace, data: Any) -> list[str]:
    """The output buffers among its inputs, which a submission may use or leave alone."""
    paths = array_paths(problem.function, Outcome(None, (data,)))
    return [
        ".".join(map(str, path))
        for path, (position, tensor) in zip(paths, space.tensors.items(), strict=True)
        if position in space.usage.written
        or (position in space.unread and len(as_real(tensor).unique()) <= 1)
    ]


def _result_types(results: list[Any], given: list[Tensor]) -> list[str]:
    """The results' types. Float64 from narrower inputs is only a yardstick, and is float32."""
    if not all(isinstance(result, Tensor) for result in results):
        return []
    names = [str(result.dtype).removeprefix("torch.") for result in results]
    if any(tensor.dtype == torch.float64 for tensor in given):
        return names
    return [name.replace("float64", "float32") for name in names]
