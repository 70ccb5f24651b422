"""The numbers at which a kernel's own code chooses another path."""

import ast
import textwrap

_LEAST, _MOST, _KEPT = 8, 1 << 17, 4


def thresholds(source: str) -> list[int]:
    """The integers that it compares anything with, spelled out or named at its top."""
    try:
        tree = ast.parse(textwrap.dedent(source))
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
