"""Compiling kernels though TRITON_INTERPRET has made them, and the language, its own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from kerneljudge.runtimes.patching import patched

# What Triton's own interpreter replaces in triton.language.core besides the builtins.
_REPLACED = (
    *("range", "static_range", "static_assert", "static_print", "multiple_of"),
    *("max_contiguous", "max_constancy", "reduce", "associative_scan"),
)
_TWINS: dict[Any, Any] = {}


def as_jitted(function: Any) -> Any:
    """Under TRITON_INTERPRET, `@triton.jit` makes a function that the compiler does not know."""
    if isinstance(function, JITFunction):
        return function
    if function.fn not in _TWINS:
        _TWINS[function.fn] = JITFunction(function.fn, **function.kwargs)
    return _TWINS[function.fn]


@contextmanager
def without_tritons_interpreter() -> Iterator[None]:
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
            twin = as_jitted(function)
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
