"""PyTorch's decompositions and its compiler, as candidates that need no files."""

from pkgutil import resolve_name
from typing import Any

import torch

from kerneljudge.core.case import Function
from kerneljudge.core.runtime import Runtime, Unsupported
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.torchapi import Operator, decomposition

_INDUCTOR = "inductor"


class Decomposed(Runtime):
    def provides(self, reference: Function) -> bool:
        return isinstance(reference, Operator) and decomposition(reference) is not None

    def build(self, reference: Function, random: bool = False) -> Function:
        parts = decomposition(reference) if isinstance(reference, Operator) else None
        assert parts is not None, f"{reference} has no decomposition"

        def kernel(*args: Any, **kwargs: Any) -> Any:
            result = parts(*args, **kwargs)
            # A decomposition may decline some arguments, and PyTorch then runs the operator.
            return reference(*args, **kwargs) if result is NotImplemented else result

        return kernel


class Compiled(Runtime):
    """`compile`, or `compile:BACKEND`: a backend's registered name, or `module:function`."""

    takes_whole = True

    def check(self, settings: Settings) -> None:
        if self.option and settings.cluster is None:
            self._backend()

    def build(self, reference: Function, random: bool = False) -> Function:
        # Past its limit on recompilations, PyTorch would quietly run the rest uncompiled.
        torch.compiler.config.recompile_limit = 1 << 16
        torch.compiler.config.accumulated_recompile_limit = 1 << 16
        backend = self._backend()
        compiled = torch.compile(
            lambda *args, **kwargs: reference(*args, **kwargs),
            backend=backend,
            dynamic=False,
            options={"fallback_random": True} if random and backend == _INDUCTOR else None,
        )
        return compiled if backend == _INDUCTOR else _unless_missing(compiled)

    def _backend(self) -> Any:
        if not self.option:
            return _INDUCTOR
        if ":" in self.option:
            try:
                backend = resolve_name(self.option)
            except (ImportError, AttributeError, ValueError) as error:
                why = f"compile:{self.option}: {error}. Its module must be on PYTHONPATH."
                raise InputError(why) from None
            if not callable(backend):
                raise InputError(f"compile:{self.option}: a backend must be a function.")
            return backend
        known = torch.compiler.list_backends(exclude_tags=())
        if self.option not in known:
            hint = suggestion(self.option, known) or f" It has {', '.join(known)}."
            raise InputError(f"torch.compile has no backend '{self.option}'.{hint}")
        return self.option


def _unless_missing(compiled: Function) -> Function:
    """PyTorch lists backends, such as tvm, whose own packages may not be installed."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return compiled(*args, **kwargs)
        except RuntimeError as error:
            if isinstance(cause := getattr(error, "inner_exception", None), ImportError):
                raise Unsupported(f"the backend is not installed: {cause}") from error
            raise

    return call
