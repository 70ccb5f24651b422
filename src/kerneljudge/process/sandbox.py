"""The bubblewrap command that confines the workers' server. Only what is listed can be seen."""

import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import kerneljudge
from kerneljudge.config import DEFAULT_STORE, home
from kerneljudge.errors import InputError
from kerneljudge.process.accelerators import device_files, toolkit_folders

SCRATCH_ROOT = "/tmp"
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /sys /nix/store"
_CONFIGURATION = "alternatives ld.so.cache ld.so.conf ld.so.conf.d localtime passwd group"
SEARCH_PATHS = (
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
)

_SHOW_IDENTITIES = """
import os, sys
for found in map(os.stat, filter(os.path.exists, sys.argv[1:])):
    print(f"{found.st_dev}:{found.st_ino}")
"""

_Mount = tuple[Path, list[str]]


def sandbox_command(
    environment: Mapping[str, str], hidden: Sequence[Path], writable: Sequence[Path]
) -> list[str]:
    """The words to put before a command. They have been tried, so a failure is reported here."""
    program = shutil.which("bwrap")
    if program is None:
        raise InputError(
            "The sandbox needs bubblewrap, and bwrap is not on the PATH. "
            "Install it (apt install bubblewrap); it runs on Linux only."
        )
    # As process 1, the server cannot be killed from inside, and its end ends everything there.
    command = [program, "--unshare-all", "--as-pid-1", "--cap-drop", "ALL"]
    for _, words in sorted(_mounts(environment, hidden, writable), key=lambda m: len(m[0].parts)):
        command += words
    command += ["--remount-ro", "/", "--chdir", SCRATCH_ROOT, "--"]
    # Each hidden path by its identity, since a mask stands at the same name.
    existing = [path.resolve() for path in hidden if path.exists()]
    trial = subprocess.run(
        [*command, sys.executable, "-S", "-c", _SHOW_IDENTITIES, *existing],
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if trial.returncode:
        why = trial.stderr.strip() or f"status {trial.returncode}"
        raise InputError(f"The sandbox is unavailable: bubblewrap cannot run here ({why}).")
    for path in existing:
        if f"{path.stat().st_dev}:{path.stat().st_ino}" in trial.stdout.split():
            raise InputError(f"The sandbox cannot keep {path} out of sight. Move it elsewhere.")
    return command


def _mounts(
    environment: Mapping[str, str], hidden: Sequence[Path], writable: Sequence[Path]
) -> list[_Mount]:
    """Deeper ones are mounted later, so an environment inside a hidden folder stays in sight."""
    shown = _needed(environment)
    stores = [root / DEFAULT_STORE.parent for root in shown]  # of other projects
    journals = [path.with_name(f"{path.name}-journal") for path in hidden if path.name]
    secret = [path.resolve() for path in (*hidden, *filter(os.path.exists, stores + journals))]
    mounts = [
        (Path(place), [kind, place])
        for kind, place in (("--proc", "/proc"), ("--dev", "/dev"), ("--tmpfs", SCRATCH_ROOT))
    ]
    mounts += [_bind("--dev-bind", device) for device in device_files()]
    mounts += [_bind("--ro-bind", path) for path in shown]
    mounts += [_bind("--bind", path) for path in writable]
    for path in secret + [folder for folder in _private() if folder not in shown]:
        for root in shown:
            if path.is_relative_to(root.resolve()):
                mounts.append(_mask(path, root / path.relative_to(root.resolve())))
    return mounts


def _needed(environment: Mapping[str, str]) -> list[Path]:
    """The system, Python with its packages, and what the environment names for compilers."""
    names = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _CONFIGURATION.split())]
    names += [sys.prefix, sys.base_prefix, site.getusersitepackages(), *kerneljudge.__path__]
    names += [environment.get("CONDA_PREFIX", ""), *toolkit_folders(environment)]
    names += [p for name in SEARCH_PATHS for p in environment.get(name, "").split(os.pathsep)]
    paths = {Path(name) for name in names} | set(_link_folders(Path(sys.executable)))
    found = {path for path in paths if path.is_absolute() and path.exists()}
    found |= {path for path in _importable(environment) if path.is_dir()}
    # Python's own folders must be there, and the private ones inside them are masked.
    own = {Path(name) for name in (*_SYSTEM.split(), sys.prefix, sys.base_prefix)}
    for path in sorted(path for path in found if _is_too_wide(path, path in own)):
        found.remove(path)
        print(
            f"warning: {path} is on a search path, but stays out of the sandbox.", file=sys.stderr
        )
    return sorted(path for path in found if found.isdisjoint(path.parents) or _is_private(path))


def _importable(environment: Mapping[str, str]) -> list[Path]:
    """A worker's `sys.path`, with the folders of editable installs."""
    command = [sys.executable, "-P", "-c", "import sys; print(*sys.path, sep='\\n')"]
    listed = subprocess.run(command, env=environment, capture_output=True, check=False).stdout
    return [Path(line) for line in os.fsdecode(listed).splitlines()]


def _private() -> list[Path]:
    folders = (folder.resolve() for folder in (home(), Path.cwd()) if folder)
    return [folder for folder in folders if folder != Path("/")]


def _is_too_wide(path: Path, is_pythons: bool) -> bool:
    real = path.resolve()
    if real in (Path("/"), Path(SCRATCH_ROOT), (home() or Path("/")).resolve()):
        return True
    return not is_pythons and any(folder.is_relative_to(real) for folder in _private())


def _is_private(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _private())


def _link_folders(path: Path) -> Iterable[Path]:
    while path.is_symlink():
        path = path.parent / path.readlink()
        yield path.parent


def _bind(kind: str, path: Path) -> _Mount:
    return path, [kind, str(path), str(path)]


def _mask(path: Path, place: Path) -> _Mount:
    if path.is_dir():
        return place, ["--tmpfs", str(place)]
    if not path.exists():  # a store that the run is about to create needs a place to mount on
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return place, ["--ro-bind", os.devnull, str(place)]
