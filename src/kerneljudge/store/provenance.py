"""Facts about the machine and the working tree, kept with every run."""

import os
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from kerneljudge import __version__
from kerneljudge.core.records import GitState, Provenance


def gather(folder: Path, **facts: Any) -> Provenance:
    """Describe this machine, with any further `facts`, and the repository around `folder`."""
    machine = {
        "name": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "cpu": cpu_model(),
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }
    versions = {"kerneljudge": __version__, "python": platform.python_version()}
    for package in ("torch", "triton", "numpy", "jax", "onnxruntime", "onnxscript"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return Provenance(machine | facts, versions, _git_state(folder))


def cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _git_state(folder: Path) -> GitState | None:
    # A folder of kernels is untrusted, and its git configuration could name a monitor to run.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status"]
    command += ["--porcelain=v2", "--branch", "--", ":/", ":(top,exclude,glob)**/.kerneljudge/**"]
    try:
        status = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    lines = status.stdout.splitlines()
    commit = lines[0].removeprefix("# branch.oid ")
    dirty = any(not line.startswith("#") for line in lines)
    return GitState(None if commit == "(initial)" else commit, dirty)
