"""A run's timed cases as points under their roofs."""

from collections.abc import Sequence

import pandas as pd

from kerneljudge.core.records import TaskRecord, Verdict


def roofline_points(tasks: Sequence[TaskRecord]) -> pd.DataFrame:
    """A row for each case that has a limit. Rates are a second."""
    rows = []
    for task in (task for task in tasks if task.verdict is Verdict.PASS):
        for timing in task.timings:
            roofline = timing.roofline
            if roofline is None or roofline.memory_seconds is None:
                continue
            operations, compute = sum(roofline.operations.values()), roofline.compute_seconds
            rows.append(
                {
                    "kernel": task.title,
                    "dtype": task.dtype,
                    "shape": timing.call,
                    "baseline_ms": 1e3 * timing.baseline_seconds,
                    "candidate_ms": 1e3 * timing.candidate_seconds,
                    "bytes": roofline.bytes,
                    "operations": operations,
                    "intensity": operations / roofline.bytes,
                    "operations_per_second": roofline.operations_per_second,
                    "bandwidth": roofline.bytes / roofline.memory_seconds,
                    "peak": operations / compute if compute else None,
                    "bound": roofline.bound,
                    "share": roofline.share,
                    "solved": 1,
                    "n": max(1, len(timing.processes)),
                }
            )
    return pd.DataFrame(rows)
