"""Other tools' results, and stored runs: comparing, listing, following and reporting them."""

import json
import math
import struct
from pathlib import Path

import pytest

from kerneljudge.cli import main

CONSOLE = """\
Benchmarking sum/64: Analyzing
sum/64                  time:   [900.00 ns 1.0000 µs 1.1000 µs]
                        change: [\N{MINUS SIGN}2.1% +0.5% +3.0%] (p = 0.70 > 0.05)
\x1b[32ma name too long for its column\x1b[0m
                        time:   [\x1b[2m1.9 ms\x1b[0m 2.0 ms 2.1 ms]
                        thrpt:  [1.0 GiB/s 1.1 GiB/s 1.2 GiB/s]
                 change:
                        time:   [-1.0% +0.1% +1.0%] (p = 0.9 > 0.05)
"""


@pytest.fixture
def imported(write, command):
    def run(document, *words, name="in.json"):
        write(document if isinstance(document, str) else json.dumps(document), name)
        return command("--import", name, "--json", *words)

    return run


def summary(done):
    assert done.status == 0, done.err
    keys = ("name", "params", "value", "low")
    return [
        tuple(pytest.approx(row[k]) if k == "value" else row[k] for k in keys)
        for row in done.results
    ]


def pytest_file(median, date="2024-01-01T00:00:00", name="test_it", **stats):
    row = {"name": name, "params": {"n": 8}, "stats": {"median": median, "stddev": 0.1, **stats}}
    return {"benchmarks": [row], "datetime": date, "machine_info": {"node": "box"}}


def test_criterion_s_console_and_folder_name_a_cell_alike(write, imported, command):
    assert summary(imported(CONSOLE, name="log.txt")) == [
        ("a name too long for its column", {}, 2e-3, pytest.approx(1.9e-3)),
        ("sum", {"input": 64}, 1e-6, pytest.approx(9e-7)),
    ]
    for folder, nanoseconds in (("new", 2000), ("base", 7)):
        write('{"full_id": "sum/64"}', f"criterion/sum/64/{folder}/benchmark.json")
        sample = {"iters": [1, 2, 3] * 3, "times": [nanoseconds * n for n in (1, 2, 3)] * 3}
        write(json.dumps(sample), f"criterion/sum/64/{folder}/sample.json")
    (row,) = command("--import", "criterion", "--json").results
    assert row["samples"] == [[pytest.approx(2e-6)] * 9]
    compared = command("--compare", "1", "2", "--json", "--fail-on-regression")
    assert (compared.status, compared.results[0]["change"]["value"]) == (1, pytest.approx(1))
    assert "changed from a mean to a median" in compared.warnings


def test_google_s_repetitions_are_samples_and_its_aggregates_are_not(imported):
    def row(name, time, unit="us", **more):
        return {"name": name, "real_time": time, "cpu_time": time / 2, "time_unit": unit, **more}

    rows = [
        *(row("BM_a/8/threads:2", time) for time in (1, 2, 9)),
        row("BM_a/8/threads:2_mean", 4),
        row("BM_b_median", 5, "ms", run_name="BM_b", run_type="aggregate", aggregate_name="median"),
        row("BM_c", 0, error_occurred=True, error_message="no input"),
        row("BM_d", 7, "ns"),
    ]
    done = imported({"benchmarks": rows})
    a, b, c, d = done.results
    assert (a["params"], a["value"]) == ({"arg1": 8, "threads": 2}, pytest.approx(2e-6))
    assert (len(a["samples"][0]), b["value"], b["low"], d["low"]) == (3, 5e-3, None, None)
    assert (c["status"], c["reason"], done.status) == ("failed", "no input", 0)
    assert imported({"benchmarks": rows}, "--measure", "cpu_time").results[1]["value"] == 2.5e-3


def test_a_summary_gets_no_interval_and_is_gated_by_the_threshold(imported):
    first = imported(pytest_file(1.0), "--save-baseline", "main")
    assert summary(first) == [("test_it", {"n": 8}, 1.0, None)]
    gate = ("--baseline", "main", "--fail-on-regression")
    done = imported(pytest_file(1.08), *gate)
    change = done.results[0]["change"]
    assert (done.status, change["low"], change["p"], change["verdict"]) == (
        1,
        None,
        None,
        "regressed",
    )
    assert "lie over 5% apart" in done.warnings
    assert imported(pytest_file(1.08), *gate, "--threshold", "10%").status == 0
    assert summary(imported(pytest_file(3, data=list(range(1, 10)))))[0][2:] == (5, 2)


def test_nvbench_gives_samples_a_median_or_a_mean(imported):
    def state(size, **tags):
        summaries = [
            {"tag": f"nv/cold/time/gpu/{tag}", "data": [{"name": "value", "value": value}]}
            for tag, value in tags.items()
        ]
        return {"axis_values": [{"name": "N", "value": size}], "summaries": summaries}

    states = [state("1", mean="2e-3"), state("2", mean="9", median="4e-3"), state("3", mean="9")]
    data = [{"name": "filename", "value": "/far/in.json-bin/0.bin"}, {"name": "size", "value": "3"}]
    states[2]["summaries"].append({"tag": "bin", "hint": "file/sample_times", "data": data})
    Path("in.json-bin").mkdir()
    Path("in.json-bin/0.bin").write_bytes(struct.pack("<3f", 1, 2, 4))
    done = imported(
        {"devices": [], "benchmarks": [{"name": "k", "states": states}]}, "--plot", "p.svg"
    )
    found = [(row["value"], row["reported"]["statistic"]) for row in done.results]
    assert found == [(2e-3, "mean"), (4e-3, "median"), (2, "median")]
    assert Path("p.svg").exists()


def test_asv_s_rows_follow_their_columns(write, imported):
    write('{"m.time_a": {"param_names": ["n", "kind"]}}', "results/benchmarks.json")
    document = {
        "commit_hash": "abc",
        "result_columns": ["result", "params", "stats_ci_99_a", "stats_ci_99_b"],
        "results": {
            "m.time_a": [[1, None, math.nan, 4], [["1", "2"], ["'x'", "'y'"]], [0.9], [1.2]],
            "m.peakmem_b": [[1024], []],
        },
    }
    memory, *times = imported(document, name="results/box/abc.json").results
    assert [row["status"] for row in times] == ["ok", "failed", "skipped", "ok"]
    assert (times[3]["params"], times[3]["commit"]) == ({"n": 2, "kind": "y"}, "abc")
    assert (times[0]["low"], times[0]["reported"]["low"]) == (None, 0.9)  # it is no 95% interval
    assert (memory["quantity"], memory["unit"]) == ("peak_memory", "bytes")


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (pytest_file(math.inf), "has the value inf"),
        (pytest_file(-1), "has the value -1"),
        (pytest_file("soon"), "$.benchmarks[0].stats.median"),
        ({"benchmarks": [{"name": "a"}]}, "holds no times"),
        ({"benchmarks": [{"name": "a", "real_time": 1, "time_unit": "h"}]}, "time_unit 'h'"),
        (pytest_file(1.0, "01/02/2024 10:00"), "the day or the month in doubt"),
        (pytest_file(1.0, "last week"), "'last week' is not a date"),
        ({"other": 1}, "no known tool"),
        ('{"benchmarks": [', "not JSON"),
        ("", "no JSON object"),
    ],
)
def test_a_bad_file_is_refused_for_its_cause(imported, command, document, cause):
    done = imported(document)
    assert (done.status, cause in done.err, "in.json" in done.err) == (2, True, True)
    assert json.loads(command("--runs", "--json").out)["runs"] == []


def test_a_folder_of_runs_is_listed_and_followed_through_time(write, command):
    write(json.dumps(pytest_file(2.0, "2024-02-01T00:00:00")), "saved/a.json")
    write(json.dumps(pytest_file(1.0, "2024-01-01T00:00:00")), "saved/b.JSON")
    write("{}", "saved/c.json")
    assert "Left out saved/c.json" in command("--import", "saved", "--json").warnings
    command("--import", "saved/a.json", "--save-baseline", "main")
    listing = json.loads(command("--runs", "--json").out)
    assert ([run["run"] for run in listing["runs"]], listing["baselines"]) == (
        [1, 2, 3],
        {"main": {"3": 1}},
    )
    done = command("--history", "test_it", "--json", "--plot", "history.png")
    assert [row["value"] for row in done.results] == [1, 2, 2]
    assert Path("history.png").exists()
    assert command("--compare", "main", "2", "--json").results[0]["change"]["verdict"] == "improved"
    assert "does not go with --number" in command("--runs", "--number", "3").err


def test_users_text_stays_text_in_the_terminal_and_on_pages(imported, command, capsys):
    name = "<script>|\x1bc@all"
    imported(pytest_file(1.0, name=name), "--save-baseline", "main")
    done = imported(pytest_file(2.0, name=name), "--baseline", "main")
    shown = done.err + command("--history", "script").out + command("--history", "\x1bc!").err
    assert "@all" in shown and "\x1b" not in shown
    assert main(["report", "--format", "markdown"]) == 0
    markdown = capsys.readouterr().out
    assert "## Benchmarks against `main`: 1 regressed" in markdown
    assert r"| `<script>\| c@all(n=8)` | 1.00 s | 2.00 s | +100.0% | **regressed** |" in markdown
    assert main(["report", "--run", "2"]) == 0
    page = Path("report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "+100.0%" in page


@pytest.mark.parametrize("flag", ["--warmup-time", "--sample-time", "--max-time"])
def test_an_infinite_time_is_refused(write, command, flag):
    write("def time_it(): pass")
    assert "must be a finite number of seconds" in command("suite", flag, "inf").err


def google_file(*names):
    return {"benchmarks": [{"name": name, "real_time": 100} for name in names]}


@pytest.mark.parametrize("date", ["2024/03/15-10:20:30", "15.03.2024 10:20", "Mar 15, 2024 10:20"])
def test_a_date_in_another_spelling_is_kept(imported, date):
    (row,) = imported(pytest_file(1.0, date)).results
    assert row["started_at"].startswith("2024-03-15T10:20")


def test_parameters_that_move_together_get_a_line_a_result(imported):
    shown = imported(google_file(*(f"BM_x/{n}/{n}/{n}" for n in range(100)))).err
    assert len(shown.splitlines()) < 110 and shown.count("100 ns") == 100


def test_a_benchmark_that_vanishes_fails_the_gate(imported, command):
    gate = ("--baseline", "main", "--fail-on-regression")
    imported(google_file("a", "b"), "--save-baseline", "main")
    imported(google_file("of another program"), "--save-baseline", "main", name="other.json")
    done = imported(google_file("a"), *gate)
    assert [(row["name"], row["status"]) for row in done.results] == [("a", "ok"), ("b", "missing")]
    assert done.status == 1 and "no longer measured: b" in done.err
    assert command("--show", "3", "--fail-on-regression").status == 1
    assert command("--compare", "1", "3", "--fail-on-regression").status == 1
    assert imported(google_file("a"), "-t", "a", *gate).status == 0
    imported(google_file("a"), "--save-baseline", "main")  # b is gone on purpose
    assert imported(google_file("a"), *gate).status == 0
