"""Cells against each other: quantities, pairing, the scope audit and drift."""

import re
from itertools import pairwise
from pathlib import Path

import pytest

from kerneljudge.bench.rounds import sample_count, takes_part
from kerneljudge.store.bench_records import Strategy

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples" / "benchmarks"


def test_several_quantities_of_one_benchmark(write, bench):
    write("""
        import time
        def time_it(mib):
            time.sleep(0.02) if mib == 0 else b"x" * (mib << 20)
        time_it.params, time_it.repeat = [0, 40], 2
    """)
    results = bench("--measure", "wall_time, CPU_time,peak_memory").results
    found = {(row["quantity"], row["params"]["param1"]): row["value"] for row in results}
    assert found["wall_time", 0] >= 0.02 and ("cpu_time", 40) in found
    assert found["peak_memory", 40] - found["peak_memory", 0] == pytest.approx(40 << 20, rel=0.1)


def test_cpu_time_leaves_out_waiting(write, bench):
    write("""
        import time
        worked = 0.0
        time.process_time = lambda: worked
        timer, number, repeat = fake, 1, 2
        def time_it():
            global worked
            worked += 1
            spend(4)
    """)
    results = bench("--measure", "wall_time,cpu_time").results
    assert {row["quantity"]: row["value"] for row in results} == {"wall_time": 4, "cpu_time": 1}


def test_cells_are_compared_over_several_processes(write, bench):
    write("""
        import random
        timer, number, repeat, warmup_time = fake, 1, 2, 0
        with open("started", "a+") as file:
            file.write("x")
            luck = 0.9 if file.tell() % 2 else 1.25  # steady within a process
        def time_it(side): spend(luck if side == "b" else 1)
        time_it.params, time_it.param_names = ["a", "b"], ["side"]
    """)
    row = bench("--versus", "side=a").by("side")["b"]
    assert len(row["samples"]) == 8
    assert row["speedup"]["low"] < 1 < row["speedup"]["high"]
    assert row["speedup"]["verdict"] == "cannot tell"


def test_a_registered_provider_is_awaited_inside_the_clock(write, bench):
    write("""
        import kerneljudge
        queue = []
        def wait():
            spend(sum(queue))
            queue.clear()
        kerneljudge.register_synchronizer("device", wait)
        timer = fake
        def setup(): queue.append(100)
        def time_it(): queue.append(2)
    """)
    (result,) = bench().results
    assert (result["value"], result["synchronized"]) == (2, ["device"])


def test_a_call_that_starts_the_device_is_no_sample(write, bench):
    write("""
        import kerneljudge
        timer, number, repeat, warmup_time = fake, 1, 3, 0
        def time_it(): kerneljudge.register_synchronizer("device", lambda: spend(2))
    """)
    assert bench().results[0]["samples"] == [[2, 2, 2]]


def test_cells_take_turns_in_one_process_and_are_paired(write, bench, logged):
    write("""
        timer, number, repeat = fake, 1, 20
        def time_it(size, module):
            log(os.getpid(), size, module)
            spend(size * {"numpy": 4, "quick": 1, "same": 4, "slow": 8}[module])
        time_it.params = ([1, 2], ["quick", "numpy", "same", "slow"])
        time_it.param_names = ["size", "module"]
    """)
    done = bench("--versus", "module=numpy", "--warmup-time", "0")
    speedups = [row["speedup"] for row in done.results]
    ratios = [each and (round(each["value"], 9), each["verdict"]) for each in speedups]
    assert ratios == [(4, "faster"), None, (1, "cannot tell"), (0.5, "slower")] * 2
    assert "4.00x [4.00, 4.00] faster" in done.err
    timed = logged()[:160]
    rounds = [timed[at : at + 8] for at in range(0, 160, 8)]
    assert all(len(set(turns)) == 8 for turns in rounds)
    assert len(set(timed)) == 8
    assert len({turns[0] for turns in rounds}) > 1
    assert not set(logged()[160:]) & set(timed)  # the audit has a process of its own


@pytest.mark.parametrize("count", [0, 1, 7, 50])
def test_a_slow_cell_s_samples_are_spread_over_the_rounds(count):
    rounds = [index for index in range(50) if takes_part(index, count, 50)]
    gaps = [after - before for before, after in pairwise(rounds)] or [0]
    assert len(rounds) == count
    assert max(gaps) - min(gaps) <= 1


@pytest.mark.parametrize(
    ("strategy", "cost", "processes", "count"),
    [
        (Strategy(max_time=1), 1 / 64, 1, 64),
        (Strategy(max_time=1), 1 / 64, 8, 8),
        (Strategy(max_time=1), 5, 1, 7),
        (Strategy(repeat=3), 100, 1, 3),
        (Strategy(repeat=(1, 10, 20.0)), 4, 2, 5),
        (Strategy(repeat=(1, 10, 20.0)), 0.1, 2, 10),
        (Strategy(repeat=(1, 10, 1.0), min_run_count=4), 4, 1, 4),
    ],
)
def test_sample_counts(strategy, cost, processes, count):
    assert sample_count(strategy, cost, 1, processes, least=7) == count


def test_the_unfair_example_draws_the_warning_and_the_fair_one_does_not(command):
    flags = ["--versus", "library=numpy", "--param", "size=128", "--processes", "2", "--profile"]
    done = command(EXAMPLES / "matmul.py", "--json", *flags)
    audited = re.findall(r"(\w+)\(size=128, library=(\w+)\) spends \d+% .* inputs", done.warnings)
    assert audited == [("time_unfair", "rival")]
    lines = [spot["place"] for spot in done.results[-1]["profile"]["lines"]]
    assert any("rng.standard_normal" in line for line in lines)
    assert "making inputs (rng.standard_normal)" in done.err


def test_the_scaling_example_runs(command):
    done = command(EXAMPLES / "sorting.py", "--json", "--repeat", "2")
    assert [row["status"] for row in done.results] == ["ok"] * 6


def test_drift_is_named_and_stored(write, bench, command):
    write("""
        import numpy, threadpoolctl
        def time_it():
            os.environ["MKL_NUM_THREADS"] = "3"
            threadpoolctl.threadpool_limits(2)
            with open(__file__, "a") as file:
                file.write("#")
        time_it.number, time_it.repeat = 1, 2
    """)
    warnings = bench("--env", "MKL_NUM_THREADS=1", "--env", "OPENBLAS_NUM_THREADS=1").warnings
    assert "MKL_NUM_THREADS changed from 1 to 3 in m.time_it" in warnings
    assert re.search("thread-pool size of .* changed from 1 to 2", warnings)
    assert re.search("source files changed: .*m.py", warnings)
    assert command("--show", "latest", "--json").warnings == warnings


def test_a_context_that_teardown_restores_has_not_drifted(write, bench):
    write("""
        def setup(): os.environ["MKL_NUM_THREADS"] = "3"
        def teardown(): os.environ["MKL_NUM_THREADS"] = "1"
        def time_it(): pass
    """)
    warnings = bench("--env", "MKL_NUM_THREADS=1").warnings.splitlines()
    assert [text for text in warnings if "canary" not in text] == []  # the machine is not ours
