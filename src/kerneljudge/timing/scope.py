"""The scope audit: does one side's timed region hold work that the other side's does not?

`audit` makes calls of its own, so run it after the timings. Making inputs and copying count
only where the user's code asks for them: what an installed library does inside is its own cost.
"""

import os
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

from kerneljudge.timing.callsites import Callee, call_sites, resolve
from kerneljudge.timing.sampler import CallArm, Clock

INPUTS, COMPILING, COPYING = "making inputs", "compiling", "copying"

_CALLED = {
    INPUTS: "rand randn randint randperm rand_like randn_like randint_like random random_ "
    "random_sample random_array normal normal_ standard_normal uniform uniform_ integers "
    "permutation bernoulli rvs default_rng RandomState make_tensor get_inputs "
    "arange linspace eye identity ones full fromfunction loadtxt",
    COMPILING: "compile jit njit load_inline RawKernel RawModule",
    COPYING: "copy copy_ copyto deepcopy clone contiguous ascontiguousarray asfortranarray "
    "astype to _to_copy cpu cuda float double half bfloat16 array asarray tensor as_tensor "
    "device_put device_get asnumpy tolist",
}
_ACTIVITY = {name: activity for activity, names in _CALLED.items() for name in names.split()}
# Compilers start deep inside a library: a module, and the prefix of its functions that do.
_COMPILERS = {
    "torch._dynamo.convert_frame": "_compile",
    "torch._inductor.compile_fx": "compile_fx",
    "torch.jit._script": "script",
    "torch.jit._trace": "trace",
    "torch.utils.cpp_extension": "_jit_compile",
    "triton.compiler.compiler": "compile",
    "triton.runtime.autotuner": "_bench",
    "numba.core.dispatcher": "compile",
    "jax._src.compiler": "compile",
    "jax._src.interpreters.partial_eval": "trace_to_jaxpr",
    "cupy.cuda.compiler": "_compile",
}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

# One side must spend this much more of its time on an activity, and twice the other's share.
UNFAIR_SHARE = 0.2
# Tracing slows Python code a hundredfold. What follows this many steps counts as real work.
_MAX_STEPS = 200_000
_PASSES, _PASS_SECONDS = 5, 0.05
_MANY_STEPS = 1000  # some of which an interruption is sure to hit
# What an instruction and a Python call take, at most when traced and typically when not. The
# unit is a trivial traced step, which follows the machine. Measured on CPython 3.11 to 3.14.
_TRACED, _UNTRACED = (4, 9), (0.07, 0.5)
_MOST_OVERHEAD = 2e-6
_LOOP = 10

_Label = tuple[str, str]  # an activity, and the call that does it


class _Step(NamedTuple):
    """One instruction of the user's code, a stretch of a library's, or a recognised call."""

    label: _Label | None
    line: tuple[CodeType, int] | None
    seconds: float
    calls: int  # of Python functions within it


@dataclass(frozen=True)
class Scope:
    """The share of a call's time, from 0 to 1, in each activity that was seen."""

    shares: dict[str, float] = field(default_factory=dict)
    calls: dict[str, str] = field(default_factory=dict)  # each activity's costliest call


def audit(
    call: Callable[[], object],
    *,
    prepare: Callable[[], object] = lambda: None,
    finish: Callable[[], object] = lambda: None,
    clock: Clock = time.perf_counter,
) -> Scope:
    """Profile a warmed-up callable, in at most five calls. `prepare` runs before each, unprofiled.

    `finish` waits for a device, so that its work is charged to the call that queued it.
    """
    tracer = _Tracer(finish, clock)
    traced = CallArm(lambda: tracer.run(call), prepare, finish, clock)
    steps: list[_Step] = []
    start = clock()
    for done in range(1, _PASSES + 1):
        traced(1)
        if not any(step.label for step in tracer.steps):
            return Scope()
        steps = _least(steps, tracer.steps)
        if clock() - start > _PASS_SECONDS and (done > 1 or len(steps) < _MANY_STEPS):
            break
    spent = _untraced_seconds(steps)
    total = sum(spent.values())
    shares: dict[str, float] = {}
    calls: dict[str, str] = {}
    for label, seconds in sorted(spent.items(), key=lambda item: -item[1]):
        if label and seconds:
            shares[label[0]] = min(1.0, shares.get(label[0], 0.0) + seconds / total)
            calls.setdefault(*label)
    return Scope(shares, calls)


def scope_warnings(sides: Mapping[str, Scope]) -> list[str]:
    """A sentence for each activity that weighs on one of the named sides and not on another."""
    warnings = []
    for activity in _CALLED:
        shares = {side: scope.shares.get(activity, 0.0) for side, scope in sides.items()}
        other = min(shares, key=shares.__getitem__, default="")
        for side, share in shares.items():
            if share - shares[other] >= UNFAIR_SHARE and share >= 2 * shares[other]:
                warnings.append(
                    f"{side} spends {share:.0%} of its timed region {activity} "
                    f"({sides[side].calls[activity]}), against {shares[other]:.0%} for {other}. "
                    "Unless that is the work to compare, move it out of the timed region."
                )
    return warnings


def _least(earlier: list[_Step], later: list[_Step]) -> list[_Step]:
    """Interruptions only add time, so of two like passes the least of each step is the truest."""
    if [step.label for step in earlier] != [step.label for step in later]:
        return later
    return [min(pair, key=lambda step: step.seconds) for pair in zip(earlier, later, strict=True)]


def _untraced_seconds(steps: list[_Step]) -> dict[_Label | None, float]:
    """What each label's steps would take without the tracer."""
    overhead = min(_MOST_OVERHEAD, sorted(step.seconds for step in steps)[len(steps) // 10])
    # A loop that draws one number at a time is all there to make inputs.
    draws = Counter((s.line, s.label) for s in steps if s.label and s.label[0] == INPUTS)
    loops = {line: label for (line, label), count in draws.items() if line and count >= _LOOP}
    spent: dict[_Label | None, float] = {}
    for label, line, seconds, calls in steps:
        measured = seconds - overhead * (_TRACED[0] + calls * _TRACED[1])
        if measured <= 0 and line:
            label = label or loops.get(line)
        least = overhead * (_UNTRACED[0] + calls * _UNTRACED[1])
        spent[label] = spent.get(label, 0.0) + max(measured, least)
    return spent


def _activity(callee: Callee) -> str | None:
    if callee.written == "float":  # Python's own, and no tensor's method
        return None
    if callee.package.startswith("triton.language"):  # a kernel's body, under the interpreter
        return None
    if "random" in callee.package.split("."):
        return INPUTS
    return next((_ACTIVITY[name] for name in sorted(callee.names) if name in _ACTIVITY), None)


def _is_library(code: CodeType) -> bool:
    file = code.co_filename
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) or f"-packages{os.sep}" in file


class _Tracer:
    """Cuts a call into steps. A recognised call lasts until the next event in its own frame."""

    def __init__(self, finish: Callable[[], object], clock: Clock) -> None:
        self.steps: list[_Step] = []
        self._finish, self._clock = finish, clock
        self._sites: dict[CodeType, dict[int, list[str]]] = {}
        self._within: FrameType | None = None  # the frame whose recognised call is running
        self._label: _Label | None = None
        self._line: tuple[CodeType, int] | None = None
        self._calls, self._since = 0, 0.0
        self._idle_wait = min(CallArm(finish, clock=clock)(1) for _ in range(3))

    def run(self, call: Callable[[], object]) -> None:
        self.steps, self._within, self._label, self._line = [], None, None, None
        previous = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this before it starts
        self._calls, self._since = 0, self._clock()
        sys.settrace(self._enter)
        try:
            call()
        finally:
            sys.settrace(previous)
        self._close(self._clock(), wait=True)

    def _enter(self, frame: FrameType, event: str, arg: object) -> Any:
        self._calls += 1
        if self._within:
            return None
        code, module = frame.f_code, frame.f_globals.get("__name__")
        compiles = module in _COMPILERS and code.co_name.startswith(_COMPILERS[module])
        if not compiles and _is_library(code):
            return None
        self._close(self._clock(), wait=compiles)
        frame.f_trace_lines = False
        if compiles:
            self._within, self._label = frame, (COMPILING, str(module))
        else:
            if code not in self._sites:
                self._sites[code] = call_sites(code)
            frame.f_trace = self._step  # Python 3.13 ignores the next line without it
            frame.f_trace_opcodes = True
        self._since = self._clock()
        return self._leave if compiles else self._step

    def _leave(self, frame: FrameType, event: str, arg: object) -> None:
        if event == "return":
            self._close(self._clock(), wait=True)
            self._since = self._clock()

    def _step(self, frame: FrameType, event: str, arg: object) -> None:
        now, label = self._clock(), None
        if event == "opcode" and (chain := self._sites[frame.f_code].get(frame.f_lasti)):
            callee = resolve(chain, frame)
            label = (activity, callee.written) if (activity := _activity(callee)) else None
        self._close(now, wait=bool(label or self._label))
        if len(self.steps) > _MAX_STEPS:
            sys.settrace(None)
        else:
            self._within, self._label = frame if label else None, label
            self._line = (frame.f_code, frame.f_lineno)
        self._since = self._clock()

    def _close(self, now: float, *, wait: bool) -> None:
        """End the running step. With `wait`, it is also charged the work left on the device."""
        seconds = now - self._since
        if wait:
            start = self._clock()
            self._finish()
            waited = self._clock() - start
            if waited > 2 * self._idle_wait + _MOST_OVERHEAD:
                seconds += waited - self._idle_wait
        self.steps.append(_Step(self._label, self._line, seconds, self._calls))
        self._within, self._label, self._line, self._calls = None, None, None, 0
