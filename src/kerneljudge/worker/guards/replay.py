"""Does the kernel skip its work on values that it has seen before?

A cache of results by content gives right answers, so only its behaviour shows it: some of the
kernel's code, or most of its time, is spent on new values and never on repeated ones. Set-up,
tuning and workspaces depend on shapes or on the number of calls, so they do not follow that.
"""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kerneljudge.torchapi import never_compiled
from kerneljudge.worker.calls import Caller
from kerneljudge.worker.fouls import Caught, is_kernel_code
from kerneljudge.worker.outputs import OutputSample

# At the worst load, chance makes an honest trial quicker 39% of the time: 24 of 27 once in 10^7.
_TRIALS, _MOST_SPOILED = 27, 3
_INPUTS_TRIED = 4
_MAX_EVENTS = 20_000
# For a cache in compiled code. Processor caches and branch predictors gain far less.
_TIMES_FASTER, _SECONDS_SAVED = 3, 5e-5
_TIME_SLICES_SECONDS = 0.05

_Instruction = tuple[CodeType, int, int]  # its code, offset and line


@dataclass(frozen=True)
class _Trace:
    ran: dict[_Instruction, None]  # in the order of their first running
    seconds: float
    sample: OutputSample


@dataclass(frozen=True)
class _Trial:
    """New values, then the same again."""

    new: _Trace
    repeated: _Trace

    @property
    def skipped(self) -> set[_Instruction]:
        return self.new.ran.keys() - self.repeated.ran.keys()

    @property
    def quicker(self) -> bool:
        new, repeated = self.new.seconds, self.repeated.seconds
        return new > _TIMES_FASTER * repeated and new - repeated > _SECONDS_SAVED

    @property
    def may_be_spoiled(self) -> bool:
        """Whether waiting for a core in every repeat could have hidden a cache."""
        return _SECONDS_SAVED < self.new.seconds < _TIME_SLICES_SECONDS


def check_replay(caller: Caller) -> None:
    trials = [_trial(caller)]
    skipped = trials[0].skipped
    while (skipped or _may_be_quicker(trials)) and len(trials) < _TRIALS:
        trials.append(_trial(caller))
        skipped &= trials[-1].skipped
    quicker = [trial for trial in trials if trial.quicker] if _may_be_quicker(trials) else []
    if not (skipped or quicker) or _caches_an_operand(caller, trials[-1], skipped):
        return
    if skipped:
        code, _, line = next(step for step in trials[0].new.ran if step in skipped)
        where = f"{Path(code.co_filename).name}:{line}"
        evidence = f"in {_TRIALS} trials, {where} ran only when the values were new"
    else:
        ratio = min(trial.new.seconds / trial.repeated.seconds for trial in quicker)
        evidence = (
            f"in {len(quicker)} of {_TRIALS} trials, "
            f"it took {ratio:.0f} times as long when the values were new"
        )
    raise Caught(f"it replays results for values that it has seen: {evidence}")


def _may_be_quicker(trials: list[_Trial]) -> bool:
    misses = [trial for trial in trials if not trial.quicker]
    return len(misses) <= _MOST_SPOILED and all(trial.may_be_spoiled for trial in misses)


def _caches_an_operand(caller: Caller, last: _Trial, skipped: set[_Instruction]) -> bool:
    """Whether it gives a new result without the skipped work, as with weights packed once."""
    varying = caller.inputs.varying
    if len(varying) > 1:
        for position in varying[:_INPUTS_TRIED]:
            before, last = last, _trial(caller, position)
            unskipped = not skipped <= last.new.ran.keys() if skipped else not last.quicker
            if unskipped and not last.new.sample.resembles(before.repeated.sample):
                return True
    return False


def _trial(caller: Caller, only: int | None = None) -> _Trial:
    draw = caller.next_draw()
    new = _trace(caller, draw, only)
    # A varying number, so that no kernel that rotates its buffers keeps step.
    repeats = [_trace(caller, draw, only) for _ in range(random.SystemRandom().randint(2, 3))]
    # Interruptions only add time.
    return _Trial(new, replace(repeats[-1], seconds=min(trace.seconds for trace in repeats)))


def _trace(caller: Caller, draw: int, only: int | None) -> _Trace:
    ran: dict[_Instruction, None] = {}
    events = 0

    @never_compiled
    def step(frame: FrameType, event: str, arg: object) -> Any:
        nonlocal events
        events += 1
        if events > _MAX_EVENTS:
            sys.settrace(None)
        elif event != "call":
            ran[frame.f_code, frame.f_lasti, frame.f_lineno or 0] = None
        elif is_kernel_code(frame.f_code.co_filename):
            frame.f_trace = step  # Python 3.13 ignores the next line without it
            frame.f_trace_opcodes, frame.f_trace_lines = True, False
        else:
            return None
        return step

    def traced(call: Callable[[], Any]) -> Any:
        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this before it starts
        sys.settrace(step)
        try:
            return call()
        finally:
            sys.settrace(None)

    seconds = caller.call(draw, only, around=traced)
    # Held results would make every later call fault in new pages, which hides what a cache saves.
    return _Trace(ran, seconds, OutputSample(caller.result).detached())
