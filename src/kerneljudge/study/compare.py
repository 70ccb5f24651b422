"""`compare`: what backs the sentence "B is within x% of A on n of N kernels"."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.outputs import check_output
from kerneljudge.stats.estimate import Estimate
from kerneljudge.stats.means import geomean
from kerneljudge.store.observations import Status
from kerneljudge.study.cautions import cautions, implausible
from kerneljudge.study.cells import Series, Study, check_same_site, over
from kerneljudge.study.csvfile import write_csv, write_frame
from kerneljudge.study.names import Names
from kerneljudge.study.pairs import write_pairs
from kerneljudge.study.sources import load, read_canon

BEST = "best"
BASELINE = "baseline"
NARROWEST_BAND = 0.01
_ROUNDING = 1e-12  # 1.05 - 1 is a hair above 0.05


@dataclass(frozen=True, kw_only=True)
class Options:
    """Compare two series, kernel by kernel."""

    pair: tuple[str, ...]
    """A:B, each a setup, a canon column, best, or baseline (the other side's). Repeatable."""
    observations: tuple[Path, ...] = ()
    """An observations table or a store. Repeatable."""
    out: Path | None = None
    """Write STEM.csv, a row a pair, and STEM-kernels.csv."""
    tag_file: Path | None = None
    """The kernels to compare, one a line."""
    best_of: tuple[str, ...] = ()
    """The series that best is the fastest of, comma-separated. Otherwise, a pair's two."""
    band: str | None = None
    """A tie, as 0.05 or 5%. Otherwise the wider run-to-run range of the two cells, at least 1%."""
    canon_db: Path | None = None
    """More canon columns: a table's, or a store's plain runs."""
    canon_run: tuple[str, ...] = ()
    """Only this run of that store, as ID or NAME=ID. Repeatable."""
    write_pairs: Path | None = None
    """Write the pairs, read as CONTROL:TREATED, for `plot efficacy --pairs-csv`."""


@dataclass(frozen=True)
class Regret:
    """B's time over the best time."""

    geomean: float
    median: float
    p90: float
    max: float
    hit_rate: float


@dataclass(frozen=True)
class Comparison:
    """B against A, over the kernels that both timed."""

    a: str
    b: str
    kernels: int  # in scope
    wins: int
    ties: int
    losses: int
    ratio: Estimate | None  # the geomean of tB/tA
    regret: Regret | None
    a_failed: list[str]
    b_failed: list[str]
    unmeasured: list[str]  # neither failed, but one is pending, owed, untested or untimed
    baselines: Sequence[str] = ()  # what the side named baseline stands for
    cautions: Sequence[str] = ()

    @property
    def pair(self) -> str:
        return f"{self.a}:{self.b}"


def compare(options: Options) -> list[Comparison]:
    band = _band(options.band)
    table = load(options.observations, read_canon(options.canon_db, options.canon_run))
    sides = _Sides(table, options)
    results = [result for pair in sides.pairs for result in sides.compare(pair, band)]
    if not results:
        raise InputError("Every timed kernel has slots against different baselines.")
    comparisons = [comparison for comparison, _ in results]
    files = _files(options.out) if options.out else ()
    inputs = [*options.observations, options.canon_db, options.tag_file]
    for file in files:
        check_output(file, [*inputs, options.write_pairs])
    if options.write_pairs:
        check_output(options.write_pairs, inputs)
        write_pairs(options.write_pairs, [sides.setups(pair) for pair in sides.pairs])
    if files:
        write_csv(files[0], _HEADER, map(_row, comparisons))
        detail = pd.concat([kernels for _, kernels in results])
        write_frame(files[1], detail)
    return comparisons


class _Sides:
    """The series that the pairs name, as cells."""

    def __init__(self, table: pd.DataFrame, options: Options) -> None:
        self.study = Study(table)
        self.names = Names([BEST, BASELINE, *self.study.series])
        self.pairs = [self._split(word) for word in dict.fromkeys(options.pair)]
        paired = {name for pair in self.pairs for name in pair}
        rivals = [name for word in options.best_of for name in self._listed(word)]
        if BEST in paired - set(self.study.series) and not rivals:
            raise InputError("best is the fastest of --best-of, which is not given.")
        self.rivals = [self.study.find(name) for name in rivals]
        self.tag = options.tag_file

    def compare(
        self, pair: tuple[str, str], band: float | None
    ) -> Iterator[tuple[Comparison, pd.DataFrame]]:
        """One comparison, or one for each baseline if a setup was timed against several."""
        named = [self.study.series[name] for name in pair if name in self.study.series]
        self.study.check_slots(named + self.rivals)
        kernels = sorted(
            self.study.kernels(self.tag, named + (self.rivals if BEST in pair else []))
        )
        if BASELINE not in pair or BASELINE in self.study.series:
            yield self._compared(pair, pair, named, kernels, band)
            return
        baselines = sorted(self.study.baselines(named))
        said = cautions(self.study, named, kernels)
        if len(baselines) < 2:
            found, detail = self._compared(pair, pair, named, kernels, band)
            yield replace(found, baselines=baselines, cautions=said), detail
            return
        timed = self.study.runs_of(named, kernels).dropna(subset="speedup")
        for baseline in baselines:
            others = set(timed.loc[timed["baseline"] != baseline, "kernel"])
            if others >= set(timed["kernel"]):
                continue
            first, second = (f"{name} ({baseline})" if name == BASELINE else name for name in pair)
            own = [kernel for kernel in kernels if kernel not in others]
            found, detail = self._compared(pair, (first, second), named, own, band)
            yield replace(found, baselines=baselines, cautions=said), detail

    def _compared(
        self,
        pair: tuple[str, str],
        titles: tuple[str, str],
        named: list[Series],
        kernels: list[str],
        band: float | None,
    ) -> tuple[Comparison, pd.DataFrame]:
        a, b = (self._cells(name, named, kernels) for name in pair)
        check_same_site(pair, a, b)
        if self.rivals:
            best = self._fastest({one.name: self._own(one, kernels) for one in self.rivals})
            check_same_site((BEST, pair[1]), best, b)
        else:
            best = self._fastest({pair[0]: a, pair[1]: b})
        detail = _by_kernel(a, b, best, band)
        detail.insert(0, "pair", ":".join(titles))
        odd = implausible(1 / detail["ratio"], f"{titles[1]} on " + detail["kernel"])
        return replace(_summarise(titles, detail), cautions=list(odd)), detail

    def setups(self, pair: tuple[str, str]) -> tuple[Series, Series]:
        for name in pair:
            if name not in self.study.series or self.study.series[name].canon:
                raise InputError(f"--write-pairs pairs setups, and {name} is not one.")
        return self.study.series[pair[0]], self.study.series[pair[1]]

    def _cells(self, name: str, named: list[Series], kernels: list[str]) -> pd.DataFrame:
        if name in self.study.series:
            return self._own(self.study.series[name], kernels)
        if name == BEST:
            return self._fastest({one.name: self._own(one, kernels) for one in self.rivals})
        if not named or named[0].canon:
            raise InputError("baseline is a setup's own baseline, so pair it with a setup.")
        cells = self._own(named[0], kernels)
        status = np.where(cells["baseline_ms"].notna(), Status.SOLVED.value, "untimed")
        return cells.assign(candidate_ms=cells["baseline_ms"], status=status, range=0.0)

    def _own(self, series: Series, kernels: list[str]) -> pd.DataFrame:
        return over(self.study.cells(series), kernels)

    @staticmethod
    def _fastest(rivals: dict[str, pd.DataFrame]) -> pd.DataFrame:
        names = sorted(rivals)
        for place, first in enumerate(names):
            for second in names[:place]:
                check_same_site((second, first), rivals[second], rivals[first])
        every = pd.concat([rivals[name].assign(series=name) for name in names])
        every["lost"] = every["status"] == Status.FAILED  # best fails only if all do
        every = every.sort_values(["candidate_ms", "lost"], kind="stable")
        return every[~every.index.duplicated()].reindex(rivals[names[0]].index)

    def _split(self, word: str) -> tuple[str, str]:
        """Split A:B. Names may hold colons, so it takes the split whose sides are both known."""
        splits = [
            (word[:at].strip(), word[at + 1 :].strip()) for at, c in enumerate(word) if c == ":"
        ]
        if not splits:
            raise InputError(f"--pair {word}: expected A:B.")
        sides = [(self.names.find(a), self.names.find(b)) for a, b in splits]
        known = [(a, b) for a, b in sides if a and b]
        if not known:
            a, b = max(splits, key=lambda split: any(map(self.names.find, split)))
            self.study.find(b if self.names.find(a) else a)  # raises, with a suggestion
        if len(known) > 1:
            raise InputError(f"--pair {word}: more than one of its colons splits it into series.")
        return known[0]

    def _listed(self, word: str) -> list[str]:
        return [word] if self.names.find(word) else [name.strip() for name in word.split(",")]


def _by_kernel(
    a: pd.DataFrame, b: pd.DataFrame, best: pd.DataFrame, band: float | None
) -> pd.DataFrame:
    def width(other: pd.DataFrame) -> "pd.Series[float]":
        ranges = pd.concat([b["range"], other["range"]], axis=1).max(axis=1)
        return ranges.clip(lower=NARROWEST_BAND) if band is None else pd.Series(band, b.index)

    ratio = b["candidate_ms"] / a["candidate_ms"]
    regret = (b["candidate_ms"] / best["candidate_ms"]).where(ratio.notna())
    a_failed, b_failed = a["status"] == Status.FAILED, b["status"] == Status.FAILED
    outcomes = {
        "tie": (ratio - 1).abs() <= width(a) + _ROUNDING,
        "win": ratio < 1,
        "loss": ratio > 1,
        "both failed": a_failed & b_failed,
        "a failed": a_failed,
        "b failed": b_failed,
    }
    columns = {
        "kernel": a.index,
        "outcome": np.select(list(outcomes.values()), list(outcomes), "unmeasured"),
        "a_status": a["status"],
        "a_ms": a["candidate_ms"],
        "a_runs": a["n"],
        "b_status": b["status"],
        "b_ms": b["candidate_ms"],
        "b_runs": b["n"],
        "ratio": ratio,
        "band": width(a).where(ratio.notna()),
        "best": best["series"].where(best["candidate_ms"].notna()),
        "best_ms": best["candidate_ms"],
        "regret": regret,
        "hit": (regret - 1 <= width(best) + _ROUNDING).astype(float).where(regret.notna()),
    }
    return pd.DataFrame(columns)


def _summarise(pair: tuple[str, str], detail: pd.DataFrame) -> Comparison:
    def having(*outcomes: str) -> list[str]:
        return detail.loc[detail["outcome"].isin(outcomes), "kernel"].tolist()

    ratios, regrets = detail["ratio"].dropna().tolist(), detail["regret"].dropna()
    if not ratios:
        timed = [detail.loc[detail[side].notna(), "kernel"] for side in ("a_ms", "b_ms")]
        facts = [
            f"{name} timed {len(own)}" + (f", such as {own.iloc[0]}" if len(own) else "")
            for name, own in zip(pair, timed, strict=True)
        ]
        raise InputError(
            f"{pair[0]} and {pair[1]} have no timed kernel in common: {'; '.join(facts)}."
        )
    regret = None
    if len(regrets):
        median, p90, most = regrets.quantile([0.5, 0.9, 1]).tolist()
        regret = Regret(geometric_mean(regrets), median, p90, most, float(detail["hit"].mean()))
    return Comparison(
        *pair,
        len(detail),
        len(having("win")),
        len(having("tie")),
        len(having("loss")),
        geomean(ratios),
        regret,
        having("a failed", "both failed"),
        having("b failed", "both failed"),
        having("unmeasured"),
    )


_HEADER = (
    "pair", "wins", "ties", "losses", "geomean", "low", "high", "n", "kernels",
    "regret_geomean", "regret_median", "regret_p90", "regret_max", "hit_rate",
    "a_failed", "b_failed", "unmeasured",
)  # fmt: skip


def _row(one: Comparison) -> list[object]:
    counts = (one.wins, one.ties, one.losses)
    return [
        one.pair,
        *counts,
        *(vars(one.ratio).values() if one.ratio else [None] * 3),
        sum(counts),
        one.kernels,
        *(vars(one.regret).values() if one.regret else [None] * 5),
        *map(len, (one.a_failed, one.b_failed, one.unmeasured)),
    ]


def _files(out: Path) -> tuple[Path, ...]:
    stem = out.name.removesuffix(".csv")
    return out.parent / f"{stem}.csv", out.parent / f"{stem}-kernels.csv"


def _band(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        band = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        band = -1
    if not 0 <= band < 1:
        raise InputError(f"--band {text}: expected a share below 1 or a percentage: 0.05 or 5%.")
    return band
