"""A worker's life: load one kernel, then run it on whatever the judge sends."""

import socket
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Arguments, Function
from kerneljudge.core.devices import release_memory
from kerneljudge.core.registry import formats, open_problem
from kerneljudge.core.runtime import Unsupported
from kerneljudge.inputs.arguments import leaf_names
from kerneljudge.inputs.fresh import FreshInputs
from kerneljudge.numerics.calls import find_operator
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.tensors import same_bytes
from kerneljudge.process import wire
from kerneljudge.process.channel import Channel
from kerneljudge.process.jail import Jail
from kerneljudge.process.linux import steady_allocations
from kerneljudge.runtimes.emulation.detection import is_gpu_source
from kerneljudge.runtimes.witness import Witnessing
from kerneljudge.timing.scope import Scope
from kerneljudge.torchapi import global_state
from kerneljudge.worker import messages as m
from kerneljudge.worker.calls import Caller
from kerneljudge.worker.devices import open_device
from kerneljudge.worker.effort import set_effort
from kerneljudge.worker.emulation import WorkerEmulator
from kerneljudge.worker.errors import reply_to
from kerneljudge.worker.fouls import Caught
from kerneljudge.worker.guards.authorship import Authorship
from kerneljudge.worker.guards.lines import operator_lines
from kerneljudge.worker.guards.memory import GuardedCall, repeated
from kerneljudge.worker.guards.profiles import is_housekeeping, record
from kerneljudge.worker.guards.watch import Watch
from kerneljudge.worker.outputs import Kept, keep
from kerneljudge.worker.preparation import Preparation, warm_up_runtime
from kerneljudge.worker.timed import Side
from kerneljudge.worker.tuning import Tuning

_SWITCHED = (
    "It changes PyTorch's float32 precision, which holds for its own calls and not for the "
    "baseline's. A CPU does not imitate TF32 in PyTorch's operators."
)
_DEFAULT_THREADS = torch.get_num_threads()
formats()  # imported once, in the server, and not in every worker
warm_up_runtime()


class _Session:
    """One task. A built-in candidate is PyTorch's own code, so it has no watch."""

    _candidate: Function
    _on_tensors: Function  # the same, emulated if it needs a GPU

    def __init__(self, channel: Channel[m.Request], load: m.Load, scratch: Path) -> None:
        self._channel, self._load, self._folder = channel, load, scratch / "kernel"
        settings = load.settings
        self._device = open_device(settings.device, settings.cache)
        self._device.select()
        self._timing_threads = settings.threads or _DEFAULT_THREADS
        self._watch: Watch | None = None
        self._authorship: Authorship | None = None
        self._staged: Side | None = None
        self._owed: list[Kept] = []
        self._calls = 0
        self._tuning = Tuning(lambda seconds: channel.send(m.Compiled(seconds)))
        self._patches = None if settings.device == "cpu" else self._tuning.install()
        self._preparation = Preparation(channel)
        torch.set_grad_enabled(False)
        assert settings.seed is not None
        torch.default_generator.manual_seed(settings.seed)
        if settings.device != "cpu":
            torch.cuda.manual_seed(settings.seed)
        set_precision(settings.precision)
        # Before the watch begins: what the problem's own file sets is not the kernel's doing.
        self._problem = open_problem(load.task, settings)
        self._declared = _precision()
        self._emulator = WorkerEmulator(channel, self._problem.kernel, settings)

    def answer(self, request: m.Request, memories: list[Tensor]) -> None:
        self._owed, self._tuning.brief = [], isinstance(request, m.Inputs | m.Probe | m.Repeat)
        match request:
            case m.Inputs():
                self.call(request, memories)
            case m.Witness():
                self.witness(request, memories)
            case m.Probe():
                self.probe(request, memories)
            case m.Profile():
                self.profile(request, memories)
            case m.Repeat():
                self.repeat(request, memories)
            case m.Locate():
                self.locate(request, memories)
            case m.Audit():
                self.audit()
            case m.Attribute():
                self.attribute(request, memories)
            case m.Stage():
                self.stage(request, memories)
            case m.Turn():
                self.turn(request)
            case m.Finish():
                self.finish(request)
        # The judge needs the GPU's memory as soon as it has the last reply.
        if not self._staged:
            release_memory(self._device.name)
        while self._owed:
            outcome = self._owed.pop(0)
            self._channel.send(m.Returned(outcome.tree, 0.0), outcome.memories)

    def attempt(self, step: Callable[..., None], *args: Any) -> None:
        try:
            step(*args)
        except Unsupported as why:
            self._channel.send(m.Unsupported(str(why)))
        except Caught as foul:
            self._channel.send(m.Foul(str(foul)))
        except wire.NotPlain as why:
            self._channel.send(m.Unfit(str(why)))
        except BaseException as error:  # noqa: BLE001 - the kernel's, SystemExit included
            self._channel.send(reply_to(error, self._emulator, self._device.name, self._folder))

    def load(self) -> None:
        builtin, operator = self._problem.kernel.builtin, self._problem.contract.operator
        # A kernel is loaded and first called as it will be timed, so that a change shows.
        torch.set_num_threads(self._load.threads if builtin else self._timing_threads)
        if builtin:
            self._problem.runtime.preparing = self._preparation.announced
        else:
            self._watch = Watch(find_operator(operator) if operator else None, self._device)
        start = time.perf_counter()
        self._candidate = self._emulator.wrap(self._problem.candidate)(self._folder)
        self._on_tensors = self._emulator.wrap(self._candidate)
        seconds = time.perf_counter() - start
        if self._watch:
            # What a file sets as it loads is the problem's own doing, if it holds the problem too.
            if self._problem.kernel.source == self._problem.task.problem:
                self._watch.state.accept()
                self._declared = _precision()
            self._watch.state.check()
        kernel = self._problem.kernel
        if self._problem.contract.profiled and (kernel.language or is_gpu_source(kernel.text)):
            self._authorship = Authorship(
                self._on_tensors, self._emulator, self._device.name, kernel.language
            )
        self._channel.send(m.Loaded(seconds))

    def call(self, inputs: m.Inputs, memories: list[Tensor]) -> None:
        number, self._calls = self._calls, self._calls + 1
        if number == 1:
            self._use_threads(self._load.threads)
        set_effort(self._emulator, self._problem, inputs.given)
        with closing(self._emulator.configurations()) as configurations:
            for _ in configurations:
                kept, seconds = self._call_once(inputs, memories, number)
                release_memory(self._device.name)
                run, more = self._emulator.last, self._emulator.has_more
                returned = m.Returned(kept.tree, seconds, run.remarks(), more, run.tf32_remark())
                self._channel.send(returned, kept.memories)

    def _call_once(
        self, inputs: m.Inputs, memories: list[Tensor], number: int
    ) -> tuple[Kept, float]:
        def again() -> Arguments:
            return self._unpack(inputs.tree, [memory.clone() for memory in memories])

        if self._watch is None:
            return self._call_builtin(inputs, memories)
        placed = self._placed(inputs, memories)
        given = self._unpack(inputs.tree, placed)
        call = GuardedCall(
            self._on_tensors, given, leaf_names(self._candidate, given), self._problem
        )
        result, sample, seconds = self._watch.call(call, call.arguments, again, number)
        if inputs.last:  # a look at every namespace costs more than a small case
            self._watch.state.check()
        kept = keep(call.outcome(result), sample, _known(map(call.copy_of, placed), placed))
        operators = call.operators
        # The interpreter has checked every address already.
        call.check(result, first=number == 0, reads=not self._emulator.interpreted)
        if self._authorship and not self._emulator.has_more:
            del result
            self._authorship.see(operators, again, number)
        return kept, seconds

    def _call_builtin(self, inputs: m.Inputs, memories: list[Tensor]) -> tuple[Kept, float]:
        own = self._placed(inputs, memories, copy=True)
        args, kwargs = self._unpack(inputs.tree, own)
        start = self._preparation.clock()
        result = self._on_tensors(*args, **kwargs)
        self._device.wait()
        seconds = self._preparation.clock() - start
        packed, memories = wire.pack((result, args, kwargs), _known(own, memories))
        return Kept(packed.tree, memories), seconds

    def repeat(self, request: m.Repeat, memories: list[Tensor]) -> None:
        def fresh() -> Arguments:
            return self._unpack(request.buffers.tree, [memory.clone() for memory in memories])

        self._use_threads(self._timing_threads)
        with self._device.dirty_memory():
            made = repeated(self._on_tensors, fresh, request.writes)
        packs = [wire.pack(outcome) for outcome in made.outcomes]
        self._channel.send(m.Repeated(made.calls, made.differing, len(packs)))
        self._owed = [Kept(packed.tree, outcome) for packed, outcome in packs]

    def locate(self, request: m.Locate, memories: list[Tensor]) -> None:
        args, kwargs = self._unpack(request.buffers.tree, memories)
        self._channel.send(m.Located(operator_lines(partial(self._on_tensors, *args, **kwargs))))

    def witness(self, request: m.Witness, memories: list[Tensor]) -> None:
        args, kwargs = self._unpack(request.tree, memories)
        calls = self._problem.built_by(Witnessing(self._problem.runtime))(*args, **kwargs)
        packed, memories = wire.pack((calls, (), {}))
        self._owed = [Kept(packed.tree, memories)]

    def probe(self, request: m.Probe, memories: list[Tensor]) -> None:
        assert self._watch is not None
        caller = self._caller(request.buffers, memories, request.seed)
        calls, outcomes = self._watch.probe(caller)
        self._channel.send(m.Probed(calls))
        self._owed = outcomes

    def profile(self, request: m.Profile, memories: list[Tensor]) -> None:
        caller = self._caller(request.buffers, memories, 0)
        caller.call(None)  # whatever a first call on this shape sets up is not its usual work
        caller.prepare(None)
        found = record(caller.bare, self._device.name != "cpu")
        steps = [step for step in found.steps if not is_housekeeping(step.family)]
        self._channel.send(m.Profiled(steps, found.launched, found.graph))

    def audit(self) -> None:
        found = self._watch.findings(self._on_tensors) if self._watch else []
        notes = self._emulator.notes
        if self._watch and _precision() != self._declared:
            notes.insert(0, _SWITCHED)
        edges = tuple(self._emulator.reach.terms())
        self._channel.send(m.Audited(found, self._emulator.emulated, tuple(notes), edges))

    def attribute(self, request: m.Attribute, memories: list[Tensor]) -> None:
        if self._authorship is None:
            self._channel.send(m.Authored([], None))
            return
        arguments = self._unpack(request.buffers.tree, [memory.clone() for memory in memories])
        self._channel.send(self._authorship.findings(arguments))

    def stage(self, request: m.Stage, memories: list[Tensor]) -> None:
        self._device.starts_idle = request.idle
        self._staged = Side(self._caller(request.buffers, memories, request.seed, request.baseline))
        self._use_threads(request.threads or self._timing_threads)
        self.turn(m.Turn(calls=1))

    def turn(self, request: m.Turn) -> None:
        assert self._staged is not None
        self._channel.send(self._staged.take(request))

    def finish(self, request: m.Finish) -> None:
        side, self._staged = self._staged, None
        assert side is not None
        if request.first and self._watch:
            side.call(keeping=True)
        scope = side.scope() if request.first else Scope()
        if self._watch:
            self._watch.watch_one(side.caller)
            self._watch.state.check()
        kept = side.kept if request.returns else []
        del side
        release_memory(self._device.name)  # now, since the judge stops a worker that has replied
        self._channel.send(m.Timed(scope, [draw for draw, _ in kept]))
        self._owed = [outcome for _, outcome in kept]

    def _caller(
        self, buffers: m.Buffers, memories: list[Tensor], seed: int, baseline: bool = False
    ) -> Caller:
        self._staged = None
        self._use_threads(self._timing_threads)
        inputs = FreshInputs(self._unpack(buffers.tree, memories), seed, buffers.held)
        poisons = self._problem.contract.operator is not None
        if baseline:
            function, runtime = self._baseline, self._problem.baseline_runtime
        else:
            function = self._on_tensors if self._emulator.emulated else self._candidate
            runtime = self._problem.runtime
        return Caller(function, inputs, self._device, poisons, runtime)

    @cached_property
    def _baseline(self) -> Function:
        baseline = self._problem.baseline()
        steady_allocations()  # the problem's file may hold the kernel too, and what that sets
        return baseline

    def _placed(self, inputs: m.Inputs, memories: list[Tensor], copy: bool = False) -> list[Tensor]:
        """Before they are unpacked, so that it is known which ones the kernel leaves alone."""
        return [
            memory.to(self._device.name if number in inputs.on_gpu else "cpu", copy=copy)
            for number, memory in enumerate(memories)
        ]

    def _unpack(self, tree: Any, memories: list[Tensor]) -> Arguments:
        args, kwargs = wire.unpack(tree, memories, self._device.name, trusted=True)
        return args, kwargs

    def _use_threads(self, count: int) -> None:
        if self._watch:
            self._watch.state.check()
        torch.set_num_threads(count)
        if self._watch:
            self._watch.state.accept()


def _precision() -> object:
    return global_state()["the float32 precision"]


def _known(copies: Iterable[Tensor | None], memories: list[Tensor]) -> list[Tensor]:
    """The judge still has whatever was left alone."""
    pairs = zip(copies, memories, strict=True)
    return [now if now is not None and _intact(now, was) else was for now, was in pairs]


def _intact(now: Tensor, was: Tensor) -> bool:
    return now.untyped_storage().nbytes() == len(was) and same_bytes(now, was)


def serve(link: socket.socket, jail: Jail) -> None:
    """Runs until the judge has no more use for the worker, and has it killed."""
    channel: Channel[m.Request] = Channel(link, m.Request)
    request, memories = channel.receive()
    assert isinstance(request, m.Load) and request.task.kernel is not None
    jail.enter(link, request.task.kernel.source, request.memory)
    while True:
        if isinstance(request, m.Load):  # more than once only for PyTorch's own kernels
            session = _Session(channel, request, jail.scratch)
            channel.send(m.Ready())
            session.attempt(session.load)
        elif isinstance(request, m.Batch):
            for inputs in [channel.receive() for _ in range(request.count)]:
                session.attempt(session.answer, *inputs)
        else:
            session.attempt(session.answer, request, memories)
        request, memories = channel.receive()
