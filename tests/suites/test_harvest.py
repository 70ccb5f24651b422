import random

import numpy as np
import torch

from kerneljudge.formats.aten import harvest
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
