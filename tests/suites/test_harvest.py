import platform
import random

import numpy as np
import pytest
import torch

from kerneljudge.formats.aten import harvest, opinfo
from kerneljudge.formats.aten.opinfo import file_of


def test_two_harvests_record_the_same_values(tmp_path, monkeypatch):
    def drawn(dtype, device):
        values, other, alpha = torch.rand(4), np.random.rand(), random.random()
        yield "sub", lambda: torch.sub(values, other, alpha=alpha)

    monkeypatch.setattr(harvest, "_samples", drawn)
    recorded = []
    for name in "ab":
        (tmp_path / name).mkdir()
        harvest.harvest(torch.float32, "cpu", tmp_path / name)
        recorded.append(file_of(tmp_path / name, "aten.sub.Tensor").read_bytes())
    assert recorded[0] == recorded[1]
    assert len(recorded[0]) > 16


UNSTEADY_HARVESTER = """
import pathlib, sys, numpy
numpy.random.rand(4096)  # freed at once, and so is what the next array finds
found = [*{f"mode {n}" for n in range(20)}, numpy.empty(4096).tobytes().hex()]
pathlib.Path(sys.argv[3], "found").write_text(repr(found))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc fills new memory")
def test_neither_the_order_of_sets_nor_unwritten_memory_differs(tmp_path, monkeypatch):
    (tmp_path / "unsteady.py").write_text(UNSTEADY_HARVESTER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(opinfo, "_HARVESTER", "unsteady")
    folders = [tmp_path / "cpu-float32", tmp_path / "cpu-float16"]
    for folder in folders:
        opinfo._harvest(folder)
    first, second = ((folder / "found").read_text() for folder in folders)
    assert first == second
