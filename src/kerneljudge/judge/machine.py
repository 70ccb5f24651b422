"""Whether a kernel's failure is really the machine's. The judge looks for itself, so no kernel
can escape a verdict by pretending."""

import re
import shutil
import signal
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kerneljudge.core.records import Kernel, TaskRecord, Verdict
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.process import builds
from kerneljudge.process.denials import denial

_ACCIDENTS = (Verdict.ERROR, Verdict.CRASH)
_LEAST_FREE_BYTES = 32 << 20
_MISSING_PROGRAM = re.compile(r"FileNotFoundError: .*'(cc|c\+\+|gcc|g\+\+|clang\+*|nvcc|make)'")


def beyond_doubt(attempt: Callable[[], TaskRecord], kernel: Kernel, sandbox: bool) -> TaskRecord:
    """The record of `attempt`. It says so if the sandbox kept something from the kernel."""
    try:
        record = _retried(attempt, kernel, sandbox)
    except JudgeError as error:  # a worker opens the problem too
        if advice := sandbox and denial(str(error)):
            raise InputError(f"{error} {advice}") from None
        raise
    said = [record.reason, *(failure.message for failure in record.failures), record.traceback]
    if advice := sandbox and denial("\n".join(filter(None, said))):
        return replace(record, notes=[*record.notes, advice])
    return record


def _retried(attempt: Callable[[], TaskRecord], kernel: Kernel, sandbox: bool) -> TaskRecord:
    """The record of `attempt`, made again if a damaged build or a stray kill may explain it."""
    root = builds.builds_folder(sandbox)
    own = builds.folder_of(root, kernel.source) if root and kernel.source else None
    was_built = own is not None and builds.holds_files(own)
    record = attempt()
    if record.verdict not in _ACCIDENTS:
        return record
    if own and was_built:
        builds.discard(own)
    # Short of memory, the system kills a worker first, whoever took the memory.
    if was_built or f"killed by signal {signal.SIGKILL:d} " in (record.reason or ""):
        record = attempt()
        if record.verdict not in _ACCIDENTS:
            return record
    scratch = Path(tempfile.gettempdir())
    for folder in (scratch, root or scratch):
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            raise JudgeError(f"the disk that holds {folder} is full")
    missing = _MISSING_PROGRAM.search(record.reason or "")
    if missing and not record.passed and not shutil.which(missing[1]):
        why = f"it needs {missing[1]}, which is not on this machine's PATH"
        return replace(record, verdict=Verdict.UNTESTED, reason=why, passed=0, total=0, failures=[])
    return record
