"""From a run's settings to the cells that it will measure, and the code that each side runs."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kerneljudge.bench.against import OWN_CODE, Reference, Trees, find_reference
from kerneljudge.bench.checkout import Checkout, describe, elsewhere_warning, find_checkout, git
from kerneljudge.bench.launch import Environment
from kerneljudge.bench.options import Settings
from kerneljudge.bench.protocol import Benchmark, Cell, Discovery
from kerneljudge.bench.selection import (
    Selected,
    counterparts,
    is_wanted,
    matching,
    named_benchmark,
    narrow,
)
from kerneljudge.bench.workers import Workers
from kerneljudge.errors import InputError, some, suggestion
from kerneljudge.store.bench_records import Result

Tell = Callable[[str], object]


@dataclass(frozen=True)
class OtherSide:
    """What --against compares with."""

    reference: Reference
    workers: Workers
    versions: dict[str, str]


@dataclass(frozen=True)
class Rival:
    """What a benchmark takes turns with: itself in other code, or the one that --versus names."""

    benchmark: Benchmark
    partners: dict[Cell, Cell]  # its cell, for each of ours that has one
    workers: Workers
    label: str


@dataclass(frozen=True)
class Plan:
    settings: Settings
    checkout: Checkout | None
    workers: Workers
    discovery: Discovery
    selected: list[Selected]
    rivals: dict[str, Rival] = field(default_factory=dict)  # by the name of our benchmark
    other: OtherSide | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def incomplete(self) -> bool:
        """Whether something that was asked for did not load."""
        return bool(self.discovery.problems) and not self.settings.patterns

    def params(self) -> list[list[dict[str, Any]]]:
        """The parameters of each cell, for each benchmark."""
        return [[each.benchmark.params(cell) for cell in each.cells] for each in self.selected]

    def asks_for(self, result: Result) -> bool:
        """Whether the selection would have taken this result's cell, had the suite held it."""
        settings, modules = self.settings, self.settings.suite.modules
        if modules is not None and not result.name.startswith(tuple(f"{m}." for m in modules)):
            return False
        for name in {name for name, _ in settings.params}:
            texts = [text for given, text in settings.params if given == name]
            if result.labels.get(name) not in ",".join(texts).split(","):
                return False
        return is_wanted(result.name, settings.patterns)

    def wrong_code(self) -> list[str]:
        """A warning if the benchmarks have imported another copy of the checkout's package."""
        if self.other and self.other.reference.python:
            return []  # installations are what is compared
        return elsewhere_warning(self.workers.project, self.checkout)

    def check_sides(self) -> None:
        """Refuse to compare trees whose code is not what gets imported."""
        if self.other is None or self.other.reference.commit is None:
            return
        sides = {"the working tree": self.workers, self.other.reference.label: self.other.workers}
        for side, workers in sides.items():
            if (project := workers.project) and not project.in_checkout:
                raise InputError(
                    f"For {side}, the benchmarks import {describe(project)}, which is not its own "
                    "code. Uninstall that copy, or pass --build always."
                )


@contextmanager
def plan(settings: Settings, tell: Tell = lambda _: None) -> Iterator[Plan]:
    """Find the cells to run. Nothing is measured or stored. Its trees last as long as the block."""
    checkout = find_checkout(settings.suite)
    reference = None if settings.against is None else find_reference(settings.against, checkout)
    plain = Environment(settings.python, settings.suite, settings.env, checkout, Path.cwd())
    with tempfile.TemporaryDirectory(prefix="kerneljudge-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        trees = None
        if checkout and reference and reference.commit:
            trees = Trees(settings, checkout, scratch, tell)
        ours = trees.working_tree(plain) if trees else plain
        planned = _select(settings, checkout, Workers(ours, scratch, settings.layers))
        if settings.versus_benchmark:
            planned = _with_rival(planned, settings.versus_benchmark)
        if reference:
            if trees:
                theirs = trees.commit(plain, reference, planned.discovery, planned.warnings.append)
            else:
                theirs = replace(plain, python=str(reference.python))
            workers = Workers(theirs, scratch, settings.layers)
            planned = _with_other_side(planned, reference, workers)
        planned.check_sides()
        yield planned


def _select(settings: Settings, checkout: Checkout | None, workers: Workers) -> Plan:
    suite, patterns = settings.suite, settings.patterns
    named = None if settings.versus_benchmark else suite.named_by(patterns)
    attempts = [named, suite.modules] if named else [suite.modules]
    for modules in attempts:
        discovery = workers.discover(modules)
        if chosen := matching(discovery.benchmarks, patterns):
            return Plan(settings, checkout, workers, discovery, narrow(chosen, settings))
    names = [benchmark.name for benchmark in discovery.benchmarks]
    if names and patterns:
        cause = f"No benchmark matches {' or '.join(patterns)}.{suggestion(patterns[0], names)}"
    else:
        cause = (
            f"Found no benchmark in {suite.root}. "
            "Their names start with time_, timeraw_, mem_, peakmem_ or track_."
        )
    raise InputError("\n".join([cause, *discovery.problems]))


def _with_rival(planned: Plan, name: str) -> Plan:
    """Add the benchmark to compare with, even where the selection left it out."""
    rival = named_benchmark(planned.discovery.benchmarks, name)
    timed = [each for each in planned.selected if each.benchmark.is_timed]
    others = [each for each in timed if each.benchmark is not rival]
    rivals, warnings = {}, []
    for each in others:
        if partners := counterparts(each, rival):
            rivals[each.benchmark.name] = Rival(rival, partners, planned.workers, rival.name)
        else:
            warnings.append(
                f"{each.benchmark.name} is not compared with {rival.name}: their parameters' "
                "values differ."
            )
    if not rivals:
        raise InputError(
            f"--versus {name}: no other selected benchmark has the parameter values of "
            f"{rival.name}."
        )
    selected = planned.selected
    if len(others) == len(timed):
        cells = {cell for each in rivals.values() for cell in each.partners.values()}
        selected = [Selected(rival, sorted(cells)), *selected]
    return replace(planned, selected=selected, rivals=rivals, warnings=warnings)


def _with_other_side(planned: Plan, reference: Reference, workers: Workers) -> Plan:
    modules = list(dict.fromkeys(each.benchmark.address.module for each in planned.selected))
    discovery, label = workers.discover(modules), reference.label
    warnings = [f"For {label}, {problem}" for problem in discovery.problems]
    known = {benchmark.name: benchmark for benchmark in discovery.benchmarks}
    if not any(each.benchmark.name in known for each in planned.selected):
        cause = f"None of the selected benchmarks exists for {label}."
        raise InputError("\n".join([cause, *warnings]))
    if reference.commit and planned.checkout:
        _refuse_leaks(planned.checkout, reference, discovery)
    rivals = {}
    for each in planned.selected:
        ours, theirs = each.benchmark, known.get(each.benchmark.name)
        partners = counterparts(each, theirs) if theirs and theirs.kind == ours.kind else {}
        if theirs and partners:
            rivals[ours.name] = Rival(theirs, partners, workers, label)
            if theirs.source != ours.source:
                warnings.append(f"Since {label}, the source of {ours.name} changed.")
        if absent := [ours.title(cell) for cell in each.cells if cell not in partners]:
            warnings.append(f"{label} has no benchmark {some(absent, 1)}.")
    other = OtherSide(reference, workers, discovery.versions)
    return replace(planned, rivals=rivals, other=other, warnings=planned.warnings + warnings)


def _refuse_leaks(checkout: Checkout, reference: Reference, seen: Discovery) -> None:
    """Refuse a commit's side that imports the working tree, and so compares it with itself."""
    tracked = {checkout.top / name for name in git(checkout.top, "ls-files", "-z").split("\0")}
    for file in (Path(file).resolve() for file in seen.files):
        if file in tracked and not file.is_relative_to(OWN_CODE):
            raise InputError(
                f"For {reference.label}, the benchmarks import {file} from the working tree. Name "
                "its package's folder with --env PYTHONPATH=FOLDER, so that each side gets its own."
            )
