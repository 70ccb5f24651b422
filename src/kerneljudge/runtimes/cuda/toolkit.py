"""NVIDIA's compiler, and the flags with which it builds for the executor."""

import re
from collections.abc import Iterable

from kerneljudge.runtimes.cuda.interception import find_nvcc as find_nvcc
from kerneljudge.runtimes.runs import NeedsGpu

HOW_TO_INSTALL = "put it on the PATH, or install kerneljudge with its extra: pip install '.[cuda]'"
_ARCHITECTURE_FLAG = re.compile(
    r"(-arch|--gpu-architecture|-code|--gpu-code|-gencode|--generate-code)(=|$)"
)
_NVIDIA_LIBRARY = re.compile(
    r"-l(cuda|cublas|cudnn|curand|cusparse|cusolver|cufft|nvrtc|nvToolsExt)"
)
_OLDEST = 75  # that CUDA 13 compiles for


def nvcc() -> str:
    found = find_nvcc()
    if found is None:
        raise NeedsGpu(f"it needs nvcc, to compile CUDA C++: {HOW_TO_INSTALL}")
    return found


def for_executor(flags: Iterable[str], target: str) -> list[str]:
    """The same flags, but for one architecture, whose PTX is kept with its lines.

    It is the target if they name that or none, and otherwise the newest that they name.
    """
    if not target.startswith("sm_"):
        raise NeedsGpu(f"it is CUDA C++, which nvcc cannot compile for {target}")
    kept, named, remaining = [], [], iter(flags)
    for flag in remaining:
        if match := _ARCHITECTURE_FLAG.match(flag):
            value = flag if match[2] else next(remaining, "")
            named += re.findall(r"(?:sm|compute)_((\d+)[af]?)", value)
        else:
            kept.append(flag)
    usable = {name: int(number) for name, number in named if int(number) >= _OLDEST}
    usable = {name: n for name, n in usable.items() if f"sm_{n}" == target} or usable
    chosen = max(usable, key=lambda name: (usable[name], name), default=target.removeprefix("sm_"))
    code = f"-gencode=arch=compute_{chosen},code=[sm_{chosen},compute_{chosen}]"
    return [*without_libraries(kept), code, "-lineinfo", "-Xfatbin=-compress=false"]


def without_libraries(flags: Iterable[str]) -> list[str]:
    """NVIDIA's are not linked: the stand-in takes their place."""
    return [flag for flag in flags if not _NVIDIA_LIBRARY.match(flag)]
