"""The stress suite: keep an operator's valid arguments, and vary the rest."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch

from kerneljudge.core.case import Case, CaseRng
from kerneljudge.formats.aten.gradients import backward_calls
from kerneljudge.formats.aten.opinfo import Samples, as_writing
from kerneljudge.formats.aten.stress import values
from kerneljudge.formats.aten.stress.generate import Template, generate, with_layout
from kerneljudge.formats.aten.stress.recipes import (
    GPU_TIMING_RECIPES,
    MODE_RECIPES,
    RANDOM_RECIPES,
    RECIPES,
    REDUCTION_RECIPES,
    TIMING_RECIPES,
    Recipe,
)
from kerneljudge.formats.aten.stress.traits import Trait
from kerneljudge.numerics.calls import Call, functional_sibling
from kerneljudge.numerics.rules import operator_rule
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.torchapi import Operator

_TRIES = 8
_MOST_MODES = 14
_TEMPLATE_LIMIT = 1 << 16  # elements: every case and probe is at least as large as its template


class Stress:
    """In-place, `out=` and backward operators are stressed through the one that they follow."""

    def __init__(self, op: Operator, samples: Samples, dtype: str, seed: int) -> None:
        self._op, self._samples, self._name = op, samples, (op, dtype)
        self._functional = functional_sibling(op) or op
        self._forward = samples.parent(self._functional)
        self._random = operator_rule(op).kind == Kind.RANDOM
        self._seed = seed

    def cases(self, rounds: int, other_scalars: bool) -> Iterator[Case]:
        """All its cases. The seed gives only values, so no kind of case is met just sometimes."""
        for number, (recipe, templates) in enumerate(rounds * list(self._plan())):
            if recipe.scalars and not other_scalars:
                continue
            name = f"stress/{number}"
            if call := self._make(recipe, CaseRng(*self._name, name, values=self._seed), templates):
                yield Case(name, call.args, call.kwargs, str(recipe), role="further")
                if self._random and number == 0:
                    about = "the same call again"
                    yield Case(f"{name}-again", call.args, call.kwargs, about, role="further")

    def _plan(self) -> Iterator[tuple[Recipe, list[Template]]]:
        for recipe in RANDOM_RECIPES if self._random else RECIPES:
            yield recipe, self._templates
        if self._random or not self._templates:
            return
        modes: dict[tuple[Any, ...], list[Template]] = {}
        for template in self._templates:
            modes.setdefault(template.mode, []).append(template)
        recipes = () if self._templates[0].is_cheap else REDUCTION_RECIPES
        if len(modes) > 1:
            recipes += MODE_RECIPES
        for templates in sorted(modes.values(), key=len, reverse=True)[:_MOST_MODES]:
            for recipe in recipes:
                yield recipe, templates

    def large_cases(self) -> Iterator[Case]:
        """Cases to time. Their shapes do not depend on the seed, so runs can be compared."""
        larger = self._samples.device != "cpu" and all(t.is_cheap for t in self._templates)
        for number, recipe in enumerate(GPU_TIMING_RECIPES if larger else TIMING_RECIPES):
            made = (
                self._make(recipe, CaseRng(*self._name, number, n), self._templates)
                for n in range(4)
            )
            if calls := [call for call in made if call]:
                call = max(calls, key=_plainness)
                yield Case(f"shapes/{number}", call.args, call.kwargs)

    @cached_property
    def _templates(self) -> list[Template]:
        source = self._forward or self._functional
        if Trait.ADDRESSES_MEMORY.of(source):
            return []
        calls = self._samples.calls(source) or self._samples.calls(self._op)
        full = [call for call in calls if all(tensor.numel() for tensor in call.tensors())]
        shaped = [call for call in full if any(tensor.numel() > 1 for tensor in call.tensors())]
        small = [c for c in shaped if max(map(torch.numel, c.tensors())) <= _TEMPLATE_LIMIT]
        return [Template(_with_valid_eps(call.copy("cpu"))) for call in small or shaped or full]

    def _make(self, recipe: Recipe, rng: CaseRng, templates: list[Template]) -> Call | None:
        if not templates:
            return None
        for attempt in range(_TRIES):
            template = rng.python.choice(templates)
            call = generate(template, recipe, rng, exact=attempt < _TRIES - 2)
            if call and self._samples.device != "cpu":
                call = call.copy(self._samples.device)
            if call and self._forward:
                call = self._backward(call, recipe, rng)
            if call and call.op is not self._op:
                call = as_writing(call, self._op)
                call = call and _with_out_laid_out(call, recipe, rng)
            if call:
                return call
        return None

    def _backward(self, forward: Call, recipe: Recipe, rng: CaseRng) -> Call | None:
        if recipe.values in values.NON_FINITE:  # a gradient there is a convention
            return None

        def gradient(output: torch.Tensor) -> torch.Tensor:
            kind = "positive" if recipe.values == "positive" else "signed"
            return values.draw(kind, output, rng).to(output.device)

        found = backward_calls(forward, gradient) or []
        return next((call for call in found if call.op is self._functional), None)


def _with_out_laid_out(call: Call, recipe: Recipe, rng: CaseRng) -> Call:
    if "out" not in call.named or recipe.layout is None or not call["out"].is_cpu:
        return call
    return call.replace(out=with_layout(call, recipe, rng)["out"])


def _plainness(call: Call) -> tuple[int, int]:
    """Prefer a case that is large, and large in all its tensors."""
    sizes = [tensor.numel().bit_length() for tensor in call.tensors()] or [0]
    return max(sizes) // 3, sum(sizes)


def _with_valid_eps(call: Call) -> Call:
    """With OpInfo's negative eps made positive, since a variance may cancel it."""
    eps = call.get("eps")
    return call.replace(eps=-eps) if isinstance(eps, float) and eps < 0 else call
