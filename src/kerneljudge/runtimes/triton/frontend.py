"""Triton's compiler as far as its IR, which needs no GPU."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.jit import create_function_from_signature

from kerneljudge.runtimes.gpu import Target
from kerneljudge.runtimes.runs import Refusal, Unsupported
from kerneljudge.runtimes.triton.ir import parse
from kerneljudge.runtimes.triton.kernel import Kernel
from kerneljudge.runtimes.triton.own_interpreter import as_jitted, without_tritons_interpreter
from kerneljudge.runtimes.triton.promises import marking

# Before Hopper, the compiler turns tensor descriptors into plain pointers and masks.
_LOWERED_FOR = 80
_UNFINISHED = "unfinished"


@dataclass
class Family:
    """The variants that differ only in their arguments' alignment, which changes no result."""

    kernel: Kernel | None = None
    misfit: bool = False  # one of them cannot be launched on the target
    plain: "Variant | None" = None  # whose PTX is run, if the interpreter cannot run them


@dataclass(eq=False)
class Variant:
    """A kernel as Triton specialises it for some arguments."""

    jitted: Any
    target: Target
    family: Family
    options: Any
    signature: dict[str, Any]  # Triton's name for the type of each argument
    constants: dict[Any, Any]
    alignments: dict[Any, Any]
    builds: dict[int, Any] = field(default_factory=dict)  # by depth

    @property
    def name(self) -> str:
        return str(self.jitted.fn.__name__)

    @property
    def backend(self) -> Any:
        return _backend(self.target)

    def source(self) -> Any:
        kind = ASTSource
        if self.jitted.is_gluon():
            kind = import_module("triton.experimental.gluon._runtime").GluonASTSource
        return kind(self.jitted, self.signature, self.constants, self.alignments)

    def digest(self) -> str:
        with without_tritons_interpreter():
            return f"{self.source().hash()} {self.options}"

    def module(self) -> Any:
        """Its first IR. Raises the errors of Triton's front end."""
        backend, context = self.backend, ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        generation = backend.get_codegen_implementation(self.options), backend.get_module_map()
        try:
            with without_tritons_interpreter():
                return self.source().make_ir(backend.target, self.options, *generation, context)
        except CompilationError as error:
            failure, summary = error.with_traceback(None), _summary(error, self.jitted)
        if isinstance(_cause(failure), CompileTimeAssertionFailure):
            raise Refusal(summary)
        # A report may keep it, and the compiler's frames hold objects that must not outlive Triton.
        failure.message, failure.__context__ = f"{summary}\n{failure.message}", None
        raise failure from None

    def kernel(self) -> Kernel | None:
        """Its IR for the interpreter, which Gluon lacks. Raises as `module` does."""
        if self.jitted.is_gluon():
            if not self.builds:
                self.module()
        elif self.family.kernel is None:
            with marking(descriptors=self.target.name not in ("sm_80", "gfx942")):
                module = self.module()
            with interpreter_faults():
                name = module.get_entry_func_name()
                lowered_for = () if self.target.is_amd else (_LOWERED_FOR,)
                self.backend.make_ttir(module, {}, self.options, *lowered_for)
                self.family.kernel = Kernel(name, parse(_generic_text(module), _UNFINISHED))
        return self.family.kernel


@dataclass
class _Source:
    bind: Callable[..., Any]
    variants: dict[str, Variant] = field(default_factory=dict)
    families: dict[str, Family] = field(default_factory=dict)


_SOURCES: WeakKeyDictionary[Any, dict[Target, _Source]] = WeakKeyDictionary()


def specialise(
    function: Any, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Variant, dict[str, Any]]:
    """The variant for these arguments, and the arguments by name."""
    jitted, backend = as_jitted(function), _backend(target)
    sources = _SOURCES.setdefault(jitted.fn, {})
    if target not in sources:
        bind = create_function_from_signature(jitted.signature, jitted.params, backend)
        sources[target] = _Source(bind)
    source = sources[target]
    kwargs = {"debug": bool(jitted.debug or triton.knobs.runtime.debug), **kwargs}
    arguments, specialisation, options = source.bind(*args, **kwargs)
    family_key = repr((_types_and_constants(specialisation), options))
    key = f"{family_key} {specialisation}"
    if key not in source.variants:
        kwargs = {"enable_fp_fusion": True, **kwargs}  # left unset, it warns
        packed = jitted._pack_args(backend, kwargs, arguments, specialisation, options)
        family = source.families.setdefault(family_key, Family())
        source.variants[key] = Variant(jitted, target, family, *packed)
    return source.variants[key], arguments


@cache
def _backend(target: Target) -> Any:
    vendor = "hip" if target.is_amd else "cuda"
    return make_backend(GPUTarget(vendor, target.arch, target.warp_size))


def _types_and_constants(specialisation: list[tuple[Any, Any]]) -> list[Any]:
    return [
        (kind, value, id(value.fn) if hasattr(value, "fn") else None)
        if "constexpr" in str(kind)
        else kind
        for kind, value in specialisation
    ]


@contextmanager
def interpreter_faults(*expected: type[Exception]) -> Iterator[None]:
    """Around our own work, in which no error is the kernel's but those expected."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (Unsupported, *expected)):
            raise
        raise Unsupported(f"a step on which the interpreter failed ({error!r:.200})") from error


def _generic_text(module: Any) -> str:
    """The bindings have no flag for the generic form, but MLIR prints an invalid module in it."""
    builder = ir.builder(module.context)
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
