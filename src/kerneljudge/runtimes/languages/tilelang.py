"""TileLang builds through its Cython backend, whose call of nvcc is emulated like any other."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from traceback import walk_tb
from typing import Any
from warnings import catch_warnings, filterwarnings

import tilelang
from tilelang.autotuner.tuner import AutoTuneImpl
from torch import Tensor

from kerneljudge.runtimes.cuda import stand_ins
from kerneljudge.runtimes.cuda.pointers import address_of
from kerneljudge.runtimes.patching import patched
from kerneljudge.runtimes.ptx.building import built
from kerneljudge.runtimes.runs import NeedsGpu, Refusal, Run, current_run

_jit = import_module("tilelang.jit")  # the package's attribute of that name is a function
_call = tilelang.JITKernel.__call__
# Products and copies are then made by threads, which the executor can follow.
_PLAIN = {
    "tl.disable_tma_lower": True,
    "tl.disable_warp_specialized": True,
    "tl.disable_wgmma": True,
}


@contextmanager
def emulated() -> Iterator[None]:
    with (
        patched(_jit, cached=_build),
        patched(tilelang.JITKernel, __call__=_refusing),
        patched(AutoTuneImpl, __call__=_untuned),
        patched(Tensor, data_ptr=address_of),
    ):
        yield


def _build(func: Any, **options: Any) -> Any:
    run = current_run.get() or Run()
    asked = {"tl.emit_line_directives": 1, **(options["pass_configs"] or {})}
    # What is linked with the stand-in for CUDA's runtime must stay out of TileLang's own cache.
    cache = built(("tilelang", stand_ins.own_files()), lambda folder: None)
    settings = {"TILELANG_CACHE_DIR": str(cache), "TILELANG_PRINT_ON_COMPILATION": "0"}
    with run.interpreting(), patched(type(tilelang.env), **settings), catch_warnings():
        filterwarnings("ignore", ".*disable_tma_lower")
        for passes in (asked | _PLAIN, asked):
            try:
                chosen = {"execution_backend": "cython", "pass_configs": passes}
                return tilelang.cache.cached(func, **options | chosen)
            except Exception as error:
                modules = [
                    frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)
                ]
                if "tilelang.engine.lower" not in modules:
                    raise
                failure = error
    return run.stop(failure)  # TileLang cannot lower it, on any machine


def _refusing(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """A kernel declares its tensors' shapes, types and strides, and TileLang holds them to that."""
    try:
        return _call(kernel, *args, **kwargs)
    except ValueError as mismatch:
        raise Refusal(str(mismatch)) from None


def _untuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """For an autotuner that is left with one configuration, as when the call names its values."""
    function = tuner.jit_impl.compile if kwargs.pop("__return_kernel", False) else tuner.jit_impl
    given = tuner.jit_impl.signature.bind_partial(*args, **kwargs).arguments
    offered = tuner.configs(*args, **kwargs) if callable(tuner.configs) else tuner.configs
    first, *others = ({k: v for k, v in config.items() if k not in given} for config in offered)
    if any(other != first for other in others):
        why = NeedsGpu("it needs a GPU: TileLang's autotuner has configurations to choose from")
        (current_run.get() or Run()).stop(why)
    return function(*args, **kwargs, **first)
