"""Scaling a problem down: halve its named sizes, the outer ones first, while it still runs."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from kerneljudge.numerics.nested import leaves

# Statistics of fewer values are so ill-conditioned that a deep model's budget would be useless.
_LEAST_POPULATION = 16
_MAX_ROUNDS, _MAX_PAIRED = 40, 6

Sizes = dict[str, Any]


@dataclass(frozen=True)
class Footprint:
    """What one call of a problem takes. The first five are bytes."""

    inputs: int = 0
    weights: int = 0
    outputs: int = 0
    peak: int = 0  # of the results that are alive at once
    results: int = 0  # of every operator together
    calls: int = 0
    products: int = 0  # multiplications in matrix products and convolutions
    population: int | None = None  # the fewest values that a normalisation averages
    shapes: tuple[tuple[int, ...], ...] = ()  # of its inputs


def effort(footprint: Footprint) -> float:
    """Roughly the time that a budget takes, in elements of an elementwise operator."""
    elements = (footprint.inputs + footprint.weights + footprint.results) / 4
    return elements + footprint.products / 100 + footprint.calls * 2000


def halve(
    sizes: Sizes,
    halved: Callable[[str, Any], Any],
    trial: Callable[[Sizes], Footprint | None],
    target: float,
) -> tuple[list[tuple[Sizes, Footprint]], list[str]]:
    """Every step towards the `target` effort, the smallest last; and the sizes that count rows.

    `halved(name, size)` is the size itself once that is the least. `trial` gives None where the
    problem does not run, or is too large to try.
    """

    def cut(sizes: Sizes, names: list[str]) -> Sizes:
        return sizes | {name: halved(name, sizes[name]) for name in names}

    for _ in range(_MAX_ROUNDS):  # until it is within the trial's limits
        if start := trial(sizes):
            break
        if (smaller := cut(sizes, list(sizes))) == sizes:
            return [], []
        sizes = smaller
    else:
        return [], []
    steps = [(sizes, start)]
    if effort(start) <= target:
        return steps, []
    outer: list[str] = []

    def better(names: list[str]) -> tuple[Sizes, Footprint] | None:
        last, was = steps[-1]
        now = cut(last, names)
        footprint = trial(now) if now != last else None
        return (now, footprint) if footprint and _is_better(footprint, was) else None

    def helps(names: list[str]) -> bool:
        step = better(names)
        if step and _cuts_only_rows(step[1], start):
            outer.extend(names)
        return step is not None

    def descend(groups: list[list[str]]) -> None:
        while groups and effort(steps[-1][1]) > target:
            if step := better([name for group in groups for name in group]):
                steps.append(step)
                continue
            for group in list(groups):
                if step := better(group):
                    steps.append(step)
                else:
                    groups.remove(group)

    groups = _groups(sizes, helps)
    descend([group for group in groups if group[0] in outer])
    descend([group for group in groups if group[0] not in outer])
    return steps, outer


def _cuts_only_rows(now: Footprint, was: Footprint) -> bool:
    """The first dimension of some inputs that have others, and no weight."""
    changed = [(new, old) for new, old in zip(now.shapes, was.shapes, strict=False) if new != old]
    rows = all(new[1:] == old[1:] for new, old in changed)
    return now.weights == was.weights and rows and any(len(old) > 1 for _, old in changed)


def _groups(sizes: Sizes, helps: Callable[[list[str]], bool]) -> list[list[str]]:
    """The sizes worth halving. One that fails alone may be tied to its equals, or to one other."""
    equals: dict[int, list[str]] = {}
    groups = [[name] for name in sizes if helps([name])]
    left = [name for name in sizes if [name] not in groups]
    for name in left:
        equals.setdefault(max(n for n in leaves(sizes[name]) if type(n) is int), []).append(name)
    for names in [*equals.values(), *map(list, combinations(left[:_MAX_PAIRED], 2))]:
        if names[1:] and set(names) <= set(left) and helps(names):
            groups.append(names)
            left = [name for name in left if name not in names]
    return groups


def _is_better(now: Footprint, was: Footprint) -> bool:
    enough = (now.population or 0) >= min(was.population or 0, _LEAST_POPULATION)
    return enough and now.outputs > 0 and effort(now) < 0.999 * effort(was)
