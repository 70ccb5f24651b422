"""A function problem that is a Python file: `reference`, `get_inputs()` and perhaps `candidate`."""

import ast
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kerneljudge.candidates.enable import importing_from
from kerneljudge.core.assumptions import parse_assumptions
from kerneljudge.core.case import Arguments, Case, CaseRng, Function
from kerneljudge.core.problem import Contract
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.core.sources import add_to_path, write_source
from kerneljudge.errors import InputError
from kerneljudge.formats.function.modules import MODULE, entry_text, problem_code, run_module
from kerneljudge.formats.function.problem import FunctionProblem, Workload
from kerneljudge.formats.function.separation import problem_part
from kerneljudge.formats.function.sizes import resized
from kerneljudge.numerics.calls import describe
from kerneljudge.numerics.formats import default_dtype
from kerneljudge.numerics.nested import map_leaves
from kerneljudge.numerics.tensors import tensors
from kerneljudge.runtimes.arrays import recast_array
from kerneljudge.runtimes.emulation import is_emulated
from kerneljudge.search.arguments import flatten, unflatten
from kerneljudge.search.cases import Search

REQUIRED = ("reference", "get_inputs")
CANDIDATE = "candidate"
_OPTIONAL = ("get_workloads", "ASSUME", "SCRATCH")


class FileProblem(FunctionProblem):
    """Its task's `spec` holds `sizes` to replace, and the `dtype` that float32 inputs become."""

    def __init__(self, task: Task, settings: Settings) -> None:
        assert task.problem is not None
        self._source = task.problem
        with problem_code(self._source.entry):
            self._text = resized(entry_text(self._source), task.spec.get("sizes", {}))
            self._tree = ast.parse(self._text, self._source.entry)
            self._own = problem_part(self._tree, REQUIRED + _OPTIONAL, CANDIDATE)
        super().__init__(task, settings)
        # Kept, since the file may find its data by `__file__`.
        self._folder = tempfile.TemporaryDirectory(prefix="kerneljudge-problem-")
        entry = write_source(self._source, Path(self._folder.name))
        with importing_from(entry.parent):
            load = self.emulator.wrap(run_module)
            self._module, self._default_dtype = load(self._text, str(entry), self._own)
        sys.modules[MODULE] = self._module  # a worker finds the inputs' classes there
        for name in REQUIRED:
            if not callable(getattr(self._module, name, None)):
                raise InputError(f"{self._source.entry} does not define {name}.")
        self.contract = Contract(scratch=tuple(_listed(getattr(self._module, "SCRATCH", ()))))
        assumed = parse_assumptions(getattr(self._module, "ASSUME", ()))
        self.settings = replace(settings, assume=(*settings.assume, *assumed))
        if sizes := task.spec.get("sizes"):
            self.remark("resized", f"Resized: {', '.join(map('='.join, sizes.items()))}.")

    @property
    def function(self) -> Function:
        reference: Function = self._module.reference
        return reference

    def workloads(self) -> Sequence[Workload]:
        return [Workload("get_inputs", partial(self._arguments, self._module.get_inputs))]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        if not hasattr(self._module, "get_workloads"):
            return
        # Otherwise they are judged as they are timed.
        if self.is_emulated or is_emulated(self.task.kernel, self.settings):
            self.remark(None, "The inputs of get_workloads() were not judged: that needs a GPU.")
        elif self.settings.no_timing:
            yield from (self._case("workload", workload) for workload in self.timed_workloads())

    def timed_workloads(self) -> Sequence[Workload]:
        if not hasattr(self._module, "get_workloads"):
            return self.workloads()
        return [
            Workload(name, partial(self._arguments, partial(self._workload, name)))
            for name in self._named_workloads()
        ]

    def inputs(self, workload: Workload, seed: int) -> Arguments:
        """With --shrink, at the size at which large inputs are searched."""
        args, kwargs = super().inputs(workload, seed)
        if not self.settings.shrink:
            return args, kwargs
        with problem_code("The reference"):
            search = Search(self.function, args, kwargs, wrap=self.emulator.wrap)
        if not (search.resizer and search.is_reduced):
            return args, kwargs
        leaves = search.space.resized(search.resizer.base, CaseRng(seed, workload.name))
        if leaves is None:
            return args, kwargs
        for leaf, given in zip(tensors(leaves), tensors(flatten((args, kwargs))), strict=True):
            leaf.requires_grad_(given.requires_grad)
        smaller: Arguments = unflatten(search.space.arguments, leaves)
        self.remark("resized", f"Resized: {workload.name} is {describe(*smaller)}.")
        return smaller

    def solution(self, folder: Path) -> Function:
        if self.kernel.source != self._source:
            return super().solution(folder)
        # The rest of the one file, in the same module: both sides then know the same classes.
        entry = write_source(self._source, folder)
        add_to_path(folder)
        self._module.__file__ = str(entry)
        rest = [node for node in self._tree.body if node not in self._own or _is_future(node)]
        entry.write_text(self._text, encoding="utf-8")
        exec(compile(ast.Module(rest, []), entry, "exec"), vars(self._module))
        candidate: Function = getattr(self._module, CANDIDATE)
        return candidate

    def shown_files(self) -> dict[str, str]:
        if len(self._own) == len(self._tree.body):
            return {self._source.entry: self._text} | self._source.files
        return {self._source.entry: ast.unparse(ast.Module(self._own, []))}

    def _named_workloads(self) -> dict[str, Any]:
        with problem_code("get_workloads()"):
            made = self.emulator.wrap(self._module.get_workloads)()
        try:
            return {str(name): inputs for name, inputs in dict(made).items()}
        except (TypeError, ValueError):
            raise InputError("get_workloads() must return a dict from names to inputs.") from None

    def _workload(self, name: str) -> Any:
        inputs = self._named_workloads()[name]
        return inputs() if callable(inputs) else inputs

    def _arguments(self, make: Function) -> Arguments:
        with default_dtype(self._default_dtype):
            made = make()
        match made:
            case [list() | tuple() as args, Mapping() as kwargs]:
                arguments = tuple(args), dict(kwargs)
            case Mapping():
                arguments = (), dict(made)
            case list() | tuple():
                arguments = tuple(made), {}
            case None:
                raise InputError("get_inputs() returned None. Return the reference's arguments.")
            case _:
                arguments = (made,), {}
        recast: Arguments = map_leaves(self._recast, arguments)
        return recast

    def _recast(self, leaf: Any) -> Any:
        """Only float32 is recast: every other type is one that the problem spells out."""
        dtype = self.task.spec.get("dtype", "float32")
        if not isinstance(leaf, Tensor):
            return recast_array(leaf, dtype)
        wanted = leaf.requires_grad or (self.settings.backward and leaf.is_floating_point())
        if leaf.dtype == torch.float32:
            leaf = leaf.to(getattr(torch, dtype))
        return leaf.detach().requires_grad_(wanted)


def _listed(value: Any) -> Sequence[Any]:
    return [value] if isinstance(value, str | int) else list(value)


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"
