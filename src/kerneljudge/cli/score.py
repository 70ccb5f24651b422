"""kerneljudge score"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.report.scores import disagreement_table, scores_table
from kerneljudge.study import stored_scores
from kerneljudge.study.policies import Policy


def score(
    *,
    options: Annotated[stored_scores.Options, Parameter(name="*")] = stored_scores.Options(),  # noqa: B008
    policy: Policy | None = None,
    json: bool = False,
) -> Exit:
    """Score a stored run, and show where the policies disagree.

    Parameters
    ----------
    policy
        Print this policy alone.
    json
        Write the scores, and every task's, to standard output as JSON.
    """
    runs = stored_scores.score(options)
    out = console(stderr=json)
    for run in runs:
        out.print(f"Run {run.run}: {run.candidate}")
        out.print(scores_table(run.scores, [policy] if policy else list(Policy)))
        if policy is None:
            out.print("", disagreement_table(run.tasks), "")
    if json:
        print_json(runs[0] if len(runs) == 1 else {"runs": runs})
    return Exit.OK
