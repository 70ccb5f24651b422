"""From observations to episodes, and from episodes to one cell for each series and kernel.

A series is a canon column, or a setup under one condition: it is named `setup@condition` only
when the setup has several. Likewise a kernel is named `kernel:dtype` only when it has several.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd

from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.observations import Status
from kerneljudge.study.names import Names, in_counting_order
from kerneljudge.study.table import REMARKS, SETUP_FIELDS, TOKENS, place
from kerneljudge.study.tags import read_tag
from kerneljudge.study.tokens import CARDS, DEFAULT_CARD, Card, cost

PENDING = "pending"  # the status of a kernel that a series has no row for
GRADED = (Status.SOLVED.value, Status.FAILED.value)
_EPISODE = ["series", "kernel", "slot"]
_TIMES = ["baseline_ms", "candidate_ms"]
_SITE = ["machine", "preset"]
# A kernel has the last of these that any of its slots has.
_PRECEDENCE = [one.value for one in (Status.FAILED, Status.UNTESTED, Status.OWED, Status.SOLVED)]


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
        self._forms = rows[["stem", "kernel"]].drop_duplicates().sort_values("kernel")
        absent = (rows["status"] == Status.MISSING).to_numpy()
        #: The slots that a finished run had in scope, and has no result for.
        self.missing = rows.loc[absent, _EPISODE]
        rows = rows[~absent] if absent.any() else rows
        #: A row a series, kernel and slot: status, times, speedup and tokens.
        self.episodes = _episodes(rows, card)
        spent = rows.loc[rows["row_kind"] == "episode", ["series", *TOKENS, "tokens_total"]]
        total = spent.iloc[:, 1:].sum(axis=1, min_count=1)
        #: The series with an episode that records 0 tokens.
        self.free = set(spent.loc[total == 0, "series"])
        #: The series with tokens that are known, but not in the parts that the card prices.
        self.unpriced = set(spent.loc[(total > 0) & cost(spent, card).isna(), "series"])
        self._by_series = self.episodes.groupby("series").indices
        self._cells: dict[str, pd.DataFrame] = {}

    def with_baseline(self, name: str, times: "pd.Series[float]") -> "Study":
        """The same answers, against other times: one for each row of `episodes`, or NaN."""
        other = copy.copy(self)
        kept = self.episodes["baseline"] == name
        other.episodes = self.episodes.assign(
            baseline=name,
            baseline_ms=times,
            baseline_machine=self.episodes["baseline_machine"].where(kept, ""),
            speedup=times / self.episodes["candidate_ms"],
        )
        other._cells = {}
        return other

    def find(self, name: str) -> Series:
        if found := Names(self.series).find(name):
            return self.series[found]
        if forms := [series.name for series in self.series.values() if series.setup == name]:
            raise InputError(f"{name} has several conditions. Name one: {', '.join(forms)}.")
        raise InputError(
            f"No setup or canon column is named '{name}'.{suggestion(name, self.series)}"
        )

    def canon_columns(self, names: Iterable[str]) -> list[Series]:
        found = list(dict.fromkeys(map(self.find, names)))
        if setups := [one.name for one in found if not one.canon]:
            raise InputError(f"{setups[0]} is a setup, not a canon column.")
        return found

    def runs(self, series: Series) -> pd.DataFrame:
        return self.episodes.iloc[self._by_series.get(series.name, slice(0))]

    def runs_of(self, series: Iterable[Series], kernels: Iterable[str]) -> pd.DataFrame:
        names = [one.name for one in series]
        episodes = self.episodes
        return episodes[episodes["series"].isin(names) & episodes["kernel"].isin(list(kernels))]

    def samples(self, series: Series, kernels: Sequence[str]) -> pd.DataFrame:
        """A row for each slot of each kernel, with the status `missing` where it has no result."""
        listed = self.missing[self.missing["series"] == series.name]
        rows = pd.concat([self.runs(series), listed.assign(status=Status.MISSING.value)])
        rows = rows[rows["kernel"].isin(kernels)].drop_duplicates(["kernel", "slot"])
        fewest = int(rows.groupby("kernel").size().min()) if len(rows) else 1
        absent = sorted(set(kernels) - set(rows["kernel"].unique()))
        if absent:
            slots = pd.DataFrame(product(absent, range(fewest)), columns=["kernel", "slot"])
            rows = pd.concat([rows, slots.assign(status=Status.MISSING.value)])
        return rows.sort_values(["kernel", "slot"], ignore_index=True)

    def missing_kernels(self, series: Series) -> set[str]:
        """Those that were in its scope, and have no result in any slot."""
        listed = set(self.missing.loc[self.missing["series"] == series.name, "kernel"])
        return listed - set(self.runs(series)["kernel"].unique()) if listed else listed

    def cells(self, series: Series, kernels: Iterable[str] | None = None) -> pd.DataFrame:
        """By kernel: medians over slots, with `n` slots, `solved` of them, and their `range`.

        Given `kernels`, it has exactly those, and one without a row is pending.
        """
        if series.name not in self._cells:
            self._cells[series.name] = _cells(self.runs(series))
        cells = self._cells[series.name]
        if kernels is None:
            return cells
        blanks = {"status": PENDING, "n": 0, "solved": 0, "machine": "", "preset": ""}
        return cells.reindex(pd.Index(list(kernels), dtype=object)).fillna(blanks)

    def kernels(self, tag: Path | None, series: Iterable[Series]) -> list[str]:
        """The tag's kernels, or else all that were in the scope of any of the series."""
        if tag is None:
            names = [one.name for one in series]
            served = {
                kernel
                for rows in (self.episodes, self.missing)
                for kernel in rows.loc[rows["series"].isin(names), "kernel"].unique()
            }
            return sorted(served, key=in_counting_order)
        forms = self._forms.groupby("stem")["kernel"].agg(list).to_dict()
        names = read_tag(tag, [*self._forms["stem"], *self._forms["kernel"]])
        return list(dict.fromkeys(form for name in names for form in forms.get(name, [name])))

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
            raise InputError(
                f"The speedups have a mix of baselines: {mix}. Select setups with one, or extract "
                "the rows of one with --where."
            )
        return next(iter(users), "")

    def baseline_machines(self, series: Iterable[Series]) -> list[str]:
        """Where the baseline was timed, if that is not where the series were."""
        runs = self.episodes[self.episodes["series"].isin([one.name for one in series])]
        return sorted(set(runs.loc[runs["speedup"].notna(), "baseline_machine"].unique()) - {""})

    def baseline_times(
        self, setups: Sequence[Series], kernels: Sequence[str]
    ) -> "pd.Series[float]":
        """By kernel, the median of the baseline times in the setups' answers.

        Where no answer holds one, a canon column of the baseline's name stands in.
        """
        if not setups:
            return pd.Series(np.nan, list(kernels))
        cells = pd.concat([self.cells(one, kernels) for one in setups]).reset_index(names="kernel")
        median = log_medians(cells, ["kernel"], ["baseline_ms"])["baseline_ms"]
        column = self.series.get(self.baseline(setups))
        if column is None or not column.canon or self.baseline_machines(setups):
            return median
        return median.fillna(self.times_of(column, setups, kernels))

    def times_of(
        self, baseline: Series, against: Sequence[Series], kernels: Sequence[str]
    ) -> "pd.Series[float]":
        """By kernel, a series' own times, which must come from the machine of those against it."""
        cells = self.cells(baseline, kernels)
        for one in against:
            check_same_site({baseline.name: cells, one.name: self.cells(one)})
        return cells["candidate_ms"]

    def check_slots(self, series: Iterable[Series]) -> None:
        """Refuse setups with unequal slot counts, since more slots are more chances to pass."""
        setups = [one for one in series if not one.canon and len(self.runs(one))]
        counts = {int(self.cells(one)["n"].max()): one.name for one in setups}
        if len(counts) > 1:
            listed = ", ".join(f"{name} has {count}" for count, name in sorted(counts.items()))
            raise InputError(f"Setups with unequal slot counts are not compared: {listed}.")


def filled(cells: pd.DataFrame, baseline: "pd.Series[float]") -> pd.DataFrame:
    """Give a baseline to the cells that have none of their own."""
    return cells.fillna({"baseline_ms": baseline, "speedup": baseline / cells["candidate_ms"]})


def log_medians(rows: pd.DataFrame, by: list[str], columns: list[str]) -> pd.DataFrame:
    """Each group's medians on the log scale, so that the median of 1/x is the reciprocal of x's."""
    values, groups = rows[columns], [rows[name] for name in by]
    medians = values.apply(np.log).groupby(groups).median().apply(np.exp)
    # Where the median is one of the values, give it back without the rounding of exp(log(x)).
    usual = values.groupby(groups).median()
    return medians.mask(np.isclose(medians, usual, rtol=1e-13, atol=0), usual)


def check_same_site(cells: dict[str, pd.DataFrame]) -> None:
    """Refuse named cells that pair times from different machines or presets. Blank is unknown."""
    for (first, second), field in product(combinations(cells, 2), _SITE):
        ours, theirs = cells[first][field].align(cells[second][field], join="inner")
        differing = ours.index[(ours != theirs) & (ours != "") & (theirs != "")]
        if len(differing):
            kernel = differing[0]
            raise InputError(
                f"{first} and {second} come from different {field}s "
                f"({ours[kernel]} and {theirs[kernel]}, for {kernel}), so they are not a pair."
            )


def sites_by_kernel(rows: pd.DataFrame) -> "dict[str, pd.Series[str]]":
    """Each kernel's machine and preset, where known. Rows that disagree are refused."""
    found = {}
    for field in _SITE:
        sites = rows[rows[field] != ""].drop_duplicates(["kernel", field])
        if not (mixed := sites[sites.duplicated("kernel")]).empty:
            row = mixed.iloc[0]
            raise InputError(
                f"{place(row)}: the runs on {row['kernel']} come from different {field}s."
            )
        found[field] = sites.set_index("kernel")[field]
    return found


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


def _qualified(rows: pd.DataFrame, name: str, by: str, joint: str) -> "pd.Series[str]":
    forms = rows.loc[rows[by] != "", [name, by]].drop_duplicates()
    several = rows[name].isin(forms.loc[forms.duplicated(name), name]) & (rows[by] != "")
    if not several.any():
        return rows[name]
    return rows[name].mask(several, rows.loc[several, name] + joint + rows.loc[several, by])


def _episodes(rows: pd.DataFrame, card: Card) -> pd.DataFrame:
    spent = (rows["row_kind"] == "episode").to_numpy()
    kept = [*_EPISODE, "attempt", "status", "baseline", "baseline_machine", *_TIMES, *_SITE]
    kept += [*REMARKS, "origin", "row"]
    episodes = rows[kept].assign(
        id=rows.groupby(_EPISODE).ngroup(),
        submitted=~spent,
        passed=rows["status"] == Status.SOLVED,
    )
    tokens = cost(rows[spent], card).groupby(episodes.loc[spent, "id"]).max()
    # The last passing attempt wins, or else the last attempt.
    episodes = episodes.sort_values(["id", "submitted", "passed", "attempt"])
    episodes = episodes.drop_duplicates("id", keep="last")
    episodes["tokens"] = episodes["id"].map(tokens).astype(float)
    episodes.loc[~episodes["submitted"], "status"] = Status.FAILED.value
    episodes.loc[~(episodes["submitted"] & episodes["passed"]), "candidate_ms"] = float("nan")
    episodes["speedup"] = episodes["baseline_ms"] / episodes["candidate_ms"]
    return episodes.drop(columns=["id", "submitted", "passed"]).reset_index(drop=True)


def _cells(runs: pd.DataFrame) -> pd.DataFrame:
    precedence = runs["status"].map(_PRECEDENCE.index)
    timed = runs[runs["candidate_ms"].notna()]
    runs = runs.assign(precedence=precedence, solved=runs["status"] == Status.SOLVED)
    kernels, cells = runs.groupby("kernel"), log_medians(runs, ["kernel"], [*_TIMES, "speedup"])
    # Medians of the two times need not have the median ratio, and every caller must find that one.
    implied = cells["speedup"] * cells["candidate_ms"]
    apart = (implied / cells["baseline_ms"] - 1).abs() > 1e-12
    cells["baseline_ms"] = cells["baseline_ms"].mask(apart, implied)
    cells["tokens"] = kernels["tokens"].median()
    cells["status"] = kernels["precedence"].max().map(dict(enumerate(_PRECEDENCE)))
    cells["n"], cells["solved"] = kernels.size(), kernels["solved"].sum()
    times = kernels["candidate_ms"]
    cells["range"] = (times.max() - times.min()) / cells["candidate_ms"]
    for field, sites in sites_by_kernel(timed).items():
        cells[field] = sites.reindex(cells.index, fill_value="")
    return cells
