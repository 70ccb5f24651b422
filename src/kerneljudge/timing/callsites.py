"""What a call instruction calls, read from bytecode.

Python's profiler hooks are silent about Cython functions, ufuncs and other callable objects,
NumPy's random generators among them. The calling code still names them.
"""

import dis
import inspect
from dataclasses import dataclass
from types import CodeType, FrameType, ModuleType

_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_VARIABLES = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")


@dataclass(frozen=True)
class Callee:
    written: str  # as in the source: "np.random.rand"
    names: frozenset[str]  # its last word, and the name that it has under any alias
    package: str  # the module that it, or its object's class, comes from; empty if unknown


def call_sites(code: CodeType) -> dict[int, list[str]]:
    """The dotted name called at each offset. It starts with "" where an expression is called on."""
    chains: dict[tuple[int | None, int | None], list[str]] = {}
    sites = {}
    for instruction in dis.get_instructions(code):
        if (where := instruction.positions) is None:
            continue
        # A call, and every step that loads its callee, start at the same place in the source.
        start = (where.lineno, where.col_offset)
        if instruction.opname.startswith(_VARIABLES) and isinstance(instruction.argval, str):
            chains[start] = [instruction.argval]
        elif instruction.opname in _ATTRIBUTES:
            chains.setdefault(start, [""]).append(instruction.argval)
        elif instruction.opname in _CALLS and start in chains:
            sites[instruction.offset] = chains.pop(start)
        elif instruction.opname in ("BINARY_SUBSCR", "BINARY_OP"):
            chains.pop(start, None)
    return sites


def resolve(chain: list[str], frame: FrameType) -> Callee:
    """Look a dotted name up in `frame`, without running any property."""
    owner, found = None, frame.f_locals.get(chain[0], frame.f_globals.get(chain[0]))
    for attribute in chain[1:]:
        owner, found = found, inspect.getattr_static(found, attribute, None)
    own_name = getattr(found, "__name__", None) if callable(found) else None
    # A PyTorch overload is called "clone.default".
    names = {chain[-1], own_name.partition(".")[0]} if isinstance(own_name, str) else {chain[-1]}
    if inspect.ismethod(found) or inspect.isbuiltin(found):
        owner = found.__self__ if found.__self__ is not None else owner
    if isinstance(owner, ModuleType):
        package = owner.__name__
    else:
        package = "" if owner is None else type(owner).__module__
    return Callee(".".join(chain).lstrip("."), frozenset(names), package)
