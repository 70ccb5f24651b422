"""A kernel's IR, and what is known of it before it runs."""

from kerneljudge.runtimes.triton.endless import signals
from kerneljudge.runtimes.triton.ir import Block, Operation, Region, entry, walk, with_inner
from kerneljudge.runtimes.triton.libdevice import function_of
from kerneljudge.runtimes.triton.promises import DESCRIPTOR, MARK

_ELEMENTS_IN_STEP = 1 << 17  # in the largest value of the programs that run together
# Work, in about nanoseconds: for an operation, and for each element of its largest value.
_USUAL_WORK = (2_000, 1.0)
_WORK = {
    **dict.fromkeys(("arith.constant", "tt.make_range", "tt.splat", "tt.broadcast"), (2_000, 0.0)),
    **dict.fromkeys(("tt.store", "tt.atomic_rmw", "tt.atomic_cas"), (30_000, 30.0)),
    **dict.fromkeys(
        ("tt.load", "tt.dot", "tt.dot_scaled", "tt.extern_elementwise"), (20_000, 10.0)
    ),
}
_WRITES = ("tt.store", "tt.atomic")


class Kernel:
    def __init__(self, name: str, functions: dict[str, Region]) -> None:
        self.functions, self.body = functions, functions[name]
        operations = [op for function in functions.values() for op in walk(function)]
        largest = max(map(_elements, operations))
        self.programs_in_step = max(1, _ELEMENTS_IN_STEP // largest)
        if any(op.name == "scf.while" for op in operations) and any(map(signals, operations)):
            self.programs_in_step = 1  # a lock's holder could not go on while the others wait
        prefixes = {op.attributes.get("prefix") for op in operations}
        self.makes_descriptors = MARK + DESCRIPTOR in prefixes
        self.needs_assembly = any(map(_needs_assembly, operations))
        self.writes = _written_parameters(self.body)
        regions = [*functions.values(), *(region for op in operations for region in op.regions)]
        blocks = [block for region in regions for block in region.values()]
        self.work = {block: _work(block) for block in blocks}
        for region in regions:
            used = {name for op in walk(region) for name in op.operands}
            for op in (op for block in region.values() for op in block.operations):
                op.attributes["used"] = not used.isdisjoint(op.results)


def _needs_assembly(op: Operation) -> bool:
    if op.name == "tt.extern_elementwise":
        return function_of(op.attributes["symbol"]) is None
    return op.name == "tt.elementwise_inline_asm"


def _elements(op: Operation) -> int:
    return max((kind.size for kind in op.operand_types + op.result_types), default=1)


def _work(block: Block) -> tuple[float, float]:
    rates = [(_WORK.get(op.name, _USUAL_WORK), _elements(op)) for op in block.operations]
    return sum(rate[0] for rate, _ in rates), sum(rate[1] * size for rate, size in rates)


def _written_parameters(body: Region) -> list[bool]:
    """For each, whether a write may go through it. Reads of the others need no record."""
    parameters = entry(body).arguments
    sources: dict[str, list[str]] = {name: [] for name in parameters}
    for op in walk(body):
        if op.name == "tt.call":
            return [True] * len(parameters)
        pointers = [name for inner in with_inner(op) for name in _pointer_operands(inner)]
        if pointers and op.name != "tt.load":
            arguments = [
                name for region in op.regions if region for name in entry(region).arguments
            ]
            sources |= dict.fromkeys(op.results + arguments, pointers)
    reached = [op.operands[0] for op in walk(body) if op.name.startswith(_WRITES)]
    for name in reached:
        if name not in sources:  # such as one that was made from an integer
            return [True] * len(parameters)
        reached += set(sources[name]).difference(reached)
    return [name in reached for name in parameters]


def _pointer_operands(op: Operation) -> list[str]:
    pairs = zip(op.operands, op.operand_types, strict=True)
    return [name for name, kind in pairs if kind.pointee is not None]
