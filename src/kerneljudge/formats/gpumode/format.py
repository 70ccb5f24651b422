"""From a submission, or a folder of them, and `--problems` to tasks."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from kerneljudge.core.problem import Format, Plan
from kerneljudge.core.python_files import read_kernel
from kerneljudge.core.records import Kernel, Task, TaskKey
from kerneljudge.core.runtime import is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.published import (
    integers_to_set,
    needs_all_memory,
    refuse_fixed_flags,
)
from kerneljudge.formats.function.scope import chosen_problems
from kerneljudge.formats.function.solutions import python_solutions
from kerneljudge.formats.gpumode.problem import CANDIDATE, GpuModeProblem, Listed, Spec
from kerneljudge.formats.gpumode.survey import shown, surveyed
from kerneljudge.formats.gpumode.task_file import (
    TaskFile,
    find_problems,
    read_source,
    read_task_file,
)


class GpuModeFormat(Format):
    name = "gpumode"

    def recognises(self, candidate: str, settings: Settings) -> bool:
        return settings.problems is not None and bool(find_problems(settings.problems))

    def plan(self, candidate: str, settings: Settings) -> Plan:
        assert settings.problems is not None
        refuse_fixed_flags(settings)
        problems = find_problems(settings.problems)
        chosen = chosen_problems(problems, settings) or list(problems)
        if is_builtin(candidate):
            kernels = {name: [Kernel(candidate)] for name in chosen}
        else:
            kernels = _submissions(Path(candidate), chosen)
            chosen = chosen if Path(candidate).is_dir() else list(kernels)
        files = {name: read_task_file(problems[name]) for name in chosen}
        known = {name: file.tests[0].keys() - {"seed"} for name, file in files.items()}
        sizes = integers_to_set(known, settings)
        tasks = []
        for name, file in files.items():
            spec = msgspec.to_builtins(_spec(file, sizes[name]))
            source = read_source(problems[name], file)
            task = Task(TaskKey(name, settings.dtype[0]), None, source, self.name, spec)
            if name not in kernels:
                tasks.append(task)
                continue
            try:
                task = surveyed(GpuModeProblem(task, settings), sizes[name])
            except InputError as error:
                task = replace(task, spec=spec | {"refusal": str(error)})
            for sample, kernel in enumerate(kernels[name]):
                tasks.append(replace(task, key=task.key._replace(sample=sample), kernel=kernel))
        return Plan(candidate, settings, tasks)

    def open(self, task: Task, settings: Settings) -> GpuModeProblem:
        return GpuModeProblem(task, settings)

    def runs_alone(self, task: Task, settings: Settings, jobs: int) -> bool:
        largest = max((listed["elements"] for listed in task.spec.get("listed", ())), default=0)
        return needs_all_memory(largest, settings, jobs)


def _submissions(path: Path, names: list[str]) -> dict[str, list[Kernel]]:
    files = python_solutions(path, names)
    if not files and len(names) == 1:  # a folder of rivals
        files = {names[0]: sorted(path.rglob("*.py"))}
    if not any(files.values()):
        raise InputError(f"{path}: holds no submission to these problems.")
    return {
        name: [replace(read_kernel(f, CANDIDATE), notes=_origin(f, rivals)) for f in rivals]
        for name, rivals in files.items()
    }


def _origin(file: Path, rivals: list[Path]) -> tuple[str, ...]:
    return (f"It is {file}.",) if len(rivals) > 1 else ()


def _spec(file: TaskFile, sizes: Mapping[str, int]) -> Spec:
    listed: dict[tuple[bool, str], Listed] = {}
    for kind, entries in (("test", file.tests), ("benchmark", file.benchmarks)):
        for number, entry in enumerate(entries):
            one = Listed(f"{kind}{number}", entry | dict(sizes), timed=kind == "benchmark")
            # Entries that --set has made alike count once.
            listed.setdefault((one.timed, shown(one.arguments) if sizes else one.name), one)
    return Spec(
        listed=list(listed.values()),
        description=file.description,
        resized=bool(sizes),
        notes=[f"Resized: {shown(dict(sizes))}."] if sizes else [],
        refusal="It needs several GPUs." if file.multi_gpu else None,
    )
