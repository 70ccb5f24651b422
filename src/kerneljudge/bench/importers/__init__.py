"""Other timers' results, read as runs of our own. A new tool is one module with a `read`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from kerneljudge.bench.importers import asv, criterion, google, nvbench, pytest_benchmark
from kerneljudge.bench.importers.common import Found
from kerneljudge.config import read_text
from kerneljudge.core.reading import parse_json
from kerneljudge.errors import InputError

_JSON_TOOLS: list[tuple[Callable[[Any], bool], Callable[[Any, Path], Found]]] = [
    (tool.recognises, tool.read) for tool in (asv, nvbench, pytest_benchmark, google)
]
_KNOWN = (
    "--import reads criterion's folder or console text, and the JSON of Google Benchmark, "
    "pytest-benchmark, nvbench and asv."
)


def sources(path: Path) -> Iterator[Path]:
    """What `path` stands for, a run each: itself, or else the JSON files under a folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if not path.is_dir() or criterion.measurements_in(path):
        yield path
        return
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() == ".json" and file.name not in asv.SIDE_FILES and file.is_file()
    ]
    if not files:
        raise InputError(f"{path}: holds no results. {_KNOWN}")
    yield from files


def read(path: Path) -> Found:
    try:
        found = criterion.read_folder(path) if path.is_dir() else _read_file(path)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}.") from None
    except InputError as error:
        named = str(error).startswith(str(path))
        raise InputError(str(error) if named else f"{path}: {error}") from None
    if not found.results:
        cause = f" {found.warnings[0]}" if found.warnings else ""
        raise InputError(f"{path}: this output of {found.tool} holds no times.{cause}")
    return found


def _read_file(path: Path) -> Found:
    text = read_text(path)
    if not text.lstrip().startswith("{"):
        found = criterion.read_console(text)
        if found.results:
            return found
        raise InputError(f"it is no JSON object, and has no `time: [...]` of criterion. {_KNOWN}")
    document = parse_json(text, path)
    for recognises, read_document in _JSON_TOOLS:
        if recognises(document):
            return read_document(document, path)
    if path.name in asv.SIDE_FILES:
        raise InputError("this file of asv holds no results. Name one of a commit, or the folder.")
    raise InputError(f"no known tool writes this JSON. {_KNOWN}")
