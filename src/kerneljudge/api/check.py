"""`check`: search for an input on which a kernel is wrong."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from kerneljudge.api import session
from kerneljudge.api.example import JUDGING, Example, ExampleProblem, arguments_of
from kerneljudge.api.report import Report, report_of
from kerneljudge.core.assumptions import Assume, parse_assumptions, predicates_in
from kerneljudge.core.records import TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.deadline import within
from kerneljudge.errors import InputError
from kerneljudge.inputs.search import SLACK
from kerneljudge.judge.suggestions import declaring, with_suggestion
from kerneljudge.numerics.arguments import Scratch
from kerneljudge.numerics.declarations import Declaration
from kerneljudge.numerics.formats import Precision
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.gpu import DEFAULT_TARGET, TARGETS


def check(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: Precision = "full",
    slack: float | None = None,
    assume: Assume = (),
    scratch: Scratch = (),
    thorough: bool = False,
    seed: int | None = None,
    seconds: float | None = None,
    fail_fast: bool = False,
    target: str = DEFAULT_TARGET,
) -> Report:
    """Judge `candidate` on these arguments, and on others that `reference` takes.

    It varies values, special values, integers and masks, scalars, layouts and sizes, but for what
    `assume` leaves out, by words or by predicates over the arguments. Gradients are judged where
    an argument requires them. It also looks for accesses out of bounds, and for races.

    `seed` replays a search. `seconds` bounds the whole call; if the core of its cases is not done
    by then, the verdict is `untested`. `fail_fast` stops at the first failure, and does not shrink
    it. `target` is the GPU that a kernel is compiled for when a CPU stands in. The rest is as in
    `assert_conforms`, with a default slack of 8.

    Nothing is raised for a wrong kernel: use the report's `require()`.
    """
    if seconds is not None and not seconds >= 0:
        raise InputError(f"seconds must be 0 or more, not {seconds!r}")
    if target not in TARGETS:
        raise InputError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
    settings = Settings(
        precision=precision,
        slack=SLACK if slack is None else slack,
        assume=parse_assumptions(assume),
        thorough=thorough,
        seed=session.choose_seed(seed),
        timeout=Settings.timeout if seconds is None else seconds,
    )
    predicates = predicates_in(assume)
    example = Example(candidate, reference, arguments_of(args, kwargs), scratch, predicates)
    settled: set[bytes] = set()
    emulator = Emulator(target=target)  # a trial that skips the example needs what it showed

    def rejudge(declared: Declaration) -> TaskRecord:
        again = ExampleProblem(example, declaring(settings, declared), emulator)
        # A copy, since a pass under one trial's precision says nothing of another's.
        return again.judged(fail_fast=True, settled=set(settled)).record

    problem = ExampleProblem(example, settings, emulator)
    unwarned = warnings.catch_warnings(action="ignore")  # each odd case would warn anew
    with JUDGING, unwarned, within(math.inf if seconds is None else seconds):
        judged = problem.judged(fail_fast, advises=not fail_fast, settled=settled)
        record = judged.record if fail_fast else with_suggestion(judged.record, problem, rejudge)
    if record.suggestion and predicates:
        assumed = [*record.suggestion.get("assume", ()), *predicates]
        record = replace(record, suggestion=record.suggestion | {"assume": assumed})
    report = report_of(record, judged.cases, settings.seed)
    session.record(candidate, report)
    return report
