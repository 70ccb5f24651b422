"""The languages that a kernel may be asked for in. Every answer is one Python file."""

import importlib.util
import shutil
from dataclasses import dataclass

from kerneljudge.errors import InputError, missing_extra, suggestion


@dataclass(frozen=True)
class Language:
    name: str
    title: str
    guide: str
    for_gpu: bool = False

    @property
    def required(self) -> str | None:
        """Its name, if a solution's own code in it must do the work."""
        return None if self.name == DEFAULT_LANGUAGE else self.name


_C = '''\
Do the arithmetic in C. Keep the C source in a string, compile it with `cc` when the file is \
imported, and call it through ctypes, in this manner:

```python
import ctypes, subprocess, torch

SOURCE = r"""
void twice(const float *x, float *y, long n) { for (long i = 0; i < n; i++) y[i] = 2 * x[i]; }
"""
FLAGS = ["-O3", "-march=native", "-shared", "-fPIC", "-o", "kernel.so", "-x", "c", "-", "-lm"]
built = subprocess.run(["cc", *FLAGS], input=SOURCE, text=True, capture_output=True)
if built.returncode:
    raise RuntimeError(built.stderr)
library = ctypes.CDLL("./kernel.so")
library.twice.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long]

def twice(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    library.twice(x.data_ptr(), y.data_ptr(), x.numel())
    return y
```'''

_TRITON = """\
Do the arithmetic in Triton kernels, in this manner:

```python
import torch, triton, triton.language as tl

@triton.jit
def twice_block(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)

def twice(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    if x.numel():
        twice_block[(triton.cdiv(x.numel(), 4096),)](x, y, x.numel(), BLOCK=4096)
    return y
```

`tl.dot` cuts float32 operands to TF32 by default. Unless the task allows TF32, that is judged \
wrong: pass `input_precision="ieee"`."""

_CUDA = '''\
Do the arithmetic in CUDA C++. Keep the source in a string, compile it with `nvcc` when the file \
is imported, and call it through ctypes, in this manner:

```python
import ctypes, pathlib, subprocess, torch

SOURCE = r"""
__global__ void twice_kernel(const float *x, float *y, long n) {
    long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
extern "C" void twice(const float *x, float *y, long n, cudaStream_t stream) {
    if (n) twice_kernel<<<(n + 255) / 256, 256, 0, stream>>>(x, y, n);
}
"""
pathlib.Path("kernel.cu").write_text(SOURCE)
FLAGS = ["-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC", "-o", "kernel.so", "kernel.cu"]
built = subprocess.run(["nvcc", *FLAGS], text=True, capture_output=True)
if built.returncode:
    raise RuntimeError(built.stderr)
library = ctypes.CDLL("./kernel.so")
library.twice.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long, ctypes.c_void_p]

def twice(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    library.twice(x.data_ptr(), y.data_ptr(), x.numel(), torch.cuda.current_stream().cuda_stream)
    return y
```'''

DEFAULT_LANGUAGE = "pytorch"
LANGUAGES = {
    language.name: language
    for language in (
        Language("pytorch", "PyTorch", "Build it in Python from other PyTorch operators."),
        Language("c", "C", _C),
        Language("triton", "Triton", _TRITON, for_gpu=True),
        Language("cuda", "CUDA", _CUDA, for_gpu=True),
    )
}


def find_language(name: str) -> Language:
    folded = name.strip().lower()
    if folded not in LANGUAGES:
        hint = suggestion(folded, LANGUAGES) or f" There are {', '.join(LANGUAGES)}."
        raise InputError(f"Unknown language '{name}'.{hint}")
    return LANGUAGES[folded]


def check_usable(language: Language, device: str) -> None:
    """Refuse a language that this machine could not judge, before anyone pays for it."""
    if language.name == "triton" and not importlib.util.find_spec("triton"):
        raise missing_extra("The language triton", "triton")
    if language.name == "c" and device != "cpu":
        raise InputError("The language c needs --device cpu.")
    compiler = {"c": "cc", "cuda": "nvcc"}.get(language.name)
    if language.name == "cuda" and device == "cpu":  # where NVIDIA's wheels will do
        from kerneljudge.runtimes.cuda import toolkit  # which imports PyTorch

        if not toolkit.find_nvcc():
            raise InputError(f"The language cuda needs nvcc: {toolkit.HOW_TO_INSTALL}.")
    elif compiler and not shutil.which(compiler):
        raise InputError(f"The language {language.name} needs {compiler} on the PATH.")
