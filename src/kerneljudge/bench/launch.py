"""Starting a worker in the environment under test, and ending it when a cell overstays."""

import os
import random
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple, Self

import psutil

from kerneljudge.bench.protocol import (
    IMPORT_SECONDS,
    JOB,
    MESSAGES,
    NO_CELL,
    Cell,
    Discovery,
    Fault,
    Job,
    Message,
    Outcome,
    Pairing,
    Pulse,
    receive,
    send,
)
from kerneljudge.bench.suite import SuitePath
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.store.bench import without_secrets
from kerneljudge.timing.locks import LOCKS_VARIABLE

_START = Path(__file__).parent / "worker" / "start.py"
_LENT = ("kerneljudge", "asv_runner", "threadpoolctl", "pympler")
_POLL_SECONDS = 0.1
_TAIL_BYTES = 2000


@dataclass(frozen=True)
class Ending:
    """How a worker ended. It matters only if the worker left some of its job undone."""

    position: int  # of the cell that was running, or NO_CELL
    status: Literal["failed", "timeout"]
    reason: str
    output: str  # the last that it printed


@dataclass(frozen=True)
class Environment:
    """Where one side of a run finds its code."""

    python: str
    suite: SuitePath
    variables: dict[str, str]
    fallback: Path  # last on the import path
    first: tuple[Path, ...] = ()  # ahead of all that is installed

    def hidden(self, text: str) -> str:
        """What its code printed or raised, less the secrets that it was given."""
        return without_secrets(text, (os.environ | self.variables).items())


class Launch(NamedTuple):
    job: Job
    environment: Environment
    cwd: Path


Report = tuple[list[Message], Ending]


class _Worker:
    """One process, at work from the moment that it is made. Use it in a `with` block."""

    def __init__(self, launch: Launch) -> None:
        job, environment, cwd = launch
        self._hidden = environment.hidden
        with ExitStack() as closing_all:
            name = closing_all.enter_context(tempfile.TemporaryDirectory(prefix="kerneljudge-"))
            self._folder = Path(name)
            send(self._folder / JOB, job)
            (self._folder / MESSAGES).touch()
            self._pulse = closing_all.enter_context(closing(Pulse(self._folder)))
            self._output = closing_all.enter_context((self._folder / "output").open("w+b"))
            self._pulse.beat(NO_CELL, IMPORT_SECONDS)
            fallback = str(environment.fallback)
            try:
                self._process = subprocess.Popen(
                    [environment.python, str(_START), name, fallback, *_lent_packages()],
                    cwd=cwd,
                    env=_variables(environment, job, self._folder),
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[job.pairing.socket] if job.pairing else [],
                )
            except (OSError, ValueError) as error:
                raise InputError(f"{environment.python}: cannot start it: {error}.") from None
            self._closing = closing_all.pop_all()
        self._late = False
        # Waiting with a timeout polls, and would wake up among the samples.
        self._waiter = threading.Thread(target=self._process.wait, daemon=True)
        self._waiter.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is None:  # interrupted
            self._kill()
        self._closing.close()

    def has_ended(self, within: float) -> bool:
        """Wait that many seconds at most, and end the process if its cell has overstayed."""
        self._waiter.join(within)
        if not self._waiter.is_alive():
            return True
        if self._pulse.read()[2] and self._pulse.read()[2]:  # one reading could fall in a write
            self._late = True
            self._kill()
        return self._late

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def report(self) -> Report:
        position, seconds, _ = self._pulse.read()
        # More is read than is kept, so that no cut leaves half of a secret.
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 2 * _TAIL_BYTES))
        tail = self._hidden(self._output.read().decode(errors="replace"))[-_TAIL_BYTES:].strip()
        messages = list(map(self._without_secrets, receive(self._folder / MESSAGES)))
        for message in messages:
            if isinstance(message, Fault):
                raise JudgeError(f"a benchmark worker failed.\n{message.traceback}")
        if self._late:
            return messages, Ending(position, "timeout", f"took longer than {seconds:g} s", tail)
        return messages, Ending(position, "failed", _death(self._process.returncode), tail)

    def _without_secrets(self, message: Message) -> Message:
        if isinstance(message, Discovery):
            return replace(message, problems=list(map(self._hidden, message.problems)))
        if isinstance(message, Outcome):
            reason = message.reason and self._hidden(message.reason)
            traceback = message.traceback and self._hidden(message.traceback)
            return replace(message, reason=reason, traceback=traceback)
        return message

    def _kill(self) -> None:
        with suppress(psutil.Error):
            worker = psutil.Process(self._process.pid)
            for member in (worker, *worker.children(recursive=True)):
                with suppress(psutil.Error):
                    member.kill()
        self._process.wait()


def run_worker(launch: Launch) -> Report:
    with _Worker(launch) as worker:
        while not worker.has_ended(_POLL_SECONDS):
            pass
        return worker.report()


def run_rivals(launches: Sequence[Launch], keys: Sequence[dict[Cell, Cell]]) -> list[Report]:
    """Run two timing jobs that take turns. Cells with equal `keys` are sampled back to back."""
    seed = random.Random().getrandbits(32)
    with ExitStack() as closing_all:
        links = [closing_all.enter_context(link) for link in socket.socketpair()]
        workers = []
        for side, launch in enumerate(launches):
            pairing = Pairing(links[side].fileno(), side == seed % 2, seed, keys[side])
            paired = launch._replace(job=replace(launch.job, pairing=pairing))
            workers.append(closing_all.enter_context(_Worker(paired)))
        running = {0, 1}
        while running:
            for side in list(running):
                if workers[side].has_ended(_POLL_SECONDS):
                    running.remove(side)
                    # It may have died in its turn, with its rival stopped and waiting.
                    with suppress(OSError):
                        links[side].shutdown(socket.SHUT_RDWR)
                    workers[1 - side].resume()
        return [worker.report() for worker in workers]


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


def _variables(environment: Environment, job: Job, folder: Path) -> dict[str, str]:
    variables = dict(os.environ) | environment.variables
    given = variables["PYTHONPATH"].split(os.pathsep) if variables.get("PYTHONPATH") else []
    # The worker runs in another folder.
    if paths := [*environment.first, *(Path(path).absolute() for path in given)]:
        variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    if file := environment.suite.configuration:
        variables.setdefault("ASV_CONF_DIR", str(file.parent))
    if job.pairing:  # rivals then lay out their dictionaries alike, and each pair differently
        variables.setdefault("PYTHONHASHSEED", str(job.pairing.seed))
    # The command holds the machine's lock, for which a benchmark that calls `speedup` would wait.
    variables[LOCKS_VARIABLE] = str(folder)
    return {"ASV": "true"} | variables


def _death(status: int) -> str:
    if status < 0:
        return f"crashed: {signal.strsignal(-status)} (signal {-status})"
    return f"the process exited with status {status}"
