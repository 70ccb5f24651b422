"""Finding the suite that a path stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import json5

from kerneljudge.bench.strategy import checked
from kerneljudge.bench.worker.adapter import module_names
from kerneljudge.config import read_text
from kerneljudge.errors import InputError

_CONFIGURATIONS = ("asv.conf.json", "asv.conf.jsonc")
_MAX_CONFIGURATION_BYTES = 1 << 17
_MODULE_THEN_CLASS = re.compile(r"\^?(?P<module>[a-z_][\w.]*?)\.[A-Z][\w.]*\$?")


@dataclass(frozen=True)
class SuitePath:
    root: Path  # the package whose modules name the benchmarks
    modules: list[str] | None = None  # those that the path stands for; None is all
    configuration: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # the strategy that it sets

    def asv_settings(self) -> dict[str, Any]:
        return _read(self.configuration) if self.configuration else {}

    def named_by(self, patterns: Sequence[str]) -> list[str] | None:
        """The modules that patterns like `linalg.Bench` name, to save importing the others."""
        matches = [_MODULE_THEN_CLASS.fullmatch(text.replace(r"\.", ".")) for text in patterns]
        if self.modules is not None or not matches or not all(matches):
            return None
        ends = tuple(match["module"] for match in matches if match)
        names = [name for name in module_names(self.root) if name.endswith(ends)]
        return names if all(any(name.endswith(end) for name in names) for end in ends) else None


def locate(path: Path) -> SuitePath:
    """Find the suite of a folder with asv's configuration, a folder of benchmarks, or a file."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    path = path.resolve()
    if path.name in _CONFIGURATIONS:
        return _configured(path)
    if path.is_file() and (path.suffix != ".py" or "." in path.stem):
        raise InputError(f"{path}: not a Python module. Name a suite's folder or a NAME.py file.")
    if path.is_dir() and (file := _configuration_for(path)):
        return _configured(file)
    folder = path if path.is_dir() else path.parent
    for above in (folder, *folder.parents):
        if (file := _configuration_in(above)) and path.is_relative_to(_root_of(file, _read(file))):
            return _narrowed(_configured(file), path)
    while _is_package(folder) and _is_package(folder.parent):
        folder = folder.parent
    return _narrowed(SuitePath(folder), path)


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file() and folder != folder.parent


def _configuration_in(folder: Path) -> Path | None:
    return next((folder / name for name in _CONFIGURATIONS if (folder / name).is_file()), None)


def _configuration_for(folder: Path) -> Path | None:
    """The folder's own, or else a checkout's only one, a level down."""
    if own := _configuration_in(folder):
        return own
    below = [file for name in _CONFIGURATIONS for file in folder.glob(f"*/{name}")]
    return below[0] if len(below) == 1 and not _is_package(folder) else None


def _read(file: Path) -> dict[str, Any]:
    try:
        settings = json5.loads(read_text(file, _MAX_CONFIGURATION_BYTES))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: {str(error).replace('<string>:', 'line ')}.") from None
    if not isinstance(settings, dict):
        raise InputError(f"{file}: must hold one JSON object.")
    return settings


def _root_of(file: Path, settings: dict[str, Any]) -> Path:
    name = settings.get("benchmark_dir", "benchmarks")
    if not isinstance(name, str):
        raise InputError(f"{file}: benchmark_dir must be a folder's name, not {name!r}.")
    return (file.parent / name).resolve()


def _configured(file: Path) -> SuitePath:
    settings = _read(file)
    if not (root := _root_of(file, settings)).is_dir():
        raise InputError(f"{file}: its benchmark_dir, {root}, is not a folder.")
    timeout = settings.get("default_benchmark_timeout")
    strategy = {} if timeout is None else {"timeout": timeout}
    return SuitePath(root, None, file, checked(strategy, f"{file}: default_benchmark_timeout"))


def _narrowed(suite: SuitePath, path: Path) -> SuitePath:
    if path == suite.root:
        return suite
    inside = path.relative_to(suite.root)
    name = ".".join(inside.with_suffix("").parts).removesuffix("__init__").rstrip(".")
    below = list(module_names(path, f"{name}.")) if path.is_dir() else []
    return SuitePath(suite.root, [name, *below], suite.configuration, suite.settings)
