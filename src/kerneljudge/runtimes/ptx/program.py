"""A module of PTX, ready to launch: its kernels, and its variables in memory."""

import ctypes
import re
import threading
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kerneljudge.runtimes.ptx.engine import load_kernel
from kerneljudge.runtimes.ptx.operands import constant
from kerneljudge.runtimes.ptx.parser import Function, parse
from kerneljudge.runtimes.ptx.sources import Sources
from kerneljudge.runtimes.ptx.translation import Translation, translate
from kerneljudge.runtimes.runs import Unsupported


@dataclass
class Kernel:
    program: "Program"
    function: Function
    translation: Translation
    library: ctypes.CDLL
    lock: threading.Lock = field(default_factory=threading.Lock)  # its engine has one state

    @property
    def static_shared(self) -> int:
        return sum(variable.size for variable in self.translation.layout.shared)


class Program:
    """Raises `Unsupported` for text that it cannot read."""

    def __init__(self, text: str) -> None:
        self.text, self.module = text, parse(text)
        self.sources = Sources(self.module.files)
        self._kernels: dict[str, Kernel] = {}
        self._variables: dict[str, Tensor] = {}

    def kernel(self, name: str) -> Kernel:
        """It is compiled on first use, since most instances of a template are never launched."""
        if name not in self._kernels:
            function = self.module.functions[name]
            translation = translate(self.module, function)
            self._kernels[name] = Kernel(
                self, function, translation, load_kernel(translation.source)
            )
        return self._kernels[name]

    def variable(self, name: str) -> Tensor:
        """The bytes of one in global or constant memory. They last from launch to launch."""
        if name not in self._variables:
            variable = self.module.variables[name]
            size = variable.bits // 8
            values = (self._initial(text, variable.kind) % 256**size for text in variable.initial)
            initial = b"".join(value.to_bytes(size, "little") for value in values)
            self._variables[name] = memory = device_bytes(variable.size)
            ctypes.memmove(memory.data_ptr(), initial.ljust(variable.size, b"\0"), variable.size)
        return self._variables[name]

    def _initial(self, text: str, kind: str) -> int:
        if (number := constant(text, kind)) is not None:
            return number
        match = re.fullmatch(r"(?:generic\()?([\w$]+)\)?(?:\+(\d+))?", text)
        if match is None or match[1] not in self.module.variables:
            raise Unsupported(f"the initial value {text}")
        return self.variable(match[1]).data_ptr() + int(match[2] or 0)


def device_bytes(size: int) -> Tensor:
    """Memory of the emulator's own, whose making is no operation of the kernel's."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return torch.empty(size, dtype=torch.uint8, device="cpu")
