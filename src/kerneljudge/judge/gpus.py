"""The judge's side of a GPU: which ones there are, and how they were clocked while timing."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from kerneljudge.core.records import GpuState
from kerneljudge.errors import JudgeError

_FIELDS = "name,clocks.sm,clocks.mem,temperature.gpu,clocks_throttle_reasons.active"
# nvml.h's nvmlClocksThrottleReason bits, less idling and clocks that were set on purpose.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


@contextmanager
def on_device(device: str) -> Iterator[None]:
    """The truth is computed on the kernel's own GPU."""
    if device == "cpu":
        yield
        return
    with torch.cuda.device(torch.device(device).index or 0):
        yield
        # A reference that trips a device-side assertion looks like a case that PyTorch refuses,
        # and so would every case after it.
        if is_poisoned(device):
            raise JudgeError("the reference left the judge's CUDA context unusable")
        torch.cuda.empty_cache()


def is_poisoned(device: str) -> bool:
    if device == "cpu" or not torch.cuda.is_initialized():
        return False
    try:
        torch.cuda.synchronize(device)
    except RuntimeError:
        return True
    return False


def read_state(device: str) -> GpuState | None:
    """None on a CPU, and where nvidia-smi does not answer."""
    if device == "cpu":
        return None
    # By UUID, since CUDA_VISIBLE_DEVICES renumbers them.
    uuid = torch.cuda.get_device_properties(device).uuid
    command = ["nvidia-smi", f"--id=GPU-{uuid}", f"--query-gpu={_FIELDS}"]
    try:
        line = subprocess.check_output(
            [*command, "--format=csv,noheader,nounits"], text=True, timeout=20
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return parse_state(line)


def parse_state(line: str) -> GpuState | None:
    parts = [part.strip() for part in line.rsplit(",", 4)]
    if len(parts) != 5:
        return None
    name, *numbers, reasons = parts
    core, memory, heat = (int(text) if text.isdigit() else None for text in numbers)
    bits = int(reasons, 16) if reasons.startswith("0x") else 0
    return GpuState(name, core, memory, heat, [why for b, why in _THROTTLES.items() if bits & b])


def throttling(states: list[GpuState]) -> str | None:
    reasons = dict.fromkeys(why for state in states for why in state.throttled)
    clocks = " to ".join(str(state.core_mhz) for state in states)
    return f"The GPU was throttled ({', '.join(reasons)}), at {clocks} MHz." if reasons else None
