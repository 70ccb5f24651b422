"""Building and loading a PyTorch extension that has CUDA C++.

The light headers are tried first. If the build fails with them it is made with PyTorch's real
ones, which take a minute or two, and only a failure with those is the kernel's.
"""

import ctypes
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kerneljudge.runtimes.cuda import bridge, stand_ins  # noqa: F401 (C++ looks for the bridge)
from kerneljudge.runtimes.cuda.errors import CheckFailed
from kerneljudge.runtimes.cuda.light import TORCH_HEADERS, light_headers
from kerneljudge.runtimes.cuda.pointers import NotingTensors, holding_tensors, note
from kerneljudge.runtimes.cuda.toolkit import for_executor, nvcc, without_libraries
from kerneljudge.runtimes.ptx.building import built, run_tool
from kerneljudge.runtimes.runs import NeedsGpu

_TORCH_NVCC_FLAGS = (
    *(f"-D__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS")),
    *(f"-D__CUDA_NO_{name}__" for name in ("BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")),
    "--expt-relaxed-constexpr",
)
# With these, tensors on the CPU pass for CUDA's. They must not apply to PyTorch's own text.
_AS_CUDA = {"is_cuda": "is_cpu", "kCUDA": "kCPU", "CUDA": "CPU"}
_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"\n]+)', re.MULTILINE)
_ERROR = re.compile(
    r"^.*(\berror\b[^:\n]*:|multiple definition|undefined symbol|cannot find -l).*", re.MULTILINE
)
_MACHINE_FAULT = re.compile(
    r"out of memory|memory exhausted|No space left|Killed signal|due to signal"
    r"|internal (compiler )?error|Python\.h: No such file|unsupported GNU version"
    r"|undefined symbol: (_*cu(da|blas|dnn|rand|sparse)?[A-Z]|_ZNK?(2at|3c10|5torch))"
)


@dataclass
class Extension:
    name: str
    sources: list[Path]
    host_flags: list[str]
    device_flags: list[str]
    link_flags: list[str]
    include_paths: list[str]
    target: str

    @cached_property
    def texts(self) -> dict[Path, str]:
        """Of its sources, and of the user's own headers that they include."""
        flags = _words(self.host_flags + self.device_flags)
        folders = [*self.include_paths, *(flag[2:] for flag in flags if flag.startswith("-I"))]
        texts, waiting = {}, list(self.sources)
        for path in waiting:
            if path not in texts:
                texts[path] = path.read_text(errors="replace")
                for name in _INCLUDE.findall(texts[path]):
                    files = (Path(folder, name) for folder in (str(path.parent), *folders))
                    waiting += [file.resolve() for file in files if os.path.isfile(file)][:1]  # noqa: PTH113
        return texts

    def load(self, is_python_module: bool) -> ModuleType | None:
        """Raises RuntimeError if it cannot be built, and NeedsGpu if it cannot be built here."""
        first = None
        if is_python_module and not any("PyInit_" in text for text in self.texts.values()):
            folder = self._build(real=False)
            if not (folder / "failure").exists():
                return self._load_light(folder / "extension.so")
            first, _, output = (folder / "failure").read_text().partition("\n")
            failure = self._failure(output, real=False)
            # Headers do not matter to the linker, to the assembler or to an absent library.
            if not first or re.search(r"(?m)^ptxas.* error", output) or type(failure) is NeedsGpu:
                raise failure
        folder = self._build(real=True, first=first)
        if (folder / "failure").exists():
            raise self._failure((folder / "failure").read_text())
        try:
            return self._load_real(folder / "extension.so", is_python_module)
        except (ImportError, OSError) as error:
            raise self._failure(str(error)) from None

    def _load_light(self, library: Path) -> ModuleType:
        try:
            bind = ctypes.PyDLL(str(library)).kerneljudge_bind
        except OSError as error:
            raise self._failure(str(error)) from None
        except AttributeError:
            raise ImportError(f"{self.name} has no `functions` and no PYBIND11_MODULE") from None
        module = ModuleType(self.name)
        bind(ctypes.py_object(module))
        return module

    def _load_real(self, library: Path, is_python_module: bool) -> ModuleType | None:
        if not is_python_module:
            torch.ops.load_library(str(library))
            return None
        spec = spec_from_file_location(self.name, library)
        assert spec is not None
        module = module_from_spec(spec)
        for name, value in vars(module).items():
            if isinstance(value, type(len)):
                setattr(module, name, _noting_tensors(value))
        return module

    def _failure(self, output: str, real: bool = True) -> Exception:
        match = _ERROR.search(output)
        details = re.sub(r"(?m)^/\S*/", "", output[match.start() if match else 0 :])[:4000]
        first = details.partition("\n")[0]
        source = "\n".join(self.texts.values())
        if _MACHINE_FAULT.search(first) or stand_ins.is_for_want_of_a_library(first, source, real):
            return NeedsGpu(f"it needs a GPU: {self.name} cannot be built without one: {first}")
        return RuntimeError(f"Error building extension '{self.name}': {details}")

    def _build(self, real: bool, first: str | None = None) -> Path:
        """The folder holds extension.so, or a `failure`: the name of the source that did not
        compile, or an empty line if they did not link, and then the messages."""
        source = "\n".join(self.texts.values())
        runtime, headers = stand_ins.runtime_object(source), self._headers(real, source)
        own = [(path.name, text) for path, text in self.texts.items()]
        flags = self.host_flags, self.device_flags, self.link_flags, self.target
        versions = torch.__version__, sys.version, _version(nvcc()), stand_ins.own_files()

        def build(folder: Path) -> None:
            steps: list[tuple[str, list[Any]]] = []
            objects = [folder / f"{index}.o" for index in range(len(self.sources))]
            for path, output in zip(self.sources, objects, strict=True):
                steps.append(
                    (path.name, [*self._compiler(path, headers), "-c", path, "-o", output])
                )
            steps.sort(key=lambda step: step[0] != first)  # it will most likely fail again
            link = [*objects, runtime, *self._libraries(real), "-o", folder / "extension.so"]
            for name, command in [*steps, ("", [_host_compiler(), "-shared", *link])]:
                result = run_tool(command)
                if result.returncode:
                    error = _ERROR.search(result.stdout)
                    if error is None or _MACHINE_FAULT.search(error[0]):  # so it is not kept
                        why = error[0] if error else result.stdout.strip()[-300:]
                        raise NeedsGpu(f"the compiler failed on this machine: {why}")
                    (folder / "failure").write_text(f"{name}\n{result.stdout}")
                    return

        return built((self.name, own, flags, versions, headers, runtime), build)

    def _headers(self, real: bool, source: str) -> list[str]:
        texts = _real_headers(source) if real else light_headers(source)
        folder = built(texts, lambda draft: stand_ins.write_headers(draft, texts))
        system = [TORCH_HEADERS, Path(sysconfig.get_path("include"))]
        if real:
            system.append(TORCH_HEADERS / "torch/csrc/api/include")
        return [f"-I{folder}", *stand_ins.library_headers(source), *stand_ins.as_system(system)]

    def _compiler(self, source: Path, headers: list[str]) -> list[str]:
        common = [f"-DTORCH_EXTENSION_NAME={self.name}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
        common += ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", *(f"-I{p}" for p in self.include_paths)]
        common += headers
        if source.suffix not in (".cu", ".cuh"):
            own = [*stand_ins.toolkit_headers(nvcc()), "-fPIC", "-std=c++20"]
            # Optimising host code would take longer than it ever runs.
            return [_host_compiler(), *common, *own, *_words(self.host_flags), "-O0"]
        flags = for_executor(_words(self.device_flags), self.target)
        if not any(flag.startswith(("-std=", "--std")) for flag in flags):
            flags.append("-std=c++20")
        return [nvcc(), *common, *_TORCH_NVCC_FLAGS, "-Xcompiler=-fPIC", *flags]

    def _libraries(self, real: bool) -> list[str]:
        folder = TORCH_HEADERS.parent / "lib"
        own = [f"-L{folder}", "-lc10", "-ltorch_cpu", "-ltorch", "-ltorch_python"] if real else []
        return [*without_libraries(_words(self.link_flags)), *own]


def _real_headers(source: str) -> dict[str, str]:
    """A wrapper for each of PyTorch's headers that the source includes."""
    undefine = "".join(f"#undef {name}\n" for name in _AS_CUDA)
    define = "".join(f"#define {name} {value}\n" for name, value in _AS_CUDA.items())
    return {
        name: f"#ifdef KERNELJUDGE_INSIDE\n#include_next <{name}>\n#else\n{undefine}"
        f"#define KERNELJUDGE_INSIDE\n#include_next <{name}>\n#undef KERNELJUDGE_INSIDE\n"
        f"{define}#endif"
        for name in ["torch/types.h", *_INCLUDE.findall(source)]
        if re.fullmatch(r"(torch|ATen|c10)/[\w/]+\.(h|cuh)", name)
    }


def _words(flags: Iterable[str]) -> list[str]:
    """PyTorch passes flags through a shell."""
    return shlex.split(" ".join(flags))


def _host_compiler() -> str:
    return os.environ.get("CXX", "c++")


def _version(compiler: str) -> str:
    return run_tool([compiler, "--version"]).stdout


def _noting_tensors(function: Any) -> Any:
    def noting(*args: Any, **kwargs: Any) -> Any:
        with holding_tensors(), NotingTensors() as mode:
            note(args, kwargs)
            try:
                return function(*args, **kwargs)
            except RuntimeError as error:
                if mode.failure or str(error).startswith("expected scalar type"):  # PyTorch's own
                    raise
                raise CheckFailed(str(error)) from None

    return noting
