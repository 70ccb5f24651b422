"""Ordinary accidents get a message that names the cause, and lose nothing."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kerneljudge.cli import main
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.plan import make_plan
from kerneljudge.store.database import open_store

STORE = Path(".kerneljudge/results.db")
PROBLEM = "import torch\nModel = torch.nn.ReLU\nget_inputs = lambda: [torch.randn(4)]\n"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STORE.parent.mkdir()
    with closing(sqlite3.connect(STORE)) as connection:
        connection.executescript(
            (Path(__file__).parent / "store/format-1-ccde44c.sql").read_text("utf-8")
        )


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding=encoding)


@pytest.mark.parametrize("command", ["explain --out", "report --out", "trace model.py -o"])
@pytest.mark.parametrize("victim", [STORE, Path("kernel.py")])
def test_no_output_replaces_a_store_or_a_kernel(command, victim, capsys):
    write("model.py", PROBLEM)
    write("kernel.py", "# mine")
    before = victim.read_bytes()
    assert main([*command.split(), str(victim)]) == 2
    assert "would be overwritten" in capsys.readouterr().err and victim.read_bytes() == before


@pytest.mark.parametrize("command", ["score", "explain", "report", "regrade"])
def test_an_absurd_run_number(command, capsys):
    assert main([command, "--run", "9" * 30]) == 2
    assert "holds no run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pragma", "words"), [("query_only = ON", "readonly"), ("max_page_count = 1", "full")]
)
def test_a_store_that_takes_no_more(pragma, words):
    with pytest.raises(InputError, match=words), open_store(STORE, create=True) as store:
        store.execute(f"PRAGMA {pragma}")
        store.execute("INSERT INTO sources VALUES ('new', zeroblob(1000000))")
    assert main(["score", "--run", "1"]) == 0


@pytest.mark.parametrize("part", ["record", "pages"])
def test_a_damaged_store(part, capsys):
    if part == "record":
        with closing(sqlite3.connect(STORE)) as connection, connection:
            connection.execute("UPDATE tasks SET record = substr(record, 1, 20)")
    else:
        data = STORE.read_bytes()
        STORE.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))
    assert main(["score", "--run", "1"]) == 2
    assert str(STORE) in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--help", "score --run 1", "score --run 1 --json"])
def test_a_closed_pipe_blames_no_kernel(cli, words):
    read, written = os.pipe()
    os.close(read)
    done = cli(*words.split(), stdout=written, stderr=subprocess.PIPE, capture_output=False)
    os.close(written)
    assert done.returncode == 141 and "Broken" not in done.stderr


@pytest.mark.slow
def test_an_ascii_terminal():
    code = (
        "from kerneljudge.cli import main; main(['score', '--run', '1']); print('3 \\xb5s \\xe9')"
    )
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert b"strict" in printed and printed.endswith(b"3 \\xb5s \\xe9\n")


@pytest.mark.slow
def test_a_folder_whose_name_is_not_utf_8(capsys):
    folder = os.fsdecode(b"caf\xe9")
    write(f"{folder}/relu/relu_implementation.py", "relu_kernel_impl = abs")
    assert main(["run", folder]) == 2
    assert "is not UTF-8. Rename it." in capsys.readouterr().err


def test_every_problem_is_read_or_named():
    write("problems/1_Plain.py", PROBLEM)
    write("problems/2_Shouted.PY", PROBLEM)
    write("problems/3_Wide.py", PROBLEM, "utf-16")
    tasks = make_plan("aten", Settings(problems=Path("problems"))).tasks
    assert [task.key.name for task in tasks] == ["1_Plain", "2_Shouted", "3_Wide"]
    assert [task.spec["refusal"] for task in tasks[:2]] == [None, None]
    assert "not UTF-8" in tasks[2].spec["refusal"]


def test_every_kernel_is_read_or_named():
    write("kernels/relu/relu_Implementation_v1.py", "")
    write("kernels/abs/abs_implementation_v2.PY", "")
    write("kernels/neg/kernel.py", "")
    plan = make_plan("kernels", Settings())
    assert [task.key.name for task in plan.tasks] == ["aten.abs.default", "aten.relu.default"]
    assert "kernel.py is left out" in plan.warnings[0]
    assert "has no attempt 1" in make_plan("kernels", Settings(attempt=1)).warnings[0]


def test_an_operator_is_named_as_in_python():
    (task,) = make_plan("aten", Settings(ops=("torch.ops.aten.relu.default",))).tasks
    assert task.key.name == "aten.relu.default"


def test_a_long_census_shows_its_progress(capsys):
    names = "abs,neg,relu,ceil,floor,sin,cos,tan,exp,log"
    assert main(["suites", "--ops", names, "--suite", "opinfo"]) == 0
    assert "[10/10] opinfo" in capsys.readouterr().err
