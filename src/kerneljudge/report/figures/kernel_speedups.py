"""`plot kernel-speedups`: every kernel on one axis, a row for each series, and tokens below."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from kerneljudge.errors import InputError
from kerneljudge.report.figures import kernel_axis
from kerneljudge.report.figures.kernel_speedups_page import Design, Painter
from kerneljudge.report.figures.looks import Looks
from kerneljudge.report.figures.output import CostOptions, Drawing, unpriced, write
from kerneljudge.report.figures.registry import Registry
from kerneljudge.study.cells import Series, Study
from kerneljudge.study.selection import Selection, listed
from kerneljudge.study.speedups import Request, Speedups, kernel_speedups

PNG_DPI = 150
MAX_KERNELS, MAX_ROWS = 1000, 60


@dataclass(frozen=True, kw_only=True)
class Options(CostOptions):
    """Draw every kernel's speedup, a row for each setup and canon column, with tokens below."""

    tag_file: Path | None = None
    """The kernels, one a line, in the order drawn. Otherwise all that were served."""
    canon_columns: str | None = None
    """The canon columns to draw, comma-separated."""
    conditions: str | None = None
    """Keep these conditions, comma-separated."""
    language: str | None = None
    """Keep the setups of this language."""
    baseline: str | None = None
    """The canon column or setup to measure speedups against, in place of the recorded baseline."""
    baseline_fallback: str | None = None
    """The canon column that stands in, marked, on kernels that the baseline failed."""
    offset: float | None = None
    """Overlay the rows, and spread a kernel's marks over this share of its slot, from 0 to 1."""
    include_incomplete: bool = False
    """Keep setups that lack a kernel, and draw their gaps as ?."""
    kernels: str | None = None
    """Keep the kernels that this regular expression matches in full, such as 'level1/.*'."""


def plot(options: Options) -> Path:
    return write("kernel-speedups", options, draw)


def draw(options: Options) -> Drawing:
    if options.offset is not None and not 0 <= options.offset <= 1:
        raise InputError(f"--offset must be from 0 to 1, not {options.offset:g}.")
    study = options.study(options.observations)
    data = kernel_speedups(study, _request(study, options))
    if len(data.kernels) > MAX_KERNELS or len(data.rows) > MAX_ROWS:
        raise InputError(
            f"One figure holds {MAX_KERNELS} kernels in {MAX_ROWS} rows, not {len(data.kernels)} "
            f"in {len(data.rows)}. Narrow it with --tag-file or --setups."
        )
    registry, drawn = Registry(), [row.series for row in data.rows]
    # Only colour tells series apart where they share axes: overlaid, and in the row of tokens.
    labelled = options.offset is None and not any(row.priced for row in data.rows)
    looks = Looks(registry, drawn, study.series.values(), labelled=labelled)
    design = Design(
        inches=options.width.inches,
        offset=options.offset,
        mark_gaps=options.mark_pending or options.include_incomplete,
        fallback=options.baseline_fallback,
    )
    painter = Painter(data, looks, design)
    painter.paint(registry.name("compilers", data.baseline))
    notes = [*data.notes, *registry.notes, *unpriced(study, drawn, options.cost_model)]
    if painter.names.numbered == kernel_axis.BY_PLACE:
        notes.append("The kernels' names do not fit. The table maps numbers to names.")
    figure = painter.canvas.finish(painter.key(registry))
    return Drawing(figure, {"": _table(data)}, notes, [options.tag_file], PNG_DPI)


def _request(study: Study, options: Options) -> Request:
    columns = [_column(study, name) for name in listed(options.canon_columns)]
    selection = Selection(options.experiment, options.setups, options.language, options.conditions)
    series = [*dict.fromkeys(columns), *selection.of(study.series.values())]
    if not series and options.baseline is not None:
        series = list(study.series.values())  # of canon columns alone, all the others
    if not series:
        raise InputError("The observations hold no setup. Name columns with --canon-columns.")
    baseline, fallback = (
        None if name is None else study.find(name)
        for name in (options.baseline, options.baseline_fallback)
    )
    if fallback and fallback == baseline:
        raise InputError("--baseline-fallback must differ from --baseline.")
    return Request(
        series=series,
        tag=options.tag_file,
        baseline=baseline,
        fallback=fallback,
        include_incomplete=options.include_incomplete,
        kernels=options.kernels,
    )


def _column(study: Study, name: str) -> Series:
    if not (series := study.find(name)).canon:
        raise InputError(f"--canon-columns {name}: that is a setup, which --setups selects.")
    return series


def _table(data: Speedups) -> pd.DataFrame:
    shown = [
        "status",
        "speedup",
        "baseline_ms",
        "candidate_ms",
        "tokens",
        "solved",
        "n",
        "fallback",
    ]
    records: list[dict[Any, Any]] = []
    for row in data.rows:
        named = {"series": row.series.name, "baseline": data.baseline}
        for number, (kernel, cells) in enumerate(row.cells[shown].to_dict("index").items(), 1):
            records.append({"mark": "kernel", **named, "number": number, "kernel": kernel, **cells})
        speedup, low, high = vars(row.speedup).values() if row.speedup else [None] * 3
        totals = {"tokens": row.tokens, "solved": row.solved, "n": row.timed}
        summary = {"speedup": speedup, "low": low, "high": high, **totals}
        records.append({"mark": "summary", **named, **summary})
    return pd.DataFrame(records)
