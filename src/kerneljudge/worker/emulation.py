"""A worker's emulator: it tells the judge when the interpreter is at work."""

from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from kerneljudge.core.case import Function
from kerneljudge.core.records import Kernel
from kerneljudge.core.settings import Settings
from kerneljudge.process.channel import Channel
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.emulation.branches import branches_as_loaded
from kerneljudge.worker import messages as m


class WorkerEmulator(Emulator):
    def __init__(self, channel: Channel[m.Request], kernel: Kernel, settings: Settings) -> None:
        super().__init__(kernel.text, settings.device, target=settings.target)
        files = kernel.source.files.values() if kernel.source else ()
        self.for_gpu = self.for_gpu or any(map(branches_as_loaded, files))
        self._builtin = kernel.builtin
        self.interpreting = self._announced
        self._channel, self._depth, self._begun = channel, 0, False

    def wrap(self, function: Function) -> Function:
        return function if self._builtin else super().wrap(function)

    @contextmanager
    def _announced(self) -> Iterator[None]:
        """The interpreter's time is not the kernel's, so the judge stops that clock."""
        self._depth += 1  # an autotuner's launch holds others
        if self._depth == 1:
            self._channel.send(m.Interpreting(True))
        if not self._begun:  # its idle threads would spin, which the guards take for the kernel's
            threadpool_limits(1, user_api="blas")
            self._begun = True
        try:
            yield
        finally:
            self._depth -= 1
            if self._depth == 0:
                self._channel.send(m.Interpreting(False))
