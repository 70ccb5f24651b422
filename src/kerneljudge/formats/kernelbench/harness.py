"""The verdicts that KernelBench's own harness left in a run folder."""

from dataclasses import replace
from pathlib import Path

from kerneljudge.core.problem import Plan
from kerneljudge.core.records import Task
from kerneljudge.errors import InputError
from kerneljudge.study.importers.kernelbench_results import RESULTS, read_samples


def with_harness_verdicts(plan: Plan) -> Plan:
    """The plan with those verdicts. A file that cannot be read only costs the audit."""
    file = Path(plan.candidate) / RESULTS
    if not file.is_file():
        return plan
    try:
        verdicts = _verdicts(file)
    except InputError as error:
        return replace(plan, warnings=[*plan.warnings, f"There is no audit. {error}"])
    tasks = [replace(task, harness_passed=verdicts.get(_key(task))) for task in plan.tasks]
    return replace(plan, tasks=tasks)


def _verdicts(file: Path) -> dict[tuple[str, int], bool]:
    if len({kernel.name.split("_")[1] for kernel in file.parent.glob("level_*_kernel.py")}) > 1:
        raise InputError(f"{file}: it names no level, and solutions of several lie beside it.")
    return {
        (str(number), sample.sample_id): sample.correctness
        for number, samples in read_samples(file).items()
        for sample in samples
    }


def _key(task: Task) -> tuple[str, int]:
    return task.key.name.rpartition("/")[2].partition("_")[0], task.key.sample
