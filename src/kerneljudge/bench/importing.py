"""`bench --import`: storing other tools' results as runs, and comparing them like our own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kerneljudge import __version__
from kerneljudge.bench import importers
from kerneljudge.bench.baselines import Baseline
from kerneljudge.bench.importers.common import Found
from kerneljudge.bench.options import Options, measures, threshold
from kerneljudge.bench.selection import narrowed
from kerneljudge.core.records import Provenance, Run
from kerneljudge.errors import InputError
from kerneljudge.store import bench as stored
from kerneljudge.store.bench_records import TIMES, Result
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import now


@dataclass(frozen=True)
class Imported:
    runs: list[int]
    last: stored.BenchRun
    refused: list[str]  # the files of a folder that could not be read, each with its cause


def import_runs(paths: Sequence[Path], patterns: Sequence[str], options: Options) -> Imported:
    """A run for each file. Either all that were named are stored, or none is."""
    files = [(file, file == path) for path in paths for file in importers.sources(path)]
    if len(files) > 1 and (options.baseline or options.save_baseline):
        raise InputError(
            f"A baseline goes with one run, and these are {len(files)}. Import them, and then "
            "use --compare."
        )
    numbers, refused = [], []
    with open_store(options.store, create=True) as store:
        with store:
            for file, was_named in files:
                try:
                    whole = _as_run(importers.read(file), file, patterns, options)
                except InputError as error:
                    if was_named:
                        raise
                    refused.append(str(error))
                else:
                    if name := options.baseline:
                        saved = stored.load_baseline(store, name)
                        baseline = Baseline(name, saved, whole.run, threshold(options))
                        whole = narrowed(baseline.compare_run(whole), patterns)
                    numbers.append(stored.insert_whole_run(store, whole))
        if not numbers:
            raise InputError("\n".join(["No file could be imported.", *refused[:10]]))
        if options.save_baseline:
            stored.save_baseline(store, options.save_baseline, numbers[-1])
        return Imported(numbers, stored.load_bench_run(store, numbers[-1]), refused)


def _as_run(found: Found, file: Path, patterns: Sequence[str], options: Options) -> stored.BenchRun:
    unwanted = {*TIMES} - {*measures(options)}
    results = [result for result in _distinct(found.results) if result.quantity not in unwanted]
    known = {name: fact for name, fact in found.machine.items() if fact}
    provenance = Provenance(
        machine=known | {"name": str(known.get("name", "unknown"))},
        versions={"kerneljudge": __version__, **found.versions},
        git=found.git,
    )
    when = found.when.isoformat(timespec="microseconds") if found.when else now()
    settings = {"imported": str(file).encode(errors="replace").decode(), "tool": found.tool}
    run = Run(0, "bench", when, when, settings, provenance, [])
    whole = narrowed(stored.BenchRun(run, results, found.warnings), patterns)
    if not whole.results:
        raise InputError(f"{file}: -t and --measure leave none of its results.")
    return whole


def _distinct(results: list[Result]) -> list[Result]:
    """Rename a result that comes twice, as from two programs in one log, to "name #2"."""
    seen: Counter[stored.ResultKey] = Counter()
    distinct = []
    for result in results:
        seen[key := stored.result_key(result)] += 1
        name = result.name if seen[key] == 1 else f"{result.name} #{seen[key]}"
        distinct.append(replace(result, name=name))
    return distinct
