"""Distributed problems are planned by `scale`, which gives them their ranks."""

from pathlib import Path

from kerneljudge.core.problem import Format, Plan
from kerneljudge.core.python_files import defines
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.distributed.problem import REQUIRED, DistributedProblem


class DistributedFormat(Format):
    name = "distributed"

    def recognises(self, candidate: str, settings: Settings) -> bool:
        return defines(problem_file(settings.problems or Path(candidate)), *REQUIRED)

    def plan(self, candidate: str, settings: Settings) -> Plan:
        path = settings.problems or candidate
        raise InputError(f"{path} is a distributed problem. Judge it with `kerneljudge scale`.")

    def open(self, task: Task, settings: Settings) -> DistributedProblem:
        return DistributedProblem(task, settings)


def problem_file(path: Path) -> Path:
    return path / "problem.py" if path.is_dir() else path
