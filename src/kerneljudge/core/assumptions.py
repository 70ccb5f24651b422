"""What a kernel may declare that it requires of its inputs."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from kerneljudge.errors import InputError, suggestion

WIDE_ROW = 16  # the least that tensor cores take
ASSUMPTIONS = {
    "finite": "no NaN or infinity",
    "finite-padding": "no NaN even where the reference reads nothing",
    "structure": "integers and masks like those given",
    "in-range": "integers within the range of those given",
    "types": "integers of the given width",
    "pattern": "values in the example's pattern",
    "scalars": "Python scalars as given",
    "contiguous": "tensors laid out as given",
    "dense-rows": "a last stride of 1",
    "dense-gradients": "contiguous incoming gradients",
    "one-backward": "one backward pass for each forward pass",
    "no-updates": "no input changed in place between calls",
    "no-aliasing": "no output that is also an input",
    "sizes": "sizes as given",
    "no-unit-sizes": "no size of 1 where the example's is larger",
    "wide-rows": f"a last size of {WIDE_ROW} or more where the example has that",
    "nonempty": "no empty or 0-d tensor",
}
# Each of these leaves out all that the other does, and more.
WIDER = {
    "finite-padding": "finite",
    "in-range": "structure",
    "dense-rows": "contiguous",
    "no-unit-sizes": "sizes",
    "wide-rows": "sizes",
}
# These are about an input's form, so an assert does as well as declaring. Values cannot be refused.
ASSERTABLE = {"types", "scalars", "contiguous", "dense-rows", "nonempty"}
ASSERTABLE |= {"sizes", "no-unit-sizes", "wide-rows"}
Predicate = Callable[..., Any]  # takes a call's arguments, and says whether the kernel must
Assume = str | Predicate | Iterable[str | Predicate]


def parse_assumptions(assume: Assume) -> tuple[str, ...]:
    """The words, in the table's order, from `"finite, sizes"` or `["finite", "sizes"]`."""
    texts = [str(item) for item in _items(assume) if not callable(item)]
    names = {name for text in texts for name in text.lower().replace(",", " ").split()}
    names = {name.replace("_", "-") for name in names}
    for name in sorted(names - ASSUMPTIONS.keys()):
        hint = suggestion(name, ASSUMPTIONS) or f" There are: {', '.join(ASSUMPTIONS)}."
        raise InputError(f"Unknown assumption '{name}'.{hint}")
    return tuple(name for name in ASSUMPTIONS if name in names)


def predicates_in(assume: Assume) -> tuple[Predicate, ...]:
    return tuple(item for item in _items(assume) if callable(item))


def words_of(predicate: Predicate) -> str:
    """Its name, or where it has none, its line."""
    code = getattr(predicate, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return str(getattr(predicate, "__name__", predicate))
    return f"the predicate at {Path(code.co_filename).name}:{code.co_firstlineno}"


def _items(assume: Assume) -> list[str | Predicate]:
    return [assume] if isinstance(assume, str) or callable(assume) else list(assume)


def assumptions_label(assume: Iterable[str]) -> str:
    return f"assumes {','.join(assume)}"


def describe_assumptions(assume: Iterable[str]) -> str:
    return f"Assumed: {'; '.join(f'{ASSUMPTIONS[name]} ({name})' for name in assume)}."
