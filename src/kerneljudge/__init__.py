"""Is this kernel right, and is it really faster?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerneljudge import stats
    from kerneljudge.api.check import check
    from kerneljudge.api.conforms import assert_conforms
    from kerneljudge.api.enable import enable
    from kerneljudge.api.judge import Judge
    from kerneljudge.bench.export import load_benchmarks
    from kerneljudge.errors import InputError, JudgeError
    from kerneljudge.runtimes.emulation import cuda_means_cpu
    from kerneljudge.timing.devices import register_synchronizer
    from kerneljudge.timing.paired import speedup

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "Judge",
    "JudgeError",
    "assert_conforms",
    "check",
    "cuda_means_cpu",
    "enable",
    "load_benchmarks",
    "register_synchronizer",
    "speedup",
    "stats",
]

# Resolved on first use, so that importing the package does not import PyTorch.
_HOMES = {
    "InputError": "errors",
    "Judge": "api.judge",
    "JudgeError": "errors",
    "assert_conforms": "api.conforms",
    "check": "api.check",
    "cuda_means_cpu": "runtimes.emulation",
    "enable": "api.enable",
    "load_benchmarks": "bench.export",
    "register_synchronizer": "timing.devices",
    "speedup": "timing.paired",
}

# A kernel's module builds its CUDA C++ as it is imported, before `check` is called.
import_module("kerneljudge.runtimes.cuda.interception").intercept_early_builds()


def __getattr__(name: str) -> Any:
    if name in ("rewards", "stats"):
        return import_module(f"kerneljudge.{name}")
    if name in _HOMES:
        return getattr(import_module(f"kerneljudge.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'kerneljudge' has no attribute {name!r}")
