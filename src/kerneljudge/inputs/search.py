"""The search: seeded cases for one reference, and what is expected on each."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.assumptions import Assume, parse_assumptions, words_of
from kerneljudge.core.case import GIVEN, Arguments, Case, CaseRng, End, Function
from kerneljudge.inputs.arguments import Leaves, replaced, unflatten
from kerneljudge.inputs.calling import COTANGENTS, FAR, REQUIRES_GRAD, Wrap
from kerneljudge.inputs.families import Scope, assumptions_excluding, families, is_assumed
from kerneljudge.inputs.floats import NoSuchInput, has_structure
from kerneljudge.inputs.holding import has_fresh_values
from kerneljudge.inputs.proposals import forms
from kerneljudge.inputs.proposals.bases import Bases, Proposal, interleaved
from kerneljudge.inputs.sizes import NamedAxes, Resizer, ValidSizes
from kerneljudge.inputs.space import InputSpace, Run
from kerneljudge.inputs.waivers import special_positions, waivers_for
from kerneljudge.numerics import leniency
from kerneljudge.numerics.arguments import Scratch, positional_names
from kerneljudge.numerics.formats import AS_DERIVED, Tolerance
from kerneljudge.numerics.functions import FunctionExpectation, expect_function
from kerneljudge.numerics.tensors import is_finite, is_inexact
from kerneljudge.torchapi import outside_modes

# Many inputs can tell a noisier algorithm from a small fault, where one cannot.
SLACK = 8.0
# Larger inputs are judged as given, and searched at a smaller size.
_ELEMENTS, _ELEMENTS_IF_SMALL = 1 << 13, 1 << 12
ROUNDS_IF_THOROUGH = 4
_UNREAD, PADDED = "unread", "padded"
_DRAWS_UNDER_A_PREDICATE = 6
_INTEGERS_SHOWN = 8


class Search:
    """Raises what the reference raises on the given arguments.

    `draw(seed)` gives other arguments, where a problem draws its own; `drawn` says that the
    caller has varied those draws itself, so signs and scales are left out. `axes` and `valid_sizes`
    are a format's named axes and their constraints; without them the reference is probed.
    `small` is for an interpreter. With `reduce`, large inputs are searched at a smaller size.
    `wrap` is as in `as_reference`.
    """

    def __init__(
        self,
        reference: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
        *,
        assume: Assume = (),
        thorough: bool = False,
        seed: int = 0,
        scratch: Scratch = (),
        draw: Callable[[int], Arguments] | None = None,
        drawn: bool = False,
        axes: NamedAxes | None = None,
        valid_sizes: ValidSizes | None = None,
        small: bool = False,
        reduce: bool = True,
        wrap: Wrap | None = None,
    ) -> None:
        self.assume, self.seed, self._thorough = parse_assumptions(assume), seed, thorough
        self._scratch, self._reduce = scratch, reduce
        self._scope = Scope(self.assume, thorough, draw, drawn)
        self._axes, self._valid_sizes, self.small = axes, valid_sizes, small
        arguments = tuple(args), dict(kwargs or {})
        self.space = InputSpace(reference, arguments, scratch, wrap, assume)
        self.reference = self.space.reference  # a function of `case.arguments`
        self.names = tuple(positional_names(reference))
        self.notes: list[str] = []
        self._suffix = ""  # of the ids of a search that follows another

    @cached_property
    def resizer(self) -> Resizer | None:
        if "sizes" in self.assume or self.space.derived or self.space.strides:
            return None
        elements = _ELEMENTS_IF_SMALL if self.small else _ELEMENTS
        limit = elements if self._reduce else float("inf")
        return Resizer(self.space, limit, self._axes, self._valid_sizes)

    @property
    def is_reduced(self) -> bool:
        return self.resizer is not None and self.resizer.base != self.resizer.given

    def given(self) -> Case:
        """The arguments as they came, with gradients if one requires them."""
        space = self.space
        options = self._options(space.given, space.first, CaseRng(self.seed, GIVEN))
        args, kwargs = unflatten(space.arguments, space.given)
        options = options or space.options
        return Case(GIVEN, args, kwargs, options=options, held=self._held, names=self.names)

    def invented(self, most_further: int | None = None) -> Iterator[Case]:
        """The core, and then one further case of each family in turn. An id is `family/number`."""
        self._note_guesses()
        if unread := self._with_unread_spoilt():
            yield unread
        plan = self._plan()
        telling: set[tuple[str, str]] = set()
        further = []
        for number, (family, name, proposal) in enumerate(plan, 1):
            if (family, proposal.kind) in telling:
                further.append((family, name, proposal))
            elif case := self.case(family, name, proposal):
                telling.add((family, proposal.kind))
                yield replace(case, role="core", planned_after=len(further) + len(plan) - number)
        tried = {family for family, _, _ in plan} | ({"sizes"} if self.resizer else set())
        self._note_unmet(tried - {family for family, _ in telling})
        further = further[:most_further]
        for number, planned in enumerate(further, 1):
            if case := self.case(*planned):
                yield replace(case, planned_after=len(further) - number)
        if self._thorough:
            yield from self.past_int32()

    def past_int32(self) -> Iterator[Case]:
        """Cases whose offsets need more than 32 bits."""
        if not self.space.strides:
            yield from self._padded_rows() if "contiguous" in self.assume else self.far_cases()

    def near(self, thresholds: list[int]) -> Iterator[Case]:
        """Sizes on both sides of a kernel's own thresholds."""
        proposals = forms.around_thresholds(self._bases(self.seed), thresholds)
        for number, proposal in enumerate(proposals):
            if case := self.case("thresholds", f"thresholds/{number}", proposal):
                yield case

    @property
    def terms(self) -> list[str]:
        """The user's predicates and its own guesses, which narrow the domain."""
        space = self.space
        kept = {space.names[p]: floats.kept for p, floats in space.floats.items() if floats.kept}
        terms = [f"where {words_of(predicate)} holds" for predicate in space.predicates]
        if kept:
            shown = ", and ".join(f"{name} {', '.join(words)}" for name, words in kept.items())
            terms.append(f"keeping {shown}, as in the example")
        return terms + (self.resizer.terms if self.resizer else [])

    def after(self, case: Case, end: End) -> "Search | None":
        """The search that must follow, given how one of its cases ended."""
        if (case.family, end) == (_UNREAD, "passed"):
            return self._following("-varied", self._reduce)
        is_plain = (case.family, case.role) == ("values", "core")
        if is_plain and end == "refused" and self._reduce:
            return self._following("-full", reduce=False)
        return None

    def case(self, family: str, name: str, proposal: Proposal) -> Case | None:
        """None if the proposal has no input that the reference takes."""
        with outside_modes():
            case = self._case(family, name, proposal)
        return case and replace(case, id=name + self._suffix, family=family, role="further")

    def expect(self, case: Case, tolerance: Tolerance = AS_DERIVED) -> FunctionExpectation:
        tolerance = replace(tolerance, extreme=case.extreme)
        written = self.space.usage.written
        writes = [n for n, position in enumerate(self.space.tensors) if position in written]
        with outside_modes():
            strict = expect_function(
                self.reference, *case.arguments, tolerance, scratch=self._scratch, writes=writes
            )
        if not (waivers := waivers_for(self.space, case, strict)):
            return strict
        parts = {part.name: getattr(strict, part.name) for part in fields(strict)}
        return leniency.LenientExpectation(**parts, waivers=waivers)

    def with_leaves(self, case: Case, leaves: Leaves, rng: CaseRng) -> Case | None:
        """The same kind of case on other arguments, if they are valid."""
        if is_assumed(assumptions_excluding(self.space, "sizes", leaves), self.assume):
            return None
        special = special_positions(self.space, case)
        if special and all(is_finite(leaves[p]) for p in special):
            return None
        run = self.space.run(leaves) if special else self.space.valid_run(leaves)
        if run is None:
            return None
        options = case.options
        if COTANGENTS in options:
            if (fitting := self._options(leaves, run, rng)) is None:
                return None
            options = options | {COTANGENTS: fitting[COTANGENTS]}
        args, kwargs = unflatten(self.space.arguments, leaves)
        return replace(case, args=args, kwargs=kwargs, options=options)

    def _following(self, suffix: str, reduce: bool) -> "Search":
        """For a kernel that ignores what the reference ignores, or refuses the smaller sizes."""
        search = copy(self)
        search.space = copy(self.space)
        search.space.derived = []
        search._suffix, search._reduce = suffix, reduce
        for cached in ("resizer", "_held"):
            vars(search).pop(cached, None)
        return search

    def _note_unmet(self, unmet: set[str]) -> None:
        if names := " or ".join(sorted(unmet & {"values", "sizes"})):
            under = ", under what is assumed" if self.space.predicates else ""
            self.notes.append(f"No other {names} were found that the reference takes{under}.")
        if "structure" in unmet and self.space.predicates:
            self.notes.append("No other integers or masks were found, under what is assumed.")

    def _note_guesses(self) -> None:
        space = self.space
        if space.strides:
            self.notes.append(
                f"Sizes and layouts were not varied: {', '.join(space.strides)} seems to give a "
                "stride, which the reference never reads."
            )
        if space.derived and not self._can_spoil_unread:
            self.notes.append(f"Not varied: {self._why_derived}.")

    @property
    def _why_derived(self) -> str:
        names = ", ".join(self.space.names[position] for position in self.space.derived)
        return (
            f"other values and sizes, since the reference never reads {names}, which may be "
            "computed from the other arguments. If it is a workspace, declare it scratch"
        )

    @property
    def _can_spoil_unread(self) -> bool:
        """An integer has no value that shows whether it is read, and may be an address."""
        return all(is_inexact(self.space.tensors[position]) for position in self.space.derived)

    def _with_unread_spoilt(self) -> Case | None:
        """NaN in what the reference never reads. A kernel that passes it does not read that
        either, so it cannot be a saved statistic that other values would falsify."""
        space = self.space
        if not (space.derived and self._can_spoil_unread):
            return None
        spoilt = {p: torch.full_like(space.tensors[p], torch.nan) for p in space.derived}
        args, kwargs = unflatten(space.arguments, replaced(space.given, spoilt))
        return replace(
            self.given(),
            id=f"{_UNREAD}/0",
            args=args,
            kwargs=kwargs,
            about="NaN in what the reference never reads",
            extreme=True,
            role="core",
            family=_UNREAD,
            tentative=self._why_derived,
        )

    @cached_property
    def _held(self) -> tuple[int, ...]:
        """Those of `Case.held`. A derived argument would not follow a change in any other."""
        return tuple(
            number
            for number, tensor in enumerate(self.space.tensors.values())
            if has_structure(tensor) or (self.space.derived and has_fresh_values(tensor))
        )

    def _bases(self, seed: int) -> Bases:
        return Bases(self.space, self.resizer, seed, self.small, "structure" not in self.assume)

    def _plan(self) -> list[tuple[str, str, Proposal]]:
        """Each proposal with its family and its id."""
        plan: list[tuple[str, str, Proposal]] = []
        for round_number in range(ROUNDS_IF_THOROUGH if self._thorough else 1):
            bases = self._bases(self.seed + 1_000_003 * round_number)
            with outside_modes():
                listed = [
                    [
                        (family, f"{family}/{number}", proposal)
                        for number, proposal in enumerate(proposals, 1000 * round_number)
                    ]
                    for family, proposals in families(bases, self._scope, round_number == 0).items()
                ]
            plan += interleaved(*map(iter, listed))
        return plan

    def _case(self, family: str, name: str, proposal: Proposal) -> Case | None:
        space, rng = self.space, CaseRng(self.seed, name)
        if (leaves := self._admitted(proposal, rng)) is None:
            return None
        assumptions = proposal.assumptions or assumptions_excluding(space, family, leaves)
        if is_assumed(assumptions, self.assume):
            return None
        if (run := space.run(leaves) if proposal.special else space.valid_run(leaves)) is None:
            return None
        options = self._options(leaves, run, rng, proposal.incoming) if proposal.gradients else None
        if family == "gradients" and proposal.requiring is None and not options:
            return None
        options = options or space.options
        if proposal.requiring is not None:
            wanted = {n: p for n, p in options[REQUIRES_GRAD].items() if n in proposal.requiring}
            options = options | {REQUIRES_GRAD: wanted} if wanted else {}
            if not space.run(leaves, options):
                return None
        if proposal.options:
            options = options | proposal.options(leaves)
            if not space.run(leaves, options):
                return None
        args, kwargs = unflatten(space.arguments, leaves)
        return Case(
            name,
            args,
            kwargs,
            ", ".join([proposal.about, *self._few_integers(leaves)]),
            options=options,
            held=self._held,
            names=self.names,
            extreme=proposal.extreme,
            may_refuse=not proposal.own,
            assumptions=assumptions,
        )

    def _few_integers(self, leaves: Leaves) -> Iterator[str]:
        """Lengths and indices say more of a failure than their shape does."""
        for position in sorted({*self.space.integers, *self.space.segments}):
            if 0 < leaves[position].numel() <= _INTEGERS_SHOWN:
                yield f"{self.space.names[position]} = {leaves[position].tolist()}"

    def _admitted(self, proposal: Proposal, rng: CaseRng) -> Leaves | None:
        """One that a predicate leaves out is drawn again."""
        space = self.space
        for _ in range(_DRAWS_UNDER_A_PREDICATE if space.predicates else 1):
            try:
                leaves = proposal.make(rng)
            except NoSuchInput:
                return None
            if leaves is None:
                return None
            if space.admits(leaves):
                return leaves
        return None

    def _options(
        self,
        leaves: Leaves,
        run: Run,
        rng: CaseRng,
        incoming: Callable[[Tensor, CaseRng], Tensor] | None = None,
    ) -> dict[str, Any] | None:
        """With cotangents. None if the reference has no finite gradient here."""
        cotangents: list[Tensor | None] = []
        for result in run.results:
            if self.space.options and isinstance(result, Tensor) and result.requires_grad:
                drawn = rng.normal(result.shape).to(result.device, result.dtype)
                cotangents.append(incoming(drawn, rng) if incoming else drawn)
            else:
                cotangents.append(None)
        if all(cotangent is None for cotangent in cotangents):
            return None
        options = self.space.options | {COTANGENTS: cotangents}
        backward = self.space.run(leaves, options)
        gradients = backward.results[len(cotangents) :] if backward else []
        if backward and all(map(is_finite, gradients)):
            return options
        if leaves is self.space.given:
            self.notes.append("The reference has no finite gradient on the given inputs.")
        return None

    def _padded_rows(self) -> Iterator[Case]:
        """A kernel for dense tensors that takes the stride of a row must also take a vast one."""
        tall = {p: t for p, t in self.space.tensors.items() if t.dim() > 1 and len(t) > 2}
        padded = {p: t.repeat_interleave(2, 0)[::2] for p, t in tall.items()}
        args, kwargs = unflatten(self.space.arguments, replaced(self.space.given, padded))
        why = "offsets past 2^31, since the kernel takes only dense rows"
        given = replace(self.given(), args=args, kwargs=kwargs, about="rows with gaps between")
        yield replace(given, id=f"{PADDED}/0", role="further", family=PADDED, tentative=why)

    def far_cases(self) -> Iterator[Case]:
        given, space = self.given(), self.space
        for position, tensor in space.tensors.items():
            if tensor.dim() < 2 or len(tensor) < 3 or position in space.usage.written:
                continue
            if tensor.is_cpu or _free_bytes(tensor) > (1 << 32) * tensor.itemsize:
                yield replace(
                    given,
                    id=f"far/{position}",
                    about=f"rows of {space.names[position]} more than 2^31 elements apart",
                    role="further",
                    family="far",
                    options=space.options | {FAR: position},
                    may_refuse=True,
                )


def _free_bytes(tensor: Tensor) -> int:
    return int(torch.cuda.mem_get_info(tensor.device)[0]) if tensor.is_cuda else 0
