"""From a candidate and `--problems` to tasks: one for each operator and type."""

import json
from collections import defaultdict
from pathlib import Path

import msgspec

from kerneljudge.core.problem import Format, Plan
from kerneljudge.core.python_files import defines, needed_files, read_kernel
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.runtime import is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.core.sources import code_files, gather_source
from kerneljudge.errors import InputError
from kerneljudge.formats.function.published import needs_all_memory
from kerneljudge.formats.function.scope import chosen_problems, refuse_operator_flags
from kerneljudge.formats.function.solutions import python_solutions
from kerneljudge.formats.webnn.problem import GRAPH, VECTORS, VectorsProblem
from kerneljudge.formats.webnn.vectors import Vector, read_vectors, unsupported

_HEAD_BYTES = 1 << 20
_SMALL = 1 << 20  # elements, for --shrink


class WebnnFormat(Format):
    name = "webnn"

    def recognises(self, candidate: str, settings: Settings) -> bool:
        return settings.problems is not None and any(map(_has_vectors, _files(settings.problems)))

    def plan(self, candidate: str, settings: Settings) -> Plan:
        assert settings.problems is not None
        refuse_operator_flags(settings)
        settings.refuse("set", "backward", why="does not go with vectors, whose values are given")
        groups: dict[TaskKey, list[Vector]] = defaultdict(list)
        for file in _files(settings.problems):
            for vector in read_vectors(file):
                first, *others = vector.graph.operators
                groups[TaskKey(GRAPH if others else first.name, vector.dtype)].append(vector)
        every = list(dict.fromkeys(key.name for key in groups))
        names = chosen_problems(every, settings) or every
        # The default cannot be told from a request for float32 alone.
        all_types = settings.dtype == Settings.dtype
        keys = [k for k in groups if k.name in names and (all_types or k.dtype in settings.dtype)]
        if not keys:
            raise InputError(f"{settings.problems}: holds no vector in scope.")
        kernels = _kernels(candidate, names)
        tasks = [self._task(key, kernels.get(key.name), groups[key], settings) for key in keys]
        return Plan(candidate, settings, tasks)

    def open(self, task: Task, settings: Settings) -> VectorsProblem:
        return VectorsProblem(task, settings)

    def runs_alone(self, task: Task, settings: Settings, jobs: int) -> bool:
        return needs_all_memory(task.spec["elements"], settings, jobs)

    def _task(
        self, key: TaskKey, kernel: Kernel | None, vectors: list[Vector], settings: Settings
    ) -> Task:
        kept, notes = [], []
        for vector in vectors:
            too_large = settings.shrink and vector.elements > _SMALL
            if why := "it is too large for --shrink" if too_large else unsupported(vector):
                notes.append(f"Skipped '{vector.name}': {why}.")
            else:
                kept.append(vector)
        spec = {
            "backend": bool(kernel and kernel.source and not kernel.defines),
            "elements": max((vector.elements for vector in kept), default=0),
            "notes": notes,
            "refusal": None if kept else notes[0],
        }
        source = Source(VECTORS, {VECTORS: json.dumps(msgspec.to_builtins(kept))})
        return Task(key, kernel, source, self.name, spec)


def _files(path: Path) -> list[Path]:
    return sorted(path.glob("*.json")) if path.is_dir() else [path]


def _has_vectors(file: Path) -> bool:
    if file.suffix.lower() != ".json" or not file.is_file():
        return False
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return b'"tests"' in head and (b'"graph"' in head or b'"operation"' in head)


def _kernels(candidate: str, names: list[str]) -> dict[str, Kernel]:
    """A built-in, functions named after WebNN's operators, or a folder of aten kernels."""
    path = Path(candidate)
    if is_builtin(candidate):
        return dict.fromkeys(names, Kernel(candidate))
    if path.is_dir():
        files = {name: found[0] for name, found in python_solutions(path, names).items()}
    else:
        files = dict.fromkeys(names, path)
    kernels = {n: read_kernel(file, n) for n, file in files.items() if defines(file, n)}
    if kernels:
        return kernels
    if path.is_dir() and any(path.glob("*/*_implementation*.py")):
        needed = needed_files(path, code_files(path, "*/*_implementation*.py"))
        backend = Kernel(source=gather_source(path, None, needed))
        return dict.fromkeys(names, backend)
    raise InputError(f"{path}: defines no function named after an operator, such as {names[0]}.")
