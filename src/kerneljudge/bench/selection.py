"""Which cells of which benchmarks a run is about."""

import itertools
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kerneljudge.bench.options import Settings
from kerneljudge.bench.protocol import Benchmark, Cell, Parameter
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.bench import BenchRun

MAX_CELLS = 100_000


@dataclass(frozen=True)
class Selected:
    benchmark: Benchmark
    cells: list[Cell]
    axis: int | None = None  # of --versus, if the benchmark has that parameter and value
    reference: int = 0  # that value's index

    def reference_of(self, cell: Cell) -> Cell:
        return tuple(self.reference if at == self.axis else index for at, index in enumerate(cell))


def is_wanted(text: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern finds the text. Without a pattern, everything is wanted."""
    try:
        return not patterns or any(re.search(pattern, text) for pattern in patterns)
    except re.error as error:
        raise InputError(f"-t {error.pattern!r} is no regular expression: {error}.") from None


def narrowed(found: BenchRun, patterns: Sequence[str]) -> BenchRun:
    """The run, with only the results whose titles a pattern finds."""
    kept = [result for result in found.results if is_wanted(result.title, patterns)]
    return replace(found, results=kept)


def matching(benchmarks: Sequence[Benchmark], patterns: Sequence[str]) -> list[Selected]:
    """Select the cells whose `name` or `name(repr, repr)` a pattern finds, as asv does."""
    chosen = []
    for benchmark in benchmarks:
        whole = is_wanted(benchmark.name, patterns)
        sizes = [len(parameter.values) for parameter in benchmark.parameters]
        if math.prod(sizes) > MAX_CELLS:
            if whole:
                raise InputError(
                    f"{benchmark.name} has {math.prod(sizes):,} cells; the limit is {MAX_CELLS:,}."
                )
            continue
        cells = [
            cell
            for cell in itertools.product(*map(range, sizes))
            if whole or is_wanted(_spelled(benchmark, cell), patterns)
        ]
        if cells:
            chosen.append(Selected(benchmark, cells))
    return chosen


def narrow(chosen: list[Selected], settings: Settings) -> list[Selected]:
    """Apply --param and --versus."""
    wanted: dict[str, list[str]] = {}
    for name, text in settings.params:
        wanted.setdefault(name, []).extend(_values_named(chosen, "--param", name, text))
    kept = [Selected(each.benchmark, _cells_with(each, wanted)) for each in chosen]
    kept = [each for each in kept if each.cells]
    if not kept:
        raise InputError("No cell has all the values that --param names.")
    if settings.versus is None:
        return kept
    if len(_values_named(kept, "--versus", *settings.versus)) > 1:
        raise InputError("--versus takes one value.")
    return [_paired(each, *settings.versus) for each in kept]


def named_benchmark(benchmarks: Sequence[Benchmark], text: str) -> Benchmark:
    """The timed benchmark whose name is `text`, or else ends in it, or else holds it."""
    timed = {each.name: each for each in benchmarks if each.is_timed}
    names = (
        [name for name in timed if name == text]
        or [name for name in timed if name.endswith(f".{text}")]
        or [name for name in timed if text in name]
    )
    if not names:
        raise InputError(
            f"--versus takes NAME=VALUE or a timed benchmark's name, and none is called '{text}'."
            + suggestion(text, timed)
        )
    if len(names) > 1:
        raise InputError(f"--versus {text} could be any of: {', '.join(names[:10])}.")
    return timed[names[0]]


def counterparts(selected: Selected, rival: Benchmark) -> dict[Cell, Cell]:
    """For each cell, the rival's with the same values, where it has one.

    Parameters go by name, or by position if the names differ. The rival may have fewer.
    """
    own = selected.benchmark.parameters
    names = [parameter.name for parameter in own]
    if all(parameter.name in names for parameter in rival.parameters):
        axes = [names.index(parameter.name) for parameter in rival.parameters]
    elif len(own) == len(rival.parameters):
        axes = list(range(len(own)))
    else:
        return {}
    indices = [{label: at for at, label in enumerate(each.labels)} for each in rival.parameters]
    found = {}
    for cell in selected.cells:
        labels = [own[axis].labels[cell[axis]] for axis in axes]
        theirs = tuple(index.get(label, -1) for index, label in zip(indices, labels, strict=True))
        if -1 not in theirs:
            found[cell] = theirs
    return found


def _spelled(benchmark: Benchmark, cell: Cell) -> str:
    reprs = (p.reprs[index] for p, index in zip(benchmark.parameters, cell, strict=True))
    return f"{benchmark.name}({', '.join(reprs)})" if cell else benchmark.name


def _indices(parameter: Parameter, text: str) -> list[int]:
    """The values that `text` spells: exactly, or else apart from case, spaces and notation."""
    if text in parameter.labels:
        return [parameter.labels.index(text)]
    return [
        index
        for index, spellings in enumerate(zip(parameter.labels, parameter.reprs, strict=True))
        if _folded(text) in map(_folded, spellings)
    ]


def _folded(text: str) -> object:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return "".join(text.split()).casefold()


def _values_named(chosen: list[Selected], flag: str, name: str, text: str) -> list[str]:
    """`text` as one value, or else as a list of them. Each must exist somewhere."""
    parameters = [parameter for each in chosen for parameter in each.benchmark.parameters]
    named = [parameter for parameter in parameters if parameter.name == name]
    if not named:
        known = sorted({parameter.name for parameter in parameters})
        hint = suggestion(name, known) or (f" There are: {', '.join(known)}." if known else "")
        raise InputError(f"{flag}: no selected benchmark has a parameter '{name}'.{hint}")
    for values in ([text], text.split(",")):
        if all(any(_indices(parameter, value) for parameter in named) for value in values):
            return values
    labels = list(dict.fromkeys(label for parameter in named for label in parameter.labels))
    raise InputError(f"{flag}: {name} is never '{text}'. It takes: {', '.join(labels[:40])}.")


def _cells_with(each: Selected, wanted: dict[str, list[str]]) -> list[Cell]:
    allowed = {
        axis: {index for text in wanted[parameter.name] for index in _indices(parameter, text)}
        for axis, parameter in enumerate(each.benchmark.parameters)
        if parameter.name in wanted
    }
    if len(allowed) < len(wanted):
        return []
    return [cell for cell in each.cells if all(cell[axis] in allowed[axis] for axis in allowed)]


def _paired(each: Selected, name: str, text: str) -> Selected:
    """Add the cells to compare with, even where the selection left them out."""
    for axis, parameter in enumerate(each.benchmark.parameters):
        if parameter.name == name and (indices := _indices(parameter, text)):
            paired = Selected(each.benchmark, each.cells, axis, indices[0])
            cells = sorted({*each.cells, *map(paired.reference_of, each.cells)})
            return replace(paired, cells=cells)
    return each
