"""A distributed problem: its inputs, how they are shared out, and the truth of the whole.

The problem is the user's own statement of what is right, so the judge imports it.
"""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Case, Function
from kerneljudge.core.problem import Problem
from kerneljudge.core.python_files import read_with_neighbours
from kerneljudge.core.records import Source, Task, TaskKey, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.modules import (
    entry_text,
    neighbours,
    problem_code,
    run_module,
    seeded,
)
from kerneljudge.numerics.calls import describe_value
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.tensors import leaves, map_tensors
from kerneljudge.process.child import Ended

Args = tuple[Any, ...]
Split = int | None  # the dimension that ranks divide; None if each holds the whole
_CASES = 2
REQUIRED = ("get_inputs", "INPUT_SPLITS", "OUTPUT_SPLITS", "whole", "reference")


def read_source(file: Path) -> Source:
    if not file.is_file() or file.suffix != ".py":
        raise InputError(f"{file}: no such Python file.")
    return read_with_neighbours(file)


def distributed_task(file: Path) -> Task:
    own_folder = file.name == "problem.py"
    name = file.resolve().parent.name if own_folder else file.stem
    return Task(TaskKey(name, ""), None, read_source(file), "distributed")


class DistributedProblem(Problem):
    """Its reference here is `whole`: what the ranks compute between them."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        assert task.problem is not None
        self.source, self.file = task.problem, task.problem.entry
        with neighbours(self.source):
            self._module, _ = run_module(entry_text(self.source), self.file)
        if missing := [name for name in REQUIRED if not hasattr(self._module, name)]:
            raise InputError(f"{self.file} does not define {', '.join(missing)}.")
        self.input_splits = self._splits("INPUT_SPLITS")
        self.output_splits = self._splits("OUTPUT_SPLITS")

    @property
    def reference(self) -> Function:
        return lambda *args: _parts(self._module.whole(*args))

    def cases(self, scale: int = 1) -> Iterator[Case]:
        for number in range(_CASES):
            with problem_code("get_inputs()"), seeded((self.settings.seed or 0) + number):
                made = _parts(self._module.get_inputs(scale))
            self._check_splits("INPUT_SPLITS", made)
            yield Case(f"inputs/{number}", map_tensors(lambda t: t.detach().cpu(), made), {})

    def timing_cases(self) -> Iterator[Case]:
        return islice(self.cases(), _CASES - 1, None)

    def expect(self, case: Case) -> Expectation:
        with problem_code("whole()"), torch.no_grad():
            expectation = expect_function(self.reference, case.args, {})
        self._check_splits("OUTPUT_SPLITS", expected_values(expectation))
        return expectation

    def work_ratio(self, scale: int) -> float:
        with problem_code("work_ratio()"):
            ratio = float(getattr(self._module, "work_ratio", float)(scale))
        if not 0 < ratio < math.inf:
            raise InputError(f"{self.file}: work_ratio({scale}) is {ratio}.")
        return ratio

    def share(self, inputs: Args, ranks: int) -> list[Args]:
        """Each rank's arguments, in memory of their own."""
        columns = [
            _divided(item, split, ranks)
            for item, split in zip(inputs, self.input_splits, strict=True)
        ]
        return [tuple(column[rank] for column in columns) for rank in range(ranks)]

    def _splits(self, name: str) -> tuple[Split, ...]:
        splits = _parts(getattr(self._module, name))
        if not all(split is None or type(split) is int for split in splits):
            raise InputError(f"{self.file}: {name} lists a dimension or None for each value.")
        return splits

    def _check_splits(self, name: str, values: Args) -> None:
        splits = self._splits(name)
        if len(values) != len(splits):
            raise InputError(f"{self.file}: {name} has {len(splits)} entries, not {len(values)}.")
        for value, split in zip(values, splits, strict=True):
            dimensions = value.dim() if isinstance(value, Tensor) else 0
            if split is not None and not -dimensions <= split < dimensions:
                what = describe_value(value)
                raise InputError(f"{self.file}: {name} splits dimension {split} of {what}.")


def expected_values(expectation: Expectation) -> Args:
    return tuple(leaves(expectation.reference.result))


def gather(shares: list[Any], splits: tuple[Split, ...], due: Args, holder: int) -> Args:
    """The whole values: split ones joined, and the others as rank `holder` has them."""
    shares = list(map(_parts, shares))
    for rank, share in enumerate(shares):
        if len(share) != len(due):
            raise Ended(Verdict.WRONG, f"rank {rank} has {len(share)} values, due {len(due)}")
    return tuple(
        column[holder] if split is None else _joined(column, split, whole)
        for column, split, whole in zip(zip(*shares, strict=True), splits, due, strict=True)
    )


def _parts(value: Any) -> Args:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _divided(item: Any, split: Split, ranks: int) -> list[Any]:
    if not isinstance(item, Tensor):
        return [item] * ranks
    if split is None:
        return [item.clone()] * ranks
    pieces = item.tensor_split(ranks, split)
    return [piece.clone(memory_format=torch.contiguous_format) for piece in pieces]


def _joined(pieces: Args, split: int, whole: Tensor) -> Tensor:
    """Each piece is checked first: joining would hide a wrong dtype, or a rank doing nothing."""
    for rank, due in enumerate(whole.tensor_split(len(pieces), split)):
        got = pieces[rank]
        if not isinstance(got, Tensor) or (got.shape, got.dtype) != (due.shape, due.dtype):
            has, wanted = describe_value(got)[:100], describe_value(due.contiguous())
            raise Ended(Verdict.WRONG, f"rank {rank} has {has}, due {wanted}")
    return torch.cat(pieces, split)
