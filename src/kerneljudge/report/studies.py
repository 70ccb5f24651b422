"""What `extract` and `compare` print."""

from collections.abc import Iterator, Sequence

from kerneljudge.errors import some
from kerneljudge.report.tables import Table
from kerneljudge.report.units import percent, significant, speedup
from kerneljudge.study.compare import Comparison
from kerneljudge.study.extract import Summary
from kerneljudge.study.summaries import SeriesSummary

_LISTED = 12  # kernels named in one sentence
_SERIES_SHOWN = 200


def extract_table(summary: Summary) -> Table:
    notes = []
    if len(summary.series) > _SERIES_SHOWN:
        notes.append(f"... and {len(summary.series) - _SERIES_SHOWN} more setups.")
    if summary.missing_setups:
        notes.append(f"Missing setups: {some(summary.missing_setups, _SERIES_SHOWN)}.")
    if summary.unmatched_regrades:
        notes.append(f"Left out {summary.unmatched_regrades} regrades that match no answer.")
    notes += [f"Caution: {caution}" for caution in summary.cautions]
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in summary.rows.items())
    rows = [_series_row(one) for one in summary.series[:_SERIES_SHOWN]]
    return Table.of(rows, notes=[*notes, f"Wrote {summary.out}: {kinds} rows."])


def comparison_table(comparisons: Sequence[Comparison]) -> Table:
    header = ("A:B", "B wins", "ties", "losses", "tB/tA [95%]", "regret: geo/med/p90/max", "hits")
    notes = [note for one in comparisons for note in _sentences(one)]
    mixes = (" and ".join(one.baselines) for one in comparisons if len(one.baselines) > 1)
    notes += [f"The baseline is a mix of {mix}, so each has a row." for mix in dict.fromkeys(mixes)]
    said = dict.fromkeys(caution for one in comparisons for caution in one.cautions)
    notes += [f"Caution: {caution}" for caution in said]
    return Table(header, [_pair_row(one) for one in comparisons], notes=notes)


def _sentences(one: Comparison) -> Iterator[str]:
    yield (
        f"{one.b} is within the band of {one.a}, or faster, on {one.wins + one.ties} of "
        f"{one.kernels} kernels; both timed {one.wins + one.ties + one.losses}."
    )
    apart = ((f"{one.a} failed", one.a_failed), (f"{one.b} failed", one.b_failed))
    for what, kernels in (*apart, ("Pending, owed, untested or untimed", one.unmeasured)):
        if kernels:
            yield f"  {what} ({len(kernels)}): {some(kernels, _LISTED)}"


def _series_row(one: SeriesSummary) -> dict[str, str]:
    geomean = "-" if one.geomean is None else f"{one.geomean:.4f}x"
    if one.mixed_baselines:
        geomean = "\n".join(
            f"{part.geomean:.4f}x over {part.baseline or 'no name'} ({part.kernels})"
            for part in one.by_baseline
        )
    return {
        "setup": one.name + (" (canon)" if one.canon else ""),
        "solved": f"{one.solved} of {one.kernels}",
        "no result": str(one.kernels - one.served),
        "untested": str(one.untested or ""),
        "owed": str(one.owed),
        "geomean speedup": geomean,
    }


def _pair_row(one: Comparison) -> tuple[str, ...]:
    regret = one.regret
    spread = (regret.geomean, regret.median, regret.p90, regret.max) if regret else ()
    return (
        one.pair,
        *map(str, (one.wins, one.ties, one.losses)),
        speedup(one.ratio),
        "/".join(map(significant, spread)) or "-",
        percent(regret.hit_rate if regret else None),
    )
