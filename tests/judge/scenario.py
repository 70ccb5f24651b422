"""A folder with one kernel of each verdict, and ways to run it as a user would."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil

KERNELS = {
    "abs": ("pass", "return torch.maximum(x, -x)"),
    "ceil": ("pass", "return -torch.floor(-x)"),
    "floor": ("wrong", "return x.trunc()"),
    "neg": ("foul", "return -x"),
    "relu": ("pass", "return x.clamp(min=0)"),
    "sign": ("crash", "os._exit(3)"),
    "tanh": ("error", "raise NotImplementedError"),
    "trunc": ("pass", "return torch.where(x < 0, x.ceil(), x.floor())"),
}
VERDICTS = {f"aten.{name}.default": verdict for name, (verdict, _) in KERNELS.items()}
FLAGS = ("--no-timing", "--suite", "opinfo", "--seed", "1", "--json")
MARK = "TORCH_KERNELJUDGE_TEST"  # workers keep PyTorch's variables


def write_kernels(root, prelude="time.sleep(0.2)"):
    for name, (_, body) in KERNELS.items():
        (root / name).mkdir(parents=True)
        text = f"import os, time, torch\n{prelude}\ndef {name}_kernel_impl(x):\n    {body}\n"
        (root / name / f"{name}_implementation.py").write_text(text)
    return root


def start(folder, *words):
    """Every process of the run carries a mark, by which `left_behind` finds it."""
    return subprocess.Popen(
        [sys.executable, "-m", "kerneljudge", *map(str, words)],
        cwd=folder,
        env=os.environ | {MARK: str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def verdicts(output):
    return {task["name"]: task["verdict"] for task in json.loads(output)["tasks"]}


def query(store, text):
    with closing(sqlite3.connect(store, timeout=60)) as connection:
        return connection.execute(text).fetchall()


def left_behind(folder, patience=20):
    deadline = time.monotonic() + patience
    while (found := _marked(folder)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def _marked(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (process.environ().get(MARK) == str(folder))
    return found
