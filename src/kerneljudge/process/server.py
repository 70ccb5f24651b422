"""Starting the warm server, from which workers are forked. Needs no PyTorch itself."""

import os
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from kerneljudge.config import home
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Confinement
from kerneljudge.errors import InputError
from kerneljudge.privacy import looks_secret
from kerneljudge.process.accelerators import VARIABLE_PREFIXES, device_files
from kerneljudge.process.builds import builds_folder
from kerneljudge.process.landlock import Access, can_confine
from kerneljudge.process.sandbox import NoBubblewrap, sandbox_command
from kerneljudge.process.view import SCRATCH_ROOT, SEARCH_PATHS, view_of

# On a control socket: have the child print where it is, stop it with its threads, or let it go on.
DUMP_STACK, PAUSE, RESUME = b"?", b"-", b"+"
CANDIDATE_VARIABLE = "KERNELJUDGE_CANDIDATE"  # a server loads that runtime before it forks
NO_SANDBOX_VARIABLE = "KERNELJUDGE_NO_SANDBOX"  # for a machine that is a sandbox itself
# What compilers, libraries and devices need. Anything else could be a secret.
_NAMES = {"PATH", "LANG", "TZ", "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CPATH", "MAX_JOBS"}
_NAMES |= {"LIBRARY_PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"}
_PREFIXES = (
    *("LC_", "OMP_", "MKL_", "KMP_", "GOMP_", "OPENBLAS_", "ATEN_", "DNNL_", "ONEDNN_"),
    *("TORCH", "PYTORCH_", "TRITON_", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "JAX_", "XLA_"),
    *VARIABLE_PREFIXES,
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_WAY_OUT = "To run kernels with all your rights, pass --no-sandbox (in Python, sandbox=False)."


class Ends(NamedTuple):
    """One side's ends of all that joins a judge and a child."""

    link: socket.socket  # for messages
    control: socket.socket  # to the server: closing it ends the child, whose status comes back
    prints: int  # the descriptor of its output


@dataclass(frozen=True)
class Launch:
    """How a server is started. In the sandbox, children see only the system and Python."""

    sandbox: bool = False
    hidden: tuple[Path, ...] = ()  # not even if they lie within those
    serves: str = "kerneljudge.worker.session"  # the module whose `serve` each child runs
    environment: Mapping[str, str] = field(default_factory=dict)  # beyond `worker_environment`
    allowed: tuple[Path, ...] = ()  # more that children may read
    landlock_will_do: bool = False  # where bubblewrap does not work

    @classmethod
    def of(cls, wishes: Confinement, hidden: Iterable[Path] = (), trusted: bool = False) -> Self:
        """Kernels that are `trusted` are confined only on demand."""
        waived = wishes.no_sandbox or os.environ.get(NO_SANDBOX_VARIABLE) == "1"
        return cls(
            sandbox=wishes.sandbox or not (waived or trusted),
            hidden=tuple(path.absolute() for path in hidden),
            allowed=tuple(path.absolute() for path in wishes.allow_read),
            landlock_will_do=not wishes.sandbox,
        )


def is_trusted(task: Task) -> bool:
    """Whether its kernel is built in, or lies in the problem's file, which the judge runs."""
    if task.against and not is_trusted(task.against):
        return False
    return task.kernel is None or task.kernel.source in (None, task.problem)


@dataclass
class Server:
    """A handle that judges in several processes can share. The server ends with its last one."""

    control: socket.socket
    launch: Launch
    process: "subprocess.Popen[bytes] | None" = None  # in the process that started it
    spare: dict[object, Any] = field(default_factory=dict)  # idle workers, by what they are fit for

    @classmethod
    def start(cls, sandbox: bool = False, hidden: Sequence[Path] = (), **more: Any) -> Self:
        launch = Launch(sandbox, tuple(hidden), **more)
        environment = worker_environment() | dict(launch.environment)
        builds = builds_folder(sandbox)
        command, access = _confinement(launch, environment, builds) if sandbox else ([], None)
        if command:
            environment["TMPDIR"] = SCRATCH_ROOT
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_STREAM)
        command += [sys.executable, "-P", "-m", "kerneljudge.process.fork_server", launch.serves]
        command += [str(theirs.fileno()), str(builds or ""), "sandbox" if sandbox else ""]
        command.append(msgspec.json.encode(access).decode())
        with theirs:
            process = subprocess.Popen(
                command,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=environment,
                cwd=tempfile.gettempdir(),
                start_new_session=True,  # Ctrl-C is the judge's to handle
            )
        return cls(ours, launch, process)

    @classmethod
    def launched(cls, launch: Launch) -> Self:
        return cls.start(**vars(launch))

    def shared(self) -> "Server":
        """A handle for another process."""
        return Server(self.control, self.launch)

    def fork(self) -> Ends:
        (link, far_link), (control, far_control) = socket.socketpair(), socket.socketpair()
        prints, far_prints = os.pipe()
        self.fork_onto(Ends(far_link, far_control, far_prints))
        return Ends(link, control, prints)

    def fork_onto(self, ends: Ends) -> None:
        """Hands the child's own ends over, and closes them here."""
        descriptors = [ends.link.fileno(), ends.prints, ends.control.fileno()]
        with ends.link, ends.control:
            try:
                socket.send_fds(self.control, [b"w"], descriptors)
            except ConnectionError:  # a kernel killed it
                self.close()
                fresh = self.launched(self.launch)
                self.control, self.process = fresh.control, fresh.process
                socket.send_fds(self.control, [b"w"], descriptors)
            finally:
                os.close(ends.prints)

    def close_spares(self) -> None:
        while self.spare:
            self.spare.popitem()[1].close()

    def close(self) -> None:
        self.close_spares()
        self.control.close()
        if self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _confinement(
    launch: Launch, environment: Mapping[str, str], builds: Path | None
) -> tuple[list[str], Access | None]:
    """Bubblewrap's command, or else what Landlock is to leave each worker."""
    view = view_of(environment, launch.hidden, launch.allowed)
    try:
        return sandbox_command(environment, view, [builds] if builds else []), None
    except NoBubblewrap as why:
        if not launch.landlock_will_do:
            raise InputError(f"{why} {_WAY_OUT}") from None
        if not can_confine():
            lacking = "Nor is there Landlock (Linux 5.19), which would stand in for it."
            raise InputError(f"{why} {lacking} {_WAY_OUT}") from None
    folders = [path for path in (*view.shown, *view.listed) if path.is_dir()]
    lists = view.readable(), folders, [*_DEVICES, *device_files()]
    return [], Access(*([str(path) for path in paths] for paths in lists))


def worker_environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if (name in _NAMES or name.startswith(_PREFIXES)) and not looks_secret(name)
    }
    for name in kept.keys() & set(SEARCH_PATHS):
        # Workers run in another folder. An empty entry is an accident, and would mean this one.
        entries = filter(None, kept[name].split(os.pathsep))
        kept[name] = os.pathsep.join(os.path.abspath(entry) for entry in entries)  # noqa: PTH100
    # Last, for the ninja that pip installs beside Python.
    kept["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    return kept | {
        "TMPDIR": tempfile.gettempdir(),
        "HOME": str(home() or tempfile.gettempdir()),  # until a worker has its scratch folder
        "PYTHONUSERBASE": site.getuserbase(),
    }
