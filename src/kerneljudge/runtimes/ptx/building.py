"""Running compilers, and keeping what they make by a digest of what went in."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from kerneljudge.config import cache_folder
from kerneljudge.runtimes.runs import NeedsGpu


def built(inputs: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for these inputs. It appears whole, or not at all."""
    folder = _builds() / hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            build(draft)
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # else another process was quicker
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _builds() -> Path:
    """A worker's variable names a folder for its kernel alone, so none can poison another's."""
    own = os.environ.get("TORCH_EXTENSIONS_DIR")
    return Path(own, "emulated") if own else cache_folder("emulated-builds")


class _OwnProcess(subprocess.Popen[str]):
    """One that kerneljudge starts, whose command the hooks on a kernel's commands leave alone."""

    is_own_tool = True


def run_tool(command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    """Its messages are in `stdout`, in English."""
    try:
        process = _OwnProcess(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "LC_ALL": "C"},
        )
    except FileNotFoundError:
        raise NeedsGpu(f"it needs {command[0]}, which is not on this machine's PATH") from None
    with process:
        output, _ = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, output)


def compile_own(*arguments: str | Path) -> None:
    """Compile C of kerneljudge's own, whose failure is never a kernel's fault."""
    result = run_tool(["cc", "-fPIC", "-w", *arguments])
    if result.returncode:
        raise NeedsGpu(f"the emulator could not be built: {result.stdout.strip()[:1000]}")
