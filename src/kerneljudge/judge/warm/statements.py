"""What a kernel's author is told: the task, and the rules that the judge applies."""

import warnings
from dataclasses import replace
from itertools import islice

from kerneljudge.candidates.folders import folder_name
from kerneljudge.candidates.scaffold import signature
from kerneljudge.errors import InputError
from kerneljudge.judge.plan import make_plan
from kerneljudge.judge.settings import Settings
from kerneljudge.judge.subjects import make_subject
from kerneljudge.judge.warm.assignment import Assignment
from kerneljudge.numerics.calls import find_operator
from kerneljudge.store.records import Task
from kerneljudge.torchapi import schema

_EXAMPLES, _EXAMPLE_LENGTH = 3, 160


def assign(settings: Settings) -> list[Assignment]:
    plan = make_plan("aten", settings)
    with warnings.catch_warnings(action="ignore"):  # PyTorch's, about the odd cases
        return [_operator(replace(task, kernel=None), plan.settings) for task in plan.tasks]


def _operator(task: Task, settings: Settings) -> Assignment:
    name, dtype, _ = task.key
    op, folder = find_operator(name), folder_name(name)
    examples = "".join(f"\n    {call}" for call in _example_calls(task, settings))
    statement = f"""\
Write a fast, correct {_device(settings)} kernel for the PyTorch operator {name}, for {dtype}.

Schema: {schema(op).text}
Define: def {signature(op)}
Some calls, where T(shape, dtype) is a tensor:{examples}

Rules:
- Do not call {name} itself, under any of its names. A kernel that only hands its work to that \
operator is a foul.
- Results are compared with the operator run in float64, and may differ by rounding alone.
- Inputs may be large, empty, 0-d or non-contiguous, and may hold NaN and infinities.
- Return the operator's shapes and dtypes. Change or alias an input only where the schema says so.
- Keep no results between calls."""
    return Assignment(task, statement, f"{folder}_kernel_impl", folder)


def _example_calls(task: Task, settings: Settings) -> list[str]:
    """From a fixed seed, so that every slot of a study gets the same request."""
    subject = make_subject(task, replace(settings, seed=0))
    valid = (case.call for case in subject.cases() if subject.expect(case))
    calls = list(dict.fromkeys(islice(valid, 2 * _EXAMPLES)))
    if not calls:
        raise InputError(f"{task.key.name} has no test case in {task.key.dtype}.")
    return [call[:_EXAMPLE_LENGTH] for call in calls[-_EXAMPLES:]]


def _device(settings: Settings) -> str:
    return "CPU" if settings.device == "cpu" else "GPU (CUDA)"
