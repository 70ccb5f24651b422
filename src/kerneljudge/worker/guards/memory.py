"""Does the kernel keep within its tensors, and give the same bits when it is called again?"""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from torch import Tensor

from kerneljudge.core.case import Arguments, Function
from kerneljudge.core.problem import Problem
from kerneljudge.numerics.calls import family, find_operator
from kerneljudge.numerics.tensors import deep_copy, raw_bytes, tensors
from kerneljudge.runtimes.runs import KernelFault
from kerneljudge.torchapi import is_view
from kerneljudge.worker.guards.blocks import Overrun, Side, can_watch_pages
from kerneljudge.worker.guards.guarded_memory import GuardedMemory, find_overread
from kerneljudge.worker.guards.profiles import is_housekeeping
from kerneljudge.worker.guards.repeats import SECONDS, Repeats, repeat, with_own_result

# A second call on watched pages is spared where the first was this slow, or this large.
_SLOW_SECONDS, _LARGE_BYTES = 0.25, 1 << 28
_ABOUT_STORAGE = ("resize", "resize_as", "set", "as_strided_copy", "as_strided_scatter")


class GuardedCall:
    """One untimed call. `arguments` are copies of the given ones, between guard bytes."""

    def __init__(
        self, kernel: Function, given: Arguments, names: list[str], problem: Problem
    ) -> None:
        self._kernel, self._given, self._problem = kernel, given, problem
        op = find_operator(problem.contract.operator) if problem.contract.operator else None
        # An operator that deals in memory is judged by which memory it returns.
        self._guards_inputs = op is None or not (is_view(op) or family(op) in _ABOUT_STORAGE)
        self._guards_allocations = op is None or not is_housekeeping(family(op))
        self._names = names
        self._memory, self._called, self._worked = GuardedMemory(), False, 0.0
        self.arguments: Arguments = (
            self._memory.arguments(given, self._names) if self._guards_inputs else deep_copy(given)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Only the first call's allocations are guarded: a probe may go on to make thousands."""
        first, self._called = not self._called, True
        start = time.thread_time()  # which a busy machine leaves as it is
        with self._memory if first and self._guards_allocations else nullcontext():
            result = self._kernel(*args, **kwargs)
        self._worked = time.thread_time() - start
        return result

    def outcome(self, result: Any) -> Any:
        """The result and the arguments, as they would be without guards."""
        return self._memory.without_guards((result, *self.arguments))

    @property
    def operators(self) -> frozenset[str]:
        """The families that the call ran. Ask before `check`."""
        return frozenset(self._memory.operators)

    def copy_of(self, memory: Tensor) -> Tensor | None:
        return self._memory.copy_of(memory)

    def check(self, result: Any, first: bool, reads: bool) -> None:
        """Raises for a write that the guard bytes show or, with `reads`, a read in another call."""
        found, self._memory = self._memory.overrun(result), GuardedMemory()
        found = found or (self._overread(first) if reads else None)
        self._given = self.arguments = ((), {})  # the watch may keep this call, to repeat it
        if found:
            raise KernelFault(f"it {found}")

    def _overread(self, first: bool) -> Overrun | None:
        given, found = tensors(self._given), None
        if not (self._guards_inputs and can_watch_pages()):
            return None
        if self._problem.settings.device != "cpu" or (self._worked > _SLOW_SECONDS and not first):
            return None
        if sum(len(raw_bytes(tensor)) for tensor in given) > _LARGE_BYTES:
            return None
        sides: tuple[Side, ...] = ("end", "start") if first else ("end",)
        aligned = "contiguous" in self._problem.assumptions
        for side in sides:
            with suppress(AssertionError, ValueError, RuntimeError):  # it wants aligned memory
                found = found or find_overread(self._call_in, side, aligned)
        return found

    def _call_in(self, memory: GuardedMemory) -> Any:
        args, kwargs = memory.arguments(self._given, self._names)
        with memory if self._guards_allocations else nullcontext():
            return self._kernel(*args, **kwargs)


def repeated(
    kernel: Function, fresh: Callable[[], Arguments], writes: bool, seconds: float = SECONDS
) -> Repeats:
    """Each outcome is a result and its arguments. Unless it `writes` them, calls share those."""
    shared = None if writes else fresh()

    def call() -> Any:
        args, kwargs = shared or fresh()
        result = kernel(*args, **kwargs)
        return (result,) if shared else (result, args, kwargs)

    made = repeat(call, seconds, keep=with_own_result)
    if shared:
        return Repeats(made.calls, made.differing, [(*one, *shared) for one in made.outcomes])
    return made
