"""What a worker may use: its folders, its limits, and a supervisor that outlives it."""

import faulthandler
import fcntl
import getpass
import hashlib
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

import psutil

from kerneljudge.core.records import Source
from kerneljudge.process.linux import (
    adopt_orphans,
    die_with_parent,
    steady_allocations,
    write_only_in,
)
from kerneljudge.timing.locks import LOCKS_VARIABLE

_TORCH_VERSION = version("torch")
MAX_FILE_BYTES = 4 << 30
# Beyond the limit on a kernel's memory: thread stacks, BLAS buffers and an imported compiler.
_MEMORY_ALLOWANCE = 1 << 30
_BUILDS_KEPT_SECONDS, _EMPTY_KEPT_SECONDS = 30 * 24 * 3600, 3600
_BUILD_FOLDERS = {
    "TRITON_CACHE_DIR": "triton",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "CUDA_CACHE_PATH": "cuda",
}


@dataclass(frozen=True)
class Jail:
    scratch: Path
    builds: Path | None  # holds a folder for each kernel
    sandbox: bool

    def enter(self, link: socket.socket, source: Source | None, memory: int) -> None:
        """Confine this process for good. Without a `source`, it runs only PyTorch's own code."""
        if source:
            self._supervise(link.fileno())
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # its pool works on after a return
        # Builds are kept by source, so a kernel can leave nothing where another will look.
        owner = f"{source.digest if source else 'built-in'} {_TORCH_VERSION} {sys.version}"
        own = self._claim(hashlib.sha256(owner.encode()).hexdigest()[:32])
        os.chdir(self.scratch)
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(self.scratch)
        # The judge holds the machine's lock, for which a kernel that calls `speedup` would wait.
        os.environ[LOCKS_VARIABLE] = str(self.scratch)
        os.environ.update({name: str(own / part) for name, part in _BUILD_FOLDERS.items()})
        _limit(memory)
        if self.sandbox:
            write_only_in([self.scratch, own, Path("/dev"), Path("/proc")])
        if source is None:
            self._keep_headers(own)
        steady_allocations()
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1, all_threads=False)  # to show where a hang is

    def _keep_headers(self, builds: Path) -> None:
        """Inductor precompiles its headers, for seconds, in a folder that no variable moves."""
        (builds / "inductor").mkdir(exist_ok=True)
        with suppress(KeyError, OSError):
            (self.scratch / f"torchinductor_{getpass.getuser()}").symlink_to(builds / "inductor")

    def _supervise(self, link: int) -> None:
        """Fork, and return in the child. A kernel that kills its parent then harms no other."""
        wanted = {signal.SIGCHLD, signal.SIGTERM}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        if worker := os.fork():
            os.close(link)
            self._outlive(worker, wanted)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)
        die_with_parent(signal.SIGKILL)
        adopt_orphans()

    def _outlive(self, worker: int, wanted: set[signal.Signals]) -> NoReturn:
        while signal.sigwait(wanted) == signal.SIGCHLD:
            ended, status = os.waitpid(worker, os.WNOHANG)
            if ended:
                _end_as(os.waitstatus_to_exitcode(status))
        end_children()  # the server is gone, so nobody else will
        remove_tree(self.scratch)
        _end_as(-signal.SIGKILL)

    def _claim(self, key: str) -> Path:
        own = self.builds / key if self.builds else self.scratch / "builds"
        own.mkdir(parents=True, exist_ok=True)
        os.utime(own)
        held = os.open(own, os.O_RDONLY)  # until the process ends
        with suppress(BlockingIOError):
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A build that was killed leaves this, and `load_inline` would wait on it for ever.
            for baton in own.glob("extensions/*/lock"):
                baton.unlink(missing_ok=True)
        fcntl.flock(held, fcntl.LOCK_SH)
        return own


def end_children(but: Container[int] = ()) -> None:
    """Whatever left a worker's group has become our child, and its children will in turn."""
    while orphans := [p for p in psutil.Process().children() if p.pid not in but]:
        for orphan in orphans:
            os.kill(orphan.pid, signal.SIGKILL)
            os.waitpid(orphan.pid, 0)


def remove_tree(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)


def prune_builds(builds: Path) -> None:
    for folder in builds.iterdir():
        with suppress(OSError):  # another server may be doing the same
            kept = _BUILDS_KEPT_SECONDS if any(folder.iterdir()) else _EMPTY_KEPT_SECONDS
            if time.time() - folder.stat().st_mtime > kept:
                remove_tree(folder)


def _limit(memory: int) -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: MAX_FILE_BYTES}
    if sys.platform == "linux":
        # Not RLIMIT_AS: CUDA reserves terabytes of addresses that it never fills.
        in_use = psutil.Process().memory_info().data
        limits[resource.RLIMIT_DATA] = in_use + memory + _MEMORY_ALLOWANCE
        with suppress(OSError):  # if the machine runs out all the same, this process goes first
            Path("/proc/self/oom_score_adj").write_text("1000")
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        least = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (least, least))


def _end_as(status: int) -> NoReturn:
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.raise_signal(-status)
    os._exit(abs(status))
