"""Episodes of `solve`: every reply, its tokens and its grades.

These types are the stored format: a new field needs a default, and any other change a migration.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from kerneljudge.core.records import Task, TaskRecord, Verdict
from kerneljudge.store.observations import Observation, save_observations
from kerneljudge.store.runs import insert_source, to_json


@dataclass(frozen=True)
class Tokens:
    fresh_input: int
    cached_input: int
    output: int

    @property
    def total(self) -> int:
        return self.fresh_input + self.cached_input + self.output


def sum_tokens(parts: Iterable[Tokens | None]) -> Tokens | None:
    """Add them up; None if any part is unknown, since the rest would understate the cost."""
    listed = list(parts)
    known = [part for part in listed if part]
    if not known or len(known) < len(listed):
        return None
    return Tokens(
        sum(part.fresh_input for part in known),
        sum(part.cached_input for part in known),
        sum(part.output for part in known),
    )


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: Tokens | None  # as the server reported them
    charged: int  # against the limit on tokens: their total, or an estimate without a report
    truncated: bool = False


@dataclass(frozen=True)
class Graded:
    seed: int
    record: TaskRecord

    @property
    def passed(self) -> bool:
        return self.record.verdict == Verdict.PASS


@dataclass
class Attempt:
    reply: Reply
    seen: Graded | None = None  # the grade behind the feedback
    feedback: str | None = None
    final: Graded | None = None  # on a seed of its own, if `seen` passed; never shown


class EpisodeKey(NamedTuple):
    setup: str
    condition: str
    kernel: str
    slot: int


@dataclass
class EpisodeRecord:
    key: EpisodeKey
    prompt: str
    attempts: list[Attempt] = field(default_factory=list)
    wasted: list[Reply] = field(default_factory=list)  # billed, though the server then failed
    done: bool = False
    reason: str | None = None  # why it is owed

    @property
    def replies(self) -> list[Reply]:
        return [attempt.reply for attempt in self.attempts] + self.wasted

    @property
    def tokens(self) -> Tokens | None:
        return sum_tokens(reply.tokens for reply in self.replies)

    @property
    def answer(self) -> Attempt | None:
        """The last attempt that passed its final grade, never the fastest."""
        return next((a for a in reversed(self.attempts) if a.final and a.final.passed), None)


def save_episode(
    store: Connection, run: int, episode: EpisodeRecord, rows: Iterable[Observation]
) -> None:
    """The episode and its observations, in one transaction."""
    with store:
        row = (run, to_json(episode.key), to_json(episode))
        store.execute("INSERT OR REPLACE INTO episodes VALUES (?, ?, ?)", row)
        save_observations(store, run, rows)


def save_submission(store: Connection, run: int, task: Task) -> None:
    """Add a distinct kernel to the run's plan, from which it can be judged again."""
    assert task.kernel is not None and task.kernel.source is not None
    with store:
        source = insert_source(store, task.kernel.source)
        problem = task.problem and insert_source(store, task.problem)
        count, known = store.execute(
            "SELECT count(*), total(source = ?) FROM plans "
            "WHERE run = ? AND json_extract(task, '$.key[0]') = ?",
            (source, run, task.key.name),
        ).fetchone()
        if not known:
            key, kernel = task.key._replace(sample=count), replace(task.kernel, source=None)
            bare = to_json(replace(task, key=key, kernel=kernel, problem=None))
            store.execute("INSERT INTO plans VALUES (?, ?, ?, ?)", (run, bare, source, problem))


def load_episodes(store: Connection, run: int) -> dict[EpisodeKey, EpisodeRecord]:
    rows = store.execute("SELECT record FROM episodes WHERE run = ?", (run,))
    episodes = (msgspec.json.decode(record, type=EpisodeRecord) for (record,) in rows)
    return {episode.key: episode for episode in episodes}
