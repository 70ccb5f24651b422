"""A store of each released format opens whole. The dumps beside this file never change."""

import json
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import msgspec
import pytest

import kerneljudge
from kerneljudge.cli import main
from kerneljudge.errors import InputError
from kerneljudge.process.server import Server
from kerneljudge.store.bench import load_baseline, load_bench_run
from kerneljudge.store.database import FORMAT_VERSION, open_store
from kerneljudge.store.episodes import load_episodes
from kerneljudge.store.observations import load_observations
from kerneljudge.store.plans import load_plan
from kerneljudge.store.runs import load_source, load_tasks, to_json
from kerneljudge.store.scaling import Point

DUMPS = sorted(Path(__file__).parent.glob("format-*.sql"))
READERS = {
    "tasks": load_tasks,
    "bench_results": lambda store, run: load_bench_run(store, run).results,
    "episodes": lambda store, run: list(load_episodes(store, run).values()),
    "observations": load_observations,
    "scaling_points": lambda store, run: [
        msgspec.json.decode(record, type=Point)
        for (record,) in store.execute("SELECT record FROM scaling_points")
    ],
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
    with closing(sqlite3.connect(path)) as connection, connection:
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


def test_every_earlier_format_has_a_dump():
    assert {int(dump.stem.split("-")[1]) for dump in DUMPS} >= set(range(1, FORMAT_VERSION))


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
    assert "33.3%" in capsys.readouterr().out
    assert list(kerneljudge.load_benchmarks()["params.n"]) == [100, 1000] * 2
    kinds = printed(capsys, "extract", str(path), "--out", "o.csv")["rows"]
    assert set(kinds) == {"answer", "canon", "episode", "scaling"}
    assert main(["report", "--run", "1", "--out", "r.html"]) == 0
    assert "x.trunc()" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_it_is_resumed_and_its_kernels_are_judged_again(path, capsys, monkeypatch, server):
    monkeypatch.setattr(Server, "start", lambda *_, **__: nullcontext(server))
    resumed = printed(capsys, "run", "--resume")
    assert resumed["run"] == 2
    assert [task["verdict"] for task in resumed["tasks"]] == ["pass", "wrong", "pass"]
    again = printed(capsys, "regrade", "--run", "1", "--no-timing", "--jobs", "1")
    assert {task["name"]: task["verdict"] for task in again["tasks"]} == {
        "aten.relu.default": "pass",
        "aten.floor.default": "wrong",
        "aten.ceil.default": "missing",
    }


def test_a_reader_leaves_the_file_alone_and_a_writer_upgrades_it(path):
    before = path.read_bytes()
    with open_store(path) as store:
        read = list(store.iterdump())
    assert path.read_bytes() == before
    with open_store(path, create=True) as store:
        assert list(store.iterdump()) == read
    assert query(path, "PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert b"dummy-value" in before and b"dummy-value" not in path.read_bytes()


def test_a_stored_secret_is_not_shown(path, capsys):
    assert main(["report", "--run", "4", "--format", "markdown"]) == 0
    shown = capsys.readouterr().out
    assert "HF_TOKEN changed from *** to ***" in shown and "MODE changed from fast to slow" in shown


@pytest.mark.parametrize(
    ("status", "note", "now"),
    [("failed", "untested. No case", ("untested", 2)), ("solved", "disturbed", ("solved", None))],
)
def test_a_stored_answer_gets_today_s_meaning(path, status, note, now):
    changes = f"'$.status', '{status}', '$.note', '{note}', '$.candidate_ms', 2"
    query(path, f"UPDATE observations SET record = json_set(record, {changes}) WHERE run = 6")
    with open_store(path) as store:
        answer, _ = load_observations(store, 6)
    assert (answer.status, answer.candidate_ms) == now


def test_a_newer_format_is_refused_and_left_alone(path):
    query(path, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(InputError, match="Upgrade kerneljudge"), open_store(path):
        pass
    assert path.read_bytes() == before
