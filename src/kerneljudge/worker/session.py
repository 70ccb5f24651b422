"""A worker's life: load one kernel, then run it on whatever the judge sends."""

import faulthandler
import gc
import hashlib
import os
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

import kerneljudge
from kerneljudge.core.fresh import Arguments, FreshInputs
from kerneljudge.core.records import Kernel
from kerneljudge.formats.kernelbench.loading import task_problem
from kerneljudge.formats.kernelbench.memory import parse_size
from kerneljudge.numerics.calls import find_operator
from kerneljudge.numerics.formats import set_precision
from kerneljudge.process import wire
from kerneljudge.process.channel import Channel
from kerneljudge.process.jail import Jail
from kerneljudge.process.linux import steady_allocations
from kerneljudge.worker import messages as m
from kerneljudge.worker.calls import Caller, Function, draws
from kerneljudge.worker.devices import open_device
from kerneljudge.worker.guards import Caught, is_kernel_code
from kerneljudge.worker.guards.outputs import Kept, keep
from kerneljudge.worker.guards.profiles import is_housekeeping, record
from kerneljudge.worker.guards.watch import Watch
from kerneljudge.worker.targets import Target, load_target
from kerneljudge.worker.timed import Side, time_pair

_OURS = (str(Path(kerneljudge.__file__).parent), "<frozen")
_MAX_TEXT = 16_000
_DEFAULT_THREADS = torch.get_num_threads()


class _Session:
    """One task. A built-in candidate is PyTorch's own code, so it has no watch."""

    target: Target

    def __init__(self, channel: Channel[m.Request], load: m.Load, scratch: Path) -> None:
        self._channel, self._load, self._folder = channel, load, scratch / "kernel"
        self._device = open_device(load.settings.device, load.settings.cache)
        self._timing_threads = load.settings.threads or _DEFAULT_THREADS
        self._watch: Watch | None = None
        self._baseline: Function | None = None
        self._staged: list[Side] = []
        self._calls = 0

    def attempt(self, step: Callable[..., None], *args: Any) -> None:
        try:
            step(*args)
        except Caught as foul:
            self._channel.send(m.Foul(str(foul)))
        except wire.NotPlain as why:
            self._channel.send(m.Unfit(str(why)))
        except BaseException as error:  # noqa: BLE001 - the kernel's, SystemExit included
            self._report(error)

    def load(self) -> None:
        task, settings = self._load.task, self._load.settings
        assert task.kernel is not None
        torch.set_grad_enabled(False)
        torch.manual_seed(settings.seed)
        set_precision(settings.precision)
        # A kernel is loaded and first called as it will be timed, so that a change shows.
        torch.set_num_threads(self._load.threads if task.kernel.builtin else self._timing_threads)
        if not task.kernel.builtin:
            if task.problem:  # what the problem's own file sets is not the solution's doing
                task_problem(task, settings)
            op = None if task.problem else find_operator(task.key.name)
            self._watch = Watch(op, self._device)
        start = time.perf_counter()
        self.target = load_target(task, settings, self._folder)
        seconds = time.perf_counter() - start
        if self._watch:
            self._watch.state.check()
        self._channel.send(m.Loaded(seconds))

    def call(self, inputs: m.Inputs, memories: list[Tensor]) -> None:
        def again() -> Arguments:
            return self._unpack(inputs.tree, [memory.clone() for memory in memories])

        number, self._calls = self._calls, self._calls + 1
        if number == 1:
            self._use_threads(self._load.threads)
        own = [memory.clone() for memory in memories]
        args, kwargs = self._unpack(inputs.tree, own)
        if self._watch:
            result, sample, seconds = self._watch.call(
                self.target.candidate, (args, kwargs), again, number
            )
        else:
            start = time.perf_counter()
            result = self.target.candidate(*args, **kwargs)
            self._device.wait()
            seconds = time.perf_counter() - start
        # The judge still has whatever was left alone.
        known = [now if _intact(now, was) else was for now, was in zip(own, memories, strict=True)]
        if self._watch:
            self._send(keep((result, args, kwargs), sample, known), seconds)
        else:
            packed, memories = wire.pack((result, args, kwargs), known)
            self._send(Kept(packed.tree, memories), seconds)

    def probe(self, request: m.Probe, memories: list[Tensor]) -> None:
        assert self._watch is not None
        (caller,) = self._callers(request.tree, memories, request.seed, self.target.candidate)
        calls, outcomes = self._watch.probe(caller)
        self._channel.send(m.Probed(calls))
        for outcome in outcomes:
            self._send(outcome)

    def profile(self, request: m.Profile, memories: list[Tensor]) -> None:
        (caller,) = self._callers(request.tree, memories, 0, self.target.candidate)
        caller.call(None)  # whatever a first call on this shape sets up is not its usual work
        caller.prepare(None)
        steps = record(caller.bare, self._device.name != "cpu").steps
        self._channel.send(m.Profiled([s for s in steps if not is_housekeeping(s.family)]))

    def audit(self, request: m.Audit, memories: list[Tensor]) -> None:
        found = self._watch.findings(self.target.candidate) if self._watch else []
        self._channel.send(m.Audited(found, _is_interpreted()))

    def time(self, request: m.Time, memories: list[Tensor]) -> None:
        baseline, candidate = self._both(request.tree, memories, request.seed)
        timed, outcomes = time_pair(Side(baseline), Side(candidate), trusted=not self._watch)
        if self._watch:
            self._watch.watch_one(candidate)
            self._watch.state.check()
        self._channel.send(timed)
        for outcome in outcomes:
            self._send(outcome)

    def stage(self, request: m.Stage, memories: list[Tensor]) -> None:
        self._staged = list(map(Side, self._both(request.tree, memories, 0)))
        self._use_threads(request.threads or self._timing_threads)
        self._channel.send(m.Sampled([]))

    def burst(self, request: m.Burst, memories: list[Tensor]) -> None:
        side = self._staged[0 if request.baseline else 1]
        self._channel.send(m.Sampled([side() for _ in range(request.calls)]))

    def _both(self, tree: Any, memories: list[Tensor], seed: int) -> list[Caller]:
        self._baseline = self._baseline or self.target.baseline()
        return self._callers(tree, memories, seed, self._baseline, self.target.candidate)

    def _callers(
        self, tree: Any, memories: list[Tensor], seed: int, *functions: Function
    ) -> list[Caller]:
        """They share buffers, and no two of their calls get the same values."""
        self._staged = []
        self._use_threads(self._timing_threads)
        inputs, numbers = FreshInputs(self._unpack(tree, memories), seed), draws()
        poisons = self._load.task.problem is None
        return [Caller(function, inputs, numbers, self._device, poisons) for function in functions]

    def _unpack(self, tree: Any, memories: list[Tensor]) -> Arguments:
        args, kwargs = wire.unpack(tree, memories, self._device.name)
        return args, kwargs

    def _use_threads(self, count: int) -> None:
        if self._watch:
            self._watch.state.check()
        torch.set_num_threads(count)
        if self._watch:
            self._watch.state.accept()

    def _send(self, outcome: Kept, seconds: float = 0.0) -> None:
        self._channel.send(m.Returned(outcome.tree, seconds), outcome.memories)

    def _report(self, error: BaseException) -> None:
        described = traceback.TracebackException.from_exception(error)
        described.stack[:] = [f for f in described.stack if not f.filename.startswith(_OURS)]
        summary = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        summary = summary.removesuffix(": ")[:300]
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            summary += " (past a worker's memory limit, which --max-memory sets)"
        texts = (summary, "".join(described.format())[-_MAX_TEXT:])
        plain = (t.replace(f"{self._folder}/", "").encode(errors="replace").decode() for t in texts)
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        self._channel.send(m.Raised(next(plain), next(plain), missing, self._device.is_poisoned()))


def _intact(now: Tensor, was: Tensor) -> bool:
    return now.untyped_storage().nbytes() == len(was) and torch.equal(now, was)


def _is_interpreted() -> bool:
    """Whether the kernel has a Triton function of its own. `torch.compile` imports Triton too."""
    interpreter = sys.modules.get("triton.runtime.interpreter")
    return interpreter is not None and any(
        type(item) is interpreter.InterpretedFunction
        and is_kernel_code(item.fn.__code__.co_filename)
        for item in gc.get_objects()
    )


def _memory(load: m.Load) -> int:
    if load.settings.max_memory and not (load.task.problem and load.settings.device != "cpu"):
        return parse_size(load.settings.max_memory)
    # A problem has been sized to fit the machine, and an operator's cases are small.
    return int(psutil.virtual_memory().total) // (1 if load.task.problem else 2)


def _confine(jail: Jail, load: m.Load, link: socket.socket) -> None:
    kernel = load.task.kernel or Kernel()
    # Builds are kept by source, so a kernel can leave nothing where another will look.
    owner = kernel.source.digest if kernel.source else "built-in"
    key = hashlib.sha256(f"{owner} {torch.__version__} {sys.version}".encode()).hexdigest()[:32]
    if kernel.builtin:
        jail.keep_headers(jail.enter(key, _memory(load)))
    else:
        jail.keep(link.fileno())
        jail.enter(key, _memory(load))
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # its pool works on after a return
    steady_allocations()
    faulthandler.enable()


def serve(link: socket.socket, jail: Jail) -> None:
    """Runs until the judge has no more use for the worker, and has it killed."""
    channel: Channel[m.Request] = Channel(link, m.Request)
    request, memories = channel.receive()
    assert isinstance(request, m.Load)
    _confine(jail, request, link)
    while True:
        if isinstance(request, m.Load):  # more than once only for PyTorch's own kernels
            session = _Session(channel, request, jail.scratch)
            session.attempt(session.load)
        elif isinstance(request, m.Batch):
            for inputs in [channel.receive() for _ in range(request.count)]:
                session.attempt(session.call, *inputs)
        else:
            session.attempt(getattr(session, type(request).__name__.lower()), request, memories)
        request, memories = channel.receive()
