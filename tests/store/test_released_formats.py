"""A store of each released format opens whole. The dumps beside this file never change."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import kerneljudge
from kerneljudge.cli import main
from kerneljudge.errors import InputError
from kerneljudge.store.bench import load_baseline, load_bench_run
from kerneljudge.store.database import FORMAT_VERSION, open_store
from kerneljudge.store.episodes import load_episodes
from kerneljudge.store.observations import load_observations
from kerneljudge.store.plans import load_plan
from kerneljudge.store.runs import load_source, load_tasks, to_json
from kerneljudge.store.scaling import load_points

DUMPS = sorted(Path(__file__).parent.glob("format-*.sql"))
READERS = {
    "tasks": load_tasks,
    "bench_results": lambda store, run: load_bench_run(store, run).results,
    "episodes": lambda store, run: list(load_episodes(store, run).values()),
    "observations": load_observations,
    "scaling_points": load_points,
}


@pytest.fixture(params=DUMPS, ids=lambda dump: dump.stem)
def path(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / ".kerneljudge" / "results.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(request.param.read_text(encoding="utf-8"))
    return path


def query(path, text):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(text).fetchall()


def holds(now, then):
    """Later releases may add fields, and nothing else."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def printed(capsys, *words):
    main([*words, "--json"])
    return json.loads(capsys.readouterr().out)


def test_every_format_has_a_dump():
    assert {dump.stem for dump in DUMPS} == {f"format-{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("table", READERS)
def test_no_stored_value_is_lost(path, table):
    stored = query(path, f"SELECT run, record FROM {table}")
    assert stored
    with open_store(path) as store:
        for run, record in stored:
            loaded = json.loads(to_json(READERS[table](store, run)))
            assert any(holds(now, json.loads(record)) for now in loaded), record


def test_sources_plans_and_baselines_open(path):
    with open_store(path) as store:
        for digest, _ in query(path, "SELECT * FROM sources"):
            assert load_source(store, digest).digest == digest
        assert load_plan(store, 1)[0].spec["trace"][0]["count"] == load_plan(store, 1)[0].calls == 3
        assert load_plan(store, 2)[0].spec["sizes"] == {"n": "16"}
        assert len(load_baseline(store, "main")) == 2


def test_it_is_scored_exported_and_reported(path, capsys):
    assert main(["score", "--run", "1", "--policy", "strict"]) == 0
    assert "0.217x" in capsys.readouterr().out  # the cube root of 1.028 and two penalties
    assert list(kerneljudge.load_benchmarks()["params.n"]) == [100, 1000]
    assert main(["report", "--run", "1", "--out", "r.html"]) == 0
    assert "x.trunc()" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_its_kernels_are_judged_again(path, capsys):
    again = printed(capsys, "regrade", "--run", "1", "--no-timing")
    assert {task["name"]: task["verdict"] for task in again["tasks"]} == {
        "aten.relu.default": "pass",
        "aten.floor.default": "wrong",
        "aten.ceil.default": "missing",
    }


def test_a_newer_format_is_refused_and_left_alone(path):
    query(path, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(InputError, match="Upgrade kerneljudge"), open_store(path):
        pass
    assert path.read_bytes() == before
