"""What a kernel may declare that it requires of its inputs."""

from collections.abc import Iterable

from kerneljudge.errors import InputError, suggestion

ASSUMPTIONS = {
    "finite": "no NaN or infinity",
    "structure": "integers and masks like those given",
    "scalars": "Python scalars as given",
    "contiguous": "tensors laid out as given",
    "sizes": "sizes as given",
    "nonempty": "no empty or 0-d tensor",
}


def parse_assumptions(assume: str | Iterable[str]) -> tuple[str, ...]:
    """The names, in the table's order, from `"finite, sizes"` or `["finite", "sizes"]`."""
    texts = [assume] if isinstance(assume, str) else assume
    names = {name for text in texts for name in str(text).lower().replace(",", " ").split()}
    for name in sorted(names - ASSUMPTIONS.keys()):
        hint = suggestion(name, ASSUMPTIONS) or f" There are: {', '.join(ASSUMPTIONS)}."
        raise InputError(f"Unknown assumption '{name}'.{hint}")
    return tuple(name for name in ASSUMPTIONS if name in names)


def assumptions_label(assume: Iterable[str]) -> str:
    return f"assumes {','.join(assume)}"


def describe_assumptions(assume: Iterable[str]) -> str:
    return f"Assumed: {'; '.join(f'{ASSUMPTIONS[name]} ({name})' for name in assume)}."
