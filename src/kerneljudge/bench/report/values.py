"""A benchmark's values in readable units."""

from kerneljudge.report.units import seconds, significant
from kerneljudge.store.bench_records import Result

# As shares of the value: an interval this wide, or this notable and lopsided, prints as its ends.
_WIDE, _NOTABLE, _LOPSIDED = 0.5, 0.1, 2


def amount(value: float, unit: str) -> str:
    if unit == "seconds":
        return seconds(value)
    if unit == "bytes":
        return _size(value)
    text = f"{value:,.0f}" if float(value).is_integer() else significant(value)
    if abs(value) >= 1e15:
        text = f"{value:.3g}"
    return text if unit == "unit" else f"{text} {unit}"  # "unit" is asv's word for none


def with_spread(result: Result) -> str:
    """The value and how far its interval reaches, 61.0 µs ±1.2%, or both ends if it is lopsided."""
    assert result.value is not None
    text = amount(result.value, result.unit)
    if result.low is None or result.high is None or result.low == result.high:
        return text
    short, reach = sorted((result.value - result.low, result.high - result.value))
    size = abs(result.value)
    if reach > _WIDE * size or (reach > _NOTABLE * size and reach > _LOPSIDED * short):
        return f"{text} [{amount(result.low, result.unit)}, {amount(result.high, result.unit)}]"
    share = reach / size
    return f"{text} ±{max(share, 0.001):.{0 if share >= 0.0995 else 1}%}"


def _size(value: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(value) >= scale:
            return f"{significant(value / scale)} {unit}"
    return f"{value:,.0f} B"
