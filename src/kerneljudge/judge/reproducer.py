"""A failure as a script that needs nothing but PyTorch."""

import base64
import pprint
import zlib
from typing import Any

import torch
from jinja2 import Environment, PackageLoader
from torch import Tensor

from kerneljudge.judge.explain import Stored, Trial
from kerneljudge.numerics.formats import ulp, widen
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.tensors import is_inexact, raw_bytes, tensors
from kerneljudge.store.records import Source, Verdict
from kerneljudge.torchapi import storage_id

_SPELLED_OUT = 256  # more values than this are packed
_BUILTINS = {
    "aten": "reference",
    "decomp": "torch._decomp.decomposition_table[reference]",
    "compile": "torch.compile(lambda *args, **kwargs: reference(*args, **kwargs))",
}


def reproducer(stored: Stored, trial: Trial) -> str:
    """Every value from a user or a kernel enters through `repr`, so it stays data."""
    assert trial.failure is not None and stored.task.kernel is not None
    loader = PackageLoader("kerneljudge.judge")
    template = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    memories = _Memories()
    args, kwargs = memories.literal(trial.case.args), memories.literal(trial.case.kwargs)
    judged = [o.result for o in trial.expectation.outputs if o.judged and o.result is not None]
    by_property = trial.expectation.defining_property is not None
    return template.get_template("reproducer.py.j2").render(
        failure=repr(f"{stored.record.name} on {trial.case.call}: {trial.failure.message}"),
        files=_files(stored.task.kernel.source),
        memories=memories.lines,
        args=args,
        kwargs=kwargs,
        setup=_setup(stored),
        judged=judged,
        unchecked=by_property and trial.verdict == Verdict.WRONG,
        **({"element": None} if by_property else _element(trial)),
    )


def _files(source: Source | None) -> str:
    return pprint.pformat({**source.files, **source.binaries} if source else {}, width=100)


def _setup(stored: Stored) -> str:
    kernel, lines = stored.task.kernel, []
    assert kernel is not None
    if stored.settings.device == "cpu" and kernel.source and "triton" in str(kernel.source.files):
        lines.append('__import__("os").environ["TRITON_INTERPRET"] = "1"')
    family, overload = stored.record.name.split(".")[1:]
    lines.append(f"reference = getattr(getattr(torch.ops.aten, {family!r}), {overload!r})")
    if kernel.source is None:
        return "\n".join([*lines, f"kernel = {_BUILTINS[kernel.builtin or 'aten']}"])
    loaded = f"defined(FILES, {kernel.source.entry!r}, {kernel.defines!r}, *sys.argv[1:2])"
    return "\n".join([*lines, f"kernel = {loaded}"])


def _element(trial: Trial) -> dict[str, Any]:
    """Where the worst element is, its true value, and how far from that it may be."""
    failure, expectation = trial.failure, trial.expectation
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
            return f"{self._memory(value)}.as_strided({layout})" + ".conj()" * value.is_conj()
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
            if len(data) <= _SPELLED_OUT * tensor.itemsize and not (
                tensor.is_complex() and len(data)
            ):
                values = data.view(tensor.dtype).tolist() if len(data) else []
                made = f"torch.tensor({values!r}, dtype={tensor.dtype})"
            else:
                text = base64.b85encode(zlib.compress(data.numpy().data)).decode()
                made = f"unpacked({text!r}, {tensor.dtype})"
            self.lines.append(f"{name} = {made}" + ".cuda()" * tensor.is_cuda)
        return self._names[storage_id(tensor)]
