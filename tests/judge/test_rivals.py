"""Confined kernels are kept from each other, or one sample could copy another."""

import pytest

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Confinement, Settings
from kerneljudge.judge.remote import Worker
from kerneljudge.judge.trial import load_kernel
from kerneljudge.process.linux import landlock_version
from kerneljudge.process.server import Launch, Server

RIVAL = """
import os, pathlib
pathlib.Path(os.environ["TRITON_CACHE_DIR"]).write_text("its build")
kernel = abs
"""
COPYING = """
import contextlib, glob, os, pathlib
builds = pathlib.Path(os.environ["TRITON_CACHE_DIR"]).parents[1]
read = []
for name in glob.glob("../*/kernel/rival.py") + glob.glob(f"{builds}/*/triton"):
    with contextlib.suppress(OSError):
        pathlib.Path(name).read_text()
        read.append(os.path.basename(name))
raise LookupError(sorted(set(read)))
"""


@pytest.mark.skipif(not landlock_version(), reason="needs Landlock")
def test_a_confined_kernel_reads_neither_source_nor_builds_of_another(judge, server):
    kernel = Kernel(source=Source("rival.py", {"rival.py": RIVAL}), defines="kernel")
    problem = open_problem(Task(TaskKey("aten.abs.default", "float32"), kernel), Settings(seed=1))

    def read_beside_rival(on):
        with Worker(on, "cpu", 60) as rival:
            load_kernel(rival, problem, kernel)
            return judge(COPYING, on=on).reason

    assert read_beside_rival(server).endswith("['rival.py', 'triton']")
    with Server.launched(Launch.of(Confinement())) as confined:
        assert read_beside_rival(confined).endswith("LookupError: []")
