"""Calling a function as a case's options ask. It works alike in the judge and in a worker."""

import inspect
import mmap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Function, with_options
from kerneljudge.inputs.arguments import flatten, leaf_names, replaced
from kerneljudge.numerics import nested
from kerneljudge.numerics.arguments import positional_names
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import deep_copy, tensors
from kerneljudge.torchapi import outside_modes

# The options. Arguments go by their position among the leaves.
REQUIRES_GRAD = "requires_grad"  # {name: position}
COTANGENTS = "cotangents"  # for each of the result's leaves, its incoming gradient or None
TWICE = "twice"  # the gradients are those of a second backward pass over the same graph
EARLIER = "earlier"  # each tensor's values in a call of the kernel that comes first
FAR = "far"  # the argument whose last row lies more than 2^31 elements from its first

Wrap = Callable[[Function], Function]

INT32_SPAN = 1 << 31
_MAP_NORESERVE = 0x4000


def as_reference(function: Function, wrap: Wrap | None = None) -> Function:
    """A function of `case.arguments`. With cotangents, it also returns the gradients.

    `wrap`, such as an emulator's, goes round the forward and the backward pass together.
    """
    return _callable(function, wrap, far=False)


def as_candidate(function: Function, wrap: Wrap | None = None) -> Function:
    """As `as_reference`, and it also makes an earlier call, and views too vast to copy or send."""
    return _callable(function, wrap, far=True)


def _callable(function: Function, wrap: Wrap | None, far: bool) -> Function:
    def run(args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any]) -> Any:
        if not options:
            return function(*args, **kwargs)
        leaves = nested.leaves((args, kwargs))
        if far and FAR in options:
            leaves[options[FAR]] = _spread_far(leaves[options[FAR]])
        if far and EARLIER in options:
            _call_earlier(partial(function, *args, **kwargs), tensors(leaves), options[EARLIER])
        wanted = options.get(REQUIRES_GRAD, {})
        leaves = replaced(leaves, {p: leaves[p].detach().requires_grad_() for p in wanted.values()})
        args, kwargs = nested.unflatten((args, kwargs), leaves)
        with torch.set_grad_enabled(bool(wanted) or torch.is_grad_enabled()):
            result = function(*args, **kwargs)
            if COTANGENTS not in options:
                return result
            inputs = {name: leaves[position] for name, position in wanted.items()}
            return with_gradients(result, inputs, options[COTANGENTS], TWICE in options)

    call = with_options(run)
    if wrap:
        wrap(function)  # an emulator looks at the function's own code
        call = wrap(call)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    with suppress(ValueError):  # an operator's parameter may be called `from`
        parameters = [inspect.Parameter(name, kind) for name in positional_names(function)]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    # Whoever repeats the call undoes a module's updates to its buffers, and finds it here.
    call.__self__ = getattr(function, "__self__", function)  # type: ignore[attr-defined]
    return call


def _call_earlier(call: Callable[[], Any], given: list[Tensor], earlier: list[Tensor]) -> None:
    with outside_modes(), torch.no_grad():
        kept = deep_copy(given)
        for tensor, values in zip(given, earlier, strict=True):
            tensor.copy_(values)
    call()
    with outside_modes(), torch.no_grad():
        for tensor, values in zip(given, kept, strict=True):
            tensor.copy_(values)


def with_gradients(
    result: Any, inputs: dict[str, Tensor], cotangents: list[Any], twice: bool
) -> Any:
    """The result's leaves by name, and then `gradient of NAME` for each of `inputs`."""
    outputs = named_leaves(result)
    with outside_modes():  # a backward pass may reuse their memory
        cotangents = deep_copy(list(cotangents))
    pairs = [
        (output, cotangent)
        for output, cotangent in zip(outputs.values(), cotangents, strict=False)
        if cotangent is not None
        and isinstance(output, Tensor)
        and output.requires_grad
        and output.shape == cotangent.shape
    ]
    # A backward pass may also overwrite the results, which are judged as they were returned.
    kept = {k: v.detach().clone() if isinstance(v, Tensor) else v for k, v in outputs.items()}
    if not pairs:
        return kept | {f"gradient of {name}": "none: no result has a grad_fn" for name in inputs}
    results, incoming = zip(*pairs, strict=True)
    backward = partial(torch.autograd.grad, results, list(inputs.values()), allow_unused=True)
    if twice:
        backward([gradient.clone() for gradient in incoming], retain_graph=True)
    gradients = backward(incoming)
    for (name, tensor), gradient in zip(inputs.items(), gradients, strict=True):
        kept[f"gradient of {name}"] = torch.zeros_like(tensor) if gradient is None else gradient
    return kept


def gradient_options(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The options that make the arguments require gradients as these do."""
    names = leaf_names(function, (args, kwargs))
    wanted = {
        names[position]: position
        for position, leaf in enumerate(flatten((args, kwargs)))
        if isinstance(leaf, Tensor) and leaf.requires_grad
    }
    return {REQUIRES_GRAD: wanted} if wanted else {}


def _spread_far(tensor: Tensor) -> Tensor:
    """The same values with a vast first stride, which itself still fits 32 bits.

    On a CPU the memory between is never touched, and so costs nothing. As much lies before the
    first row, where an offset that wrapped lands.
    """
    rows = tensor.contiguous()
    stride = (INT32_SPAN // (len(rows) - 1) // 64 + 1) * 64
    span = stride * (len(rows) - 1) + rows[0].numel()
    if tensor.is_cpu:
        flags = mmap.MAP_SHARED | _MAP_NORESERVE
        pages = mmap.mmap(-1, (INT32_SPAN + span) * tensor.itemsize, flags=flags)
        memory = torch.frombuffer(pages, dtype=tensor.dtype)[INT32_SPAN:]
    else:
        memory = tensor.new_empty(span)
    return memory.as_strided(rows.shape, (stride, *rows.stride()[1:])).copy_(rows)
