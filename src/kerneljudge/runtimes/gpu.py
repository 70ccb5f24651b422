"""The GPUs that emulated code is told of, and compiled for."""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import torch

CUDA = torch.device("cuda", 0)
MOST_THREADS = 1024  # in a block


@dataclass(frozen=True)
class Target:
    name: str
    model: str
    capability: tuple[int, int]
    shared_memory: int  # the most bytes for one block

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")

    @property
    def arch(self) -> int | str:
        return self.name if self.is_amd else int(self.name.removeprefix("sm_"))

    @property
    def warp_size(self) -> int:
        return 64 if self.is_amd else 32

    @cached_property
    def properties(self) -> SimpleNamespace:
        """As from `torch.cuda.get_device_properties`."""
        return SimpleNamespace(
            name=f"{self.model} (emulated)",
            major=self.capability[0],
            minor=self.capability[1],
            multi_processor_count=4,  # so that a persistent kernel loops on a small input
            total_memory=80 << 30,
            warp_size=self.warp_size,
            max_threads_per_block=MOST_THREADS,
            max_threads_per_multi_processor=2048,
            regs_per_multiprocessor=65536,
            shared_memory_per_block=self.shared_memory if self.is_amd else 48 << 10,
            shared_memory_per_block_optin=self.shared_memory,
            shared_memory_per_multiprocessor=self.shared_memory + (0 if self.is_amd else 1024),
            L2_cache_size=50 << 20,
            is_integrated=0,
            is_multi_gpu_board=0,
            gcnArchName=self.name if self.is_amd else "",
        )


TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", "NVIDIA A100", (8, 0), 163 << 10),
        Target("sm_90", "NVIDIA H100", (9, 0), 227 << 10),
        Target("sm_100", "NVIDIA B200", (10, 0), 227 << 10),
        Target("gfx942", "AMD Instinct MI300X", (9, 4), 64 << 10),
    )
}
DEFAULT_TARGET = "sm_90"
