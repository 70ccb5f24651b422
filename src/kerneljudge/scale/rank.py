"""A rank's life: join the group, then do as the judge says. Candidate code runs only here."""

import socket
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from kerneljudge.core.records import Kernel
from kerneljudge.core.sources import load_defined
from kerneljudge.formats.distributed.shares import FreshShare
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.tensors import map_tensors
from kerneljudge.process import wire
from kerneljudge.process.channel import Channel
from kerneljudge.process.exceptions import described
from kerneljudge.process.jail import Jail
from kerneljudge.scale import messages
from kerneljudge.scale.messages import LOOPBACK, Done, Failed, Request
from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.timing.sampler import CallArm


class _Rank:
    def __init__(self, channel: Channel[Request], kernel: Kernel, scratch: Path) -> None:
        self._channel, self._kernel, self._scratch = channel, kernel, scratch
        self._result: Any = None

    def answer(self, request: Request, memories: list[Tensor]) -> None:
        match request:
            case messages.Host():
                return self._channel.send(Done(port=self._host()))
            case messages.Join():
                self._join(request)
                folder = self._scratch / str(self._kernel.defines)
                self._function = load_defined(self._kernel, folder)
            case messages.Give(tree, seed):
                args = map_tensors(lambda t: t.to(self._device), wire.unpack(tree, memories))
                self._fresh = FreshShare(args, seed)
            case messages.Prepare(draw):
                self._result = None
                self._args = self._fresh.draw(draw)
                synchronize_cuda()
            case messages.Call():
                return self._channel.send(Done(self._call()))
            case messages.Fetch():
                outcome = map_tensors(Tensor.cpu, (self._result, self._args))
                packed, memories = wire.pack(outcome)
                return self._channel.send(Done(tree=packed.tree), memories)
        return self._channel.send(Done())

    def report(self, error: BaseException) -> None:
        summary, details = described(error, self._scratch)
        unfit = isinstance(error, wire.NotPlain)
        self._channel.send(Failed(str(error) if unfit else summary, details, unfit))

    def _host(self) -> int:
        """Open the store on our own socket, since PyTorch's would listen on every interface."""
        listener = socket.create_server((LOOPBACK, 0))
        port: int = listener.getsockname()[1]
        self._hosted = dist.TCPStore(
            LOOPBACK,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        return port

    def _join(self, join: messages.Join) -> None:
        torch.set_num_threads(join.threads)
        torch.set_grad_enabled(False)
        set_precision("full")
        self._device = join.device
        if on_gpu := join.device != "cpu":
            torch.cuda.set_device(join.device)
        # Later than the judge's, which knows more about who is late.
        timeout = timedelta(seconds=min(2 * join.timeout + 60, 1e8))
        host, port, prefix = join.meeting
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=dist.PrefixStore(prefix, dist.TCPStore(host, port, timeout=timeout)),
            rank=join.rank,
            world_size=join.ranks,
            timeout=timeout,
        )
        # A group apart, so that no collective of the kernel's can pair with our barriers.
        self._barriers = dist.new_group(backend="gloo", timeout=timeout)

    def _call(self) -> float:
        def call() -> None:
            self._result = self._function(*self._args)

        seconds = CallArm(call, self._barrier, synchronize_cuda)(1)
        # As it stands when the clock stops: a collective that was left running does not count.
        self._result = map_tensors(Tensor.clone, self._result)
        self._barrier()
        return seconds

    def _barrier(self) -> None:
        self._barriers.barrier().wait()


def serve(link: socket.socket, jail: Jail) -> None:
    """Runs until the judge has it killed."""
    channel: Channel[Request] = Channel(link, Request)
    first, _ = channel.receive()
    assert isinstance(first, messages.Confine)
    jail.enter(link, first.kernel.source, first.memory)
    channel.send(Done())
    rank = _Rank(channel, first.kernel, jail.scratch)
    while True:
        request = channel.receive()
        try:
            rank.answer(*request)
        except BaseException as error:  # noqa: BLE001 - the kernel's, SystemExit included
            rank.report(error)
