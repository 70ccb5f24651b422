"""A problem's cases, and what is expected on each."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial, update_wrapper
from pathlib import Path
from typing import Any

import torch

from kerneljudge.core.case import OPTIONS, Case, CaseRng, Function
from kerneljudge.core.memory import show_size
from kerneljudge.core.own_checks import Closeness, OwnRule
from kerneljudge.core.problem import Contract, Problem
from kerneljudge.core.records import Task, TaskRecord
from kerneljudge.core.runtime import Runtime
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.halving import effort
from kerneljudge.formats.function.modules import ProblemFault, problem_code
from kerneljudge.formats.kernelbench import memory
from kerneljudge.formats.kernelbench.coarse import assess_coarsely, first_rows
from kerneljudge.formats.kernelbench.downsizing import SMALL
from kerneljudge.formats.kernelbench.expectation import ProblemExpectation
from kerneljudge.formats.kernelbench.files import SOLUTION_CLASS
from kerneljudge.formats.kernelbench.loading import task_problem
from kerneljudge.formats.kernelbench.runner import (
    CALLS,
    Runner,
    has_varied_weights,
    reference_runner,
)
from kerneljudge.formats.kernelbench.setup import OWN
from kerneljudge.formats.kernelbench.slices import Inputs, Slices, find_slices
from kerneljudge.formats.kernelbench.solution import load_solution, solution_runner
from kerneljudge.formats.kernelbench.statement import statement
from kerneljudge.formats.kernelbench.true_launches import check_true_launches
from kerneljudge.formats.kernelbench.true_sizes import TrueSizes, may_be_sizes
from kerneljudge.formats.kernelbench.weakness import weaknesses
from kerneljudge.formats.kernelbench.weights import trivial_weights
from kerneljudge.inputs.arguments import replaced
from kerneljudge.inputs.calling import COTANGENTS
from kerneljudge.inputs.draws import IF_UNSIGNED, VARIANTS, varied_draws
from kerneljudge.inputs.holding import is_all_held, with_structure_held
from kerneljudge.inputs.search import SLACK, Search
from kerneljudge.inputs.waivers import waivers_for
from kerneljudge.numerics.arguments import Scratch, positional_names, scratch_arrays
from kerneljudge.numerics.assertions import RaisingAssertions
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.functions import (
    FunctionExpectation,
    expect_function,
    form_of,
)
from kerneljudge.numerics.leniency import half_eps, negligible, typical_size
from kerneljudge.numerics.nested import unflatten
from kerneljudge.numerics.repeatable import run_repeatably
from kerneljudge.numerics.results import named_leaves
from kerneljudge.numerics.tensors import is_finite, is_inexact, leaves, tensors

_FURTHER_CASES, _SEARCHED_EFFORT = 8, 4 * SMALL
_CALLS_WITH_STATE = 3


class KernelBenchProblem(Problem):
    contract = Contract(defines=SOLUTION_CLASS)
    assume = ("scalars", "contiguous", "sizes", "nonempty")
    shares_truths = True
    searched = True  # beyond the variants of its draws
    variants: tuple[str, ...] = tuple(VARIANTS)
    gradient_variants: tuple[str, ...] = ("signed", "large")

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        self._problem, self._make = task_problem(task, settings)
        self.setup = self._make.setup
        self.tolerance = Tolerance(settings.precision, slack=settings.slack or SLACK)
        self.is_resized = bool(self.setup.sizes)
        if self._is_brief:  # the solution has met the guards at other sizes
            self.contract = replace(self.contract, probed=False)
        self._held: tuple[int, ...] = ()  # of the problem's own inputs, and so of their variants
        self._slices: dict[bool, Slices] = {}  # without gradients, and with them
        self._in_float64: Runner | None = None  # only if its budget is coarse
        self._finite: list[bool] = []  # which outputs are, on the problem's own inputs
        self._usual_sizes: list[float] = []  # of those outputs
        self._forms: list[Any] = []  # of its results; None for one that has no gradient

    @cached_property
    def reference(self) -> Runner:
        return reference_runner(self._make)

    @cached_property
    def _named(self) -> Function:
        """The reference, with the names that `Model.forward` has for its arguments."""
        forward = partial(getattr(self._problem.module.Model, "forward", self.reference), None)
        return update_wrapper(partial(self.reference), forward, assigned=(), updated=())

    @property
    def _scratch(self) -> Scratch:
        return getattr(self._problem.module, "SCRATCH", ())

    @cached_property
    def _limit(self) -> int:
        return memory.memory_limit(self.settings)

    @property
    def is_emulated(self) -> bool:
        return self.setup.emulated or self._problem.emulator.emulated

    def check_feasible(self) -> None:
        if memory.held_bytes(self.setup, self.settings.device) >= self._limit:
            raise InputError(memory.refusal(self.setup, self.settings))

    def two_workers_fit(self) -> bool:
        return memory.two_workers_fit(self.setup, self.settings.device, self._limit)

    def candidate(self, folder: Path) -> Function:
        if self.kernel.builtin:
            return self.built_by(self.runtime)
        solution = load_solution(self.kernel, self._problem, folder)
        if self.setup.shrunk and not self._is_brief:
            check_true_launches(self.task, self.settings, folder)
        return solution_runner(solution, self._problem, self._make)

    def built_by(self, runtime: Runtime) -> Function:
        return reference_runner(self._make, partial(runtime.build, random=self.setup.random))

    def own_rule(self, case: Case) -> OwnRule | None:
        if case.role != "given" or case.options or self.task.format != "kernelbench":
            return None
        tolerance = "1e-2" if self.task.key.dtype in ("float16", "bfloat16") else "1e-4"
        close = Closeness(float(tolerance), float(tolerance))
        return OwnRule("KernelBench", f"allclose at {tolerance}", close)

    def statement(self) -> str:
        return statement(self.task, self.setup, self.settings)

    def cases(self) -> Iterator[Case]:
        names = tuple(positional_names(self._named))
        for case in self._cases():
            yield replace(case, held=self._held, names=names)
            del case

    def at_true_lengths(self) -> Iterator[Task | str]:
        return self._true_sizes.each_alone() if self.setup.shrunk else iter(())

    def at_truer_sizes(self, failed: TaskRecord) -> Task | None:
        return self._true_sizes.nearest() if may_be_sizes(self.task, failed) else None

    def sizes_may_explain(self, failed: TaskRecord) -> bool:
        return may_be_sizes(self.task, failed) and self._true_sizes.are_told_apart_by(failed)

    @property
    def true_lengths(self) -> str:
        return self._true_sizes.restored

    @property
    def _true_sizes(self) -> TrueSizes:
        """Made anew each time, since `pass_to` changes the task's solution."""
        return TrueSizes(self.task, self.settings)

    @property
    def _is_brief(self) -> bool:
        return self.setup.passed_at is not None

    def _cases(self) -> Iterator[Case]:
        yield self._own_case()
        if self._is_brief:
            yield from self._variant_cases(("signed",))
            return
        variants, gradients = self.variants, self.gradient_variants
        is_shrunk = self.settings.shrink or self.setup.emulated
        if is_shrunk and effort(self.setup.footprint) > 16 * SMALL:
            variants = gradients = ("large",)
            self.remark(None, "It is large even when shrunk, so it gets one variant of its inputs.")
        else:
            yield Case("own/1", self._inputs("own/1"), {})
        yield from self._variant_cases(variants)
        instance = self.reference.instance()
        has_trivial = instance and trivial_weights(instance.model)
        if has_trivial:
            yield self._weights_case(self._inputs("weights/0"))
        if self.setup.stateful and self._pieces() <= 1:
            about, calls = "several calls in a row", {CALLS: _CALLS_WITH_STATE}
            yield Case("calls/0", self._inputs(OWN), {}, about, options=calls, role="core")
        if self.setup.backward:
            yield self._with_cotangents(self._own_case())
            yield from map(self._with_cotangents, self._variant_cases(gradients))
            if has_trivial:
                yield self._with_cotangents(self._weights_case(self._inputs(OWN)))
        yield from self._searched_cases()

    def _weights_case(self, args: tuple[Any, ...]) -> Case:
        about, options = "zero and unit weights moved", {"weights": "varied"}
        return Case("weights/0", args, {}, about, options=options, role="core")

    def _searched_cases(self) -> Iterator[Case]:
        """What no change of the draws gives: outliers, knees, and other labels and masks."""
        if not self.searched:
            return
        thorough, cost = self.settings.thorough, effort(self.setup.footprint)
        if self._pieces() > 1 or (cost > _SEARCHED_EFFORT and not thorough):
            self.remark(None, "It is too large for the search beyond its draws. See --shrink.")
            return
        for case in self._search.invented(None if thorough else _FURTHER_CASES):
            yield replace(case, may_refuse=False)

    @cached_property
    def _search(self) -> Search:
        # Its inputs are always finite, so a solution is held to more only on request.
        assume = (*self.assumptions, *(() if self.settings.thorough else ("finite",)))
        with problem_code("The problem itself"), torch.no_grad():
            args, seed, scratch = self._inputs(OWN), self._seed("search"), self._scratch
            return Search(self._named, args, scratch=scratch, assume=assume, seed=seed, drawn=True)

    def timing_cases(self) -> Iterator[Case]:
        if memory.timing_bytes(self.setup, self.settings.device) > self._limit:
            needed = show_size(memory.timing_bytes(self.setup, self.settings.device))
            self.remark(None, f"Not timed: that takes about {needed}. See --max-memory.")
            return
        case = replace(self._own_case(), id="timed/0", held=self._held)
        if is_all_held(case):
            self.remark(
                None, "Its inputs have a structure to keep, so every timed call gets the same."
            )
        yield self._with_cotangents(case) if self.setup.backward else case

    def expect(self, case: Case) -> Expectation | None:
        inputs, whole = case.arguments, self._pieces() <= 1
        expect = partial(self._expect_whole, extreme=case.extreme)
        expected = expect(inputs) if whole else self._expect_slices(inputs, case.extreme)
        if case.id == OWN and not self._is_brief:
            self._look_for_weakness(expected)
        waivers = []
        if whole and case.family == "special":
            waivers = waivers_for(self._search.space, case, expected)
        elif whole and case.extreme:
            waivers = [negligible(self._usual_sizes, half_eps(tensors(case.args)))]
        varied = has_varied_weights(case.options)
        return ProblemExpectation(
            **vars(expected), waivers=waivers, remark=self.remark, varied=varied
        )

    def _seed(self, name: str) -> int:
        return CaseRng(self.settings.seed, self.task.key.name, name).python.getrandbits(32)

    def _inputs(self, name: str) -> tuple[Any, ...]:
        return self._make.placement.values(self._problem.inputs(self._seed(name)))  # type: ignore[no-any-return]

    def _own_case(self) -> Case:
        args = self._inputs(OWN)
        if not self._finite:
            with problem_code("The problem itself"):
                results = named_leaves(self._run((args, {})).result).values()
            outputs = tensors(list(results))
            self._finite = list(map(is_finite, outputs))
            self._usual_sizes = list(map(typical_size, outputs))
            self._held = with_structure_held(Case(OWN, args, {})).held
            self._forms = [(r.shape, r.device, r.dtype) if is_inexact(r) else None for r in results]
        return Case(OWN, args, {})

    def _run(self, inputs: Inputs) -> Outcome:
        return run_repeatably(self.reference, Outcome(None, *inputs))

    def _try(self, inputs: Inputs) -> Outcome | None:
        raising = nullcontext() if self.settings.device == "cpu" else RaisingAssertions()
        try:
            with problem_code("The problem"), raising:
                return self._run(inputs)
        except ProblemFault:
            return None

    def _variant_cases(self, names: tuple[str, ...]) -> Iterator[Case]:
        takes_signs = True
        for name in names:
            if name == IF_UNSIGNED and takes_signs:
                continue
            cases, together = self._within_domain(name)
            if name == "huge":
                takes_signs = together
            if not cases:
                self.remark(None, f"Not judged on {VARIANTS[name].about}: outside its domain.")
            while cases:
                yield cases.pop(0)

    def _within_domain(self, name: str) -> tuple[list[Case], bool]:
        """A variant's cases, and whether it varies all inputs together.

        It does if the reference then stays finite. Otherwise they are varied one at a time.
        """
        variant, seed = VARIANTS[name], self._seed(name)
        varied = partial(Case, extreme=variant.extreme, role="core")
        try:
            args = self._make.placement.values(
                varied_draws(partial(self._problem.inputs, seed), variant)
            )
        except ProblemFault:
            return [], False
        if self._accepts(args):
            return [varied(f"{name}/0", args, {}, variant.about)], True
        own, cases = leaves(self._inputs(name)), []
        floating = [p for p, leaf in enumerate(leaves(args)) if is_inexact(leaf)]
        if len(floating) > 1:
            for position in floating:
                mixed = unflatten(args, replaced(own, {position: leaves(args)[position]}))
                about = f"{variant.about} in input {position}"
                if self._accepts(mixed):
                    cases.append(varied(f"{name}/{position + 1}", mixed, {}, about))
        return cases, False

    def _accepts(self, args: tuple[Any, ...]) -> bool:
        if (outcome := self._try((args, {}))) is None:
            return False
        outputs = zip(tensors(named_leaves(outcome.result)), self._finite, strict=False)
        return all(is_finite(output) for output, finite in outputs if finite)

    def _with_cotangents(self, case: Case) -> Case:
        if not any(self._forms):
            self.remark(None, "No gradient is judged: the problem has no floating output.")
        rng = CaseRng(self._seed(case.id), "cotangents")
        seeds = [form and rng.normal(form[0]).to(*form[1:]) for form in self._forms]
        options = case.options | {COTANGENTS: seeds}
        return replace(case.also("with gradients"), id=f"backward-{case.id}", options=options)

    def _pieces(self) -> float:
        return memory.slices_needed(self.setup, self.settings.device, self._limit)

    def _expect_whole(self, inputs: Inputs, extreme: bool = False) -> FunctionExpectation:
        options = inputs[1].get(OPTIONS, {})
        if COTANGENTS in options:
            with problem_code("The problem's backward pass"):
                self._run(inputs)
        self.reference.instance(has_varied_weights(options))
        with torch.no_grad():
            tolerance = replace(self.tolerance, extreme=extreme)
            return expect_function(
                self._named, inputs[0], inputs[1], tolerance, scratch=self._scratch
            )

    def _expect_part(self, inputs: Inputs, extreme: bool = False) -> FunctionExpectation | None:
        return self._expect_whole(inputs, extreme) if self._try(inputs) else None

    def _expect_slices(self, inputs: Inputs, extreme: bool) -> FunctionExpectation:
        with problem_code("The problem itself"):
            given, own = Outcome(None, *inputs), self._run(inputs)
        expected = form_of(given, own, scratch_arrays(self._named, given, self._scratch))
        if not expected.writable:  # one copy of the inputs is enough
            expected.reference = Outcome(expected.reference.result, *inputs)
        backward = COTANGENTS in inputs[1].get(OPTIONS, {})
        if backward not in self._slices:
            counts = self._pieces(), memory.slices_wanted(self.setup, self.settings.device)
            found = find_slices(inputs, expected.reference, counts, self._expect_part)
            if found:
                self.remark("sliced", f"The truth is computed {found.step:,} rows at a time.")
            else:
                found = self._prepare_coarse(inputs)
            self._slices[backward] = found
        expected.tolerance = replace(self.tolerance, extreme=extreme)
        expect_part = partial(self._expect_part, extreme=extreme)
        if self._in_float64:
            expected.in_parts = partial(assess_coarsely, self._in_float64, expected.reference)
        else:
            expected.in_parts = partial(self._slices[backward].assess, inputs, expect_part)
        return expected

    def _prepare_coarse(self, inputs: Inputs) -> Slices:
        """Turn to a coarse budget, and give the rows in which weaknesses are looked for."""
        possible = memory.float64_fits(self.setup, self.settings.device, self._limit)
        plain = self.task.key.dtype == "float32" and self.settings.precision == "full"
        cut = first_rows(inputs, self._pieces(), self._expect_part) if possible and plain else None
        if cut is None:
            why = ", since its rows are too few, too long or not independent"
            raise InputError(memory.refusal(self.setup, self.settings, why))
        wide = replace(self._make.placement, dtype=torch.float64)
        self._in_float64 = reference_runner(replace(self._make, placement=wide))
        return cut

    def _look_for_weakness(self, expected: FunctionExpectation) -> None:
        others = self._inputs("own/1")
        kwargs = expected.inputs.kwargs
        if slices := self._slices.get(False):
            others = slices.inputs((others, kwargs), 0)[0]
            expected = self._expect_whole(slices.inputs((expected.inputs.args, kwargs), 0))
        for why in weaknesses(expected, others, lambda args: self._try((args, kwargs))):
            self.remark("weak", f"A weak problem: on its own inputs, {why}.")
