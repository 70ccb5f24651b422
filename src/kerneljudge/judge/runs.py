"""A whole run: store the plan, grade each task, and store each record as it comes."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from kerneljudge.core.records import Run, Task, TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.formats.kernelbench.memory import parse_size
from kerneljudge.judge.cluster import connected, execute_on
from kerneljudge.judge.executors import execute
from kerneljudge.judge.plan import Plan, make_plan
from kerneljudge.process.server import Server
from kerneljudge.store.plans import start_plan
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, load_run, load_tasks, save_task
from kerneljudge.study.scores import ScoreOptions, Scores, score_run

OnRecord = Callable[[TaskRecord], object]
Executor = Callable[[Sequence[Task], Settings], Generator[TaskRecord, None, None]]


@dataclass(frozen=True)
class Result:
    run: Run
    tasks: list[TaskRecord]
    scores: Scores
    warnings: list[str]


def plan_run(candidate: str, settings: Settings) -> Plan:
    """The plan, given the settings that concern only the workers which will carry it out."""
    planning = settings
    if settings.max_memory is not None and settings.problems is None:
        parse_size(settings.max_memory)
        planning = replace(planning, max_memory=None)
    if settings.cluster and settings.device.startswith("cuda"):  # this machine need have no GPU
        planning = replace(planning, device="cpu")
    plan = make_plan(candidate, planning)
    theirs = replace(plan.settings, max_memory=settings.max_memory, device=settings.device)
    return replace(plan, settings=theirs)


def start(store: Connection, plan: Plan, **more_settings: Any) -> int:
    path = Path(plan.candidate)
    folder = path if path.is_dir() else path.parent
    settings = {"candidate": plan.candidate, **asdict(plan.settings), **more_settings}
    return start_plan(store, settings, gather(folder), plan.tasks)


def owed(store: Connection, run: int, tasks: Sequence[Task]) -> list[Task]:
    """The tasks without a verdict, or whose only record is a fault of the judge."""
    done = {task.key for task in load_tasks(store, run) if not task.judge_failed}
    return [task for task in tasks if task.key not in done]


@contextmanager
def executor(settings: Settings, server: Server | None, store: Path) -> Iterator[Executor]:
    """A cluster is reached on entry, so that a wrong address stores no run."""
    if settings.cluster is None:
        assert server is not None
        yield partial(execute, server=server)
    else:
        with connected(settings.cluster) as client:
            yield partial(execute_on, client, hidden=[store])


def complete(
    store: Connection, run: int, plan: Plan, grader: Server | Executor, seen: OnRecord
) -> Result:
    grade_all = partial(execute, server=grader) if isinstance(grader, Server) else grader
    if tasks := owed(store, run, plan.tasks):
        with closing(grade_all(tasks, plan.settings)) as graded:  # which stops its judges
            for record in graded:
                save_task(store, run, record)
                seen(record)
    if tasks or not load_run(store, run).finished_at:
        finish_run(store, run)
    stored, records = load_run(store, run), load_tasks(store, run)
    scores = score_run(records, stored.scope, ScoreOptions(plan.settings.penalty))
    return Result(stored, records, scores, plan.warnings)
