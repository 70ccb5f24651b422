"""`check`: search for an input on which a kernel is wrong."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from kerneljudge.core.assumptions import parse_assumptions
from kerneljudge.core.settings import Settings
from kerneljudge.deadline import within
from kerneljudge.errors import InputError
from kerneljudge.numerics.arguments import Scratch
from kerneljudge.numerics.formats import Precision
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.gpu import DEFAULT_TARGET, TARGETS
from kerneljudge.search.cases import SLACK
from kerneljudge.testing import session
from kerneljudge.testing.problem import JUDGING, Example, ExampleProblem, arguments_of
from kerneljudge.testing.report import Report


def check(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any] | Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: Precision = "full",
    slack: float | None = None,
    assume: str | Iterable[str] = (),
    scratch: Scratch = (),
    thorough: bool = False,
    seed: int | None = None,
    seconds: float | None = None,
    fail_fast: bool = False,
    target: str = DEFAULT_TARGET,
) -> Report:
    """Judge `candidate` on these arguments, and on others that `reference` takes.

    It varies values, special values, integers and masks, scalars, layouts and sizes, but for what
    `assume` names. Gradients are judged where an argument requires them. It also looks for
    accesses out of bounds, and for races. `seed` replays a search. `seconds` bounds the whole call;
    if the core of its cases is not done by then, the verdict is `untested`. `fail_fast` stops at
    the first failure, and does not shrink it. `target` is the GPU that a kernel is compiled
    for when a CPU stands in. The rest is as in `assert_conforms`, with a default slack of 8.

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
    example = Example(candidate, reference, arguments_of(args, kwargs), scratch)
    problem = ExampleProblem(example, settings, Emulator(target=target))
    with JUDGING, within(math.inf if seconds is None else seconds):
        report, _ = problem.judged(fail_fast)
    session.record(candidate, report)
    return report
