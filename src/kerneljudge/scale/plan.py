"""What a run of `scale` is about: its problem, its kernel and their cases."""

from functools import lru_cache
from pathlib import Path

from kerneljudge.core.devices import check_device
from kerneljudge.errors import InputError
from kerneljudge.formats.distributed.format import problem_file
from kerneljudge.formats.distributed.problem import (
    DistributedProblem,
    distributed_task,
    read_source,
)
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.tensors import tensors
from kerneljudge.scale.options import ScaleOptions
from kerneljudge.store.observations import REFERENCE_SETUP, setup_name


class ScalePlan:
    """A problem and its kernel, read and checked before any rank starts."""

    def __init__(self, path: Path, options: ScaleOptions) -> None:
        check_device(options.device)
        set_precision("full")
        self.problem_file, self.options = problem_file(path), options
        self.problem = DistributedProblem(distributed_task(self.problem_file), options.settings)
        self.file = options.kernel_file(path)
        self.kernel = read_source(self.file) if self.file else None
        name = (options.setup or "").strip() or (self.file.stem if self.file else "kernel")
        self.setup = setup_name(options.experiment, name, "")
        if self.setup == REFERENCE_SETUP:
            raise InputError(f"'{name}' names the reference's curve. Give the kernel a --setup.")
        self.cases = lru_cache(maxsize=1)(self._cases)
        first = tensors(self.cases(1)[0].reference.result)
        self.dtype = str(first[0].dtype).removeprefix("torch.") if first else ""

    def _cases(self, scale: int) -> list[Expectation]:
        return [self.problem.expect(case) for case in self.problem.cases(scale)]
