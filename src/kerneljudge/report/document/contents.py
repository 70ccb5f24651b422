"""What a report says about a run, whatever its format."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from kerneljudge.core.records import Failure, Run, Source, TaskRecord, Verdict
from kerneljudge.core.sources import shown_code
from kerneljudge.privacy import masked
from kerneljudge.report.document.audit import audit_tables
from kerneljudge.report.run_failures import replay_command
from kerneljudge.report.tables import Table
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import load_run, load_source, load_tasks
from kerneljudge.study.audit import audit
from kerneljudge.study.policies import TaskScore
from kerneljudge.study.scores import (
    ScoreOptions,
    Scores,
    score_tasks,
    tasks_in_scope,
    with_unjudged,
)
from kerneljudge.study.stored_scores import run_penalty

_LAST = {Verdict.UNTESTED: 1, Verdict.MISSING: 2, Verdict.PASS: 3}  # after those that failed


@dataclass(frozen=True)
class Contents:
    run: Run
    store: Path
    scores: Scores
    tasks: list[tuple[TaskRecord, TaskScore]]  # those that did not pass first
    sources: dict[str, Source]  # by digest

    @property
    def title(self) -> str:
        return f"kerneljudge run {self.run.id}: {self.run.settings.get('candidate', '')}"

    @property
    def verdicts(self) -> dict[Verdict, int]:
        counts = Counter(task.verdict for task, _ in self.tasks)
        return {verdict: counts[verdict] for verdict in Verdict if counts[verdict]}

    @property
    def audit(self) -> list[Table]:
        return audit_tables(audit(task for task, _ in self.tasks))

    @property
    def cautions(self) -> list[str]:
        found = []
        if self.run.finished_at is None:
            found.append(
                "This run did not finish. The tasks that it never judged count as missing."
            )
        if faults := sum(task.judge_failed for task, _ in self.tasks):
            found.append(
                f"Tasks left untested by a fault of the judge, not of the kernel: {faults}."
            )
        return found

    @property
    def facts(self) -> dict[str, str]:
        """What a reader needs to repeat the run."""
        origin = self.run.provenance
        facts = {"started": self.run.started_at, **self.run.settings, **origin.machine}
        facts |= origin.versions
        if origin.git:
            facts["commit"] = origin.git.commit or "none"
            if origin.git.dirty:
                facts["commit"] += " (dirty)"
        return {
            name: masked(", ".join(map(str, value)) if isinstance(value, list) else str(value))
            for name, value in facts.items()
            if value not in (None, [], {}, "")
        }

    def replay(self, task: TaskRecord, failure: Failure) -> str:
        return replay_command(self.run.id, task, failure, self.store)


def gather(store: Path, run_id: int | None) -> Contents:
    with open_store(store) as database:
        run = load_run(database, run_id)
        records = with_unjudged(run, load_tasks(database, run.id))
        digests = dict.fromkeys(task.source for task in records if task.source)
        sources = {digest: _shown(load_source(database, digest)) for digest in digests}
    tasks = tasks_in_scope(records, run.scope or [task.key for task in records])
    scores, each = score_tasks(tasks, ScoreOptions(run_penalty(run)), weights={})
    ordered = sorted(zip(tasks, each, strict=True), key=lambda pair: _LAST.get(pair[0].verdict, 0))
    return Contents(run, store, scores, ordered, sources)


def _shown(source: Source) -> Source:
    """Its code, and only the names of its other files."""
    code = shown_code(source.files, source.entry)
    others = [name for name in (*source.files, *source.binaries) if name not in code]
    return Source(source.entry, code, dict.fromkeys(others, b""))
