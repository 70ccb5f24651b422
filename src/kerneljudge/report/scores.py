"""Scores as tables."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kerneljudge.report.tables import Table
from kerneljudge.report.units import percent, speedup
from kerneljudge.study.means import Weight
from kerneljudge.study.policies import Policy, TaskScore
from kerneljudge.study.scores import Scores

_HEADER = ("policy", "correct", "speed [95%]", "also")


def scores_table(
    scores: Scores, policies: Sequence[Policy] = tuple(Policy), title: str = ""
) -> Table:
    rows = [(policy, *_cells(scores, policy)) for policy in scores.policies if policy in policies]
    return Table(_HEADER, rows, title, [_coverage(scores)])


def policy_tables(
    setups: Mapping[str, Scores], policies: Sequence[Policy], over: str = ""
) -> list[Table]:
    """A table for each policy, with a row for each setup. `over` ends each title."""
    tables = []
    for policy in policies:
        rows = [
            (
                name,
                f"{scores.coverage.supplied} of {scores.coverage.scope}",
                *_cells(scores, policy),
            )
            for name, scores in setups.items()
            if policy in scores.policies
        ]
        if rows:
            tables.append(Table(("setup", "results", *_HEADER[1:]), rows, f"{policy}{over}"))
    return tables


def disagreement_table(tasks: Sequence[TaskScore]) -> Table:
    """How many tasks the policies treat differently, for each reason."""
    reasons = Counter(task.disagreement for task in tasks if task.disagreement)
    if not reasons:
        return Table((), (), notes=["The policies agree on every task."])
    rows = [(f"{count:,}", reason) for reason, count in reasons.most_common()]
    return Table(("tasks", "why the policies differ"), rows)


def _cells(scores: Scores, policy: Policy) -> tuple[str, str, str]:
    """A policy's two numbers, and its further figures."""
    strict, backend, kernel = scores.strict, scores.backendbench, scores.kernelbench
    if policy is Policy.STRICT:
        also = [f"{strict.passed}/{strict.total} tasks", f"penalty {strict.penalty:g}x"]
    elif policy is Policy.BACKENDBENCH:
        also = _shares("", {"all-pass": backend.all_pass}) + _shares("perf@", backend.perf_at_p)
    elif policy is Policy.KERNELBENCH:
        also = _shares("fast_", kernel.fast_p) + _shares("pass@", kernel.pass_at_k)
    else:
        sol = scores.sol and scores.sol.score
        also = [] if sol is None else [f"SOL score {sol:.3f}"]
    score = scores.policies[policy]
    return percent(score.correctness), speedup(score.speed), ", ".join(also)


def _shares(prefix: str, shares: dict[str, float | None]) -> list[str]:
    return [f"{prefix}{key} {percent(share)}" for key, share in shares.items() if share is not None]


def _coverage(scores: Scores) -> str:
    coverage = scores.coverage
    sentence = f"Coverage: {coverage.supplied} of {coverage.scope} tasks in scope were supplied."
    if coverage.unjudged:
        sentence += f" {coverage.unjudged} more were never judged: their run did not finish."
    if coverage.untested:
        sentence += f" {coverage.untested} could not be tested, and so neither passed nor failed."
    if untimed := coverage.untimed - coverage.disturbed:
        sentence += f" {untimed} passed without being timed."
    if coverage.disturbed:
        sentence += f" {coverage.disturbed} passed on a machine too busy for their speed to count."
    for mark, count in sorted(coverage.marks.items()):
        sentence += f" {count} {'was' if count == 1 else 'were'} {mark}."
    if scores.weight is not Weight.EQUAL:
        sentence += f" Weighted by {scores.weight}."
    return sentence
