"""Runs that a release left unfinished are scored, resumed, explained and regraded."""

import json
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from kerneljudge.cli import main
from kerneljudge.process.server import Server
from kerneljudge.store.database import open_store
from kerneljudge.store.plans import load_plan

pytestmark = pytest.mark.slow


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Server, "start", lambda *_, **__: nullcontext(server))
    Path(".kerneljudge").mkdir()
    with closing(sqlite3.connect(".kerneljudge/results.db")) as connection:
        connection.executescript(Path(__file__).with_name("unfinished.sql").read_text("utf-8"))

    def run(*words):
        main([*words, "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def verdicts(document):
    return {(task["name"], task["sample"]): task["verdict"] for task in document["tasks"]}


def test_each_task_finds_its_format(printed):
    with open_store(Path(".kerneljudge/results.db")) as store:
        formats = [{task.format for task in load_plan(store, run)} for run in (1, 2, 3, 4)]
    assert formats == [{"aten", "models"}, {"kernelbench"}, {"models"}, {"aten"}]


def test_every_run_is_completed(printed):
    resumed = [printed("run", "--resume", "--jobs", "1") for _ in range(4)]
    assert [document["run"] for document in resumed] == [4, 3, 2, 1]
    builtin, on_kernels, solutions, operators = map(verdicts, resumed)
    assert set(builtin.values()) == set(on_kernels.values()) == {"pass"}
    assert solutions == {("level1/1_Scale", 0): "pass", ("level1/1_Scale", 1): "wrong"}
    assert operators["aten.relu.default", 0] == operators["models/convolutional", 0] == "pass"
    assert operators["aten.floor.default", 0] == "wrong"
    assert printed("score", "--run", "1")["scores"]["coverage"]["unjudged"] == 0


def test_they_are_explained_and_regraded(printed):
    explained = printed("explain", "floor", "--run", "1")
    assert explained["verdict"] == "wrong"
    assert list(verdicts(printed("regrade", "2", "--jobs", "1")).values()) == ["pass", "wrong"]
    assert list(verdicts(printed("regrade", "3")).values()) == ["pass"]


def test_a_flag_at_its_default_is_heeded(printed, capsys):
    assert main(["run", "solutions", "--resume", "--backward=false"]) == 2
    assert "another --backward" in capsys.readouterr().err
    timed = printed("regrade", "1", "--ops", "relu", "--timing")
    assert timed["settings"]["no_timing"] is False
    allowed = printed("regrade", "4", "--ops", "silu", "--allow-delegation")["run"]
    assert printed("regrade", str(allowed))["settings"]["allow_delegation"]
    for flag in ("--no-allow-delegation", "--allow-delegation=false"):
        assert not printed("regrade", str(allowed), flag)["settings"]["allow_delegation"]


def test_regrade_refuses_a_flag_that_it_would_ignore(printed, capsys):
    assert (
        main(["regrade", "4", "--slack", "4"]) == main(["regrade", "2", "--suite", "stress"]) == 2
    )
    assert capsys.readouterr().err.count("means nothing") == 2
