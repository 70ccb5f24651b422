"""The least time in which this machine could do a call's work. Generous: it must never be met."""

import hashlib
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import msgspec
import torch
from torch import Tensor

from kerneljudge.config import cache_folder
from kerneljudge.core.threads import using_threads
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.tensors import pieces, raw_bytes, tensors
from kerneljudge.store.provenance import cpu_model
from kerneljudge.torchapi import storage_id

# Beyond what was measured. Data may sit in the nearest cache, and only be written.
_BANDWIDTH_MARGIN = 4
# Matrix units (AMX, tensor cores) run up to 16 times as fast as float32; Winograd saves 4 more.
_ARITHMETIC_MARGIN = 64


@dataclass(frozen=True)
class Rates:
    """A second, on every core together."""

    bytes: float
    operations: float


@dataclass(frozen=True)
class Work:
    bytes: int
    operations: int

    def least_seconds(self, rates: Rates) -> float:
        moving = self.bytes / (rates.bytes * _BANDWIDTH_MARGIN)
        return max(moving, self.operations / (rates.operations * _ARITHMETIC_MARGIN))


def least_work(reference: Outcome, operations: int) -> Work:
    """What no kernel can avoid. Reading is left out: an `any` or a `gather` reads little."""
    given = {storage_id(tensor) for tensor in tensors((reference.args, reference.kwargs))}
    results = tensors(reference.result)
    new = {storage_id(t): t for t in results if storage_id(t) not in given}
    # Zeros can be had from the system without writing them.
    written = sum(int(part.count_nonzero()) for t in new.values() for part in pieces(raw_bytes(t)))
    return Work(written, operations if written else 0)


@cache
def machine_rates(device: str) -> Rates:
    """Measured once for each kind of processor. Call it alone on the machine."""
    kind = torch.cuda.get_device_name(device) if device != "cpu" else cpu_model()
    name = hashlib.sha256(f"{kind} {os.cpu_count()} {torch.__version__}".encode()).hexdigest()
    file = cache_folder("rates") / f"{name[:16]}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Rates)
    rates = _measure_cpu() if device == "cpu" else _measure_gpu(device)
    with suppress(OSError):  # half a file does not decode, and is measured again
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.json.encode(rates))
    return rates


def _measure_cpu() -> Rates:
    """On one core and within its caches, where load disturbs the best of many tries least."""
    cores = os.cpu_count() or 1
    with using_threads(1):
        rates = _measure(torch.ones(1 << 15), torch.ones(256, 256), lambda: None)
    return Rates(rates.bytes * cores, rates.operations * cores)


def _measure_gpu(device: str) -> Rates:
    block, matrix = torch.ones(1 << 26, device=device), torch.ones(4096, 4096, device=device)
    return _measure(block, matrix, lambda: torch.cuda.synchronize(device))


def _measure(block: Tensor, matrix: Tensor, wait: Callable[[], None]) -> Rates:
    copy, product = torch.empty_like(block), torch.empty_like(matrix)

    def best(call: Callable[[], object]) -> float:
        least = math.inf
        for _ in range(40):
            wait()
            start = time.perf_counter()
            call()
            wait()
            least = min(least, time.perf_counter() - start)
        return least

    return Rates(
        2 * block.nbytes / best(lambda: copy.copy_(block)),
        2 * len(matrix) ** 3 / best(lambda: torch.mm(matrix, matrix, out=product)),
    )
