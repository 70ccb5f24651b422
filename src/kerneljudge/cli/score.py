"""kerneljudge score"""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.tables import AS_TEXT, PrintingFlags
from kerneljudge.report.document.audit import audit_tables
from kerneljudge.report.scores import disagreement_table, policy_tables, scores_table
from kerneljudge.report.tables import Table
from kerneljudge.study import stored_scores
from kerneljudge.study.policies import Policy


def score(
    *,
    options: Annotated[stored_scores.Options, Parameter(name="*")] = stored_scores.Options(),  # noqa: B008
    policy: Policy | None = None,
    printing: PrintingFlags = AS_TEXT,
) -> None:
    """Score a stored run or observations, and show where the policies disagree.

    Parameters
    ----------
    policy
        Print this policy alone.
    """
    runs = stored_scores.score(options)
    tables = _setup_tables if options.observations else _run_tables
    printing.show(tables(runs, policy), runs[0] if len(runs) == 1 else {"runs": runs})


def _run_tables(runs: list[stored_scores.ScoredRun], policy: Policy | None) -> Iterator[Table]:
    for run in runs:
        over = "" if run.baseline in (None, "aten") else f", against {run.baseline}"
        title = f"Run {run.run}: {run.candidate}{over}"
        yield scores_table(run.scores, [policy] if policy else list(Policy), title)
        if policy is None:
            yield disagreement_table(run.tasks)
        yield from audit_tables(run.audit)


def _setup_tables(runs: list[stored_scores.ScoredRun], policy: Policy | None) -> Iterator[Table]:
    for baseline, same in groupby(runs, lambda run: run.baseline):
        setups = {run.candidate: run.scores for run in same}
        over = f", against {baseline}" if baseline else ""
        yield from policy_tables(setups, [policy] if policy else list(Policy), over)
    if cautions := dict.fromkeys(caution for run in runs for caution in run.cautions):
        yield Table((), (), notes=[f"Caution: {caution}" for caution in cautions])
