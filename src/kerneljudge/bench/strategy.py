"""A cell's strategy: flags, then the benchmark's attributes, then the project, then defaults."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, get_args

from kerneljudge.errors import InputError
from kerneljudge.store.bench_records import SetupPer, Strategy

_COUNTS = {"number": 0, "repeat": 0, "processes": 1, "min_run_count": 0}  # and the least of each
_SECONDS = ("warmup_time", "sample_time", "max_time", "timeout")
_MAX_COUNT, _MAX_SECONDS = 10**9, 1e9
SETTINGS = (*_COUNTS, *_SECONDS, "setup_per")
ALIASES = {"rounds": "processes"}  # asv's newer name, which wins over the older


@dataclass(frozen=True)
class Layers:
    """The checked settings that lie above and below a benchmark's attributes."""

    flags: dict[str, Any] = field(default_factory=dict)
    project: dict[str, Any] = field(default_factory=dict)

    def resolve(self, attributes: Mapping[str, Any]) -> Strategy:
        values: dict[str, Any] = {}
        origins: dict[str, str] = {}
        layers = {"project": self.project, "attribute": attributes, "flag": self.flags}
        for origin, layer in layers.items():
            values |= layer
            origins |= dict.fromkeys(layer, origin)
        return Strategy(**values, origins=origins)


def checked(settings: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The settings as plain values. In a message, `where` has its {} replaced by a name."""
    values = {}
    for name in sorted(settings, key=lambda name: name in ALIASES):
        key, value = ALIASES.get(name, name), settings[name]
        try:
            values[key] = _plain(key, value)
        except ValueError as error:
            place = where.replace("{}", name)
            raise InputError(f"{place} must be {error}, not {value!r}.") from None
    return values


def _plain(key: str, value: Any) -> Any:
    if key == "setup_per":
        if value not in get_args(SetupPer):
            raise ValueError("'call' or 'sample'")
        return str(value)
    if key == "repeat" and isinstance(value, tuple | list):
        if len(value) != 3:
            raise ValueError("a count, or (least, most, seconds)")
        return _count(value[0], 0), _count(value[1], 1), _seconds(value[2], zero=True)
    if key in _COUNTS:
        return _count(value, _COUNTS[key])
    if key != "timeout" and _number(value) >= _MAX_SECONDS:  # it would never end
        raise ValueError("a finite number of seconds")
    return _seconds(value, zero=key != "timeout")


def _number(value: Any) -> float:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def _count(value: Any, least: int) -> int:
    if not (least <= _number(value) <= _MAX_COUNT and value == int(value)):
        raise ValueError(f"a whole number from {least} to {_MAX_COUNT:,}")
    return int(value)


def _seconds(value: Any, *, zero: bool) -> float:
    if not (_number(value) > 0 or (zero and _number(value) == 0)):
        raise ValueError("seconds, " + ("zero or more" if zero else "more than zero"))
    return min(float(value), _MAX_SECONDS)  # JSON has no infinity
