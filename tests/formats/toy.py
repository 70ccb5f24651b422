"""A whole format: a `.toy` file lists a polynomial's coefficients, the constant first."""

from pathlib import Path

import torch

from kerneljudge.core.problem import Format, Plan
from kerneljudge.core.python_files import read_kernel
from kerneljudge.core.records import Task, TaskKey
from kerneljudge.formats.function.problem import FunctionProblem, Workload


class Polynomial(FunctionProblem):
    assume = ("finite", "nonempty")

    def function(self, x):
        return sum(c * x**power for power, c in enumerate(self.task.spec["coefficients"]))

    def workloads(self):
        return [Workload("vector", lambda: ((torch.randn(300),), {}))]


class ToyFormat(Format):
    name = "toy"

    def recognises(self, candidate, settings):
        return settings.problems is not None and settings.problems.suffix == ".toy"

    def plan(self, candidate, settings):
        spec = {"coefficients": [float(word) for word in settings.problems.read_text().split()]}
        kernel = read_kernel(Path(candidate), "candidate")
        task = Task(TaskKey(settings.problems.stem, "float32"), kernel, None, self.name, spec)
        return Plan(candidate, settings, [task])

    def open(self, task, settings):
        return Polynomial(task, settings)
