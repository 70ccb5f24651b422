"""`kerneljudge export`."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from kerneljudge.cli.output import Exit
from kerneljudge.config import DEFAULT_STORE, read_text
from kerneljudge.errors import InputError
from kerneljudge.outputs import write_text
from kerneljudge.report.run_failures import printable
from kerneljudge.store.database import open_store
from kerneljudge.store.plans import load_plan
from kerneljudge.store.runs import load_run, load_tasks


def export(folder: Path, /, *, run: int | None = None, store: Path = DEFAULT_STORE) -> Exit:
    """Write a run's results as FlashInfer-Bench or SOL-ExecBench traces.

    Parameters
    ----------
    folder
        The data set's folder. Traces are added to the files under its traces/.
    run
        The run's number. Default: the latest.
    store
        The SQLite file that keeps every run.
    """
    from kerneljudge.formats.flashinfer.traces import left_out, trace_file, traces

    with open_store(store) as opened:
        stored = load_run(opened, run)
        tasks = {task.key: task for task in load_plan(opened, stored.id)}
        records = load_tasks(opened, stored.id)
    lines: dict[Path, list[str]] = defaultdict(list)
    reasons = []
    for record in records:
        task = tasks[record.key]
        if why := left_out(task, record):
            reasons.append(f"{record.name} has no trace: {why}.")
        else:
            lines[folder / trace_file(task)] += map(json.dumps, traces(task, record, stored))
    if not lines:
        raise InputError(f"Run {stored.id} has nothing to write. {' '.join(reasons[:1])}".strip())
    for reason in reasons:
        print(printable(reason), file=sys.stderr)
    for file, new in lines.items():
        _add_lines(file, new, store)
        print(printable(f"{file}: {len(new)} traces"))
    return Exit.OK


def _add_lines(file: Path, new: list[str], store: Path) -> None:
    """Append the lines that the file lacks, so that exporting a run twice adds nothing."""
    earlier = [line for line in read_text(file).split("\n") if line] if file.exists() else []
    known = set(earlier)
    added = [line for line in new if line not in known]
    write_text(file, "".join(f"{line}\n" for line in (*earlier, *added)), [store])
