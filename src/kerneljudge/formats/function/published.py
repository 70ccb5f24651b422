"""What the published problem sets share: they list their own inputs, and have their own check."""

import math
from collections.abc import Collection, Mapping

from kerneljudge.core.case import Case
from kerneljudge.core.devices import free_memory
from kerneljudge.core.memory import parse_size, show_size
from kerneljudge.core.own_checks import OwnRule
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.problem import FunctionProblem
from kerneljudge.formats.function.scope import refuse_operator_flags
from kerneljudge.formats.function.sizes import sizes_among

# The truth's float64 lanes of inputs and results, and the copies that judge and workers hold.
_BYTES_PER_ELEMENT = 96


class PublishedProblem(FunctionProblem):
    """Their harnesses pass only dense, finite and non-empty tensors."""

    assume: tuple[str, ...] = ("finite", "pattern", "contiguous", "no-aliasing", "nonempty")
    most_emulated_elements = math.inf  # their harnesses want a verdict on each workload itself

    @property
    def may_refuse(self) -> bool:
        return False

    def workload_rule(self, name: str) -> OwnRule | None:
        """What its harness checks on this workload."""
        return None

    def own_rule(self, case: Case) -> OwnRule | None:
        if case.role != "given":
            return None
        return self.workload_rule(case.about or self.workloads()[0].name)

    def that_fit(self, elements: Mapping[str, int]) -> list[str]:
        """The workloads whose truth this machine can hold. The others are left out."""
        limit = _memory(self.settings)
        fitting = [name for name, count in elements.items() if count * _BYTES_PER_ELEMENT <= limit]
        if len(fitting) == len(elements):
            return fitting
        least = min(count for name, count in elements.items() if name not in fitting)
        why = f"{show_size(least * _BYTES_PER_ELEMENT)} of memory or more, of {show_size(limit)}"
        if not fitting:
            shrunk = "--shrink found no smaller size at which its reference runs."
            hint = shrunk if self.settings.shrink else "Try --shrink."
            raise InputError(f"Judging it needs {why}. {hint}")
        why = f"some of its workloads need {why}. Try --shrink, or a larger machine"
        self.left_out[why] = len(elements) - len(fitting)
        return fitting


def needs_all_memory(elements: int, settings: Settings, jobs: int) -> bool:
    return elements * _BYTES_PER_ELEMENT * jobs > free_memory(settings.device)


def refuse_fixed_flags(settings: Settings) -> None:
    refuse_operator_flags(settings)
    settings.refuse("attempt", why="chooses among the files of a kernel folder")
    settings.refuse("dtype", why="does not go with these problems, which fix their own types")
    settings.refuse("backward", why="does not go with these problems, which have no gradients")


def integers_to_set(
    known: Mapping[str, Collection[str]], settings: Settings
) -> dict[str, dict[str, int]]:
    """As `sizes_among`, where every size is a count."""
    counts: dict[str, dict[str, int]] = {problem: {} for problem in known}
    for problem, sizes in sizes_among(known, settings).items():
        for name, value in sizes.items():
            if not value.isdecimal() or int(value) < 1:
                raise InputError(f"--set: {name} must be a whole number, 1 or more, not {value}.")
            counts[problem][name] = int(value)
    return counts


def _memory(settings: Settings) -> int:
    return parse_size(settings.max_memory) if settings.max_memory else free_memory(settings.device)
