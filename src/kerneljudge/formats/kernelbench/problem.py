"""A problem's cases, and what is due on each."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Case, CaseRng
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.kernelbench import memory
from kerneljudge.formats.kernelbench.downsizing import SMALL, effort
from kerneljudge.formats.kernelbench.expectation import ProblemExpectation
from kerneljudge.formats.kernelbench.loading import task_problem
from kerneljudge.formats.kernelbench.problem_file import ProblemFault, problem_code
from kerneljudge.formats.kernelbench.runner import reference_runner
from kerneljudge.formats.kernelbench.slices import Inputs, Slices, find_slices
from kerneljudge.formats.kernelbench.structure import STIRRED, held_in_domain, held_like
from kerneljudge.formats.kernelbench.variants import (
    IF_UNSIGNED,
    VARIANTS,
    varied_inputs,
)
from kerneljudge.formats.kernelbench.weakness import weaknesses, with_leaves
from kerneljudge.formats.kernelbench.weights import trivial_weights
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.functions import (
    FunctionExpectation,
    expect_function,
    form_of,
    run_repeatably,
)
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import is_inexact, leaves, tensors

_OWN = "own/0"


class ProblemSubject:
    variants: tuple[str, ...] = tuple(VARIANTS)
    gradient_variants: tuple[str, ...] = ("signed", "large")

    def __init__(self, task: Task, settings: Settings) -> None:
        self._problem, self._make = task_problem(task, settings)
        self.setup, self._settings, self._key = self._make.setup, settings, task.key
        self.labels, self.notes = list(self.setup.labels), list(self.setup.notes)
        self.tolerance = Tolerance(settings.precision)
        self._limit = memory.memory_limit(settings)
        self._slices: dict[bool, Slices] = {}  # without gradients, and with them
        self._finite: list[bool] = []  # which outputs are, on the problem's own inputs
        self._shapes: list[Any] = []  # of the outputs that have gradients
        if memory.held_bytes(self.setup) >= self._limit:
            raise InputError(memory.refusal(self.setup, settings))
        self.reference = reference_runner(self._make)

    def remark(self, label: str | None, note: str) -> None:
        self.labels += [label] if label and label not in self.labels else []
        self.notes += [note] * (note not in self.notes)

    def cases(self) -> Iterator[Case]:
        return map(held_in_domain, self._cases())

    def _cases(self) -> Iterator[Case]:
        yield self._own_case()
        variants, gradients = self.variants, self.gradient_variants
        if self._settings.shrink and effort(self.setup.footprint) > 16 * SMALL:
            variants = gradients = ("large",)
            self.remark(None, "It is large even when shrunk, so it gets one variant of its inputs.")
        else:
            yield Case("own/1", self._inputs("own/1"), {})
        yield from self._variant_cases(variants)
        instance = self.reference.instance()
        more = {"weights": "varied"} if instance and trivial_weights(instance.model) else {}
        if more:
            about = "zero and unit weights moved"
            yield Case("weights/0", self._inputs("weights/0"), more, about)
        if self.setup.backward:
            yield self._with_cotangents(self._own_case())
            yield from map(self._with_cotangents, self._variant_cases(gradients))
            if more:
                yield self._with_cotangents(Case("weights/0", self._inputs(_OWN), more, about))

    def timing_cases(self) -> Iterator[Case]:
        if memory.timing_bytes(self.setup) > self._limit:
            needed = memory.show_size(memory.timing_bytes(self.setup))
            self.remark(None, f"Not timed: that takes about {needed}. See --max-memory.")
            return
        case = held_in_domain(replace(self._own_case(), id="timed/0"))
        if STIRRED in case.kwargs:
            self.remark(
                None, "Its inputs have a structure to keep, so every timed call gets the same."
            )
        yield self._with_cotangents(case) if self.setup.backward else case

    def is_overhead(self, case: Case) -> bool:
        return False

    def expect(self, case: Case) -> Expectation | None:
        inputs = case.args, case.kwargs
        due = self._expect_whole(inputs) if self._pieces() <= 1 else self._expect_slices(inputs)
        if case.id == _OWN:
            self._look_for_weakness(due)
        varied = case.kwargs.get("weights") == "varied"
        return ProblemExpectation(**vars(due), remark=self.remark, varied=varied)

    def _seed(self, name: str) -> int:
        return CaseRng(self._settings.seed, self._key.name, name).python.getrandbits(32)

    def _inputs(self, name: str) -> tuple[Any, ...]:
        return self._make.placement.values(self._problem.inputs(self._seed(name)))  # type: ignore[no-any-return]

    def _own_case(self) -> Case:
        args = self._inputs(_OWN)
        if not self._finite:
            with problem_code("The problem itself"):
                outputs = tensors(named_leaves(self._run((args, {})).result))
            self._finite = [_is_finite(output) for output in outputs]
            self._shapes = [(o.shape, o.dtype, o.device) for o in outputs if is_inexact(o)]
        return Case(_OWN, args, {})

    def _run(self, inputs: Inputs) -> Outcome:
        return run_repeatably(self.reference, Outcome(None, *inputs))

    def _try(self, inputs: Inputs) -> Outcome | None:
        try:
            with problem_code("The problem"):
                return self._run(inputs)
        except ProblemFault:
            return None

    def _variant_cases(self, names: tuple[str, ...]) -> Iterator[Case]:
        signed = True
        for name in names:
            if name == IF_UNSIGNED and signed:
                continue
            cases = self._within_domain(name)
            signed &= name != "huge" or (len(cases) == 1 and cases[0].id == name + "/0")
            if not cases:
                self.remark(None, f"Not judged on {VARIANTS[name].about}: outside its domain.")
            while cases:
                yield cases.pop(0)

    def _within_domain(self, name: str) -> list[Case]:
        """With every input varied if the reference stays finite; otherwise one at a time."""
        variant, seed = VARIANTS[name], self._seed(name)
        try:
            args = self._make.placement.values(varied_inputs(self._problem, seed, variant))
        except ProblemFault:
            return []
        if self._accepts(args):
            return [Case(f"{name}/0", args, {}, variant.about)]
        own, cases = leaves(self._inputs(name)), []
        floating = [p for p, leaf in enumerate(leaves(args)) if is_inexact(leaf)]
        for position in floating if floating[1:] else ():
            mixed = with_leaves(
                args, [*own[:position], leaves(args)[position], *own[position + 1 :]]
            )
            about = f"{variant.about} in input {position}"
            cases += [Case(f"{name}/{position + 1}", mixed, {}, about)] * self._accepts(mixed)
        return cases

    def _accepts(self, args: tuple[Any, ...]) -> bool:
        if (outcome := self._try((args, {}))) is None:
            return False
        outputs = zip(tensors(named_leaves(outcome.result)), self._finite, strict=False)
        return all(_is_finite(output) for output, finite in outputs if finite)

    def _with_cotangents(self, case: Case) -> Case:
        if not self._shapes:
            self.remark(None, "No gradient is judged: the problem has no floating output.")
        rng = CaseRng(self._seed(case.id), "cotangents")
        seeds = [rng.normal(shape).to(device, dtype) for shape, dtype, device in self._shapes]
        about = ", ".join(filter(None, (case.about, "with gradients")))
        kwargs = case.kwargs | {"cotangents": seeds}
        return replace(case, id=f"backward-{case.id}", kwargs=kwargs, about=about)

    def _pieces(self) -> float:
        return memory.slices_needed(self.setup, self._limit)

    def _expect_whole(self, inputs: Inputs) -> FunctionExpectation:
        if "cotangents" in inputs[1]:
            with problem_code("The problem's backward pass"):
                self._run(inputs)
        self.reference.instance(inputs[1].get("weights") == "varied")
        with torch.no_grad():
            return expect_function(self.reference, inputs[0], inputs[1], self.tolerance)

    def _expect_part(self, inputs: Inputs) -> FunctionExpectation | None:
        return self._expect_whole(inputs) if self._try(inputs) else None

    def _expect_slices(self, inputs: Inputs) -> FunctionExpectation:
        with problem_code("The problem itself"):
            due = form_of(Outcome(None, *inputs), self._run(inputs))
        if not due.writable:  # one copy of the inputs is enough
            due.reference = Outcome(due.reference.result, *inputs)
        backward, results = "cotangents" in inputs[1], list(due.reference.result.values())
        if backward not in self._slices:
            counts = self._pieces(), memory.slices_wanted(self.setup)
            found = find_slices(inputs, results, counts, self._expect_part)
            if found is None:
                why = ", since its rows are too few, too long or not independent"
                raise InputError(memory.refusal(self.setup, self._settings, why))
            self._slices[backward] = found
            self.remark("sliced", f"The truth is computed {found.step:,} rows at a time.")
        due.defining_property = partial(self._slices[backward].check, inputs, self._expect_part)
        return due

    def _look_for_weakness(self, due: FunctionExpectation) -> None:
        others = held_like(self._inputs("own/1"), due.inputs.kwargs)
        kwargs = due.inputs.kwargs
        if slices := self._slices.get(False):
            others = slices.inputs((others, kwargs), 0)[0]
            due = self._expect_whole(slices.inputs((due.inputs.args, kwargs), 0))
        for why in weaknesses(due, others, lambda args: self._try((args, kwargs))):
            self.remark("weak", f"A weak problem: on its own inputs, {why}.")


def _is_finite(tensor: Tensor) -> bool:
    return not is_inexact(tensor) or bool(tensor.sum().isfinite() or tensor.isfinite().all())
