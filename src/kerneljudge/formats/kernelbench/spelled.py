"""The numbers that a solution spells out, and which sizes they tell apart."""

import ast
import re
from dataclasses import dataclass
from typing import Any

from kerneljudge.core.records import Source
from kerneljudge.formats.function.halving import Sizes
from kerneljudge.formats.function.modules import entry_text
from kerneljudge.formats.function.sizes import definitions
from kerneljudge.formats.kernelbench.downsizing import halved
from kerneljudge.numerics.tensors import leaves

_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_NUMBER = re.compile(r"(?<![\w.])(?<![\d.]e[-+])(\d{1,18}(?:\.\d*)?)[fuUlL]*(?![\w.])")
# Numbers that name a dimension, as in `x.size(3)`, `x.shape[3]` or `dim=3`.
_DIMENSIONS = re.compile(
    r"\.(size|stride|transpose|permute|(un)?squeeze|flatten)\([-\d, ]+\)|\.shape\[-?\d\]"
    r"|\b(dim=|(ndim|dim\(\)) *[=!]= *)-?\d\b"
)
_DEFAULT = re.compile(r"\b\w+=\d+\b")
# The ways of writing the shape of a launch or of a tile, in C++ and in Python.
_TILE_NAME = r"\b(?:\w*(?:thread|block|tile|warp|tpb|vec)\w*|[bt][mnks])"
_TILING = re.compile(
    rf"{_TILE_NAME}'?(?:: [\w.]+)?\s*[=: ]\s*\d+\s*(?=[,;)}}\n])"
    r"|\bdim3\b[ \w]*\([\d, ]*\)|, *\d+(?=>>>)|__shared__[^;]*|__launch_bounds__\(.*?\)"
    r"|SharedMemorySize, *\d+"
    r"|\+ *\d+\) */ *\d+|\b65535\b|= *\d+; *\w+ *> *0;",  # rounding up, a grid's limit, a tree
    re.IGNORECASE,
)
_UNSPELLED_TILES = {r"wmma|tl\.dot|mma\.sync": 16, r"shfl|warpSize": 32, r"(float|int)4": 4}
_DRIVERS = ("get_inputs", "get_init_inputs")  # a solution's own are never called


@dataclass(frozen=True)
class Numbers:
    """The whole numbers in a solution's code."""

    tiles: set[int]  # of a block's threads, or a tile's side
    others: set[int]

    def least(self, name: str, true: Any) -> Any:
        """The last of a size's halves that they do not tell from it."""
        size = true
        while (half := halved(name, size)) != size and not self.tell_apart(half, true):
            size = half
        return size

    def spell(self, size: Any) -> bool:
        return any(number % n == 0 for number in self.others for n in leaves(size) if is_size(n))

    def tell_apart(self, now: Any, was: Any) -> bool:
        """A tile does if only `was` fills it. Any other may also be `was` itself, a product of
        it, or a size that follows from it."""
        pairs = [(a, b) for a, b in zip(leaves(now), leaves(was), strict=True) if a != b]
        return any(
            any(a % tile and not b % tile for tile in self.tiles | self.others)
            or any(a < number <= b or number % b == 0 for number in self.others)
            for a, b in pairs
        )


def is_size(value: object) -> bool:
    return type(value) is int and value > 1


def numbers_in(kernel: Source, problem: str, sizes: Sizes) -> Numbers:
    """Those in embedded C++ too. What the problem's own model spells holds at every size."""
    entry = entry_text(kernel)
    mine, theirs = definitions(entry), definitions(problem)
    copied = {name for name in sizes if mine.get(name) == theirs.get(name)}
    others = (text for name, text in kernel.files.items() if name != kernel.entry)
    code = _COMMENT.sub("", "\n".join([_live_text(entry, copied), *others]))
    code, model = _DIMENSIONS.sub("", code), _live_text(problem, set(sizes))
    defaults = set(_DEFAULT.findall(model))
    code = _DEFAULT.sub(lambda found: "" if found[0] in defaults else found[0], code)
    tiles = _whole_numbers(" ".join(_TILING.findall(code)))
    tiles |= {tile for sign, tile in _UNSPELLED_TILES.items() if re.search(sign, code)}
    constants = _whole_numbers(model) - set(leaves(sizes))
    return Numbers(tiles, _whole_numbers(_TILING.sub(" ", code)) - constants)


def _whole_numbers(text: str) -> set[int]:
    """A fraction counts as its reciprocal, by which a mean is often multiplied."""
    values = [max(value, 1 / value) for value in map(float, _NUMBER.findall(text)) if value]
    return {round(value) for value in values if abs(value / round(value) - 1) < 1e-5} - {1}


def _live_text(code: str, sizes: set[str]) -> str:
    """Without comments, the globals that are resized, or the functions that make inputs."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    tree.body = [
        statement
        for statement in tree.body
        if getattr(statement, "name", None) not in _DRIVERS
        and not (isinstance(statement, ast.Assign) and _names(statement.targets) & sizes)
    ]
    return ast.unparse(tree).replace("\\n", "\n") + "\n"


def _names(targets: list[ast.expr]) -> set[str]:
    return {node.id for part in targets for node in ast.walk(part) if isinstance(node, ast.Name)}
