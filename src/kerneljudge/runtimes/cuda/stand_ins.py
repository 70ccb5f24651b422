"""What a build gets in place of CUDA's libraries: headers, and an object to link."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from kerneljudge.runtimes.cuda import cublas  # noqa: F401 (it adds its functions)
from kerneljudge.runtimes.cuda.interception import files_of
from kerneljudge.runtimes.cuda.runtime import FUNCTIONS
from kerneljudge.runtimes.cuda.toolkit import nvcc
from kerneljudge.runtimes.ptx.building import built, compile_own, run_tool

HEADERS = Path(__file__).parent / "headers"
_TORCH_CUDA = (
    *(f"c10/cuda/CUDA{name}.h" for name in ("Exception", "Functions", "Guard", "Stream")),
    *(f"ATen/cuda/{name}.h" for name in ("CUDAContext", "CUDAContextLight", "Exceptions")),
)
_CUBLAS = ("cublas_v2.h", "cublas_api.h")
# These are empty, so that including one stops no build.
_ABSENT = (
    *("cublasLt.h", "cudnn.h", "cufft.h", "curand.h", "curand_kernel.h", "cusolverDn.h"),
    *("cusparse.h", "nccl.h", "nvrtc.h", "nvToolsExt.h", "cuda_profiler_api.h"),
)
_CALL = re.compile(r"\b(cu(?:da|blas|dnn|rand|sparse|solver|fft)?[A-Z]\w+)\s*\(")


@cache
def own_files() -> dict[str, str]:
    return {file.name: file.read_text() for file in sorted(HEADERS.glob("*.[ch]"))}


def write_headers(folder: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def as_system(folders: Iterable[str | Path]) -> list[str]:
    return [word for folder in folders for word in ("-isystem", str(folder))]


def library_headers(source: str) -> list[str]:
    """The flags that find them."""
    texts = dict.fromkeys(_TORCH_CUDA, '#include "torch_cuda.h"')
    texts |= dict.fromkeys(_CUBLAS, '#include "cublas.h"')
    if "cublas" in source:  # PyTorch's include it, and it is slow to compile
        texts["ATen/cuda/CUDAContext.h"] += '\n#include "cublas.h"'
    absent = {f"absent/{name}": "" for name in _ABSENT}
    if "curand_init" in source and (header := _curand_header()):
        absent["absent/curand_kernel.h"] = f'#include "{header}"'
    folder = built(texts | absent, lambda draft: write_headers(draft, texts | absent))
    return [f"-I{folder}", f"-I{HEADERS}", *as_system([folder / "absent"])]


def _curand_header() -> str | None:
    """Its generators for kernels need no library, and so are compiled like any other code."""
    toolkit = (Path(folder, "curand_kernel.h") for folder in toolkit_headers(nvcc())[1::2])
    found = [str(file) for file in toolkit if file.exists()]
    return next(iter(found + files_of("nvidia", "cu*/include/curand_kernel.h")), None)


def is_for_want_of_a_library(error: str, source: str, real: bool) -> bool:
    """Whether a compiler's error is about something that a stand-in leaves out. Only with
    PyTorch's `real` headers can its CUDA part be what is lacking."""
    included = re.findall(r'#\s*include\s*[<"]([\w./]+)', source)
    topics = [r"cut(lass|e)/\S+: No such file"]
    topics += [name[:5] for name in included if name in _CUBLAS + _ABSENT]
    if real and any(name in _TORCH_CUDA for name in included):
        topics += [r"::cuda\b", r"c10/cuda/", r"ATen/cuda/", "cublas"]
    return bool(re.search("|".join(topics), error, re.IGNORECASE))


@cache
def toolkit_headers(compiler: str) -> list[str]:
    """The flags with which that nvcc finds its own headers."""
    plan = run_tool([compiler, "--dryrun", "-c", "any.cu"]).stdout
    settings = "".join(re.findall(r"^#\$ (?:SYSTEM_)?INCLUDES=(.*)", plan, re.MULTILINE))
    return as_system(re.findall(r'"(?:-I)?(/[^"]+)"', settings))


def runtime_object(source: str) -> Path:
    """It has every function that the source may call. One that is not emulated says so then."""
    names = sorted({*FUNCTIONS, *_CALL.findall(source)} - {"cudaGetDeviceProperties"})
    text = own_files()["runtime.c"] + "".join(f"FORWARD({name})\n" for name in names)

    def build(folder: Path) -> None:
        (folder / "runtime.c").write_text(text)
        files = folder / "runtime.c", "-o", folder / "runtime.o"
        compile_own("-c", "-fvisibility=hidden", *toolkit_headers(nvcc()), *files)

    return built((text, toolkit_headers(nvcc())), build) / "runtime.o"
