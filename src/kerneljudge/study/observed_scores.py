"""Scores of observations: a setup's answers stand for the tasks of a run."""

import math
from collections.abc import Sequence
from typing import Any

from kerneljudge.core.records import TaskKey, TaskRecord, Verdict
from kerneljudge.errors import InputError
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import Series, Study
from kerneljudge.study.means import Weight, Weights
from kerneljudge.study.policies import TaskScore
from kerneljudge.study.scores import ScoreOptions, Scores, score_tasks, unjudged
from kerneljudge.study.table import TESTS

_VERDICTS = {
    Status.SOLVED: Verdict.PASS,
    Status.FAILED: Verdict.WRONG,
    Status.UNTESTED: Verdict.UNTESTED,
    Status.MISSING: Verdict.MISSING,
}


def score_setup(
    study: Study, setup: Series, kernels: Sequence[str], options: ScoreOptions
) -> tuple[Scores, list[TaskScore]]:
    """Score a setup, with each slot as a sample. A kernel without a result is missing."""
    blanks = {**dict.fromkeys(TESTS, 0), "domain": "", "judged": ""}
    samples = study.samples(setup, kernels).fillna(blanks)
    samples["sample"] = samples.groupby("kernel").cumcount()
    speedups = [None if math.isnan(one) else one for one in samples["speedup"]]
    weights = {} if options.weight is Weight.EQUAL else _weights(study, kernels, options.weight)
    return score_tasks(list(map(_task, samples.itertuples())), options, weights, speedups)


def _task(row: Any) -> TaskRecord:
    if row.status == Status.OWED:
        return unjudged(TaskKey(row.kernel, "", row.sample))
    return TaskRecord(
        name=row.kernel,
        dtype="",
        verdict=_VERDICTS[row.status],
        sample=row.sample,
        passed=int(row.tests_passed) if row.tests_total else 0,
        total=int(row.tests_total),
        refused=int(row.tests_refused),
        unjudged=int(row.tests_unjudged),
        domain=row.domain,
        labels=row.judged.split(),
    )


def _weights(study: Study, kernels: Sequence[str], weight: Weight) -> Weights:
    """Each kernel's baseline time, from any answer or from the baseline's own column."""
    if weight is Weight.CALLS:
        raise InputError("--weight calls needs a trace's counts, which observations do not hold.")
    episodes = study.episodes
    times = episodes.groupby("kernel")["baseline_ms"].median().dropna()
    if len(names := set(episodes.loc[episodes["baseline_ms"].notna(), "baseline"])) > 1:
        raise InputError("--weight time needs one baseline. Name it with --baseline.")
    if column := study.series.get(next(iter(names), "")):
        times = times.combine_first(study.cells(column)["candidate_ms"].dropna())
    if unknown := [kernel for kernel in kernels if kernel not in times.index]:
        raise InputError(
            f"--weight time: {len(unknown)} of {len(kernels)} kernels have no baseline time, such "
            f"as {unknown[0]}. Narrow the scope with --kernels or --tag-file."
        )
    return {(kernel, ""): times[kernel] for kernel in kernels}
