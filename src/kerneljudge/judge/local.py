"""The runner of a kernel that is trusted, in this process."""

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

from kerneljudge.core.case import Arguments, Case, Function
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import Verdict
from kerneljudge.deadline import OutOfTime, interrupted_after, seconds_left, within
from kerneljudge.inputs.arguments import leaf_names
from kerneljudge.judge.runner import Answer, Reply
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.formats import raise_machine_fault
from kerneljudge.numerics.nested import leaves
from kerneljudge.numerics.repeatable import repeatable
from kerneljudge.numerics.tensors import deep_copy, tensors
from kerneljudge.process.child import Allowance, Ended
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.worker import messages as m
from kerneljudge.worker.devices import open_device
from kerneljudge.worker.effort import set_effort
from kerneljudge.worker.errors import reply_to
from kerneljudge.worker.guards import repeats
from kerneljudge.worker.guards.memory import GuardedCall, repeated

_LACKS = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_FAR_SLOWER = 10  # than any call that has ended


class LocalRunner:
    """`kernel` takes a case's arguments, and runs under `emulator`.

    With `once`, each case costs the kernel one call, so reads past a tensor's end go unseen.
    """

    most_cases = 1

    def __init__(
        self, kernel: Function, emulator: Emulator, problem: Problem, once: bool = False
    ) -> None:
        self._kernel, self._emulator, self._problem = _repeatable(kernel), emulator, problem
        self._once, self._device = once, open_device(problem.settings.device, None)
        self._limit = seconds_left()
        self._allowance = Allowance(min(problem.settings.timeout, self._limit))
        self._calls, self._slowest = 0, 0.0
        self.sound = True
        self.error: BaseException | None = None  # the first that was no refusal

    @property
    def interpreted(self) -> bool:
        return self._emulator.interpreted

    @property
    def is_short_of_time(self) -> bool:
        """Part of a limit on the whole is kept for shrinking and for races."""
        is_late = seconds_left() < self._limit / 4
        return is_late or self._allowance.left < self._allowance.seconds / 2

    def call(self, cases: Sequence[Case]) -> Iterator[Reply]:
        for case in cases:
            self._calls += 1
            if not self._once:
                set_effort(self._emulator, self._problem, case.role == "given")
            try:
                with closing(self._emulator.configurations()) as configurations:
                    first, *others = (self._answer(case) for _ in configurations)
            except Ended:
                raise
            except Exception as error:  # noqa: BLE001 - the kernel's
                yield self._reply_to(error)
            else:
                yield replace(first, others=tuple(others))

    def repeat(self, case: Case, writes: bool) -> tuple[m.Repeated, list[Reply]]:
        seconds = min(repeats.SECONDS, seconds_left() / 2 * repeats.WAITING_WEIGHT)
        self._allowance.renew()
        try:
            with self._in_time(), self._device.dirty_memory():
                made = repeated(self._kernel, lambda: deep_copy(case.arguments), writes, seconds)
        except Ended:
            raise
        except Exception as error:  # noqa: BLE001 - the kernel's
            return m.Repeated(repeats.CALLS, 1, 1), [self._reply_to(error)]
        replies: list[Reply] = [Answer(Outcome(*outcome), 0.0) for outcome in made.outcomes]
        return m.Repeated(made.calls, made.differing, len(replies)), replies

    def _answer(self, case: Case) -> Answer:
        given = case.arguments
        call = GuardedCall(self._kernel, given, leaf_names(self._kernel, given), self._problem)
        args, kwargs = _requiring_gradients(call.arguments, given)
        start = time.perf_counter()
        with self._in_time():
            with self._device.dirty_memory():
                result = call(*args, **kwargs)
            self._device.wait()
            seconds, run = time.perf_counter() - start, self._emulator.last
            outcome = Outcome(*call.outcome(result))
            call.check(result, first=self._calls == 1, reads=not (self._once or self.interpreted))
        return Answer(outcome, seconds, run.remarks(), tf32_remark=run.tf32_remark())

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        """Around the kernel's calls, which are stopped when its time or the whole call's ends."""
        start = time.monotonic()
        try:
            with within(self._allowance.left), interrupted_after(seconds_left()):
                yield
        except OutOfTime:
            self.sound, taken = False, time.monotonic() - start
            is_stuck = taken > max(_FAR_SLOWER * self._slowest, self._allowance.seconds / 5)
            if is_stuck and not self.interpreted:
                raise Ended(Verdict.TIMEOUT, f"not done after {taken:.3g} s") from None
            why = "the time ran out during a call. Give it more seconds, or smaller inputs"
            raise Ended(Verdict.UNTESTED, why) from None
        self._slowest = max(self._slowest, time.monotonic() - start)
        self._allowance.left -= time.monotonic() - start

    def _reply_to(self, error: Exception) -> Reply:
        if _is_the_machines(error):
            return m.Unrunnable(f"the machine failed it: {error}", too_large=False)
        reply = reply_to(error, self._emulator, self._device.name, Path())
        if isinstance(reply, m.Endless):
            self.sound = False
            raise Ended(Verdict.TIMEOUT, reply.reason)
        if isinstance(reply, m.Raised):
            self.error = self.error or error
            if reply.poisoned:  # nothing more can run, not even the judge's own work
                self.sound = False
                raise Ended(Verdict.CRASH, f"it left its CUDA context unusable: {reply.summary}")
        return reply


def _repeatable(kernel: Function) -> Callable[..., Any]:
    """Every call starts from the reference's seed, and leaves a module's buffers as they were."""

    @wraps(kernel)
    def call(*args: Any, **kwargs: Any) -> Any:
        with repeatable(kernel, *leaves((args, kwargs))):
            return kernel(*args, **kwargs)

    return call


def _requiring_gradients(copies: Arguments, given: Arguments) -> Arguments:
    for copy, original in zip(tensors(copies), tensors(given), strict=True):
        copy.requires_grad_(original.requires_grad)
    return copies


def _is_the_machines(error: Exception) -> bool:
    try:
        raise_machine_fault(error)
    except MemoryError:
        return True
    except RuntimeError:  # a GPU's errors are the kernel's doing
        return False
    return isinstance(error, OSError) and error.errno in _LACKS
