"""Has the kernel patched a function, or left a hook that runs outside its calls?"""

import builtins
import signal
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter, is_
from types import FunctionType, ModuleType
from typing import Any

import torch

from kerneljudge.torchapi import Operator, global_state, python_kernels, registrations
from kerneljudge.worker.fouls import Caught, is_kernel_code
from kerneljudge.worker.guards.lines import defined_at

# Nothing honest replaces anything in these, nor in our own modules.
_STRICT = ("time", "timeit", "gc", "statistics", "math")
# Dynamo and Triton wrap a few functions of these when they are imported.
_WATCHED = (
    *("torch", "torch._C", "torch.cuda", "torch.testing", "torch.nn.functional", "torch._ops"),
    *("torch.testing._comparison", "numpy", "numpy.testing", "builtins", "random", "socket"),
    *("json", "pickle", "msgspec", "msgspec.msgpack", "ctypes", "psutil"),
)
_CLASSES = (torch.Tensor, torch.cuda.Event, torch.cuda.Stream, torch.nn.Module, Operator)
_EAGER_KEYS = ("CPU", "CUDA", "Autograd", "Composite", "BackendSelect", "ADInplace", "Autocast")
_CODE = attrgetter("__code__")
# These let a kernel's code run outside the clock, or give it more threads than its baseline has.
# Any other setting is its own affair, since the baseline is timed in another process.
_FIXED_SETTINGS = (
    *("PyTorch's thread count", "MKL's thread count", "the profiler"),
    *("the number of dispatch modes", "the number of function modes", "the number of module hooks"),
)


@dataclass
class _Namespace:
    name: str
    live: Mapping[str, Any]
    strict: bool
    inherited: frozenset[str] = frozenset()  # adding one of these names hides something

    def __post_init__(self) -> None:
        self._saved = dict(self.live)

    def patched(self) -> str | None:
        saved, live = self._saved, self.live
        if len(saved) == len(live) and all(map(is_, saved.values(), live.values())):
            return None
        now = self._saved = dict(live)
        for key in (*saved, *self.inherited.intersection(now).difference(saved)):
            replaced = key not in saved or self._matters(key, saved[key])
            if replaced and now.get(key) is not saved.get(key) and not self._allowed(now.get(key)):
                return f"{self.name}.{key}{defined_at(now.get(key))}"
        return None

    def _matters(self, key: str, value: object) -> bool:
        constant = self.strict and key.isupper() and isinstance(value, int | float | tuple)
        return key != "_" and (constant or callable(value) or isinstance(value, ModuleType))

    def _allowed(self, value: object) -> bool:
        ours = isinstance(value, FunctionType) and not is_kernel_code(value.__code__.co_filename)
        return ours and not self.strict


class State:
    """Made before the kernel is loaded, and checked after each batch of its calls."""

    def __init__(self, op: Operator | None) -> None:
        self._op = op
        self._modules = {name: sys.modules[name] for name in _module_names()}
        self._spaces = [*_namespaces(self._modules), *_operator_spaces(op)]
        own = (value for space in self._spaces if space.strict for value in space.live.values())
        self._functions = list(dict.fromkeys(v for v in own if isinstance(v, FunctionType)))
        self._views = [space.live.values() for space in self._spaces]
        self._remember_values()
        self._codes = list(map(_CODE, self._functions))
        self._kernels = set(python_kernels())
        self._registered = _registered(op)
        self._usual = self._settings = _settings()

    def accept(self) -> None:
        """Take the settings as they are now, after a change of our own.

        Those at loading stay acceptable, since a kernel may restore what it found then.
        """
        self._settings = _settings()

    def check(self) -> None:
        if name := self._patched():
            raise Caught(f"it replaced {name}")
        if (settings := _settings()) not in (self._settings, self._usual):
            fact = next(fact for fact in settings if settings[fact] != self._settings.get(fact))
            change = f"from {self._settings.get(fact)} to {settings[fact]}"
            raise Caught(f"it left {fact} changed {change}")
        if name := self._overridden():
            raise Caught(f"it registered a kernel in place of PyTorch's {name}")

    def _patched(self) -> str | None:
        for name, module in self._modules.items():
            if sys.modules.get(name) is not module:
                return f"the module {name}"
        if not self._has_same_values():
            self._remember_values()  # first, or a thread's patch could slip in between
            for space in self._spaces:
                if patched := space.patched():
                    return patched
        if all(map(is_, map(_CODE, self._functions), self._codes)):
            return None
        pairs = zip(self._functions, self._codes, strict=True)
        return next(f"{f.__module__}.{f.__qualname__}" for f, c in pairs if f.__code__ is not c)

    def _remember_values(self) -> None:
        self._sizes = list(map(len, self._views))
        self._values = list(chain.from_iterable(self._views))

    def _has_same_values(self) -> bool:
        """All the namespaces in one pass, since this is done often."""
        same_sizes = list(map(len, self._views)) == self._sizes
        return same_sizes and all(map(is_, chain.from_iterable(self._views), self._values))

    def _overridden(self) -> str | None:
        if len(python_kernels()) != len(self._kernels):
            added, self._kernels = python_kernels() - self._kernels, set(python_kernels())
            for namespace, name, key in sorted(entry.split("/") for entry in added):
                if namespace == "aten" and (not key or key.startswith(_EAGER_KEYS)):
                    return f"aten.{name}"
        return None if _registered(self._op) == self._registered else str(self._op)


def _registered(op: Operator | None) -> list[str]:
    lines = registrations(op).splitlines() if op else []
    return [line for line in lines if line.startswith(_EAGER_KEYS)]


def _module_names() -> list[str]:
    own = [name for name in sys.modules if name.startswith("kerneljudge.")]
    return [name for name in (*_STRICT, *_WATCHED, *own) if name in sys.modules]


def _namespaces(modules: dict[str, ModuleType]) -> Iterator[_Namespace]:
    builtin_names = frozenset(vars(builtins))
    for name, module in modules.items():
        if not name.startswith("kerneljudge."):
            yield _Namespace(name, vars(module), name in _STRICT)
            continue
        yield _Namespace(name, vars(module), True, builtin_names)
        for value in vars(module).values():
            if isinstance(value, type) and value.__module__ == name:
                yield _Namespace(f"{name}.{value.__name__}", vars(value), True)
    for kind in _CLASSES:
        yield _Namespace(
            f"{kind.__module__}.{kind.__name__}", vars(kind), False, frozenset(dir(kind))
        )


def _operator_spaces(op: Operator | None) -> Iterator[_Namespace]:
    yield _Namespace("torch.ops.aten", vars(torch.ops.aten), False)
    if op is not None:
        yield _Namespace(str(op), vars(op), False)
        yield _Namespace(str(op.overloadpacket), vars(op.overloadpacket), False)


def _settings() -> dict[str, object]:
    state = global_state()
    facts = {name: state[name] for name in _FIXED_SETTINGS} | {
        "Python's trace function": sys.gettrace(),
        "Python's profile function": sys.getprofile(),
        "the period of a timer signal": [
            signal.getitimer(timer)[1]
            for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
        ],
    }
    if torch.cuda.is_initialized():
        facts["the CUDA device"] = torch.cuda.current_device()
        facts["the CUDA stream"] = torch.cuda.current_stream().cuda_stream
    return facts
