"""How a call is timed and waited for, on a CPU and on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from kerneljudge.core.devices import dedicate_process
from kerneljudge.process.linux import poison_allocations
from kerneljudge.timing.sampler import Arm, CallArm
from kerneljudge.worker.gpu_clock import GpuClock
from kerneljudge.worker.outputs import POISON

# Replacement in a cache is not strictly by age, so one cache's worth would leave some lines.
_FLUSHED_CACHES = 2
_USUAL_CPU_CACHE = 32 << 20
# The CUDA allocator serves requests up to 1 MiB from one pool, and larger ones from another.
_SMALL_BLOCK, _LARGE_BLOCK = 1 << 20, 20 << 20
_MOST_GUESSED_BYTES = 1 << 30
_GPU_FLUSH_BYTES = 256 << 20  # as Triton's `do_bench` writes, so that times compare with its


class Device:
    """A CPU. `cold` empties the caches before each timed call."""

    def __init__(self, name: str, cold: bool) -> None:
        self.name, self._cold = name, cold
        # A runtime that has streams of its own cannot queue behind a stall or a flush. Each side
        # then starts on an idle GPU, and pays for its launch.
        self.starts_idle = False

    def arm(self, call: Callable[[], object]) -> Arm:
        return CallArm(call, self._before_call)

    def select(self) -> None:
        """Make it the device of this process."""
        dedicate_process(self.name)

    def hold(self) -> None:
        """Call before writing the inputs of a timed call."""

    def wait(self) -> None:
        pass

    @contextmanager
    def dirty_memory(self) -> Iterator[None]:
        """New tensors hold neither zeros nor an earlier answer, so what is left unwritten shows."""
        poison_allocations(True)
        try:
            yield
        finally:
            poison_allocations(False)

    def _before_call(self) -> None:
        if self._cold:
            self._ballast.add_(1)  # a plain fill may go round the cache

    @cached_property
    def _ballast(self) -> Tensor:
        files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        sizes = (int(file.read_text().strip().removesuffix("K")) << 10 for file in files)
        size = _FLUSHED_CACHES * max(sizes, default=_USUAL_CPU_CACHE)
        return torch.zeros(size, dtype=torch.uint8, device=self.name)


class Gpu(Device):
    def __init__(self, name: str, cold: bool) -> None:
        super().__init__(name, cold)
        self._index = torch.device(name).index or 0
        self._result_bytes = 0  # of the last call

    def arm(self, call: Callable[[], object]) -> Arm:
        return lambda number: self._clock.seconds(call, self._before_call)

    def select(self) -> None:
        super().select()
        torch.cuda.set_device(self._index)
        torch.ones(1, device=self.name)  # a GPU that is full or taken must fail before the kernel
        self.wait()

    def hold(self) -> None:
        self._clock.hold()

    def wait(self) -> None:
        torch.cuda.synchronize(self._index)

    @contextmanager
    def dirty_memory(self) -> Iterator[None]:
        """Leaves poisoned blocks in PyTorch's cache, since memory from the driver is zeroed.

        A result is guessed to be as large as the last one, or as the inputs.
        """
        torch.cuda.empty_cache()
        before = torch.cuda.memory_allocated(self._index)
        guess = max(self._result_bytes, min(before, _MOST_GUESSED_BYTES))
        large = min(_LARGE_BLOCK + 2 * guess, torch.cuda.mem_get_info(self._index)[0] // 2)
        sizes = (_SMALL_BLOCK, _SMALL_BLOCK, large)
        blocks = [torch.full((n,), POISON, dtype=torch.uint8, device=self.name) for n in sizes]
        blocks.clear()
        self.wait()
        try:
            yield
        finally:
            # A refused launch, as of no blocks, is reported to the next one and not to a wait.
            torch.ones(1, device=self.name)
        self._result_bytes = torch.cuda.memory_allocated(self._index) - before

    @cached_property
    def _clock(self) -> GpuClock:
        return GpuClock(self.wait)

    @cached_property
    def _ballast(self) -> Tensor:
        cache = torch.cuda.get_device_properties(self._index).L2_cache_size
        size = max(_GPU_FLUSH_BYTES, _FLUSHED_CACHES * cache)
        return torch.zeros(size // 4, dtype=torch.int32, device=self.name)

    def _before_call(self) -> None:
        if self._cold:
            self._ballast.zero_()
        if self.starts_idle:
            self.wait()


def open_device(name: str, cache: str | None) -> Device:
    if name == "cpu":
        return Device(name, cold=cache == "cold")
    return Gpu(name, cold=cache != "warm")
