"""Tag files: a named list of kernels, one a line."""

import re
from collections.abc import Iterable
from pathlib import Path

from kerneljudge.config import project_file, project_settings, read_text
from kerneljudge.errors import InputError
from kerneljudge.study.csvfile import unguard
from kerneljudge.study.names import Names

_HEADERS = ("kernel", "kernels")


def find_tag(tag: Path) -> Path:
    """A tag's file: the one registered under its name in pyproject.toml, or else the path."""
    file, registered = project_file(), project_settings("plot", "tags").get(str(tag))
    if file and registered is not None:
        return file.parent / str(registered)
    if not tag.is_file():
        raise InputError(f"{tag}: neither a tag file nor a name in [tool.kerneljudge.plot.tags].")
    return tag


def read_tag(path: Path, known: Iterable[str]) -> list[str]:
    """The tag's kernels in its order, spelled as in `known` where they are there."""
    names = Names(known)
    lines = [(row, _cell(line)) for row, line in enumerate(read_text(path).splitlines(), 1)]
    headers = [row for row, cell in lines if cell.casefold() in _HEADERS and not names.find(cell)]
    kernels: dict[str, None] = {}
    if headers:
        lines = lines[headers[0] :]
    for row, cell in lines:
        if not cell or cell.startswith("#"):
            continue
        name = names.find(cell)
        if name is None and re.search(r"[\s,;]", cell):
            raise InputError(
                f"{path}, row {row}: {cell[:60]!r} is not a kernel. A tag lists one kernel a line; "
                "start a title with #."
            )
        kernels[name or cell] = None
    if not kernels:
        raise InputError(f"{path}: lists no kernel.")
    if not any(map(names.find, kernels)):
        raise InputError(
            f"{path}: none of its kernels has a result, such as {next(iter(kernels))}."
        )
    return list(kernels)


def _cell(line: str) -> str:
    cell = re.sub(r"^[\s,;]+|(?<![\s,;])[\s,;]+$", "", line)
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        cell = cell[1:-1].replace('""', '"').strip()
    return unguard(cell)
