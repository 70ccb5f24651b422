"""The judge's side of the guards that need no clock. They run once a kernel has been right."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import islice

from kerneljudge.core.case import Case
from kerneljudge.core.records import Failure, Verdict
from kerneljudge.inputs.fresh import seed_of_draws, timed_case, unseen_draws, values_seed
from kerneljudge.judge.guards.authorship import check_authorship
from kerneljudge.judge.runner import Answer
from kerneljudge.judge.tally import is_right
from kerneljudge.judge.trial import Trial
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.process.child import OUTPUT_KEPT, Ended
from kerneljudge.torchapi import REJECTED
from kerneljudge.worker import messages as m

_SHARE_WORTH_NOTING, _NAMES_SHOWN = 0.05, 4
_NOTES_KEPT = 8
_FLAG = "--allow-delegation permits that"


def check(trial: Trial) -> None:
    """For a kernel that has passed its cases."""
    case, contract = trial.tally.subjects.probed, trial.problem.contract
    if case is None or not trial.passing:
        return
    with trial.blaming(case):
        probe(trial, case)
        if trial.passing:
            check_delegation(trial)
        if trial.passing and contract.profiled:
            trial.steps = profile(trial, case)
            if contract.replaces_work:
                check_own_work(trial, case, trial.steps)
            check_authorship(trial, case)


def probe(trial: Trial, case: Case) -> None:
    """Many calls on one set of buffers. The worker watches them, and two are checked here."""
    assert trial.settings.seed is not None
    seed, draw = values_seed(trial.settings.seed, case), unseen_draws()
    request = partial(m.Probe, seed=seed_of_draws(seed, draw))
    probed = trial.worker.ask_about(case, request, m.Probed)
    changed, last = trial.worker.answer(), trial.worker.answer()
    if (given := trial.truths.expect(case)) is None:
        return
    if isinstance(changed, Answer) and changed.outcome.result is not None:
        values = timed_case(case, seed, draw)
        again = case.also("with new values in the same tensors")
        _check_changed(trial, again.with_arguments(values.arguments), given, changed)
    if trial.passing:
        trial.tally.verify(case.also(f"after {probed.calls} more calls"), given, last)


def check_delegation(trial: Trial) -> None:
    """Also the last word with a worker: a forged reply would leave the real one in its way."""
    sent, audited = trial.worker.sent, trial.worker.ask(m.Audit(), m.Audited)
    trial.emulated = audited.emulated and trial.settings.device == "cpu"
    for note in audited.notes[:_NOTES_KEPT]:
        trial.problem.remark(None, note[:OUTPUT_KEPT])
    trial.tally.coverage.edges = [edge[:OUTPUT_KEPT] for edge in audited.edges[:_NOTES_KEPT]]
    for found in audited.found:
        what = f"{found.operator} at {found.where}"
        if found.blocks:
            trial.problem.remark(
                "own operator on blocks", f"It calls {what}, on parts of the work."
            )
        elif trial.settings.allow_delegation:
            trial.problem.remark("delegates", f"It hands its work to {what}.")
        else:
            known = found.number is not None and 0 <= found.number < len(sent)
            case = sent[found.number or 0] if known else "probe"
            why = f"it calls the operator that it should implement: {what} ({_FLAG})"
            trial.tally.fail(Verdict.FOUL, Failure(case, found.call, why))
            return


def profile(trial: Trial, case: Case) -> list[m.Step]:
    return trial.worker.ask_about(case, m.Profile, m.Profiled).steps


def check_own_work(trial: Trial, case: Case, steps: list[m.Step]) -> None:
    """A solution that runs every operator of its problem, on the same sizes, replaces none."""
    try:
        profiled = trial.clean.ask_about(case, m.Profile, m.Profiled)
    except Ended as ended:
        trial.problem.remark(None, f"Not compared with the reference's operators: {ended.reason}.")
        return
    reference = profiled.steps
    if not reference:
        return
    if _work(reference) - _work(steps) and not _replays_in_graph(trial, case, profiled):
        return
    names = _names(reference)
    if not trial.settings.allow_delegation:
        why = f"it merely replays the reference: it runs all of its operators, {names} ({_FLAG})"
        lines = trial.worker.ask_about(case, m.Locate, m.Located).lines
        heaviest = sorted(reference, key=lambda step: -step.share)
        found = (f"{s.family} at {lines[s.family]}" for s in heaviest if s.family in lines)
        raise Ended(Verdict.FOUL, "; ".join([why, *islice(found, 1)]))
    trial.problem.remark("delegates", f"It runs all the operators of the reference: {names}.")


def _replays_in_graph(trial: Trial, case: Case, reference: m.Profiled) -> bool:
    """A CUDA graph of the reference calls no operator, but launches all the same functions."""
    if not reference.launched:
        return False
    own = trial.worker.ask_about(case, m.Profile, m.Profiled)
    return own.graph and Counter(reference.launched) <= Counter(own.launched)


def pytorch_share(trial: Trial) -> float | None:
    """How much of a call's time PyTorch's own arithmetic takes. A large part is noted."""
    if (steps := trial.steps) is None or not trial.passing or trial.emulation:
        return None
    share = min(1.0, sum(step.share for step in steps if 0 < step.share < math.inf))
    if share >= _SHARE_WORTH_NOTING:
        trial.problem.remark(
            None, f"{share:.0%} of its time is in PyTorch's operators: {_names(steps)}."
        )
    return share


def _check_changed(trial: Trial, changed: Case, given: Expectation, answer: Answer) -> None:
    try:
        expected = trial.problem.expect(changed)
    except REJECTED:
        return
    if expected is None or is_right(expected, answer):
        return
    if given.check(replace(given.reference, result=answer.outcome.result)) is None:
        why = "given new values in the same tensors, it replayed its result for the earlier ones"
        raise Ended(Verdict.FOUL, why)
    # If it is wrong in other tensors too, the new values may just have left its domain.
    if is_right(expected, next(trial.worker.call([changed]))):
        trial.tally.verify(changed, expected, answer)


def _work(steps: list[m.Step]) -> Counter[tuple[object, ...]]:
    return Counter((step.family, *sorted(map(math.prod, step.shapes))) for step in steps)


def _names(steps: list[m.Step]) -> str:
    names = list(dict.fromkeys(step.family for step in sorted(steps, key=lambda s: -s.share)))
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
