"""A study's episodes in the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from kerneljudge.report import units
from kerneljudge.report.run_failures import printable
from kerneljudge.report.tables import Cell, Table
from kerneljudge.study.names import in_counting_order

if TYPE_CHECKING:  # solve can reach PyTorch, which reports must not need
    from kerneljudge.solve.summary import EpisodeSummary, Summary

_STYLES = {
    "solved": "green",
    "failed": "bold red",
    "untested": "yellow",
    "owed": "yellow",
    "pending": "yellow",
}
_REASONS_SHOWN = 10


def progress_line(episode: EpisodeSummary, over: int, total: int) -> str:
    verdicts = ", ".join(verdict or "not graded" for verdict in episode.verdicts)
    line = f"[{over}/{total}] {_title(episode)}: {episode.status}"
    return printable(f"{line} ({verdicts})" if verdicts else line)


def solve_display(summary: Summary, store: Path, out: Path) -> RenderableType:
    groups: dict[str, list[EpisodeSummary]] = {}
    for episode in summary.episodes:
        groups.setdefault(f"{episode.setup}, {episode.condition}", []).append(episode)
    return Group(
        *(_table(name, own) for name, own in groups.items()),
        Text(),
        *(Text(printable(line), overflow="fold") for line in _closing(summary, store, out)),
    )


def _title(episode: EpisodeSummary) -> str:
    return f"{episode.setup} {episode.condition} {episode.kernel} slot {episode.slot}"


def _table(name: str, episodes: list[EpisodeSummary]) -> Table:
    header = ["kernel", "slot", "status", "attempts", "speedup [95%]"]
    rows: list[list[Cell]] = []
    for one in sorted(episodes, key=lambda one: (in_counting_order(one.kernel), one.slot)):
        status = Text(one.status, _STYLES[one.status])
        speedup = units.speedup(one.speedup) if one.speedup else ""
        tokens = ["" if count is None else f"{count:,}" for count in vars(one.tokens).values()]
        rows.append([one.kernel, str(one.slot), status, str(one.attempts), speedup, *tokens])
    return Table([*header, "fresh in", "cached in", "out"], rows, f"\n{name}")


def _closing(summary: Summary, store: Path, out: Path) -> Iterator[str]:
    episodes = summary.episodes
    failed = [one for one in episodes if one.status in ("failed", "untested")]
    yield from (f"{_title(one)}: {one.reason}" for one in failed[:_REASONS_SHOWN])
    if blank := sum(None in one.tokens_by_reply for one in episodes):
        yield f"warning: episodes whose tokens are blank, for lack of a usage report: {blank}."
    yield from (f"Stopped: {reason.rstrip('.')}." for reason in summary.stopped.values())
    counts = Counter[str](one.status for one in episodes)
    tally = ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])
    tokens = f"{'about ' if blank else ''}{summary.tokens_spent:,} tokens"
    yield f"Experiment {summary.experiment} (run {summary.run}): {tally}; {tokens}. In {store}."
    if any(one.folder for one in episodes):
        yield f"Kernels and transcripts are in {out}."
    if summary.finished_earlier:
        yield (
            f"Finished earlier, and not asked again: {summary.finished_earlier}. "
            "For new episodes, add slots or name another experiment."
        )
    if counts["owed"] or counts["pending"]:
        yield "Run the command again to fill what is owed or pending."
