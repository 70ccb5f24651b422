"""The judge's side of a GPU: taking turns on it, its context, and its clocks while timing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import pynvml
import torch

from kerneljudge.core.devices import is_poisoned
from kerneljudge.core.records import GpuState
from kerneljudge.errors import JudgeError
from kerneljudge.timing import locks

_Answer = TypeVar("_Answer")
# Less idling, and clocks that were set on purpose.
_THROTTLES = {
    pynvml.nvmlClocksThrottleReasonSwPowerCap: "power cap",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "thermal slowdown",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "hardware thermal slowdown",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "power brake",
}


def sharing(device: str) -> AbstractContextManager[None]:
    """For work that is not timed."""
    return locks.sharing_machine() if device == "cpu" else locks.sharing_gpu(_uuid(device))


def alone(device: str) -> AbstractContextManager[None]:
    """For timing. Other GPUs work on meanwhile."""
    return locks.alone_on_machine() if device == "cpu" else locks.alone_on_gpu(_uuid(device))


@contextmanager
def on_device(device: str) -> Iterator[None]:
    """The truth is computed on the kernel's own GPU."""
    if device == "cpu":
        yield
        return
    with torch.cuda.device(torch.device(device).index or 0):
        try:
            yield
        finally:
            # A reference that trips a device-side assertion looks like a case that PyTorch
            # refuses, and so would every case after it. No verdict reached since then stands.
            if is_poisoned(device):
                raise JudgeError("the reference or the GPU left the judge's CUDA context unusable")
            torch.cuda.empty_cache()


def read_state(device: str) -> GpuState | None:
    """None on a CPU, and where NVML does not know the GPU."""
    if device == "cpu":
        return None
    return _if_supported(_state, f"GPU-{_uuid(device)}")


def throttling(states: list[GpuState]) -> str | None:
    reasons = dict.fromkeys(why for state in states for why in state.throttled)
    clocks = " to ".join(str(state.core_mhz) for state in states)
    return f"The GPU was throttled ({', '.join(reasons)}), at {clocks} MHz." if reasons else None


def _uuid(device: str) -> str:
    """The same in every process, though CUDA_VISIBLE_DEVICES renumbers the GPUs."""
    return str(torch.cuda.get_device_properties(device).uuid)


def _state(uuid: str) -> GpuState:
    pynvml.nvmlInit()  # counted, and left open as PyTorch leaves it
    gpu = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    reasons = _if_supported(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu) or 0
    return GpuState(
        name=pynvml.nvmlDeviceGetName(gpu),
        core_mhz=_if_supported(pynvml.nvmlDeviceGetClockInfo, gpu, pynvml.NVML_CLOCK_SM),
        memory_mhz=_if_supported(pynvml.nvmlDeviceGetClockInfo, gpu, pynvml.NVML_CLOCK_MEM),
        celsius=_if_supported(pynvml.nvmlDeviceGetTemperature, gpu, pynvml.NVML_TEMPERATURE_GPU),
        throttled=[why for bit, why in _THROTTLES.items() if reasons & bit],
    )


def _if_supported(query: Callable[..., _Answer], *args: Any) -> _Answer | None:
    try:
        return query(*args)
    except pynvml.NVMLError:
        return None
