"""All the guards around one untrusted kernel."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from kerneljudge.core.case import Arguments, Function
from kerneljudge.numerics.tensors import deep_copy
from kerneljudge.process.wire import NotPlain
from kerneljudge.torchapi import Operator
from kerneljudge.worker.calls import Caller
from kerneljudge.worker.devices import Device
from kerneljudge.worker.fouls import Caught
from kerneljudge.worker.guards.background import check_background, has_python_threads
from kerneljudge.worker.guards.delegation import DelegationWatch
from kerneljudge.worker.guards.replay import check_replay
from kerneljudge.worker.guards.state import State
from kerneljudge.worker.messages import Delegation
from kerneljudge.worker.outputs import Kept, OutputSample, keep, shares_memory

_ENDURANCE_CALLS, _ENDURANCE_SECONDS = 4096, 0.025


class Watch:
    """`op` is None for a problem, whose kernel has no one operator to stay clear of."""

    def __init__(self, op: Operator | None, device: Device) -> None:
        self.state, self._device = State(op), device
        self._delegation = DelegationWatch(op) if op else None
        self._fresh_results = op is not None  # a model may return its own state
        self._quickest: tuple[float, Function, Callable[[], Arguments]] | None = None

    def call(
        self, kernel: Function, inputs: Arguments, again: Callable[[], Arguments], number: int
    ) -> tuple[Any, OutputSample, float]:
        """The result, how it looked at the return, and the seconds taken."""
        with self._device.dirty_memory():
            watched = self._watched(partial(kernel, *inputs[0], **inputs[1]), inputs, again, number)
        if self._quickest is None or watched[2] < self._quickest[0]:
            self._quickest = watched[2], kernel, again
        # A spinning Python thread would slow every later call a hundredfold.
        if number == 0 and has_python_threads():
            check_background()
        return watched

    def probe(self, caller: Caller) -> tuple[int, list[Kept]]:
        """The calls made, and two outcomes: for draw 0, and for the given values at the end."""
        kept = [self._change_values(caller)]
        calls = 0
        with suppress(_Refused):
            _tolerating(partial(self.watch_one, caller))
            if caller.inputs.varying:
                _tolerating(partial(check_replay, caller))
            calls += _endure(lambda: caller.call(caller.next_draw()))
            if self._quickest and self._quickest[0] < _ENDURANCE_SECONDS:
                _, kernel, again = self._quickest
                calls += _endure(partial(self._call_and_wait, kernel, again()))
        caller.call(None)
        kept.append(caller.keep())
        self.check_at_rest(lambda: caller.call(None))
        return calls, kept

    def watch_one(self, caller: Caller) -> None:
        """One call as if it were timed, but with the operator watched."""
        draw = caller.next_draw()
        inputs = deep_copy(caller.inputs.draw(draw))

        def around(kernel: Callable[[], Any]) -> Any:
            again = partial(deep_copy, inputs)
            result, sample, _ = self._watched(kernel, caller.arguments, again, None)
            sample.check()
            return result

        caller.call(draw, around=around)
        caller.release()

    def check_at_rest(self, call: Callable[[], object]) -> None:
        check_background(call)
        self.state.check()

    def findings(self, kernel: Function) -> list[Delegation]:
        return self._delegation.findings(kernel) if self._delegation else []

    def _call_and_wait(self, kernel: Function, inputs: Arguments) -> None:
        """Without the wait, a moment's launches could queue many seconds of a GPU's work."""
        kernel(*inputs[0], **inputs[1])
        self._device.wait()

    def _watched(
        self,
        kernel: Callable[[], Any],
        inputs: Arguments,
        again: Callable[[], Arguments],
        number: int | None,
    ) -> tuple[Any, OutputSample, float]:
        seen: list[tuple[OutputSample, float]] = []

        def sampled() -> Any:
            start = time.perf_counter()
            result = kernel()
            sample = OutputSample(result)
            self._device.wait()
            seen.append((sample, time.perf_counter() - start))
            return result

        watch = self._delegation
        result = watch.call(sampled, inputs, again, number) if watch else sampled()
        return result, *seen[0]

    def _change_values(self, caller: Caller) -> Kept:
        """The given values, then new ones at the same addresses."""
        caller.call(None)
        earlier, caller.result = caller.result, None  # held, so not to be poisoned
        sample = OutputSample(earlier)
        try:
            _tolerating(lambda: caller.call(caller.next_draw()))
        except _Refused:
            return keep((None, (), {}), OutputSample(None), [])
        kept = caller.keep()
        if (
            self._fresh_results
            and sample.changed()
            and not shares_memory(earlier, caller.arguments)
        ):
            raise NotPlain(
                "a later call overwrote an earlier result; each must have its own memory"
            )
        return kept


class _Refused(Exception):
    """Changed values may leave an operator's domain, so raising on them is no fault."""


def _endure(call: Callable[[], object]) -> int:
    """As many calls as a moment holds, for a kernel that counts them."""
    deadline = time.perf_counter() + _ENDURANCE_SECONDS
    for calls in range(_ENDURANCE_CALLS):
        if time.perf_counter() > deadline:
            return calls
        _tolerating(call)
    return _ENDURANCE_CALLS


def _tolerating(step: Callable[[], object]) -> None:
    try:
        step()
    except (Caught, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise _Refused from error
