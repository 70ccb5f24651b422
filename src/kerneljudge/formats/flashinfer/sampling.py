"""Sampling definitions. No two samplers draw alike, so a kernel is held to the distribution.

That is what the reference hands to `torch.multinomial`, read one row of the batch at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerneljudge.core.case import GIVEN, Case, CaseRng, End, Function, with_options
from kerneljudge.core.runtime import Runtime
from kerneljudge.formats.flashinfer.problem import DefinitionProblem
from kerneljudge.formats.flashinfer.schema import Definition
from kerneljudge.formats.function.modules import problem_code
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.numerics.functions import form_of

_PROBS, _TOP_K, _TOP_P = "probs", "top_k", "top_p"
_REPEATS = "repeats"  # a case's option: how often to call the kernel
_DRAWS = 192
# How far a float32 running sum over a large vocabulary may move the edge of the nucleus.
_EDGE = 1e-4
_FALSE_ALARM = 1e-9
_RANKS = (1, 2, 4, 16, 256)  # the likeliest so many tokens must get their share of the draws
_LIKELY = (0.3, 0.22, 0.16, 0.12, 0.1, 0.06)  # the rest share what is left


class _Cut(NamedTuple):
    top_k: int
    top_p: float
    draws: int
    together: bool = False  # the likely tokens are the last ones, and so share a tile


_CUTS = (
    _Cut(1, 0.1, _DRAWS // 8),  # the likeliest token alone
    _Cut(3, 0.99, _DRAWS),  # between two likely tokens, by either bound
    _Cut(50, 0.6, _DRAWS),
    _Cut(1 << 30, 1.0, _DRAWS // 8),  # no cut
    _Cut(6, 0.99, _DRAWS, together=True),
)


def is_sampling(definition: Definition) -> bool:
    inputs = definition.inputs
    batched = all(operand.shape for operand in inputs.values())
    fits = batched and _PROBS in inputs and len(definition.outputs) == 1
    return fits and definition.op_type == "sampling" and "multinomial" in definition.reference


class SamplingProblem(DefinitionProblem):
    def cases(self) -> Iterator[Case]:
        first, *others = self.workloads()
        given = replace(self._case("workload", first), id=GIVEN)
        yield given
        yield from (self._case("workload", workload) for workload in others)
        for number, cut in enumerate(_CUTS):
            name, about = f"distribution/{number}", f"{cut.draws} draws from a few likely tokens"
            values = self._peaked(given, cut, CaseRng(self.settings.seed, name))
            yield Case(name, values, {}, about, options={_REPEATS: cut.draws})
        self.remark("statistical", "Its draws are held to the reference's distribution.")

    def cases_after(self, case: Case, end: End) -> None:
        return None

    def expect(self, case: Case) -> Expectation | None:
        with problem_code("The reference"):
            narrow, samples = self._distributions(case.args, -_EDGE)
            wide, _ = self._distributions(case.args, _EDGE)
        if repeats := case.options.get(_REPEATS):
            samples = samples.expand(repeats, -1)
        form = form_of(Outcome(None, *case.arguments), Outcome(samples, *case.arguments))
        probs = case.args[list(self.definition.inputs).index(_PROBS)].cpu()
        return replace(form, defining_property=partial(_misdrawn, probs, narrow, wide))

    def candidate(self, folder: Path) -> Function:
        if self.kernel.builtin:
            return self.built_by(self.runtime)
        return _repeating(self.solution(folder))

    def built_by(self, runtime: Runtime) -> Function:
        return _repeating(self.emulator.wrap(runtime.build(self.function, random=True)))

    def shrink(self, case: Case, still_fails: Callable[[Case], bool]) -> Case:
        return case

    def own_rule(self, case: Case) -> None:
        """Its harness samples too, with a test of its own that is not repeated here."""

    def _peaked(self, given: Case, cut: _Cut, rng: CaseRng) -> tuple[Any, ...]:
        named = {
            name: row[:1].clone()
            for name, row in zip(self.definition.inputs, given.args, strict=True)
        }
        probs = named[_PROBS]
        count = probs.shape[-1]
        values = 1 + rng.uniform(count)
        values *= (1 - sum(_LIKELY)) / values.sum()
        order = (
            torch.arange(count).flip(0)
            if cut.together
            else torch.randperm(count, generator=rng.torch)
        )
        places = order[: len(_LIKELY)]
        values[places] = torch.tensor(_LIKELY)[: len(places)]
        probs[0] = values / values.sum()
        for name, value in ((_TOP_K, min(cut.top_k, count)), (_TOP_P, cut.top_p)):
            if name in named:
                named[name].fill_(value)
        return tuple(named.values())

    def _distributions(self, arguments: tuple[Any, ...], edge: float) -> tuple[Tensor, Tensor]:
        """Each row's, with `top_p` moved by `edge`; and a sample of each."""
        named = dict(zip(self.definition.inputs, arguments, strict=True))
        if _TOP_P in named:
            named[_TOP_P] = named[_TOP_P] + edge
        rows, samples = [], []
        for row in range(len(named[_PROBS])):
            with _Multinomial() as seen:
                one = (value[row : row + 1].clone() for value in named.values())
                samples.append(self.emulator.wrap(self.function)(*one))
            if seen.weights is None:  # a greedy choice
                seen.weights = torch.zeros(named[_PROBS].shape[-1])
                seen.weights[samples[-1].cpu()] = 1
            weights = seen.weights.cpu().double().flatten()
            rows.append(weights / weights.sum())
        return torch.stack(rows), torch.cat(samples)


class _Multinomial(TorchFunctionMode):
    weights: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (torch.multinomial, Tensor.multinomial):
            return func(*args, **(kwargs or {}))
        self.weights = args[0].clone()
        return args[0].argmax(-1, keepdim=True)


def _repeating(function: Function) -> Function:
    def run(args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any]) -> Any:
        if _REPEATS not in options:
            return function(*args)
        return torch.stack([function(*args) for _ in range(options[_REPEATS])])

    return with_options(run)


def _misdrawn(
    probs: Tensor, narrow: Tensor, wide: Tensor, got: list[Any], own: list[Any]
) -> Mismatch | None:
    if got[0] is own[0]:  # the reference's stand-in is no random sample
        return None
    for row, tokens in enumerate(got[0].cpu().long().reshape(-1, len(probs)).T):
        if strays := [t for t in tokens.tolist() if not 0 <= t < probs.shape[1]]:
            return Mismatch(f"row {row} drew token {strays[0]}, which is outside the vocabulary")
        least = probs[row][wide[row] > 0].min()  # a token that ties with this one is as good
        if strays := tokens[probs[row][tokens] < least].tolist():
            return Mismatch(f"row {row} drew token {strays[0]}, which the reference never draws")
        if why := _misshared(probs[row], narrow[row], wide[row], tokens):
            return Mismatch(f"row {row} {why}")
    return None


def _misshared(probs: Tensor, narrow: Tensor, wide: Tensor, tokens: Tensor) -> str | None:
    from scipy.stats import binom

    if len(tokens) == 1:
        return None
    likeliest = probs.topk(min(max(_RANKS), len(probs))).values
    for rank in (rank for rank in _RANKS if rank <= len(likeliest)):
        group = probs >= likeliest[rank - 1]
        low, high = sorted(min(1.0, float(due[group].sum())) for due in (narrow, wide))
        hits, draws = int(group[tokens].sum()), len(tokens)
        if min(binom.cdf(hits, draws, low), binom.sf(hits - 1, draws, high)) < _FALSE_ALARM:
            return (
                f"drew from its {rank} likeliest tokens {hits} times in {draws}, "
                f"due about {low * draws:.0f}"
            )
    return None
