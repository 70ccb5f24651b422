"""Loading a folder's kernels, and sending PyTorch's operators to them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kerneljudge.core.sources import import_file, importing_from
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.folders import find_implementations
from kerneljudge.numerics.calls import Call, find_operator
from kerneljudge.numerics.tensors import tensors
from kerneljudge.numerics.unfused import run_as_usual, unfused
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.torchapi import (
    DispatchMode,
    Operator,
    active_modes,
    aten_overrides,
    below_autograd,
    is_chain,
    outside_modes,
    run_chain,
    schema,
)

Function = Callable[..., Any]
Invoke = Callable[[Call, Function], Any]


def _plainly(call: Call, kernel: Function) -> Any:
    return kernel(*call.args, **call.kwargs)


class Routing(DispatchMode):
    """Sends operators to kernels. The operators that a kernel itself calls go to PyTorch."""

    def __init__(self, kernels: Mapping[Operator, Function], invoke: Invoke = _plainly) -> None:
        super().__init__()
        self.kernels, self.invoke = kernels, invoke
        self.calls: Counter[str] = Counter()

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(op, args, kwargs)
        if (kernel := self.kernels.get(op)) is not None:
            self.calls[str(op)] += 1
            return self.invoke(call, kernel)
        if is_chain(op):  # inference mode shows these whole
            with self:
                return run_chain(op, *args, **kwargs)
        return run_as_usual(call)

    @contextmanager
    def active(self) -> Iterator[None]:
        chains = [op for op in self.kernels if is_chain(op) and not schema(op).aliases]
        with aten_overrides() as library:
            for op in chains:
                for key in ("AutogradCPU", "AutogradCUDA"):
                    library.impl(op, partial(self._chain, op), key, allow_override=True)
            with unfused(), self:
                yield

    def _chain(self, op: Operator, /, *args: Any, **kwargs: Any) -> Any:
        """Route `linear` or `layer_norm` whole, which PyTorch would first take apart."""
        graph = torch.is_grad_enabled() and any(t.requires_grad for t in tensors((args, kwargs)))
        if self not in active_modes() or (graph and torch.Tag.nondeterministic_seeded in op.tags):
            return run_chain(op, *args, **kwargs)
        with below_autograd():
            result = op(*args, **kwargs)
        if not graph:
            return result
        # A chain has no derivative of its own: the parts' graph takes the kernel's values.
        with outside_modes():
            parts = run_chain(op, *args, **kwargs)
            for part, value in zip(tensors(parts), tensors(result), strict=True):
                part.data.copy_(value)
        return parts


def load_kernels(
    root: Path, attempt: int | None, only: Iterable[str] | None = None
) -> dict[Operator, Function]:
    found = find_implementations(root, attempt)
    if not found:
        raise InputError(f"{root}: no kernels. Each is <operator>/<operator>_implementation*.py.")
    kernels, modules, emulators = {}, {}, {}
    for name in found if only is None else only:
        file, function, fault = found[name].file, found[name].function, found[name].fault
        if fault:
            raise InputError(f"{file.parent}: {fault}")
        if file not in modules:
            emulators[file] = Emulator(file.read_text(errors="replace"))
            load = import_file if torch.cuda.is_available() else emulators[file].wrap(import_file)
            with importing_from(file.parent):  # two operators may each have a `helpers.py`
                modules[file] = load(file.absolute(), root.absolute())
            sys.path.append(str(file.parent.absolute()))  # for imports inside its functions
        kernel = getattr(modules[file], function, None)
        if not callable(kernel):
            raise InputError(f"{file} does not define {function}.")
        emulated = emulators[file].wrap(kernel)
        needs_it = emulators[file].for_gpu and not torch.cuda.is_available()
        kernels[find_operator(name)] = emulated if needs_it else kernel
    return kernels
