"""Nothing that is kept outlives an edit of what it depends on."""

import json
import os
import sqlite3
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

import kerneljudge
from kerneljudge.cli import main
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.process.reads import dependencies
from kerneljudge.process.server import Server

pytestmark = pytest.mark.slow

INPUTS = "import torch\nget_inputs = lambda: [torch.randn(8)]\n"
DEFINITION = {
    "name": "scale",
    "axes": {"n": {"type": "var"}},
    "inputs": {"x": {"shape": ["n"], "dtype": "float32"}},
    "outputs": {"y": {"shape": ["n"], "dtype": "float32"}},
    "reference": "def run(x): return x * FACTOR",
}
# Each problem's files, of which the first is named to the judge.
PROBLEMS = {
    "neighbour": {
        "a.py": f"{INPUTS}import near\nreference = lambda x: x * near.factor",
        "near.py": "factor = FACTOR",
    },
    "definition": {
        "sol/definition.json": json.dumps(DEFINITION),
        "sol/workload.jsonl": '{"uuid":"a","axes":{"n":8},"inputs":{"x":{"type":"random"}}}',
    },
    "library": {
        "b.py": f"{INPUTS}import far\nreference = lambda x: x * far.factor",
        "lib/far.py": "factor = FACTOR",
    },
    "data": {
        "c.py": f"{INPUTS}k = int(open('HERE/factor').read())\nreference = lambda x: x * k",
        "factor": "FACTOR",
    },
}
DOUBLE = "candidate = run = lambda x: x + x"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a problem that multiplies by `factor`. Only the files' content shows an edit."""
    (tmp_path / "lib").mkdir()
    (tmp_path / "temporary").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))

    def written(kind, factor):
        for name, text in PROBLEMS[kind].items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(
                text.replace("FACTOR", str(factor)).replace("HERE", str(tmp_path))
            )
            os.utime(name, (0, 0))
        return next(iter(PROBLEMS[kind]))

    return written


def test_a_judge_sees_every_edit_and_leaves_no_file(write, tmp_path):
    with kerneljudge.Judge(sandbox=False) as judge:
        for kind in ("neighbour", "definition", "library"):
            grades = [judge.grade(write(kind, factor), DOUBLE, seed=1) for factor in (2, 3)]
            assert [grade.verdict for grade in grades] == ["pass", "wrong"], kind
    assert not list((tmp_path / "temporary").rglob("kerneljudge-[jp]*"))


@pytest.mark.parametrize(("kind", "finished"), [("neighbour", False), ("data", True)])
def test_resume_starts_anew_after_an_edit(write, capsys, server, monkeypatch, kind, finished):
    monkeypatch.setattr(Server, "launched", lambda launch: nullcontext(server))
    Path("mine.py").write_text(DOUBLE)

    def resumed(factor):
        flags = ["--no-timing", "--no-sandbox", "--resume", "--json"]
        main(["run", "mine.py", "--problems", write(kind, factor), *flags])
        document = json.loads(capsys.readouterr().out)
        return document["run"], document["tasks"][0]["verdict"]

    assert resumed(2) == resumed(2) == (1, "pass")
    if not finished:
        with closing(sqlite3.connect(".kerneljudge/results.db")) as store, store:
            store.execute("UPDATE runs SET finished_at = NULL")
    assert resumed(3) == resumed(3) == (2, "wrong")


def test_a_run_depends_on_the_library_that_its_kernel_imports(write):
    task = Task(TaskKey("k", "float32"), Kernel(source=Source("k.py", {"k.py": "import far"})))
    digests = [write("library", factor) and dependencies([task]) for factor in (2, 3, 2)]
    assert digests[0] == digests[2] != digests[1]
