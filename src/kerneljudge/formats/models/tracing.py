"""Running a user's model, or any script, while its operators are recorded."""

import runpy
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from kerneljudge.core.devices import check_device, free_memory
from kerneljudge.core.memory import show_size
from kerneljudge.core.settings import Settings
from kerneljudge.core.sources import importing_from
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.recording import Recording
from kerneljudge.formats.function.modules import problem_code
from kerneljudge.formats.kernelbench.files import is_problem
from kerneljudge.formats.kernelbench.loading import task_problem
from kerneljudge.formats.kernelbench.plan import problem_task
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import is_inexact

_NO_LIMIT = "1000000TiB"


def record(file: Path, arguments: Sequence[str], settings: Settings) -> Recording:
    check_device(settings.device)
    if settings.dtype[1:]:
        raise InputError("--dtype: a trace has one. `run --dtype` recasts it.")
    if file.is_dir():
        raise InputError(f"{file}: is a folder. Name a model's file, or a script.")
    if is_problem(file) and not arguments:
        recording = _record_problem(file, settings)
    elif replace(settings, seed=None) != Settings():
        raise InputError(f"{file} defines no Model and get_inputs(), so only --output applies.")
    else:
        recording = _record_script(file, arguments)
    if not recording.lines:
        raise InputError(f"{file}: it called no operator. Define Model and get_inputs() in it.")
    return recording


def _record_problem(file: Path, settings: Settings) -> Recording:
    """One call of its model, less the making of inputs and weights."""
    # A trace needs no truth, so the judge's estimate of its memory does not apply.
    task = problem_task(file, None, replace(settings, max_memory=_NO_LIMIT))
    problem, make = task_problem(task, settings)
    taken = make.setup.footprint
    needed = taken.inputs + taken.weights + taken.peak
    needed = 2 * (needed + taken.results) if settings.backward else needed
    if needed > (free := free_memory(settings.device)):
        raise InputError(
            f"{file}: running it takes about {show_size(needed)}, and {show_size(free)} is free. "
            "Resize it with --shrink or --set NAME=VALUE."
        )
    # In the mode that it was built in, dropout and all.
    model = replace(make, setup=replace(make.setup, evaluate=False))(False)
    inputs, recording = make.placement.values(problem.inputs(0)), Recording()
    with problem_code("The model"), torch.set_grad_enabled(settings.backward):
        if settings.backward and not any(weight.requires_grad for weight in model.parameters()):
            inputs = [x.requires_grad_().clone() if is_inexact(x) else x for x in inputs]
        with recording.active():
            results = named_leaves(model(*inputs)).values()
        ends = [result for result in results if is_inexact(result) and result.requires_grad]
        seeds = [torch.ones_like(end) for end in ends]
        with recording.active():
            torch.autograd.backward(ends, seeds)
    return recording


def _record_script(file: Path, arguments: Sequence[str]) -> Recording:
    recording, argv = Recording(), sys.argv
    sys.argv = [str(file), *arguments]
    try:
        with problem_code(str(file)), importing_from(file.parent), recording.active():
            try:
                runpy.run_path(str(file), run_name="__main__")
            except SystemExit as ended:
                if ended.code:
                    raise
    finally:
        sys.argv = argv
    return recording
