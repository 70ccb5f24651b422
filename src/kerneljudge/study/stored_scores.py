"""`score`: any stored run or observed setup, under any policy, penalty, weighting and scope."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kerneljudge.config import DEFAULT_STORE
from kerneljudge.core.names import spellings
from kerneljudge.core.records import Run, TaskKey
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import load_run, load_tasks
from kerneljudge.study.audit import Audited, audit
from kerneljudge.study.cells import Study
from kerneljudge.study.means import Weight, task_weights
from kerneljudge.study.names import Names
from kerneljudge.study.observed_scores import score_setup
from kerneljudge.study.policies import TaskScore
from kerneljudge.study.scope import ScopeOptions, own_kernels, scopes
from kerneljudge.study.scores import (
    DEFAULT_OPTIONS,
    ScoreOptions,
    Scores,
    score_tasks,
    tasks_in_scope,
    with_unjudged,
)
from kerneljudge.study.selection import given_flags, listed
from kerneljudge.study.sources import load
from kerneljudge.study.tags import read_tag


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ScopeOptions):
    """A stored run or observations, as `score` and `report` take them."""

    store: Path = DEFAULT_STORE
    """The results store."""
    observations: tuple[Path, ...] = ()
    """An observations table, or a store, whose setups stand in for a run. Repeatable."""

    def check_route(self, *, of_runs: Sequence[str], of_observations: Sequence[str] = ()) -> None:
        """Refuse the flags, named by their fields, that the chosen source would ignore."""
        if self.observations:
            ignored, use = of_runs, "does not apply to"
        else:
            ignored = ("experiment", "setups", "kernels", "baseline", *of_observations)
            use = "applies only to"
        if flags := given_flags(self, ignored):
            raise InputError(f"{flags[0]} {use} --observations.")


@dataclass(frozen=True, kw_only=True)
class Options(SourceOptions):
    """Score a stored run, or the setups of an observations table."""

    run: tuple[int, ...] = ()
    """The run's id; the latest if not given. Repeat it to compare runs."""
    ops: str | None = None
    """The scope, comma-separated. A task that the run lacks counts as missing."""
    dtype: str | None = None
    """The scope's dtypes, comma-separated; otherwise the run's."""
    penalty: float | None = None
    """The speed that strict gives a failed or missing task; otherwise the run's, or 0.1."""
    weight: Weight = DEFAULT_OPTIONS.weight
    """Weigh tasks equally, by trace counts, or by count times baseline time."""
    weights_from: int | None = None
    """The run whose counts and baseline times are the weights; otherwise the first scored."""
    p: tuple[float, ...] = DEFAULT_OPTIONS.p
    """A threshold of fast_p and perf@p. Repeatable."""
    k: tuple[int, ...] = DEFAULT_OPTIONS.k
    """A k of pass@k, left out if a task has fewer samples. Repeatable."""


@dataclass(frozen=True)
class ScoredRun:
    run: int | None  # None for a setup of the observations
    candidate: str  # or that setup
    scores: Scores
    tasks: list[TaskScore]
    baseline: str | None = None  # of its speedups
    cautions: Sequence[str] = ()
    audit: Sequence[Audited] = ()


def score(options: Options) -> list[ScoredRun]:
    """Several runs share one scope, one penalty and one set of weights."""
    options.check_route(of_runs=("run", "dtype", "weights_from"))
    if options.ops is not None and options.tag_file:
        raise InputError("--ops and --tag-file each set the scope. Give one.")
    if options.observations:
        return list(_score_observations(options))
    if options.weights_from is not None and options.weight is Weight.EQUAL:
        raise InputError("--weights-from needs --weight calls or --weight time.")
    with open_store(options.store) as store:
        runs = [load_run(store, run) for run in options.run] or [load_run(store)]
        tasks = [with_unjudged(run, load_tasks(store, run.id)) for run in runs]
        weighing = load_tasks(store, load_run(store, options.weights_from or runs[0].id).id)
    weights = task_weights(weighing, options.weight)
    scope = _scope(runs, options)
    penalty = run_penalty(runs[0]) if options.penalty is None else options.penalty
    scoring = ScoreOptions(penalty, options.weight, options.p, options.k)
    scored = []
    for run, records in zip(runs, tasks, strict=True):
        own = tasks_in_scope(records, scope)
        scores, each = score_tasks(own, scoring, weights)
        candidate = str(run.settings.get("candidate", ""))
        baseline = run.settings.get("against") or run.settings.get("baseline")
        scored.append(ScoredRun(run.id, candidate, scores, each, baseline, audit=audit(own)))
    return scored


def _score_observations(options: Options) -> Iterator[ScoredRun]:
    """Each setup on its own kernels, unless a scope is stated; once for each of its baselines."""
    penalty = DEFAULT_OPTIONS.penalty if options.penalty is None else options.penalty
    scoring = ScoreOptions(penalty, options.weight, options.p, options.k)
    stated = any(flag is not None for flag in (options.ops, options.tag_file, options.kernels))
    for scope in scopes(Study(load(options.observations)), options):
        if options.ops is not None:
            scope = replace(scope, kernels=_ops(options.ops, set(scope.kernels)))
        own = own_kernels(scope.study, scope.setups)
        kernels = {one: scope.kernels if stated else own[one.name] for one in scope.setups}
        cautions = scope.cautions
        if len({tuple(names) for names in kernels.values()}) > 1:
            cautions.append(
                "The setups have different scopes. To compare them, state a common one with "
                "--kernels or --tag-file."
            )
        for setup, names in kernels.items():
            scores, tasks = score_setup(scope.study, setup, names, scoring)
            yield ScoredRun(None, setup.name, scores, tasks, scope.baseline or None, cautions)


def run_penalty(run: Run) -> float:
    return float(run.settings.get("penalty") or DEFAULT_OPTIONS.penalty)


def _scope(runs: Sequence[Run], options: Options) -> list[TaskKey]:
    planned = {key for run in runs for key in run.scope}
    if not planned:
        raise InputError(f"Run {runs[0].id} planned no task.")
    known = {key.name for key in planned}
    dtypes = _dtypes(options.dtype, {key.dtype for key in planned})
    planned = {key for key in planned if key.dtype in dtypes}
    if options.ops is None and options.tag_file is None:
        if any(not planned <= set(run.scope) for run in runs):
            raise InputError(
                "These runs have different scopes. State a common one with --ops or --tag-file."
            )
        return sorted(planned)
    names = read_tag(options.tag_file, known) if options.tag_file else _ops(options.ops, known)
    stated = {TaskKey(name, dtype) for name in names for dtype in dtypes}
    samples = {key for key in planned if key._replace(sample=0) in stated}
    return sorted(samples | (stated - {key._replace(sample=0) for key in samples}))


def _dtypes(text: str | None, known: set[str]) -> set[str]:
    chosen = set(listed(text)) or known
    if unknown := chosen - known:
        raise InputError(f"--dtype {min(unknown)}: the run has only {', '.join(sorted(known))}.")
    return chosen


def _ops(text: str | None, known: set[str]) -> list[str]:
    names, words = Names(known), listed(text)
    found = [next(filter(None, map(names.find, spellings(word))), word) for word in words]
    if not known & set(found):
        hint = suggestion(words[0], known) if words else ""
        raise InputError(f"--ops names no task of the run.{hint}")
    return list(dict.fromkeys(found))
