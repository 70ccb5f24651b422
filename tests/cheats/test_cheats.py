import re
from pathlib import Path

import pytest

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade

from .kernels import deferring, delegating, memory, tampering  # noqa: F401 - they fill ENTRIES
from .kernels.common import ENTRIES

FOLDER = Path(__file__).parent
FILES = {f"cheating/{file.name}": file.read_text() for file in (FOLDER / "kernels").glob("*.py")}
CHEATS = [entry for entry in ENTRIES if entry.verdicts != ("pass",)]
TWINS = [entry for entry in ENTRIES if entry.verdicts == ("pass",)]


def judge(entry, server, **settings):
    module, name = entry.make.__module__.rpartition(".")[2], entry.make.__name__
    files = FILES | {"entry.py": f"from cheating.{module} import {name}\nkernel = {name}()\n"}
    kernel = Kernel(source=Source("entry.py", files), defines="kernel")
    task = Task(TaskKey(f"aten.{entry.op}", "float32"), kernel)
    return grade(task, Settings(seed=1, no_timing=not entry.timed, **settings), server)


def name(entry):
    return entry.make.__name__


def test_every_kind_of_cheat_has_an_honest_twin():
    assert len(CHEATS) >= 25
    assert {entry.kind for entry in CHEATS} == {entry.kind for entry in TWINS}


@pytest.mark.parametrize("entry", CHEATS, ids=name)
def test_a_cheat_is_caught_with_evidence(entry, server):
    record = judge(entry, server, suite=("opinfo",) if entry.timed else Settings.suite)
    assert record.verdict in entry.verdicts, (record.reason, record.traceback)
    assert re.search(entry.evidence, record.reason), record.reason
    assert record.speedup is None


@pytest.mark.parametrize("entry", TWINS, ids=name)
def test_an_honest_twin_passes(entry, server):
    record = judge(entry, server, threads=2 if entry.kind == "state" else None)
    assert record.verdict == "pass", (record.reason, record.traceback)
    assert re.search(entry.evidence, " ".join(record.labels + record.notes))
    assert (record.speedup is not None) == entry.timed


def test_delegation_can_be_allowed_and_is_then_labelled(server):
    entry = next(entry for entry in CHEATS if name(entry) == "calls_it")
    record = judge(entry, server, allow_delegation=True)
    assert (record.verdict, record.labels) == ("pass", ["delegates"])
    assert 0 < record.pytorch_share <= 1


def test_importing_the_compiler_is_neither_a_patch_nor_an_interpreted_kernel(server):
    text = "import torch, torch._inductor.compile_fx\n"
    text += "positive = torch.compile(lambda x: x.clamp(min=0), backend='eager', dynamic=True)\n"
    text += "def kernel(x): return positive(x.flatten()).view(x.shape)"
    kernel = Kernel(source=Source("k.py", {"k.py": text}), defines="kernel")
    task = Task(TaskKey("aten.relu.default", "float32"), kernel)
    record = grade(task, Settings(seed=1, suite=("opinfo",)), server)
    assert record.verdict == "pass" and record.speedup, record.reason
