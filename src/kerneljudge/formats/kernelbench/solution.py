"""A worker's side of a problem: the solution and its baseline, built from the same seed."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.nn import Module

from kerneljudge.core.records import Kernel
from kerneljudge.core.sources import load_defined
from kerneljudge.formats.function.modules import entry_text
from kerneljudge.formats.function.sizes import definitions, resized
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.runner import (
    Instance,
    Maker,
    Runner,
    Trained,
)
from kerneljudge.formats.kernelbench.setup import Setup
from kerneljudge.formats.kernelbench.weights import counterparts, parameters, trivial_weights


def load_solution(kernel: Kernel, problem: ProblemFile, folder: Path) -> Callable[..., Any]:
    """Its class, which may be named `Model`. As in KernelBench, it sees the problem's names."""
    text = (kernel.source and kernel.source.entry_text) or ""
    if not re.search(rf"\b{kernel.defines}\b", text) and re.search(r"\bclass Model\b", text):
        kernel = replace(kernel, defines="Model")
    names = vars(problem.module).items()
    inherited = {
        name: v for name, v in names if not name.startswith("__") and name != kernel.defines
    }
    return load_defined(_with_problem_sizes(kernel, problem), folder, inherited)


def _with_problem_sizes(kernel: Kernel, problem: ProblemFile) -> Kernel:
    """The solution, with its copies of the problem's globals resized too."""
    assert kernel.source is not None
    source = kernel.source
    if not problem.sizes or source.entry not in source.files:
        return kernel
    text = entry_text(source)
    mine, theirs = definitions(text), definitions(problem.text)
    sizes = {k: v for k, v in problem.sizes.items() if k in mine and mine[k] == theirs.get(k)}
    files = source.files | {source.entry: resized(text, sizes)}
    return replace(kernel, source=replace(source, files=files))


def solution_runner(solution: Callable[..., Any], problem: ProblemFile, reference: Maker) -> Runner:
    make = replace(reference, construct=partial(problem.construct, solution, reference.seed))
    plain = make(False)
    loads = _expects_weights(plain, problem, reference.seed)
    if loads:
        plain.load_state_dict(reference(False).state_dict())
    held = trivial_weights(plain)  # before any call can change them

    def instance(varied: bool) -> Instance | None:
        if varied and held != trivial_weights(reference(False)):
            return None
        model = make(not loads) if varied else plain
        if varied and loads:
            model.load_state_dict(reference(True).state_dict())
        return Instance(model, make.setup, _trained(model, partial(reference, varied), make.setup))

    return Runner(instance)


def _expects_weights(model: Any, problem: ProblemFile, seed: int) -> bool:
    """Whether it has a place for each of the problem's weights, and has not drawn them itself.

    One that draws as the problem does may have folded or transposed them, and is left alone.
    """
    if not isinstance(model, Module) or not (own := model.state_dict()):
        return False
    drawn = problem.generator_state
    theirs = problem.model(seed)
    if not isinstance(theirs, Module) or drawn == problem.generator_state:
        return False
    return _shapes(own) == _shapes(theirs.state_dict())


def _shapes(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: getattr(weight, "shape", None) for name, weight in weights.items()}


def _trained(model: Any, reference: Callable[[], Module], setup: Setup) -> Trained:
    if not setup.backward:
        return {}
    theirs = reference()
    weights, found = parameters(theirs), counterparts(theirs, model)
    taken = {id(match[0]) for match in found.values() if match}
    spare = [w for w in parameters(model).values() if id(w) not in taken and w.requires_grad]
    lacking = [weights[name] for name, match in found.items() if match is None]
    # With too few other weights to hold them in another layout, their gradients are simply lost.
    lost = sum(w.numel() for w in spare) < sum(w.numel() for w in lacking)
    trained: Trained = {}
    for name, match in found.items():
        match = match or ((weights[name].detach(), False) if lost else None)
        trained[name] = match and (*match, weights[name].shape)
    return trained
