"""Telling the problem from the candidate, in a file that holds both.

The judge runs only the statements that the reference and its inputs need. So the candidate's
imports, builds and faults stay in the worker, as they do when it has a file of its own.
"""

import ast
import symtable
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from kerneljudge.core.python_files import bound_names

_DEFINITIONS = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom
_FOR_IMPORTS = ("sys.path", "os.environ", "import *", "from __future__")


@dataclass(frozen=True)
class _Statement:
    node: ast.stmt
    text: str
    binds: frozenset[str]
    reads: frozenset[str]


def problem_part(tree: ast.Module, roots: Collection[str], candidate: str) -> list[ast.stmt]:
    """The top-level statements that `roots` need, or all of them if there is no `candidate`."""
    statements = [_described(node) for node in tree.body if not _is_main_block(node)]
    if not any(candidate in statement.binds for statement in statements):
        return list(tree.body)
    needed = _closure(statements, roots)
    theirs = _closure(statements, [candidate]) - needed
    imports = _bound_by(statements, ast.Import | ast.ImportFrom)
    variables = needed - _bound_by(statements, _DEFINITIONS)
    uses_custom_operators = any("torch.ops." in s.text for s in statements if s.binds & needed)

    def prepares_problem(statement: _Statement) -> bool:
        """Whether one that defines nothing needed has an effect that is: `TABLE[0] = 1`."""
        reached = _closure(statements, statement.reads)
        if reached & theirs or isinstance(statement.node, ast.ClassDef):
            return False
        if "torch.library" in statement.text:
            return uses_custom_operators
        if statement.binds and isinstance(statement.node, _DEFINITIONS | ast.Assign):
            return False
        sets_up_library = isinstance(statement.node, ast.Expr) and reached <= needed & imports
        return bool(reached & variables) or sets_up_library

    kept = [
        statement
        for statement in statements
        if statement.binds & needed or _prepares_imports(statement) or prepares_problem(statement)
    ]
    needed = _closure(statements, {name for statement in kept for name in statement.reads})
    return [s.node for s in statements if s in kept or s.binds & needed]


def _described(node: ast.stmt) -> _Statement:
    text = ast.unparse(node)
    reads = _globals_read(symtable.symtable(text, "statement", "exec"))
    return _Statement(node, text, frozenset(bound_names(node)), frozenset(reads))


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_global() and (symbol.is_referenced() or symbol.is_declared_global()):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals_read(child)


def _closure(statements: list[_Statement], names: Iterable[str]) -> set[str]:
    """Those of the file's names that these are, or are made from."""
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        binders = [statement for statement in statements if name in statement.binds]
        if binders and name not in found:
            found.add(name)
            waiting += [read for statement in binders for read in statement.reads]
    return found


def _bound_by(statements: list[_Statement], kinds: Any) -> set[str]:
    return {name for s in statements if isinstance(s.node, kinds) for name in s.binds}


def _prepares_imports(statement: _Statement) -> bool:
    defines = isinstance(statement.node, ast.FunctionDef | ast.ClassDef)
    return not defines and any(mark in statement.text for mark in _FOR_IMPORTS)


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
