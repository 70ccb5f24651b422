import json
import os
import shutil
import signal

import pytest

from kerneljudge.cli import main

from .scenario import FLAGS, VERDICTS, left_behind, query, start, verdicts, write_kernels

pytestmark = pytest.mark.slow

RECORDS = "SELECT record FROM tasks WHERE run = 1"


def until_a_task_is_done(run):
    assert any(line.startswith("[1/") for line in run.stderr)


def test_killed_and_interrupted_runs_lose_nothing_and_can_be_regraded(tmp_path, capsys):
    kernels, store = write_kernels(tmp_path / "kernels"), tmp_path / "results.db"
    words = ("run", kernels, *FLAGS, "--store", store, "--resume")
    kept = set()
    for stop, jobs, status in ((signal.SIGKILL, 2, -signal.SIGKILL), (signal.SIGINT, 1, 130)):
        with start(tmp_path, *words, "--jobs", jobs) as run:
            until_a_task_is_done(run)
            (os.kill if stop == signal.SIGKILL else os.killpg)(run.pid, stop)
            assert "Traceback" not in run.stderr.read()
        assert run.returncode == status
        assert left_behind(tmp_path) == []
        assert query(store, "PRAGMA integrity_check") == [("ok",)]
        assert kept < (kept := set(query(store, RECORDS)))
    assert len(kept) < len(VERDICTS)

    assert main(["run", str(kernels), "--resume", "--seed", "2", "--store", str(store)]) == 2
    assert "another --seed" in capsys.readouterr().err

    shutil.rmtree(kernels)
    assert main(["run", "--resume", "--json", "--jobs", "1", "--store", str(store)]) == 1
    assert verdicts(capsys.readouterr().out) == VERDICTS
    assert kept < (kept := set(query(store, RECORDS)))

    flags = ["--ops", "neg", "--allow-delegation", "--json", "--store", str(store)]
    assert main(["regrade", *flags]) == 0
    again = json.loads(capsys.readouterr().out)
    assert (again["run"], again["settings"]["regrade_of"]) == (2, 1)
    assert again["settings"]["seed"] != 1
    assert again["warnings"] == ["aten.neg.default float32 was foul in run 1, and is now pass."]
    assert set(query(store, RECORDS)) == kept


def test_two_runs_share_a_store(tmp_path):
    kernels, store = write_kernels(tmp_path / "kernels", ""), tmp_path / "results.db"
    runs = [start(tmp_path, "run", kernels, *FLAGS, "--store", store) for _ in range(2)]
    assert [verdicts(run.communicate()[0]) for run in runs] == [VERDICTS] * 2
    assert query(store, "SELECT count(*) FROM tasks GROUP BY run") == [(len(VERDICTS),)] * 2


def test_there_must_be_something_to_resume_or_regrade(tmp_path, capsys):
    for command in (["run", "--resume"], ["regrade"], ["run"]):
        assert main([*command, "--store", str(tmp_path / "none.db")]) == 2
    assert capsys.readouterr().err.count("error: ") == 3
    assert not (tmp_path / "none.db").exists()
