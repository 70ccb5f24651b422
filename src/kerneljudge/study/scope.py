"""What a score or a leaderboard is taken over: which setups, which kernels, which baseline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from kerneljudge.errors import InputError, some, suggestion
from kerneljudge.study.cautions import cautions
from kerneljudge.study.cells import Series, Study
from kerneljudge.study.names import Names, folder_of, in_counting_order
from kerneljudge.study.selection import Selection, matching_kernels


@dataclass(frozen=True, kw_only=True)
class ScopeOptions:
    experiment: str | None = None
    """Keep the experiments that start with this."""
    setups: str | None = None
    """Keep the setups that this regular expression matches in full."""
    tag_file: Path | None = None
    """The kernels, one a line. Otherwise all that are in scope."""
    kernels: str | None = None
    """Keep the kernels that this regular expression matches in full, such as 'level1/.*'."""
    baseline: str | None = None
    """The recorded baseline to keep, or a canon column or setup to measure speedups against."""

    @property
    def selection(self) -> Selection:
        return Selection(self.experiment, self.setups)


@dataclass(frozen=True)
class Scope:
    """Setups on common kernels, with speedups over one baseline."""

    study: Study
    setups: list[Series]
    kernels: list[str]
    baseline: str

    @property
    def baseline_machines(self) -> list[str]:
        return self.study.baseline_machines(self.setups)

    @property
    def cautions(self) -> list[str]:
        found = cautions(self.study, self.setups, self.kernels)
        runs = self.study.runs_of(self.setups, self.kernels)
        solved = runs[runs["status"] == "solved"]
        untimed = solved.loc[solved["speedup"].isna(), "series"].value_counts().sort_index()
        if len(untimed) and solved["speedup"].notna().any():
            counts = [f"{count} of {name}" for name, count in untimed.items()]
            over = f" over {self.baseline}" if self.baseline else ""
            found.append(
                f"Solved, but without a speedup{over}: {some(counts)}. They count as not faster, "
                "so fast_p may be too low."
            )
        machines = sorted(set(solved["machine"].unique()) - {""})
        if len(machines) > 1:
            found.append(f"The setups ran on different machines: {some(machines)}.")
        return found


def scopes(study: Study, request: ScopeOptions) -> list[Scope]:
    """One scope, or one for each baseline of a mix."""
    if request.baseline is not None:
        return [_over(study, request, request.baseline)]
    setups = request.selection.of(study.series.values())
    if not setups:
        raise InputError(_no_setup(study))
    kernels = _kernels(study, request, setups)
    timed = study.runs_of(setups, kernels).dropna(subset="speedup")
    baselines = sorted(set(timed["baseline"].unique()) - {""})
    if len(baselines) < 2:
        return [Scope(study, setups, kernels, baselines[0] if baselines else "")]
    untimed = {one.name for one in setups} - set(timed["series"].unique())
    found = []
    for name in baselines:
        users = untimed | set(timed.loc[timed["baseline"] == name, "series"].unique())
        own = [one for one in setups if one.name in users]
        found.append(Scope(_recorded(study, name), own, _kernels(study, request, own), name))
    return found


def one_scope(study: Study, request: ScopeOptions) -> Scope:
    found = scopes(study, request)
    if len(found) > 1:
        mix = ", ".join(scope.baseline for scope in found)
        raise InputError(f"The speedups have a mix of baselines: {mix}. Keep one with --baseline.")
    return found[0]


def own_kernels(study: Study, series: Sequence[Series]) -> dict[str, list[str]]:
    """By series, the kernels that it should have a result for.

    A setup's are those of all the setups of its experiment, in the folders (KernelBench's levels)
    that it has any of. So leaving out a kernel does not shrink a denominator.
    """
    pairs = pd.concat([rows[["series", "kernel"]] for rows in (study.episodes, study.missing)])
    listed = pairs.drop_duplicates().groupby("series")["kernel"].agg(set).to_dict()
    folders = {kernel: folder_of(kernel) for kernel in pairs["kernel"].unique()}
    shared: dict[tuple[str, str], set[str]] = defaultdict(set)
    for one in (one for one in series if not one.canon):
        for kernel in listed[one.name]:
            shared[one.experiment, folders[kernel]].add(kernel)
    order = {kernel: n for n, kernel in enumerate(sorted(folders, key=in_counting_order))}
    found = {}
    for one in series:
        kernels = listed[one.name]
        if not one.canon:
            touched = {folders[kernel] for kernel in kernels}
            kernels = kernels.union(*(shared[one.experiment, folder] for folder in touched))
        found[one.name] = sorted(kernels, key=order.__getitem__)
    return found


def _kernels(study: Study, request: ScopeOptions, setups: Sequence[Series]) -> list[str]:
    return matching_kernels(study.kernels(request.tag_file, setups), request.kernels)


def _over(study: Study, request: ScopeOptions, word: str) -> Scope:
    """Against a baseline that the answers name, or else against a series' own times."""
    every = list(study.series.values())
    recorded = study.baselines(every)
    known = [*recorded, *study.series]
    name = Names(known).find(word)
    if name is None:
        raise InputError(f"--baseline {word}: no baseline has that name.{suggestion(word, known)}")
    setups = request.selection.of(every) or every  # of canon columns alone, the others compete
    setups = [one for one in setups if one.name != name]
    if not setups:
        raise InputError(f"{name} is the baseline, and nothing else is selected.")
    kernels = _kernels(study, request, setups)
    if name not in study.series or set(study.baselines(setups)) == {name}:
        return Scope(_recorded(study, name), setups, kernels, name)
    times = study.episodes["kernel"].map(study.times_of(study.series[name], setups, kernels))
    return Scope(study.with_baseline(name, times), setups, kernels, name)


def _recorded(study: Study, name: str) -> Study:
    """Without the speedups over any other baseline."""
    episodes = study.episodes
    return study.with_baseline(name, episodes["baseline_ms"].where(episodes["baseline"] == name))


def _no_setup(study: Study) -> str:
    if not study.series:
        return "The observations hold only scaling rows, which `kerneljudge plot scaling` draws."
    return (
        f"The observations hold no setup, only the canon columns {some(list(study.series))}. "
        "Name the one to measure the others against with --baseline."
    )
