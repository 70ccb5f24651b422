"""A worker's life: load one kernel, then run it on whatever the judge sends."""

import faulthandler
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import kerneljudge
from kerneljudge.judge.channel import Channel
from kerneljudge.judge.messages import (
    Batch,
    Inputs,
    Load,
    Loaded,
    Raised,
    Request,
    Returned,
    Time,
    Unfit,
)
from kerneljudge.judge.worker.targets import Target, load_target
from kerneljudge.judge.worker.timed import time_pair
from kerneljudge.numerics import wire
from kerneljudge.numerics.formats import set_precision
from kerneljudge.timing.devices import synchronize_cuda

_OURS = (str(Path(kerneljudge.__file__).parent), "<frozen")
_MAX_TEXT = 16_000
_DEFAULT_THREADS = torch.get_num_threads()


class _Session:
    target: Target

    def __init__(self, channel: Channel[Request], load: Load, scratch: Path) -> None:
        self._channel, self._load, self._folder = channel, load, scratch / "kernel"
        self._device = load.settings.device

    def load(self) -> None:
        task, settings = self._load.task, self._load.settings
        torch.set_num_threads(self._load.threads)
        torch.set_grad_enabled(False)
        torch.manual_seed(settings.seed)
        set_precision(settings.precision)
        start = time.perf_counter()
        self.target = load_target(task, settings, self._folder)
        interpreted = "triton.runtime.interpreter" in sys.modules and self._device == "cpu"
        self._channel.send(Loaded(time.perf_counter() - start, interpreted))

    def call(self, inputs: Inputs, memories: list[Tensor]) -> None:
        own = [memory.clone() for memory in memories]
        args, kwargs = wire.unpack(inputs.tree, own, self._device)
        start = time.perf_counter()
        result = self.target.candidate(*args, **kwargs)
        synchronize_cuda()
        seconds = time.perf_counter() - start
        # The judge still has whatever was left alone.
        pairs = zip(own, memories, strict=True)
        known = [now if _intact(now, was) else was for now, was in pairs]
        self._send_outcome((result, args, kwargs), known, seconds)

    def time(self, request: Time, memories: list[Tensor]) -> None:
        torch.set_num_threads(self._load.settings.threads or _DEFAULT_THREADS)
        inputs = wire.unpack(request.tree, memories, self._device)
        timed, outcome = time_pair(self.target, inputs, request.seed)
        self._channel.send(timed)
        self._send_outcome(outcome, [], 0.0)

    def report(self, error: BaseException) -> None:
        described = traceback.TracebackException.from_exception(error)
        described.stack[:] = [f for f in described.stack if not f.filename.startswith(_OURS)]
        summary = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        texts = (summary.removesuffix(": ")[:300], "".join(described.format())[-_MAX_TEXT:])
        plain = (t.replace(f"{self._folder}/", "").encode(errors="replace").decode() for t in texts)
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        self._channel.send(Raised(next(plain), next(plain), missing))

    def _send_outcome(self, outcome: Any, known: list[Tensor], seconds: float) -> None:
        try:
            packed, memories = wire.pack(outcome, known)
        except wire.NotPlain as why:
            self._channel.send(Unfit(str(why)))
        else:
            self._channel.send(Returned(packed.tree, seconds), memories)


def _intact(now: Tensor, was: Tensor) -> bool:
    return now.untyped_storage().nbytes() == len(was) and torch.equal(now, was)


def serve(link: socket.socket, scratch: Path) -> None:
    """Runs until the judge has no more use for the worker, and has it killed."""
    faulthandler.enable()
    channel: Channel[Request] = Channel(link, Request)
    load, _ = channel.receive()
    assert isinstance(load, Load)
    session = _Session(channel, load, scratch)

    def attempt(step: Any, *args: Any) -> None:
        try:
            step(*args)
        except BaseException as error:  # noqa: BLE001 - the kernel's, SystemExit included
            session.report(error)

    attempt(session.load)
    while True:
        request, memories = channel.receive()
        if isinstance(request, Batch):
            for inputs in [channel.receive() for _ in range(request.count)]:
                attempt(session.call, *inputs)
        else:
            attempt(session.time, request, memories)
