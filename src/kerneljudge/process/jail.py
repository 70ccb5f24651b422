"""What a worker may use: its folders, its limits, and a supervisor that outlives it."""

import faulthandler
import getpass
import os
import resource
import signal
import socket
import sys
import tempfile
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from kerneljudge.core.records import Source
from kerneljudge.process.builds import claim, folder_of, remove_tree
from kerneljudge.process.landlock import Access, confine, keep_apart
from kerneljudge.process.linux import (
    adopt_orphans,
    die_with_parent,
    steady_allocations,
)
from kerneljudge.timing.locks import LOCKS_VARIABLE

SCRATCH_PREFIX = "kerneljudge-worker-"
MAX_FILE_BYTES = 4 << 30
# Beyond the limit on a kernel's memory: thread stacks, BLAS buffers and an imported compiler.
MEMORY_ALLOWANCE = 1 << 30
_BUILD_FOLDERS = {
    "TRITON_CACHE_DIR": "triton",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "CUDA_CACHE_PATH": "cuda",
}

_holds_kernel = False


def holds_kernel() -> bool:
    """Whether this process is a worker for a user's kernel."""
    return _holds_kernel


@dataclass(frozen=True)
class Jail:
    scratch: Path
    builds: Path | None  # holds a folder for each kernel
    sandbox: bool
    access: Access | None = None  # where the server is not inside bubblewrap

    def enter(self, link: socket.socket, source: Source | None, memory: int) -> None:
        """Confine this process for good. Without a `source`, it runs only PyTorch's own code."""
        global _holds_kernel
        if source:
            _holds_kernel = True
            self._supervise(link.fileno())
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # its pool works on after a return
        die_with_parent(signal.SIGKILL)  # no other signal ends it while it is paused
        own = self._claim(source)
        os.chdir(self.scratch)
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(self.scratch)
        # The judge holds the machine's lock, for which a kernel that calls `speedup` would wait.
        os.environ[LOCKS_VARIABLE] = str(self.scratch)
        os.environ.update({name: str(own / part) for name, part in _BUILD_FOLDERS.items()})
        _limit(memory)
        if self.access:
            confine(self.access, [self.scratch, own])
        elif self.sandbox:
            keep_apart([self.scratch, own, Path("/dev"), Path("/proc")], self._common(Path("/")))
        if source is None:
            self._keep_headers(own)
        steady_allocations()
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1, all_threads=False)  # to show where a hang is

    def _common(self, folder: Path) -> Iterator[Path]:
        """All that bubblewrap shows under this folder, but for the folders of workers."""
        for path in folder.iterdir():
            if path == self.builds or path.name.startswith(SCRATCH_PREFIX) or path.is_symlink():
                continue
            if path in self.scratch.parents or (self.builds and path in self.builds.parents):
                yield from self._common(path)
            else:
                yield path

    def _keep_headers(self, builds: Path) -> None:
        """Keep Inductor's precompiled headers, whose folder no variable moves, with the builds."""
        with suppress(KeyError, OSError):
            (builds / "inductor").mkdir(exist_ok=True)
            (self.scratch / f"torchinductor_{getpass.getuser()}").symlink_to(builds / "inductor")

    def _supervise(self, link: int) -> None:
        """Fork, and return in the child. A kernel that kills its parent then harms no other."""
        server, wanted = os.getppid(), {signal.SIGCHLD, signal.SIGTERM, signal.SIGCONT}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        if worker := os.fork():
            os.close(link)
            die_with_parent(signal.SIGCONT)  # which wakes it even if it is paused
            self._outlive(worker, server, wanted)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)
        adopt_orphans()

    def _outlive(self, worker: int, server: int, wanted: set[signal.Signals]) -> NoReturn:
        while signal.sigwait(wanted) != signal.SIGTERM and os.getppid() == server:
            ended, status = os.waitpid(worker, os.WNOHANG)
            if ended:
                _end_as(os.waitstatus_to_exitcode(status))
        end_children()  # the server is gone, so nobody else will
        remove_tree(self.scratch)
        _end_as(-signal.SIGKILL)

    def _claim(self, source: Source | None) -> Path:
        if self.builds:
            with suppress(OSError):
                claim(own := folder_of(self.builds, source))
                return own
        claim(own := self.scratch / "builds")
        return own


def end_children(but: Container[int] = ()) -> None:
    """Kill this process's children. What left a worker's group has become one of them."""
    while orphans := [p for p in psutil.Process().children() if p.pid not in but]:
        for orphan in orphans:
            os.kill(orphan.pid, signal.SIGKILL)
            os.waitpid(orphan.pid, 0)


def _limit(memory: int) -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: MAX_FILE_BYTES}
    if sys.platform == "linux":
        # Not RLIMIT_AS: CUDA reserves terabytes of addresses that it never fills.
        in_use = psutil.Process().memory_info().data
        limits[resource.RLIMIT_DATA] = in_use + memory + MEMORY_ALLOWANCE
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
