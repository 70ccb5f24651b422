"""A problem's file, run at chosen sizes. It is the user's reference, so the judge may run it."""

import linecache
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from types import ModuleType
from typing import Any

import numpy as np
import torch

from kerneljudge.errors import InputError
from kerneljudge.formats.kernelbench.sizes import resized
from kerneljudge.numerics.formats import default_dtype


class ProblemFault(InputError):
    """The problem's own code raised."""


@contextmanager
def problem_code(doing: str) -> Iterator[None]:
    """Around the user's reference, whose faults are bad input and whose prints are not results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        summary = str(error).strip().partition("\n")[0][:300]
        raise ProblemFault(f"{doing} raised {type(error).__name__}: {summary}") from error


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Every generator that a problem may use starts from `seed`, and is put back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % (1 << 32))
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


class Problem:
    def __init__(self, text: str, file: str, sizes: Mapping[str, str] | None = None) -> None:
        self.text, self.file, self.sizes = text.removeprefix("\ufeff"), file, dict(sizes or {})
        self.module = ModuleType("kerneljudge_problem")
        self.module.__file__ = file
        sys.modules[self.module.__name__] = self.module  # dataclasses look it up
        with problem_code(file), default_dtype(torch.float32), seeded(0):
            code = resized(self.text, self.sizes)
            linecache.cache[file] = len(code), None, code.splitlines(keepends=True), file
            exec(compile(code, file, "exec"), vars(self.module))
            self._dtype = torch.get_default_dtype()  # the file may have set another
        for name in ("Model", "get_inputs"):
            if not callable(getattr(self.module, name, None)):
                raise InputError(f"{file} does not define {name}, so it is not a problem.")

    def with_sizes(self, sizes: Mapping[str, str]) -> "Problem":
        return Problem(self.text, self.file, sizes)

    def inputs(self, seed: int) -> tuple[Any, ...]:
        with problem_code("get_inputs()"), default_dtype(self._dtype), seeded(seed):
            made = self.module.get_inputs()
            return tuple(made) if isinstance(made, list | tuple) else (made,)

    def construct(self, model: Callable[..., Any], seed: int) -> Any:
        """`Model`, or a solution's class, whose weights then match by the seed."""
        with default_dtype(self._dtype):
            with problem_code("get_init_inputs()"), seeded(seed):
                arguments = list(getattr(self.module, "get_init_inputs", list)() or ())
            with seeded(seed):
                return model(*arguments)

    def model(self, seed: int) -> Any:
        with problem_code("Model()"):
            return self.construct(self.module.Model, seed)
