"""How much an emulator spends on one case."""

from kerneljudge.core.problem import Problem
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import WORK_LIMIT

_GIVEN_WORK = 3 * WORK_LIMIT


def set_effort(emulator: Emulator, problem: Problem, given: bool) -> None:
    """A pass needs the given inputs, so they get more work, and are compiled for the real GPU.

    An operator has hundreds of them, and only its first launch is compiled.
    """
    emulator.work_limit = _GIVEN_WORK if given else WORK_LIMIT
    if not problem.light:
        emulator.builds = given
