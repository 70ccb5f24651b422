"""A whole run: store the plan, grade each task, and store each record as it comes."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from kerneljudge.judge.executors import execute
from kerneljudge.judge.plan import Plan
from kerneljudge.judge.server import Server
from kerneljudge.store.plans import start_plan
from kerneljudge.store.provenance import gather
from kerneljudge.store.records import Run, Task, TaskRecord
from kerneljudge.store.runs import finish_run, load_run, load_tasks, save_task
from kerneljudge.study.scores import ScoreOptions, Scores, score_run

OnRecord = Callable[[TaskRecord], object]


@dataclass(frozen=True)
class Result:
    run: Run
    tasks: list[TaskRecord]
    scores: Scores
    warnings: list[str]


def start(store: Connection, plan: Plan, **more_settings: Any) -> int:
    path = Path(plan.candidate)
    folder = path if path.is_dir() else path.parent
    settings = {"candidate": plan.candidate, **asdict(plan.settings), **more_settings}
    return start_plan(store, settings, gather(folder), plan.tasks)


def owed(store: Connection, run: int, tasks: Sequence[Task]) -> list[Task]:
    """The tasks without a verdict, or whose only record is a fault of the judge."""
    done = {task.key for task in load_tasks(store, run) if not task.judge_failed}
    return [task for task in tasks if task.key not in done]


def complete(store: Connection, run: int, plan: Plan, server: Server, seen: OnRecord) -> Result:
    for record in execute(owed(store, run, plan.tasks), plan.settings, server):
        save_task(store, run, record)
        seen(record)
    finish_run(store, run)
    stored, tasks = load_run(store, run), load_tasks(store, run)
    scores = score_run(tasks, stored.scope, ScoreOptions(plan.settings.penalty))
    return Result(stored, tasks, scores, plan.warnings)
