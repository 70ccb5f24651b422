"""What is said of a built-in runtime: where and why it is wrong."""

from contextlib import suppress
from typing import Any

from kerneljudge.core.case import Case
from kerneljudge.core.records import Kernel, Verdict
from kerneljudge.errors import InputError
from kerneljudge.inputs.calling import COTANGENTS
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.runner import Answer
from kerneljudge.judge.tally import is_right
from kerneljudge.judge.trial import Trial, load_kernel
from kerneljudge.numerics.blame import Witnessed
from kerneljudge.numerics.calls import Call, Outcome, find_operator
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.process.child import Ended
from kerneljudge.torchapi import REJECTED
from kerneljudge.worker.messages import Witness


def diagnose(trial: Trial) -> None:
    """Adds to the message of the first wrong result. It never changes the verdict."""
    problem = trial.problem
    if trial.tally.verdict != Verdict.WRONG or trial.guarded or not problem.runtime.takes_whole:
        return
    failure = trial.tally.failures.examples()[0]
    case = next((case for case in problem.cases() if case.id == failure.case), None)
    if case is None:
        return
    # The backward pass has no graph to look into.
    if problem.contract.operator is None and COTANGENTS not in case.options:
        trial.tally.failures.reword_first(_blamed(trial, case, failure.message))
    if opinion := problem.runtime.second_opinion:
        right = _is_right_in(opinion.candidate, trial, case)
        if right is not None:
            problem.remark(None, opinion.if_right if right else opinion.if_wrong)


def _blamed(trial: Trial, case: Case, message: str) -> str:
    try:
        reply = trial.worker.answer_to(case, Witness)
    except Ended:
        reply = None
    if not isinstance(reply, Answer) or not isinstance(reply.outcome.result, list):
        trial.problem.remark(None, "No operator is named: its inner values could not be had.")
        return message
    for number, call in enumerate(reply.outcome.result, 1):
        if fault := _fault(number, call, trial):
            return f"{fault}. In the result, {message}"
    return f"{message}, though no single operator left its budget"


def _fault(number: int, witnessed: Any, trial: Trial) -> Mismatch | None:
    name, args, kwargs, result = witnessed
    try:
        call = Call(find_operator(name), args, kwargs)
        own = call.outcome()
    except (InputError, *REJECTED):  # a custom operator, or inputs that an earlier one spoilt
        return None
    if isinstance(result, tuple):  # None: the model does not read that one
        pairs = zip(result, own.results, strict=True)
        result = tuple(due if got is None else got for got, due in pairs)
    tolerance = Tolerance(trial.settings.precision, trial.settings.ulp_limits.get(name))
    seen = Witnessed(call, Outcome(result, own.args, own.kwargs))
    return seen.assess(number, tolerance).mismatch


def _is_right_in(candidate: str, trial: Trial, case: Case) -> bool | None:
    """None if it gives no result."""
    settings = trial.settings
    with suppress(Ended), Worker(trial.server, settings.device, settings.timeout) as worker:
        load_kernel(worker, trial.problem, Kernel(candidate))
        reply = next(worker.call([case]))
        if isinstance(reply, Answer) and (expectation := trial.problem.expect(case)):
            return is_right(expectation, reply)
    return None
