"""From a run's settings to the cells that it will measure, and the code that each side runs."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kerneljudge.bench.against import OWN_CODE, Installation, Reference, Trees, find_reference
from kerneljudge.bench.checkout import Checkout, describe, elsewhere_warning, find_checkout, git
from kerneljudge.bench.launch import Environment
from kerneljudge.bench.options import Settings
from kerneljudge.bench.protocol import Benchmark, Discovery
from kerneljudge.bench.selection import (
    Selected,
    compile_patterns,
    counterparts,
    is_wanted,
    matching,
    named_benchmark,
    narrow,
)
from kerneljudge.bench.workers import Workers
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.bench_records import Result


@dataclass(frozen=True)
class OtherSide:
    """What --against compares with."""

    reference: Reference
    workers: Workers
    discovery: Discovery


@dataclass(frozen=True)
class Plan:
    settings: Settings
    checkout: Checkout | None
    workers: Workers
    discovery: Discovery
    selected: list[Selected]
    rival: Benchmark | None = None  # that --versus names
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
        return is_wanted(result.name, compile_patterns(settings.patterns))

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
def plan(settings: Settings, tell: Callable[[str], object] = lambda _: None) -> Iterator[Plan]:
    """Find the cells to run. Nothing is measured or stored. Its trees last as long as the block."""
    compile_patterns(settings.patterns)
    checkout = find_checkout(settings.suite)
    reference = None if settings.against is None else find_reference(settings.against, checkout)
    plain = Environment(settings.python, settings.suite, settings.env, fallback=Path.cwd())
    with tempfile.TemporaryDirectory(prefix="kerneljudge-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        trees = None
        if checkout and reference and reference.commit:
            trees = Trees(settings, checkout, scratch, tell)
        ours = trees.working_tree(plain) if trees else Installation(plain, checkout)
        planned = _select(settings, checkout, Workers(ours.environment, scratch, ours.checkout))
        if reference and trees:
            theirs = trees.commit(plain, reference, planned.discovery)
            planned = _with_other_side(planned, reference, theirs, scratch)
        elif reference and reference.python:
            theirs = Installation(replace(plain, python=reference.python), checkout)
            planned = _with_other_side(planned, reference, theirs, scratch)
        planned.check_sides()
        yield planned


def _select(settings: Settings, checkout: Checkout | None, workers: Workers) -> Plan:
    suite, patterns = settings.suite, settings.patterns
    named = None if settings.versus_benchmark else suite.named_by(patterns)
    attempts = [named, suite.modules] if named else [suite.modules]
    for modules in attempts:
        discovery = workers.discover(modules)
        if chosen := matching(discovery.benchmarks, patterns):
            planned = Plan(settings, checkout, workers, discovery, narrow(chosen, settings))
            name = settings.versus_benchmark
            return planned if name is None else _with_rival(planned, name)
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
    timed = [each for each in planned.selected if each.benchmark.kind in ("time", "timeraw")]
    others = [each for each in timed if each.benchmark is not rival]
    partners = {each.benchmark.name: counterparts(each, rival) for each in others}
    cells = sorted({cell for found in partners.values() for cell in found.values()})
    if not cells:
        raise InputError(
            f"--versus {name}: no other selected benchmark has the parameter values of "
            f"{rival.name}."
        )
    warnings = [
        f"{other} is not compared with {rival.name}: their parameters' values differ."
        for other, found in partners.items()
        if not found
    ]
    selected = planned.selected
    if len(others) == len(timed):
        selected = [Selected(rival, cells), *selected]
    return replace(planned, selected=selected, rival=rival, warnings=warnings)


def _with_other_side(
    planned: Plan, reference: Reference, theirs: Installation, scratch: Path
) -> Plan:
    workers = Workers(theirs.environment, scratch, theirs.checkout)
    modules = list(dict.fromkeys(each.benchmark.address.module for each in planned.selected))
    discovery = workers.discover(modules)
    problems = [f"For {reference.label}, {problem}" for problem in discovery.problems]
    known = {benchmark.name for benchmark in discovery.benchmarks}
    if known.isdisjoint(each.benchmark.name for each in planned.selected):
        cause = f"None of the selected benchmarks exists for {reference.label}."
        raise InputError("\n".join([cause, *problems]))
    if reference.commit and planned.checkout:
        _refuse_leaks(planned.checkout, reference, discovery)
    other = OtherSide(reference, workers, discovery)
    return replace(planned, other=other, warnings=theirs.warnings + problems)


def _refuse_leaks(checkout: Checkout, reference: Reference, seen: Discovery) -> None:
    """Refuse a commit's side that imports the working tree, and so compares it with itself."""
    tracked = {checkout.top / name for name in git(checkout.top, "ls-files", "-z").split("\0")}
    for file in (Path(file).resolve() for file in seen.files):
        if file in tracked and not file.is_relative_to(OWN_CODE):
            raise InputError(
                f"For {reference.label}, the benchmarks import {file} from the working tree. Name "
                "its package's folder with --env PYTHONPATH=FOLDER, so that each side gets its own."
            )
