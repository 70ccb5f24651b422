"""`run --against`: which kernel of an earlier version is each task's baseline."""

from dataclasses import replace
from pathlib import Path

from kerneljudge.core.problem import Plan
from kerneljudge.core.records import Task
from kerneljudge.errors import InputError
from kerneljudge.runtimes.emulation import is_emulated


def against(plan: Plan, earlier: Plan) -> Plan:
    """The plan, with the earlier version of each kernel in its task."""
    plan.settings.refuse("no_timing", why="contradicts --against")
    # A file that holds its own problem gives that its name, so a copy of it has another.
    are_files = all(Path(one.candidate).is_file() for one in (plan, earlier))
    renamed = are_files and plan.settings.problems is None

    def version_of(task: Task) -> Task:
        versions = [
            other
            for other in earlier.tasks
            if other.kernel and other.key.dtype == task.key.dtype
            if renamed or other.key.name == task.key.name
        ]
        if len(versions) > 1:
            versions = [other for other in versions if other.key.sample == task.key.sample]
        if not versions:
            raise InputError(
                f"--against: {earlier.candidate} has no version of {task.key.name} in "
                f"{task.key.dtype}. Choose those that it has with --ops."
            )
        kernel = versions[0].kernel
        assert kernel is not None
        if kernel.fault:
            raise InputError(f"--against: {earlier.candidate}: {kernel.fault}")
        if is_emulated(kernel, plan.settings):
            raise InputError(f"--against: {earlier.candidate} needs a GPU to be timed.")
        return Task(task.key, kernel, versions[0].problem, task.format)

    tasks = [
        replace(task, against=version_of(task)) if task.kernel else task for task in plan.tasks
    ]
    return replace(plan, tasks=tasks)
