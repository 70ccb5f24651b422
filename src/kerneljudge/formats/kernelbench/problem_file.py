"""A problem's file, run at chosen sizes. It is the user's reference, so the judge may run it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import Module

from kerneljudge.core.devices import generator_states
from kerneljudge.formats.function.modules import check_defines, problem_code, run_module, seeded
from kerneljudge.formats.function.sizes import resized
from kerneljudge.numerics.formats import default_dtype
from kerneljudge.runtimes.emulation import Emulator


class ProblemFile:
    def __init__(self, text: str, file: str, sizes: Mapping[str, str] | None = None) -> None:
        self.text, self.file, self.sizes = text, file, dict(sizes or {})
        self.generator_state = generator_states()  # as the last constructor left it
        with problem_code(file):
            code = resized(self.text, self.sizes)
        # For a problem that names CUDA where there is none.
        self.emulator = Emulator(device="cuda" if torch.cuda.is_available() else "cpu")
        self.module, self._dtype = self.emulator.wrap(run_module)(code, file)
        check_defines(self.module, ("Model", "get_inputs"))

    def with_sizes(self, sizes: Mapping[str, str]) -> "ProblemFile":
        return ProblemFile(self.text, self.file, sizes)

    def inputs(self, seed: int) -> tuple[Any, ...]:
        with problem_code("get_inputs()"), default_dtype(self._dtype), seeded(seed):
            made = self.emulator.wrap(self.module.get_inputs)()
            return tuple(made) if isinstance(made, list | tuple) else (made,)

    def construct(self, model: Callable[..., Any], seed: int) -> Any:
        """`Model`, or a solution's class, whose weights then match by the seed."""
        with default_dtype(self._dtype):
            with problem_code("get_init_inputs()"), seeded(seed):
                arguments = list(getattr(self.module, "get_init_inputs", list)() or ())
            keywords: dict[str, Any] = {}
            match arguments:
                case [list() as listed, dict() as keywords]:  # as the KernelBook data set has them
                    arguments = listed
            with seeded(seed):
                made = model(*arguments, **keywords)
                self.generator_state = generator_states()
                return made

    def model(self, seed: int) -> Any:
        with problem_code("Model()"):
            model = self.construct(self.emulator.wrap(self.module.Model), seed)
        if "cuda" in self.text and isinstance(model, Module):
            model.forward = self.emulator.wrap(model.forward)
        return model
