"""The scope audit: does one side's timed region hold work that the other side's does not?

`audit` makes calls of its own, so run it after the timings. Making inputs and copying count
only where the user's code asks for them: what an installed library does inside is its own cost.
"""

import math
import os
import sys
import sysconfig
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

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
# A conversion that returns its argument takes about this long under the tracer.
_SHORTEST_SPAN = 3e-6
# Tracing slows Python code a hundredfold. What follows this many steps counts as real work.
_MAX_EVENTS = 100_000
_PASSES, _PASS_SECONDS = 5, 0.05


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
    """Profile a warmed-up callable, in at most ten calls. `prepare` runs before each, unprofiled.

    `finish` waits for a device, so that its work is charged to the call that queued it.
    """
    tracer = _Tracer(finish, clock)
    plain = CallArm(call, prepare, finish, clock)
    traced = CallArm(lambda: tracer.run(call), prepare, finish, clock)
    total, start = math.inf, clock()
    least: dict[tuple[str, str], float] = {}
    for _ in range(_PASSES):
        traced(1)
        # Interruptions only add time, so the least of each is the truest.
        least = {
            key: min(seconds, least.get(key, seconds))
            for key, seconds in tracer.spent.items()
            if key in least or not least
        }
        if not least:
            return Scope()
        total = min(total, plain(1))
        if clock() - start > _PASS_SECONDS:
            break
    total = max(total, sum(least.values()))
    shares: dict[str, float] = {}
    calls: dict[str, str] = {}
    for (activity, name), seconds in sorted(least.items(), key=lambda item: -item[1]):
        shares[activity] = shares.get(activity, 0.0) + seconds / total
        calls.setdefault(activity, name)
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


def _activity(callee: Callee) -> str | None:
    if callee.package.startswith("triton.language"):  # a kernel's body, under the interpreter
        return None
    if "random" in callee.package.split("."):
        return INPUTS
    return next((_ACTIVITY[name] for name in sorted(callee.names) if name in _ACTIVITY), None)


def _is_library(code: CodeType) -> bool:
    file = code.co_filename
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) or f"-packages{os.sep}" in file


class _Tracer:
    """Times each recognised call, from its instruction to the next event in the same frame."""

    def __init__(self, finish: Callable[[], object], clock: Clock) -> None:
        self.spent: dict[tuple[str, str], float] = {}
        self._finish, self._clock = finish, clock
        self._sites: dict[CodeType, dict[int, list[str]]] = {}
        self._open: tuple[FrameType, tuple[str, str], float] | None = None
        self._events = 0

    def run(self, call: Callable[[], object]) -> None:
        self.spent, self._open, self._events = {}, None, 0
        previous = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this before it starts
        sys.settrace(self._enter)
        try:
            call()
        finally:
            sys.settrace(previous)

    def _enter(self, frame: FrameType, event: str, arg: object) -> Any:
        if self._open:
            return None
        self._count()
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if module in _COMPILERS and code.co_name.startswith(_COMPILERS[module]):
            frame.f_trace_lines = False
            self._begin(frame, COMPILING, module)
            return self._leave
        if _is_library(code):
            return None
        if code not in self._sites:
            self._sites[code] = call_sites(code)
        frame.f_trace = self._step  # Python 3.13 ignores the next line without it
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return self._step

    def _leave(self, frame: FrameType, event: str, arg: object) -> None:
        if event == "return":
            self._end(frame)

    def _step(self, frame: FrameType, event: str, arg: object) -> None:
        self._end(frame)
        self._count()
        if event == "opcode" and (chain := self._sites[frame.f_code].get(frame.f_lasti)):
            callee = resolve(chain, frame)
            if activity := _activity(callee):
                self._begin(frame, activity, callee.written)

    def _count(self) -> None:
        self._events += 1
        if self._events > _MAX_EVENTS:
            sys.settrace(None)

    def _begin(self, frame: FrameType, activity: str, name: str) -> None:
        self._finish()
        self._open = (frame, (activity, name), self._clock())

    def _end(self, frame: FrameType) -> None:
        if self._open and self._open[0] is frame:
            self._finish()
            now, (_, key, start) = self._clock(), self._open
            if now - start >= _SHORTEST_SPAN:
                self.spent[key] = self.spent.get(key, 0.0) + now - start
            self._open = None
