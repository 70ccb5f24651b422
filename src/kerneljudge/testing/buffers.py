"""What two modules write to their buffers, such as a cache or running statistics, as results."""

from collections.abc import Callable
from typing import Any

import torch

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.repeatable import module_buffers, run_repeatably

Function = Callable[..., Any]


def written_buffers(reference: Function, inputs: Outcome) -> list[str]:
    before = {name: buffer.clone() for name, buffer in module_buffers(reference).items()}
    after = run_repeatably(with_buffers(reference, list(before)), inputs).result
    return [name for name, value in before.items() if not torch.equal(value, after[name])]


def with_buffers(function: Function, names: list[str]) -> Function:
    def returning_buffers(*args: Any, **kwargs: Any) -> dict[str, Any]:
        result = function(*args, **kwargs)
        buffers = module_buffers(function)
        return {"output": result} | {name: buffers[name].clone() for name in names}

    # For those who read its signature, or restore its module's buffers.
    vars(returning_buffers).update(
        __wrapped__=function, __self__=getattr(function, "__self__", function)
    )
    return returning_buffers
