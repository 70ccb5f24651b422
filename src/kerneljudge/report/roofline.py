"""Timed cases against the machine's limits, as a table."""

from collections.abc import Sequence

from kerneljudge.core.records import TaskRecord
from kerneljudge.report.tables import Table
from kerneljudge.report.units import significant


def roofline_table(tasks: Sequence[TaskRecord], every_shape: bool = False) -> Table:
    """A row for the case that takes the most of each task's time, or for every case."""
    several_types = len({task.dtype for task in tasks}) > 1
    rows = []
    for task in tasks:
        name = f"{task.name} #{task.sample}" if task.sample else task.name
        name += f" {task.dtype}" if several_types else ""
        for timing in task.timings if every_shape else filter(None, [task.heaviest_timing]):
            if roofline := timing.roofline:
                rows.append(
                    (
                        name,
                        timing.call,
                        significant(roofline.bytes_per_second / 1e9),
                        significant(roofline.operations_per_second / 1e9)
                        if roofline.operations
                        else "-",
                        roofline.bound or "-",
                        "-" if roofline.share is None else share_text(roofline.share),
                    )
                )
    return Table(("roofline", "shape", "GB/s", "GFLOP/s", "bound", "of limit"), rows)


def share_text(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"
