import os
import signal
from dataclasses import asdict

import psutil
import pytest
import torch

from kerneljudge.core.problem import Plan
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.formats.kernelbench import memory
from kerneljudge.formats.kernelbench.setup import Footprint, Setup
from kerneljudge.judge import grading
from kerneljudge.judge.executors import choice as executors
from kerneljudge.judge.executors.choice import ThisMachine
from kerneljudge.judge.grading import blank_record, grade
from kerneljudge.judge.runs.running import start
from kerneljudge.process.server import Server
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import load_run

pytestmark = pytest.mark.slow

SETTINGS = Settings(seed=1, no_timing=True, suite=("opinfo",), jobs=2)


def test_a_judge_that_dies_loses_one_task_and_blames_no_kernel(server, monkeypatch):
    def dies_on_one(task, settings, server, fail_fast):
        return os._exit(9) if task.key.sample == 2 else blank_record(task, settings)

    monkeypatch.setattr(grading, "grade", dies_on_one)
    tasks = [Task(TaskKey("aten.relu.default", "float32", n), Kernel("aten")) for n in range(12)]
    records = sorted(
        ThisMachine(server).grade_all(tasks, SETTINGS), key=lambda record: record.sample
    )
    assert [(r.sample, r.judge_failed) for r in records] == [(n, n == 2) for n in range(12)]


def test_a_task_whose_server_is_killed_is_judged_again(tmp_path):
    """Another task's kernel may have done it. Here the first attempt stands in for that one."""
    with Server.start() as own:
        text = f"""import os, pathlib, subprocess, time
if not (mark := pathlib.Path("{tmp_path}/child")).exists():
    mark.write_text(str(subprocess.Popen(["sleep", "60"], start_new_session=True).pid))
    os.kill({own.process.pid}, {int(signal.SIGKILL)})
    time.sleep(60)
def kernel(x): return x.clamp(min=0)"""
        kernel = Kernel(source=Source("k.py", {"k.py": text}), defines="kernel")
        record = grade(Task(TaskKey("aten.relu.default", "float32"), kernel), SETTINGS, own)
    assert record.verdict == "pass", record.reason
    assert not psutil.pid_exists(int((tmp_path / "child").read_text()))


def test_only_a_problem_that_would_not_fit_beside_another_runs_alone(monkeypatch):
    monkeypatch.setattr(executors, "usable_cores", lambda: 4)
    monkeypatch.setattr(memory, "free_memory", lambda device: 12 << 30)
    setups = [Setup(footprint=Footprint(inputs=size, outputs=size)) for size in (1 << 10, 1 << 26)]
    assert [memory.jobs_that_fit(setup, Settings()) > 3 for setup in setups] == [True, False]
    operators = [Task(TaskKey("aten.relu.default", "float32", n), Kernel("aten")) for n in range(3)]
    small, large = (Task(TaskKey("m", "float32"), None, None, "models", asdict(s)) for s in setups)
    assert executors.by_size([*operators, large, small], Settings()) == (
        [*operators, small],
        [large],
    )


def test_a_run_on_a_gpu_records_which(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Invented H1")
    with open_store(tmp_path / "s.db", create=True) as store:
        run = start(store, Plan("aten", Settings(device="cuda"), []))
        assert load_run(store, run).provenance.machine["device"] == "Invented H1"
