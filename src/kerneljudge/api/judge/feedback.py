"""A verdict as a few lines for whoever wrote the kernel, and as a reward."""

from dataclasses import replace

from kerneljudge.core.records import (
    DISTURBED,
    INTERPRETED,
    WITHHELD,
    Failure,
    Roofline,
    TaskRecord,
    Verdict,
)

_FAILURES_SHOWN = 3
_LINE, _TRACEBACK = 300, 1500  # characters: feedback is paid for as input on every later turn


def feedback(record: TaskRecord, *, score: bool = True, baseline: str = "PyTorch") -> str:
    """The score is the count of cases passed, and the speedup. Causes are always given."""
    lines = [f"Verdict: {record.verdict}."]
    if score and record.total:
        lines[0] += f" {record.counts}."
    if score and (speed := record.speedup):
        lines.append(
            f"Speedup over {baseline}: {speed.value:.3g}x "
            f"(95% interval {speed.low:.3g} to {speed.high:.3g}; {speed.verdict})."
        )
    if score and (timing := record.heaviest_timing) and timing.roofline:
        lines.append(_roofline(timing.call, timing.roofline))
    if score and WITHHELD in record.labels:
        lines.append(
            "No speedup was measured, since the machine was busy. That is no fault of yours."
        )
    shown = _distinct(record.failures)[:_FAILURES_SHOWN]
    lines += [_failure(failure) for failure in shown]
    if record.advice:
        lines.append(record.advice[:_LINE])
    if INTERPRETED in record.labels:  # with no speedup to go by, it has each kernel's resources
        lines += [note[:_LINE] for note in record.notes]
    if record.reason and not shown:
        lines.append(f"Reason: {record.reason[:_LINE]}")
    if record.traceback and record.verdict != Verdict.WRONG:
        lines.append(_shortened(record.traceback.strip()))
    return "\n".join(lines)


def reward(record: TaskRecord) -> float:
    """0 unless it passes; then 1, plus s / (1 + s) for a speedup of s.

    Any right kernel beats any wrong one, escaping the clock gains nothing, and no outlier can
    swamp a batch.
    """
    if record.verdict != Verdict.PASS:
        return 0.0
    speedup = record.speedup.value if record.speedup and DISTURBED not in record.labels else 0.0
    return 1 + speedup / (1 + speedup)


def _roofline(call: str, roofline: Roofline) -> str:
    line = f"On {call[:_LINE]} it moves {roofline.bytes_per_second / 1e9:,.1f} GB/s"
    if roofline.operations:
        line += f" and does {roofline.operations_per_second / 1e9:,.1f} GFLOP/s"
    if roofline.share is not None:
        line += f": {roofline.share:.1%} of the hardware's limit, which is set by {roofline.bound}"
    return f"{line}."


def _distinct(failures: list[Failure]) -> list[Failure]:
    """An exception that every case raises is worth saying once."""
    first: dict[object, Failure] = {}
    for failure in failures:
        first.setdefault((failure.message, failure.got, failure.due), failure)
    return list(first.values())


def _failure(failure: Failure) -> str:
    shortened = replace(failure, message=failure.message[:_LINE])
    return f"- On {failure.call[:_LINE]}: {shortened.finding}"


def _shortened(text: str) -> str:
    """Keep both ends: a compiler's first error matters most, and Python's last line."""
    half = _TRACEBACK // 2
    return text if len(text) <= _TRACEBACK else f"{text[:half]}\n[...]\n{text[-half:]}"
