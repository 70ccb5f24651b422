"""Messages and tensor memory over a socket. Only plain data is decoded, and within limits."""

import io
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec
import torch
from torch import Tensor

Incoming = TypeVar("Incoming")
_MAX_HEADER = 128 << 20
_BUFFER = 1 << 16
_ENCODER = msgspec.msgpack.Encoder(enc_hook=str)
_Size = Annotated[int, msgspec.Meta(ge=0)]


class Message(msgspec.Struct, tag=True, array_like=True):
    """A request or a reply. The memory of its tensors follows it."""


class Garbled(ValueError):
    """What arrived is not a message."""


class Channel(Generic[Incoming]):
    """One end of a link. `wait(writing)` is called when a non-blocking socket is not ready."""

    def __init__(
        self, link: socket.socket, incoming: Any, wait: Callable[[bool], object] = lambda _: None
    ) -> None:
        self._raw = _Raw(link, wait)
        self._reader = io.BufferedReader(self._raw, _BUFFER)
        self._writer = io.BufferedWriter(self._raw, _BUFFER)
        self._decoder = msgspec.msgpack.Decoder(tuple[incoming, list[_Size]], dec_hook=_path)

    def send(self, message: Message, memories: Sequence[Tensor] = (), flush: bool = True) -> None:
        header = _ENCODER.encode((message, [len(memory) for memory in memories]))
        self._writer.write(len(header).to_bytes(4) + header)
        for memory in memories:
            self._writer.write(memory.cpu().numpy().data)
        if flush:
            self._writer.flush()

    def receive(self, max_bytes: float = float("inf")) -> tuple[Incoming, list[Tensor]]:
        length = int.from_bytes(self._read(4))
        if length > _MAX_HEADER:
            raise Garbled(f"a header of {length:,} bytes")
        try:
            message, sizes = self._decoder.decode(self._read(length))
        except (msgspec.DecodeError, RecursionError) as error:
            raise Garbled(str(error)) from None
        if sum(sizes) > max_bytes:
            raise Garbled(f"{sum(sizes):,} bytes of tensors, past the limit of {max_bytes:,.0f}")
        memories = [torch.empty(size, dtype=torch.uint8, device="cpu") for size in sizes]
        for memory, size in zip(memories, sizes, strict=True):
            if size and self._reader.readinto(memory.numpy().data) < size:
                raise EOFError
        return message, memories

    def close(self) -> None:
        self._raw.close()  # first, so that nothing is flushed to a worker that has hung

    def _read(self, count: int) -> bytes:
        data = self._reader.read(count)
        if len(data) < count:
            raise EOFError
        return data


def _path(kind: type, value: Any) -> Path:
    return Path(value)


class _Raw(io.RawIOBase):
    def __init__(self, link: socket.socket, wait: Callable[[bool], object]) -> None:
        self._link, self._wait = link, wait

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._when_ready(self._link.recv_into, buffer, writing=False)

    def write(self, data: Any) -> int:
        return self._when_ready(self._link.send, data, writing=True)

    def _when_ready(self, transfer: Callable[[Any], int], data: Any, writing: bool) -> int:
        while True:
            try:
                return transfer(data)
            except BlockingIOError:
                self._wait(writing)
            except ConnectionError:
                raise EOFError from None
