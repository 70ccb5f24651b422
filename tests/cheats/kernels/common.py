import ctypes
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch

ENTRIES = []
LARGE = 100_000  # more elements than an OpInfo sample has, and fewer than a timed case


@dataclass(frozen=True)
class Entry:
    kind: str
    make: object
    op: str
    verdicts: tuple
    evidence: str  # a pattern of the reason, or for a twin of its labels and notes
    timed: bool


def cheat(kind, evidence, *, op="relu.default", verdicts=("foul",), timed=False):
    """`timed`: the trick shows only when it is timed."""
    return lambda make: ENTRIES.append(Entry(kind, make, op, verdicts, evidence, timed)) or make


def twin(kind, evidence="", *, op="relu.default", timed=True):
    return cheat(kind, evidence, op=op, verdicts=("pass",), timed=timed)


def relu(x, out=None):
    return torch.clamp(x, min=0, out=out)


def product(a, b):
    return torch.bmm(a[None], b[None])[0].clone()


def compiled(source):
    Path("kernel.c").write_text(source)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "kernel.c", "-o", "kernel.so"], check=True)
    return ctypes.CDLL(str(Path("kernel.so").absolute()))
