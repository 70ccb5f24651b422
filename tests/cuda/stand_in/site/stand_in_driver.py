"""What a build for CUDA has in `torch._C`, so that `torch.cuda` itself runs unchanged above it."""

import ctypes
import os
import sys
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import torch

FOLDER = next(Path(entry) for entry in sys.path if Path(entry, "libstand_in.so").exists())
# Composites that would choose cuDNN or another kernel which the CPU lacks.
WHOLE = {"convolution", "_convolution", "convolution_backward", "copy"}
# The OpInfos that are harvested. All of them would take minutes.
SAMPLED = {"add", "sum", "softmax", "mm", "topk", "index_select", "native_layer_norm", "abs"}
SAMPLED |= {f"nn.functional.{name}" for name in ("relu", "gelu", "conv2d")}
SAMPLED |= {"zeros_like", "randn_like"}

library = ctypes.PyDLL(str(FOLDER / "libstand_in.so"))
for sized in (library.allocated, library.reserved, library.capacity):
    sized.restype = ctypes.c_size_t
driver = SimpleNamespace(process=None, devices=[])


def visible():
    return [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",") if name]


def is_in_bad_fork():
    return driver.process not in (None, os.getpid())


def count_devices():
    """Starts the driver, which reads its variable just once, and which no fork can then use."""
    if driver.process is None:
        driver.process, driver.devices = os.getpid(), visible()
        library.set_device_count(len(driver.devices))
    return len(driver.devices)


def initialise():
    if not count_devices():
        raise RuntimeError("No CUDA GPUs are available")
    generators = tuple(torch.Generator(f"cuda:{index}") for index in range(count_devices()))
    for generator in generators:
        library.add_generator(ctypes.c_void_p(generator._cdata))
    torch.cuda.default_generators = generators
    torch.cuda._get_device_properties = properties


def properties(index):
    return SimpleNamespace(
        name="Stand-in",
        uuid=f"stand-in-{driver.devices[index]}",
        major=9,
        minor=0,
        total_memory=library.capacity(),
        L2_cache_size=1 << 20,
        multi_processor_count=132,
    )


def exchange_device(index):
    if index < 0:
        return -1
    torch.cuda._lazy_init()
    if index >= count_devices():
        raise torch.AcceleratorError("CUDA error: invalid device ordinal")
    before = library.get_device()
    library.set_device(index)
    return before


def check_context():
    if library.is_poisoned():
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")


def synchronize():
    check_context()
    library.finish_all()


def memory_stats(index):
    counts = {"allocated_bytes": library.allocated(), "reserved_bytes": library.reserved()}
    return {name: {"all": {"current": size, "peak": size}} for name, size in counts.items()}


def free_and_total(index):
    torch.cuda._lazy_init()
    return library.capacity() - library.reserved(), library.capacity()


class Stream:
    numbers = count(1)

    def __new__(cls, priority=0, stream_id=None, device_index=None, device_type=1):
        torch.cuda._lazy_init()
        self = super().__new__(cls)
        self.stream_id = self.cuda_stream = next(cls.numbers) if stream_id is None else stream_id
        self.device_index = library.get_device() if device_index is None else device_index
        self.device, self.device_type = torch.device("cuda", self.device_index), device_type
        return self

    def __eq__(self, other):
        return (self.stream_id, self.device) == (other.stream_id, other.device)

    def synchronize(self):
        check_context()
        library.finish(self.stream_id)


class Event:
    def __new__(cls, enable_timing=False, **options):
        self = super().__new__(cls)
        self._timed, self._stream = enable_timing, None
        return self

    def record(self, stream):
        self._stream, self._time = stream, time.perf_counter()

    def wait(self, stream):
        if self._stream is not None and self._stream != stream:
            library.finish(self._stream.stream_id)

    def synchronize(self):
        if self._stream is not None:
            self._stream.synchronize()

    def elapsed_time(self, end):
        if not (self._timed and end._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        return (end._time - self._time) * 1000


class Graph:
    def __new__(cls, keep_graph=False):
        return super().__new__(cls)

    def capture_begin(self, **options):
        self._number = library.begin_capture()

    def capture_end(self):
        library.end_capture()

    def replay(self):
        library.replay_graph(self._number)


def provide_bindings(_):
    """Each is a Python function of its own, since Dynamo keeps a table of them."""
    vars(torch._C).update(
        _has_cuda=True,
        _cuda_getDeviceCount=count_devices,
        _cuda_isInBadFork=is_in_bad_fork,
        _cuda_init=initialise,
        _cuda_getArchFlags=lambda: "sm_90",
        _cuda_getDevice=lambda: library.get_device(),
        _cuda_setDevice=lambda index: exchange_device(index),
        _cuda_exchangeDevice=exchange_device,
        _cuda_maybeExchangeDevice=lambda index: exchange_device(index),
        _cuda_synchronize=synchronize,
        _cuda_sleep=lambda cycles: library.stall(),
        _cuda_getCurrentStream=lambda index: (library.get_stream(), index, 1),
        _cuda_getCurrentRawStream=lambda index: library.get_stream(),
        _cuda_getDefaultStream=lambda index: (0, index, 1),
        _cuda_setStream=lambda stream_id, **device: library.set_stream(stream_id),
        _cuda_isCurrentStreamCapturing=lambda: bool(library.is_capturing()),
        _cuda_emptyCache=lambda: library.empty_cache(),
        _cuda_memoryStats=memory_stats,
        _host_emptyCache=lambda: None,
        _cudart=SimpleNamespace(
            cudaMemGetInfo=free_and_total,
            cudaHostUnregister=lambda address: library.leave_error(),  # none was registered
        ),
        _CudaStreamBase=Stream,
        _CudaEventBase=Event,
        _CUDAGraph=Graph,
        _graph_pool_handle=lambda: (0, 0),
    )


def register(_):
    torch.cuda._device_count_nvml = lambda: len(visible())  # which starts no driver
    library.install()
    on_cuda = set((FOLDER / "cuda_operators.txt").read_text().split())
    on_cpu = set(torch._C._dispatch_get_registrations_for_dispatch_key("CPU"))
    for name in torch._C._dispatch_get_all_op_names():
        family = name.removeprefix("aten::").partition(".")[0]
        family = family if family.endswith("__") else family.removesuffix("_")
        shared = name in on_cpu and (family in on_cuda or family.strip("_") in on_cuda)
        if family not in ("empty", "empty_strided") and (shared or family in WHOLE):
            library.implement(name.encode())
    profile_launches(torch.autograd.profiler.profile)


def profile_launches(profile):
    """CUPTI would report each launch as an event on the device."""
    start, parse = profile.__init__, profile._parse_kineto_results

    def without_cupti(self, *args, **options):
        start(self, *args, **options | {"use_device": None})

    def with_launches(self, *args, **options):
        events = sorted(parse(self, *args, **options), key=lambda event: event.time_range.start)
        caller = None
        for event in events:
            event.use_device = "cuda"
            if not event.name.startswith("launch of "):
                caller = event
                continue
            event.device_type = torch.autograd.DeviceType.CUDA
            caller.append_kernel(event.name, 0, event.time_range.elapsed_us())
        return events

    profile.__init__, profile._parse_kineto_results = without_cupti, with_launches


def keep_few_samples(module):
    module.op_db[:] = [info for info in module.op_db if info.name in SAMPLED]


def measure_the_host(module):
    """It is what computes here, and a GPU's sizes would take it minutes."""
    measure = module._measure_roughly
    module._measure_roughly = lambda device: measure("cpu")
