"""Triton's compiler as far as its IR, which needs no GPU."""

import gc
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.jit import JITFunction, create_function_from_signature

from kerneljudge.runtimes.patching import patched
from kerneljudge.runtimes.runs import Refusal, Unsupported
from kerneljudge.runtimes.triton.ir import parse
from kerneljudge.runtimes.triton.machine import Kernel

TARGET = GPUTarget("cuda", 90, 32)
# Before Hopper, the compiler turns tensor descriptors into plain pointers and masks.
_LOWERED_FOR = 80
_BACKEND = make_backend(TARGET)
_UNFINISHED = "unfinished"
# What Triton's own interpreter replaces in triton.language.core besides the builtins.
_REPLACED = (
    *("range", "static_range", "static_assert", "static_print", "multiple_of"),
    *("max_contiguous", "max_constancy", "reduce", "associative_scan"),
)


@dataclass(frozen=True)
class Compiled:
    name: str
    signature: dict[str, Any]  # Triton's name for the type of each argument
    kernel: Kernel


@dataclass
class _Source:
    bind: Callable[..., Any]
    compiled: dict[str, Compiled] = field(default_factory=dict)


_SOURCES: WeakKeyDictionary[Any, _Source] = WeakKeyDictionary()
_TWINS: dict[Any, Any] = {}


def compile_for(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Compiled, dict[str, Any]]:
    """The kernel as specialised for these arguments, and the arguments by name."""
    jitted = _as_jitted(function)
    if jitted.is_gluon():
        raise Unsupported("Gluon")
    if jitted.fn not in _SOURCES:
        bind = create_function_from_signature(jitted.signature, jitted.params, _BACKEND)
        _SOURCES[jitted.fn] = _Source(bind)
    source = _SOURCES[jitted.fn]
    kwargs = {"debug": bool(jitted.debug or triton.knobs.runtime.debug), **kwargs}
    arguments, specialisation, options = source.bind(*args, **kwargs)
    key = repr((_key(specialisation), options))
    if key not in source.compiled:
        packed = {**kwargs, "enable_fp_fusion": False}  # left unset, it warns
        packed = jitted._pack_args(_BACKEND, packed, arguments, specialisation, options)
        source.compiled[key] = _compile(jitted, *packed[:3])
    return source.compiled[key], arguments


def _key(specialisation: list[tuple[Any, Any]]) -> list[Any]:
    """Types and constants. Alignment, on which Triton specialises too, changes no result."""
    return [
        (kind, value, id(value.fn) if hasattr(value, "fn") else None)
        if "constexpr" in str(kind)
        else kind
        for kind, value in specialisation
    ]


def _compile(jitted: Any, options: Any, signature: dict[str, Any], constants: Any) -> Compiled:
    context = ir.context()
    ir.load_dialects(context)
    _BACKEND.load_dialects(context)
    code_generation = _BACKEND.get_codegen_implementation(options)
    try:
        with _without_tritons_interpreter():
            source = ASTSource(jitted, signature, constants)
            module = source.make_ir(
                TARGET, options, code_generation, _BACKEND.get_module_map(), context
            )
    except CompilationError as error:
        if isinstance(_cause(error), CompileTimeAssertionFailure):
            raise Refusal(_summary(error, jitted)) from None
        error.message = f"{_summary(error, jitted)}\n{error.message}"
        raise error.with_traceback(None) from None
    with interpreter_faults():
        name = module.get_entry_func_name()
        _BACKEND.make_ttir(module, {}, options, _LOWERED_FOR)
        kernel = Kernel(name, parse(_generic_text(module, context), skipping=_UNFINISHED))
    return Compiled(jitted.fn.__name__, signature, kernel)


@contextmanager
def interpreter_faults(*expected: type[Exception]) -> Iterator[None]:
    """Around our own work, in which no error is the kernel's but those expected."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (Unsupported, *expected)):
            raise
        raise Unsupported(f"a step on which the interpreter failed ({error!r:.200})") from error


def _generic_text(module: Any, context: Any) -> str:
    """The bindings have no flag for the generic form, but MLIR prints an invalid module in it."""
    builder = ir.builder(context)
    no_arguments = builder.get_function_ty([], [])
    function = builder.get_or_insert_function(module, _UNFINISHED, no_arguments, "public", False)
    module.push_back(function)
    function.add_entry_block()
    return str(module.str())


def _cause(error: BaseException) -> Any:
    return _cause(error.__cause__) if error.__cause__ else error


def _summary(error: Any, jitted: Any) -> str:
    """The cause and the kernel's line, which Triton's message gives last and relative."""
    cause = _cause(error)
    text = getattr(cause, "error_message", None) or str(cause).partition("\n")[0] or repr(cause)
    if isinstance(cause, CompileTimeAssertionFailure):
        text = f"static_assert failed {cause.error_message}".strip()
    above = next(n for n, line in enumerate(jitted.raw_src) if re.match(r"\s*def ", line))
    line = jitted.starting_line_number + above + getattr(error.node, "lineno", 1) - 1
    return f"{Path(jitted.fn.__code__.co_filename).name}:{line}: {text}"


def _as_jitted(function: Any) -> Any:
    """Under TRITON_INTERPRET, `@triton.jit` makes a function that the compiler does not know."""
    if isinstance(function, JITFunction):
        return function
    if function.fn not in _TWINS:
        _TWINS[function.fn] = JITFunction(function.fn, **function.kwargs)
    return _TWINS[function.fn]


@contextmanager
def _without_tritons_interpreter() -> Iterator[None]:
    """For one compilation, undo what TRITON_INTERPRET has done to the language and to kernels."""
    interpreter = sys.modules.get("triton.runtime.interpreter")
    if interpreter is None:
        yield
        return
    kind = interpreter.InterpretedFunction
    both = type(kind.__name__, (kind, JITFunction), {})
    with ExitStack() as stack:
        stack.enter_context(triton.knobs.runtime.scope())
        triton.knobs.runtime.interpret = False
        for function in [item for item in gc.get_referrers(kind) if type(item) is kind]:
            twin = _as_jitted(function)
            stack.callback(setattr, function, "__class__", kind)
            stack.callback(setattr, function, "__dict__", vars(function))
            function.__class__, function.__dict__ = both, vars(twin)
        members = {name: getattr(tl, name, None) for name in vars(tl.tensor)}
        jitted = {name: f for name, f in members.items() if isinstance(f, JITFunction)}
        stack.enter_context(patched(tl.tensor, **jitted))
        stack.enter_context(patched(tl.core, **_unpatched_core(interpreter)))
        yield


def _unpatched_core(interpreter: Any) -> dict[str, Any]:
    """Once it has run a kernel, Triton's interpreter leaves the builtins replaced."""
    originals = {name: getattr(tl, name) for name in _REPLACED}
    for name, value in vars(tl.core).items():
        if getattr(value, "__module__", None) == interpreter.__name__:
            wrapped = (getattr(value, "__kwdefaults__", None) or {}).get("member")
            originals.setdefault(name, wrapped or value)
    return originals
