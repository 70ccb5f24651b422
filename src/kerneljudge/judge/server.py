"""Starting the warm server, from which workers are forked. Needs no PyTorch itself."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

# What compilers, libraries and devices need. Anything else could be a secret.
_NAMES = {"PATH", "LANG", "TZ", "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CPATH", "MAX_JOBS"}
_NAMES |= {"LIBRARY_PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"}
_PREFIXES = ("LC_", "OMP_", "MKL_", "KMP_", "GOMP_", "OPENBLAS_", "ATEN_", "DNNL_", "ONEDNN_")
_PREFIXES += ("CUDA", "CUBLAS_", "NVIDIA_", "TORCH", "PYTORCH_", "TRITON_")
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL")


@dataclass
class Server:
    """A handle that judges in several processes can share. The server ends with its last one."""

    control: socket.socket
    process: "subprocess.Popen[bytes] | None" = None  # in the process that started it

    @classmethod
    def start(cls) -> Self:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_STREAM)
        module = "kerneljudge.judge.worker.server"
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=worker_environment(),
                cwd=tempfile.gettempdir(),
                start_new_session=True,  # Ctrl-C is the judge's to handle
            )
        return cls(ours, process)

    def fork(self, descriptors: list[int]) -> None:
        """Ask for a worker with these: its messages, its output and its leash."""
        try:
            socket.send_fds(self.control, [b"w"], descriptors)
        except ConnectionError:  # a kernel killed it
            self.close()
            fresh = self.start()
            self.control, self.process = fresh.control, fresh.process
            socket.send_fds(self.control, [b"w"], descriptors)

    def close(self) -> None:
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
        and not any(word in name for word in _SECRET_WORDS)
    }
    if paths := kept.get("PYTHONPATH"):  # workers run in another folder
        kept["PYTHONPATH"] = os.pathsep.join(
            str(Path(p).absolute()) for p in paths.split(os.pathsep)
        )
    return kept | {"TMPDIR": tempfile.gettempdir(), "HOME": str(Path.home())}
