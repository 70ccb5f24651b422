"""What a kernel's author is told: the task, and the rules that the judge applies."""

import warnings
from dataclasses import replace
from itertools import islice

from kerneljudge.candidates.folders import folder_name
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.scaffold import signature
from kerneljudge.formats.kernelbench.files import SOLUTION_CLASS
from kerneljudge.judge.plan import make_plan
from kerneljudge.judge.subjects import make_subject
from kerneljudge.numerics.calls import find_operator
from kerneljudge.service.assignment import Assignment
from kerneljudge.torchapi import schema

_EXAMPLES, _EXAMPLE_LENGTH = 3, 160


def assign(settings: Settings) -> list[Assignment]:
    plan = make_plan("aten", settings)
    with warnings.catch_warnings(action="ignore"):  # PyTorch's, about the odd cases
        state = _problem if settings.problems else _operator
        return [state(replace(task, kernel=None), plan.settings) for task in plan.tasks]


def _problem(task: Task, settings: Settings) -> Assignment:
    assert task.problem is not None and task.setup is not None
    name, dtype, _ = task.key
    if task.setup.refusal:
        raise InputError(f"{name}: {task.setup.refusal}")
    texts = {task.problem.entry: ""} | task.problem.files  # the entry first
    files = "\n\n".join(f"{file}:\n````\n{text.strip()}\n````" for file, text in texts.items())
    sizes = ", ".join(f"{size} = {value}" for size, value in task.setup.sizes.items())
    rules = [
        "It takes the arguments of Model, in its constructor and in its call. Create parameters "
        "in the same order and manner, so that the same seed gives the same weights.",
        "Results are compared with Model run in float64, and may differ by rounding alone.",
        "Inputs have the shapes of get_inputs(), and may have other signs and scales.",
        "Keep no results between calls.",
        *["Merely running Model's own operators again is a foul."]
        * (not settings.allow_delegation),
        *[f"It is judged with {sizes}."] * bool(sizes),
        *["Both models run in eval mode."] * task.setup.evaluate,
        *["Its gradients are checked too."] * task.setup.backward,
    ]
    statement = (
        f"Write {SOLUTION_CLASS}, a faster {_device(settings)} version of this PyTorch Model, "
        f"for {dtype}.\n\n{files}\n\nRules:\n" + "\n".join(f"- {rule}" for rule in rules)
    )
    return Assignment(task, statement, SOLUTION_CLASS, name.replace("/", "__"))


def _operator(task: Task, settings: Settings) -> Assignment:
    name, dtype, _ = task.key
    op, folder = find_operator(name), folder_name(name)
    examples = "".join(f"\n    {call}" for call in _example_calls(task, settings))
    own_work = (
        f"- Do not call {name} itself, under any of its names. "
        "A kernel that hands its work to that operator is a foul.\n"
    )
    statement = f"""\
Write a fast, correct {_device(settings)} kernel for the PyTorch operator {name}, for {dtype}.

Schema: {schema(op).text}
Define: def {signature(op)}
Some calls, where T(shape, dtype) is a tensor:{examples}

Rules:
{"" if settings.allow_delegation else own_work}\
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
