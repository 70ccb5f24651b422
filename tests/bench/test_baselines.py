import re

import pytest

from kerneljudge.bench import baselines
from kerneljudge.store.bench import result_key
from kerneljudge.store.bench_records import Canaries, Result, Series

pytestmark = pytest.mark.slow

COSTS = """
    timer, number, repeat, warmup_time = fake, 1, 3, 0
    def time_it(cell): spend(float(os.environ.get(cell, 1)))
    time_it.params, time_it.param_names = ["SAME", "WORSE", "BETTER", "TINY"], ["cell"]
"""
TWICE = ("--processes", "2")


def test_changes_are_reported_as_criterion_does(write, bench, command):
    write(COSTS)
    assert bench("--save-baseline", "main", *TWICE).status == 0
    costs = ["--env", "WORSE=1.25", "--env", "BETTER=0.5", "--env", "TINY=1.005"]
    done = bench("--baseline", "main", *costs, *TWICE)
    changes = [(row["change"]["value"], row["change"]["verdict"]) for row in done.results]
    assert changes == [
        (0, "no change"),
        (pytest.approx(0.25), "regressed"),
        (pytest.approx(-0.5), "improved"),
        (pytest.approx(0.005), "within noise"),
    ]
    assert done.status == 0
    assert re.search(r"time: +\[1.25 s 1.25 s 1.25 s\]", done.err)
    assert "[+25.0% +25.0% +25.0%] (p < 0.001) regressed\n  outliers: 0 of 6" in done.err
    assert "--env WORSE changed from unset to 1.25" in done.warnings
    assert "source of" not in done.warnings
    assert command("--show", "latest", "--fail-on-regression").status == 1
    unchanged = bench("--baseline", "main", "--fail-on-regression", *TWICE)
    assert unchanged.status == 0


def test_another_source_or_machine_is_named(write, bench, monkeypatch):
    write("def track_it(): return 10")
    bench("--save-baseline", "main", *TWICE)
    write("def track_it(): return 2 * 10\ndef track_new(): return 1")
    monkeypatch.setattr("platform.node", lambda: "elsewhere")
    done = bench("--baseline", "main", "--fail-on-regression", *TWICE)
    assert done.status == 1
    assert "the source of m.track_it changed" in done.warnings
    assert re.search("the machine differs: name changed from .* to elsewhere", done.warnings)
    assert "has no result for m.track_new" in done.warnings
    missing = bench("--baseline", "mian")
    assert (missing.status, "Did you mean main?" in missing.err) == (2, True)


def test_saving_some_cells_keeps_the_others(write, bench):
    write(COSTS)
    bench("--save-baseline", "main", *TWICE)
    bench("--save-baseline", "main", "--param", "cell=BETTER", "--env", "BETTER=2", *TWICE)
    found = bench("--baseline", "main", *TWICE).by("cell")
    assert [found[cell]["change"]["value"] for cell in ("SAME", "BETTER")] == [0, -0.5]


def test_an_unclear_change_gets_more_processes(write, bench, monkeypatch):
    write("""
        timer, number, repeat, warmup_time = fake, 1, 2, 0
        with open("started", "a") as file:
            file.write("x")
            luck = 1 + float(os.environ.get("SCATTER", 0)) * (file.tell() % 2)
        def time_it(): spend(luck)
    """)
    counts = {"_LEAST_TIMED": 2, "_AT_A_TIME": 1, "_TO_SAVE": 3, "_TO_COMPARE": 4}
    for name, count in (counts | {"_QUICK_SECONDS": 1e9}).items():
        monkeypatch.setattr(f"kerneljudge.bench.measurement.{name}", count)
    assert len(bench("--save-baseline", "main").results[0]["samples"]) == 3
    assert len(bench("--baseline", "main").results[0]["samples"]) == 2
    (result,) = bench("--baseline", "main", "--env", "SCATTER=0.5").results
    assert len(result["samples"]) == result["strategy"]["processes"] == 4


def measured(values, stretch=1.0):
    series = [Series([value], canaries=Canaries(1e-4, 3e-3, stretch)) for value in values]
    return Result("m.time_it", {}, {}, "wall_time", "ok", "seconds", values[0], series=series)


@pytest.mark.parametrize(
    ("values", "unclear"), [([1, 1.01] * 4, False), ([0.9, 1.2] * 4, True), ([5, 6] * 4, False)]
)
def test_a_change_is_unclear_while_its_interval_is_wide_and_in_doubt(values, unclear):
    saved = measured([1, 1.01] * 4)
    baseline = baselines.Baseline("main", {result_key(saved): (None, saved)}, None)
    assert baseline.is_unclear(measured(values)) is unclear


@pytest.mark.parametrize(("seconds", "verdict"), [(0.1, "no change"), (1e-4, "regressed")])
def test_sharing_a_cpu_excuses_long_samples_only(seconds, verdict):
    values = [seconds, 1.01 * seconds] * 4
    crowded = measured([2 * value for value in values], stretch=2.0)
    assert baselines.result_change(measured(values), crowded).verdict == verdict


def test_a_cell_that_is_deleted_or_skipped_fails_the_gate(write, bench):
    suite = """
        def setup(n):
            if str(n) in os.environ.get("SKIP", ""): raise NotImplementedError
        def track_it(n): return 1
        track_it.params, track_it.param_names = {}, ["n"]
    """
    gate = ("--baseline", "main", "--fail-on-regression", *TWICE)
    write(suite.format([1, 2]))
    bench("--save-baseline", "main", *TWICE)
    assert bench("--env", "SKIP=2", *gate).status == 1
    write(suite.format([1]))
    done = bench(*gate)
    assert (done.status, done.by("n")[2]["status"]) == (1, "missing")
    assert bench("--param", "n=1", *gate).status == 0


def test_a_secret_reaches_the_benchmark_and_nothing_else(write, bench, command, logged, tmp_path):
    write("""
        def track_it(): return log(os.environ["HF_TOKEN"]) or 1
        def track_raises(): raise ValueError(os.environ["HF_TOKEN"] + os.environ["INDEX"])
        def track_dies(): os._exit(print(os.environ["HF_TOKEN"], flush=True) or 1)
    """)
    shown = ""
    for word, flag in (("first", "--save-baseline"), ("second", "--baseline")):
        variables = [f"HF_TOKEN=hush-{word}", f"INDEX=https://me:hush@{word}.example"]
        done = bench(flag, "main", *TWICE, *(f"--env={one}" for one in variables))
        shown += done.out + done.err
    assert set(logged()) == {"hush-first", "hush-second"}
    assert "ValueError: ***" in shown and "***@second.example" in shown and "hush" not in shown
    assert b"hush" not in (tmp_path / ".kerneljudge/results.db").read_bytes()
