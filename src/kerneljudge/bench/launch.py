"""Starting a worker in the environment under test, asking it, and ending it if it overstays."""

import os
import random
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self

from kerneljudge.bench.checkout import Checkout
from kerneljudge.bench.protocol import BEAT, BEAT_SECONDS, Failed, Job, Outcome
from kerneljudge.bench.suite import SuitePath
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.store.bench import without_secrets
from kerneljudge.timing.locks import LOCKS_VARIABLE

IMPORT_SECONDS = 300.0
_START = Path(__file__).parent / "worker" / "start.py"
_LENT = ("kerneljudge", "asv_runner", "threadpoolctl", "pympler")
_EXIT_SECONDS = 2.0  # then a thread that a benchmark left running is ended with the process
_LONGEST_POLL = 2e6  # seconds; `poll` counts milliseconds in 32 bits
_TAIL_BYTES = 2000


@dataclass(frozen=True)
class Environment:
    """Where one side of a run finds its code."""

    python: str
    suite: SuitePath
    variables: dict[str, str]
    checkout: Checkout | None  # that its code should come from
    fallback: Path  # last on the import path
    first: tuple[Path, ...] = ()  # ahead of all that is installed

    def hidden(self, text: str) -> str:
        """What its code printed or raised, less the secrets that it was given."""
        return without_secrets(text, (os.environ | self.variables).items())


@dataclass
class Turns:
    """What rival workers share, so that neither has the better luck."""

    hash_seed: int = field(default_factory=lambda: random.getrandbits(32))
    cpu: int | None = None  # on which the last request ended, and so the next begins


class Died(Failed):
    """The worker crashed or overstayed, and is gone."""


class Worker:
    """One process, for a `with` block. One that has a rival runs only while it is asked.

    It is kept stopped meanwhile, since a thread pool spins for a while after its work.
    """

    def __init__(self, environment: Environment, job: Job, cwd: Path, turns: Turns) -> None:
        self._hidden, self._has_rival, self._turns = environment.hidden, job.has_rival, turns
        variables = _variables(environment)
        if job.has_rival:  # rivals then lay out their dictionaries alike, and each pair differently
            variables.setdefault("PYTHONHASHSEED", str(turns.hash_seed))
        # The command holds the machine's lock, for which a benchmark's `speedup` would wait.
        variables[LOCKS_VARIABLE] = str(cwd.parent)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed on leaving the block
        self._link, far_link = Pipe()
        try:
            self._process = subprocess.Popen(
                [environment.python, _START, environment.fallback, *_lent_packages()],
                cwd=cwd,
                env=variables,
                stdin=far_link.fileno(),
                stdout=self._output,
                stderr=self._output,
                process_group=0,
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{environment.python}: cannot start it: {error}.") from None
        finally:
            far_link.close()
        self._send(job)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._link.close()
        self._end(0 if error else _EXIT_SECONDS)
        self._output.close()

    def ask(self, function: Callable[..., object], *args: object) -> None:
        """Have it call `function(session, *args)`."""
        self._signal(signal.SIGCONT)
        self._send((function, args, self._turns.cpu))

    def answer(self, seconds: float = IMPORT_SECONDS) -> Any:
        """Wait for that call's result. Raises Failed, or Died."""
        message: Any = BEAT
        try:
            while message == BEAT:
                if not self._link.poll(min(seconds + BEAT_SECONDS, _LONGEST_POLL)):
                    self._end(0)
                    raise Died(Outcome("timeout", f"took longer than {seconds:g} s", self._tail()))
                message = self._link.recv()
        except (EOFError, OSError):
            raise Died(Outcome("failed", _death(self._end(_EXIT_SECONDS)), self._tail())) from None
        if self._has_rival:
            self._signal(signal.SIGSTOP)
        reply, self._turns.cpu = message
        if isinstance(reply, Failed):
            said = reply.outcome
            reason = said.reason and self._hidden(said.reason)
            traceback = said.traceback and self._hidden(said.traceback)
            raise Failed(Outcome(said.status, reason, traceback))
        if isinstance(reply, JudgeError):
            raise reply
        return reply

    def _send(self, message: object) -> None:
        with suppress(OSError):  # if it has died, `answer` will tell
            self._link.send(message)

    def _signal(self, number: int) -> None:
        """Signal it and the processes that it started."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _end(self, patience: float) -> int:
        """Kill it unless it exits within so many seconds, and return its status."""
        self._signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(patience)
        self._signal(signal.SIGKILL)
        return self._process.wait()

    def _tail(self) -> str | None:
        """The last that it printed. More is read than is kept, so that no cut splits a secret."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 2 * _TAIL_BYTES))
        text = self._hidden(self._output.read().decode(errors="replace"))
        return text[-_TAIL_BYTES:].strip() or None


def _lent_packages() -> list[str]:
    homes = []
    for name in _LENT:
        spec = find_spec(name)
        if spec is None or spec.origin is None:
            raise JudgeError(f"{name} is missing. Install kerneljudge again.")
        file = Path(spec.origin)
        homes.append(
            f"{name}={file.parents[1] if spec.submodule_search_locations else file.parent}"
        )
    return homes


def _variables(environment: Environment) -> dict[str, str]:
    variables = dict(os.environ) | environment.variables
    given = variables["PYTHONPATH"].split(os.pathsep) if variables.get("PYTHONPATH") else []
    # The worker runs in another folder.
    if paths := [*environment.first, *(Path(path).absolute() for path in given)]:
        variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    if file := environment.suite.configuration:
        variables.setdefault("ASV_CONF_DIR", str(file.parent))
    return {"ASV": "true"} | variables


def _death(status: int) -> str:
    if status < 0:
        return f"crashed: {signal.strsignal(-status)} (signal {-status})"
    return f"the process exited with status {status}"
