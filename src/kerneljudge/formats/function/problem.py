"""A reference function and its inputs as a problem. A format that has those is only a parser."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.assumptions import Predicate, describe_assumptions, parse_assumptions
from kerneljudge.core.case import GIVEN, Arguments, Case, CaseRng, End, Function
from kerneljudge.core.problem import Problem
from kerneljudge.core.runtime import Runtime
from kerneljudge.core.sources import load_defined
from kerneljudge.formats.function.modules import ProblemFault, problem_code, seeded
from kerneljudge.formats.function.statements import quoted_files, with_rules
from kerneljudge.inputs.calling import INT32_SPAN, as_candidate, as_reference
from kerneljudge.inputs.fresh import timed_case
from kerneljudge.inputs.holding import is_all_held, with_all_held
from kerneljudge.inputs.search import PADDED, SLACK, Search
from kerneljudge.inputs.shrinking import shrink_case
from kerneljudge.inputs.thresholds import thresholds
from kerneljudge.inputs.true_lengths import stand_ins
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.repeatable import run_repeatably
from kerneljudge.numerics.tensors import deep_copy, map_tensors, tensors
from kerneljudge.runtimes.emulation import Emulator, is_emulated


@dataclass(frozen=True)
class Workload:
    """One named set of inputs."""

    name: str
    draw: Callable[[], Arguments]  # called with every generator seeded


class FunctionProblem(Problem):
    """A subclass gives `function` and `workloads`. All the rest has a default."""

    shares_truths = True
    predicates: Sequence[Predicate] = ()  # the user's own assumptions
    most_emulated_elements: float = 1 << 20  # in a workload that is tried whole
    _zeros_pass = True  # on every case so far

    @property
    @abstractmethod
    def function(self) -> Function:
        """The reference, as its author wrote it."""

    @abstractmethod
    def workloads(self) -> Sequence[Workload]:
        """Each is judged. The search starts from the first, so that should be the smallest."""

    def timed_workloads(self) -> Sequence[Workload]:
        return self.workloads()

    def solution(self, folder: Path) -> Function:
        """In a worker: the kernel, called like `function`."""
        return load_defined(self.kernel, folder)

    def search_options(self) -> dict[str, Any]:
        """More arguments of `Search`, such as a format's named axes."""
        return {}

    @property
    def kernel_source(self) -> str:
        """The text of the kernel's own Python file."""
        source = self.kernel.source
        return (source and source.entry_text) or ""

    def shown_files(self) -> dict[str, str]:
        """What a kernel's author may read."""
        return self.task.problem.files if self.task.problem else {}

    @cached_property
    def emulator(self) -> Emulator:
        """For the problem's own code, which may name CUDA."""
        return Emulator("\n".join(self.shown_files().values()), self.settings.device)

    @property
    def is_emulated(self) -> bool:
        return self.emulator.emulated

    @cached_property
    def search(self) -> Search:
        thorough = self.settings.thorough
        options = {
            "assume": [*self.assumptions, *self.predicates],
            "thorough": thorough,
            **self.search_options(),
        }
        options["small"] = is_emulated(self.task.kernel, self.settings)
        workload = self.workloads()[0]
        return self._search(workload, draw=lambda seed: self.inputs(workload, seed), **options)

    @property
    def reference(self) -> Function:
        return self.search.reference

    @property
    def may_refuse(self) -> bool:
        return not self.settings.no_refusals

    @property
    def assumptions(self) -> tuple[str, ...]:
        """A kernel that may not refuse is spared the forms that honest kernels turn down."""
        spared = () if self.may_refuse else ("nonempty", "types")
        return parse_assumptions((*super().assumptions, *spared))

    def inputs(self, workload: Workload, seed: int) -> Arguments:
        with problem_code(f"Making the inputs '{workload.name}'"), seeded(seed):
            drawn: Arguments = self.emulator.wrap(workload.draw)()
        wants_gradients = any(tensor.requires_grad for tensor in tensors(drawn))
        if wants_gradients and self.task.kernel and not self.runtime.differentiates:
            self.remark("forward only", "Its gradients are not judged: its runtime has none.")
            drawn = map_tensors(Tensor.detach, drawn)
        return drawn if self.settings.device == "cpu" else _moved(drawn, self.settings.device)

    def cases(self) -> Iterator[Case]:
        yield self.search.given()
        given = self.search.space.tensors.values()
        if given and not any(tensor.numel() for tensor in given):
            self.left_out["the example is empty, so no other input follows. Give a full one"] = 1
        for workload in self.workloads()[1:]:
            yield from self._workload_cases(workload)
        yield from self._invented(self.search)
        if self._zeros_pass and _passes_zeros(self._expectation(self.search.given())):
            self.remark("weak", "A weak problem: zeros would pass on every input that was tried.")

    def cases_after(self, case: Case, end: End) -> Iterator[Case] | None:
        if (case.id, end) == (GIVEN, "passed") and (numbers := thresholds(self.kernel_source)):
            return self._refusable(self.search.near(numbers))
        if (case.family, end) == (PADDED, "passed"):
            return self._refusable(self.search.far_cases())
        if case.family:
            search = self.search.after(case, end)
            return self._invented(search) if search else None
        if (case.role, end) != ("given", "unjudged"):
            return None
        name = case.about or "the given inputs"
        cases = stand_ins(self.search, name, (case.args, case.kwargs))
        return iter(cases) if cases else None

    def timing_cases(self) -> Iterator[Case]:
        for workload in self.timed_workloads():
            case = self._case("timed", workload)
            if not self._accepts(timed_case(case, seed=0, draw=0)):  # as when it checks a range
                case = with_all_held(case)
            if is_all_held(case):
                why = "Its inputs have a structure to keep, so every timed call gets the same."
                self.remark(None, why)
            yield case

    def expect(self, case: Case) -> Expectation | None:
        try:
            expectation = self._expectation(case)
        except ProblemFault:
            if not case.redrawn:
                raise
            self.remark(
                None, f"The reference refuses the fresh values of some calls on {case.call}."
            )
            return None
        # Rejecting zeros takes further samples, which cost most on the example. It comes last.
        if self._zeros_pass and not case.extreme and case.id != GIVEN:
            self._zeros_pass = _passes_zeros(expectation)
        return expectation

    def _expectation(self, case: Case) -> Expectation:
        tolerance = Tolerance(self.settings.precision, slack=self.settings.slack or SLACK)
        with problem_code("The reference"):
            return self.search.expect(case, tolerance)

    def shrink(self, case: Case, still_fails: Callable[[Case], bool]) -> Case:
        return shrink_case(self.search, case, still_fails)

    def candidate(self, folder: Path) -> Function:
        if self.kernel.builtin:
            return self.built_by(self.runtime)
        return as_candidate(self._repeatable(self.solution(folder)))

    def built_by(self, runtime: Runtime) -> Function:
        built = runtime.build(self.function, random=self._is_random)
        return as_reference(self._repeatable(built), self.emulator.wrap)

    def statement(self) -> str:
        given, name = self.search.given(), self.contract.defines
        rules = [
            "It takes the arguments of the reference, and writes into them what that does.",
            "Results are compared with the reference run in float64, and may differ by rounding "
            "alone.",
            f"One call, where T(shape, dtype) is a tensor: {given.call}",
            "Other inputs differ in values, sizes and layouts. It must take them all.",
            "Keep no results between calls.",
        ]
        if self.search.assume:
            rules.append(describe_assumptions(self.search.assume))
        if given.options:
            rules.append("Its gradients are checked too.")
        if not self.settings.allow_delegation:
            rules.append("Merely running the reference's own operators again is a foul.")
        files = self.shown_files()
        request = f"Write {name}, a faster version of this reference."
        return with_rules(f"{request}\n\n{quoted_files(files, next(iter(files), ''))}", rules)

    @property
    def _is_random(self) -> bool:
        return bool(self.task.spec.get("random"))

    def _repeatable(self, function: Function) -> Function:
        """A reference that draws random numbers is judged from seed 0, so this starts there."""

        def reseeded(*args: Any, **kwargs: Any) -> Any:
            torch.manual_seed(0)
            return function(*args, **kwargs)

        return reseeded if self._is_random else function

    def _seed(self, workload: Workload) -> int:
        return CaseRng(self.settings.seed, self.task.key.name, workload.name).python.getrandbits(32)

    def _search(self, workload: Workload, **options: Any) -> Search:
        seed = self._seed(workload)
        args, kwargs = self.inputs(workload, seed)
        with problem_code("The reference"):
            return Search(
                self.function,
                args,
                kwargs,
                seed=seed,
                scratch=self.contract.scratch,
                wrap=self.emulator.wrap,
                **options,
            )

    def _accepts(self, case: Case) -> bool:
        try:
            with problem_code("The reference"):
                run_repeatably(self.reference, Outcome(None, *case.arguments))
        except ProblemFault:
            return False
        return True

    def _case(self, kind: str, workload: Workload) -> Case:
        given = self._search(workload).given()
        return replace(given, id=f"{kind}/{workload.name}", about=workload.name)

    def _invented(self, search: Search) -> Iterator[Case]:
        self.terms = search.terms
        for case in self._refusable(search.invented()):
            self._remark_on(search)
            yield case
        self._remark_on(search)

    def _refusable(self, cases: Iterator[Case]) -> Iterator[Case]:
        return cases if self.may_refuse else (replace(case, may_refuse=False) for case in cases)

    def _remark_on(self, search: Search) -> None:
        for note in search.notes:
            self.remark(None, note)

    def _workload_cases(self, workload: Workload) -> Iterator[Case]:
        """The workload, or its stand-ins where an interpreter could never finish it."""
        if is_emulated(self.task.kernel, self.settings):
            arguments = self.inputs(workload, self._seed(workload))
            if sum(map(Tensor.numel, tensors(arguments))) > self.most_emulated_elements:
                cases = stand_ins(self.search, workload.name, arguments)
                if cases is None:
                    why = f"the workload {workload.name} is too large for the interpreter"
                    self.left_out[f"{why}. Judge it on a GPU, or with --shrink"] = 1
                yield from cases or ()
                if any(tensor.numel() > INT32_SPAN for tensor in tensors(arguments)):
                    yield from self._refusable(self.search.past_int32())
                return
        yield self._case("workload", workload)


def _moved(arguments: Arguments, device: str) -> Arguments:
    """With their layouts, their shared memory and their need of gradients."""
    moved: Arguments = deep_copy(arguments, device)
    for copy, given in zip(tensors(moved), tensors(arguments), strict=True):
        copy.requires_grad_(given.requires_grad)
    return moved


def _passes_zeros(expectation: Expectation) -> bool:
    """Whether a kernel would pass that gave zeros for every result, and for all that it writes."""
    reference = expectation.reference
    written = [o.of(reference) for o in expectation.outputs if o.argument is not None]

    def zeroed(tensor: Tensor) -> Tensor:
        return torch.zeros_like(tensor) if any(tensor is one for one in written) else tensor

    result = map_tensors(torch.zeros_like, reference.result)
    arguments = map_tensors(zeroed, (reference.args, reference.kwargs))
    return expectation.check(Outcome(result, *arguments)) is None
