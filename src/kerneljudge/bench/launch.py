"""Starting a worker in the environment under test, and ending it when a cell overstays."""

import os
import signal
import subprocess
import tempfile
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import psutil

from kerneljudge.bench.options import Settings
from kerneljudge.bench.protocol import (
    IMPORT_SECONDS,
    JOB,
    MESSAGES,
    NO_CELL,
    Fault,
    Job,
    Message,
    Pulse,
    receive,
    send,
)
from kerneljudge.errors import InputError, JudgeError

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


def run_worker(job: Job, settings: Settings, cwd: Path) -> tuple[list[Message], Ending]:
    with tempfile.TemporaryDirectory(prefix="kerneljudge-") as name:
        folder = Path(name)
        send(folder / JOB, job)
        (folder / MESSAGES).touch()
        with closing(Pulse(folder)) as pulse, (folder / "output").open("w+b") as output:
            pulse.beat(NO_CELL, IMPORT_SECONDS)
            command = [settings.python, str(_START), name, str(Path.cwd()), *_lent_packages()]
            try:
                process = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=_environment(settings),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            except (OSError, ValueError) as error:
                raise InputError(f"{settings.python}: cannot start it: {error}.") from None
            late = _wait(process, pulse)
            position, seconds, _ = pulse.read()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = output.read().decode(errors="replace").strip()
        messages: list[Message] = receive(folder / MESSAGES)
    for message in messages:
        if isinstance(message, Fault):
            raise JudgeError(f"a benchmark worker failed.\n{message.traceback}")
    if late:
        return messages, Ending(position, "timeout", f"took longer than {seconds:g} s", tail)
    return messages, Ending(position, "failed", _death(process.returncode), tail)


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


def _environment(settings: Settings) -> dict[str, str]:
    environment = dict(os.environ) | settings.env
    if paths := environment.get("PYTHONPATH"):  # the worker runs in another folder
        absolute = (str(Path(path).absolute()) for path in paths.split(os.pathsep))
        environment["PYTHONPATH"] = os.pathsep.join(absolute)
    if file := settings.suite.configuration:
        environment.setdefault("ASV_CONF_DIR", str(file.parent))
    return {"ASV": "true"} | environment


def _wait(process: subprocess.Popen[bytes], pulse: Pulse) -> bool:
    """Wait for the worker, and say whether it had to be ended for lateness."""
    ended, late = threading.Event(), threading.Event()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            if pulse.read()[2] and pulse.read()[2]:  # one reading could fall within a write
                late.set()
                _kill(process)
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        process.wait()
    finally:
        ended.set()
        watcher.join()
        if process.poll() is None:  # interrupted
            _kill(process)
            process.wait()
    return late.is_set()


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.Error):
        worker = psutil.Process(process.pid)
        for member in (worker, *worker.children(recursive=True)):
            with suppress(psutil.Error):
                member.kill()


def _death(status: int) -> str:
    if status < 0:
        return f"crashed: {signal.strsignal(-status)} (signal {-status})"
    return f"the process exited with status {status}"
