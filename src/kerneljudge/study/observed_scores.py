"""Scores of observations: a setup's answers stand for the tasks of a run."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from kerneljudge.core.records import TaskKey, TaskRecord, Verdict
from kerneljudge.errors import InputError
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import Series, Study
from kerneljudge.study.means import ScoreOptions, Weight, Weights
from kerneljudge.study.scores import Scores, TaskScore, score_run, score_tasks, unjudged
from kerneljudge.study.table import TESTS
from kerneljudge.timing.ratio import Speedup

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
    tasks = list(_tasks(study.samples(setup, kernels)))
    scope = [task.key for task in tasks]
    weights = None if options.weight is Weight.EQUAL else _weights(study, kernels, options.weight)
    return score_run(tasks, scope, options, weights), score_tasks(tasks, scope, options)


def _tasks(samples: pd.DataFrame) -> Iterator[TaskRecord]:
    samples = samples.fillna({**dict.fromkeys(TESTS, 0), "domain": "", "judged": ""})
    row: Any
    for row in samples.assign(sample=samples.groupby("kernel").cumcount()).itertuples():
        key = TaskKey(row.kernel, "", row.sample)
        if row.status == Status.OWED:
            yield unjudged(key)
            continue
        yield TaskRecord(
            name=key.name,
            dtype=key.dtype,
            verdict=_VERDICTS[row.status],
            sample=key.sample,
            passed=int(row.tests_passed) if row.tests_total else 0,
            total=int(row.tests_total),
            refused=int(row.tests_refused),
            unjudged=int(row.tests_unjudged),
            domain=row.domain,
            labels=row.judged.split(),
            speedup=None if pd.isna(row.speedup) else _exactly(row.speedup),
        )


def _exactly(speedup: float) -> Speedup:
    """Wrap a bare speedup for the policies, which read only its value."""
    return Speedup(speedup, speedup, speedup, "cannot tell")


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
