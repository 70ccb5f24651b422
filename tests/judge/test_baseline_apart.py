"""The baseline is timed in a process of its own: the reference, or an earlier version."""

import json
import random
from functools import partial
from time import sleep
from types import SimpleNamespace

import psutil
import pytest

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge import grading
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.speed import roofline, speedup, turns, visits
from kerneljudge.judge.trial import load_kernel
from kerneljudge.process.server import Server
from kerneljudge.timing import paired
from kerneljudge.timing.disturbance import Disturbance, Waits
from kerneljudge.worker.messages import Sampled

pytestmark = pytest.mark.slow

PROBLEM = """
import os, torch
ASSUME = ["finite", "contiguous", "sizes"]
def reference(x):
    {also}
    return 2 * x
def get_inputs():
    return [torch.randn(64)]
"""
DOUBLE = "def candidate(x):\n    return x + x\n"


@pytest.fixture
def judge(server, tmp_path):
    def run(solution=DOUBLE, also="pass", earlier=None, **flags):
        (tmp_path / "problem.py").write_text(PROBLEM.format(also=also))
        (tmp_path / "new.py").write_text(solution)
        if earlier:
            (tmp_path / "old.py").write_text(earlier)
            flags["against"] = str(tmp_path / "old.py")
        settings = Settings(problems=tmp_path / "problem.py", seed=1, **flags)
        plan = make_plan(str(tmp_path / "new.py"), settings)
        return grade(plan.tasks[0], plan.settings, server)

    return run


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Real workers and default settings, but each call takes what this says on a fake clock."""
    fake = SimpleNamespace(now=0.0, baseline=2e-3, kernel=1e-3, timed=set(), rng=random.Random(0))
    ask = Worker.ask

    def ask_on_the_fake_clock(worker, *request, **options):
        reply = ask(worker, *request, **options)
        if not isinstance(reply, Sampled):
            return reply
        fake.timed.add(worker)
        usual = fake.baseline if worker._builtin else fake.kernel
        samples = [usual * fake.rng.lognormvariate(0, 0.02) for _ in reply.samples[:2]]
        fake.now += sum(samples)
        return Sampled(samples, Waits(sum(samples), 0.0, 1, 0, 0.0))

    time = SimpleNamespace(perf_counter=lambda: fake.now, sleep=lambda seconds: None)
    monkeypatch.setenv("KERNELJUDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Worker, "ask", ask_on_the_fake_clock)
    monkeypatch.setattr(grading, "time_kernel", speedup.time_kernel)
    monkeypatch.setattr(speedup, "time", time)
    monkeypatch.setattr(turns, "time", time)
    sample = partial(paired.sample_rounds, clock=time.perf_counter, rng=fake.rng)
    monkeypatch.setattr(turns, "sample_rounds", sample)
    monkeypatch.setattr(paired.Monitor, "disturbance", lambda _: Disturbance())
    monkeypatch.setattr(roofline, "machine_limits", lambda *machine: None)
    monkeypatch.setattr(visits, "_check_floor", lambda *timing: None)
    return fake


def test_the_default_timing_is_narrow_until_the_machine_is_seen_to_drift(judge, machine):
    steady = judge()
    assert (len(steady.timings[0].processes), len(machine.timed)) == (6, 12)
    assert steady.speedup.verdict == "faster"
    assert 1.96 < steady.speedup.low < 2 < steady.speedup.high < 2.04
    assert steady.timings[0].baseline_seconds == pytest.approx(2e-3, rel=0.01)

    machine.baseline *= 1.1
    moved = judge().speedup
    assert moved.value == pytest.approx(2.2, rel=0.02)
    assert moved.low < 2


def test_the_baseline_never_runs_where_the_kernel_was_loaded(judge):
    solution = f"import os\nos.environ['KERNEL_LOADED'] = '1'\n{DOUBLE}"
    record = judge(solution, also="assert 'KERNEL_LOADED' not in os.environ")
    assert record.verdict == "pass" and record.speedup, record.reason


def test_the_kernel_s_process_is_stopped_while_its_baseline_is_timed(judge, tmp_path):
    pid, log = tmp_path / "pid", tmp_path / "states"
    solution = f"import os\nopen({str(pid)!r}, 'w').write(str(os.getpid()))\n{DOUBLE}"
    also = f"""if os.path.exists({str(pid)!r}) and "kerneljudge-" in os.getcwd():
        stat = open("/proc/" + open({str(pid)!r}).read() + "/stat").read()
        open({str(log)!r}, "a").write(stat.rpartition(") ")[2][0])"""
    assert judge(solution, also).speedup
    states = log.read_text()
    assert states.count("T") > len(states) / 2, states


def test_a_baseline_that_fails_is_no_fault_of_the_kernel(judge):
    record = judge(also="assert 'kerneljudge-' not in os.getcwd(), 'not in a worker'")
    assert (record.verdict, record.judge_failed) == ("untested", True)
    assert "the baseline fails on" in record.reason


def test_an_earlier_version_that_raises_is_named(judge):
    record = judge(earlier="def candidate(x):\n    raise ValueError('gone')\n")
    assert (record.verdict, record.judge_failed) == ("untested", False)
    assert "The earlier version (--against) fails" in record.reason and "gone" in record.reason


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"earlier": DOUBLE, "baseline": "compile"}, "--baseline contradicts --against"),
        ({"earlier": f"import triton\n@triton.jit\ndef k(): pass\n{DOUBLE}"}, "needs a GPU"),
        ({"against": "nowhere.py"}, "nowhere.py: no such file"),
    ],
)
def test_an_earlier_version_that_cannot_be_timed_is_refused(judge, flags, message):
    with pytest.raises(InputError, match=message):
        judge(**flags)


def test_an_edit_of_one_file_is_timed_against_its_earlier_copy(cli, tmp_path):
    problem = PROBLEM.format(also="pass")
    slow = "def candidate(x):\n    __import__('time').sleep(0.03)\n    return x + x\n"
    (tmp_path / "before.py").write_text(problem + slow)
    (tmp_path / "double.py").write_text(problem + DOUBLE)
    done = cli("run", "double.py", "--against", "before.py", "--json")
    assert done.returncode == 0, done.stderr
    (task,) = json.loads(done.stdout)["tasks"]
    assert task["baseline"] == "before.py"
    assert task["timings"][0]["baseline_seconds"] >= 0.03

    (tmp_path / "before.py").unlink()
    (task,) = json.loads(cli("regrade", "--json").stdout)["tasks"]
    assert task["timings"][0]["baseline_seconds"] >= 0.03
    assert "against before.py" in cli("score").stdout


def test_folders_of_other_operators_are_not_paired(tmp_path):
    for folder, name in (("new", "relu__default"), ("old", "abs__default")):
        (tmp_path / folder / name).mkdir(parents=True)
        file = tmp_path / folder / name / f"{name}_implementation_v1.py"
        file.write_text(f"{name}_kernel_impl = abs")
    with pytest.raises(InputError, match=r"has no version of aten\.relu"):
        make_plan(str(tmp_path / "new"), Settings(against=str(tmp_path / "old")))


@pytest.mark.parametrize("builtin", [True, False])
def test_a_paused_worker_ends_with_its_server(builtin):
    source = Source("k.py", {"k.py": "kernel = abs"})
    kernel = Kernel("aten") if builtin else Kernel(source=source, defines="kernel")
    problem = open_problem(Task(TaskKey("aten.abs.default", "float32"), kernel), Settings(seed=1))
    with Server.start() as own, Worker(own, "cpu", 60) as worker:
        load_kernel(worker, problem, kernel)
        forked = psutil.Process(own.process.pid).children(recursive=True)
        worker.pause()
        assert becomes(forked, psutil.STATUS_STOPPED)
        own.process.kill()
        assert becomes(forked, psutil.STATUS_ZOMBIE)


def becomes(processes, status):
    """A process that is gone counts as a zombie, since nobody may be left to reap it."""

    def status_of(process):
        try:
            return process.status()
        except psutil.NoSuchProcess:
            return psutil.STATUS_ZOMBIE

    for _ in range(600):
        if {status_of(process) for process in processes} == {status}:
            return True
        sleep(0.05)
    return False
