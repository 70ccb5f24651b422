"""Rows of the observations table, as a run stores them. Fields are named as its columns.

These types are the stored format: a new field needs a default, and any other change a migration.
Blank text and None mean not known; neither is ever zero.
"""

import statistics
from collections.abc import Iterable
from enum import StrEnum
from sqlite3 import Connection

import msgspec
from msgspec.structs import replace

from kerneljudge.core.records import DISTURBED, EMULATED, INTERPRETED, TaskRecord, Verdict
from kerneljudge.stats.scaling import ScalingMode
from kerneljudge.store.causes import cause_of
from kerneljudge.store.runs import to_json

REFERENCE_SETUP = "reference"  # a scaling curve of the kernel's own reference
_NOTE_LENGTH = 200
# Two rows that agree on these are the same observation.
NATURAL_KEY = (
    "row_kind",
    "setup",
    "condition",
    "kernel",
    "dtype",
    "slot",
    "attempt",
    "scaling_mode",
    "scaling_ranks",
)


class Status(StrEnum):
    SOLVED = "solved"
    FAILED = "failed"
    UNTESTED = "untested"  # judged, but it could neither pass nor fail
    OWED = "owed"  # started and not graded, which includes a fault of the judge
    MISSING = "missing"  # in the scope of a finished run, which has no result for it


_HARNESS_STATUS = {True: "solved", False: "failed", None: ""}


class _Row(msgspec.Struct, frozen=True, kw_only=True, tag_field="row_kind"):
    setup: str  # see setup_name
    kernel: str
    experiment: str = ""
    model: str = ""
    language: str = ""
    packet: str = ""
    harness: str = ""
    condition: str = ""  # blank means the packet, or else "default"
    slot: int = 0
    machine: str = ""  # blank means the run's machine
    preset: str = ""
    dtype: str = ""


class Answer(_Row, frozen=True, kw_only=True, tag="answer"):
    """One submission. Store every attempt: readers pick the last that passed."""

    status: Status
    attempt: int = 1
    baseline: str = ""
    baseline_ms: float | None = None
    candidate_ms: float | None = None
    graded_at: str | None = None
    source: str = ""  # digest of its Source, by which a regrade finds it
    baseline_machine: str = ""  # only where that is not `machine`
    tests_passed: int | None = None
    tests_total: int | None = None  # with the next two
    tests_refused: int | None = None
    tests_unjudged: int | None = None
    domain: str = ""  # the inputs that the status is about
    note: str = ""  # why it failed, or what qualifies its pass
    cause: str = ""  # of its failure, as an audit counts it
    harness_status: str = ""  # solved or failed, by the harness that made its run folder
    judged: str = ""  # its `marks`


class Episode(_Row, frozen=True, kw_only=True, tag="episode"):
    """The tokens that one model spent on one kernel, over all its attempts."""

    tokens_fresh_input: int | None = None
    tokens_cached_input: int | None = None
    tokens_output: int | None = None


class Canon(_Row, frozen=True, kw_only=True, tag="canon"):
    """A compiler's or framework's time; `setup` names the column and `slot` the sweep."""

    status: Status
    candidate_ms: float | None = None


class Scaling(_Row, frozen=True, kw_only=True, tag="scaling"):
    """One point of a curve. A rank count that could not be measured has no ranked time."""

    scaling_ranks: int
    scaling_ranked_ns: float | None = None
    scaling_single_rank_ns: float | None = None
    scaling_mode: ScalingMode = "strong"
    scaling_work_ratio: float | None = None
    scaling_efficiency: float | None = None


Observation = Answer | Episode | Canon | Scaling


def setup_name(experiment: str, model: str, language: str, packet: str = "") -> str:
    return "-".join(part for part in (experiment, model, language, packet) if part)


def graded(answer: Answer, task: TaskRecord, *, passed: bool) -> Answer:
    """The answer with a task's grade. `passed` is the caller's, who may hold a second grade."""
    seconds = [case.baseline_seconds for case in task.timings if not case.overhead]
    baseline_ms = candidate_ms = None
    sound = task.speedup if passed and DISTURBED not in task.labels else None
    if sound and seconds and min(seconds) > 0:
        baseline_ms = 1e3 * statistics.geometric_mean(seconds)
        candidate_ms = baseline_ms / sound.value  # so that their ratio is the paired one
    tests_passed = 0 if task.verdict is Verdict.FOUL else task.passed
    unsolved = Status.UNTESTED if task.verdict is Verdict.UNTESTED else Status.FAILED
    return replace(
        answer,
        status=Status.SOLVED if passed else unsolved,
        baseline=task.baseline if baseline_ms else "",
        baseline_ms=baseline_ms,
        candidate_ms=candidate_ms,
        graded_at=task.graded_at,
        tests_passed=tests_passed if task.total else None,
        tests_total=task.total or None,
        tests_refused=task.refused or None,
        tests_unjudged=task.unjudged or None,
        domain=task.domain,
        cause="" if passed else cause_of(task) or "",
        harness_status=_HARNESS_STATUS[task.harness_passed],
        judged=" ".join(marks(task.labels)),
        note=brief(", ".join(task.labels) if passed else f"{task.verdict}. {task.reason or ''}"),
    )


def marks(labels: Iterable[str]) -> list[str]:
    """Those labels which say that a kernel was judged on another device or at other sizes."""
    return sorted({INTERPRETED, EMULATED, "resized"}.intersection(labels))


def brief(text: str) -> str:
    """A note as one short line."""
    line = " ".join(text[: 10 * _NOTE_LENGTH].split())
    line = "".join(filter(str.isprintable, line))
    return line if len(line) <= _NOTE_LENGTH else line[: _NOTE_LENGTH - 3] + "..."


def save_observations(store: Connection, run: int, rows: Iterable[Observation]) -> None:
    """Store the rows in one transaction; each replaces the run's row of the same natural key."""
    with store:
        store.executemany(
            "INSERT OR REPLACE INTO observations VALUES (?, ?, ?)",
            ((run, _key(row), to_json(row)) for row in rows),
        )


def load_observations(store: Connection, run: int) -> list[Observation]:
    decode = msgspec.json.Decoder(Observation).decode
    rows = store.execute("SELECT record FROM observations WHERE run = ? ORDER BY key", (run,))
    return [decode(record) for (record,) in rows]


def _key(row: Observation) -> str:
    columns = msgspec.to_builtins(row)
    return to_json([columns.get(name) for name in NATURAL_KEY])
