"""Whether a GPU would take the launches of a call that is too large to interpret.

Only the host's code runs, on tensors that have shapes and no memory. It runs in a fork, so that
nothing which it keeps, or does with such tensors, outlasts it.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerneljudge.runtimes.cuda import kernels
from kerneljudge.runtimes.patching import patched
from kerneljudge.runtimes.runs import KernelFault, Run, current_run

_MOST_SECONDS = 300


def refused_launch(call: Callable[[], object]) -> str | None:
    """Why a GPU would refuse one. Any other failure says nothing, since there are no values."""
    outer = current_run.get() or Run()
    reading, writing = os.pipe()
    with outer.interpreting(), os.fdopen(reading) as answer:
        if (child := os.fork()) == 0:
            _rehearse(call, Run(target=outer.target), writing)
        os.close(writing)
        why = answer.read()
        os.waitpid(child, 0)
    return why or None


def _rehearse(call: Callable[[], object], run: Run, answer: int) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MOST_SECONDS)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        current_run.set(run)
        kernels.rehearsing.set(True)
        with (
            suppress(Exception),
            patched(Tensor, is_cuda=True),
            torch.no_grad(),
            torch.device("meta"),
            _WithoutMemory(),
        ):
            call()
        if isinstance(run.stopped, KernelFault):
            os.write(answer, str(run.stopped).encode())
    finally:
        os._exit(0)


class _WithoutMemory(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        named = {"device": "meta"} if kwargs and "device" in kwargs else {}
        return func(*args, **(kwargs or {}) | named)
