"""What a plan depends on beyond its tasks' own text, so that nothing kept outlives an edit."""

import hashlib
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_stack
from typing import Any

import kerneljudge
from kerneljudge.config import cache_folder
from kerneljudge.core.python_files import imported_packages
from kerneljudge.core.records import Task
from kerneljudge.core.sources import code_files
from kerneljudge.process.watch import is_problem_file

Stamps = dict[str, str]  # by path
_MOST_HASHED_BYTES = 16 << 20
_INSTALLED = ("/site-packages", "/dist-packages")
_LIBRARIES = ("torch", "numpy", "kerneljudge")  # too large to hash on every run


@dataclass
class Reads:
    paths: set[str] = field(default_factory=set)  # files that were opened, and folders listed
    by_problems: set[str] = field(default_factory=set)  # those that a problem's own code opened

    def with_folders(self) -> set[str]:
        """A file that was looked for and not found shows in the listing of a neighbour's folder."""
        return self.paths | {str(Path(path).parent) for path in self.paths if Path(path).is_file()}


_recordings: list[Reads] = []
_held: Stamps = {}


@contextmanager
def recording() -> Iterator[Reads]:
    """The user's files that are read within. For a judge's process, as its hook stays for good."""
    _install_hook()
    _recordings.append(reads := Reads())
    try:
        yield reads
    finally:
        _recordings.pop()
        reads.paths, reads.by_problems = _users(reads.paths), _users(reads.by_problems)


def stamps(paths: Iterable[str]) -> Stamps:
    return {path: _stamp(Path(path)) for path in paths}


def has_changed(kept: Stamps) -> bool:
    return stamps(kept) != kept


def held_stamps(reads: Reads) -> Stamps:
    """The user's modules and data that this process has loaded, as they were then."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    loaded = _users(file for file in files if isinstance(file, str) and file.startswith("/"))
    _held.update(stamps((loaded | reads.by_problems) - _held.keys()))
    return dict(_held)


def dependencies(tasks: Sequence[Task], files: Iterable[str] = ()) -> str:
    """A digest of `files`, and of the packages and files elsewhere that the tasks refer to."""
    tasks = [*tasks, *(task.against for task in tasks if task.against)]
    sources = [s for task in tasks for s in (task.problem, task.kernel and task.kernel.source) if s]
    texts = {text for s in sources for name, text in s.files.items() if name.endswith(".py")}
    paths = {*files, *_package_files(texts), *(p for task in tasks for p in _paths_in(task.spec))}
    # Not by path, which may differ between the nodes of a cluster.
    found = sorted(_stamp(path) for path in map(Path, paths) if path.is_file())
    return hashlib.sha256(repr(found).encode()).hexdigest()[:16]


def _package_files(texts: Iterable[str]) -> Iterator[str]:
    """The code of all that they import. The imports of a user's own modules are followed."""
    waiting = [name for text in texts for name in imported_packages(text)]
    seen = {*sys.stdlib_module_names, *_LIBRARIES}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        files = _files_of(name)
        own, python = _users(files), {file for file in files if file.endswith(".py")}
        yield from own | python  # an installed package's libraries change with its Python
        for file in own & python:
            waiting += imported_packages(Path(file).read_bytes())


def _files_of(package: str) -> list[str]:
    try:
        spec = find_spec(package)
    except ValueError:  # a module that was made, and never found
        return []
    if spec is None:
        return []
    files = [spec.origin] if spec.origin and spec.has_location else []
    for folder in spec.submodule_search_locations or ():
        files += map(str, code_files(Path(folder), "**/*"))
    return files


def _paths_in(spec: Any) -> Iterator[str]:
    if isinstance(spec, Mapping):
        for value in spec.values():
            yield from _paths_in(value)
    elif isinstance(spec, str) and spec.startswith("/") and os.path.isfile(spec):  # noqa: PTH113
        yield spec


def _stamp(path: Path) -> str:
    """A digest of a file or a folder's names. A large file goes by its size and time."""
    try:
        status = path.stat()
        if path.is_dir():
            content = repr(sorted(entry.name for entry in path.iterdir())).encode()
        elif path.is_file() and status.st_size <= _MOST_HASHED_BYTES:
            content = path.read_bytes()
        else:
            return f"{status.st_size} {status.st_mtime_ns}"
    except OSError:
        return ""
    return hashlib.sha256(content).hexdigest()


def _users(paths: Iterable[str]) -> set[str]:
    """Drop Python's files, the system's, and our own copies and caches."""
    folders = [sysconfig.get_path("stdlib"), *kerneljudge.__path__, tempfile.gettempdir()]
    folders += [str(cache_folder("")), "/proc", "/sys", "/dev", "/etc"]
    others = tuple(f"{folder}/" for folder in folders)
    return {
        path
        for path in paths
        if not f"{path}/".startswith(others)
        and not any(part in path for part in (*_INSTALLED, "/__pycache__"))
    }


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if not _recordings or event not in ("open", "os.listdir", "os.scandir"):
        return
    if not isinstance(args[0], str | bytes | os.PathLike):
        return
    if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR | os.O_DIRECTORY):
        return
    path = os.path.abspath(os.fsdecode(args[0]))  # noqa: PTH100
    files = [frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe(1))]
    if files[0].startswith("<frozen importlib"):  # modules are found in `sys.modules`
        return
    _recordings[-1].paths.add(path)
    if event == "open" and any(map(is_problem_file, files)):
        _recordings[-1].by_problems.add(path)
