"""Timed cases against the machine's limits, as a table."""

from collections.abc import Sequence

from kerneljudge.core.records import TaskRecord
from kerneljudge.report.tables import Table
from kerneljudge.report.units import significant


def roofline_table(tasks: Sequence[TaskRecord]) -> Table:
    """A row for each timed case."""
    several_types = len({task.dtype for task in tasks}) > 1
    rows = []
    for task in tasks:
        for timing in task.timings:
            if (roofline := timing.roofline) is None:
                continue
            arithmetic = significant(roofline.operations_per_second / 1e9)
            rows.append(
                {
                    "roofline": f"{task.title} {task.dtype}" if several_types else task.title,
                    "shape": timing.call,
                    "GB/s": significant(roofline.bytes_per_second / 1e9),
                    "GFLOP/s": arithmetic if roofline.operations else "-",
                    "bound": roofline.bound or "-",
                    "of limit": "-" if roofline.share is None else share_text(roofline.share),
                }
            )
    return Table.of(rows)


def share_text(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"
