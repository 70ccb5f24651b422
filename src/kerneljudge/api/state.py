"""What a module keeps between calls, such as a cache or running statistics, as results."""

from collections.abc import Callable
from typing import Any

import torch

from kerneljudge.core.case import Function
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.repeatable import module_buffers, run_repeatably
from kerneljudge.numerics.tensors import map_tensors

_CALLS = 3


def showing_state(candidate: Function, reference: Function, inputs: Outcome) -> list[Function]:
    """Both, made to show the buffers that the reference writes.

    Those are results if the candidate has them too. Otherwise both are called several times.
    """
    names = _written_buffers(reference, inputs) if module_buffers(reference) else []
    if not names:
        return [candidate, reference]
    if module_buffers(candidate).keys() >= set(names):
        return [_with_buffers(function, names) for function in (candidate, reference)]
    return [_over_calls(function) for function in (candidate, reference)]


def shares_buffers(candidate: Function, reference: Function) -> bool:
    names = module_buffers(reference).keys()
    return bool(names) and module_buffers(candidate).keys() >= names


def _written_buffers(reference: Function, inputs: Outcome) -> list[str]:
    before = {name: buffer.clone() for name, buffer in module_buffers(reference).items()}
    after = run_repeatably(_with_buffers(reference, list(before)), inputs).result
    return [name for name, value in before.items() if not torch.equal(value, after[name])]


def _with_buffers(function: Function, names: list[str]) -> Function:
    def returning_buffers(*args: Any, **kwargs: Any) -> dict[str, Any]:
        result = function(*args, **kwargs)
        buffers = module_buffers(function)
        return {"output": result} | {name: buffers[name].clone() for name in names}

    return _standing_for(function, returning_buffers)


def _over_calls(function: Function) -> Function:
    def calling_again(*args: Any, **kwargs: Any) -> dict[str, Any]:
        return {
            f"call {number}": map_tensors(torch.clone, function(*args, **kwargs))
            for number in range(1, _CALLS + 1)
        }

    return _standing_for(function, calling_again)


def _standing_for(function: Function, wrapper: Callable[..., Any]) -> Function:
    # For those who read its signature, or restore its module's buffers.
    vars(wrapper).update(__wrapped__=function, __self__=getattr(function, "__self__", function))
    return wrapper
