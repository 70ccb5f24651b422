"""The folders in which compiled kernels outlive their workers, one for each source."""

import fcntl
import hashlib
import os
import shutil
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from kerneljudge.config import cache_folder
from kerneljudge.core.records import Source
from kerneljudge.errors import JudgeError
from kerneljudge.process.linux import landlock_version

_TORCH_VERSION = version("torch")
_KEPT_SECONDS, _EMPTY_KEPT_SECONDS = 30 * 24 * 3600, 3600


def builds_folder(sandbox: bool) -> Path | None:
    """None: each worker builds in its scratch folder."""
    if sandbox and not landlock_version():  # nothing would keep a kernel to its own part
        return None
    try:
        return cache_folder("sandboxed-builds" if sandbox else "builds")
    except JudgeError:
        return None


def folder_of(builds: Path, source: Source | None) -> Path:
    """Builds are kept by source, so a kernel can leave nothing where another will look."""
    owner = f"{source.digest if source else 'built-in'} {_TORCH_VERSION} {sys.version}"
    return builds / hashlib.sha256(owner.encode()).hexdigest()[:32]


def claim(own: Path) -> None:
    """Until this process ends. Raises OSError if the folder cannot be used."""
    own.mkdir(parents=True, exist_ok=True)
    os.utime(own)
    if not os.access(own, os.W_OK):
        raise PermissionError(own)
    held = os.open(own, os.O_RDONLY)
    with suppress(BlockingIOError):
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A build that was killed leaves this, and `load_inline` would wait on it for ever.
        for baton in own.glob("extensions/*/lock"):
            baton.unlink(missing_ok=True)
    fcntl.flock(held, fcntl.LOCK_SH)


def holds_files(own: Path) -> bool:
    return any(files for _, _, files in os.walk(own))


def discard(own: Path) -> None:
    """Unless a worker is using it."""
    with suppress(OSError):
        held = os.open(own, os.O_RDONLY)
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove_tree(own)
        finally:
            os.close(held)


def prune(builds: Path) -> None:
    for folder in builds.iterdir():
        with suppress(OSError):  # another server may be doing the same
            kept = _KEPT_SECONDS if any(folder.iterdir()) else _EMPTY_KEPT_SECONDS
            if time.time() - folder.stat().st_mtime > kept:
                remove_tree(folder)


def remove_tree(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
