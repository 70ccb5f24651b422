"""The stand-in for the CUDA runtime. All work is done by the time that its call returns.

A function takes the arguments that it needs, from the first on. Each is a word, of which an
`int` uses half. It returns an error's code, or nothing for success.
"""

import ctypes
import inspect
import struct
import sys
from collections.abc import Callable
from ctypes import c_int32, c_int64, c_uint64
from dataclasses import dataclass, field
from typing import Any, NewType, TypeVar

from torch import Tensor

from kerneljudge.runtimes.cuda import kernels
from kerneljudge.runtimes.cuda.kernels import Binary, Entry, LaunchRefused
from kerneljudge.runtimes.cuda.pointers import DEVICE_MARK, address_of, tensor_at, unmarked
from kerneljudge.runtimes.ptx.findings import DeviceAssertion, Dimensions
from kerneljudge.runtimes.ptx.program import device_bytes
from kerneljudge.runtimes.runs import (
    KernelFault,
    NeedsGpu,
    Run,
    Unsupported,
    current_run,
    current_target,
)

Word = NewType("Word", int)
Function = TypeVar("Function", bound=Callable[..., int | None])
FUNCTIONS: dict[str, tuple[Callable[..., int | None], list[Any]]] = {}

_INVALID_VALUE, _INVALID_CONFIGURATION, _LAUNCH_FAILURE = 1, 9, 719
_ERRORS = {
    0: b"no error",
    _INVALID_VALUE: b"invalid argument",
    _INVALID_CONFIGURATION: b"invalid configuration argument",
    _LAUNCH_FAILURE: b"unspecified launch failure",
}
_ON_MEMORY = ("cudaMemcpy", "cudaMemset", "cudaMalloc", "cudaFree", "cublasGemm")
_DYNAMIC_SHARED_LIMIT = 8  # of cudaFuncAttribute
_ATTRIBUTE_BYTES, _CONCURRENT_BLOCKS = 72, {2, 4}  # of cudaLaunchAttribute: cooperative, cluster


@dataclass
class _State:
    binaries: list[Binary] = field(default_factory=list)
    entries: dict[int, Entry] = field(default_factory=dict)  # by the address of the host's stub
    symbols: dict[int, tuple[Binary, str]] = field(default_factory=dict)
    allocations: dict[int, Tensor] = field(default_factory=dict)
    configurations: list[tuple[Dimensions, Dimensions, int]] = field(default_factory=list)
    last_error: int = 0


state = _State()


def call(name: str, words: int) -> int:
    """What each function of headers/runtime.c calls. No exception can pass through C."""
    run = current_run.get() or Run()
    try:
        if name not in FUNCTIONS:
            raise NeedsGpu(f"it needs a GPU: it calls {name}, which cannot be emulated")
        if kernels.rehearsing.get() and name.startswith(_ON_MEMORY):
            return 0
        function, kinds = FUNCTIONS[name]
        given = iter((c_uint64 * 24).from_address(words))
        return function(*(_argument(kind, given) for kind in kinds)) or 0
    except Unsupported as what:
        stopped: Exception = NeedsGpu(f"it needs a GPU: it has {what}, which cannot be emulated")
    except (KernelFault, NeedsGpu, DeviceAssertion) as reason:
        stopped = reason
    except Exception as error:  # noqa: BLE001 (a fault of the emulator is never a kernel's)
        stopped = NeedsGpu(f"it needs a GPU: the emulator failed in {name} with {error!r}")
    run.stopped = run.stopped or stopped
    if current_run.get() is None:  # then nobody would raise it
        print(f"kerneljudge: {stopped}", file=sys.stderr)
    return _LAUNCH_FAILURE


def _argument(kind: Any, words: Any) -> Any:
    word = next(words)
    if kind is Dimensions:
        return word % 2**32, word >> 32, next(words) % 2**32
    return c_int32(word).value if kind is int else word


def provides(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        kinds = [part.annotation for part in inspect.signature(function).parameters.values()]
        FUNCTIONS.update(dict.fromkeys(names, (function, kinds)))
        return function

    return register


def put(address: int, value: int, kind: Any = c_int64) -> None:
    kind.from_address(address).value = value


def _text(address: int) -> str:
    return ctypes.string_at(address).decode()


@provides("__cudaRegisterFatBinary")
def _register_binary(wrapper: Word) -> int:
    start = c_uint64.from_address(wrapper + 8).value
    state.binaries.append(
        Binary(ctypes.string_at(start + 16, c_uint64.from_address(start + 8).value))
    )
    return len(state.binaries)


@provides("__cudaRegisterFunction")
def _register_function(binary: Word, stub: Word, _: Word, name: Word) -> None:
    state.entries[stub] = Entry(state.binaries[binary - 1], _text(name))


@provides("__cudaRegisterVar")
def _register_variable(binary: Word, shadow: Word, _: Word, name: Word) -> None:
    state.symbols[shadow] = state.binaries[binary - 1], _text(name)


@provides("__cudaGetKernel")
def _get_kernel(result: Word, stub: Word) -> None:
    put(result, stub)


@provides("__cudaPushCallConfiguration")
def _push_configuration(grid: Dimensions, block: Dimensions, shared: Word) -> None:
    state.configurations.append((grid, block, shared))


@provides("__cudaPopCallConfiguration")
def _pop_configuration(grid: Word, block: Word, shared: Word, stream: Word) -> None:
    *dimensions, size = state.configurations.pop()
    for address, sizes in zip((grid, block), dimensions, strict=True):
        (ctypes.c_uint32 * 3).from_address(address)[:] = list(sizes)
    put(shared, size)
    put(stream, 0)


@provides("__cudaLaunchKernel", "__cudaLaunchKernel_ptsz", "cudaLaunchKernel")
def _launch(stub: Word, grid: Dimensions, block: Dimensions, slots: Word, shared: Word) -> int:
    """`slots` is an array with the address of each argument."""
    entry = state.entries[stub]
    sizes = [part.size for part in entry.binary.program.module.functions[entry.name].parameters]
    addresses = (c_uint64 * len(sizes)).from_address(slots)
    arguments = list(map(ctypes.string_at, addresses, sizes))
    try:
        kernels.launch_entry(entry, grid, block, shared, arguments)
    except LaunchRefused:
        return _fail(_INVALID_CONFIGURATION)
    return 0


@provides("cudaLaunchKernelExC")
def _launch_as_configured(configuration: Word, stub: Word, arguments: Word) -> int:
    *sizes, shared, _, attributes, count = struct.unpack(
        "6I3QI", ctypes.string_at(configuration, 52)
    )
    kinds = {c_int32.from_address(attributes + _ATTRIBUTE_BYTES * i).value for i in range(count)}
    if kinds & _CONCURRENT_BLOCKS:
        raise Unsupported("a launch whose blocks must run together")
    grid, block = (sizes[0], sizes[1], sizes[2]), (sizes[3], sizes[4], sizes[5])
    return _launch(stub, grid, block, arguments, shared)


@provides("cudaFuncGetAttributes")
def _function_attributes(result: Word, stub: Word) -> None:
    entry = state.entries[stub]
    version = int(entry.binary.program.module.target.removeprefix("sm_").rstrip("af"))
    sizes = entry.kernel.static_shared, 0, entry.kernel.translation.layout.local_bytes
    counts = entry.most_threads, entry.binary.registers.get(entry.name, 0), version, version
    fields = struct.pack("3Q6i", *sizes, *counts, 0, entry.most_shared)
    ctypes.memmove(result, fields, len(fields))


def _fail(error: int) -> int:
    state.last_error = error
    return error


@provides("cudaPeekAtLastError")
def _peek_at_error() -> int:
    return state.last_error


@provides("cudaGetLastError")
def _take_error() -> int:
    error, state.last_error = state.last_error, 0
    return error


@provides("cudaGetErrorString", "cudaGetErrorName")
def _describe_error(error: int) -> int | None:
    return ctypes.cast(ctypes.c_char_p(_ERRORS.get(error, _ERRORS[1])), ctypes.c_void_p).value


@provides("cudaFuncSetAttribute")
def _set_attribute(stub: Word, attribute: int, value: int) -> int:
    if attribute == _DYNAMIC_SHARED_LIMIT and not state.entries[stub].allow_shared(value):
        return _fail(_INVALID_VALUE)
    return 0


@provides("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
@provides("cudaOccupancyMaxActiveBlocksPerMultiprocessor")
def _occupancy(result: Word) -> None:
    put(result, 1, c_int32)


@provides("cudaDeviceGetAttribute")
def _device_attribute(result: Word, attribute: int) -> None:
    gpu = current_target().properties
    attributes = {  # by cudaDeviceAttr
        1: gpu.max_threads_per_block,
        **dict(enumerate(kernels.LARGEST_BLOCK + kernels.LARGEST_GRID, 2)),
        8: gpu.shared_memory_per_block,
        9: 64 << 10,
        10: gpu.warp_size,
        12: gpu.regs_per_multiprocessor,
        16: gpu.multi_processor_count,
        38: gpu.L2_cache_size,
        39: gpu.max_threads_per_multi_processor,
        75: gpu.major,
        76: gpu.minor,
        81: gpu.shared_memory_per_multiprocessor,
        82: gpu.regs_per_multiprocessor,
        95: 1,
        97: gpu.shared_memory_per_block_optin,
        106: 32,
    }
    if attribute not in attributes:
        raise Unsupported(f"a query of the device's attribute {attribute}")
    put(result, attributes[attribute], c_int32)


@provides("cudaGetDevice")
def _current_device(result: Word) -> None:
    put(result, 0, c_int32)


@provides("cudaGetDeviceCount")
def _count_devices(result: Word) -> None:
    put(result, 1, c_int32)


@provides("cudaMallocHost", "cudaHostAlloc", "cudaMallocManaged")
def _allocate(result: Word, size: Word) -> None:
    memory = device_bytes(size)
    ctypes.memset(address := address_of(memory), 0xFF, size)  # NaN, as in `torch.empty` here
    state.allocations[address] = memory
    put(result, address)


@provides("cudaMalloc", "cudaMallocAsync")
def _allocate_on_device(result: Word, size: Word) -> None:
    _allocate(result, size)
    put(result, c_int64.from_address(result).value + (DEVICE_MARK if size else 0))


@provides("cudaFree", "cudaFreeAsync", "cudaFreeHost")
def _free(pointer: Word) -> int:
    freed = state.allocations.pop(unmarked(pointer), None)
    return _fail(_INVALID_VALUE) if pointer and freed is None else 0


def _reach(pointer: int, size: int) -> int:
    """The address, if so many bytes from it lie in its tensor. The host's memory is not known."""
    address = unmarked(pointer)
    if size and (tensor := tensor_at(address)) is not None:
        storage = tensor.untyped_storage()
        if (left := storage.data_ptr() + storage.nbytes() - address) < size:
            raise KernelFault(
                f"out of bounds: it copies or sets {size} bytes where {left} are left"
            )
    return address


@provides("cudaMemcpy", "cudaMemcpyAsync")
def _copy(to: Word, source: Word, size: Word) -> None:
    ctypes.memmove(_reach(to, size), _reach(source, size), size)


@provides("cudaMemcpy2D", "cudaMemcpy2DAsync")
def _copy_rows(to: Word, to_pitch: Word, source: Word, pitch: Word, size: Word, rows: Word) -> None:
    for row in range(rows):
        _copy(Word(to + row * to_pitch), Word(source + row * pitch), size)


@provides("cudaMemset", "cudaMemsetAsync")
def _set(to: Word, byte: int, size: Word) -> None:
    ctypes.memset(_reach(to, size), byte, size)


def _symbol(shadow: int, offset: int = 0, size: int = 0) -> Word:
    binary, name = state.symbols[shadow]
    variable = binary.program.variable(name)
    if offset + size > variable.nbytes:
        raise KernelFault(
            f"out of bounds: it copies {size} bytes, and `{name}` has {variable.nbytes}"
        )
    return Word(address_of(variable) + offset)


@provides("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def _copy_to_symbol(shadow: Word, source: Word, size: Word, offset: Word) -> int | None:
    if shadow not in state.symbols:
        return _fail(_INVALID_VALUE)
    _copy(_symbol(shadow, offset, size), source, size)
    return None


@provides("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def _copy_from_symbol(to: Word, shadow: Word, size: Word, offset: Word) -> None:
    _copy(to, _symbol(shadow, offset, size), size)


@provides("cudaGetSymbolAddress")
def _symbol_address(result: Word, shadow: Word) -> None:
    put(result, _symbol(shadow) + DEVICE_MARK)


@provides("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
@provides("cudaEventCreate", "cudaEventCreateWithFlags")
def _create(result: Word) -> None:
    put(result, 0)


@provides("cudaEventElapsedTime")
def _elapsed(result: Word) -> None:
    put(result, 1, ctypes.c_float)


@provides("__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary", "__cudaInitModule")
@provides("cudaDeviceSynchronize", "cudaSetDevice", "cudaFuncSetCacheConfig")
@provides("cudaStreamSynchronize", "cudaStreamWaitEvent", "cudaStreamQuery", "cudaStreamDestroy")
@provides("cudaEventRecord", "cudaEventSynchronize", "cudaEventQuery", "cudaEventDestroy")
@provides("cudaDeviceSetCacheConfig", "cudaDeviceSetLimit", "cudaStreamSetAttribute")
def _nothing() -> None:
    pass
