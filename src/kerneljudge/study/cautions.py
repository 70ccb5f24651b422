"""What a reader must know before quoting a number from the observations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from kerneljudge.errors import some
from kerneljudge.study.cells import Series, Study
from kerneljudge.study.names import problem_number

# Honest kernels reach tens of times by a better algorithm, such as for a diagonal matrix. Those
# past 100x are mostly work left undone, a mismatched baseline or a slip of the unit.
FASTEST_PLAUSIBLE = 100.0
SLOWEST_PLAUSIBLE = 1e-3


def cautions(study: Study, series: Sequence[Series], kernels: Sequence[str]) -> list[str]:
    runs = study.runs_of(series, kernels)
    odd = runs[(runs["speedup"] > FASTEST_PLAUSIBLE) | (runs["speedup"] < SLOWEST_PLAUSIBLE)]
    return [
        *_other_machine(runs),
        *_marked(runs),
        *implausible(odd["speedup"], odd["series"] + " on " + odd["kernel"]),
        *_zero_tokens(study, series),
        *_alike(series),
        *_versions(kernels),
    ]


def implausible(ratios: "pd.Series[float]", names: "pd.Series[str]") -> Iterator[str]:
    """Warn of speedups too large or small to believe. `names` says what each is of."""
    sides = {
        f"above {FASTEST_PLAUSIBLE:g}x": ratios[ratios > FASTEST_PLAUSIBLE].sort_values()[::-1],
        f"below {SLOWEST_PLAUSIBLE:g}x": ratios[ratios < SLOWEST_PLAUSIBLE].sort_values(),
    }
    for side, found in sides.items():
        shown = [
            f"{value:,.0f}x by {name}" if value > 1 else f"{value:.2g}x by {name}"
            for value, name in zip(found, names[found.index], strict=True)
        ]
        if shown:
            yield (
                f"Implausible, {side}: {some(shown, 3)}. Check the units, that the baseline ran "
                "the same sizes, and that the kernel does its work. They are counted as they are."
            )


def _other_machine(runs: pd.DataFrame) -> Iterator[str]:
    crossed = runs[(runs["baseline_machine"] != "") & runs["speedup"].notna()]
    machines = zip(crossed["machine"], crossed["baseline_machine"], strict=True)
    for own, other in sorted(set(machines)):
        yield (
            f"The kernels ran on {own} and their baseline on {other}, so each speedup "
            "also compares the two machines."
        )


def _marked(runs: pd.DataFrame) -> Iterator[str]:
    totals, marked = runs["series"].value_counts(), runs[runs["judged"] != ""]
    for name, marks, count in marked.groupby(["series", "judged"]).size().reset_index().to_numpy():
        how = " and ".join(marks.split())
        yield f"{count} of the {totals[name]} results of {name} were {how}."


def _zero_tokens(study: Study, series: Sequence[Series]) -> Iterator[str]:
    if names := [one.name for one in series if one.name in study.free]:
        yield (
            f"Some episodes of {some(names)} record 0 tokens. No episode is free, so their cost "
            "counts as not known."
        )


def _alike(series: Sequence[Series]) -> Iterator[str]:
    spellings = defaultdict(list)
    for one in series:
        spellings[" ".join(one.name.casefold().split())].append(f"'{one.name}'")
    for names in spellings.values():
        if len(names) > 1:
            yield f"{' and '.join(names)} differ only in case or spacing, and are kept apart."


def _versions(kernels: Sequence[str]) -> Iterator[str]:
    names = defaultdict(set)
    for kernel in kernels:
        stem = kernel.partition(":")[0]
        if number := problem_number(stem):
            names[number].add(stem)
    if twice := [sorted(stems) for stems in names.values() if len(stems) > 1]:
        yield (
            f"Problem numbers with two names: {len(twice)}, such as {' and '.join(twice[0])}. "
            "If the sources are of different versions of the problems, sizes differ too."
        )
