"""Saving an episode: to the store, as observations, and as a kernel folder with its transcript."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from sqlite3 import Connection
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from kerneljudge.core.records import Source, Task
from kerneljudge.errors import InputError
from kerneljudge.solve.episode_plan import PlannedEpisode
from kerneljudge.solve.experiments import Experiment
from kerneljudge.solve.study import Study
from kerneljudge.store import observations
from kerneljudge.store.episodes import Attempt, save_episode, save_submission
from kerneljudge.store.observations import Answer, Episode, Observation, Status
from kerneljudge.store.runs import to_json

TRANSCRIPT = "transcript.jsonl"


@dataclass(frozen=True)
class Saver:
    store: Connection
    experiment: Experiment
    study: Study
    out: Path

    def save(self, plan: PlannedEpisode) -> None:
        """The store first: it holds what was paid for, and the files can be written again."""
        tasks = list(map(plan.submission, plan.episode.attempts))
        sources = [task.kernel.source if task.kernel else None for task in tasks]
        # Only what was graded and counts, or a regrade would settle an unfinished episode.
        digests = [_digest(task) if plan.episode.done else "" for task in tasks]
        for task in compress(tasks, digests):
            save_submission(self.store, self.experiment.run, task)
        save_episode(self.store, self.experiment.run, plan.episode, self._rows(plan, digests))
        if plan.episode.attempts:
            self._write_files(plan, sources)

    def folder(self, plan: PlannedEpisode) -> Path:
        """A kernel folder, which `kerneljudge run` reads."""
        key = plan.episode.key
        return self.out / _plain(key.setup) / _plain(key.condition) / f"slot{key.slot}"

    def _write_files(self, plan: PlannedEpisode, sources: list[Source | None]) -> None:
        root, assignment = self.folder(plan), plan.assignment
        files = {
            root / assignment.file_name(number): source.files[source.entry]
            for number, source in enumerate(sources, 1)
            if source
        }
        lines = "".join(f"{to_json(turn)}\n" for turn in _transcript(plan))
        try:
            (root / assignment.folder).mkdir(parents=True, exist_ok=True)
            # Left by a store that is gone, these would pass for this episode's later attempts.
            for stale in set((root / assignment.folder).glob("*_implementation_v*.py")) - {*files}:
                stale.unlink()
            for path, text in (files | {root / assignment.folder / TRANSCRIPT: lines}).items():
                path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}.") from None

    def _rows(self, plan: PlannedEpisode, digests: list[str]) -> Iterator[Observation]:
        episode, setup = plan.episode, plan.setup
        shared: dict[str, Any] = episode.key._asdict() | {
            "experiment": self.experiment.name,
            "model": setup.model.name,
            "language": setup.language.name,
            "packet": setup.packet.name,
            "harness": self.study.harness,
            "dtype": plan.assignment.task.key.dtype,
        }
        owed = Answer(status=Status.OWED, **shared)
        for number, (attempt, digest) in enumerate(zip(episode.attempts, digests, strict=True), 1):
            numbered = replace(owed, attempt=number, source=digest)
            # Readers would take an unfinished episode's grades for its outcome.
            yield _answer(numbered, attempt) if episode.done else numbered
        if not episode.attempts:
            yield owed
        parts = vars(episode.tokens) if episode.tokens else {}
        yield Episode(**shared, **{f"tokens_{name}": count for name, count in parts.items()})


def _digest(task: Task) -> str:
    kernel = task.kernel
    return kernel.source.digest if kernel and kernel.source and not kernel.fault else ""


def _answer(owed: Answer, attempt: Attempt) -> Answer:
    graded = attempt.final or attempt.seen
    assert graded is not None
    passed = bool(attempt.final and attempt.final.passed)
    return observations.graded(owed, graded.record, passed=passed)


def _transcript(plan: PlannedEpisode) -> Iterator[dict[str, Any]]:
    first, *rest = plan.messages()
    yield first
    for number, attempt in enumerate(plan.episode.attempts, 1):
        reply = attempt.reply
        facts = {"attempt": number, "tokens": reply.tokens, "truncated": reply.truncated}
        yield {"role": "assistant", "content": reply.text, **facts}
        if attempt.seen:
            sent = number < len(plan.episode.attempts)
            said = rest[2 * number - 1] if sent else {"role": "judge", "content": attempt.feedback}
            yield {**said, "verdict": attempt.seen.record.verdict, "seed": attempt.seen.seed}
        if final := attempt.final:
            grade = {"verdict": final.record.verdict, "seed": final.seed}
            yield {"role": "final", "content": final.record.reason, **grade}


def _plain(name: str) -> str:
    """One folder's name, whatever a model is called, and another for each name."""
    quoted = quote(name, safe="+")
    return f"%2E{quoted[1:]}" if quoted.startswith(".") else quoted
