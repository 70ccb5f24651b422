"""From `run my_kernel.py`, or a solution and `--problems`, to tasks."""

from dataclasses import replace
from pathlib import Path

import torch

from kerneljudge.core.case import Arguments
from kerneljudge.core.devices import free_memory, generator_states
from kerneljudge.core.problem import Format, Plan
from kerneljudge.core.python_files import defines, read_kernel, read_with_neighbours
from kerneljudge.core.records import Kernel, Task, TaskKey
from kerneljudge.core.runtime import is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.core.sources import code_files
from kerneljudge.errors import InputError
from kerneljudge.formats.function.arrays import ArrayProblem, array_facts, has_arrays, versions_of
from kerneljudge.formats.function.file import CANDIDATE, REQUIRED, FileProblem
from kerneljudge.formats.function.modules import problem_code, seeded
from kerneljudge.formats.function.problem import FunctionProblem
from kerneljudge.formats.function.scope import check_recast, chosen_problems, refuse_operator_flags
from kerneljudge.formats.function.sizes import sizes_to_set
from kerneljudge.numerics.tensors import deep_copy, is_inexact, tensors
from kerneljudge.process import wire
from kerneljudge.runtimes.arrays import as_tensors

# The truth's lanes, and the copies that the judge and two workers hold.
_COPIES_OF_INPUTS = 64


class FunctionFormat(Format):
    name = "function"

    def recognises(self, candidate: str, settings: Settings) -> bool:
        if settings.problems is None and is_builtin(candidate):
            return False
        return bool(find_problems(settings.problems or Path(candidate)))

    def plan(self, candidate: str, settings: Settings) -> Plan:
        refuse_operator_flags(settings)
        settings.refuse("attempt", why="chooses among the files of a kernel folder")
        problems = find_problems(settings.problems or Path(candidate))
        chosen = chosen_problems(problems, settings) or list(problems)
        sources = {name: read_with_neighbours(problems[name]) for name in chosen}
        sizes = sizes_to_set(sources, settings)
        tasks: dict[TaskKey, Task] = {}
        for dtype in settings.dtype:
            check_recast(dtype)
            for name, source in sources.items():
                kernel = _kernel(candidate, problems[name], alone=len(problems) == 1)
                spec = {"dtype": dtype, "sizes": sizes[name]}
                task = Task(TaskKey(name, dtype), kernel, source, self.name, spec)
                try:
                    task = surveyed(self.open(task, settings))
                except InputError as error:
                    if len(sources) == 1:
                        raise
                    task = replace(task, spec=spec | {"refusal": str(error)})
                tasks.setdefault(task.key, task)
        return Plan(candidate, settings, list(tasks.values()))

    def open(self, task: Task, settings: Settings) -> FunctionProblem:
        return (ArrayProblem if has_arrays(task) else FileProblem)(task, settings)

    def runs_alone(self, task: Task, settings: Settings, jobs: int) -> bool:
        needed: int = task.spec.get("input_bytes", 0) * _COPIES_OF_INPUTS
        return needed * jobs > free_memory(settings.device)


def find_problems(path: Path) -> dict[str, Path]:
    files = code_files(path) if path.is_dir() else [path]
    return {file.stem: file for file in files if defines(file, *REQUIRED)}


def surveyed(problem: FunctionProblem) -> Task:
    """Its task, named after its inputs' type, with what one call of the reference shows."""
    args, kwargs = problem.inputs(problem.workloads()[0], 0)
    drawn, versions = deep_copy((args, kwargs)), versions_of((args, kwargs))
    task = problem.task
    key = typed_key(task.key, as_tensors(drawn))
    with problem_code("The reference"), seeded(0):
        before = generator_states()
        problem.emulator.wrap(problem.function)(*args, **kwargs)
        random = generator_states() != before
    size = sum(tensor.nbytes for tensor in tensors(as_tensors(drawn)))
    facts = {"random": random, "input_bytes": size} | array_facts(drawn, (args, kwargs), versions)
    return replace(task, key=key, spec=task.spec | facts)


def typed_key(key: TaskKey, arguments: Arguments) -> TaskKey:
    """With the type of the largest floating input. Refuses inputs that no worker could be sent."""
    try:
        wire.pack(arguments)
    except wire.NotPlain as why:
        raise InputError(f"Its inputs cannot be sent to a worker: {why}.") from None
    given = tensors(arguments)
    main = max(filter(is_inexact, given), key=torch.numel, default=next(iter(given), None))
    return key if main is None else key._replace(dtype=str(main.dtype).removeprefix("torch."))


def _kernel(candidate: str, problem: Path, alone: bool) -> Kernel | None:
    """The problem's solution, if any. In a folder, it has the name of the problem's file."""
    if is_builtin(candidate):
        return Kernel(candidate)
    file = Path(candidate)
    if file.is_dir():
        file /= problem.name
    elif not alone and file.stem != problem.stem:
        return None
    if not file.is_file():
        return None
    if file.samefile(problem) and not defines(file, CANDIDATE):
        if alone:
            raise InputError(f"{file} defines no {CANDIDATE}. Add it, or name a solution's file.")
        return None
    return read_kernel(file, CANDIDATE)
