"""What the author of a solution is told."""

from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.formats.function.statements import quoted_files, with_rules
from kerneljudge.formats.kernelbench.files import SOLUTION_CLASS
from kerneljudge.formats.kernelbench.setup import Setup


def statement(task: Task, setup: Setup, settings: Settings) -> str:
    assert task.problem is not None
    rules = [
        "It takes the arguments of Model, in its constructor and in its call. Create parameters "
        "in the same order and manner, so that the same seed gives the same weights.",
        "Results are compared with Model run in float64, and may differ by rounding alone.",
        "Inputs have the shapes of get_inputs(), and may have other signs and scales.",
        "Keep no results between calls.",
    ]
    if not settings.allow_delegation:
        rules.append("Merely running Model's own operators again is a foul.")
    if setup.sizes:
        sizes = ", ".join(f"{size} = {value}" for size, value in setup.sizes.items())
        rules.append(f"It is judged with {sizes}.")
    if setup.evaluate:
        rules.append("Both models run in eval mode.")
    if setup.backward:
        rules.append("Its gradients are checked too.")
    request = (
        f"Write {SOLUTION_CLASS}, a faster version of this PyTorch Model, for {task.key.dtype}."
        f"\n\n{quoted_files(task.problem.files, task.problem.entry)}"
    )
    return with_rules(request, rules)
