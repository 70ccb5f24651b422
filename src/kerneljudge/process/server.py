"""Starting the warm server, from which workers are forked. Needs no PyTorch itself."""

import os
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from kerneljudge.config import cache_dir
from kerneljudge.process.linux import landlock_version
from kerneljudge.process.sandbox import SCRATCH_ROOT, sandbox_command

if TYPE_CHECKING:
    from kerneljudge.core.settings import Settings
    from kerneljudge.judge.remote import Worker

# What compilers, libraries and devices need. Anything else could be a secret.
_NAMES = {"PATH", "LANG", "TZ", "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CPATH", "MAX_JOBS"}
_NAMES |= {"LIBRARY_PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"}
_PREFIXES = (
    *("LC_", "OMP_", "MKL_", "KMP_", "GOMP_", "OPENBLAS_", "ATEN_", "DNNL_", "ONEDNN_"),
    *("CUDA", "CUBLAS_", "NVIDIA_", "TORCH", "PYTORCH_", "TRITON_"),
)
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "AUTH")


@dataclass
class Server:
    """A handle that judges in several processes can share. The server ends with its last one."""

    control: socket.socket
    sandbox: bool = False
    hidden: tuple[Path, ...] = ()
    process: "subprocess.Popen[bytes] | None" = None  # in the process that started it
    # Idle workers that have run only PyTorch's own kernels.
    spare: "list[tuple[Settings, Worker]]" = field(default_factory=list)

    @classmethod
    def start(cls, sandbox: bool = False, hidden: Sequence[Path] = ()) -> Self:
        """In the sandbox, workers see only the system and Python, and of those not `hidden`."""
        environment, builds, command = worker_environment(), _builds_folder(sandbox), []
        if sandbox:
            environment["TMPDIR"] = SCRATCH_ROOT
            command = sandbox_command(environment, hidden, [builds] if builds else [])
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_STREAM)
        command += [sys.executable, "-P", "-m", "kerneljudge.process.fork_server"]
        with theirs:
            process = subprocess.Popen(
                [*command, str(theirs.fileno()), str(builds or ""), "sandbox" * sandbox],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=environment,
                cwd=tempfile.gettempdir(),
                start_new_session=True,  # Ctrl-C is the judge's to handle
            )
        return cls(ours, sandbox, tuple(hidden), process)

    def shared(self) -> "Server":
        """A handle for another process."""
        return Server(self.control, self.sandbox, self.hidden)

    def fork(self, descriptors: list[int]) -> None:
        """Ask for a worker with these: its messages, its output and its leash."""
        try:
            socket.send_fds(self.control, [b"w"], descriptors)
        except ConnectionError:  # a kernel killed it
            self.close()
            fresh = self.start(self.sandbox, self.hidden)
            self.control, self.process = fresh.control, fresh.process
            socket.send_fds(self.control, [b"w"], descriptors)

    def take_spare(self, settings: "Settings") -> "Worker | None":
        while self.spare:
            theirs, worker = self.spare.pop()
            if theirs == settings:
                return worker
            worker.close()
        return None

    def close(self) -> None:
        while self.spare:
            self.spare.pop()[1].close()
        self.control.close()
        if self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def worker_environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if (name in _NAMES or name.startswith(_PREFIXES))
        and not any(word in name.upper() for word in _SECRET_WORDS)
    }
    if paths := kept.get("PYTHONPATH"):  # workers run in another folder
        kept["PYTHONPATH"] = os.pathsep.join(
            str(Path(p).absolute()) for p in paths.split(os.pathsep)
        )
    # Last, for the ninja that pip installs beside Python.
    kept["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    return kept | {
        "TMPDIR": tempfile.gettempdir(),
        "HOME": str(Path.home()),  # until a worker has its scratch folder
        "PYTHONUSERBASE": site.getuserbase(),
    }


def _builds_folder(sandbox: bool) -> Path | None:
    """Where compiled kernels outlive their workers. None: each builds in its scratch folder."""
    if sandbox and not landlock_version():  # nothing would keep a kernel to its own part
        return None
    folder = cache_dir() / ("sandboxed-builds" if sandbox else "builds")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder
