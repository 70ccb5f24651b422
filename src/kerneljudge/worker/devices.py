"""How a call is timed and waited for, on a CPU and on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from kerneljudge.process.linux import poison_allocations
from kerneljudge.timing.sampler import Arm, CallArm
from kerneljudge.worker.guards.outputs import POISON

# Replacement in a cache is not strictly by age, so one cache's worth would leave some lines.
_FLUSHED_CACHES = 2
_USUAL_CPU_CACHE = 32 << 20
# The CUDA allocator serves requests up to 1 MiB from one pool, and larger ones from another.
_SMALL_BLOCK, _LARGE_BLOCK = 1 << 20, 20 << 20


class Device:
    """A CPU. `cold` empties the caches before each timed call."""

    def __init__(self, name: str, cold: bool) -> None:
        self.name, self._cold = name, cold
        self._ballast: Tensor | None = None

    def arm(self, call: Callable[[], object]) -> Arm:
        return CallArm(call, self._flush)

    def wait(self) -> None:
        pass

    def is_poisoned(self) -> bool:
        return False

    @contextmanager
    def dirty_memory(self) -> Iterator[None]:
        """New tensors hold neither zeros nor an earlier answer, so what is left unwritten shows."""
        poison_allocations(True)
        try:
            yield
        finally:
            poison_allocations(False)

    def _flush(self) -> None:
        if self._cold:
            if self._ballast is None:
                size = _FLUSHED_CACHES * self._cache_bytes()
                self._ballast = torch.zeros(size, dtype=torch.uint8, device=self.name)
            self._ballast.add_(1)  # a plain fill may go round the cache

    def _cache_bytes(self) -> int:
        files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        sizes = (int(file.read_text().strip().removesuffix("K")) << 10 for file in files)
        return max(sizes, default=_USUAL_CPU_CACHE)


class Gpu(Device):
    def __init__(self, name: str, cold: bool) -> None:
        super().__init__(name, cold)
        self._index = torch.device(name).index or 0
        torch.cuda.set_device(self._index)
        torch.cuda.init()

    def arm(self, call: Callable[[], object]) -> Arm:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

        def between_events() -> None:
            start.record()
            call()
            self.wait()  # an event alone would not wait for other streams
            end.record()

        host = CallArm(between_events, self._flush, self.wait)

        def arm(number: int) -> float:
            host(1)
            return float(start.elapsed_time(end)) / 1000

        return arm

    def wait(self) -> None:
        torch.cuda.synchronize(self._index)

    def is_poisoned(self) -> bool:
        """After an illegal access or a failed assertion, every call of the context fails."""
        try:
            self.wait()
        except RuntimeError:
            return True
        return False

    @contextmanager
    def dirty_memory(self) -> Iterator[None]:
        torch.cuda.empty_cache()
        sizes = (_SMALL_BLOCK, _SMALL_BLOCK, _LARGE_BLOCK)
        blocks = [torch.full((n,), POISON, dtype=torch.uint8, device=self.name) for n in sizes]
        blocks.clear()
        self.wait()
        yield

    def _cache_bytes(self) -> int:
        return int(torch.cuda.get_device_properties(self._index).L2_cache_size)


def open_device(name: str, cache: str | None) -> Device:
    if name == "cpu":
        return Device(name, cold=cache == "cold")
    return Gpu(name, cold=cache != "warm")
