"""Cases for backward operators, taken from a real backward pass so that saved values agree."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.torchapi import DispatchMode, Operator

# Arguments that autograd refuses to differentiate.
_CONSTANT = ("running_mean", "running_var", "attn_mask", "pos_weight", "noise", "random_samples")


class _Backward(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(op, args, kwargs)
        result = call.run()
        dense = all(t.layout == torch.strided for t in (*call.tensors(), *tensors(result)))
        if "backward" in family(op) and dense:
            self.calls.append(call.copy())
        return result


def backward_calls(
    forward: Call, gradient: Callable[[Tensor], Tensor] = torch.randn_like
) -> list[Call] | None:
    """The backward operators that differentiating this call runs; None if it cannot be."""
    call = forward.copy()
    constant = (*_CONSTANT, "weight") if "target" in call.named else _CONSTANT
    inputs = [
        tensor.requires_grad_()
        for name, value in call.named.items()
        for tensor in tensors(value)
        if is_inexact(tensor) and name not in constant and name not in call.written()
    ]
    recorder = _Backward()
    try:
        with torch.enable_grad():
            outputs = [output for output in tensors(call.run()) if output.requires_grad][:1]
            if not outputs:
                return []
            gradients = [gradient(output.detach()) for output in outputs]
            with recorder:
                torch.autograd.grad(outputs, inputs, gradients, allow_unused=True)
    except (RuntimeError, IndexError, ValueError):
        return None
    return recorder.calls
