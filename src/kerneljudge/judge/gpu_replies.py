"""What a worker on a GPU is spared: time that is not its kernel's, and the machine's faults."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kerneljudge.core.memory import show_size
from kerneljudge.core.records import Verdict
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.process.child import Allowance, Ended
from kerneljudge.worker.messages import Raised

_COMPILING_TIMEOUTS = 10  # in all. A kernel could claim any time, so it has an end
_SECONDS_A_BYTE = 4 / 2**30  # through the host and the socket, on a loaded machine
# In CUDA's words. No kernel causes these.
_HARDWARE_FAULTS = ("uncorrectable ECC error", "uncorrectable NVLink error")


class Refunds:
    """Gives back to an allowance what compiling, tuning and transfers took from it."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._compiling = _COMPILING_TIMEOUTS * allowance.seconds

    def compiled(self, seconds: float) -> None:
        if seconds > 0:  # and so not NaN
            seconds = min(seconds, self._compiling)
            self._compiling -= seconds
            self._allowance.left += seconds

    def transferred(self, memories: Sequence[Tensor]) -> None:
        self._allowance.left += _SECONDS_A_BYTE * sum(map(len, memories))


def end_if_fatal(raised: Raised, device: str, end_worker: Callable[[], object]) -> None:
    """Raises if the task cannot go on; `Ended` only where the kernel is to blame."""
    if raised.poisoned:
        if any(fault in raised.summary for fault in _HARDWARE_FAULTS):
            raise JudgeError(f"the GPU failed: {raised.summary}")
        why = f"it left its CUDA context unusable: {raised.summary}"
        raise Ended(Verdict.CRASH, why, raised.traceback)
    if raised.out_of_memory is None or device == "cpu":
        return
    end_worker()  # what then stays in use is not its own
    free, total = torch.cuda.mem_get_info(device)
    if free < total / 2:
        held = f"{show_size(total - free)} of {show_size(total)}"
        raise JudgeError(f"the worker ran out of GPU memory, while other processes held {held}")
    if raised.out_of_memory == "judge":
        raise InputError(f"the judge's own copies did not fit on the GPU: {raised.summary}")
    raise Ended(Verdict.ERROR, raised.summary, raised.traceback)
