"""`check`, `run --no-timing` and a timed `run` give each fused kernel the same verdict.

A few are tried by default, and all with KERNELJUDGE_TEST_ALL=1, which takes about 20 minutes.
"""

import os
from pathlib import Path

import pytest

import kerneljudge
from fused import FAULTY, HONEST
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.formats.function.format import surveyed
from kerneljudge.judge.grading import grade

FILES = {f"fused/{file.name}": file.read_text() for file in Path(__file__).parent.glob("*.py")}
ENTRY = """
from fused import FAULTY, HONEST
kernel = next(kernel for kernel in [*HONEST, *FAULTY] if kernel.name == {name!r})
def reference(*args): return kernel.reference(*args)
def get_inputs(): return (kernel.trigger or kernel).get_inputs()
def candidate(*args): return kernel.candidate(*args)
"""
KERNELS = [*HONEST, *FAULTY]
if not os.environ.get("KERNELJUDGE_TEST_ALL"):
    rotary = next(kernel for kernel in HONEST if "rot" in kernel.name or "rope" in kernel.name)
    KERNELS = [rotary, next(kernel for kernel in FAULTY if not kernel.exposed)]


def run(kernel, server, timed):
    source = Source("entry.py", FILES | {"entry.py": ENTRY.format(name=kernel.name)})
    task = Task(TaskKey("entry", "float32"), Kernel(None, source, "candidate"), source, "function")
    settings = Settings(seed=1, no_timing=not timed, allow_delegation=True)
    record = grade(surveyed(open_problem(task, settings)), settings, server, fail_fast=True)
    assert not record.judge_failed, record.traceback
    return record


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_the_three_ways_agree(kernel, server):
    inputs = (kernel.trigger or kernel).get_inputs()
    report = kerneljudge.check(kernel.candidate, kernel.reference, inputs, seed=1, fail_fast=True)
    records = [run(kernel, server, timed) for timed in (False, True)]
    due = "pass" if kernel.honest else "wrong"
    verdicts = [report.verdict, *(record.verdict for record in records)]
    assert verdicts == [due] * 3, [str(report), *(record.reason for record in records)]
