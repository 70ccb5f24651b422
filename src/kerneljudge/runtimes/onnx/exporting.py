"""One call of a function as an ONNX graph, which takes and gives a flat list of tensors."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Arguments, Function
from kerneljudge.core.runtime import Unsupported
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.formats import raise_machine_fault
from kerneljudge.numerics.nested import leaves
from kerneljudge.numerics.repeatable import repeatable
from kerneljudge.numerics.tensors import map_tensors, raw_bytes, tensors
from kerneljudge.torchapi import quick_onnx_export, storage_id

_REASON_LENGTH = 200


@dataclass(frozen=True)
class Graph:
    """Its outputs are the tensors of the result, and then the inputs that the call writes."""

    program: Any  # a torch.onnx.ONNXProgram
    result: Any  # the reference's, with tensors that hold no values
    written: list[int]  # positions among the inputs

    def unpack(self, outputs: list[Tensor], inputs: list[Tensor]) -> Any:
        """The call's result. What it wrote is copied into `inputs`."""
        remaining = iter(outputs)
        result = map_tensors(lambda like: _as_kind(next(remaining), like), self.result)
        for position, output in zip(self.written, remaining, strict=True):
            inputs[position].copy_(_as_kind(output, inputs[position]))
        return result


class _Flat(torch.nn.Module):
    def __init__(self, function: Function, arguments: Arguments, written: list[int]) -> None:
        super().__init__()
        self.function, self.training = function, False  # a model keeps its own mode
        self.written = written
        self.filled = lambda values: _with_tensors(arguments, values)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        own = [x.clone() if position in self.written else x for position, x in enumerate(inputs)]
        args, kwargs = self.filled(own)
        result = self.function(*args, **kwargs)
        return *tensors(result), *(own[position] for position in self.written)


def export(function: Function, arguments: Arguments) -> Graph:
    """For these shapes, types and Python values. Raises Unsupported if it does not export."""
    given = tensors(arguments)
    examples = [dense(tensor).clone() for tensor in given]
    try:
        with _quiet(), torch.no_grad(), repeatable(function):
            after = _rehearsed(function, _with_tensors(arguments, examples))
            written = _written(given, examples, after)
            _check_result(after.result, written)
            with quick_onnx_export():
                flat = _Flat(function, arguments, written)
                program = torch.onnx.export(flat, tuple(examples), dynamo=True, verbose=False)
    except Unsupported:
        raise
    except Exception as error:
        raise_machine_fault(error)
        raise Unsupported(f"it does not export: {_root_cause(error)}") from error
    result = map_tensors(lambda tensor: torch.empty(0, dtype=tensor.dtype), after.result)
    return Graph(program, result, written)


def dense(tensor: Tensor) -> Tensor:
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def first_line(error: BaseException) -> str:
    line = re.sub(r"\x1b\[\d+m| at 0x\w+", "", str(error)).strip().partition("\n")[0]
    return line[:_REASON_LENGTH]


def _with_tensors(arguments: Arguments, values: list[Tensor]) -> Arguments:
    remaining = iter(values)
    filled: Arguments = map_tensors(lambda _: next(remaining), arguments)
    return filled


def _rehearsed(function: Function, arguments: Arguments) -> Outcome:
    """An eager call shows the form of the result, and which arguments are written."""
    args, kwargs = map_tensors(torch.clone, arguments)
    return Outcome(function(*args, **kwargs), args, kwargs)


def _written(given: list[Tensor], examples: list[Tensor], after: Outcome) -> list[int]:
    written = []
    for position, (was, now) in enumerate(zip(examples, after.arrays, strict=True)):
        if (was.shape, was.stride()) != (now.shape, now.stride()):
            raise Unsupported("it changes an argument's shape or strides, which ONNX cannot")
        # Batch norm updates its statistics without a new version.
        if now._version or not torch.equal(raw_bytes(was), raw_bytes(now)):
            written.append(position)
    memories = [storage_id(tensor) for tensor in given]
    if any(memories.count(memories[position]) > 1 for position in written):
        raise Unsupported("it writes memory that its arguments share, which ONNX cannot")
    return written


def _check_result(result: Any, written: list[int]) -> None:
    if any(isinstance(leaf, int | float | complex) for leaf in leaves(result)):
        raise Unsupported("it returns a Python number, and an ONNX graph gives only tensors")
    if not tensors(result) and not written:
        raise Unsupported("it returns no tensor")


def _as_kind(output: Tensor, like: Tensor) -> Tensor:
    """The exporter writes a complex number as a last dimension of two."""
    is_pair = output.shape[-1:] == (2,) and output.is_floating_point()
    return torch.complex(*output.unbind(-1)) if like.is_complex() and is_pair else output


def _root_cause(error: BaseException) -> str:
    """The exporter's own exception only names the step that failed."""
    while error.__cause__ is not None:
        error = error.__cause__
    if found := re.match(r"No ONNX function found for <OpOverload\(op='(.*?)'", str(error)):
        return f"the exporter has no translation of {found[1]}"
    return f"{type(error).__name__}: {first_line(error)}"


@contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
