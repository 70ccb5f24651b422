"""Runs a function in a forked child, because mutants crash, loop and corrupt the heap."""

import os
import resource
import signal
import tempfile
import traceback
from dataclasses import dataclass

import psutil

EXTRA_MEMORY = 4 * 2**30
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
WALL_PER_CPU_SECOND = 20


@dataclass(frozen=True)
class Ended:
    outcome: str  # what the function returned, or "crashed", "looped" or "failed"
    cpu_seconds: float
    detail: str = ""


def isolated(function, cpu_seconds):
    """`function` returns an outcome and a detail. The limit is CPU time, so load cannot reach it.

    Only a crash or that limit is put down to the mutant. Any other end is "failed".
    """
    with tempfile.TemporaryFile("w+") as answer:
        pid = os.fork()
        if pid == 0:
            try:
                _limit(cpu_seconds)
                answer.write("\n".join(function()))
            except BaseException:  # noqa: BLE001 - the child must never return into the parent's code
                answer.write(f"failed\n{traceback.format_exc()}")
            finally:
                answer.flush()
                os._exit(0)
        _, status, usage = os.wait4(pid, 0)
        answer.seek(0)
        outcome, _, detail = answer.read().partition("\n")
    if os.WIFSIGNALED(status):
        number = signal.Signals(os.WTERMSIG(status))
        outcome, detail = "failed", number.name
        if number in CRASHES:
            outcome = "crashed"
        elif number == signal.SIGXCPU:
            outcome = "looped"
    return Ended(outcome or "failed", usage.ru_utime + usage.ru_stime, detail)


def _limit(cpu_seconds):
    seconds = round(cpu_seconds)
    memory = psutil.Process().memory_info().vms + EXTRA_MEMORY
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 5))
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(seconds * WALL_PER_CPU_SECOND)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # NumPy's warnings, and the C library's last words
