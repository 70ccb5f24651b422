"""The judge's requests to one worker, and the replies that it takes from it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from torch import Tensor

from kerneljudge.core.case import Case
from kerneljudge.core.devices import release_memory
from kerneljudge.core.records import Verdict
from kerneljudge.errors import JudgeError
from kerneljudge.judge.gpu_replies import Refunds, end_if_fatal
from kerneljudge.judge.runner import Answer, Reply
from kerneljudge.numerics.calls import Outcome
from kerneljudge.process import wire
from kerneljudge.process.channel import Garbled, Message
from kerneljudge.process.child import OUTPUT_KEPT, Allowance, Child, Ended
from kerneljudge.process.server import Server
from kerneljudge.worker import messages as m
from kerneljudge.worker.guards.repeats import LONGEST_SECONDS

Wanted = TypeVar("Wanted")
_STARTING_SECONDS = 600  # to open the device and the problem, which is not the kernel's time
# The interpreter's allowance in one task. It limits its own work to far less.
_INTERPRETER_TIMEOUTS, _LEAST_INTERPRETER_SECONDS = 12, 180
_MOST_CONFIGURATIONS = 4096
_PLACED_BYTES = 512 << 20  # a larger answer waits on the host, and is on the GPU only while in use
_PREPARING_SECONDS = 1800  # for one export


class Worker:
    """The runner of a kernel that is not trusted, in a process of its own."""

    most_cases = 256

    def __init__(self, server: Server, device: str, timeout: float) -> None:
        self._device, self._allowance = device, Allowance(timeout)
        self._child: Child[m.Reply] = Child(server.fork(), m.Reply, self._allowance)
        self._builtin = False
        self._refunds = Refunds(self._allowance)
        self.sent: list[str] = []  # the ids of the cases that it has been given
        self.sound = True  # it owes no reply, and has never ended a task
        self.interpreted = False
        self._interpreter_seconds = max(_INTERPRETER_TIMEOUTS * timeout, _LEAST_INTERPRETER_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._child.end()
        self.close()

    def close(self) -> None:
        self._child.close()

    def pause(self) -> None:
        self._child.pause()

    @property
    def lost_server(self) -> bool:
        return self._child.lost_server

    @property
    def is_short_of_time(self) -> bool:
        return self._allowance.left < self._allowance.seconds / 2

    def load(self, request: m.Load) -> m.Loaded | m.Raised:
        self._child.forget_output()
        self._builtin = bool(request.task.kernel and request.task.kernel.builtin)
        self.sent, self._allowance.left = [], _STARTING_SECONDS
        try:
            with self._watched():
                self._child.send(request)
                self._receive(m.Ready)
        except Ended as ended:
            why = (ended.traceback or ended.reason).splitlines()[-1]
            raise JudgeError(f"a worker could not start: {why}") from None
        self._allowance.renew()
        with self._watched():
            loaded, _ = self._receive(m.Loaded, m.Raised, m.Unfit, m.Unrunnable)
        _end_if_stopped(loaded)
        return loaded  # type: ignore[no-any-return]

    def call(self, cases: Sequence[Case]) -> Iterator[Reply]:
        """Send the cases at once. The worker then runs ahead of the judge."""
        packs = [wire.pack(case.arguments) for case in cases]
        self.sent += [case.id for case in cases]
        self._make_way([memory for _, memories in packs for memory in memories])
        with self._watched():
            self._child.send(m.Batch(len(packs)), flush=False)
            for number, (case, (packed, memories)) in enumerate(zip(cases, packs, strict=True), 1):
                on_gpu = tuple(n for n, memory in enumerate(memories) if not memory.is_cpu)
                last = number == len(packs)
                inputs = m.Inputs(packed.tree, on_gpu, case.role == "given", last)
                self._child.send(inputs, memories, flush=last)
        return (self.answer(memories) for _, memories in packs)

    def repeat(self, case: Case, writes: bool) -> tuple[m.Repeated, list[Reply]]:
        request = partial(m.Repeat, writes=writes)
        made = self.ask_about(case, request, m.Repeated, longer=LONGEST_SECONDS)
        return made, [self.answer() for _ in range(made.outcomes)]

    def ask(
        self,
        request: Message,
        kind: type[Wanted],
        memories: Sequence[Tensor] = (),
        longer: float = 0.0,
    ) -> Wanted:
        """Any other reply ends the task. The request has a time-out of its own.

        `longer` is the seconds that it keeps the worker busy by design, however quick the kernel.
        """
        left = self._allowance.left
        self._allowance.renew()
        self._make_way(memories)
        with self._watched():
            self._child.send(request, memories)
        reply = self.wait_for(kind, self._allowance.left + longer)
        self._allowance.left = left
        return reply

    def wait_for(self, kind: type[Wanted], seconds: float) -> Wanted:
        """The next reply to a request, which may take so long. Any other ends the task."""
        self._allowance.left = seconds
        with self._watched():
            reply, _ = self._receive(kind, m.Raised, m.Unfit, m.Unrunnable)
        self._allowance.renew()
        if isinstance(reply, m.Raised):
            raise Ended(Verdict.ERROR, reply.summary, reply.traceback)
        _end_if_stopped(reply)
        return reply  # type: ignore[no-any-return]

    def ask_about(
        self,
        case: Case,
        request: Callable[[m.Buffers], Message],
        kind: type[Wanted],
        longer: float = 0.0,
    ) -> Wanted:
        packed, memories = wire.pack(case.arguments)
        return self.ask(request(m.Buffers(packed.tree, case.held)), kind, memories, longer)

    def answer_to(self, case: Case, request: Callable[[Any], Message]) -> Reply:
        packed, memories = wire.pack(case.arguments)
        self._allowance.renew()
        with self._watched():
            self._child.send(request(packed.tree), memories)
        return self.answer()

    def answer(self, known: Sequence[Tensor] = ()) -> Reply:
        answers: list[Answer] = []
        with self._watched():
            while len(answers) < _MOST_CONFIGURATIONS:
                reply, memories = self._receive(m.Returned, m.Raised, m.Unfit, m.Unrunnable)
                if not isinstance(reply, m.Returned):
                    return reply  # type: ignore[no-any-return]
                unpack = partial(_outcome, reply.tree, [*known, *memories])
                waits = self._device != "cpu" and sum(map(len, memories)) > _PLACED_BYTES
                outcome = unpack("cpu" if waits else self._device)  # a malformed one is a foul now
                received = partial(unpack, self._device) if waits else outcome
                remarks, tf32 = reply.remarks[:OUTPUT_KEPT], reply.tf32_remark[:OUTPUT_KEPT]
                answers.append(Answer(received, reply.seconds, remarks, tf32_remark=tf32))
                if not reply.more:
                    return replace(answers[0], others=tuple(answers[1:]))
            raise Garbled("too many results")

    def _make_way(self, memories: Sequence[Tensor]) -> None:
        if memories and self._device != "cpu":
            release_memory(self._device)
            self._refunds.transferred(memories)

    def _after_launch(self) -> tuple[Any, list[Tensor]]:
        """The interpreter's time has an allowance of its own, and its end is no `timeout`."""
        self.interpreted = True
        left, self._allowance.left = self._allowance.left, self._interpreter_seconds
        try:
            return self._child.receive()
        except Ended as ended:
            if ended.verdict != Verdict.TIMEOUT:
                raise
            raise Ended(Verdict.UNTESTED, "it needs a GPU: the interpreter is too slow") from None
        finally:
            self._interpreter_seconds, self._allowance.left = self._allowance.left, left

    def _prepared(self) -> tuple[Any, list[Tensor]]:
        """The next message after a built-in's one-off work, which has an allowance of its own."""
        reply, memories = self._child.receive()
        while self._builtin and isinstance(reply, m.Preparing):
            left, self._allowance.left = self._allowance.left, _PREPARING_SECONDS
            try:
                while self._child.receive()[0] != m.Preparing(begun=False):
                    pass
            except Ended as ended:
                if ended.verdict != Verdict.TIMEOUT:
                    raise
                raise Ended(Verdict.UNTESTED, "its export did not finish") from None
            self._allowance.left = left
            reply, memories = self._child.receive()
        return reply, memories

    def _receive(self, *kinds: type[Any]) -> tuple[Any, list[Tensor]]:
        reply, memories = self._prepared()
        if self._builtin and isinstance(reply, m.Unsupported):  # a kernel may leave out no case
            if m.Returned not in kinds:
                raise Ended(Verdict.UNTESTED, reply.reason)
            return reply, memories
        while isinstance(reply, m.Interpreting) and self._device == "cpu":
            reply, memories = self._after_launch() if reply.begun else self._child.receive()
        while isinstance(reply, m.Compiled) and self._device != "cpu":
            self._refunds.compiled(reply.seconds)
            reply, memories = self._child.receive()
        if self._device != "cpu":
            self._refunds.transferred(memories)
        if isinstance(reply, m.Unrunnable) and not self.interpreted:
            reply.too_large = False  # only the interpreter may leave a case out
        if isinstance(reply, m.Foul):
            raise Ended(Verdict.FOUL, reply.reason[:OUTPUT_KEPT])
        if isinstance(reply, m.Endless):
            raise Ended(Verdict.TIMEOUT, reply.reason[:OUTPUT_KEPT])
        if isinstance(reply, m.Raised):
            end_if_fatal(reply, self._device, self._child.end)
        if not isinstance(reply, kinds):
            raise Garbled(f"{type(reply).__name__} out of turn")
        return reply, memories

    @contextmanager
    def _watched(self) -> Iterator[None]:
        sound, self.sound = self.sound, False
        with self._child.watched():
            yield
        self.sound = sound


def _outcome(tree: Any, memories: list[Tensor], device: str) -> Outcome:
    match wire.unpack(tree, memories, device):
        case (result, tuple(args), dict(kwargs)):
            return Outcome(result, args, kwargs)
    raise Garbled("no result")


def _end_if_stopped(reply: object) -> None:
    if isinstance(reply, m.Unfit):
        raise Ended(Verdict.WRONG, reply.reason)
    if isinstance(reply, m.Unrunnable):
        raise Ended(Verdict.UNTESTED, reply.reason[:OUTPUT_KEPT])
