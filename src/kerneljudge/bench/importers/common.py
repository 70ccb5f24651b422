"""What every importer builds: results in seconds, with an interval only where the file has one."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kerneljudge.config import read_text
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


def load_json(path: Path, text: str | None = None) -> Any:
    """Python's own parser, since these tools write NaN and Infinity."""
    try:
        return json.loads(read_text(path) if text is None else text)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}.") from None


def moment(text: str | None) -> datetime | None:
    """A time without a zone is taken as UTC."""
    with suppress(ValueError, OverflowError):
        when = datetime.fromisoformat(text or "")
        return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    return None


def _typed(label: str) -> object:
    """A number where the label is one, so that it can be plotted along."""
    for kind in (int, float):
        with suppress(ValueError):
            if abs(number := kind(label)) < 2**63:
                return number
    return label
