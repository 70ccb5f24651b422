"""KernelBench's eval_results.json: its verdict on each sample of each problem."""

from pathlib import Path
from typing import Any

import msgspec

from kerneljudge.core.reading import read_json, typed
from kerneljudge.errors import InputError
from kerneljudge.store.observations import brief

RESULTS = "eval_results.json"
_CAUSES = (
    "correctness_issue", "compilation_error_name", "runtime_error", "cuda_error",
    "other_error", "error",
)  # fmt: skip


class Timing(msgspec.Struct):
    mean: float | None = None
    hardware: str = ""


class Sample(msgspec.Struct):
    correctness: bool
    compiled: bool = True
    sample_id: int = 0
    runtime: float | None = None
    runtime_stats: Timing | None = None
    metadata: Any = None

    @property
    def facts(self) -> dict[str, Any]:
        return self.metadata if isinstance(self.metadata, dict) else {}

    @property
    def hardware(self) -> str:
        timed_on = self.runtime_stats.hardware if self.runtime_stats else ""
        return str(timed_on or self.facts.get("hardware") or "")

    @property
    def note(self) -> str:
        if self.correctness:
            flagged = self.facts.get("excessive_speedup")
            return "KernelBench flagged its speedup as excessive." if flagged else ""
        cause = next((str(self.facts[key]) for key in _CAUSES if self.facts.get(key)), "")
        return brief(cause if self.compiled else f"Did not compile. {cause}")


def read_samples(path: Path) -> dict[int, list[Sample]]:
    content = read_json(path)
    if isinstance(content, dict) and (odd := [key for key in content if not key.isdecimal()]):
        raise InputError(
            f"{path}: not KernelBench's {RESULTS}, whose keys are problem numbers, but has "
            f"{odd[0][:40]!r}. Save a harness's own format as CSV, and read it with --csv."
        )
    kind = dict[int, list[Sample] | Sample]  # older files have one sample, and no list
    problems = typed(content, kind, path, f"KernelBench's {RESULTS}")
    if not any(problems.values()):
        raise InputError(f"{path}: holds no result.")
    return {number: own if isinstance(own, list) else [own] for number, own in problems.items()}
