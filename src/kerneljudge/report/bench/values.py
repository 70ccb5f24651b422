"""A benchmark's values in readable units."""

from kerneljudge.report.units import seconds, significant
from kerneljudge.store.bench_records import Result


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
    """The value, and how far its interval reaches at most: 61.0 µs ±1.2%."""
    assert result.value is not None
    text = amount(result.value, result.unit)
    if result.low is None or result.high is None or result.low == result.high:
        return text
    reach = max(result.value - result.low, result.high - result.value)
    if not result.value or reach > abs(result.value):
        return f"{text} ±{amount(reach, result.unit)}"
    share = reach / abs(result.value)
    return f"{text} ±{max(share, 0.001):.{0 if share >= 0.0995 else 1}%}"


def _size(value: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(value) >= scale:
            return f"{significant(value / scale)} {unit}"
    return f"{value:,.0f} B"
