"""criterion.rs: the folder target/criterion, and what `cargo bench` prints."""

import re
from pathlib import Path

import msgspec
from rich.text import Text

from kerneljudge.bench.importers.common import SECONDS, Found, Named
from kerneljudge.core.reading import read_json
from kerneljudge.errors import InputError
from kerneljudge.stats.estimate import CONFIDENCE
from kerneljudge.store.bench_records import Reported, Result

_TOOL = "criterion"
_AMOUNT = rf"([\d.]+|inf|NaN)\s*({'|'.join(SECONDS)})"
_TIME = re.compile(rf"(.*?)\s*\btime:\s+\[\s*{_AMOUNT}\s+{_AMOUNT}\s+{_AMOUNT}\s*\]")
_LAST_NUMBER = re.compile(r"(.+)/(\d+(?:\.\d+)?)")
_LONGEST_LINE = 1000


class _Sample(msgspec.Struct):
    iters: list[float]
    times: list[float]  # nanoseconds for all of a sample's iterations


class _Benchmark(msgspec.Struct):
    full_id: str


def measurements_in(folder: Path) -> list[Path]:
    """The latest measurements, in folders called new. Those beside them are earlier baselines."""
    if (folder / "sample.json").is_file():
        return [folder]
    return sorted(file.parent for file in folder.rglob("new/sample.json"))


def read_folder(folder: Path) -> Found:
    return Found(_TOOL, [_measurement(each) for each in measurements_in(folder)])


def read_console(text: str) -> Found:
    results, previous = [], ""
    for raw in text.splitlines():
        line = raw[:_LONGEST_LINE]
        line = Text.from_ansi(line).plain if "\x1b" in line else line
        if "time:" in line and (match := _TIME.match(line)):
            low, value, high = (_seconds(match[at], match[at + 1]) for at in (2, 4, 6))
            # It prints the slope of time on iterations, or else the mean; never the median.
            reported = Reported(_TOOL, "mean", low, high, CONFIDENCE)
            name = match[1].strip() or previous  # a long name has a line of its own
            results.append(_named(name).from_summary(value, reported))
        previous = line.strip() or previous
    warnings = []
    if re.search(r"^(error: bench failed|thread '.*' .*panicked at)", text, re.MULTILINE):
        warnings.append("criterion's run ended in a failure, so later benchmarks may be missing.")
    return Found(_TOOL, results, warnings)


def _seconds(number: str, unit: str) -> float:
    try:
        return float(number) * SECONDS[unit]
    except ValueError:
        raise InputError(f"'{number} {unit}' is no time.") from None


def _measurement(folder: Path) -> Result:
    benchmark = msgspec.convert(read_json(folder / "benchmark.json"), _Benchmark)
    document = read_json(folder / "sample.json")
    if isinstance(document, list):  # before version 0.3.3
        document = dict(zip(("iters", "times"), document, strict=False))
    sample = msgspec.convert(document, _Sample)
    if len(sample.iters) != len(sample.times) or min(sample.iters, default=0) <= 0:
        raise InputError(f"{folder / 'sample.json'}: each time needs a count of iterations.")
    pairs = zip(sample.times, sample.iters, strict=True)
    return _named(benchmark.full_id).from_samples(_TOOL, [t / n * 1e-9 for t, n in pairs])


def _named(full_id: str) -> Named:
    """Split off a last number as a parameter, alike for the folder and for the console."""
    match = _LAST_NUMBER.fullmatch(full_id)
    return Named(match[1], {"input": match[2]}) if match else Named(full_id)
