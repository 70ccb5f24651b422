"""A function problem that is a Python file: `reference`, `get_inputs()` and perhaps `candidate`."""

import ast
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.assumptions import parse_assumptions, predicates_in
from kerneljudge.core.case import Arguments, CaseRng, Function
from kerneljudge.core.problem import Contract
from kerneljudge.core.python_files import bound_names
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.core.sources import add_to_path, importing_from, write_source
from kerneljudge.errors import InputError
from kerneljudge.formats.function.modules import (
    MODULE,
    check_defines,
    entry_text,
    new_module,
    problem_code,
    seeded,
)
from kerneljudge.formats.function.problem import FunctionProblem, Workload
from kerneljudge.formats.function.separation import names_read, problem_part
from kerneljudge.formats.function.sizes import resized
from kerneljudge.inputs.arguments import flatten, unflatten
from kerneljudge.inputs.search import Search
from kerneljudge.numerics.calls import describe
from kerneljudge.numerics.formats import default_dtype
from kerneljudge.numerics.nested import map_leaves
from kerneljudge.numerics.tensors import tensors
from kerneljudge.process.jail import holds_kernel
from kerneljudge.process.watch import PROBLEM_FOLDER
from kerneljudge.runtimes.arrays import recast_array
from kerneljudge.runtimes.emulation import Emulator

REQUIRED = ("reference", "get_inputs")
CANDIDATE = "candidate"
_OPTIONAL = ("get_workloads", "ASSUME", "SCRATCH")
_MOST_KEPT = 16


@dataclass(frozen=True)
class _Loaded:
    module: ModuleType
    default_dtype: torch.dtype  # as the file sets it
    folder: "tempfile.TemporaryDirectory[str] | None" = None  # it may find its data by `__file__`


_kept: dict[object, _Loaded] = {}


class FileProblem(FunctionProblem):
    """Its task's `spec` holds `sizes` to replace, and the `dtype` that float32 inputs become."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        assert task.problem is not None
        self._source = task.problem
        with problem_code(self._source.entry):
            self._text = resized(entry_text(self._source), task.spec.get("sizes", {}))
            self._tree = _with_single_imports(ast.parse(self._text, self._source.entry))
            self._own = problem_part(self._tree, REQUIRED + _OPTIONAL, CANDIDATE)
        _refuse_misspelt(self._tree, self._source.entry)
        self._is_kernel = task.kernel is not None and task.kernel.source == self._source
        if not (self._is_kernel and holds_kernel()):  # there it is loaded under the guards' eyes
            self._adopt(self._loaded_once())
        if sizes := task.spec.get("sizes"):
            self.remark("resized", f"Resized: {', '.join(map('='.join, sizes.items()))}.")

    def _loaded_once(self) -> _Loaded:
        """Load it, or reuse that: a kernel's part may register operators, or build for minutes."""
        key = self._source.digest, self._text, self.settings.device, self._is_kernel
        loaded = _kept.pop(key, None) or self._load()
        if len(self._own) < len(self._tree.body):
            _kept[key] = loaded
            if len(_kept) > _MOST_KEPT:
                del _kept[next(iter(_kept))]
        return loaded

    def _load(self) -> _Loaded:
        """Run the whole file, in a copy, so that the reference is what it is under plain Python."""
        folder = tempfile.TemporaryDirectory(prefix=PROBLEM_FOLDER)
        entry = write_source(self._source, Path(folder.name))
        with importing_from(entry.parent), chdir(folder.name), problem_code(entry.name):
            module = new_module(self._text, str(entry))
            with default_dtype(torch.float32), seeded(0):
                for statement in self._tree.body:
                    self._run(statement, module)
                return _Loaded(module, torch.get_default_dtype(), folder)

    def _run(self, statement: ast.stmt, module: ModuleType) -> None:
        """Run a statement. A fault in the kernel's part is left for its worker to report."""
        futures = [node for node in self._tree.body if _is_future(node)]
        code = compile(ast.Module([*futures, statement], []), str(module.__file__), "exec")
        emulator = self.emulator if statement in self._own else self._kernels_emulator
        try:
            emulator.wrap(exec)(code, vars(module))
        except (Exception, SystemExit):
            # Against another kernel nothing would report it, so only a definition may fail.
            if statement in self._own or not (self._is_kernel or any(bound_names(statement))):
                raise

    @cached_property
    def _kernels_emulator(self) -> Emulator:
        return Emulator("\n".join(self._source.files.values()), self.settings.device)

    def _adopt(self, loaded: _Loaded) -> None:
        self._loaded, self._module = loaded, loaded.module
        sys.modules[MODULE] = self._module  # a worker finds the inputs' classes there
        check_defines(self._module, REQUIRED)
        self.contract = Contract(scratch=tuple(_listed(getattr(self._module, "SCRATCH", ()))))
        declared = getattr(self._module, "ASSUME", ())
        assumed, self.predicates = parse_assumptions(declared), predicates_in(declared)
        self.settings = replace(self.settings, assume=(*self.settings.assume, *assumed))

    @property
    def function(self) -> Function:
        reference: Function = self._module.reference
        return reference

    def workloads(self) -> Sequence[Workload]:
        example = Workload("get_inputs", partial(self._arguments, self._module.get_inputs))
        return [example, *self._listed_workloads()]

    def timed_workloads(self) -> Sequence[Workload]:
        return self._listed_workloads() or self.workloads()

    def _listed_workloads(self) -> list[Workload]:
        names = self._named_workloads() if hasattr(self._module, "get_workloads") else ()
        return [
            Workload(name, partial(self._arguments, partial(self._workload, name)))
            for name in names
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
        if not self._is_kernel:
            return super().solution(folder)
        entry = write_source(self._source, folder)
        entry.write_text(self._text, encoding="utf-8")
        add_to_path(folder)
        module = new_module(self._text, str(entry))
        with default_dtype(torch.float32), seeded(0):
            exec(compile(self._tree, entry, "exec"), vars(module))
            self._adopt(_Loaded(module, torch.get_default_dtype()))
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
        with default_dtype(self._loaded.default_dtype):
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


def _refuse_misspelt(tree: ast.Module, file: str) -> None:
    """Refuse an unused name that nearly spells an optional one, which would be ignored."""
    defined = set(bound_names(tree))
    absent = {name.lower(): name for name in _OPTIONAL if name not in defined}
    for name in sorted(defined - {*_OPTIONAL}):
        close = get_close_matches(name.lower(), absent, n=1, cutoff=0.85)
        if close and name not in names_read(tree):
            raise InputError(f"{file}: nothing uses {name}. Did you mean {absent[close[0]]}?")


def _with_single_imports(tree: ast.Module) -> ast.Module:
    """Split `import torch, tilelang`, since the second may be the kernel's alone."""
    body: list[ast.stmt] = []
    for node in tree.body:
        if isinstance(node, ast.Import):
            body += [ast.copy_location(ast.Import([name]), node) for name in node.names]
        else:
            body.append(node)
    return ast.Module(body, [])


def _listed(value: Any) -> Sequence[Any]:
    return [value] if isinstance(value, str | int) else list(value)


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"
