"""nvbench's JSON. With --jsonbin it also writes each state's samples, to a folder beside it."""

import struct
from pathlib import Path
from typing import Any

import msgspec

from kerneljudge.bench.importers.common import Found, Named
from kerneljudge.config import MAX_TEXT_BYTES
from kerneljudge.store.bench_records import Reported, Result

_TOOL = "nvbench"
# Its headline is the GPU time of isolated launches. Older versions give means only.
_TIMES = [
    (f"nv/{measure}/{statistic}", statistic)
    for measure in ("cold/time/gpu", "cpu_only/time/cpu", "batch/time/gpu")
    for statistic in ("median", "mean")
]


class _Value(msgspec.Struct):
    name: str
    value: str | int | float


class _Summary(msgspec.Struct):
    tag: str
    hint: str | None = None
    data: list[_Value] | None = None

    def get(self, name: str) -> str | int | float | None:
        return next((each.value for each in self.data or () if each.name == name), None)


class _State(msgspec.Struct):
    device: int | None = None
    axis_values: list[_Value] | None = None
    summaries: list[_Summary] | None = None
    is_skipped: bool = False
    skip_reason: str | None = None


class _Benchmark(msgspec.Struct):
    name: str
    states: list[_State]


class _Device(msgspec.Struct):
    name: str


class _File(msgspec.Struct):
    benchmarks: list[_Benchmark]
    devices: list[_Device] | None = None


def recognises(document: dict[str, Any]) -> bool:
    return {"devices", "benchmarks"} <= document.keys()


def read(document: object, path: Path) -> Found:
    file = msgspec.convert(document, _File)
    several = len({state.device for each in file.benchmarks for state in each.states}) > 1
    results = []
    for benchmark in file.benchmarks:
        for state in benchmark.states:
            labels = {"device": str(state.device)} if several else {}
            labels |= {axis.name: _label(axis.value) for axis in state.axis_values or ()}
            results.append(_result(Named(benchmark.name, labels), state, path))
    devices = ", ".join(device.name for device in file.devices or ())
    return Found(_TOOL, results, machine={"device": devices or None})


def _label(value: object) -> str:
    """Spell an axis's value, rounding floats such as 0.00030000000000000003."""
    text = str(value)
    try:
        return f"{float(text):.12g}" if "." in text and len(text) > 15 else text
    except ValueError:
        return text


def _result(named: Named, state: _State, path: Path) -> Result:
    if state.is_skipped:
        return named.without_value(_TOOL, "skipped", state.skip_reason)
    summaries = {summary.tag: summary for summary in state.summaries or ()}
    for summary in summaries.values():
        if summary.hint == "file/sample_times" and (samples := _samples(summary, path)):
            return named.from_samples(_TOOL, samples)
    for tag, statistic in _TIMES:
        if tag in summaries:
            seconds = msgspec.convert(summaries[tag].get("value"), float, strict=False)
            return named.from_summary(seconds, Reported(_TOOL, statistic))
    return named.without_value(_TOOL, "failed", "nvbench recorded no time")


def _samples(summary: _Summary, path: Path) -> list[float]:
    """Read little-endian float32 seconds, if their folder came along with the file."""
    written = Path(str(summary.get("filename")))
    file = path.parent / written.parent.name / written.name
    if not file.is_file() or file.stat().st_size > MAX_TEXT_BYTES:
        return []
    data = file.read_bytes()
    if len(data) != 4 * msgspec.convert(summary.get("size"), int, strict=False):
        return []  # of another run
    return [seconds for (seconds,) in struct.iter_unpack("<f", data)]
