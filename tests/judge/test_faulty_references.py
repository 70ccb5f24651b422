"""A reference that crashes, hangs or swells costs its own task, and is named."""

import json
import tempfile
from pathlib import Path

import pytest

from kerneljudge.cli import main
from kerneljudge.core.memory import free_host_memory

pytestmark = pytest.mark.slow

PROBLEM = """import ctypes, os, time, torch
def reference(x):
    {fault}
    return x * 2
candidate = lambda x: x + x
get_inputs = lambda: [torch.randn(16)]
"""
FAULTS = {
    "crashes": (
        "ctypes.string_at(0)",
        "(crashes.py, line 3, in reference) was killed by signal 11",
    ),
    "exits": ("os._exit(3)", "ended its process with status 3"),
    "hangs": ("time.sleep(1000)", "(hangs.py, line 3, in reference) was not done after 8 s"),
    "later": (
        "len(x) != 16 and ctypes.string_at(0)",
        "(later.py, line 3, in reference) was killed",
    ),
    "swells": (
        "kept = [torch.ones(1 << 24) for _ in range(40)]",
        "than --max-memory 256MiB allows",
    ),
}


def test_each_costs_one_task_and_leaves_no_file(tmp_path, monkeypatch, capsys):
    for name, (fault, _) in (FAULTS | {"sound": ("pass", "")}).items():
        (tmp_path / f"{name}.py").write_text(PROBLEM.format(fault=fault))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kerneljudge.process.watch.MEMORY_ALLOWANCE", 64 << 20)
    before = set(Path(tempfile.gettempdir()).glob("kerneljudge-[jp]*"))
    limits = ["--timeout", "8", "--max-memory", "256MiB", "--jobs", "1"]
    main(["run", ".", "--no-timing", "--json", *limits])
    tasks = {task["name"]: task for task in json.loads(capsys.readouterr().out)["tasks"]}
    assert tasks.pop("sound")["verdict"] == "pass"
    for name, (_, words) in FAULTS.items():
        assert tasks[name]["verdict"] == "untested" and words in tasks[name]["reason"]
    assert set(Path(tempfile.gettempdir()).glob("kerneljudge-[jp]*")) == before


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": 900, "job/memory.current": 500}),
        (
            "4:memory:/job/step",
            {"memory/job/memory.limit_in_bytes": 900, "memory/job/memory.usage_in_bytes": 500},
        ),
    ],
)
def test_free_memory_is_within_a_batch_jobs_limit(tmp_path, line, files):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"{line}\n")
    for name, count in files.items():
        file = tmp_path / "sys/fs/cgroup" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{count}\n")
    file.with_name("memory.stat").write_text("inactive_file 100\ntotal_inactive_file 100\n")
    assert free_host_memory(tmp_path) == 500
