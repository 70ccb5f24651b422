"""Candidates that need no files: PyTorch itself, its decompositions and its compiler."""

from collections.abc import Callable
from typing import Any

import torch

from kerneljudge.torchapi import Operator, decomposition


def provides(builtin: str, op: Operator) -> bool:
    return builtin != "decomp" or decomposition(op) is not None


def builtin_kernel(builtin: str, reference: Callable[..., Any]) -> Callable[..., Any]:
    """What a built-in makes of an operator or a module."""
    if builtin == "compile":
        return _compiled(reference)
    if builtin == "decomp" and isinstance(reference, Operator):
        return _decomposed(reference)
    return reference


def _decomposed(op: Operator) -> Callable[..., Any]:
    parts = decomposition(op)
    assert parts is not None, f"{op} has no decomposition"

    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = parts(*args, **kwargs)
        # A decomposition may decline some arguments, and PyTorch then runs the operator.
        return op(*args, **kwargs) if result is NotImplemented else result

    return kernel


def _compiled(reference: Callable[..., Any]) -> Callable[..., Any]:
    # Past its limit on recompilations, PyTorch would quietly run the rest uncompiled.
    torch.compiler.config.recompile_limit = 1 << 16
    torch.compiler.config.accumulated_recompile_limit = 1 << 16
    return torch.compile(lambda *args, **kwargs: reference(*args, **kwargs), dynamic=False)
