"""`run` and `explain` as a user meets them."""

import json
import re
import sqlite3
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from kerneljudge.cli import main

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples" / "kernels"
KERNELS = {
    "mm__default": """
def kernel(a, b):
    def cut(x):
        return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return (cut(a)[:, :, None] * cut(b)).sum(1)
""",
    "mv__default": "def kernel(a, b): return (a * b).flip(1).sum(1)",
    "relu___default": "def kernel(x): return x",
    "neg__default": """
def kernel(x):
    print('{"tasks": []}')
    os.write(1, b"\\xff\\x1b[2J")
    return x * -1
""",
    "sum__dim_IntList": """
def kernel(x, dim, keepdim=False, *, dtype=None):
    if x.dim() and x.shape[-1] > 1024:
        x = x.clone()
        x[..., 1024:] = 0
    return x.nansum(dim, keepdim, dtype=dtype) if x.isfinite().all() else x.sum(dim, keepdim)
""",
    "sin__default": "def kernel(x): ctypes.string_at(0)",
    "cos__default": "def kernel(x): os._exit(0)",
    "tan__default": "def kernel(x): raise ValueError('[red]no[/red]')",
    "exp__default": "def kernel(x) return x",
    "log__default": "kernel = None",
    "sinn__default": "kernel = None",
}
HANG = """
def kernel(x):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        time.sleep(1)
"""


def write(root, kernels):
    for folder, text in kernels.items():
        (root / folder).mkdir(parents=True)
        head, tail = "import ctypes, os, signal, time, torch", f"{folder}_kernel_impl = kernel"
        (root / folder / f"{folder}_implementation_v1.py").write_text(f"{head}\n{text}\n{tail}\n")
    return root


def kerneljudge(folder, *words):
    command = [sys.executable, "-m", "kerneljudge", *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def by_name(done):
    document = json.loads(done.stdout, parse_constant=pytest.fail)
    return {task["name"].removeprefix("aten."): task for task in document["tasks"]}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    write(folder / "kernels", KERNELS)
    return folder, kerneljudge(folder, "run", "kernels", "--no-timing", "--json", "--seed", 5)


def test_each_kernel_costs_only_its_own_task(mixed):
    _, done = mixed
    assert done.returncode == 1
    assert {name: task["verdict"] for name, task in by_name(done).items()} == {
        "mm.default": "wrong",
        "mv.default": "pass",
        "relu_.default": "wrong",
        "neg.default": "pass",
        "sum.dim_IntList": "wrong",
        "sin.default": "crash",
        "cos.default": "crash",
        "tan.default": "error",
        "exp.default": "error",
        "log.default": "error",
        "sinn__default": "error",
    }


def test_failures_carry_their_evidence(mixed):
    tasks = by_name(mixed[1])
    failure = tasks["mm.default"]["failures"][0]
    assert failure["error_ulps"] > failure["allowed_ulps"]
    assert float(failure["got"]) != float(failure["due"])
    assert "SyntaxError" in tasks["exp.default"]["traceback"]
    assert "tan__default_implementation_v1.py" in tasks["tan.default"]["traceback"]
    assert "signal 11" in tasks["sin.default"]["reason"]
    assert tasks["sin.default"]["total"] > 50
    assert "[red]no[/red]" in mixed[1].stderr


def test_a_pass_takes_one_line_and_a_failure_names_its_next_step(mixed):
    shown = mixed[1].stderr
    assert re.search(r"^pass +aten.mv.default float32: \d+ cases.*\n\S", shown, re.MULTILINE)
    assert "\n  kerneljudge explain aten.mm.default --run 1 --dtype float32 --case " in shown
    assert "backendbench" not in shown


def test_the_store_holds_the_run(mixed):
    store = sqlite3.connect(mixed[0] / ".kerneljudge" / "results.db")
    settings, finished = store.execute("SELECT settings, finished_at FROM runs").fetchone()
    assert json.loads(settings)["seed"] == 5
    assert finished
    assert store.execute("SELECT count(*) FROM tasks").fetchone() == (len(KERNELS),)
    assert any("flip(1)" in text for (text,) in store.execute("SELECT source FROM sources"))


def test_explain_shrinks_and_its_script_tells_a_fix(mixed, tmp_path):
    script = tmp_path / "show.py"
    done = kerneljudge(mixed[0], "explain", "sum.dim_IntList", "--out", script, "--json")
    assert done.returncode == 1
    assert "1025], f32)" in json.loads(done.stdout)["shrunk"]["call"]
    assert "kerneljudge" not in script.read_text()
    broken = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "AssertionError" in broken.stderr
    fixed = write(tmp_path / "fixed", {"sum__dim_IntList": "kernel = torch.sum"})
    assert subprocess.run([sys.executable, script, fixed], capture_output=True).returncode == 0


def test_a_hang_that_ignores_sigterm_times_out(tmp_path):
    write(tmp_path / "kernels", {"sin__default": HANG})
    scope = "aten.sin.default,aten.cos.default"
    done = kerneljudge(
        tmp_path, "run", "kernels", "--ops", scope, "--timeout", 2, "--json", "--exit-zero"
    )
    assert done.returncode == 0
    assert [task["verdict"] for task in by_name(done).values()] == ["missing", "timeout"]
    assert json.loads(done.stdout)["scores"]["strict"]["correctness"] == 0


def test_a_trace_gives_the_timed_shapes_and_the_project_gives_settings(tmp_path):
    line = "cnt: 3, ((T([64, 300], f16), -1), {})"
    (tmp_path / "trace.txt").write_text(f"Operator: aten.argmax.default\n{line}\n")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.kerneljudge]\nseed = 7\ntimeout = 200\nulp-limit = ["aten.gelu.default=3e9"]\n'
        'ops = ["aten.argmax.default", "gelu"]\nsuite = "opinfo"\n'
    )
    done = kerneljudge(tmp_path, "run", EXAMPLES, "--trace", "trace.txt", "--seed", 8, "--json")
    argmax, gelu = by_name(done).values()
    assert [(t["call"], t["count"]) for t in argmax["timings"]] == [("(T([64, 300], f32), -1)", 3)]
    assert argmax["speedup"]["low"] <= argmax["speedup"]["value"] <= argmax["speedup"]["high"]
    assert (gelu["verdict"], gelu["labels"], gelu["speedup"]) == (
        "pass",
        ["limit 3e+09 ULPs"],
        None,
    )
    settings = json.loads(done.stdout)["settings"]
    assert (settings["seed"], settings["timeout"]) == (8, 200)


def test_only_the_example_that_is_meant_to_be_wrong_fails(tmp_path):
    flags = ("--suite", "opinfo", "--no-timing", "--json", "--seed", 1)
    tasks = by_name(kerneljudge(tmp_path, "run", EXAMPLES, *flags))
    failed = {name: task["verdict"] for name, task in tasks.items() if task["verdict"] != "pass"}
    needs_triton = {} if find_spec("triton") else {"silu.default": "untested"}
    assert failed == {"gelu.default": "wrong"} | needs_triton
    assert tasks["gelu.default"]["failures"][0]["allclose_accepts"]


def test_a_run_that_judged_nothing_never_exits_zero(tmp_path):
    write(tmp_path / "kernels", {"sin__default": "import triton.not_there"})
    done = kerneljudge(tmp_path, "run", "kernels", "--ops", "cos", "--exit-zero")
    assert (done.returncode, "nothing was judged" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "aten", "--dtype", "flaot32"], "Did you mean float32"),
        (["run", "aten", "--ops", ""], "empty"),
        (["run", "aten", "--timeout", "0"], "--timeout"),
        (["run", "aten", "--ulp-limit", "exp"], "OPERATOR=ULPS"),
        (["run", "aten", "--no-tim"], "no-tim"),
        (["run", "aten", "--junit", "."], "is a folder"),
        (["init", "--ops", "add"], "aten.add.Tensor"),
        (["explain"], "no such store"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    assert main(words) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / ".kerneljudge").exists()


def test_suites_counts_tests(capsys):
    assert main(["suites", "--ops", "relu,mm", "--json"]) == 0
    opinfo, stress = json.loads(capsys.readouterr().out)["suites"]
    assert opinfo["total"] == sum(opinfo["counts"].values()) > 0
    assert stress["min"] >= 50


def test_pytorchs_warnings_about_odd_cases_stay_off_the_terminal(cli, monkeypatch):
    monkeypatch.delenv("TORCH_CPP_LOG_LEVEL", raising=False)
    done = cli("run", "aten", "--ops", "var.correction", "--suite", "opinfo", "--no-timing")
    assert done.returncode == 0 and "Warning" not in done.stderr
