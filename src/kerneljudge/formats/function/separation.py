"""Which top-level statements of a file make up its problem, going by the names that they use.

This decides what a model is shown, and whose fault an exception is. It never decides what runs.
"""

import ast
import symtable
from collections.abc import Collection, Iterator

from kerneljudge.core.python_files import bound_names, is_main_block


def problem_part(tree: ast.Module, roots: Collection[str], candidate: str) -> list[ast.stmt]:
    """The statements that define or set up what `roots` use, or all if there is no `candidate`."""
    if candidate not in bound_names(tree):
        return list(tree.body)
    statements = [node for node in tree.body if not is_main_block(node)]
    binds = {node: set(bound_names(node)) for node in statements}
    reads = {node: set(names_read(node)) for node in statements}

    def closure(names: set[str]) -> set[str]:
        more = names.union(*(reads[node] for node in statements if binds[node] & names))
        return names if more == names else closure(more)

    needed = closure(set(roots))
    variables = {name for node in statements if _is_assignment(node) for name in binds[node]}
    theirs = closure({candidate}) - needed
    # Such as `configure(0.125)` or `TABLE[0] = 1`.
    calls = [node for node in statements if not binds[node] and not reads[node] & theirs]
    set_up = [
        node
        for node in calls
        if candidate not in closure(reads[node]) and closure(reads[node]) & needed & variables
    ]
    needed = closure(needed.union(*(reads[node] for node in set_up)))
    return [node for node in statements if binds[node] & needed or node in set_up]


def names_read(node: ast.AST) -> Iterator[str]:
    """The global names that it uses."""
    tables = [symtable.symtable(ast.unparse(node), "statement", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_global() and (symbol.is_referenced() or symbol.is_declared_global()):
                yield symbol.get_name()


def _is_assignment(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign | ast.AnnAssign)
