"""Measuring a machine's limits, once, while it is quiet."""

import hashlib
import math
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np
import psutil
import torch
from torch import Tensor

from kerneljudge.config import cache_folder
from kerneljudge.core.devices import free_memory
from kerneljudge.core.threads import using_threads
from kerneljudge.numerics.formats import set_precision
from kerneljudge.outputs import write_text
from kerneljudge.roofline.limits import Level, Limits
from kerneljudge.store.provenance import cpu_model
from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.timing.disturbance import Monitor
from kerneljudge.timing.sampler import CallArm
from kerneljudge.torchapi import narrow_product

_SMALLEST, _LARGEST = 1 << 16, 1 << 30  # bytes
_TRIES, _MANY_TRIES, _TRY_SECONDS = 4, 40, 0.002
_PRODUCT_SECONDS, _LARGEST_SIDE = 0.015, 8192  # a product grows until it takes so long
_SPIN_SECONDS = 0.1
_OTHERS, _OTHERS_SHARE = 0.3, 0.1  # the CPUs that other programs may use, or their share if more
_RETRY_SECONDS = 60

_last_busy: dict[Path, tuple[float, str]] = {}


class Busy(Exception):
    """Other work would make the machine look slower than it is."""


def machine_limits(device: str, threads: int) -> Limits:
    """Measure the limits, or recall them. Call it alone on the machine. May raise Busy."""
    file = limits_file(device, threads)
    if kept := _recall(file):
        return kept
    when, why = _last_busy.get(file, (-math.inf, ""))
    if time.monotonic() - when < _RETRY_SECONDS:
        raise Busy(why)
    try:
        return _keep(file, measure(device, threads))
    except Busy as busy:
        _last_busy[file] = time.monotonic(), str(busy)
        raise


@cache
def machine_rates(device: str) -> Limits:
    """Rough limits of the whole device, which even a busy machine shows. Call it alone on it."""
    file = limits_file(device, threads=0)
    return _recall(file) or _keep(file, _measure_roughly(device))


def _recall(file: Path) -> Limits | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Limits)
    return None


def _keep(file: Path, limits: Limits) -> Limits:
    with suppress(OSError, ValueError):  # a cache that cannot be written costs only time
        write_text(file, msgspec.json.format(msgspec.json.encode(limits)).decode(), [])
    return limits


def limits_file(device: str, threads: int) -> Path:
    """The file that keeps the figures, named for all they depend on, this module included."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    cpus = f"{cpu_model()} {os.cpu_count()} {allowed} {psutil.virtual_memory().total >> 30}"
    kind = cpus if device == "cpu" else torch.cuda.get_device_name(device)
    terms = f"{kind} {threads} {torch.__version__}".encode() + Path(__file__).read_bytes()
    name = hashlib.sha256(terms).hexdigest()[:16]
    return cache_folder("limits") / f"{name}.json"


def measure(device: str, threads: int) -> Limits:
    with using_threads(threads), torch.no_grad():
        with _quiet():  # a busy machine is found before anything is allocated
            deadline = time.perf_counter() + _SPIN_SECONDS
            while time.perf_counter() < deadline:
                pass
        with _quiet():
            levels = list(_levels(device, threads))
        with _quiet():
            rates = _rates(device)
    return Limits(levels, rates)


def _measure_roughly(device: str) -> Limits:
    """Measure on one core and within its caches, where load disturbs the best try least."""
    cpu = device == "cpu"
    cores, elements, side = (os.cpu_count() or 1, 1 << 15, 256) if cpu else (1, 1 << 26, 4096)
    source, target = torch.ones(2, elements, device=device)
    with using_threads(1):
        copying = best_seconds(partial(target.copy_, source), _MANY_TRIES)
        multiplying = best_seconds(_product("float32", side, device), _MANY_TRIES)
    rate = cores * 2 * source.nbytes / copying
    return Limits(
        [Level(0, rate, rate, rate, rate)], {"float32": cores * 2 * side**3 / multiplying}
    )


def best_seconds(call: Callable[[], object], tries: int = _TRIES) -> float:
    """Time one call, by the quickest of a few bursts."""
    burst = CallArm(call, finish=synchronize_cuda)
    first = burst(1)
    calls = math.ceil(_TRY_SECONDS / first)
    return min(first, *(burst(calls) / calls for _ in range(tries - 1)))


@contextmanager
def _quiet() -> Iterator[None]:
    monitor = Monitor()
    yield
    disturbance = monitor.disturbance()
    if cause := disturbance.cause(rounds=0):
        raise Busy(cause)
    # They need not take our cores to take our share of the caches and of memory.
    if (disturbance.others or 0) > max(_OTHERS, _OTHERS_SHARE * (os.cpu_count() or 1)):
        raise Busy(f"other programs kept {disturbance.others:.1f} CPUs busy")


def _levels(device: str, threads: int) -> Iterator[Level]:
    largest = min(_LARGEST, free_memory(device) // 4)
    memory = torch.ones(largest // 4, device=device)
    with ThreadPoolExecutor(threads) as pool:
        size = _SMALLEST
        while size <= largest:
            block = memory[: size // 4]
            source, target = block.chunk(2)
            reads: list[Callable[[], object]] = [block.sum, partial(torch.dot, source, target)]
            copies: list[Callable[[], object]] = [partial(target.copy_, source)]
            if device == "cpu":
                copies.append(_memcpy(target, source, pool, threads))
            yield Level(
                size=size,
                read=size / min(map(best_seconds, reads)),
                copy=size / min(map(best_seconds, copies)),
                update=2 * size / best_seconds(block.neg_),
                write=size / min(best_seconds(block.zero_), best_seconds(partial(block.fill_, 1))),
            )
            size *= 2 if size < largest // 16 else 4


def _memcpy(
    target: Tensor, source: Tensor, pool: ThreadPoolExecutor, threads: int
) -> Callable[[], object]:
    """The C library's copy, which can write past the caches, as PyTorch's does not."""
    targets, sources = (np.array_split(tensor.numpy(), threads) for tensor in (target, source))
    if threads == 1:
        return partial(np.copyto, targets[0], sources[0])
    return lambda: list(pool.map(np.copyto, targets, sources))


def _rates(device: str) -> dict[str, float]:
    kinds = ["float64", "float32", "bfloat16", "float16", "int8"]
    if device != "cpu":
        kinds += ["tf32", "float8_e4m3fn"]
    rates = {}
    for kind in kinds:
        set_precision("tf32" if kind == "tf32" else "full")
        try:
            with suppress(RuntimeError):  # the device has no such product
                rates[kind] = _peak(kind, device)
        finally:
            set_precision("full")
    if "float32" not in rates:
        raise Busy("the device could not run a product")
    if "float8_e4m3fn" in rates:
        rates["float8_e5m2"] = rates["float8_e4m3fn"]
    return rates


def _peak(kind: str, device: str) -> float:
    best, side, seconds = 0.0, 128, 0.0
    while seconds < _PRODUCT_SECONDS and side <= _LARGEST_SIDE:
        seconds = best_seconds(_product(kind, side, device))
        best, side = max(best, 2 * side**3 / seconds), 2 * side
    return best


def _product(kind: str, side: int, device: str) -> Callable[[], object]:
    dtype = torch.float32 if kind == "tf32" else getattr(torch, kind)
    drawn = torch.randn(2, side, side, generator=torch.Generator().manual_seed(0))
    left, right = drawn.to(device, dtype)
    if dtype.itemsize == 1:
        return partial(narrow_product, left, right.T)
    return partial(torch.mm, left, right, out=torch.empty_like(left))
