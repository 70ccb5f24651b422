"""What `extract` and `compare` print."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from kerneljudge.report.scores import percent, ratio, text_table
from kerneljudge.report.units import significant
from kerneljudge.study.compare import Comparison
from kerneljudge.study.extract import SeriesSummary, Summary

_LISTED = 12  # kernels or setups named in one sentence
_SERIES_SHOWN = 200


def extract_summary(summary: Summary) -> RenderableType:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in summary.rows.items())
    header = ("setup", "solved", "owed", "geomean speedup")
    parts: list[RenderableType] = []
    if summary.series:
        parts.append(text_table(header, map(_series_row, summary.series[:_SERIES_SHOWN])))
    if len(summary.series) > _SERIES_SHOWN:
        parts.append(Text(f"... and {len(summary.series) - _SERIES_SHOWN} more setups."))
    if summary.missing_setups:
        parts.append(Text(f"Missing setups: {', '.join(summary.missing_setups[:_SERIES_SHOWN])}."))
    if summary.unmatched_regrades:
        parts.append(Text(f"Left out {summary.unmatched_regrades} regrades that match no answer."))
    return Group(*parts, Text(f"Wrote {summary.out}: {kinds} rows."))


def comparison_table(comparisons: Sequence[Comparison]) -> RenderableType:
    header = ("A:B", "B wins", "ties", "losses", "tB/tA [95%]", "regret: geo/med/p90/max", "hits")
    parts: list[RenderableType] = [text_table(header, map(_pair_row, comparisons))]
    for one in comparisons:
        parts.append(
            Text(
                f"{one.b} is within the band of {one.a}, or faster, on {one.wins + one.ties} of "
                f"{one.kernels} kernels; both timed {one.wins + one.ties + one.losses}."
            )
        )
        if len(one.baselines) > 1:
            parts.append(Text(f"  The baseline is a mix of {' and '.join(one.baselines)}."))
        apart = ((f"{one.a} failed", one.a_failed), (f"{one.b} failed", one.b_failed))
        for what, kernels in (*apart, ("Pending, owed or untimed", one.unmeasured)):
            if kernels:
                more = ", ..." if len(kernels) > _LISTED else ""
                parts.append(
                    Text(f"  {what} ({len(kernels)}): {', '.join(kernels[:_LISTED])}{more}")
                )
    return Group(*parts)


def _series_row(one: SeriesSummary) -> tuple[str, ...]:
    speedup = "-" if one.geomean is None else f"{one.geomean:.4f}x"
    return (
        one.name + (" (canon)" if one.canon else ""),
        f"{one.solved} of {one.served}",
        str(one.owed),
        speedup + (" (mixed baselines)" if one.mixed_baselines else ""),
    )


def _pair_row(one: Comparison) -> tuple[str, ...]:
    regret = one.regret
    spread = (regret.geomean, regret.median, regret.p90, regret.max) if regret else ()
    return (
        one.pair,
        *map(str, (one.wins, one.ties, one.losses)),
        ratio(one.ratio),
        "/".join(map(significant, spread)) or "-",
        percent(regret.hit_rate if regret else None),
    )
