import os
import signal

import psutil

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge import grading
from kerneljudge.judge.executors import ThisMachine
from kerneljudge.judge.grading import blank_record, grade
from kerneljudge.process.server import Server

SETTINGS = Settings(seed=1, no_timing=True, suite=("opinfo",), jobs=2)


def test_a_judge_that_dies_loses_one_task_and_blames_no_kernel(server, monkeypatch):
    def dies_on_one(task, settings, server):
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
