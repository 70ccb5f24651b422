"""PyTorch's OpInfo samples as cases, harvested once and cached an operator to a file."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import torch

import kerneljudge
from kerneljudge.config import cache_folder
from kerneljudge.errors import JudgeError
from kerneljudge.numerics.calls import Call, find_operator, functional_sibling
from kerneljudge.numerics.tensors import is_inexact, leaves, map_tensors, tensors
from kerneljudge.process import wire
from kerneljudge.torchapi import (
    REJECTED,
    Operator,
    is_chain,
    is_view,
    overloads,
    schema,
    storage_id,
)

INDEX = "index.json"
_HARVESTER = "kerneljudge.formats.aten.harvest"
_HARVESTERS = (
    *(f"formats/aten/{name}.py" for name in ("harvest", "gradients", "extra_samples", "opinfo")),
    *("numerics/calls.py", "numerics/tensors.py", "process/wire.py", "torchapi.py"),
)
# A stored failure must be found again in a new cache. Some samples follow the order of a set,
# and some pass on memory that was never written, which glibc then fills with one small number.
_REPEATABLE = {"PYTHONHASHSEED": "0", "MALLOC_PERTURB_": "193"}


@dataclass(frozen=True)
class Index:
    counts: dict[str, int]
    parents: dict[str, str]  # for a backward operator, the forward one that leads to it
    checksums: dict[str, int]  # of each operator's file


def file_of(folder: Path, name: str) -> Path:
    return folder / f"{name}.msgpack"


@dataclass(frozen=True)
class Samples:
    """The harvest for one dtype and kind of device."""

    folder: Path
    index: Index
    device: str

    def operators(self) -> list[str]:
        """What a backend would implement: no composites, but the in-place forms too."""
        found = [op for op in map(find_operator, self.index.counts) if not is_chain(op)]
        in_place = [
            other
            for op in found
            for other in overloads(f"{schema(op).name}_")
            if functional_sibling(other) is op and not is_chain(other)
        ]
        return sorted(set(map(str, found + in_place)))

    def calls(self, op: Operator) -> list[Call]:
        """The recorded calls; in-place and `out=` forms also get their functional form's."""
        calls = self._recorded(op)
        if sibling := functional_sibling(op):
            calls += filter(None, (as_writing(call, op) for call in self._recorded(sibling)))
        return [call for call in calls if not _writes_twice(call)]

    def parent(self, op: Operator) -> Operator | None:
        name = self.index.parents.get(str(op))
        return find_operator(name) if name else None

    def _recorded(self, op: Operator) -> list[Call]:
        if str(op) not in self.index.counts:
            return []
        data = _intact_file(self.folder, self.index, str(op))
        if data is None:
            index = _ensure(self.folder, needed=str(op))
            data = _intact_file(self.folder, index, str(op))
        if data is None:
            raise JudgeError(f"{self.folder} is damaged, even when made afresh.")
        blobs = msgspec.msgpack.decode(data)
        return [Call(op, *wire.loads(blob, self.device)) for blob in blobs]


def as_writing(call: Call, op: Operator) -> Call | None:
    """A functional call in its in-place or `out=` form, if that is valid."""
    outs = [argument.name for argument in schema(op).arguments if argument.out]
    try:
        kwargs = dict(call.kwargs)
        if outs:
            result = call.outcome().result
            parts = result if len(outs) > 1 else [result]
            kwargs |= dict(zip(outs, map_tensors(_unwritten, parts), strict=True))
        writing = Call(op, call.args, kwargs)
        shapes = [getattr(value, "shape", None) for value in leaves(writing.written())]
        after = Call(op, (outcome := writing.outcome()).args, outcome.kwargs)
    except torch.OutOfMemoryError:  # the gap would be cached
        raise
    except REJECTED:
        return None
    resized = shapes != [getattr(value, "shape", None) for value in leaves(after.written())]
    unfit = resized and torch.Tag.inplace_view not in op.tags
    return None if unfit or _writes_twice(writing) or _reads_its_output(writing) else writing


def _reads_its_output(call: Call) -> bool:
    """Two views of one tensor suit a functional call, but in place the result depends on order."""
    given = Counter(storage_id(t) for t in tensors((call.args, call.kwargs)) if t.numel())
    return any(given[storage_id(tensor)] > 1 for tensor in tensors(call.written()))


def _writes_twice(call: Call) -> bool:
    """Whether it writes to a tensor whose elements overlap, which has no defined result."""
    if not is_view(call.op):
        for tensor in tensors(call.written()):
            reach = 1
            for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
                if size > 1 and stride < reach and tensor.numel():
                    return True
                reach += stride * (size - 1)
    return False


def _unwritten(result: torch.Tensor) -> torch.Tensor:
    """An `out` tensor whose contents show if they are left, or added to."""
    return torch.full_like(result, float("nan") if is_inexact(result) else 77)


@cache
def samples(dtype: str, device: str) -> Samples:
    """The first use harvests every operator, since any sample may reach any of them."""
    folder = _folder(dtype, device)
    return Samples(folder, _intact_index(folder) or _ensure(folder), device)


def _ensure(folder: Path, needed: str | None = None) -> Index:
    """Harvest, unless another process has just made the index and the `needed` file whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        index = _intact_index(folder)
        if index is None or (needed and _intact_file(folder, index, needed) is None):
            _harvest(folder)
        return msgspec.json.decode((folder / INDEX).read_bytes(), type=Index)


def _intact_index(folder: Path) -> Index | None:
    try:
        return msgspec.json.decode((folder / INDEX).read_bytes(), type=Index)
    except (OSError, msgspec.DecodeError):
        return None


def _intact_file(folder: Path, index: Index, name: str) -> bytes | None:
    try:
        data = file_of(folder, name).read_bytes()
    except OSError:
        return None
    return data if zlib.crc32(data) == index.checksums.get(name) else None


def _folder(dtype: str, device: str) -> Path:
    """Named after all that the samples follow from: our code, the libraries and the device."""
    package = Path(kerneljudge.__file__).parent
    facts: list[object] = [(package / name).read_bytes() for name in _HARVESTERS]
    facts += [torch.version.git_version, np.__version__]
    if device != "cpu":  # which types an operator takes depends on the model
        facts.append(torch.cuda.get_device_capability(device))
    version = f"{torch.__version__}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:8]}"
    return cache_folder("opinfo") / version / f"{torch.device(device).type}-{dtype}"


def _environment(device: str) -> dict[str, str]:
    """PyTorch's switches for its own tests change the samples, and so does a GPU in sight."""
    kept = {name: v for name, v in os.environ.items() if not name.startswith("PYTORCH_TEST")}
    return kept | _REPEATABLE | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})


def _harvest(folder: Path) -> None:
    device, _, dtype = folder.name.partition("-")
    print(
        f"Collecting PyTorch's {dtype} test cases, once. It takes half a minute.", file=sys.stderr
    )
    partial = folder.with_name(f"{folder.name}.partial")
    for leftover in (partial, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir()
    command = [sys.executable, "-P", "-m", _HARVESTER, dtype, device, str(partial)]
    # It prints its progress, which belongs with ours.
    done = subprocess.run(
        command,
        stdout=2,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=_environment(device),
    )
    if done.returncode:
        raise JudgeError(f"harvesting OpInfo samples ended with {done.returncode}:\n{done.stderr}")
    partial.rename(folder)
