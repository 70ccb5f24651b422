"""Stand-ins for `torch.cuda` and its neighbours."""

import time
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch

from kerneljudge.runtimes.gpu import CUDA
from kerneljudge.runtimes.runs import NeedsGpu, current_run, current_target


def on_cpu(device: Any) -> Any:
    """The CPU for any spelling of a CUDA device. Anything else is returned as it is."""
    if isinstance(device, torch.device):
        named = device.type == "cuda"
    else:
        named = type(device) is int or (isinstance(device, str) and device.startswith("cuda"))
    run = current_run.get()
    if not named or run is None:
        return device
    run.used_cuda = True
    return torch.device("cpu")


def _always(value: Any = None) -> Any:
    return lambda *args, **kwargs: value


class _Event:
    """All work is done by the time its call returns, so there is never anything to wait for."""

    wait = synchronize = _always()
    query = _always(True)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._recorded = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return (end._recorded - self._recorded) * 1e3


class _Context(nullcontext[None]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class _Stream(_Context):
    device, device_index, cuda_stream = CUDA, 0, 0
    wait_event = wait_stream = synchronize = _always()
    query = _always(True)

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


class _GeneratorType(type):
    def __call__(cls, device: Any = "cpu") -> torch.Generator:
        return torch.Generator(on_cpu(device))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Generator)


def _empty_strided(sizes: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, strides, dtype=dtype)


def _graph(*args: Any, **kwargs: Any) -> None:
    reason = NeedsGpu("it needs a GPU: CUDA graphs cannot be emulated")
    if run := current_run.get():
        run.stop(reason)
    raise reason


_STREAM = _Stream()
_SHARED = {
    "is_available": _always(True),
    "device_count": _always(1),
    "current_stream": _always(_STREAM),
    **dict.fromkeys(("synchronize", "set_stream", "empty_cache"), _always()),
    **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), _always(0)),
    "reset_peak_memory_stats": _always(),
}
STAND_INS: dict[ModuleType, dict[str, Any]] = {
    torch: {"Generator": _GeneratorType("Generator", (), {})},
    torch.version: {
        "cuda": property(lambda _: None if current_target().is_amd else "12.8"),
        "hip": property(lambda _: "7.0" if current_target().is_amd else None),
    },
    torch.accelerator: {
        **_SHARED,
        "current_accelerator": _always(torch.device("cuda")),
        "current_device_index": _always(0),
    },
    torch.cuda: {
        **_SHARED,
        **dict.fromkeys(("init", "set_device"), _always()),
        **dict.fromkeys(("is_initialized", "is_bf16_supported"), _always(True)),
        **dict.fromkeys(("device", "device_of", "stream", "_DeviceGuard"), _Context),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), torch.default_generator.manual_seed),
        **dict.fromkeys(("CUDAGraph", "graph", "make_graphed_callables"), _graph),
        "current_device": _always(0),
        "default_stream": _always(_STREAM),
        "default_generators": (torch.default_generator,),
        "is_current_stream_capturing": _always(False),
        "get_device_properties": lambda device=None: current_target().properties,
        "get_device_name": lambda device=None: current_target().properties.name,
        "get_device_capability": lambda device=None: current_target().capability,
        "mem_get_info": lambda device=None: (current_target().properties.total_memory,) * 2,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
        "Stream": _Stream,
        "Event": _Event,
    },
    # Inductor's generated code uses these two.
    torch._C: {"_cuda_getCurrentRawStream": _always(0)},
    torch._C._dynamo.guards: {"_empty_strided_cuda": _empty_strided},
    torch.cuda.nvtx: {"range": _Context, "range_push": _always(), "range_pop": _always()},
}
