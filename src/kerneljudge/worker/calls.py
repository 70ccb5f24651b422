"""One call on fresh values, under the clock. Timing and the probe call a kernel in this one way,
so that it cannot tell them apart."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from kerneljudge.core.case import Arguments, Function
from kerneljudge.core.runtime import Runtime
from kerneljudge.inputs.fresh import DRAWS, FreshInputs
from kerneljudge.worker.devices import Device
from kerneljudge.worker.outputs import Kept, OutputSample, keep, poison

Around = Callable[[Callable[[], Any]], Any]


class Caller:
    """`poisons`: a result is the caller's alone, so it may be overwritten before it is freed."""

    def __init__(
        self,
        function: Function,
        inputs: FreshInputs,
        device: Device,
        poisons: bool,
        runtime: Runtime | None = None,
    ) -> None:
        self.inputs, self.result = inputs, None
        self.arguments: Arguments = ((), {})
        self._function, self._numbers, self._poisons = function, cycle(range(DRAWS)), poisons
        self._runtime = runtime or Runtime()
        self._native = self.arguments
        self._around: Around | None = None
        self._device = device
        self._arm = device.arm(self._run)

    def next_draw(self) -> int:
        return next(self._numbers)

    def call(
        self, draw: int | None, only: int | None = None, around: Around | None = None
    ) -> float:
        """The seconds that it took. Its result is held until `release` or the next call."""
        self._device.hold()
        self.prepare(draw, only)
        self._around = around
        seconds = self._arm(1)
        self.result = self._runtime.to_torch(self.result)
        return seconds

    def prepare(self, draw: int | None, only: int | None = None) -> None:
        self.release()
        self.arguments = self.inputs.draw(draw, only)
        self._native = self._runtime.to_native(self.arguments)

    def keep(self) -> Kept:
        return keep((self.result, *self.arguments), OutputSample(self.result), [])

    def release(self) -> None:
        if self._poisons:
            poison(self.result, self.arguments)
        self.result = None

    def bare(self) -> Any:
        args, kwargs = self._native
        return self._function(*args, **kwargs)

    def _run(self) -> None:
        self.result = self.bare() if self._around is None else self._around(self.bare)
