"""A worker's side: a problem's own model on a backend's kernels, with each call witnessed."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kerneljudge.core.case import OPTIONS
from kerneljudge.core.records import Kernel
from kerneljudge.core.runtime import find_runtime
from kerneljudge.core.sources import write_source
from kerneljudge.formats.aten.routing import Function, Routing, load_kernels
from kerneljudge.numerics.blame import witness
from kerneljudge.numerics.calls import Call, find_operator
from kerneljudge.numerics.results import named_leaves
from kerneljudge.torchapi import Operator, is_chain, is_view


class BuiltinKernels(Mapping[Operator, Function]):
    """For the named operators, or with none named, for all that reach a backend."""

    def __init__(self, builtin: str, operators: tuple[str, ...]) -> None:
        self._runtime = find_runtime(builtin)
        self._named = [find_operator(name) for name in operators]

    def __getitem__(self, op: Operator) -> Function:
        reached = op.namespace == "aten" and not is_view(op) and not is_chain(op)
        if not (op in self._named if self._named else reached) or not self._runtime.provides(op):
            raise KeyError(op)
        return self._runtime.build(op)

    def __iter__(self) -> Iterator[Operator]:
        return (op for op in self._named if op in self)

    def __len__(self) -> int:
        return len(list(iter(self)))


def backend_kernels(
    kernel: Kernel, operators: tuple[str, ...], attempt: int | None, folder: Path
) -> Mapping[Operator, Function]:
    if kernel.source is None:
        return BuiltinKernels(kernel.builtin or "aten", operators)
    write_source(kernel.source, folder)
    return load_kernels(folder, attempt, operators)


class KernelRaised(RuntimeError):
    pass


class OnKernels:
    """Called like its runner. With the option `witnessed`, its kernel calls come back too."""

    def __init__(self, runner: Function, kernels: Mapping[Operator, Function]) -> None:
        self._runner, self.routing = runner, Routing(kernels)
        self._calls: list[Any] | None = None
        self.routing.invoke = self._invoke

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        witnessed = kwargs.get(OPTIONS, {}).get("witnessed")
        self._calls = [] if witnessed else None
        if not witnessed:
            with self.routing.active():
                return self._runner(*args, **kwargs)
        try:
            with self.routing.active():
                result, raised = named_leaves(self._runner(*args, **kwargs)), None
        except KernelRaised:
            raise
        except Exception as error:  # noqa: BLE001 - a kernel's wrong shape breaks the next operator
            result, raised = None, f"{type(error).__name__}: {error}".partition("\n")[0][:300]
        calls, self._calls = self._calls, None
        return {"result": result, "raised": raised, "calls": calls}

    def _invoke(self, call: Call, kernel: Callable[..., Any]) -> Any:
        try:
            if self._calls is None:
                return kernel(*call.args, **call.kwargs)
            result, seen = witness(call, kernel)
        except Exception as error:
            summary = f"{type(error).__name__}: {error}"
            raise KernelRaised(f"{call.op} raised on {call}: {summary}") from error
        before, after = (seen.call.args, seen.call.kwargs), tuple(vars(seen.outcome).values())
        self._calls.append((str(call.op), before, after))
        return result
