"""Waiting for libraries that return before their work is done."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType

Wait = Callable[[], object]

_registered: dict[str, Wait] = {}


def synchronize_cuda() -> None:
    """Wait for every stream of the current device, if PyTorch is loaded and using CUDA."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def register_synchronizer(name: str, wait: Callable[[], object]) -> None:
    """Have `bench` and `speedup` call `wait()` before the clock starts and before it stops.

    `wait` returns once the library's queued work is done. The names "torch", "cupy" and "jax"
    replace the built-in ones.
    """
    if not callable(wait):
        raise TypeError(f"the synchronizer of {name!r} must be a function without arguments")
    _registered[name] = wait


def synchronizers() -> dict[str, Wait]:
    """How to wait for each asynchronous library that this process uses now. Imports none."""
    waits = {}
    for name, find in (("torch", _torch), ("cupy", _cupy), ("jax", _jax)):
        module = sys.modules.get(name)
        if module is not None and name not in _registered and (wait := find(module)):
            waits[name] = wait
    return waits | _registered


def wait_for_devices() -> Wait:
    """One function that waits for every asynchronous library now in use."""
    waits = list(synchronizers().values())
    return (lambda: [wait() for wait in waits]) if waits else lambda: None


def _torch(torch: ModuleType) -> Wait | None:
    if not torch.cuda.is_initialized():
        return None
    # Waiting for a device that was never used would make a context on it, of some 300 MiB.
    used = [
        index for index in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(index)
    ]
    devices = {torch.cuda.current_device(), *used}
    return lambda: [torch.cuda.synchronize(index) for index in devices]


@cache
def _cupy(cupy: ModuleType) -> Wait | None:
    def wait() -> None:
        cupy.cuda.Device().synchronize()

    try:
        wait()
    except RuntimeError:  # CuPy imports without a driver or a device
        return None
    return wait


def _jax(jax: ModuleType) -> Wait | None:
    # Any public query would start the back ends, and a set-up may still want to configure them.
    bridge = sys.modules.get("jax._src.xla_bridge")
    started = getattr(bridge, "backends_are_initialized", lambda: True)()
    return _jax_barrier(jax) if started else None


@cache
def _jax_barrier(jax: ModuleType) -> Wait:
    """JAX waits for arrays only, and a benchmark drops its result. So queue one behind it."""
    platforms = {jax.default_backend(), "cpu"} if not jax.config.jax_platforms else {None}
    devices = [device for name in platforms for device in jax.local_devices(backend=name)]
    marks = [jax.device_put(0, device) for device in devices]
    step = jax.jit(lambda mark: mark + 1)

    def wait() -> None:
        jax.block_until_ready([jax.live_arrays(), [step(mark) for mark in marks]])

    wait()
    return wait
