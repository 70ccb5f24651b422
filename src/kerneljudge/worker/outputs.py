"""Is a result all there at the moment that the kernel returns?"""

from collections.abc import Iterator
from ctypes import string_at
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.tensors import raw_bytes, tensors
from kerneljudge.process import wire
from kerneljudge.torchapi import storage_id
from kerneljudge.worker.fouls import Caught, is_kernel_code

POISON = 0xFE
_PIECES, _PIECE_BYTES = 8, 256
_GPU_PIECES, _GPU_PIECE_BYTES = 4096, 4096
# Larger copies go to the host. That takes seconds, but several are kept at once.
_KEPT_ON_GPU_BYTES = 512 << 20
_PLAIN = (Tensor, torch.nn.Parameter)


@dataclass(frozen=True)
class Kept:
    """An outcome with memory of its own, as it was at one moment."""

    tree: Any
    memories: list[Tensor]


class OutputSample:
    """Pieces of a result's memory, read at once.

    A whole copy is slow enough to trail behind a thread that is still writing, and would let it
    take the interpreter's lock. On a GPU the copy is queued on the current stream only.
    """

    def __init__(self, result: Any) -> None:
        self._tensors = list(_dense(result))
        self._pieces = self._read()

    def changed(self) -> bool:
        return not _same(self._pieces, self._read())

    def check(self) -> None:
        if self.changed():
            raise Caught(
                "its result changed after it had returned: "
                "the work was left to another thread, process or stream"
            )

    def detached(self) -> "OutputSample":
        """The pieces alone, which let the result's memory be freed."""
        sample = OutputSample(None)
        sample._pieces = self._pieces
        return sample

    def resembles(self, other: "OutputSample") -> bool:
        return _same(self._pieces, other._pieces)

    def _read(self) -> list[bytes | Tensor]:
        return [_pieces(t) if t.is_cpu else gpu_pieces(raw_bytes(t)) for t in self._tensors]


def keep(outcome: Any, sample: OutputSample, known: list[Tensor]) -> Kept:
    """Late work has either changed the sample by the end of this copy, or is missing from it."""
    packed, memories = wire.pack(outcome, known)
    large = sum(packed.sizes) > _KEPT_ON_GPU_BYTES
    copies = [memory.to("cpu" if large else memory.device, copy=True) for memory in memories]
    kept = Kept(packed.tree, copies)
    sample.check()
    return kept


def poison(result: Any, inputs: Any) -> None:
    """Before a result is freed, so that whoever gets its memory next finds no answer there."""
    given = {storage_id(tensor) for tensor in tensors(inputs)}
    for tensor in _dense(result):
        if storage_id(tensor) not in given:
            memory = raw_bytes(tensor)
            memory[:_PIECE_BYTES] = memory[-_PIECE_BYTES:] = POISON


def shares_memory(result: Any, others: Any) -> bool:
    return not {storage_id(t) for t in tensors(others)}.isdisjoint(map(storage_id, _dense(result)))


def _dense(value: Any, depth: int = 0) -> Iterator[Tensor]:
    """The tensors that have memory. Runs none of the kernel's code, and refuses what would."""
    kind = type(value)
    if issubclass(kind, Tensor):
        if kind not in _PLAIN:
            raise Caught(
                f"it returned a {kind.__name__}, a tensor subclass, which can put work off"
            )
        if any(hasattr(Tensor, name) for name in vars(value)):
            raise Caught("it returned a tensor with methods of its own, which can put work off")
        if value.layout == torch.strided and not (value.is_meta or value.is_nested):
            yield value
    elif issubclass(kind, list | tuple | dict) and depth < wire.MAX_DEPTH:
        readers = (getattr(kind, name, None) for name in ("__iter__", "items", "values"))
        codes = (reader.__code__ for reader in readers if reader and hasattr(reader, "__code__"))
        if any(is_kernel_code(code.co_filename) for code in codes):
            raise Caught(f"it returned a {kind.__name__}, a container that can put work off")
        for item in value.values() if isinstance(value, dict) else value:
            yield from _dense(item, depth + 1)


def _pieces(tensor: Tensor) -> bytes:
    storage = tensor.untyped_storage()
    try:
        start, size = storage.data_ptr(), storage.nbytes()
    except RuntimeError:  # a wrapper without memory, which `wire.pack` refuses
        return b""
    if not start or size <= _PIECES * _PIECE_BYTES:
        return string_at(start, size) if start else b""
    # From the end, which a writer reaches last.
    ends = range(start + size, start + _PIECE_BYTES, -(size // _PIECES))
    return b"".join([string_at(end - _PIECE_BYTES, _PIECE_BYTES) for end in ends])


def gpu_pieces(memory: Tensor) -> Tensor:
    """Evenly spread, the last at the very end, and copied by one launch."""
    if len(memory) <= _GPU_PIECES * _GPU_PIECE_BYTES:
        return memory.clone()
    step = len(memory) // _GPU_PIECES
    return memory[-step * _GPU_PIECES :].view(_GPU_PIECES, step)[:, -_GPU_PIECE_BYTES:].clone()


def _same(first: list[bytes | Tensor], second: list[bytes | Tensor]) -> bool:
    return len(first) == len(second) and all(
        torch.equal(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else a == b
        for a, b in zip(first, second, strict=True)
    )
