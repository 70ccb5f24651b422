"""What every importer builds: results in seconds, with an interval only where the file has one."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from kerneljudge.core.reading import date_reader
from kerneljudge.core.records import GitState
from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import CONFIDENCE
from kerneljudge.stats.outliers import count_outliers
from kerneljudge.stats.processes import typical
from kerneljudge.store.bench_records import (
    TIMES,
    Quantity,
    Reported,
    Result,
    Series,
    Status,
    cell_title,
)

SECONDS = {"ps": 1e-12, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}


@dataclass(frozen=True)
class Found:
    """One run of another tool."""

    tool: str
    results: list[Result]
    warnings: list[str] = field(default_factory=list)
    when: datetime | None = None
    machine: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    git: GitState | None = None


@dataclass(frozen=True)
class Named:
    """A cell, before anything is known of its result."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    quantity: Quantity = "wall_time"
    unit: str = "seconds"

    def from_samples(self, tool: str, samples: Sequence[float], number: int = 1) -> Result:
        checked = [self._checked(sample) for sample in samples]
        estimate = typical([checked])
        return self._result(
            "ok",
            value=estimate.value,
            low=estimate.low,
            high=estimate.high,
            series=[Series(checked, number=number, rounds=list(range(len(checked))))],
            outliers=count_outliers(checked),
            reported=Reported(tool),
        )

    def from_summary(self, value: float, reported: Reported) -> Result:
        """The tool's interval becomes the result's if it is one of 95%, as ours are."""
        ends = [self._checked(end) for end in (reported.low, reported.high) if end is not None]
        low, high = ends if ends and reported.confidence == CONFIDENCE else (None, None)
        return self._result("ok", value=self._checked(value), low=low, high=high, reported=reported)

    def without_value(self, tool: str, status: Status, reason: str | None) -> Result:
        return self._result(status, reason=reason, reported=Reported(tool))

    def _result(self, status: Status, **known: Any) -> Result:
        params = {name: _typed(label) for name, label in self.labels.items()}
        return Result(
            self.name, params, dict(self.labels), self.quantity, status, self.unit, **known
        )

    def _checked(self, value: float) -> float:
        if not math.isfinite(value) or (value < 0 and self.quantity in TIMES):
            title = cell_title(self.name, dict(self.labels))
            raise InputError(f"{title} has the value {value}, which no measurement can have.")
        return float(value)


def moment(text: str | None) -> datetime | None:
    """The time of a run, which gives it its place in a history."""
    text = (text or "").strip()
    try:
        return date_reader([text])(text) if text else None
    except ValueError as error:
        raise InputError(f"its date {text[:60]!r} {error}.") from None


def _typed(label: str) -> object:
    """A number where the label is one, so that it can be plotted along."""
    for kind in (int, float):
        with suppress(ValueError):
            if abs(number := kind(label)) < 2**63:
                return number
    return label
