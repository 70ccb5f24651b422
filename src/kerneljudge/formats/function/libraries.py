"""Which library's arrays a solution takes, read from its text."""

import ast
from collections.abc import Iterator
from itertools import chain

from kerneljudge.core.python_files import bound_names, parsed
from kerneljudge.core.records import Kernel
from kerneljudge.errors import KernelRefused
from kerneljudge.runtimes.arrays import JAX, LIBRARIES, NUMPY, TORCH

DECLARATION = "RUNTIME"
_PACKAGES = {"torch": TORCH, "triton": TORCH, "jax": JAX, "numpy": NUMPY, "scipy": NUMPY}
# Whatever calls these has tensors, though it never names PyTorch.
_TENSOR_METHODS = {"numpy", "data_ptr", "detach", "contiguous", "cpu", "dim", "numel"}


def solution_library(kernel: Kernel | None, inputs: str) -> str:
    """As it declares; or JAX or NumPy, if it uses that without PyTorch; or that of the `inputs`."""
    source = kernel.source if kernel else None
    if kernel is None or source is None:
        return inputs
    if (tree := parsed(source.entry_text or "")) is None:
        return inputs
    if declared := _declared(tree.body, source.entry):
        return declared
    used = _libraries_used(tree.body, kernel.defines or "")
    if TORCH in used:
        return inputs
    return next((library for library in (JAX, NUMPY) if library in used), inputs)


def _declared(body: list[ast.stmt], file: str) -> str | None:
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and DECLARATION in bound_names(node):
            value = getattr(node.value, "value", None)
            if str(value).lower() not in LIBRARIES:
                raise KernelRefused(f"{file}: {DECLARATION} must be one of {', '.join(LIBRARIES)}.")
            return str(value).lower()
    return None


def _libraries_used(body: list[ast.stmt], name: str) -> set[str]:
    """By the definition of `name`, and by all in the file that it leads to."""
    nodes = ast.walk(ast.Module(body, []))
    imported = dict(chain.from_iterable(map(_imports, nodes)))
    used, seen, waiting = set(), {name}, [name]
    while waiting:
        current = waiting.pop()
        if current in imported:
            used.add(imported[current])
        for statement in (top for top in body if current in bound_names(top)):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and node.id not in seen:
                    seen.add(node.id)
                    waiting.append(node.id)
                elif isinstance(node, ast.Call) and _is_tensor_method(node.func):
                    used.add(TORCH)
    return used


def _is_tensor_method(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in _TENSOR_METHODS


def _imports(node: ast.AST) -> Iterator[tuple[str, str]]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return
    for alias in node.names:
        module = alias.name if isinstance(node, ast.Import) else node.module or ""
        if library := _PACKAGES.get(module.partition(".")[0]):
            yield alias.asname or alias.name.partition(".")[0], library
