"""What a worker needs in order to reach a GPU and to compile for it. Needs no PyTorch."""

import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

VARIABLE_PREFIXES = (
    *("CUDA", "CUBLAS_", "CUDNN_", "CUTLASS_", "NVCC_", "NVIDIA_"),
    *("HIP_", "HSA_", "ROCM_", "ROCR_"),
)
_DEVICE_FILES = ("nvidia*", "dxg", "kfd", "dri")  # NVIDIA's, WSL's, and AMD's two
_TOOLKIT_VARIABLES = (
    *("CUDA_HOME", "CUDA_PATH", "CUDNN_HOME", "CUDNN_PATH", "CUTLASS_DIR", "CUTLASS_PATH"),
    *("ROCM_HOME", "ROCM_PATH"),
)
_START_DRIVER = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"


def device_files(folder: Path = Path("/dev")) -> list[Path]:
    """After a boot, NVIDIA's files are made on first use, by a program that a sandbox blocks."""
    if shutil.which("nvidia-modprobe") and not (folder / "nvidia-uvm").exists():
        with suppress(subprocess.TimeoutExpired):
            command = [sys.executable, "-I", "-S", "-c", _START_DRIVER]
            subprocess.run(command, capture_output=True, timeout=60)
    return [file for pattern in _DEVICE_FILES for file in sorted(folder.glob(pattern))]


def toolkit_folders(environment: Mapping[str, str]) -> list[str]:
    """Wherever PyTorch would look: by a variable, above the compiler, or in the usual place."""
    folders = [environment.get(name, "") for name in _TOOLKIT_VARIABLES] + ["/opt/rocm"]
    for compiler in ("nvcc", "hipcc"):
        if found := shutil.which(compiler, path=environment.get("PATH")):
            folders.append(str(Path(found).parent))
            above = (Path(found).parents[1], Path(found).resolve().parents[1])
            # Not ~/.local, say, which merely holds a link to the compiler.
            folders += [str(root) for root in above if _is_toolkit(root)]
    return folders


def _is_toolkit(folder: Path) -> bool:
    return (folder / "nvvm").is_dir() or (folder / "include" / "hip").is_dir()
