"""Scores of observations: a setup's answers stand for the tasks of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from kerneljudge.core.records import CaseTiming, TaskKey, TaskRecord, Verdict
from kerneljudge.errors import InputError
from kerneljudge.store.observations import Status
from kerneljudge.study.cells import Series, Study
from kerneljudge.study.means import ScoreOptions, Weight
from kerneljudge.study.scores import Scores, TaskScore, score_run, score_tasks, unjudged
from kerneljudge.timing.paired import Side
from kerneljudge.timing.ratio import Speedup


def score_setup(
    study: Study, setup: Series, kernels: Sequence[str], options: ScoreOptions
) -> tuple[Scores, list[TaskScore]]:
    """Each slot is a sample of its kernel, and a kernel without a result is missing."""
    tasks = list(_tasks(study.samples(setup, kernels)))
    scope = [task.key for task in tasks]
    weights = None if options.weight is Weight.EQUAL else _weights(study, kernels, options.weight)
    return score_run(tasks, scope, options, weights), score_tasks(tasks, scope, options)


def _tasks(samples: pd.DataFrame) -> Iterator[TaskRecord]:
    row: Any
    for row in samples.assign(sample=samples.groupby("kernel").cumcount()).itertuples():
        key = TaskKey(row.kernel, "", row.sample)
        if row.status == Status.OWED:
            yield unjudged(key)
            continue
        verdict = {Status.SOLVED: Verdict.PASS, Status.FAILED: Verdict.WRONG}.get(row.status)
        counted = not (pd.isna(row.tests_passed) or pd.isna(row.tests_total))
        yield TaskRecord(
            name=key.name,
            dtype=key.dtype,
            verdict=verdict or Verdict.MISSING,
            sample=key.sample,
            passed=int(row.tests_passed) if counted else 0,
            total=int(row.tests_total) if counted else 0,
            speedup=None if pd.isna(row.speedup) else _exactly(row.speedup),
        )


def _exactly(speedup: float) -> Speedup:
    """The policies read only the value. Observations hold no interval, and none is shown."""
    return Speedup(speedup, speedup, speedup, "cannot tell")


def _weights(study: Study, kernels: Sequence[str], weight: Weight) -> list[TaskRecord]:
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
    side = Side(0.0, 1, [])
    case = CaseTiming("", side, side, 0.0, 0.0, _exactly(1.0))
    return [
        TaskRecord(
            kernel, "", Verdict.PASS, timings=[replace(case, baseline_seconds=times[kernel] / 1e3)]
        )
        for kernel in kernels
    ]
