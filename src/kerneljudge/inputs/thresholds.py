"""The numbers at which a kernel's own code chooses another path."""

import ast
import inspect
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType

_LEAST, _MOST, _KEPT = 8, 1 << 17, 4


def launchers_source(kernel: object, reached: Iterable[object]) -> str:
    """The functions that it reaches in its own module, and those that launch a Triton kernel,
    with the integers that they name."""
    parts = []
    for function in (value for value in reached if isinstance(value, FunctionType)):
        named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
        launches = any(type(v).__module__.startswith("triton.runtime.") for v in named.values())
        if launches or function.__module__ == getattr(kernel, "__module__", None):
            with suppress(OSError, SyntaxError):  # it has no source, or is a lambda within a call
                parts.append(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function)))))
                parts += [f"{name} = {v}" for name, v in named.items() if type(v) is int]
    return "\n".join(parts)


def thresholds(source: str) -> list[int]:
    """The integers that it compares anything with, spelled out or named at its top."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []
    named = {
        ast.unparse(statement.targets[0]): statement.value
        for statement in tree.body
        if isinstance(statement, ast.Assign)
    }
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            for side in (node.left, *node.comparators):
                number = getattr(named.get(ast.unparse(side), side), "value", None)
                if type(number) is int and _LEAST <= number <= _MOST:
                    found.add(number)
    return sorted(found)[-_KEPT:]
