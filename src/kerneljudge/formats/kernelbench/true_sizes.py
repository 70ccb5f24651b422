"""A shrunk problem at sizes nearer its own, where its verdict is confirmed."""

import ast
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from kerneljudge.core.records import Source, Task, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.formats.function.halving import Sizes, effort
from kerneljudge.formats.function.modules import entry_text, neighbours
from kerneljudge.formats.function.sizes import definitions
from kerneljudge.formats.kernelbench.downsizing import SMALL, Shrunk, free_sizes, halved, shrink
from kerneljudge.formats.kernelbench.loading import load_problem
from kerneljudge.formats.kernelbench.plan import plan_setup
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import Placement
from kerneljudge.formats.kernelbench.setup import OWN, Setup, setup_of
from kerneljudge.formats.kernelbench.survey import Shapes, shapes_at
from kerneljudge.numerics.tensors import leaves

_MOST_EFFORT = 40 * SMALL  # for a case or two; a matrix of 4,096 by 4,096 fits
_INTERPRETED_SHARE = 0.2  # of that, which an interpreter finishes even if it is all products
_ONE_NUMBER = 8  # bytes, at most
_SIZELESS_ERRORS = ("NameError", "AttributeError", "TypeError", "ImportError", "ModuleNotFound")
_SIZELESS = (*_SIZELESS_ERRORS, "returned ", "dtype is ")  # or another number or type of results
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_NUMBER = re.compile(r"(?<![\w.])(?<![\d.]e[-+])(\d{1,18}(?:\.\d*)?)[fuUlL]*(?![\w.])")
# Numbers that name a dimension, as in `x.size(3)`, `x.shape[3]` or `dim=3`.
_DIMENSIONS = re.compile(
    r"\.(size|stride|transpose|permute|(un)?squeeze|flatten)\([-\d, ]+\)|\.shape\[-?\d\]"
    r"|\b(dim=|(ndim|dim\(\)) *[=!]= *)-?\d\b"
)
_DEFAULT = re.compile(r"\b\w+=\d+\b")
# The ways of writing the shape of a launch or of a tile, in C++ and in Python.
_TILE_NAME = r"\b(?:\w*(?:thread|block|tile|warp|tpb|vec)\w*|[bt][mnks])"
_TILING = re.compile(
    rf"{_TILE_NAME}'?(?:: [\w.]+)?\s*[=: ]\s*\d+\s*(?=[,;)}}\n])"
    r"|\bdim3\b[ \w]*\([\d, ]*\)|, *\d+(?=>>>)|__shared__[^;]*|__launch_bounds__\(.*?\)"
    r"|SharedMemorySize, *\d+"
    r"|\+ *\d+\) */ *\d+|\b65535\b|= *\d+; *\w+ *> *0;",  # rounding up, a grid's limit, a tree
    re.IGNORECASE,
)
_UNSPELLED_TILES = {r"wmma|tl\.dot|mma\.sync": 16, r"shfl|warpSize": 32, r"(float|int)4": 4}
_DRIVERS = ("get_inputs", "get_init_inputs")  # a solution's own are never called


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
        numbers = self._numbers()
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
        numbers = self._numbers()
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
        numbers, wholes = self._numbers(), [size for size in leaves(was) if _is_size(size)]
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

    def _numbers(self) -> "_Numbers":
        assert self._task.kernel and self._task.kernel.source
        try:
            return _numbers_in(self._task.kernel.source, entry_text(self._source), self._true)
        except (SyntaxError, ValueError):  # then it did not load
            return _Numbers(set(), set())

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


@dataclass(frozen=True)
class _Numbers:
    """The whole numbers in a solution's code."""

    tiles: set[int]  # of a block's threads, or a tile's side
    others: set[int]

    def least(self, name: str, true: Any) -> Any:
        """The last of a size's halves that they do not tell from it."""
        size = true
        while (half := halved(name, size)) != size and not self.tell_apart(half, true):
            size = half
        return size

    def spell(self, size: Any) -> bool:
        return any(number % n == 0 for number in self.others for n in leaves(size) if _is_size(n))

    def tell_apart(self, now: Any, was: Any) -> bool:
        """A tile does if only `was` fills it. Any other may also be `was` itself, a product of
        it, or a size that follows from it."""
        pairs = [(a, b) for a, b in zip(leaves(now), leaves(was), strict=True) if a != b]
        return any(
            any(a % tile and not b % tile for tile in self.tiles | self.others)
            or any(a < number <= b or number % b == 0 for number in self.others)
            for a, b in pairs
        )


def _is_size(value: object) -> bool:
    return type(value) is int and value > 1


def _numbers_in(kernel: Source, problem: str, sizes: Sizes) -> _Numbers:
    """Those in embedded C++ too. What the problem's own model spells holds at every size."""
    entry = entry_text(kernel)
    mine, theirs = definitions(entry), definitions(problem)
    copied = {name for name in sizes if mine.get(name) == theirs.get(name)}
    others = (text for name, text in kernel.files.items() if name != kernel.entry)
    code = _COMMENT.sub("", "\n".join([_live_text(entry, copied), *others]))
    code, model = _DIMENSIONS.sub("", code), _live_text(problem, set(sizes))
    defaults = set(_DEFAULT.findall(model))
    code = _DEFAULT.sub(lambda found: "" if found[0] in defaults else found[0], code)
    tiles = _whole_numbers(" ".join(_TILING.findall(code)))
    tiles |= {tile for sign, tile in _UNSPELLED_TILES.items() if re.search(sign, code)}
    constants = _whole_numbers(model) - set(leaves(sizes))
    return _Numbers(tiles, _whole_numbers(_TILING.sub(" ", code)) - constants)


def _whole_numbers(text: str) -> set[int]:
    """A fraction counts as its reciprocal, by which a mean is often multiplied."""
    values = [max(value, 1 / value) for value in map(float, _NUMBER.findall(text)) if value]
    return {round(value) for value in values if abs(value / round(value) - 1) < 1e-5} - {1}


def _live_text(code: str, sizes: set[str]) -> str:
    """Without comments, the globals that are resized, or the functions that make inputs."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    tree.body = [
        statement
        for statement in tree.body
        if getattr(statement, "name", None) not in _DRIVERS
        and not (isinstance(statement, ast.Assign) and _names(statement.targets) & sizes)
    ]
    return ast.unparse(tree).replace("\\n", "\n") + "\n"


def _names(targets: list[ast.expr]) -> set[str]:
    return {node.id for part in targets for node in ast.walk(part) if isinstance(node, ast.Name)}
