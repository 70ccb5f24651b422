"""A whole run: store the plan, grade each task, and store each record as it comes."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from kerneljudge.core.devices import device_facts
from kerneljudge.core.problem import Plan
from kerneljudge.core.records import WITHHELD, Run, Task, TaskRecord
from kerneljudge.core.settings import Settings
from kerneljudge.judge.executors.choice import Executor, ThisMachine
from kerneljudge.judge.executors.cluster import connected
from kerneljudge.judge.plan import plan_apart
from kerneljudge.judge.runs.resume import SUPERSEDES, changed_verdicts
from kerneljudge.process.server import Server
from kerneljudge.store.database import open_store
from kerneljudge.store.plans import load_plan, start_plan
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import finish_run, load_run, load_tasks, save_task, to_json
from kerneljudge.study.scores import ScoreOptions, Scores, score_run

OnRecord = Callable[[TaskRecord], object]


@dataclass(frozen=True)
class Result:
    run: Run
    tasks: list[TaskRecord]
    scores: Scores
    warnings: list[str]


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    run: int | None = None  # the stored run that it completes
    facts: dict[str, Any] = field(default_factory=dict)  # stored with a new run's settings


def new_plan(candidate: str, settings: Settings) -> Prepared:
    plan, depends_on = plan_apart(candidate, settings)
    return Prepared(plan, facts={"depends_on": depends_on})


def resumed_plan(
    path: Path, earlier: Run, candidate: str | None, settings: Settings, seed: int | None
) -> Prepared:
    """What is left of a stored run; or a new plan, if `candidate` is no longer what it judged."""
    with open_store(path) as store:
        tasks = load_plan(store, earlier.id)
    if candidate and (earlier.finished_at or Path(candidate).exists()):
        now = new_plan(candidate, settings)
        same_world = all(earlier.settings.get(k, fact) == fact for k, fact in now.facts.items())
        same_count = len(now.plan.tasks) == len(tasks)
        if not (same_world and same_count and all(map(_asks_the_same, now.plan.tasks, tasks))):
            fresh = replace(now.plan.settings, seed=seed).resolved()
            facts = now.facts | {SUPERSEDES: earlier.id}
            return Prepared(replace(now.plan, settings=fresh), facts=facts)
    return Prepared(Plan(earlier.settings["candidate"], settings, tasks), earlier.id)


def _asks_the_same(now: Task, stored: Task) -> bool:
    # A refusal may follow the memory that happens to be free.
    refused = now.spec.get("refusal") or stored.spec.get("refusal")
    same_spec = refused or json.loads(to_json(now.spec)) == json.loads(to_json(stored.spec))
    return bool(same_spec) and replace(now, spec={}) == replace(stored, spec={})


def start(store: Connection, plan: Plan, **more_settings: Any) -> int:
    path = Path(plan.candidate)
    folder = path if path.is_dir() else path.parent
    settings = {"candidate": plan.candidate, **asdict(plan.settings), **more_settings}
    facts = {} if plan.settings.cluster else device_facts(plan.settings.device)
    return start_plan(store, settings, gather(folder, **facts), plan.tasks)


def pending(store: Connection, run: int, tasks: Sequence[Task]) -> list[Task]:
    """The tasks without a verdict, or with a fault of the judge or a withheld timing."""
    stored = load_tasks(store, run)
    done = {task.key for task in stored if not task.judge_failed and WITHHELD not in task.labels}
    return [task for task in tasks if task.key not in done]


@contextmanager
def executor(settings: Settings, server: Server | None, store: Path) -> Iterator[Executor]:
    """A cluster is reached on entry, so that a wrong address stores no run."""
    if settings.cluster is None:
        assert server is not None
        yield ThisMachine(server)
    else:
        with connected(settings.cluster, [store]) as cluster:
            yield cluster


def complete(store: Connection, run: int, plan: Plan, grader: Executor, seen: OnRecord) -> Result:
    if tasks := pending(store, run, plan.tasks):
        with closing(grader.grade_all(tasks, plan.settings)) as graded:  # which stops its judges
            for record in graded:
                save_task(store, run, record)
                seen(record)
    if tasks or not load_run(store, run).finished_at:
        finish_run(store, run)
    stored, records = load_run(store, run), load_tasks(store, run)
    scores = score_run(records, stored.scope, ScoreOptions(plan.settings.penalty))
    earlier = stored.settings.get("regrade_of")
    warnings = plan.warnings if earlier is None else changed_verdicts(store, earlier, records)
    return Result(stored, records, scores, warnings)
