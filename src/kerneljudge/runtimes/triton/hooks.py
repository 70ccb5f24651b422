"""Where Triton's launches, autotuner and driver are taken over, for one call."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from kerneljudge.runtimes.gpu import CUDA, Target
from kerneljudge.runtimes.patching import PATCHING, once_imported, patched
from kerneljudge.runtimes.runs import NeedsGpu, Run, current_run

OLDEST = (3, 6)  # what PyTorch 2.11, the oldest supported, comes with
# These modules import Triton, and take a while to load, so they wait for a launch.
_LAUNCH = "kerneljudge.runtimes.triton.launch:launch"
_LAUNCH_TUNED = "kerneljudge.runtimes.triton.autotune:launch_tuned"


@contextmanager
def interpreted_launches(triton: ModuleType) -> Iterator[None]:
    """Classes are patched, so it holds for kernels that were defined earlier."""

    def own_interpreter(module: ModuleType) -> AbstractContextManager[None]:
        return _taken_over(triton, module.InterpretedFunction, _LAUNCH)

    with (
        PATCHING,
        _taken_over(triton, triton.runtime.JITFunction, _LAUNCH),
        _taken_over(triton, triton.runtime.Autotuner, _LAUNCH_TUNED),
        once_imported("triton.runtime.interpreter", own_interpreter),
    ):
        yield


def _taken_over(triton: ModuleType, kind: Any, launcher: str) -> AbstractContextManager[None]:
    original = kind.run

    def run_kernel(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = current_run.get()
        if run is None:
            return original(kernel, *args, **kwargs)
        with run.interpreting(), emulated_driver(triton):
            if doubt := _doubt(triton):
                run.stop(NeedsGpu(f"it needs a GPU: with Triton {triton.__version__}, {doubt}"))
            return resolve_name(launcher)(kernel, run, args, kwargs)

    return patched(kind, run=run_kernel)


def _doubt(triton: ModuleType) -> str | None:
    """Why the interpreter cannot be trusted here, if so."""
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < OLDEST:
        return f"nothing can be emulated, since that takes {OLDEST[0]}.{OLDEST[1]} or later"
    try:
        from kerneljudge.runtimes.triton.selftest import failure
    except Exception as error:  # noqa: BLE001 - a Triton that we do not know is no kernel's fault
        return f"the interpreter does not load: {error!r:.200}"
    return failure() and f"the interpreter fails its own test, on {failure()}"


def emulated_driver(triton: ModuleType) -> AbstractContextManager[None]:
    kind = type(triton.runtime.driver)
    original = vars(kind).get("active")

    def active(config: Any) -> Any:
        if run := current_run.get():
            run.used_cuda = True
            return _Driver(triton, run.target)
        return original.__get__(config) if original else vars(config)["active"]

    return patched(kind, active=property(active))


class _Driver:
    def __init__(self, triton: ModuleType, target: Target) -> None:
        self._triton, self._target = triton, target
        self.utils = SimpleNamespace(get_device_properties=self._properties)

    def get_current_target(self) -> Any:
        vendor = "hip" if self._target.is_amd else "cuda"
        return self._triton.backends.compiler.GPUTarget(
            vendor, self._target.arch, self._target.warp_size
        )

    def get_active_torch_device(self) -> torch.device:
        return CUDA

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self._target.capability

    def _properties(self, device: object = None) -> dict[str, int]:
        properties = self._target.properties
        return {
            "multiprocessor_count": properties.multi_processor_count,
            "max_num_regs": properties.regs_per_multiprocessor,
            "max_shared_mem": properties.shared_memory_per_block_optin,
            "warpSize": properties.warp_size,
        }

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        reason = NeedsGpu(f"it needs a GPU: the {name} of Triton's driver cannot be emulated")
        (current_run.get() or Run()).stop(reason)
