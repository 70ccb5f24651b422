"""Which files a confined kernel can read: the system, Python, compilers, and what is allowed."""

import json
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import kerneljudge
from kerneljudge.config import DEFAULT_STORE, home
from kerneljudge.errors import InputError
from kerneljudge.process.accelerators import toolkit_folders

SCRATCH_ROOT = "/tmp"
SEARCH_PATHS = (
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
)
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /sys /nix/store"
_CONFIGURATION = "alternatives ld.so.cache ld.so.conf ld.so.conf.d localtime passwd group"
# Editable installs are on the path, or else behind a finder that setuptools wrote.
_LIST_IMPORTABLE = """
import json, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
mapped = [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
print(json.dumps(sys.path + mapped))
"""


@dataclass(frozen=True)
class View:
    shown: list[Path]
    masked: list[Path]  # real paths that stay out of sight, though they lie within those
    listed: list[Path]  # folders of which only the packages are shown

    def readable(self) -> list[Path]:
        """The same view without masks: a folder that holds one gives way to its other entries."""
        return [part for path in self.shown for part in self._parts(path.resolve())]

    def _parts(self, path: Path) -> Iterator[Path]:
        if not any(masked.is_relative_to(path) for masked in self.masked):
            yield path
        elif path not in self.masked:
            for entry in path.iterdir():
                if not entry.is_symlink():  # what it leads to has its own rule, or none
                    yield from self._parts(entry)


def view_of(
    environment: Mapping[str, str], hidden: Sequence[Path], allowed: Sequence[Path] = ()
) -> View:
    importable = _importable(environment)
    found = _named(environment) | importable
    # Python's own folders must be there, and the private ones inside them are masked.
    own = {Path(name) for name in (*_SYSTEM.split(), sys.prefix, sys.base_prefix)}
    allowed = [_checked(path) for path in allowed]
    wide = sorted(path for path in found - {*allowed} if _is_too_wide(path, path in own))
    projects = [path for path in wide if path in importable and not _is_everything(path)]
    packages = {file.parent for path in projects for file in path.glob("*/__init__.py")}
    for path in wide:
        but = ", but for its packages" if path in projects else ""
        warning = f"warning: {path} is on a search path, but stays out of the sandbox{but}."
        print(warning, file=sys.stderr)
    found = (found - {*wide}) | packages | {*allowed}
    shown = sorted(path for path in found if found.isdisjoint(path.parents) or _is_private(path))
    stores = [root / DEFAULT_STORE.parent for root in shown]  # of other projects
    journals = [path.with_name(f"{path.name}-journal") for path in hidden if path.name]
    masked = [path.resolve() for path in (*hidden, *filter(os.path.exists, stores + journals))]
    for folder in _private():
        if folder not in shown and not any(map(folder.is_relative_to, allowed)):
            masked.append(folder)
    return View(shown, masked, projects)


def _checked(allowed: Path) -> Path:
    if not allowed.exists():
        raise InputError(f"--allow-read {allowed}: no such file or folder.")
    if allowed.resolve() in (Path("/"), Path(SCRATCH_ROOT)):
        raise InputError(f"--allow-read {allowed}: name the files or folders in it.")
    return Path(os.path.abspath(allowed))  # noqa: PTH100 - a link keeps its name


def _named(environment: Mapping[str, str]) -> set[Path]:
    """The system, Python with its packages, and what the environment names for compilers."""
    names = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _CONFIGURATION.split())]
    names += [sys.prefix, sys.base_prefix, site.getusersitepackages(), *kerneljudge.__path__]
    names += [environment.get("CONDA_PREFIX", ""), *toolkit_folders(environment)]
    names += [p for name in SEARCH_PATHS for p in environment.get(name, "").split(os.pathsep)]
    paths = {*map(Path, names), *_link_folders(Path(sys.executable)), *_compilers(environment)}
    return {path for path in paths if path.is_absolute() and path.exists()}


def _compilers(environment: Mapping[str, str]) -> Iterator[Path]:
    """Find the compilers and their folders, which a cluster's modules keep outside /usr."""
    chosen = [word for name in ("CC", "CXX") for word in environment.get(name, "").split()]
    for compiler in (*chosen, "cc", "c++", "gcc", "g++", "clang", "clang++"):
        if found := shutil.which(compiler, path=environment.get("PATH")):
            yield Path(found)
            prefix = Path(found).resolve().parent.parent
            if any((prefix / part).is_dir() for part in ("lib/gcc", "libexec/gcc", "lib/clang")):
                yield prefix


def _importable(environment: Mapping[str, str]) -> set[Path]:
    """Where a worker imports from."""
    command = [sys.executable, "-P", "-c", _LIST_IMPORTABLE]
    listed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    return {path for path in map(Path, json.loads(listed.splitlines()[-1])) if path.exists()}


def _private() -> list[Path]:
    folders = (folder.resolve() for folder in (home(), Path.cwd()) if folder)
    return [folder for folder in folders if folder != Path("/")]


def _is_everything(path: Path) -> bool:
    return path.resolve() in (Path("/"), Path(SCRATCH_ROOT), (home() or Path("/")).resolve())


def _is_too_wide(path: Path, is_pythons: bool) -> bool:
    holds_private = any(folder.is_relative_to(path.resolve()) for folder in _private())
    return _is_everything(path) or (holds_private and not is_pythons)


def _is_private(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _private())


def _link_folders(path: Path) -> Iterable[Path]:
    while path.is_symlink():
        path = path.parent / path.readlink()
        yield path.parent
