"""A shrunk problem at sizes nearer its own, where its verdict is confirmed."""

import ast
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

from kerneljudge.core.records import Task, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.formats.function.sizes import global_sizes
from kerneljudge.formats.kernelbench.downsizing import (
    SMALL,
    Shrunk,
    Sizes,
    effort,
    free_sizes,
    shrink,
)
from kerneljudge.formats.kernelbench.loading import load_problem
from kerneljudge.formats.kernelbench.plan import plan_setup
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import Placement
from kerneljudge.formats.kernelbench.setup import OWN, Setup, setup_of
from kerneljudge.numerics.tensors import leaves

_MOST_EFFORT = 40 * SMALL  # for a case or two; a matrix of 4,096 by 4,096 fits
_LEAST_TILE = 16  # of a tensor core, which no source need spell out
_SIZELESS_ERRORS = ("NameError", "AttributeError", "TypeError", "ImportError", "ModuleNotFound")
_NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")


def may_be_sizes(task: Task, record: TaskRecord) -> bool:
    """Whether shrinking may be why it did not pass.

    A solution that is right on the problem's own inputs has taken those sizes.
    """
    if not setup_of(task).shrunk or task.kernel is None or task.kernel.builtin:
        return False
    if record.verdict == Verdict.UNTESTED:
        return not record.passed
    own = [failure for failure in record.failures if failure.case == OWN]
    return any(not failure.message.startswith(_SIZELESS_ERRORS) for failure in own)


class TrueSizes:
    """Plans the other tasks of a shrunk one."""

    def __init__(self, task: Task, settings: Settings) -> None:
        assert task.problem is not None
        self._task, self._source, self._settings = task, task.problem, settings
        self._setup = setup = setup_of(task)
        self._set = {name: size for name, size in setup.sizes.items() if name not in setup.shrunk}
        self._true = free_sizes(load_problem(task.problem, self._set))
        self._now = self._with(setup.sizes)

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

    def nearest(self) -> Task | None:
        """The task at the largest sizes that can be judged, if those are not its own."""
        setup = self._planned(partial(shrink, target=_MOST_EFFORT))
        return self._as_task(setup) if setup and setup.sizes != self._setup.sizes else None

    @property
    def restored(self) -> str:
        """For one of `each_alone`."""
        return self._words([n for n in self._setup.passed_at or () if n not in self._setup.sizes])

    def are_told_apart_by(self, code: str, failed: TaskRecord) -> bool:
        """Whether a number in the code tells the sizes from those at which it may be right.

        Those are the sizes at which it has passed, or else the true ones. Fewer rows leave each
        row's values as they are, but a kernel that counts on their number reaches past them.
        """
        if self._setup.passed_at is None:
            in_values = all(failure.element is not None for failure in failed.failures)
            harmless = self._setup.outer if in_values else ()
            right = self._true | {name: self._now[name] for name in harmless}
        else:
            right = self._with(self._setup.passed_at)
        pairs = [
            (now, was)
            for name in self._setup.shrunk
            for now, was in zip(leaves(self._now[name]), leaves(right[name]), strict=True)
            if now != was
        ]
        numbers = _numbers_in(code, set(self._setup.shrunk)) | {_LEAST_TILE}
        return any(_tells_apart(number, *pair) for number in numbers for pair in pairs)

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


def _from(start: Sizes, problem: ProblemFile, placement: Placement) -> Shrunk:
    return shrink(problem, placement, 2 * SMALL, start)


def _tells_apart(number: int, now: int, was: int) -> bool:
    """It may be a tile that only one of them fills, a bound between them, or a product of one."""
    if number < 2:
        return False
    return (now % number == 0) != (was % number == 0) or now <= number <= was or number % was == 0


def _numbers_in(code: str, resized: set[str]) -> set[int]:
    """Its integers, those in embedded C++ too, but not those of globals that are resized."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return set()
    copied = resized & global_sizes(code).keys()
    skipped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) in copied:
            skipped |= set(map(id, ast.walk(statement)))
    numbers = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and id(node) not in skipped:
            text = _COMMENT.sub("", str(node.value))
            numbers |= {int(number) for number in _NUMBER.findall(text) if len(number) < 19}
    return numbers
