"""Two stand-in CUDA devices, on which the unedited `--device cuda` path runs without a GPU.

Their tensors carry PyTorch's real CUDA dispatch key, and are computed by its CPU kernels. The
devices refuse mixed operands, have generators of their own, and imitate CUDA's caching allocator,
streams, graphs and errors. They compile nothing, and their times mean nothing.

`python tests/cuda/stand_in/__init__.py COMMAND...` runs a command with them in sight.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

HERE = Path(__file__).resolve().parent
TORCH = Path(distribution("torch").locate_file("torch"))


def environment():
    """For a process that is to see the devices, as will every Python that it starts."""
    folder = _built()
    paths = [str(HERE / "site"), str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    own = {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": "0,1"}
    # What is harvested or measured here must never be taken for a real GPU's.
    return os.environ | own | {"KERNELJUDGE_CACHE": str(folder.with_name(f"{folder.name}-cache"))}


def _built():
    """The library's folder. Without a C++ compiler this raises, so that no test is skipped."""
    sources = [*sorted(HERE.glob("*.cpp")), *sorted(HERE.glob("*.h")), TORCH / "version.py"]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
    folder = HERE.parents[2] / "build" / "stand-in" / digest
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "libstand_in.so").exists():
            (folder / "cuda_operators.txt").write_text(" ".join(_cuda_operators()))
            # A tensor's device is a private member, and changing it is the whole trick.
            command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fno-access-control", "-w"]
            command += ["-Og", "-shared", "-fPIC", f"-I{TORCH}/include", HERE / "device.cpp"]
            command += [f"-L{TORCH}/lib", "-ltorch_cpu", "-lc10", "-o", folder / "partial"]
            subprocess.run(command, check=True)
            shutil.move(folder / "partial", folder / "libstand_in.so")
    return folder


def _cuda_operators():
    """Even a build for CPUs has a header for each operator with a CUDA kernel."""
    suffix = "_cuda_dispatch.h"
    return [file.name.removesuffix(suffix) for file in TORCH.glob(f"include/ATen/ops/*{suffix}")]


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], environment())
