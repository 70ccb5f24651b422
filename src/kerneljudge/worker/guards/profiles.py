"""Which of PyTorch's operators a call runs, as the profiler sees them on every thread."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from kerneljudge.timing.devices import synchronize_cuda
from kerneljudge.torchapi import is_chain, is_view, operator_profiler, overloads, schema
from kerneljudge.worker.messages import Step

# Kernels of every kind use these, and views, to get memory and to lay it out.
_HOUSEKEEPING = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
    | {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "zero", "fill"}
    | {"full", "full_like", "new_full", "scalar_tensor", "arange", "lift_fresh", "lift_fresh_copy"}
    | {"copy", "clone", "_to_copy", "to", "contiguous", "reshape", "resize", "set", "detach"}
    | {"_local_scalar_dense", "item", "_unsafe_view", "_reshape_alias"}
)


@dataclass(frozen=True)
class Recording:
    steps: list[Step]  # what the caller asked for, with composites resolved; housekeeping too
    inner: set[str]  # the families that those steps called in turn
    launched: tuple[str, ...]  # as in `Profiled`
    graph: bool


def record(call: Callable[[], object], cuda: bool) -> Recording:
    with operator_profiler(cuda) as profiler:
        start = time.perf_counter()
        call()
        synchronize_cuda()
        microseconds = (time.perf_counter() - start) * 1e6
    roots = (event for event in profiler.function_events if event.cpu_parent is None)
    events = [event for root in roots for event in _outermost(root)]
    steps = [
        Step(
            _family(event),
            [shape for shape in event.input_shapes if shape and isinstance(shape[0], int)],
            (event.device_time_total if cuda else event.cpu_time_total) / microseconds,
        )
        for event in events
    ]
    return Recording(
        steps,
        inner={name for event in events for name in _inner(event)},
        launched=tuple(event.name for event in profiler.function_events if _is_launch(event)),
        graph=any("GraphLaunch" in event.name for event in profiler.function_events),
    )


@cache
def is_housekeeping(family: str) -> bool:
    views = (is_view(op) for name in (family, f"{family}_") for op in overloads(name))
    return family in _HOUSEKEEPING or any(views)


def _is_launch(event: Any) -> bool:
    return event.device_type.name == "CUDA" and not event.name.startswith(("Memcpy", "Memset"))


def _outermost(event: Any) -> Iterator[Any]:
    if event.name.startswith("aten::") and not _is_chain(event):
        yield event
    else:
        for child in event.cpu_children:
            yield from _outermost(child)


def _is_chain(event: Any) -> bool:
    """An event names no overload. `max` of two tensors is a chain, and shows it by its calls."""
    chains = _chains(event.name.removeprefix("aten::"))
    calls_on = any(not is_housekeeping(_family(child)) for child in event.cpu_children)
    return all(chains) or (any(chains) and calls_on)


@cache
def _chains(name: str) -> list[bool]:
    """For each usual overload. The `out=` forms of a chain often are not chains themselves."""
    usual = (op for op in overloads(name) if "dimname" not in schema(op).text.lower())
    return [is_chain(op) for op in usual if not any(a.out for a in schema(op).arguments)]


def _inner(event: Any) -> Iterator[str]:
    for child in event.cpu_children:
        yield _family(child)
        yield from _inner(child)


def _family(event: Any) -> str:
    name: str = event.name.removeprefix("aten::")
    return name if name.endswith("__") else name.removesuffix("_")
