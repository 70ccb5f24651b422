"""Among the cases that a kernel has passed, the best to probe and the best to repeat."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.inputs.arguments import flatten
from kerneljudge.judge.runner import Answer
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.tensors import is_finite, is_inexact, tensors

_PROBE_SECONDS, _PROBE_ELEMENTS = 0.05, 1 << 19
_REPEAT_SECONDS, _REPEAT_ELEMENTS = 0.003, 1 << 16
_REPEAT_GPU_ELEMENTS = 1 << 27  # repeats keep a dozen copies
_OWN_WAYS = ("again", "aliases", "padding", "far")  # families that fresh values would spoil


class _Merit(NamedTuple):
    quick: bool
    telling: bool
    rank: float  # among quick cases the largest is best, and among the others the cheapest


@dataclass
class Subjects:
    wanted: bool = True
    probed: Case | None = None
    repeated: Case | None = None
    _probe_merit: _Merit | None = None
    _repeat_merit: _Merit | None = None

    def consider(self, case: Case, expectation: Expectation, answer: Answer) -> None:
        if not self.wanted or case.family in _OWN_WAYS:
            return
        given = tensors(flatten(case.arguments))
        size = sum(map(Tensor.numel, given))
        quick = answer.seconds < _REPEAT_SECONDS and size <= _REPEAT_ELEMENTS
        merit = _Merit(quick, True, size if quick else -answer.seconds)
        fits = size <= _REPEAT_GPU_ELEMENTS or all(tensor.is_cpu for tensor in given)
        # Races need elements to share out.
        if _beats(merit, self._repeat_merit) and size > 1 and fits and not case.extreme:
            self.repeated, self._repeat_merit = case, merit
        quick = answer.seconds < _PROBE_SECONDS and size <= _PROBE_ELEMENTS
        merit = _Merit(quick, True, size if quick else -size)
        if _beats(merit, self._probe_merit):  # only then are its values worth a look
            merit = merit._replace(telling=_is_telling(case, expectation))
            if _beats(merit, self._probe_merit):
                self.probed, self._probe_merit = case, merit


def _beats(merit: _Merit, best: _Merit | None) -> bool:
    return best is None or merit > best


def _is_telling(case: Case, expectation: Expectation) -> bool:
    results = tensors(expectation.reference.result)
    return all(map(is_finite, [*tensors(case.args), *results])) and any(map(_varies, results))


def _varies(tensor: Tensor) -> bool:
    if tensor.numel() < 2 or (tensor.itemsize == 1 and is_inexact(tensor)):
        return tensor.numel() > 0
    return bool((tensor != tensor[(0,) * tensor.ndim]).any())
