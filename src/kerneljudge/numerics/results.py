"""What any function returns, as plain values with names."""

from typing import Any

from kerneljudge.numerics.arrays import is_array, to_tensor
from kerneljudge.numerics.nested import Path, flatten


def named_leaves(value: Any, root: str = "output") -> dict[str, Any]:
    """Flat, in order: `output 0`, `output 1.logits`. A mapping's own keys need no prefix."""
    return {
        path_name(path, root): to_tensor(leaf) if is_array(leaf) else leaf
        for path, leaf in flatten(value)
    }


def path_name(path: Path, root: str) -> str:
    if not path:
        return root
    top = f"{root} {path[0]}" if isinstance(path[0], int) else path[0]
    return ".".join(map(str, (top, *path[1:])))


def aligned(result: Any, names: list[str]) -> dict[str, Any]:
    """By the reference's names where it has them all, and otherwise by position."""
    found = named_leaves(result)
    return {name: found[name] for name in names} if set(found) == set(names) else found
