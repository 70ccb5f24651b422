"""A rank's life: join the group, then do as the judge says. Candidate code runs only here."""

import faulthandler
import signal
import socket
import traceback
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import kerneljudge
from kerneljudge.candidates.sources import import_file, write_source
from kerneljudge.formats.distributed import messages
from kerneljudge.formats.distributed.messages import Done, Failed, Request
from kerneljudge.formats.distributed.shares import FreshShare
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.tensors import map_tensors
from kerneljudge.process import wire
from kerneljudge.process.channel import Channel
from kerneljudge.process.linux import steady_allocations
from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.timing.sampler import CallArm

_OURS = (str(Path(kerneljudge.__file__).parent), "<frozen")
_MAX_TEXT = 4000


class _Rank:
    def __init__(self, channel: Channel[Request], scratch: Path) -> None:
        self._channel, self._scratch = channel, scratch
        self._functions: dict[str, Callable[..., Any]] = {}
        self._result: Any = None

    def answer(self, request: Request, memories: list[Tensor]) -> None:
        match request:
            case messages.Join():
                self._join(request)
            case messages.Define():
                self._define(request)
            case messages.Give(tree, seed):
                args = map_tensors(lambda t: t.to(self._device), wire.unpack(tree, memories))
                self._fresh = FreshShare(args, seed)
            case messages.Prepare(draw):
                self._result = None
                self._args = self._fresh.draw(draw)
                synchronize_cuda()
            case messages.Call(side):
                return self._channel.send(Done(self._call(self._functions[side])))
            case messages.Fetch():
                outcome = map_tensors(Tensor.cpu, (self._result, self._args))
                packed, memories = wire.pack(outcome)
                return self._channel.send(Done(tree=packed.tree), memories)
        return self._channel.send(Done())

    def report(self, error: BaseException) -> None:
        described = traceback.TracebackException.from_exception(error)
        described.stack[:] = [f for f in described.stack if not f.filename.startswith(_OURS)]
        first = str(error).strip().partition("\n")[0]
        unfit = isinstance(error, wire.NotPlain)
        texts = (
            first if unfit else f"{type(error).__name__}: {first}",
            "".join(described.format()),
        )
        summary, details = (
            text.replace(f"{self._scratch}/", "").encode(errors="replace").decode()
            for text in texts
        )
        self._channel.send(Failed(summary[:300], details[-_MAX_TEXT:], unfit))

    def _join(self, join: messages.Join) -> None:
        torch.set_num_threads(join.threads)
        torch.set_grad_enabled(False)
        set_precision("full")
        self._device = join.device
        if on_gpu := join.device != "cpu":
            torch.cuda.set_device(join.device)
        # Later than the judge's, which knows more about who is late.
        patience = timedelta(seconds=min(2 * join.timeout + 60, 1e8))
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=_store(join, patience),
            rank=join.rank,
            world_size=join.ranks,
            timeout=patience,
        )
        # A group apart, so that no collective of the kernel's can pair with our barriers.
        self._barriers = dist.new_group(backend="gloo", timeout=patience)

    def _define(self, define: messages.Define) -> None:
        folder = self._scratch / define.side
        entry = write_source(define.source, folder)
        function = getattr(import_file(entry, folder), define.side, None)
        if not callable(function):
            raise ImportError(f"{entry.name} does not define {define.side}")
        self._functions[define.side] = function

    def _call(self, function: Callable[..., Any]) -> float:
        def call() -> None:
            self._result = function(*self._args)

        seconds = CallArm(call, self._barrier, synchronize_cuda)(1)
        # As it stands when the clock stops: a collective that was left running does not count.
        self._result = map_tensors(Tensor.clone, self._result)
        self._barrier()
        return seconds

    def _barrier(self) -> None:
        self._barriers.barrier().wait()


def _store(join: messages.Join, patience: timedelta) -> dist.Store:
    if isinstance(join.meeting, str):
        return dist.FileStore(join.meeting, join.ranks)
    host, port, prefix = join.meeting
    return dist.PrefixStore(prefix, dist.TCPStore(host, port, timeout=patience))


def serve(link: socket.socket, scratch: Path) -> None:
    """Runs until its keeper kills it."""
    steady_allocations()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # to show where a hang is
    channel: Channel[Request] = Channel(link, Request)
    rank = _Rank(channel, scratch)
    while True:
        request = channel.receive()
        try:
            rank.answer(*request)
        except BaseException as error:  # noqa: BLE001 - the kernel's, SystemExit included
            rank.report(error)
