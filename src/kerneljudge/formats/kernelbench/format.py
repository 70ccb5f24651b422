"""From `run CANDIDATE --problems PATH` to tasks."""

from functools import cache
from itertools import product
from pathlib import Path

from kerneljudge.core.problem import Format, Plan
from kerneljudge.core.records import Kernel, Task, TaskKey
from kerneljudge.core.runtime import is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.scope import chosen_problems, refuse_operator_flags
from kerneljudge.formats.function.sizes import sizes_to_set
from kerneljudge.formats.kernelbench.files import (
    find_problems,
    find_solutions,
    in_levels_tried,
    read_problem,
    read_solution,
)
from kerneljudge.formats.kernelbench.harness import with_harness_verdicts
from kerneljudge.formats.kernelbench.memory import jobs_that_fit
from kerneljudge.formats.kernelbench.plan import plan_emulated_setup, plan_setup, planned_task
from kerneljudge.formats.kernelbench.problem import KernelBenchProblem
from kerneljudge.formats.kernelbench.setup import Setup, setup_of
from kerneljudge.runtimes.emulation import is_emulated

Kernels = dict[str, dict[int, Kernel | None]]  # by problem, then by sample


class KernelBenchFormat(Format):
    name = "kernelbench"

    def recognises(self, candidate: str, settings: Settings) -> bool:
        return settings.problems is not None

    def plan(self, candidate: str, settings: Settings) -> Plan:
        settings.refuse("attempt", why="chooses among the files of a kernel folder, not solutions")
        problems, chosen = problems_in_scope(settings)
        warnings: list[str] = []
        if is_builtin(candidate):
            kernels: Kernels = {name: {0: Kernel(candidate)} for name in chosen or problems}
        else:
            kernels, warnings = _solutions(Path(candidate), problems, chosen)
        tasks = problem_tasks(problems, kernels, settings)
        return with_harness_verdicts(Plan(candidate, settings, tasks, warnings))

    def open(self, task: Task, settings: Settings) -> KernelBenchProblem:
        return KernelBenchProblem(task, settings)

    def runs_alone(self, task: Task, settings: Settings, jobs: int) -> bool:
        return jobs_that_fit(setup_of(task), settings) < jobs


def problems_in_scope(settings: Settings) -> tuple[dict[str, Path], list[str]]:
    """All that --problems holds, and those that --ops or --tag-file choose."""
    assert settings.problems is not None
    refuse_operator_flags(settings)
    problems = find_problems(settings.problems)
    return problems, chosen_problems(problems, settings)


def problem_tasks(
    problems: dict[str, Path],
    kernels: Kernels,
    settings: Settings,
    operators: tuple[str, ...] | None = None,
) -> list[Task]:
    sources = {name: read_problem(problems[name]) for name in kernels}
    sizes = sizes_to_set(sources, settings)

    @cache
    def planned(name: str, dtype: str, emulated: bool) -> Setup:
        if not any(kernels[name].values()):
            return Setup()  # a dry run is slow, and a missing solution needs none
        plan = plan_emulated_setup if emulated else plan_setup
        return plan(sources[name], dtype, settings, sizes[name], operators)

    tasks = []
    for dtype, name in product(settings.dtype, kernels):
        for sample, kernel in sorted(kernels[name].items()):
            setup = planned(name, dtype, is_emulated(kernel, settings) and not sizes[name])
            tasks.append(planned_task(TaskKey(name, dtype, sample), kernel, sources[name], setup))
    solved = [task for task in tasks if task.kernel]
    if solved and all(task.spec["refusal"] for task in solved):
        raise InputError(f"{solved[0].key.name}: {solved[0].spec['refusal']}")
    return tasks


def _solutions(
    candidate: Path, problems: dict[str, Path], chosen: list[str]
) -> tuple[Kernels, list[str]]:
    files, warnings = find_solutions(candidate, problems)
    names = chosen or (in_levels_tried(problems, files) if candidate.is_dir() else list(files))
    kernels: Kernels = {
        name: {sample: read_solution(file) for sample, file in files.get(name, {}).items()}
        for name in names
    }
    return {name: samples or {0: None} for name, samples in kernels.items()}, warnings
