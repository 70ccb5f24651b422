"""Noting which of a kernel's lines run, and which of its offsets have only 32 bits."""

import ast
import textwrap
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from kerneljudge.runtimes.memory.buffers import Buffers, tag_of
from kerneljudge.runtimes.reach import Line, Reach
from kerneljudge.runtimes.triton.ir import Block, Operation, Value, walk
from kerneljudge.runtimes.triton.kernel import Kernel

_EFFECTS = ("load", "store", "atomic_", "dot")  # calls that always leave an operation in the IR
_GROWING = ("tt.get_program_id", "tt.load")  # what a larger input makes larger


def see_launch(
    reach: Reach, jitted: Any, kernel: Kernel, grid: tuple[int, ...], arguments: dict[str, Any]
) -> None:
    sizes = {name: value for name, value in arguments.items() if type(value) is int}
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            sizes |= {f"{name}.shape[{dim}]": size for dim, size in enumerate(value.shape)}
    reach.see_grid(jitted.fn.__name__, grid, sizes)
    if kernel not in reach.followed:
        reach.followed.add(kernel)
        reach.lines |= _effects(jitted)  # the IR lacks the branches that constants rule out
        reach.lines.update(line for block in kernel.work for line in _lines(block))


def see_block(
    reach: Reach, kernel: Kernel, block: Block, values: Mapping[str, Value], buffers: Buffers
) -> None:
    """After it has run."""
    if block not in reach.followed:
        reach.followed.add(block)
        reach.reached.update(_lines(block))
    for sum_, product in _narrow_products(kernel).get(block, ()):
        tag = int(tag_of(values[sum_.operands[0]].flat[0]))
        buffer = buffers.find(tag) if tag else None
        # An offset within a row or a head stays small, however many of those there are.
        if buffer and buffer.name not in reach.narrow and buffer.tensor.shape[:1] > (1,):
            span = (buffer.high - buffer.low) // buffer.tensor.itemsize
            if max(span, buffer.tensor.numel()) < 2 * int(values[product.results[0]].max()):
                reach.narrow[buffer.name] = product.line()


def _lines(block: Block) -> Iterator[Line]:
    for op in block.operations:
        if op.name != "arith.constant":  # those are moved to the top
            yield from op.lines()


def _effects(jitted: Any) -> set[Line]:
    file = Path(jitted.fn.__code__.co_filename).name
    return {
        (file, jitted.starting_line_number + node.lineno - 1)
        for node in ast.walk(ast.parse(textwrap.dedent("".join(jitted.raw_src))))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith(_EFFECTS)
    }


@lru_cache(64)
def _narrow_products(kernel: Kernel) -> dict[Block, list[tuple[Operation, Operation]]]:
    """Each sum of a pointer and an offset, with the 32-bit products in that offset."""
    makers = {name: op for op in walk(kernel.body) for name in op.results}

    def behind(name: str) -> list[Operation]:
        found = [makers[name]] if name in makers else []
        for op in found:
            if op.name not in _GROWING and not op.regions:
                found += {makers[n] for n in op.operands if n in makers}.difference(found)
        return found

    def is_narrow(op: Operation) -> bool:
        is_product = op.name == "arith.muli" and op.type.dtype == np.int32
        return is_product and any(maker.name in _GROWING for maker in behind(op.results[0]))

    return {
        block: [
            (op, product)
            for op in block.operations
            if op.name == "tt.addptr"
            for product in filter(is_narrow, behind(op.operands[1]))
        ]
        for block in kernel.work
    }
