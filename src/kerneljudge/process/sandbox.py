"""The bubblewrap command that confines the workers' server. Only what is listed can be seen."""

import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from os import devnull
from pathlib import Path

from kerneljudge.errors import InputError
from kerneljudge.process.accelerators import device_files
from kerneljudge.process.view import SCRATCH_ROOT, View

_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_SHOW_IDENTITIES = """
import os, sys
for found in map(os.stat, filter(os.path.exists, sys.argv[1:])):
    print(f"{found.st_dev}:{found.st_ino}")
"""

_Mount = tuple[Path, list[str]]


class NoBubblewrap(Exception):
    """It is missing or cannot run. The message says which, and what to do."""


def sandbox_command(
    environment: Mapping[str, str], view: View, writable: Sequence[Path]
) -> list[str]:
    """The words to put before a command. They have been tried, so a failure is reported here."""
    program = shutil.which("bwrap")
    if program is None:
        raise NoBubblewrap(
            "The sandbox needs bubblewrap, and bwrap is not on the PATH. "
            "Install it (apt install bubblewrap); it runs on Linux only."
        )
    # As process 1, the server cannot be killed from inside, and its end ends everything there.
    command = [program, "--unshare-all", "--as-pid-1", "--cap-drop", "ALL"]
    # Deeper ones are mounted later, so an environment inside a masked folder stays in sight.
    for _, words in sorted(_mounts(view, writable), key=lambda mount: len(mount[0].parts)):
        command += words
    command += ["--remount-ro", "/", "--chdir", SCRATCH_ROOT, "--"]
    # Each masked path by its identity, since a mask stands at the same name.
    existing = [path for path in view.masked if path.exists()]
    trial = subprocess.run(
        [*command, sys.executable, "-S", "-c", _SHOW_IDENTITIES, *existing],
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if trial.returncode:
        why = trial.stderr.strip() or f"status {trial.returncode}"
        raise NoBubblewrap(
            f"The sandbox is unavailable: bubblewrap cannot run here ({why}).{_apparmor_advice()}"
        )
    for path in existing:
        if f"{path.stat().st_dev}:{path.stat().st_ino}" in trial.stdout.split():
            raise InputError(f"The sandbox cannot keep {path} out of sight. Move it elsewhere.")
    return command


def _apparmor_advice() -> str:
    if not _APPARMOR.exists() or _APPARMOR.read_text().strip() != "1":
        return ""
    return (
        " AppArmor forbids it user namespaces, as on Ubuntu 24.04. An administrator can allow"
        " them with the profile bwrap-userns-restrict, from the package apparmor-profiles."
    )


def _mounts(view: View, writable: Sequence[Path]) -> list[_Mount]:
    mounts = [
        (Path(place), [kind, place])
        for kind, place in (("--proc", "/proc"), ("--dev", "/dev"), ("--tmpfs", SCRATCH_ROOT))
    ]
    mounts += [_bind("--dev-bind", device) for device in device_files()]
    mounts += [_bind("--ro-bind", path) for path in view.shown]
    mounts += [_bind("--bind", path) for path in writable]
    for path in view.masked:
        for root in view.shown:
            if path.is_relative_to(root.resolve()):
                mounts.append(_mask(path, root / path.relative_to(root.resolve())))
    return mounts


def _bind(kind: str, path: Path) -> _Mount:
    return path, [kind, str(path), str(path)]


def _mask(path: Path, place: Path) -> _Mount:
    if path.is_dir():
        return place, ["--tmpfs", str(place)]
    if not path.exists():  # a store that the run is about to create needs a place to mount on
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return place, ["--ro-bind", devnull, str(place)]
