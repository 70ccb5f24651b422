"""Wall time and peak memory of a whole command, for the benchmarks of the judge."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

KERNELJUDGE = [sys.executable, "-m", "kerneljudge"]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: float  # of the largest single process
    output: str


def measure(command, watch_memory=False, **options):
    """Watching memory polls the process tree, which costs a little time."""
    peak = 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, **options)
        while watch_memory and process.poll() is None:
            peak = max(peak, _high_water_kib(process.pid))
            time.sleep(0.1)
        status, seconds = process.wait(), time.perf_counter() - start
        for stream in (output, errors):
            stream.seek(0)
        if status not in (0, 1):
            sys.exit(f"{command} ended with {status}:\n{errors.read()[-2000:]}")
        return Measured(seconds, peak / 1024, output.read())


def _high_water_kib(pid):
    marks = [0]
    with suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                marks.append(int(status.split("VmHWM:")[1].split()[0]))
    return max(marks)
