"""The GPU that emulated code is told of.

It is an H100, but with few multiprocessors, so that a persistent kernel loops on a small input.
"""

from types import SimpleNamespace

import torch

CUDA = torch.device("cuda", 0)
PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 (emulated)",
    major=9,
    minor=0,
    multi_processor_count=4,
    total_memory=80 << 30,
    warp_size=32,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=227 << 10,
    shared_memory_per_multiprocessor=228 << 10,
    L2_cache_size=50 << 20,
    is_integrated=0,
    is_multi_gpu_board=0,
    gcnArchName="",
)
