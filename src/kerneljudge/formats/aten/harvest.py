"""Recording the operator calls that PyTorch's OpInfo samples make. Runs as its own process."""

import random
import sys
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from kerneljudge.formats.aten.extra_samples import extra_samples
from kerneljudge.formats.aten.gradients import backward_calls
from kerneljudge.formats.aten.opinfo import INDEX, Index, file_of
from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.process import wire
from kerneljudge.torchapi import (
    DispatchMode,
    Operator,
    is_chain,
    opinfo_database,
    run_chain,
    schema,
)

# A few operators (view, clone) are called thousands of times on the way to others.
MAX_CASES = 150
_MAX_ALIKE = 2  # calls that differ in their values alone
_MAX_BYTES = 1 << 21
_DIFFERENTIATED = 24  # cases of each operator whose backward pass is recorded too
_REPORTED_EVERY = 200  # operators
# Their samples read memory that was never written, or are for another layout.
_UNFIT = ("sparse.", "to_sparse", "empty", "new_empty", "resize_", "_sparse")


class _Recorded(NamedTuple):
    data: bytes
    own: bool
    fit: int


def _fit(call: Call, dtype: torch.dtype) -> int:
    """2 if its data is of that type, 1 if of a type that goes with it, and otherwise 0."""
    data = [t.dtype for t in call.tensors() if t.dtype != torch.bool or dtype == torch.bool]
    if torch.Tag.pointwise not in call.op.tags:  # the rest may be indices or saved statistics
        data = [kind for kind in data if kind.is_floating_point or kind.is_complex][:1] or data[:1]
    if not call.tensors():
        data = [call.get("dtype", torch.float32)]
    if set(data) == {dtype}:
        return 2
    inexact = {kind.to_real() for kind in data if kind.is_floating_point or kind.is_complex}
    return int(inexact <= {dtype.to_real()}) if inexact or dtype.is_floating_point else 0


class _Harvest(DispatchMode):
    """Keeps an OpInfo's own operator's calls ahead of those made on the way to another's."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.calls: dict[Operator, list[_Recorded]] = defaultdict(list)
        self._dtype = dtype
        self.subject = ""
        self._seen: dict[tuple[Operator, str], int] = defaultdict(int)
        self._counts: dict[tuple[Operator, bool], int] = defaultdict(int)

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(op, args, kwargs)
        own = schema(op).name.strip("_") in self.subject
        data = self.encode(call, own) if own or not self.subject.startswith(_UNFIT) else None
        if is_chain(op):
            with self:
                result = run_chain(op, *args, **kwargs)
        else:
            result = call.run()
        if data and all(tensor.layout == torch.strided for tensor in tensors(result)):
            self.calls[op].append(data)
        return result

    def encode(self, call: Call, own: bool) -> _Recorded | None:
        if call.op.namespace != "aten" or self._counts[call.op, own] >= 4 * MAX_CASES:
            return None
        if any(tensor.layout != torch.strided for tensor in call.tensors()):
            return None
        key = call.op, f"{own}{call}"
        self._seen[key] += 1
        if self._seen[key] > _MAX_ALIKE:
            return None
        try:
            data = wire.dumps((call.args, call.kwargs))
        except (wire.NotPlain, RuntimeError):
            return None
        self._counts[call.op, own] += 1
        return _Recorded(data, own, _fit(call, self._dtype)) if len(data) <= _MAX_BYTES else None

    def chosen(self, op: Operator) -> list[bytes]:
        """Only the calls that best fit the dtype: a float32 `add` is not asked to add indices."""
        best = max((call.fit for call in self.calls[op]), default=0)
        fitting = [call for call in self.calls[op] if call.fit == best > 0]
        own, others = ([c.data for c in fitting if c.own == wanted] for wanted in (True, False))
        own = _spread(own, MAX_CASES)
        return own + _spread(others, MAX_CASES - len(own))


def _spread(items: list[bytes], count: int) -> list[bytes]:
    """At most `count` items, from the whole list."""
    return items if len(items) <= count else [items[i * len(items) // count] for i in range(count)]


def _samples(dtype: torch.dtype, device: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    infos = opinfo_database()
    for number, info in enumerate(infos, 1):
        if number % _REPORTED_EVERY == 0:
            print(f"[{number}/{len(infos)}] {info.name}", flush=True)
        supported = info.supported_dtypes(device)
        # Bitwise operators and the like take no floats, and are judged on integers.
        integral = not any(kind.is_floating_point or kind.is_complex for kind in supported)
        kind = torch.int32 if integral and dtype.is_floating_point else dtype
        if kind in supported:
            # `sample_inputs` would walk the stack and reseed for each, at twice the whole cost.
            for sample in info.sample_inputs_func(info, device, kind, False):
                yield (
                    info.name.replace(".", "_") if not info.name.startswith(_UNFIT) else info.name,
                    lambda f=info.op, s=sample: f(s.input, *s.args, **s.kwargs),  # type: ignore[misc]
                )
    yield from extra_samples(dtype, device)


def harvest(dtype: torch.dtype, device: str, folder: Path) -> None:
    # Samples draw from all three, and a stored failure must be found again in a new cache.
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    recorder = _Harvest(dtype)
    # Inference mode shows composites (`linear`) before they are taken apart.
    with torch.inference_mode():
        for recorder.subject, run in _samples(dtype, device):
            # Some samples are meant to raise, or do on this device.
            with suppress(Exception), recorder:
                run()
    cases = {op: recorder.chosen(op) for op in list(recorder.calls)}
    parents = _add_backward(recorder, cases, device)
    checksums = {}
    for op in recorder.calls:
        data = msgspec.msgpack.encode(recorder.chosen(op))
        file_of(folder, str(op)).write_bytes(data)
        checksums[str(op)] = zlib.crc32(data)
    counts = {str(op): len(recorder.chosen(op)) for op in recorder.calls}
    index = Index({name: count for name, count in counts.items() if count}, parents, checksums)
    (folder / INDEX).write_bytes(msgspec.json.encode(index))


def _add_backward(
    recorder: _Harvest, cases: dict[Operator, list[bytes]], device: str
) -> dict[str, str]:
    """Record the backward operators, and which forward operator leads to each."""
    parents: dict[str, str] = {}
    for op in sorted(cases, key=str):
        if not is_chain(op):
            for data in _spread(cases[op], _DIFFERENTIATED):
                call = Call(op, *wire.loads(data, device))
                found = backward_calls(call) if any(map(is_inexact, call.tensors())) else []
                if found is None:
                    continue
                if not found:
                    break
                for backward in found:
                    if encoded := recorder.encode(backward, own=True):
                        recorder.calls[backward.op].append(encoded)
                        _choose_parent(parents, str(backward.op), str(op))
    return parents


def _choose_parent(parents: dict[str, str], backward: str, forward: str) -> None:
    stem = forward.split(".")[1].removesuffix("_forward")
    if backward not in parents or backward.split(".")[1] == f"{stem}_backward":
        parents[backward] = forward


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    harvest(getattr(torch, sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
