"""What a user may declare of a kernel, spelled for Python or for the command line."""

from typing import Any

Declaration = dict[str, Any]  # keyword arguments of `check`


def spell(declaration: Declaration, flags: bool) -> str:
    return " and ".join(_spell(name, value, flags) for name, value in declaration.items())


def _spell(name: str, value: Any, flags: bool) -> str:
    if isinstance(value, list):
        value = ",".join(word for word in value if isinstance(word, str))
    if flags:
        return f"--{name} {value}"
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"
