"""The cases that a kernel is timed on: all of a problem's, or those that carry a long trace."""

import time
from collections.abc import Iterator

from kerneljudge.core.case import Case
from kerneljudge.core.problem import Problem
from kerneljudge.numerics.tensors import deep_copy, tensors
from kerneljudge.timing.devices import wait_for_devices
from kerneljudge.torchapi import REJECTED

# Nearly all of the time in few shapes, or else over half of it in more.
_FEW_SHAPES, _NEARLY_ALL = 12, 0.95
_MOST_SHAPES, _HALF = 120, 0.5
_HELD_BYTES = 512 << 20  # beyond this, the cases are made anew for each process


class Shapes:
    """Gives the same cases each time that it is iterated."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._chosen: set[str] | None = None
        self._held: list[Case] | None = None
        self._count = count = self._hold()
        if count > _FEW_SHAPES:
            weights = {case.id: case.count * self._reference_seconds(case) for case in self}
            chosen, share = heaviest(weights)
            self.keep(chosen)
            self._count = len(chosen)
            problem.remark(
                None,
                f"Timed on {len(chosen)} of its {count} shapes, which carry {share:.0%} of the "
                "baseline's time.",
            )

    def __iter__(self) -> Iterator[Case]:
        cases = self._problem.timing_cases() if self._held is None else self._held
        return (case for case in cases if self._chosen is None or case.id in self._chosen)

    @property
    def brevity(self) -> float:
        """The share of its usual sampling that each gets. Many shapes average out their noise."""
        return _FEW_SHAPES / max(self._count, _FEW_SHAPES)

    def keep(self, ids: set[str]) -> None:
        self._chosen = ids
        if self._held is not None:
            self._held = list(self)

    def _hold(self) -> int:
        """Keep the cases if they are small, or if there is only one. Returns their number."""
        held: list[Case] = []
        count = size = 0
        for case in self:
            count += 1
            size += sum(tensor.untyped_storage().nbytes() for tensor in tensors(case.arguments))
            held = [*held, case] if count == 1 or size <= _HELD_BYTES else []
        self._held = held if len(held) == count else None
        return count

    def _reference_seconds(self, case: Case) -> float:
        times = []
        for _ in range(2):  # the first call may set something up
            args, kwargs = deep_copy(case.arguments)
            wait = wait_for_devices()
            wait()
            start = time.perf_counter()
            try:
                self._problem.reference(*args, **kwargs)
            except REJECTED:
                return 0.0
            wait()
            times.append(time.perf_counter() - start)
        return min(times)


def heaviest(weights: dict[str, float]) -> tuple[set[str], float]:
    """The shapes to time, and their share of the weight."""
    total = sum(weights.values())
    chosen: set[str] = set()
    share = 0.0
    for name in sorted(weights, key=weights.__getitem__, reverse=True)[:_MOST_SHAPES]:
        if share > (_NEARLY_ALL if len(chosen) < _FEW_SHAPES else _HALF):
            break
        chosen.add(name)
        share += weights[name] / total if total else 1 / len(weights)
    return chosen, share
