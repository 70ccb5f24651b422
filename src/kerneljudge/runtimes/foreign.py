"""Runtimes with arrays of their own.

Their functions take tensors and convert them. For a timed call the arguments are converted
beforehand, and travel through whatever wraps the function as one `Staged` argument.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kerneljudge.core.case import OPTIONS, Arguments, Function
from kerneljudge.core.runtime import Runtime

Native = TypeVar("Native")


@dataclass(slots=True)
class Staged(Generic[Native]):
    native: Native
    result: Any = None


class ForeignRuntime(Runtime, ABC, Generic[Native]):
    has_views = False

    @abstractmethod
    def convert(self, arguments: Arguments) -> Native: ...

    @abstractmethod
    def finish(self, native: Native, result: Any) -> Any:
        """The result as tensors. What the call wrote goes back into its arguments."""

    def on_tensors(self, run: Callable[[Native], Any]) -> Function:
        """`run` must not return before its result is all there."""

        def call(*args: Any, **kwargs: Any) -> Any:
            if args and type(staged := args[0]) is Staged:
                staged.result = run(staged.native)
                return staged
            native = self.convert((args, kwargs))
            return self.finish(native, run(native))

        return call

    def to_native(self, arguments: Arguments) -> Arguments:
        if OPTIONS in arguments[1]:  # the code that reads them needs tensors
            return arguments
        return (Staged(self.convert(arguments)),), {}

    def to_torch(self, result: Any) -> Any:
        return self.finish(result.native, result.result) if type(result) is Staged else result
