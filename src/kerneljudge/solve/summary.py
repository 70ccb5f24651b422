"""Where a study stands. These types are the JSON of `solve`."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from kerneljudge.core.records import Verdict
from kerneljudge.solve.episode_plan import PlannedEpisode
from kerneljudge.store.episodes import EpisodeRecord, Tokens
from kerneljudge.timing.ratio import Speedup

State = Literal["solved", "failed", "untested", "owed", "pending"]


class Stop(StrEnum):
    """Why episodes were left unfinished."""

    LIMIT = "limit"
    REFUSED = "refused"
    SERVER = "server"
    JUDGE = "judge"


@dataclass(frozen=True)
class Counts:
    fresh_input: int | None = None
    cached_input: int | None = None
    output: int | None = None


@dataclass(frozen=True)
class EpisodeSummary:
    kernel: str
    solved: bool
    attempts: int
    tokens: Counts
    status: State
    setup: str
    condition: str
    slot: int
    verdicts: list[str | None]  # of each attempt; None while it is not graded
    answer: int | None  # the attempt that counts
    speedup: Speedup | None
    reason: str | None
    folder: Path | None
    tokens_by_reply: list[Tokens | None]


@dataclass(frozen=True)
class Summary:
    run: int
    experiment: str
    episodes: list[EpisodeSummary]
    finished_earlier: int
    tokens_spent: int  # by the whole experiment; estimated where the server reported nothing
    stopped: dict[Stop, str]


def summarise(plan: PlannedEpisode, folder: Path) -> EpisodeSummary:
    episode = plan.episode
    status, answer = _state(episode), episode.answer if episode.done else None
    grades = [attempt.final or attempt.seen for attempt in episode.attempts]
    unsolved = status in ("failed", "untested")
    why = grades[-1].record.reason if unsolved and grades[-1] else episode.reason
    if status == "failed" and episode.attempts[-1].final:
        why = f"it failed on the held-out seed: {why}"
    return EpisodeSummary(
        solved=status == "solved",
        attempts=len(episode.attempts),
        tokens=Counts(**vars(episode.tokens)) if episode.tokens else Counts(),
        status=status,
        verdicts=[graded.record.verdict if graded else None for graded in grades],
        answer=episode.attempts.index(answer) + 1 if answer else None,
        speedup=answer.final.record.speedup if answer and answer.final else None,
        reason=why,
        folder=folder if episode.attempts else None,
        tokens_by_reply=[reply.tokens for reply in episode.replies],
        **episode.key._asdict(),
    )


def _state(episode: EpisodeRecord) -> State:
    if not episode.done:
        return "owed" if episode.replies or episode.reason else "pending"
    if episode.answer:
        return "solved"
    last = episode.attempts[-1].final or episode.attempts[-1].seen
    return "untested" if last and last.record.verdict is Verdict.UNTESTED else "failed"
