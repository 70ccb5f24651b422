"""A failure as one script. An operator's needs nothing but PyTorch."""

import base64
import pprint
import zlib
from dataclasses import replace
from typing import Any

import torch
from jinja2 import Environment, PackageLoader
from torch import Tensor

from kerneljudge.core.fresh import Arguments
from kerneljudge.core.records import Source, Verdict
from kerneljudge.formats.kernelbench.loading import task_problem
from kerneljudge.formats.kernelbench.sizes import resized
from kerneljudge.formats.kernelbench.solution import with_problem_sizes
from kerneljudge.formats.kernelbench.weights import trivial_weights, varied_weight
from kerneljudge.judge.explain import Stored, Trial
from kerneljudge.numerics.formats import ulp, widen
from kerneljudge.numerics.semantics import as_tensor
from kerneljudge.numerics.tensors import is_inexact, raw_bytes, tensors
from kerneljudge.torchapi import storage_id

_SPELLED_OUT = 256  # more values than this are packed
_INTERPRET = '__import__("os").environ["TRITON_INTERPRET"] = "1"'
_BUILTINS = {
    "aten": "reference",
    "decomp": "torch._decomp.decomposition_table[reference]",
    "compile": "torch.compile(lambda *args, **kwargs: reference(*args, **kwargs))",
}


def reproducer(stored: Stored, trial: Trial) -> str | None:
    """Every value from a user or a kernel enters through `repr`, so it stays data."""
    kernel, setup = stored.task.kernel, stored.task.setup
    assert trial.failure is not None and kernel is not None
    if setup and kernel.builtin == "decomp":  # no public call runs a model on decompositions
        return None
    (args, kwargs), parts = _problem(stored, trial) if setup else _operator(stored, trial)
    memories, loader = _Memories(), PackageLoader("kerneljudge.judge")
    templates = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    return templates.get_template("problem.py.j2" if setup else "operator.py.j2").render(
        failure=repr(f"{stored.record.name} on {trial.case.call}: {trial.failure.message}"),
        args=memories.literal(args),
        kwargs=memories.literal(kwargs),
        memories=memories.lines,
        **parts,
    )


def _operator(stored: Stored, trial: Trial) -> tuple[Arguments, dict[str, Any]]:
    kernel = stored.task.kernel
    assert kernel is not None
    family, overload = stored.record.name.split(".")[1:]
    if kernel.source:
        made = f"defined(folder, {kernel.source.entry!r})[{kernel.defines!r}]"
    else:
        made = _BUILTINS[kernel.builtin or "aten"]
    lines = [f"reference = getattr(getattr(torch.ops.aten, {family!r}), {overload!r})"]
    by_property = trial.expectation.defining_property is not None
    outputs = trial.expectation.outputs
    return (trial.case.args, trial.case.kwargs), {
        "files": _files(kernel.source),
        "setup": _setup(stored, [*lines, f"kernel = {made}"]),
        "judged": [o.result for o in outputs if o.judged and o.result is not None],
        "unchecked": by_property and trial.verdict == Verdict.WRONG,
        **({"element": None} if by_property else _element(trial)),
    }


def _problem(stored: Stored, trial: Trial) -> tuple[Arguments, dict[str, Any]]:
    task, settings, case = stored.task, stored.settings, trial.case
    assert task.kernel and task.problem and task.setup
    (problem, make), kernel = task_problem(task, settings), task.kernel
    lines = ['candidate = built(problem["Model"])']
    if kernel.builtin == "compile":
        lines.append("candidate = torch.compile(candidate)")
    elif kernel.source and task.setup.operators is not None:
        flags = f"attempt={settings.attempt}, precision={settings.precision!r}"
        lines.append(f"kernels = kerneljudge.enable(folder, check=True, {flags})")
    elif kernel.source:
        lines = [f"candidate = built(defined(folder, {kernel.source.entry!r})[{kernel.defines!r}])"]
        kernel = with_problem_sizes(kernel, problem)
    kinds = trivial_weights(make(False)) if case.kwargs.get("weights") == "varied" else ()
    moved = [(value, varied_weight(make.seed, value, size).float()) for value, size in kinds]
    held = dict(case.kwargs.get("bits", ()))
    args = tuple(a.view(held[p]) if p in held else a for p, a in enumerate(case.args))
    text = {task.problem.entry: resized(problem.text, problem.sizes)}
    return (args, {"moved": moved, "cotangents": case.kwargs.get("cotangents")}), {
        "files": _files(kernel.source),
        "problem_files": _files(replace(task.problem, files=task.problem.files | text)),
        "problem_entry": repr(task.problem.entry),
        "setup": _setup(stored, lines),
        "seed": make.seed,
        "dtype": task.key.dtype,
        "device": repr(settings.device),
        "evaluate": task.setup.evaluate,
        "precision": repr(settings.precision),
    }


def _files(source: Source | None) -> str:
    return pprint.pformat({**source.files, **source.binaries} if source else {}, width=100)


def _setup(stored: Stored, lines: list[str]) -> str:
    source = stored.task.kernel.source if stored.task.kernel else None
    interpreted = stored.settings.device == "cpu" and source and "triton" in str(source.files)
    return "\n".join([_INTERPRET, *lines] if interpreted else lines)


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
