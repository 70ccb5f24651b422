"""Classes by name: our own, and those that other packages add through entry points."""

from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from kerneljudge.errors import InputError


@cache
def plugins(group: str) -> dict[str, str]:
    """Where each class of `kerneljudge.GROUP` lies, by its name."""
    return {point.name: point.value for point in entry_points(group=f"kerneljudge.{group}")}


def find_class(group: str, own: dict[str, str], name: str) -> type:
    home = own.get(name) or plugins(group).get(name)
    if home is None:
        raise InputError(f"'{name}' is not among the {group} that are installed.")
    found: type = resolve_name(home)
    return found
