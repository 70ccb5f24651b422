"""A launch: a kernel of PTX on a grid of blocks, in the memory of some tensors."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_uint32, c_uint64, c_void_p

import numpy as np
import torch

from kerneljudge.runtimes.memory.buffers import Buffers, tag_of
from kerneljudge.runtimes.memory.races import Array
from kerneljudge.runtimes.ptx import engine
from kerneljudge.runtimes.ptx.findings import Dimensions, Findings, demangled
from kerneljudge.runtimes.ptx.program import Kernel, device_bytes
from kerneljudge.runtimes.runs import KernelFault, NeedsGpu, Run, Unsupported

_LAUNCH_WORK = 200_000
_MOST_MAPPED_BYTES = 16 << 20  # of a strided tensor, whose gaps are then watched


@contextmanager
def stopping(run: Run, name: str) -> Iterator[None]:
    """Turns what cuts a launch short into the run's end, which the kernel cannot catch."""
    try:
        with run.interpreting(), torch._C.DisableTorchFunction():
            yield
    except Unsupported as what:
        run.stop(
            NeedsGpu(f"it needs a GPU: {demangled(name)} has {what}, which cannot be emulated")
        )
    except (KernelFault, NeedsGpu) as reason:
        run.stop(reason)


def launch(
    kernel: Kernel,
    grid: Dimensions,
    block: Dimensions,
    dynamic_shared: int,
    arguments: Sequence[bytes],
    buffers: Buffers,
    run: Run,
    find: Callable[[int], int] | None = None,
) -> None:
    """Run it to its end, or raise what it found. Call it inside `stopping`.

    `arguments` are the bytes of each parameter, with pointers as `buffers.add` gave them.
    `find` gives such a pointer for a plain address that a thread follows, or 0.
    """
    translation, layout = kernel.translation, kernel.translation.layout
    run.spend(_LAUNCH_WORK)
    parameters = device_bytes(translation.parameter_bytes)
    for (variable, offset), argument in zip(layout.parameters.items(), arguments, strict=True):
        ctypes.memmove(parameters.data_ptr() + offset, argument[: variable.size], variable.size)
    symbols = [buffers.add(f"`{v.name}`", kernel.program.variable(v.name)) for v in layout.symbols]
    shared_sizes = [variable.size or dynamic_shared for variable in layout.shared]
    job = engine.Job(
        launch=engine.Launch(
            work_limit=run.work_limit // run.configurations - run.work,
            grid=grid,
            block=block,
            dynamic_shared=dynamic_shared,
            parameters=buffers.add("the parameters", parameters),
            symbols=(c_uint64 * len(symbols))(*symbols),
        ),
        kernel=ctypes.cast(kernel.library.kernel, c_void_p),
        register_bytes=translation.register_bytes,
        local_bytes=layout.local_bytes,
        shared_granule=translation.least_store["shared"].bit_length() - 1,
        global_granule=translation.least_store["global"].bit_length() - 1,
        shared_count=len(shared_sizes),
        shared_sizes=(c_uint32 * len(shared_sizes))(*shared_sizes),
    )
    table = _Table(job, buffers, find)
    with kernel.lock:
        kernel.library.execute(ctypes.byref(job))
    run.work += job.launch.work
    if job.finding.kind:
        raise Findings(kernel, grid, block, shared_sizes, buffers).error(job.finding)
    run.updated = {start for start, s in table.storages.items() if s.read and s.written}


class _Table:
    """The engine's copy of a launch's buffers. It grows when a thread reaches a new one."""

    def __init__(
        self, job: engine.Job, buffers: Buffers, find: Callable[[int], int] | None
    ) -> None:
        self._job, self._buffers, self._find = job, buffers, find
        self.storages: dict[int, engine.Storage] = {}
        self._entries: list[engine.Buffer] = []
        self._gaps: list[Array] = []
        job.find_buffer = engine.FindBuffer(self._find_buffer)
        job.map_gaps = engine.MapGaps(self._map_gaps)
        self._extend()

    def _extend(self) -> None:
        while buffer := self._buffers.find(len(self._entries) + 1):
            start, size = buffer.storage.start, buffer.storage.size
            storage = ctypes.addressof(self.storages.setdefault(start, engine.Storage(start, size)))
            has_gaps = buffer.has_gaps and buffer.high - buffer.low <= _MOST_MAPPED_BYTES
            self._entries.append(engine.Buffer(buffer.low, buffer.high, storage, has_gaps))
        self._job.buffers = (engine.Buffer * len(self._entries))(*self._entries)
        self._job.buffer_count = len(self._entries)

    def _find_buffer(self, address: int) -> int:
        if self._find:
            pointer = self._find(address)
        else:
            pointer = int(self._buffers.to_pointers(np.array([address % 2**63]))[0])
        self._extend()
        buffer = self._buffers.find(tag_of(pointer)) if pointer != address and pointer else None
        return int(tag_of(pointer)) if buffer else 0

    def _map_gaps(self, tag: int) -> None:
        buffer = self._buffers.find(tag)
        assert buffer is not None
        size = buffer.tensor.itemsize
        self._gaps.append(buffer.in_gaps(np.arange(buffer.low, buffer.high, size)).repeat(size))
        self._job.buffers[tag - 1].gaps = self._gaps[-1].ctypes.data
