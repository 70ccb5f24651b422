"""Running a function again and again to the same effect, and without touching its caller's data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from kerneljudge.deadline import check_deadline
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.nested import leaves
from kerneljudge.numerics.tensors import deep_copy, tensors
from kerneljudge.torchapi import outside_modes


def run_repeatably(function: Callable[..., Any], inputs: Outcome) -> Outcome:
    """Call it on its own copy of the inputs, from a fixed seed, and undo updates to buffers."""
    given = inputs.args, inputs.kwargs
    with outside_modes():
        args, kwargs = deep_copy(given)
    for copy, original in zip(tensors((args, kwargs)), tensors(given), strict=True):
        copy.requires_grad_(original.requires_grad)
    with repeatable(function, *leaves(given)):
        return Outcome(function(*args, **kwargs), args, kwargs)


@contextmanager
def repeatable(*owners: Any) -> Iterator[None]:
    """`owners` may be modules or their methods, whose buffers are put back afterwards."""
    check_deadline()
    buffers = [buffer for owner in owners for buffer in module_buffers(owner).values()]
    with outside_modes():
        saved = [buffer.clone() for buffer in buffers]
    devices = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(0)
        if devices:
            torch.cuda.manual_seed_all(0)
        try:
            yield
        finally:
            with outside_modes():
                for buffer, value in zip(buffers, saved, strict=True):
                    buffer.data.copy_(value)


def module_buffers(owner: Any) -> dict[str, Tensor]:
    module = getattr(owner, "__self__", owner)
    return dict(module.named_buffers()) if isinstance(module, torch.nn.Module) else {}
