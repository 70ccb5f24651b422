"""What runs a candidate. `docs/architecture.md` shows how to add a runtime."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from kerneljudge.core.case import Arguments, Function
from kerneljudge.core.plugins import find_class, plugins
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError

# Each is a built-in candidate too.
RUNTIMES = {
    "aten": "kerneljudge.core.runtime:Runtime",
    "decomp": "kerneljudge.runtimes.pytorch:Decomposed",
    "compile": "kerneljudge.runtimes.pytorch:Compiled",
    "onnxruntime": "kerneljudge.runtimes.onnx.runtime:OnnxRuntime",
}


class Unsupported(Exception):
    """A built-in candidate has no version of this call, so the case is not judged."""


class SecondOpinion(NamedTuple):
    """Another built-in candidate, which shares a part of this one, and what its verdict shows."""

    candidate: str
    if_right: str
    if_wrong: str


class Runtime:
    """PyTorch's eager mode, from which every other runtime says how it differs."""

    differentiates = True
    has_views = True  # if not, a result that should alias an argument is judged by its values
    takes_whole = False  # it translates a whole model at once, rather than each operator
    second_opinion: SecondOpinion | None = None

    def __init__(self, option: str = "") -> None:
        self.option = option  # what follows the colon in its name
        # Goes round one-off work, such as exporting. A worker keeps that out of the kernel's time.
        self.preparing: Callable[[], AbstractContextManager[None]] = nullcontext

    def check(self, settings: Settings) -> None:
        """Raise InputError if it cannot run here, with this option and these settings."""
        if self.option:
            raise InputError(f"This candidate takes no option, so ':{self.option}' means nothing.")

    def warm_up(self) -> None:
        """In the server: load what every worker would otherwise load for itself."""

    def provides(self, reference: Function) -> bool:
        """Whether `build` has anything to offer for this operator."""
        return True

    def build(self, reference: Function, random: bool = False) -> Function:
        """As a built-in candidate or a baseline: its own version of the reference, on tensors.

        A `random` reference draws numbers, which its version must draw too from the same seed.
        """
        return reference

    def to_native(self, arguments: Arguments) -> Arguments:
        """Before the clock starts: arguments that spare its function all conversion."""
        return arguments

    def to_torch(self, result: Any) -> Any:
        """After the clock has stopped: what that call returned, as tensors."""
        return result


def builtins() -> list[str]:
    return list(RUNTIMES | plugins("runtimes"))


def is_builtin(candidate: str) -> bool:
    return candidate.partition(":")[0] in builtins()


def find_runtime(name: str) -> Runtime:
    """`compile`, or with an option, `compile:eager`."""
    kind, _, option = name.partition(":")
    found: Runtime = find_class("runtimes", RUNTIMES, kind)(option)
    return found
