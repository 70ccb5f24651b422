"""`compare`: what backs the sentence "B is within x% of A on n of N kernels"."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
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
from kerneljudge.study.cells import Series, Study, check_same_site
from kerneljudge.study.csvfile import write_frame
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
    ratio: Estimate  # the geomean of tB/tA
    regret: Regret | None
    a_failed: list[str]
    b_failed: list[str]
    unmeasured: list[str]  # neither failed, but one is pending, owed, untested or untimed
    baselines: list[str]  # what the side named baseline stands for
    cautions: list[str]

    @property
    def pair(self) -> str:
        return f"{self.a}:{self.b}"


def compare(options: Options) -> list[Comparison]:
    """Compare each pair, and write the files that the options name."""
    sides = _Sides(options)
    results = [result for pair in sides.pairs for result in sides.compare(pair)]
    if not results:
        raise InputError("Every timed kernel has slots against different baselines.")
    comparisons, details = zip(*results, strict=True)
    tables = {}
    if out := options.out:
        stem = out.name.removesuffix(".csv")
        tables[out.parent / f"{stem}.csv"] = pd.DataFrame(map(_row, comparisons))
        tables[out.parent / f"{stem}-kernels.csv"] = pd.concat(details)
    inputs = [*options.observations, options.canon_db, options.tag_file]
    for file in tables:
        check_output(file, [*inputs, options.write_pairs])
    if options.write_pairs:
        check_output(options.write_pairs, inputs)
        write_pairs(options.write_pairs, sides.study, sides.pairs)
    for file, table in tables.items():
        write_frame(file, table)
    return list(comparisons)


class _Sides:
    """The series that the pairs name, as cells."""

    def __init__(self, options: Options) -> None:
        self.band, self.tag = _band(options.band), options.tag_file
        canon = read_canon(options.canon_db, options.canon_run)
        self.study = Study(load(options.observations, canon))
        self.names = Names([BEST, BASELINE, *self.study.series])
        self.pairs = [self._split(word) for word in dict.fromkeys(options.pair)]
        paired = {name for pair in self.pairs for name in pair}
        rivals = [name for word in options.best_of for name in self._listed(word)]
        if BEST in paired - set(self.study.series) and not rivals:
            raise InputError("best is the fastest of --best-of, which is not given.")
        self.rivals = [self.study.find(name) for name in rivals]

    def compare(self, pair: tuple[str, str]) -> Iterator[tuple[Comparison, pd.DataFrame]]:
        """Yield one comparison, or one for each baseline if a setup was timed against several."""
        study = self.study
        named = [study.series[name] for name in pair if name in study.series]
        study.check_slots(named + self.rivals)
        kernels = sorted(study.kernels(self.tag, named + (self.rivals if BEST in pair else [])))
        against_own = BASELINE in pair and BASELINE not in study.series
        baselines = sorted(study.baselines(named)) if against_own else []
        parts = self._by_baseline(pair, named, kernels) if len(baselines) > 1 else {pair: kernels}
        for titles, own in parts.items():
            detail = self._detail(pair, named, own)
            detail.insert(0, "pair", ":".join(titles))
            if against_own:
                said = cautions(study, named, kernels)
            else:
                said = list(implausible(1 / detail["ratio"], f"{pair[1]} on " + detail["kernel"]))
            yield _summarise(titles, detail, baselines, said), detail

    def _by_baseline(
        self, pair: tuple[str, str], named: list[Series], kernels: list[str]
    ) -> dict[tuple[str, str], list[str]]:
        """For each baseline, the pair's titles and the kernels that no other baseline timed."""
        timed, parts = self.study.runs_of(named, kernels).dropna(subset="speedup"), {}
        for baseline in sorted(self.study.baselines(named)):
            others = set(timed.loc[timed["baseline"] != baseline, "kernel"])
            if others < set(timed["kernel"]):
                a, b = (f"{name} ({baseline})" if name == BASELINE else name for name in pair)
                parts[a, b] = [kernel for kernel in kernels if kernel not in others]
        return parts

    def _detail(
        self, pair: tuple[str, str], named: list[Series], kernels: list[str]
    ) -> pd.DataFrame:
        sides = {name: self._cells(name, named, kernels) for name in pair}
        check_same_site(sides)
        best = self._best(kernels) if self.rivals else _fastest(sides)
        check_same_site({BEST: best, pair[1]: sides[pair[1]]})
        return _by_kernel(sides[pair[0]], sides[pair[1]], best, self.band)

    def _cells(self, name: str, named: list[Series], kernels: list[str]) -> pd.DataFrame:
        if name in self.study.series:
            return self.study.cells(self.study.series[name], kernels)
        if name == BEST:
            return self._best(kernels)
        if not named or named[0].canon:
            raise InputError("baseline is a setup's own baseline, so pair it with a setup.")
        cells = self.study.cells(named[0], kernels)
        status = np.where(cells["baseline_ms"].notna(), Status.SOLVED.value, "untimed")
        return cells.assign(candidate_ms=cells["baseline_ms"], status=status, range=0.0)

    def _best(self, kernels: list[str]) -> pd.DataFrame:
        return _fastest({one.name: self.study.cells(one, kernels) for one in self.rivals})

    def _split(self, word: str) -> tuple[str, str]:
        """Split A:B. Names may hold colons, so it takes the split whose sides are both known."""
        colons = [at for at, character in enumerate(word) if character == ":"]
        splits = [(word[:at].strip(), word[at + 1 :].strip()) for at in colons]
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


def _fastest(rivals: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """On each kernel, the cell of the fastest rival. It has failed only if all have."""
    check_same_site(rivals)
    every = pd.concat([rivals[name].assign(series=name) for name in sorted(rivals)])
    every["failed"] = every["status"] == Status.FAILED
    ranked = every.sort_values(["candidate_ms", "failed"], kind="stable")
    return ranked[~ranked.index.duplicated()].reindex(every.index.unique())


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


def _summarise(
    pair: tuple[str, str], detail: pd.DataFrame, baselines: list[str], said: list[str]
) -> Comparison:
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
        kernels=len(detail),
        wins=len(having("win")),
        ties=len(having("tie")),
        losses=len(having("loss")),
        ratio=geomean(ratios),
        regret=regret,
        a_failed=having("a failed", "both failed"),
        b_failed=having("b failed", "both failed"),
        unmeasured=having("unmeasured"),
        baselines=baselines,
        cautions=said,
    )


def _row(one: Comparison) -> dict[str, object]:
    regret = asdict(one.regret) if one.regret else {}
    return {
        "pair": one.pair,
        "wins": one.wins,
        "ties": one.ties,
        "losses": one.losses,
        "geomean": one.ratio.value,
        "low": one.ratio.low,
        "high": one.ratio.high,
        "n": one.wins + one.ties + one.losses,
        "kernels": one.kernels,
        **{f"regret_{name}": regret.get(name) for name in ("geomean", "median", "p90", "max")},
        "hit_rate": regret.get("hit_rate"),
        **{name: len(getattr(one, name)) for name in ("a_failed", "b_failed", "unmeasured")},
    }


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
