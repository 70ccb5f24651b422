"""Numbers as people read them."""

from collections.abc import Callable

from kerneljudge.stats.estimate import Estimate
from kerneljudge.timing.ratio import Speedup


def seconds(value: float) -> str:
    """Three significant digits in a fitting unit: 61.0 µs."""
    value = float(f"{value:.3g}")
    unit, scale = next(
        (pair for pair in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)) if abs(value) >= pair[1]),
        ("ns", 1e-9),
    )
    return f"{significant(value / scale)} {unit}"


def significant(value: float) -> str:
    """Three significant digits, keeping zeros: 1.00, 0.0312, 127."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:#.3g}".rstrip(".")


def tokens_text(value: float) -> str:
    """950, 35.5K, 1.2M."""
    for unit, size in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if value >= size * 0.99995:
            return f"{value / size:.1f}{unit}"
    return f"{value:.0f}"


def counted(count: int, noun: str) -> str:
    """1 rank, 2 ranks."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def with_interval(
    estimate: Estimate | Speedup | None, spell: Callable[[float], str], unit: str = ""
) -> str:
    """1.20x [1.10, 1.31], or as much of that as is known."""
    if estimate is None:
        return "-"
    text = spell(estimate.value) + unit
    if estimate.low is None or estimate.high is None:
        return text
    return f"{text} [{spell(estimate.low)}, {spell(estimate.high)}]"


def speedup(estimate: Estimate | Speedup | None) -> str:
    return with_interval(estimate, significant, "x")


def speedup_verdict(estimate: Speedup | None) -> str:
    """1.20x [1.10, 1.31] faster; blank without a speedup."""
    return f"{speedup(estimate)} {estimate.verdict}" if estimate else ""
