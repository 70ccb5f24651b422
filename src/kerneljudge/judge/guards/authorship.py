"""A solution in a language must do its work in that language. Any other gets the same facts."""

from kerneljudge.core.case import Case
from kerneljudge.core.records import Failure, Verdict
from kerneljudge.judge.trial import Trial
from kerneljudge.process.child import OUTPUT_KEPT, Ended
from kerneljudge.roofline.counting import count_work
from kerneljudge.torchapi import REJECTED
from kerneljudge.worker import messages as m

_CODE = {"triton": "Triton kernel", "cuda": "CUDA kernel", "c": "C function"}


def check_authorship(trial: Trial, case: Case) -> None:
    language = trial.problem.kernel.language
    found = trial.worker.ask_about(case, m.Attribute, m.Authored)
    if not found.paths:
        if language:
            raise Ended(Verdict.UNTESTED, "the judge could not follow which code did its work")
        return
    own = [path for path in found.paths if path.language and language in (None, path.language)]
    others = [path for path in found.paths if path not in own and path.operators]
    code = _CODE.get(language or "", "kernel")
    if not own:
        path = (others or found.paths)[0]
        _object(trial, path, "no own kernel", f"no {code} of its own computes its result")
    elif others:
        _object(trial, others[0], "falls back", f"on some inputs no {code} of its own is used")
    elif found.operations is not None:
        _note_share(trial, case, found.operations)


def _object(trial: Trial, path: m.Path, label: str, why: str) -> None:
    if path.operators:
        why += f": the work is done by {', '.join(path.operators)[:OUTPUT_KEPT]}"
    call, sent = path.call[:OUTPUT_KEPT], trial.worker.sent
    if trial.problem.kernel.language is None:
        trial.problem.remark(label, f"{why[0].upper()}{why[1:]}, as on {call}.")
        return
    known = path.number is not None and 0 <= path.number < len(sent)
    trial.tally.fail(Verdict.FOUL, Failure(sent[path.number or 0] if known else "probe", call, why))


def _note_share(trial: Trial, case: Case, operations: int) -> None:
    if not operations:
        trial.arithmetic_share = 0.0
        return
    try:
        due = sum(count_work(trial.problem.reference, case.arguments).operations.values())
    except REJECTED:
        return
    if due:
        share = trial.arithmetic_share = max(0.0, min(1.0, operations / due))
        trial.problem.remark(None, f"PyTorch still does {share:.1%} of the reference's arithmetic.")
