"""A grid that fits a shrunk problem may be more than a GPU takes at the problem's true sizes."""

from pathlib import Path

from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.formats.kernelbench.loading import load_problem
from kerneljudge.formats.kernelbench.setup import setup_of
from kerneljudge.formats.kernelbench.solution import load_solution
from kerneljudge.runtimes.cuda.rehearsal import refused_launch
from kerneljudge.runtimes.runs import KernelFault


def check_true_launches(task: Task, settings: Settings, folder: Path) -> None:
    """Raises KernelFault if a GPU would refuse a launch of a solution in CUDA C++."""
    kernel, source, setup = task.kernel, task.problem, setup_of(task)
    assert kernel and source
    if settings.device != "cpu" or "__global__" not in kernel.text:
        return

    def call() -> None:
        sizes = {name: size for name, size in setup.sizes.items() if name not in setup.shrunk}
        problem = load_problem(source, sizes)
        model = problem.construct(load_solution(kernel, problem, folder), seed=0)
        model(*problem.inputs(seed=0))

    if why := refused_launch(call):
        raise KernelFault(f"at the problem's true sizes, {why}")
