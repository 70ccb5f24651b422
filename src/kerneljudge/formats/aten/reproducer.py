"""An operator's failure as one script, which needs nothing but PyTorch."""

import base64
import pprint
import zlib
from typing import Any

import torch
from jinja2 import Environment, PackageLoader
from torch import Tensor

from kerneljudge.core.problem import Replay
from kerneljudge.core.records import Task, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.numerics.formats import ulp, widen
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.tensors import is_inexact, raw_bytes, tensors
from kerneljudge.torchapi import storage_id

_SPELLED_OUT = 256  # more values than this are packed
_BUILTINS = {
    "aten": "reference",
    "decomp": "torch._decomp.decomposition_table[reference]",
    "compile": "torch.compile(lambda *args, **kwargs: reference(*args, **kwargs))",
}


def reproducer(task: Task, settings: Settings, replay: Replay) -> str | None:
    """The script. Every value from a user or a kernel enters through `repr`, and so stays data."""
    kernel, case, expectation = task.kernel, replay.case, replay.expectation
    assert replay.failure is not None and kernel is not None
    family, overload = task.key.name.split(".")[1:]
    setup = [f"reference = getattr(getattr(torch.ops.aten, {family!r}), {overload!r})"]
    if kernel.source:
        if settings.device == "cpu" and "triton" in str(kernel.source.files):
            return None  # it needs our emulation
        setup.append(f"kernel = defined(folder, {kernel.source.entry!r})[{kernel.defines!r}]")
    elif kernel.builtin in _BUILTINS:
        setup.append(f"kernel = {_BUILTINS[kernel.builtin]}")
    else:
        return None
    files = {**kernel.source.files, **kernel.source.binaries} if kernel.source else {}
    by_property = expectation.defining_property is not None
    memories, loader = _Memories(), PackageLoader("kerneljudge.formats.aten")
    templates = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    return templates.get_template("operator.py.j2").render(
        failure=repr(f"{task.key.name} on {case.call}: {replay.failure.message}"),
        args=memories.literal(case.args),
        kwargs=memories.literal(case.kwargs),
        memories=memories.lines,
        files=pprint.pformat(files, width=100),
        setup="\n".join(setup),
        judged=[o.result for o in expectation.outputs if o.judged and o.result is not None],
        unchecked=by_property and replay.verdict == Verdict.WRONG,
        **({"element": None} if by_property else _element(replay)),
    )


def _element(replay: Replay) -> dict[str, Any]:
    """Where the worst element is, its true value, and how far from that it may be."""
    failure, expectation = replay.failure, replay.expectation
    if failure is None or failure.element is None:
        return {"element": None}
    position, output = next(
        (p, o) for p, o in enumerate(expectation.outputs) if o.name == failure.output
    )
    own = as_tensor(output.of(expectation.reference))
    budget = next(expectation.budgets(), [None] * (position + 1))[position]
    truth = widen((budget.truth if budget else own)[failure.element])
    allowed = 0.0
    if is_inexact(own) and budget and bool(truth.isfinite()):
        # A kernel that gave NaN has no error in ULPs, and any near value will show a fix.
        ulps = failure.allowed_ulps if failure.allowed_ulps is not None else 1024
        allowed = ulps * float(ulp(truth, own.dtype))
    where = (
        f"got[{output.result}]" if output.result is not None else f"got_inputs[{output.argument}]"
    )
    return {
        "element": failure.element,
        "output": where,
        "truth": repr(truth.item()),
        "allowed": allowed,
    }


class _Memories:
    """Python source for nested arguments, keeping strides and shared memory."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[int, str] = {}

    def literal(self, value: Any) -> str:
        if isinstance(value, Tensor):
            layout = f"{tuple(value.shape)}, {value.stride()}, {value.storage_offset()}"
            view = f"{self._memory(value)}.as_strided({layout})"
            return f"{view}.conj()" if value.is_conj() else view
        if isinstance(value, list | tuple) and (tensors(value) or isinstance(value, tuple)):
            items = "".join(f"{self.literal(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{k!r}: {self.literal(v)}" for k, v in value.items()) + "}"
        return f"torch.device({str(value)!r})" if isinstance(value, torch.device) else repr(value)

    def _memory(self, tensor: Tensor) -> str:
        if storage_id(tensor) not in self._names:
            name = self._names[storage_id(tensor)] = f"memory_{len(self._names)}"
            data = raw_bytes(tensor).cpu()
            most = 0 if tensor.is_complex() else _SPELLED_OUT
            if len(data) <= most * tensor.itemsize:
                values = data.view(tensor.dtype).tolist() if len(data) else []
                made = f"torch.tensor({values!r}, dtype={tensor.dtype})"
            else:
                text = base64.b85encode(zlib.compress(data.numpy().data)).decode()
                made = f"unpacked({text!r}, {tensor.dtype})"
            self.lines.append(f"{name} = {made}.cuda()" if tensor.is_cuda else f"{name} = {made}")
        return self._names[storage_id(tensor)]
