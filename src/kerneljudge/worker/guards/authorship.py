"""Does a solution's result come from its own kernels, whichever way its code goes?

Calls that run the same operators of PyTorch take one path. A kernel may change nothing on some
input, as a ReLU does on positive values, so a path is followed until its kernels have mattered.
"""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import torch

from kerneljudge.core.case import OPTIONS, Arguments, Function
from kerneljudge.inputs.calling import FAR
from kerneljudge.numerics.calls import describe
from kerneljudge.numerics.tensors import tensors
from kerneljudge.numerics.unfused import unfused
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.patching import patched
from kerneljudge.worker.guards.ledger import Ledger
from kerneljudge.worker.messages import Authored, Path


class Authorship:
    def __init__(
        self, kernel: Function, emulator: Emulator, device: str, language: str | None
    ) -> None:
        self._kernel, self._emulator, self._device = kernel, emulator, device
        self._ledger = Ledger(host_counts=language == "c")
        self._paths: dict[frozenset[str], Path] = {}
        self._settled: set[Hashable] = set()

    def see(self, operators: frozenset[str], again: Callable[[], Arguments], number: int) -> None:
        """After a judged call that ran these: repeat it under the ledger, if its path is open."""
        way = operators, self._emulator.last.launches > 0
        if way not in self._settled and (path := self._follow(again(), number)) and path.language:
            self._settled.add(way)

    def findings(self, arguments: Arguments) -> Authored:
        """The paths so far, and PyTorch's arithmetic in one more call."""
        followed = self._follow(arguments, None)
        return Authored(list(self._paths.values()), self._ledger.operations if followed else None)

    def _follow(self, arguments: Arguments, number: int | None) -> Path | None:
        given = tensors(arguments)
        if given and not max(given, key=torch.Tensor.dim).numel():
            return None
        if FAR in arguments[1].get(OPTIONS, {}):  # the ledger would read all 16 GiB of its span
            return None
        # It has just passed this call, so an error is the ledger's doing, or a lack of memory.
        with suppress(Exception):
            language = self._call(arguments)
            operators = frozenset(self._ledger.operators)
            found = Path(sorted(operators), describe(*arguments), number)
            path = self._paths.setdefault(operators, found)
            path.language = path.language or language
            return path
        return None

    def _call(self, arguments: Arguments) -> str | None:
        """The language of the code that its result came from, if that is not PyTorch."""
        ledger = self._ledger
        ledger.begin(arguments)
        with self._watching() as triton_launches, unfused(), ledger:
            result = self._kernel(*arguments[0], **arguments[1])
        is_own = ledger.has_own((result, arguments))
        # Where PyTorch did no arithmetic either, copying is all that there was to do.
        if not (is_own or (ledger.wrote and not ledger.operators)):
            return None
        if triton_launches or self._emulator.last.ran_triton:
            return "triton"
        return "cuda" if self._device != "cpu" or self._emulator.last.launches else "c"

    @contextmanager
    def _watching(self) -> Iterator[list[object]]:
        """Gives the list of Triton's launches on a GPU. Emulated ones are shown to the ledger."""
        launches: list[object] = []
        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:  # what it compiles is PyTorch's work
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            if triton := sys.modules.get("triton"):
                hooks = triton.knobs.runtime.launch_enter_hook
                hooks.add(launches.append)
                stack.callback(hooks.remove, launches.append)
            stack.enter_context(patched(self._emulator, interpreting=self._announcing()))
            yield launches

    def _announcing(self) -> Callable[[], AbstractContextManager[None]]:
        interpreting = self._emulator.interpreting

        @contextmanager
        def launch() -> Iterator[None]:
            with interpreting(), self._ledger.launch():
                yield

        return launch
