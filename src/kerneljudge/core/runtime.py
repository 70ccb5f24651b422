"""What runs a candidate. `docs/architecture.md` shows how to add a runtime."""

from typing import Any

from kerneljudge.core.case import Arguments, Function


class Runtime:
    """PyTorch's eager mode, from which every other runtime says how it differs."""

    def __init__(self, option: str = "") -> None:
        self.option = option  # what follows the colon in its name

    def provides(self, reference: Function) -> bool:
        """Whether `build` has anything to offer for this operator."""
        return True

    def build(self, reference: Function, random: bool = False) -> Function:
        """As a built-in candidate or a baseline: its own version of the reference.

        A `random` reference draws numbers, which its version must draw too from the same seed.
        """
        return reference

    def to_native(self, arguments: Arguments) -> Arguments:
        """Before the clock starts."""
        return arguments

    def wait(self, result: Any) -> None:
        """Before the clock stops: until the result is all there."""

    def to_torch(self, result: Any) -> Any:
        """After the clock has stopped."""
        return result

    def adapted(self, function: Function) -> Function:
        """For untimed calls: the same function, on tensors."""

        def call(*args: Any, **kwargs: Any) -> Any:
            native_args, native_kwargs = self.to_native((args, kwargs))
            result = function(*native_args, **native_kwargs)
            self.wait(result)
            return self.to_torch(result)

        return call
