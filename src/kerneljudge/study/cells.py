"""From observations to episodes, and from episodes to one cell for each series and kernel.

A series is a canon column, or a setup under one condition: it is named `setup@condition` only
when the setup has several. Likewise a kernel is named `kernel:dtype` only when it has several.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.observations import Status
from kerneljudge.study.table import SETUP_FIELDS, TOKENS, place
from kerneljudge.study.tags import Names, read_tag
from kerneljudge.study.tokens import CARDS, DEFAULT_CARD, Card, cost

PENDING = "pending"  # the status of a kernel that a series has no row for
GRADED = (Status.SOLVED.value, Status.FAILED.value)
_EPISODE = ["series", "kernel", "slot"]
_TIMES = ["baseline_ms", "candidate_ms"]
_SITE = ["machine", "preset"]
_PRECEDENCE = {Status.SOLVED.value: 2, Status.OWED.value: 1, Status.FAILED.value: 0}


@dataclass(frozen=True)
class Series:
    name: str
    setup: str
    experiment: str = ""
    condition: str = "default"
    model: str = ""
    language: str = ""
    packet: str = ""
    harness: str = ""
    canon: bool = False


class Study:
    """Observations reduced by the rules that every table and figure shares."""

    def __init__(self, table: pd.DataFrame, card: Card = CARDS[DEFAULT_CARD]) -> None:
        rows = name_series(table[table["row_kind"] != "scaling"])
        self.series = describe(rows)
        self._forms: dict[str, list[str]] = {}
        names = rows[["stem", "kernel"]].drop_duplicates().sort_values("kernel")
        for stem, kernel in names.itertuples(index=False):
            self._forms.setdefault(stem, []).append(kernel)
        #: A row a series, kernel and slot: status, times, speedup and tokens.
        self.episodes = _episodes(rows, card)
        spent = rows[["series", *TOKENS, "tokens_total"]]
        spent = spent[(spent.iloc[:, 1:] > 0).any(axis=1)]
        #: The series with tokens that are known, but not in the parts that the card prices.
        self.unpriced = set(spent.loc[cost(spent, card).isna(), "series"])
        self._by_series = self.episodes.groupby("series").indices
        self._cells: dict[str, pd.DataFrame] = {}

    def find(self, name: str) -> Series:
        if found := Names(self.series).find(name):
            return self.series[found]
        if forms := [series.name for series in self.series.values() if series.setup == name]:
            raise InputError(f"{name} has several conditions. Name one: {', '.join(forms)}.")
        raise InputError(
            f"No setup or canon column is named '{name}'.{suggestion(name, self.series)}"
        )

    def runs(self, series: Series) -> pd.DataFrame:
        return self.episodes.iloc[self._by_series[series.name]]

    def cells(self, series: Series) -> pd.DataFrame:
        """By kernel: medians over slots, with `n` slots, `solved` of them, and their `range`."""
        if series.name not in self._cells:
            self._cells[series.name] = _cells(self.runs(series))
        return self._cells[series.name]

    def kernels(self, tag: Path | None, series: Iterable[Series]) -> list[str]:
        """The tag's kernels, or else all that were served to any of the series."""
        if tag is None:
            served = {kernel for one in series for kernel in self.runs(one)["kernel"].unique()}
            return sorted(served, key=_in_counting_order)
        known = [*self._forms, *(form for forms in self._forms.values() for form in forms)]
        forms = (form for name in read_tag(tag, known) for form in self._forms.get(name, [name]))
        return list(dict.fromkeys(forms))

    def baselines(self, series: Iterable[Series]) -> dict[str, str]:
        """The named baselines that the series were timed against, each with a series that was."""
        users: dict[str, str] = {}
        for one in series:
            runs = self.runs(one)
            for name in runs.loc[runs["speedup"].notna(), "baseline"].unique():
                users.setdefault(name, one.name)
        users.pop("", None)
        return users

    def baseline(self, series: Iterable[Series]) -> str:
        """The name of their one baseline; blank if unnamed."""
        users = self.baselines(series)
        if len(users) > 1:
            mix = ", ".join(f"{name} ({user})" for name, user in sorted(users.items()))
            raise InputError(f"The speedups have a mix of baselines: {mix}. Select one.")
        return next(iter(users), "")

    def check_slots(self, series: Iterable[Series]) -> None:
        """More slots are more chances to solve a kernel. A canon column's sweeps are not."""
        counts = {int(self.cells(one)["n"].max()): one.name for one in series if not one.canon}
        if len(counts) > 1:
            listed = ", ".join(f"{name} has {count}" for count, name in sorted(counts.items()))
            raise InputError(f"Setups with unequal slot counts are not compared: {listed}.")


def over(cells: pd.DataFrame, kernels: Iterable[str]) -> pd.DataFrame:
    """The cells of exactly these kernels; one without a row is pending."""
    blanks = {"status": PENDING, "n": 0, "solved": 0, "machine": "", "preset": ""}
    return cells.reindex(pd.Index(list(kernels), dtype=object)).fillna(blanks)


def check_same_site(names: tuple[str, str], first: pd.DataFrame, second: pd.DataFrame) -> None:
    """Refuse cells that pair times from different machines or presets. Blank is unknown."""
    for field in _SITE:
        ours, theirs = first[field].align(second[field], join="inner")
        differing = ours.index[(ours != theirs) & (ours != "") & (theirs != "")]
        if len(differing):
            kernel = differing[0]
            raise InputError(
                f"{names[0]} and {names[1]} come from different {field}s "
                f"({ours[kernel]} and {theirs[kernel]}, for {kernel}), so they are not a pair."
            )


def name_series(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `series`, and qualify `kernel`, keeping its plain name as `stem`."""
    return rows.assign(
        series=_qualified(rows, "setup", "condition", "@"),
        stem=rows["kernel"],
        kernel=_qualified(rows, "kernel", "dtype", ":"),
    )


def describe(rows: pd.DataFrame) -> dict[str, Series]:
    names = ["series", "setup", "experiment", "condition", *SETUP_FIELDS]
    forms = rows[names].assign(canon=rows["row_kind"] == "canon")
    forms = forms.drop_duplicates(["series", "canon", "experiment"])
    forms = forms.sort_values(["series", "experiment"]).drop_duplicates(["series", "canon"])
    if not (both := forms[forms.duplicated("series")]).empty:
        raise InputError(f"{both['series'].iloc[0]} names both a setup and a canon column.")
    return {row[0]: Series(*row) for row in forms.itertuples(index=False, name=None)}


def _in_counting_order(name: str) -> tuple[str, str]:
    """2_relu before 10_matmul."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name), name


def _qualified(rows: pd.DataFrame, name: str, by: str, joint: str) -> "pd.Series[str]":
    forms = rows.loc[rows[by] != "", [name, by]].drop_duplicates()
    several = rows[name].isin(forms.loc[forms.duplicated(name), name]) & (rows[by] != "")
    if not several.any():
        return rows[name]
    return rows[name].mask(several, rows.loc[several, name] + joint + rows.loc[several, by])


def _episodes(rows: pd.DataFrame, card: Card) -> pd.DataFrame:
    spent = (rows["row_kind"] == "episode").to_numpy()
    kept = [*_EPISODE, "attempt", "status", "baseline", *_TIMES, *_SITE, "origin", "row"]
    episodes = rows[kept].assign(
        id=rows.groupby(_EPISODE).ngroup(),
        # The last passing attempt wins, or else the last attempt.
        standing=(rows["status"] == Status.SOLVED).astype(int) + ~spent,
    )
    tokens = cost(rows[spent], card).groupby(episodes.loc[spent, "id"]).max()
    episodes = episodes.sort_values(["id", "standing", "attempt"]).drop_duplicates(
        "id", keep="last"
    )
    episodes["tokens"] = episodes["id"].map(tokens).astype(float)
    episodes.loc[episodes["standing"] == 0, "status"] = Status.FAILED.value  # never submitted
    episodes.loc[episodes["standing"] < 2, "candidate_ms"] = float("nan")
    episodes["speedup"] = episodes["baseline_ms"] / episodes["candidate_ms"]
    return episodes.drop(columns=["id", "standing"]).reset_index(drop=True)


def _cells(runs: pd.DataFrame) -> pd.DataFrame:
    precedence = runs["status"].map(_PRECEDENCE)
    timed = runs[runs["candidate_ms"].notna()]
    kernels = runs.assign(precedence=precedence, solved=precedence == 2).groupby("kernel")
    cells = kernels[[*_TIMES, "speedup", "tokens"]].median()
    cells["status"] = kernels["precedence"].max().map({v: k for k, v in _PRECEDENCE.items()})
    cells["n"], cells["solved"] = kernels.size(), kernels["solved"].sum()
    times = kernels["candidate_ms"]
    cells["range"] = (times.max() - times.min()) / cells["candidate_ms"]
    for field in _SITE:
        sites = timed[timed[field] != ""].drop_duplicates(["kernel", field])
        if not (mixed := sites[sites.duplicated("kernel")]).empty:
            row = mixed.iloc[0]
            raise InputError(
                f"{place(row)}: the runs of {row['series']} on {row['kernel']} come from "
                f"different {field}s."
            )
        cells[field] = sites.set_index("kernel")[field].reindex(cells.index, fill_value="")
    return cells
