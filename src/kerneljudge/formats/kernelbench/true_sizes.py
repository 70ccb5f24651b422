"""A shrunk problem at sizes nearer its own, where its verdict is confirmed."""

import ast
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

from kerneljudge.core.records import Task, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.formats.function.halving import Sizes, effort
from kerneljudge.formats.function.modules import entry_text, neighbours
from kerneljudge.formats.kernelbench.downsizing import SMALL, Shrunk, free_sizes, halved, shrink
from kerneljudge.formats.kernelbench.loading import load_problem
from kerneljudge.formats.kernelbench.plan import plan_setup
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import Placement
from kerneljudge.formats.kernelbench.setup import OWN, Setup, setup_of
from kerneljudge.formats.kernelbench.spelled import Numbers, is_size, numbers_in
from kerneljudge.formats.kernelbench.survey import Shapes, shapes_at
from kerneljudge.numerics.tensors import leaves

_MOST_EFFORT = 40 * SMALL  # for a case or two; a matrix of 4,096 by 4,096 fits
_INTERPRETED_SHARE = 0.2  # of that, which an interpreter finishes even if it is all products
_ONE_NUMBER = 8  # bytes, at most
_SIZELESS_ERRORS = ("NameError", "AttributeError", "TypeError", "ImportError", "ModuleNotFound")
_SIZELESS = (*_SIZELESS_ERRORS, "returned ", "dtype is ")  # or another number or type of results


def may_be_sizes(task: Task, record: TaskRecord) -> bool:
    """Whether shrinking may be why it did not pass.

    A solution that is right on the problem's own inputs has taken those sizes.
    """
    if not setup_of(task).shrunk or task.kernel is None or task.kernel.builtin:
        return False
    if record.verdict == Verdict.UNTESTED:
        return not record.passed
    own = [failure for failure in record.failures if failure.case == OWN]
    return any(not failure.message.startswith(_SIZELESS) for failure in own)


class TrueSizes:
    """Plans the other tasks of a shrunk one."""

    def __init__(self, task: Task, settings: Settings) -> None:
        assert task.problem is not None
        self._task, self._source, self._settings = task, task.problem, settings
        self._setup = setup = setup_of(task)
        self._set = {name: size for name, size in setup.sizes.items() if name not in setup.shrunk}
        self._problem = load_problem(task.problem, self._set)
        self._true = free_sizes(self._problem)
        self._now = self._with(setup.sizes)
        self._known_shapes: dict[str, Shapes] = {}

    def each_alone(self) -> Iterator[Task | str]:
        """For each shrunk size, the task with that one true and the others small."""
        equals: dict[str, list[str]] = {}  # a solution may take equal sizes for one
        for name in self._setup.shrunk:
            equals.setdefault(repr(self._true[name]), []).append(name)
        for names in equals.values():
            others = {name: size for name, size in self._now.items() if name not in names}
            setup = self._planned(partial(_from, others))
            if setup is None or any(name in setup.sizes for name in names):
                yield f"{self._words(names)}: the problem is then too large, or does not run"
            else:
                yield self._as_task(replace(setup, passed_at=self._setup.sizes))
        # One number sums over all of them at once, and a float stops growing in a long sum.
        if self._setup.footprint.outputs <= _ONE_NUMBER:
            setup = self._planned(partial(shrink, target=_MOST_EFFORT))
            if setup and setup.sizes != self._setup.sizes:
                yield self._as_task(replace(setup, passed_at=self._setup.sizes))

    def nearest(self) -> Task | None:
        """The task at larger sizes, and if it can be judged so, at ones that its code takes for
        the true ones. None if those are its own."""
        numbers = self._numbers
        least = {name: numbers.least(name, size) for name, size in self._true.items()}
        if self._lengths_tell_apart(self._now, self._true):
            least = {name: self._least_by_lengths(name, floor) for name, floor in least.items()}
        rows = [name for name in self._setup.outer if not numbers.spell(self._true[name])]
        inner = {name: size for name, size in least.items() if name not in rows}
        for floors, share in (least, _INTERPRETED_SHARE), (inner, 1), ({}, 1):
            setup = self._planned(partial(_above, floors))
            if setup and effort(setup.footprint) <= share * _MOST_EFFORT:
                setup = replace(setup, outer=self._setup.outer)
                return self._as_task(setup) if setup.sizes != self._setup.sizes else None
        return None

    @property
    def restored(self) -> str:
        """For one of `each_alone`."""
        passed, sizes = self._setup.passed_at or {}, self._setup.sizes
        if any(self._now[name] > self._with(passed)[name] for name in self._setup.shrunk):
            return "at the largest sizes that fit"
        return self._words([name for name in passed if name not in sizes])

    def are_told_apart_by(self, failed: TaskRecord) -> bool:
        """Whether a number in the solution tells the sizes from those at which it may be right.

        Those are the sizes at which it has passed, or else the true ones. Fewer rows leave each
        row's values and races as they are, unless their number is spelled out.
        """
        passed = self._setup.passed_at
        right = self._true if passed is None else self._with(passed)
        numbers = self._numbers
        in_a_row = passed is None and all(
            f.element is not None or f.message.startswith("race at") for f in failed.failures
        )
        if self._lengths_tell_apart(self._now, right):
            return True
        return any(
            numbers.spell(right[name])
            if in_a_row and name in self._setup.outer
            else numbers.tell_apart(self._now[name], right[name])
            for name in self._setup.shrunk
            if self._now[name] != right[name]
        )

    def _least_by_lengths(self, name: str, floor: Any) -> Any:
        size = self._true[name]
        while size != floor:
            if self._lengths_tell_apart(self._true | {name: halved(name, size)}, self._true):
                break
            size = halved(name, size)
        return size

    def _lengths_tell_apart(self, now: Sizes, was: Sizes) -> bool:
        """Whether a number in the solution tells apart lengths that follow from these sizes.

        Any such length may be spelled out. A part of a size, such as a head, may also fill a tile.
        """
        numbers, wholes = self._numbers, [size for size in leaves(was) if is_size(size)]
        named = set(zip(leaves(now), leaves(was), strict=True))
        for length, before in _changed_lengths(self._shapes(now), self._shapes(was)) - named:
            is_part = any(whole > before and whole % before == 0 for whole in wholes)
            if before in numbers.others or (is_part and numbers.tell_apart(length, before)):
                return True
        return False

    def _shapes(self, sizes: Sizes) -> Shapes:
        changed = {name: repr(size) for name, size in sizes.items() if size != self._true[name]}
        if (key := repr(changed)) not in self._known_shapes:
            with neighbours(self._source):
                self._known_shapes[key] = shapes_at(self._problem, self._set | changed)
        return self._known_shapes[key]

    @cached_property
    def _numbers(self) -> Numbers:
        assert self._task.kernel and self._task.kernel.source
        try:
            return numbers_in(self._task.kernel.source, entry_text(self._source), self._true)
        except (SyntaxError, ValueError):  # then it did not load
            return Numbers(set(), set())

    def _with(self, sizes: dict[str, str]) -> Sizes:
        return self._true | {n: ast.literal_eval(s) for n, s in sizes.items() if n in self._true}

    def _words(self, names: list[str]) -> str:
        sizes = (f"{n} = {self._true[n]}" if n.isidentifier() else f"the size {n}" for n in names)
        return f"with {', '.join(sizes)}"

    def _planned(self, choose: partial[Shrunk]) -> Setup | None:
        settings, operators = replace(self._settings, shrink=True), self._setup.operators
        dtype = self._task.key.dtype
        setup = plan_setup(self._source, dtype, settings, self._set, operators, choose)
        return None if setup.refusal or effort(setup.footprint) > _MOST_EFFORT else setup

    def _as_task(self, setup: Setup) -> Task:
        return replace(self._task, spec=asdict(replace(setup, emulated=self._setup.emulated)))


def _changed_lengths(now: Shapes, was: Shapes) -> set[tuple[int, int]]:
    """Each length that differs, with what it was."""
    return {
        (length, before)
        for op in now.keys() & was.keys()
        for shape, earlier in zip(now[op], was[op], strict=False)
        for length, before in zip(shape, earlier, strict=False)
        if length != before and before and len(shape) == len(earlier)
    }


def _from(start: Sizes, problem: ProblemFile, placement: Placement) -> Shrunk:
    return shrink(problem, placement, 2 * SMALL, start)


def _above(floors: Sizes, problem: ProblemFile, placement: Placement) -> Shrunk:
    """Shrunk to what an interpreter can finish, but no size below its floor."""
    true = free_sizes(problem)
    held = {name: repr(size) for name, size in floors.items() if size == true[name]}
    while True:
        fixed = problem.with_sizes(problem.sizes | held)
        free = {name: size for name, size in true.items() if name not in held}
        shrunk = shrink(fixed, placement, _INTERPRETED_SHARE * _MOST_EFFORT, free)
        cut = {n: ast.literal_eval(shrunk.sizes[n]) for n in floors.keys() & shrunk.sizes.keys()}
        low = {n: repr(floors[n]) for n, size in cut.items() if size < floors[n]}
        if not low:
            return Shrunk({n: s for n, s in shrunk.sizes.items() if s != repr(true.get(n))})
        held |= low
