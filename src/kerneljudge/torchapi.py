"""Every private PyTorch interface that kerneljudge relies on."""

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from kerneljudge.deadline import check_deadline

Operator: TypeAlias = torch._ops.OpOverload
Observer = Callable[[Operator, tuple[Any, ...], dict[str, Any], Any], None]
Function = TypeVar("Function", bound=Callable[..., Any])
outside_modes = _disable_current_modes

# What PyTorch raises for arguments that it does not accept.
REJECTED = (RuntimeError, IndexError, ValueError, TypeError)


class DispatchMode(TorchDispatchMode):
    """Sees every operator call below autograd. Subclasses define `dispatch`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports Dynamo, which takes as long as PyTorch itself

    def __torch_dispatch__(
        self, func: Operator, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        check_deadline()
        return self.dispatch(func, args, kwargs or {})

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Argument:
    name: str
    type: str  # as TorchScript prints it: "Tensor", "Optional[List[int]]", "number"
    default: Any
    optional: bool  # it has a default
    keyword_only: bool
    written: bool
    out: bool


@dataclass(frozen=True)
class Schema:
    text: str
    name: str  # without namespace or overload: "add_"
    arguments: tuple[Argument, ...]
    returns: tuple[str, ...]  # their names, which may be empty
    aliases: bool  # a result shares memory with an argument


@cache
def schema(op: Operator) -> Schema:
    parsed = op._schema
    arguments = tuple(
        Argument(
            a.name,
            str(a.type),
            a.default_value,
            a.has_default_value(),
            a.kwarg_only,
            a.is_write,
            a.is_out,
        )
        for a in parsed.arguments
    )
    return Schema(
        str(parsed),
        parsed.name.partition("::")[2],
        arguments,
        tuple(result.name for result in parsed.returns),
        any(result.alias_info is not None for result in parsed.returns),
    )


@cache
def overloads(family: str) -> tuple[Operator, ...]:
    """The dispatcher's overloads of `aten.<family>`, without TorchScript's own (`add.int`)."""
    packet = getattr(torch.ops.aten, family, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return ()
    found = (getattr(packet, overload) for overload in packet.overloads())
    return tuple(op for op in found if torch._C._dispatch_has_kernel(op.name()))


def operator_names() -> list[str]:
    """Every aten overload, spelled `aten.mm.default`."""
    names = torch._C._dispatch_get_all_op_names()
    short = (name.removeprefix("aten::") for name in names if name.startswith("aten::"))
    return sorted(f"aten.{name}" if "." in name else f"aten.{name}.default" for name in short)


@cache
def is_view(op: Operator) -> bool:
    return (op.is_view or torch.Tag.inplace_view in op.tags) and not is_chain(op)


@cache
def is_chain(op: Operator) -> bool:
    """Whether PyTorch defines it as calls of other operators, so no backend ever sees it."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return (
        torch._C._dispatch_has_kernel(op.name())
        and has("CompositeImplicitAutograd")
        and not has("CPU")
    )


def run_chain(op: Operator, *args: Any, **kwargs: Any) -> Any:
    """Run the operators that PyTorch's own definition calls, in sight of the active mode."""
    keys = torch._C.DispatchKey
    key = keys.CompositeImplicitAutograd if is_chain(op) else keys.CompositeExplicitAutograd
    return op._op_dk(key, *args, **kwargs)


def decomposition(op: Operator) -> Callable[..., Any] | None:
    """PyTorch's rewriting of an operator, or of a `prims` primitive, into other operators."""
    from torch._decomp import decomposition_table

    _defer_dynamo()
    return getattr(op, "impl_aten", None) or decomposition_table.get(op)


@cache
def _defer_dynamo() -> None:
    """Decompositions import Dynamo only to switch it off, and that takes over a second.

    Their wrapper looks for a switched-off form first. Ours serves until Dynamo is imported.
    """
    from torch._decomp import decomposition_table

    def plain(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules:
            vars(function).pop("__dynamo_disable", None)
        return function(*args, **kwargs)

    wrapper_code = torch._disable_dynamo(plain).__code__
    waiting: list[Any] = list(decomposition_table.values())
    while waiting:
        function = waiting.pop()
        if inspect.isfunction(function) and function.__closure__:
            cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
            wrapped = cells["fn"].cell_contents if "fn" in cells else None
            if wrapped and function.__code__ is wrapper_code:
                vars(wrapped).setdefault("__dynamo_disable", partial(plain, wrapped))
            waiting.append(wrapped)


def opinfo_database() -> list[Any]:
    """Importing this changes global state, so only the harvesting process calls it."""
    from torch.testing._internal.common_methods_invocations import op_db

    return list(op_db)


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory, also when it is empty."""
    return int(tensor.untyped_storage()._cdata)


def with_lazy_bits(tensor: torch.Tensor, conjugate: bool, negative: bool) -> torch.Tensor:
    tensor = tensor.conj() if conjugate else tensor
    return torch._neg_view(tensor) if negative else tensor


def active_modes() -> list[TorchDispatchMode]:
    return torch.utils._python_dispatch._get_current_dispatch_mode_stack()


def backward_step() -> str | None:
    """The name of the autograd node that is running, such as `ExpBackward0`."""
    node = torch._C._current_autograd_node()
    return None if node is None else str(node.name())


def below_autograd() -> Any:
    """Under it a dispatch mode sees a chain of operators whole, before it is taken apart."""
    return torch._C._AutoDispatchBelowAutograd()


def aten_overrides() -> Any:
    """A `torch.library.Library` for aten, whose registrations end with the context."""
    return torch.library._scoped_library("aten", "IMPL")


@contextmanager
def observing(ops: Sequence[Operator], seen: Observer) -> Iterator[None]:
    """Call `seen(op, args, kwargs, result)` after each call of these, by any thread or C++ code.

    A dispatch mode would see one thread only, and would make `torch.compile` run eagerly.
    """
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a factory's kernel is overridden
        for op in ops:
            # Every call passes BackendSelect, unless a chain is resolved before that.
            keys = ["BackendSelect", *["AutogradCPU", "AutogradCUDA"] * is_chain(op)]
            for key in keys:
                library.impl(op, _observer(op, seen), key, with_keyset=True, allow_override=True)
    try:
        yield
    finally:
        library._destroy()


def _observer(op: Operator, seen: Observer) -> Callable[..., Any]:
    keys = torch._C.DispatchKey
    below = torch._C._dispatch_keyset_full_after(keys.BackendSelect)

    def kernel(keyset: Any, /, *args: Any, **kwargs: Any) -> Any:
        key = (keyset & below).highestPriorityTypeId()
        if kwargs.get("device") is not None or key == keys.Undefined:
            kind = torch.device(kwargs.get("device") or "cpu").type
            key = getattr(keys, torch._C._dispatch_key_for_device(kind))
        with torch._C.DisableTorchFunction():
            result = op._op_dk(torch._ops.resolve_key(op, key), *args, **kwargs)
            if key != keys.Meta:
                seen(op, args, kwargs, result)
        return result

    return never_compiled(kernel)


def never_compiled(function: Function) -> Function:
    """Keep Dynamo out of a callback that may run under it, without importing Dynamo."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def global_state() -> dict[str, object]:
    """Settings of the whole process that change how fast, or how exactly, PyTorch computes."""
    backends, hooks = torch.backends, torch.nn.modules.module
    parallel = torch.__config__.parallel_info()
    precisions = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)  # type: ignore[attr-defined]
    precisions += (backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn)  # type: ignore[attr-defined,assignment]
    return {
        "PyTorch's thread count": torch.get_num_threads(),
        "MKL's thread count": "".join(re.findall(r"mkl_get_max_threads\(\) : (\d+)", parallel)),
        "the float32 precision": "/".join(part.fp32_precision for part in precisions),
        "the default dtype": torch.get_default_dtype(),
        "gradient mode": torch.is_grad_enabled(),
        "inference mode": torch.is_inference_mode_enabled(),
        "autocast": torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"),
        "anomaly detection": torch.is_anomaly_enabled(),
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "the use of oneDNN": torch._C._get_mkldnn_enabled(),
        "the use of cuDNN": torch._C._get_cudnn_enabled(),
        "deterministic cuDNN": torch._C._get_cudnn_deterministic(),
        "flash attention": torch._C._get_flash_sdp_enabled(),
        "efficient attention": torch._C._get_mem_efficient_sdp_enabled(),
        "cuDNN attention": torch._C._get_cudnn_sdp_enabled(),
        "float16 accumulation": backends.cuda.matmul.allow_fp16_accumulation,
        "the profiler": torch.autograd._profiler_enabled(),
        "the number of dispatch modes": torch._C._len_torch_dispatch_stack(),
        "the number of function modes": torch._C._len_torch_function_stack(),
        "the number of module hooks": len(hooks._global_forward_hooks)
        + len(hooks._global_forward_pre_hooks),
    }


def python_kernels() -> set[str]:
    """Everything registered through `torch.library`, each spelled `aten/mm/CPU`."""
    return torch.library._impls


def registrations(op: Operator) -> str:
    return str(torch._C._dispatch_dump(op.name()))


def operator_profiler(cuda: bool) -> torch.autograd.profiler.profile:
    """Records the operators of every thread, with their shapes."""
    return torch.autograd.profiler.profile(
        use_device="cuda" if cuda else None,
        use_kineto=True,
        record_shapes=True,
        experimental_config=torch._C._profiler._ExperimentalConfig(profile_all_threads=True),
    )


def run_kernel(
    op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], mode: TorchDispatchMode
) -> Any:
    """From a mode's `dispatch`: run a custom operator with the mode on for what it calls."""
    first = next((arg for arg in args if type(arg) is torch.Tensor), None)
    if first is None or first.layout != torch.strided:
        return op(*args, **kwargs)
    key = getattr(torch._C.DispatchKey, torch._C._dispatch_key_for_device(first.device.type))
    with mode:
        return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


def numpy_on_tensors() -> Any:
    """PyTorch's implementation of NumPy's interface, whose arrays hold a `.tensor`."""
    import torch._numpy

    return torch._numpy


@cache
def is_cuda_only(op: Operator) -> bool:
    """Whether it has a kernel for CUDA and none for a CPU."""
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    return has_kernel(op.name(), "CUDA") and not has_kernel(op.name(), "CPU")


@contextmanager
def quick_onnx_export() -> Iterator[None]:
    """Under it `torch.onnx.export` writes the same graphs, without making its tables anew.

    Those take nine tenths of the time of a small export.
    """
    from unittest.mock import patch

    from torch.onnx._internal.exporter import _fx_passes, _registration

    registries = _registration.ONNXRegistry
    with (
        patch.object(registries, "from_torchlib", _cached(registries.from_torchlib)),
        patch.object(_fx_passes, "decompose_with_registry", _decompose_for_onnx),
    ):
        yield


@cache
def _cached(function: Callable[..., Any]) -> Any:
    return staticmethod(cache(function))


@cache
def _onnx_tables(registry: Any) -> tuple[set[Any], dict[Any, Any], dict[Any, Any]]:
    """What the exporter translates, and how it treats each chain and decomposes the rest."""
    from torch.export.exported_program import _split_decomp_table_to_cia_and_python_decomp
    from torch.onnx._internal.exporter import _decomp

    translated = set(_decomp.get_onnx_implemented_overloads(registry))
    table: Any = _decomp.create_onnx_friendly_decomposition_table(translated)
    chains, others = _split_decomp_table_to_cia_and_python_decomp(table)
    return translated, chains, others


def _decompose_for_onnx(program: Any, registry: Any) -> Any:
    from torch._export.utils import _is_cia_op
    from torch.export.exported_program import _decompose_exported_program

    translated, chains, others = _onnx_tables(registry)
    called: set[Any] = {
        node.target
        for module in program.graph_module.modules()
        for node in module.graph.nodes
        if node.op == "call_function" and isinstance(node.target, torch._ops.OperatorBase)
    }
    if any(op.namespace != "aten" for op in called):  # it may be newer than the tables
        translated, chains, others = _onnx_tables.__wrapped__(registry)
    # Overriding every chain is slow, and where nothing is taken apart no others can turn up.
    elif all(op in translated and (op in chains or not _is_cia_op(op)) for op in called):
        chains = {op: chains[op] for op in called if op in chains}
    return _decompose_exported_program(
        program,
        cia_to_decomp=dict(chains),
        python_decomp_table=dict(others),
        joint_loss_index=None,
        decompose_custom_triton_ops=False,
    )


def narrow_product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Of two int8 or float8 matrices, the second column-major."""
    if left.dtype == torch.int8:
        return torch._int_mm(left, right)
    one = torch.ones((), device=left.device)
    return torch._scaled_mm(left, right, one, one, out_dtype=torch.bfloat16)
