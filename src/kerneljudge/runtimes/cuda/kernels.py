"""The kernels that a build has registered, and their launch from host code."""

import re
import struct
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import ceil, prod
from pathlib import Path

import numpy as np

from kerneljudge.runtimes.cuda.pointers import tensor_at, unmarked
from kerneljudge.runtimes.cuda.toolkit import nvcc
from kerneljudge.runtimes.gpu import MOST_THREADS
from kerneljudge.runtimes.memory.buffers import Buffers, tag_of
from kerneljudge.runtimes.ptx.building import built, run_tool
from kerneljudge.runtimes.ptx.findings import Dimensions, demangled
from kerneljudge.runtimes.ptx.launch import launch, stopping
from kerneljudge.runtimes.ptx.program import Kernel, Program
from kerneljudge.runtimes.runs import KernelFault, Run, Unsupported, current_run, current_target

LARGEST_GRID, LARGEST_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
_MOST_REGISTERS = 255  # of a thread

# Launches are then held to their limits, and not run. See rehearsal.py.
rehearsing: ContextVar[bool] = ContextVar("rehearsing", default=False)


class LaunchRefused(Exception):
    """A launch of no threads. The runtime returns an error, and no harm is done."""


@dataclass
class Binary:
    """What nvcc made of one file."""

    contents: bytes
    texts: dict[str, str] = field(default_factory=dict)  # of its sources, by name
    holder: Path | None = None  # the Python file that built it

    @cached_property
    def program(self) -> Program:
        match = re.search(
            rb"^\.version \d[^\0]*",
            self.contents[self.contents.rfind(b"\n.version ") :],
            re.MULTILINE,
        )
        if match is None:
            raise Unsupported("a binary without PTX")
        program = Program(match[0].decode(errors="replace"))
        program.sources.texts, program.sources.holder = self.texts, self.holder
        return program

    @cached_property
    def registers(self) -> dict[str, int]:
        """How many a thread of each kernel takes."""
        program = self.program

        def assemble(folder: Path) -> None:
            (folder / "kernels.ptx").write_text(program.text)
            files = folder / "kernels.ptx", "-o", folder / "kernels.cubin"
            result = run_tool(
                [nvcc(), "-cubin", "-res-usage", f"-arch={program.module.target}", *files]
            )
            (folder / "usage").write_text(result.stdout)

        usage = (built(program.text, assemble) / "usage").read_text()
        found = re.findall(r"entry function '(\S+)'.*?Used (\d+) registers", usage, re.DOTALL)
        return {name: int(count) for name, count in found}


@dataclass
class Entry:
    binary: Binary
    name: str
    allowed_shared: int | None = None  # dynamic, as set by cudaFuncSetAttribute

    @property
    def kernel(self) -> Kernel:
        return self.binary.program.kernel(self.name)

    @property
    def most_threads(self) -> int:
        return min(prod(self.kernel.function.limits.get("maxntid", [MOST_THREADS])), MOST_THREADS)

    @property
    def most_shared(self) -> int:
        """Of dynamic shared memory, in bytes."""
        by_default: int = current_target().properties.shared_memory_per_block
        return self.allowed_shared or by_default - self.kernel.static_shared

    def allow_shared(self, size: int) -> bool:
        with stopping(current_run.get() or Run(), self.name):
            fits: bool = size + self.kernel.static_shared <= current_target().shared_memory
        if fits:
            self.allowed_shared = size
        return fits

    def objection(self, grid: Dimensions, block: Dimensions, shared: int) -> str | None:
        """Why a GPU would refuse this launch."""
        threads, most, allowed = prod(block), self.most_threads, self.most_shared
        for name, sizes, largest in ("grid", grid, LARGEST_GRID), ("block", block, LARGEST_BLOCK):
            if any(size > limit for size, limit in zip(sizes, largest, strict=True)):
                return f"its {name} {sizes} is larger than the largest, {largest}"
        if threads > most:
            return f"it has {threads} threads in a block, and may have {most}"
        if shared > allowed:
            return f"it asks for {shared} bytes of dynamic shared memory, and may have {allowed}"
        available = current_target().properties.regs_per_multiprocessor
        if threads * _MOST_REGISTERS > available:
            each = self.binary.registers.get(self.name, 0)
            if ceil(each / 8) * 8 * ceil(threads / 32) * 32 > available:
                return f"its {threads} threads take {each} registers each, of {available} in all"
        return None


def launch_entry(
    entry: Entry,
    grid: Dimensions,
    block: Dimensions,
    shared: int,
    arguments: Sequence[bytes],
    names: Sequence[str] = (),
) -> None:
    """`arguments` are the bytes of each parameter, and `names` what findings call them."""
    run = current_run.get() or Run()
    run.launches += 1
    if run.stopped:
        return
    if 0 in (*grid, *block):
        raise LaunchRefused
    with stopping(run, entry.name):
        if why := entry.objection(grid, block, shared):
            raise KernelFault(f"a GPU would refuse to launch {demangled(entry.name)}: {why}")
        if rehearsing.get():
            return
        if "reqnctapercluster" in entry.kernel.function.limits:
            raise Unsupported("clusters of blocks")
        buffers = Buffers(run.inputs)
        names = names or [f"argument {index + 1}" for index in range(len(arguments))]
        tagged = [
            _with_pointers(argument, name, buffers, run)
            for argument, name in zip(arguments, names, strict=True)
        ]
        launch(
            entry.kernel, grid, block, shared, tagged, buffers, run, partial(_find, buffers, run)
        )


def _with_pointers(argument: bytes, name: str, buffers: Buffers, run: Run) -> bytes:
    """PTX does not say which words are pointers, so those are that point into a tensor."""
    if len(argument) % 8:
        return argument
    words = struct.unpack(f"{len(argument) // 8}Q", argument)
    tagged = [_tagged(unmarked(word), name, buffers, run) or word for word in words]
    return struct.pack(f"{len(words)}Q", *tagged)


def _tagged(address: int, name: str, buffers: Buffers, run: Run) -> int:
    tensor = tensor_at(address)
    if tensor is None or run.is_on_host(tensor):
        return 0
    return buffers.add(name, tensor) + address - tensor.data_ptr()


def _find(buffers: Buffers, run: Run, address: int) -> int:
    if tensor_at(address) is not None:
        return _tagged(address, "a tensor given by address", buffers, run)
    pointer = int(buffers.to_pointers(np.array([address % 2**63]))[0])
    buffer = buffers.find(tag_of(pointer)) if tag_of(pointer) > 0 else None
    return 0 if buffer is None or run.is_on_host(buffer.tensor) else pointer
