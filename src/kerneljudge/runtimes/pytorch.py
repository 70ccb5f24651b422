"""PyTorch's decompositions and its compiler, as candidates that need no files."""

from typing import Any

import torch

from kerneljudge.core.case import Function
from kerneljudge.core.runtime import Runtime
from kerneljudge.torchapi import Operator, decomposition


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
    def build(self, reference: Function, random: bool = False) -> Function:
        # Past its limit on recompilations, PyTorch would quietly run the rest uncompiled.
        torch.compiler.config.recompile_limit = 1 << 16
        torch.compiler.config.accumulated_recompile_limit = 1 << 16
        return torch.compile(
            lambda *args, **kwargs: reference(*args, **kwargs),
            dynamic=False,
            options={"fallback_random": True} if random else None,
        )
