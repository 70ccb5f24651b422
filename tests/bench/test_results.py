"""The store, exports, the plot and how values read."""

import csv
import json
from pathlib import Path

import jsonschema
import pytest

import kerneljudge
from kerneljudge.bench import export
from kerneljudge.bench.report.figure import Curves
from kerneljudge.bench.report.grid import grid, value_cell
from kerneljudge.bench.report.values import amount, with_spread
from kerneljudge.store.bench_records import Result

pytestmark = pytest.mark.slow

SUITE = """
    timer, number, repeat, warmup_time = fake, 1, 9, 0
    def time_it(size, module):
        if (size, module) == (100, "=b"): raise ValueError("=1+1")
        spend(size)
    time_it.params, time_it.param_names = ([10, 100], ["a", "=b"]), ["size", "module"]
"""


def test_the_published_schema_is_current():
    assert json.loads(export.SCHEMA.read_text()) == json.loads(json.dumps(export.schema()))


def test_exports_hold_the_same_results(write, bench, command):
    write(SUITE)
    bench("--save-baseline", "main", "--processes", "2")
    flags = ["--baseline", "main", "--processes", "2", "--versus", "module=a", "--profile"]
    done = bench(*flags, "--export", "out.jsonl", "--export", "out.CSV", "--plot", "out.png")
    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert rows == done.results == command("--show", "2", "--json").results
    validator = jsonschema.Draft202012Validator(json.loads(export.SCHEMA.read_text()))
    for row in rows:
        validator.validate(row)
    assert not validator.is_valid(rows[0] | {"status": "fine"})
    table = list(csv.DictReader(Path("out.CSV").read_text().splitlines()))
    cells = [(row["params.size"], row["params.module"], row["value"]) for row in table]
    assert cells == [
        ("10", "a", "10"),
        ("10", "'=b", "10"),
        ("100", "a", "100"),
        ("100", "'=b", ""),
    ]
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")

    assert list(kerneljudge.load_benchmarks()["run"]) == [1] * 4 + [2] * 4
    frame = kerneljudge.load_benchmarks(run=2)
    assert list(frame.columns) == list(table[0])
    assert list(frame["params.size"]) == [10, 10, 100, 100]
    assert frame["speedup.value"][1] == 1


def test_a_missing_store_or_run_is_named(write, command):
    assert "no such store" in command("--show", "latest").err
    assert "a run's number" in command("--show", "last").err
    with pytest.raises(kerneljudge.InputError, match="no such store"):
        kerneljudge.load_benchmarks()


def result(value, low=None, high=None, **params):
    labels = {name: str(each) for name, each in params.items()}
    status = "skipped" if value is None else "ok"
    return Result("m.time_it", params, labels, "wall_time", status, "seconds", value, low, high)


def test_the_plot_has_a_line_with_intervals_for_each_other_parameter():
    results = [
        result(3.0, 2.5, 4.0, module="a", size=1000),
        result(1.0, 0.5, 1.5, module="a", size=10),
        result(2.0, 2.0, 2.0, module="_b", size=10),
        result(None, module="_b", size=1000),
    ]
    (axes,) = Curves(Path("plot.png")).draw(results).axes
    line, _, (bars,) = axes.containers[0]
    assert line.get_xydata().tolist() == [[10, 1], [1000, 3]]
    assert [bar[:, 1].tolist() for bar in bars.get_segments()] == [[0.5, 1.5], [2.5, 4.0]]
    assert [text.get_text() for text in axes.get_legend().texts] == ["module=a", "module=_b"]
    assert (axes.get_xlabel(), axes.get_xscale()) == ("size", "log")


def test_columns_that_do_not_fit_become_rows():
    results = [result(1e-3, 9e-4, 1.1e-3, size=size) for size in range(12)]
    wide, narrow = (grid(results, value_cell, width) for width in (200, 80))
    assert (len(wide.header), len(wide.rows)) == (12, 1)
    assert [row[0] for row in narrow.rows] == [str(size) for size in range(12)]


def test_values_read_in_fitting_units():
    assert with_spread(result(6.1e-5, 6.0e-5, 6.3e-5)) == "61.0 µs ±3.3%"
    assert with_spread(result(1.0, 0.5, 4.0)) == "1.00 s [500 ms, 4.00 s]"
    assert with_spread(result(1.0, 0.99, 1.3)) == "1.00 s [990 ms, 1.30 s]"
    assert amount(3 << 19, "bytes") == "1.50 MiB"
    assert amount(1234, "unit") == "1,234"
