"""A model of how a GPU queues work, for what `stand_in` cannot show: times, and a machine's faults.

The host has a clock, which launches and waits advance. Each stream runs its work in order, no
sooner than it was launched. An event takes the time at which its stream reaches it.
"""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import torch

from kerneljudge.worker import gpu_clock

US = 1e-6
LAUNCH, WAKING, FLUSH = 4 * US, 10 * US, 90 * US
GIB = 1 << 30


class FakeCuda:
    def __init__(self):
        self.now, self.ends = 0.0, {"current": 0.0, "side": 0.0}
        self.poisoned, self.flushes, self.emptied = False, [], 0
        self.free = 79 * GIB

    def work_on_host(self, seconds):
        self.now += seconds

    def launch(self, seconds, stream="current"):
        self.now += LAUNCH
        self.ends[stream] = max(self.ends[stream], self.now) + seconds

    def wait_stream(self, waiting, awaited):
        self.ends[waiting] = max(self.ends[waiting], self.ends[awaited])

    def synchronize(self, device=None):
        if self.poisoned:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        self.now = max(self.now, *self.ends.values()) + WAKING

    def empty_cache(self):
        self.emptied += 1

    def install(self, monkeypatch):
        def properties(device):
            return SimpleNamespace(
                L2_cache_size=50 << 20, uuid=f"uuid-{torch.device(device).index}"
            )

        functions = {
            "synchronize": self.synchronize,
            "Event": lambda enable_timing: _Event(self),
            "_sleep": lambda cycles: self.launch(cycles / 1.98e9),
            "device_count": lambda: 3,
            "is_initialized": lambda: True,
            "get_device_properties": lambda d: properties(f"cuda:{d}" if type(d) is int else d),
            "device": lambda index: nullcontext(),
            "empty_cache": self.empty_cache,
            "mem_get_info": lambda device: (self.free, 80 * GIB),
        }
        for name, function in functions.items():
            assert hasattr(torch.cuda, name)
            monkeypatch.setattr(torch.cuda, name, function)
        clock = SimpleNamespace(**vars(time) | {"perf_counter": lambda: self.now})
        monkeypatch.setattr(gpu_clock, "time", clock)

    def zeros(self, count, dtype, device):
        def zero_():
            self.flushes.append(count * dtype.itemsize)
            self.launch(FLUSH)

        return SimpleNamespace(zero_=zero_)


class _Event:
    def __init__(self, cuda):
        self._cuda, self._at = cuda, None

    def record(self):
        self._cuda.launch(0)
        self._at = self._cuda.ends["current"]

    def synchronize(self):
        self._cuda.now = max(self._cuda.now, self._at) + WAKING

    def elapsed_time(self, end):
        if max(self._at, end._at) >= self._cuda.now:
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return (end._at - self._at) * 1000
