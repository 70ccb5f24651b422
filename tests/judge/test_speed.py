"""Timing in several workers. The machine's state is given, so that its real load cannot matter."""

import itertools

import pytest

from kerneljudge.api.judge.feedback import feedback, reward
from kerneljudge.core.records import WITHHELD, Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge import grading
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.judge.speed import roofline, shapes, turns, visits
from kerneljudge.judge.speed import speedup as speed
from kerneljudge.study.scores import score_run
from kerneljudge.timing import replicates
from kerneljudge.timing.disturbance import Disturbance
from kerneljudge.timing.stopping import Pace

pytestmark = pytest.mark.slow

RELU = "def relu__default_kernel_impl(x):\n    return x.clamp(min=0)\n"
BUSY = Disturbance(waiting=0.7, threads=2, others=1.0)


@pytest.fixture
def judge(server, monkeypatch, tmp_path):
    monkeypatch.setattr(grading, "time_kernel", speed.time_kernel)
    monkeypatch.setattr(roofline, "machine_limits", lambda *machine: None)
    monkeypatch.setattr(replicates, "_PAUSE_SECONDS", 0)
    for name in ("_FIRST", "_LATER"):
        monkeypatch.setattr(replicates, name, Pace(0, warm_up=0))

    def run(source=RELU, lines=((1, 64),), machine=(), **flags):
        states = itertools.chain(machine, itertools.repeat(Disturbance()))
        monkeypatch.setattr(turns, "_disturbances", lambda *_: [next(states)])
        calls = "".join(f"cnt: {count}, ((T([{size}], f32),), {{}})\n" for count, size in lines)
        (tmp_path / "trace.txt").write_text("Operator: aten.relu.default\n" + calls)
        folder = tmp_path / "kernels" / "relu__default"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "relu__default_implementation_v1.py").write_text(source)
        settings = Settings(suite=("trace",), trace=(tmp_path / "trace.txt",), **flags).resolved()
        plan = make_plan(str(folder.parent), settings)
        return grade(plan.tasks[0], plan.settings, server)

    return run


def test_each_process_is_fresh_and_a_disturbed_one_is_repeated(judge, tmp_path):
    log = tmp_path / "pids"
    source = (
        f"import os\nwith open({str(log)!r}, 'a') as log: print(os.getpid(), file=log)\n" + RELU
    )
    record = judge(source, machine=[Disturbance(), BUSY, BUSY], processes=3)
    assert len(record.timings[0].processes) == 3, record
    assert len(set(log.read_text().split())) == 4
    assert record.speedup.low <= record.speedup.value <= record.speedup.high


def test_a_withheld_timing_earns_nothing_and_raises_no_score(judge):
    withheld = judge(machine=itertools.repeat(BUSY))
    assert (withheld.verdict, withheld.speedup, withheld.timings) == ("pass", None, [])
    assert WITHHELD in withheld.labels and "waited for a core for 70%" in " ".join(withheld.notes)
    assert reward(withheld) == 1 and "machine was busy" in feedback(withheld)

    kept = judge(machine=itertools.repeat(BUSY), allow_disturbed=True, processes=1)
    assert "disturbed" in kept.labels
    other = type(kept)(**vars(kept) | {"name": "other", "labels": []})
    scores = score_run([withheld, other], [withheld.key, other.key])
    assert scores.strict.speed.value == pytest.approx((0.1 * max(0.1, kept.speedup.value)) ** 0.5)
    assert scores.backendbench.speed is scores.kernelbench.speed is None


def test_a_kernel_that_shirks_only_in_later_processes_is_wrong(judge, tmp_path):
    mark = tmp_path / "loaded"
    source = f"""
import pathlib
mark = pathlib.Path({str(mark)!r})
later = mark.exists()
mark.touch()
def relu__default_kernel_impl(x):
    return x.clone() if later else x.clamp(min=0)
"""
    record = judge(source, processes=2)
    assert (record.verdict, "while timed" in record.reason) == ("wrong", True)


def test_a_long_trace_is_timed_on_the_shapes_that_carry_it(judge, monkeypatch):
    monkeypatch.setattr(shapes.Shapes, "_reference_seconds", lambda _, case: 1.0)
    record = judge(lines=[(1, size) for size in range(2, 20)] + [(500, 30), (482, 40)], processes=2)
    assert [timing.count for timing in record.timings] == [500, 482]
    assert "Timed on 2 of its 20 shapes, which carry 98% of the baseline's time." in record.notes


def test_a_flat_trace_is_timed_on_over_half_of_its_time():
    chosen, share = shapes.heaviest({str(n): 1.0 for n in range(128)})
    assert (len(chosen), share) == (65, 65 / 128)


def test_timing_is_not_charged_to_the_timeout(server, monkeypatch):
    monkeypatch.setattr(visits, "cross_check", lambda *_: None)
    source = """
import time
def kernel(x):
    time.sleep(0.4 * (x.numel() > 300_000 and not time.slept > 11))
    time.slept += x.numel() > 300_000
    return x.clamp(min=0)
time.slept = 0
"""
    kernel = Kernel(source=Source("k.py", {"k.py": source}), defines="kernel")
    task = Task(TaskKey("aten.relu.default", "float32"), kernel)
    record = grade(task, Settings(seed=1, suite=("opinfo",), timeout=4), server)
    assert record.verdict == "pass", record.reason
    assert sum(record.timings[0].candidate.samples) > 3.6
