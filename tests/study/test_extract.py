import json
from pathlib import Path

import pytest
from study.builders import answer, episode, failing, passing, read, store_run, study_of, write

from kerneljudge.core.records import TaskKey, Verdict
from kerneljudge.errors import InputError
from kerneljudge.store import observations as stored
from kerneljudge.store.database import open_store
from kerneljudge.study.cells import Study
from kerneljudge.study.sources import load
from kerneljudge.study.tokens import find_card

OLD, NEW = {"graded_at": "2026-01-01 12:00+02:00"}, {"graded_at": "2026-01-01T11:00Z"}


def cell(study, name="s", kernel="k"):
    return study.cells(study.find(name)).loc[kernel]


def merged(folder, *sources):
    return load([write(folder / f"{n}.csv", rows) for n, rows in enumerate(sources)])


def extracted(command, flags):
    result = command(f"extract --out out.csv {flags}")
    assert result.status == 0, result.err
    return read(Path("out.csv"))


def test_the_answer_is_the_last_that_passed_and_never_the_fastest(tmp_path):
    rows = [answer("s", "k", ms, attempt=n) for n, ms in ((10, 5), (2, 1), (11, None))]
    assert cell(study_of(tmp_path, rows))["speedup"] == 2


def test_slots_give_their_median(tmp_path):
    rows = [answer("s", "k", ms, slot=n) for n, ms in enumerate((1, 2, 10, None))]
    assert cell(study_of(tmp_path, rows))[["speedup", "solved", "n"]].tolist() == [5, 3, 4]


@pytest.mark.parametrize("order", [1, -1])
def test_a_newer_grade_replaces_and_a_fault_of_the_judge_does_not(tmp_path, order):
    old, new = [answer("s", "k", 1, **OLD)], [answer("s", "k", None, **NEW)]
    assert merged(tmp_path, *[old, new][::order])["status"].tolist() == ["failed"]
    fault = [new[0] | {"status": "owed"}]
    assert merged(tmp_path, *[old, fault][::order])["status"].tolist() == ["solved"]


@pytest.mark.parametrize(
    "other", [answer("s", "k", 2, model="m"), answer("s", "other", 1, model="another")]
)
def test_a_setup_held_differently_is_refused(tmp_path, other):
    with pytest.raises(InputError, match=r"1.csv, row 2.*held differently.*0.csv, row 2"):
        merged(tmp_path, [answer("s", "k", 1, model="m")], [other])


def test_merging_twice_changes_nothing(command, tmp_path):
    write(tmp_path / "a.csv", [answer("s", "k", 1 / 3, **OLD), episode("s", "k", 5)])
    once = extracted(command, "a.csv")
    assert extracted(command, "out.csv --db a.csv --db a.csv") == once


@pytest.mark.parametrize(
    ("card", "cost"), [("billed", 310), ("effective", 110), ("total", 2110), ("api-priced", 350)]
)
def test_token_cards_and_failures_cost_too(tmp_path, card, cost):
    table = merged(tmp_path, [answer("s", "k", None), episode("s", "k", 100, 2000, 10)])
    assert cell(Study(table, find_card(card)))["tokens"] == pytest.approx(cost)


def test_a_users_card_and_blank_tokens(command, tmp_path):
    (tmp_path / "card.toml").write_text("fresh_input = 2\ncached_input = 0\noutput = 3")
    table = merged(tmp_path, [episode("s", "k", 100, None, 10)])
    assert cell(Study(table, find_card("card.toml")))["tokens"] == 230
    assert cell(Study(table)).isna()["tokens"]
    with pytest.raises(InputError, match="choose one of billed"):
        find_card("biled")


def test_waves_fall_under_one_prefix(command, tmp_path):
    for folder, kernel in (("exp", "a"), ("exp-w2", "b"), ("other", "c")):
        store_run(tmp_path / folder / ".kerneljudge" / "results.db", [passing(kernel, 2)])
    rows = extracted(command, "--runs 'exp*' --runs other --setup-prefix exp")
    assert [(row["setup"], row["kernel"]) for row in rows] == [("exp-kernels", k) for k in "ab"]
    assert float(rows[0]["baseline_ms"]) / float(rows[0]["candidate_ms"]) == pytest.approx(2)


def test_regrades_in_a_store(command, tmp_path):
    first = store_run(tmp_path / "s.db", [passing(name, 2, source=name) for name in "ab"])
    fault = failing("b", Verdict.UNTESTED, source="b", judge_failed=True)
    store_run(tmp_path / "s.db", [failing("a", source="a"), fault], regrade_of=first)
    assert [row["status"] for row in extracted(command, "--db s.db")] == ["failed", "solved"]


def test_what_the_judge_never_graded_is_owed(command, tmp_path):
    tasks = [passing("a"), failing("b", Verdict.UNTESTED, judge_failed=True)]
    scope = [TaskKey(name, "float32") for name in "abc"]
    store_run(tmp_path / "s.db", tasks, scope=scope, finished=False)
    assert [row["status"] for row in extracted(command, "s.db")] == ["solved", "owed", "owed"]


def test_regrade_files_replace_answers_and_add_none(command, tmp_path):
    write(tmp_path / "a.csv", [answer("s", "k", 1, **OLD)])
    write(tmp_path / "r.csv", [answer("s", "k", None, **NEW), answer("s", "new", 1, **NEW)])
    assert [row["status"] for row in extracted(command, "a.csv --regrades r.csv")] == ["failed"]


def test_an_episode_played_again_takes_a_new_slot(command, tmp_path):
    rows = [
        stored.Answer(setup="s", kernel="k", status=stored.Status.FAILED),
        stored.Episode(setup="s", kernel="k", tokens_fresh_input=5, tokens_output=1),
    ]
    for _ in range(2):
        run = store_run(tmp_path / "s.db", [], kind="solve")
        with open_store(tmp_path / "s.db") as store:
            stored.save_observations(store, run, rows)
    assert [row["slot"] for row in extracted(command, "s.db")] == ["0", "1", "0", "1"]


def test_a_registered_study_names_its_missing_setups(command, tmp_path):
    write(tmp_path / "a.csv", [answer("s", "k", 1)])
    (tmp_path / "pyproject.toml").write_text(
        '[tool.kerneljudge.extract.studies.main]\ndb = ["a.csv"]\nsetups = ["s", "absent"]'
    )
    assert "Missing setups: absent." in command("extract --study main --out o.csv").out
    assert "Did you mean main" in command("extract --study mian --out o.csv").err


def test_extract_never_overwrites_a_store_or_an_import(command, tmp_path):
    store_run(tmp_path / "s.db", [passing("a")])
    write(tmp_path / "a.csv", [answer("s", "k", 1)])
    for flags in ("s.db --out s.db", "--csv a.csv --out a.csv"):
        assert "overwritten" in command(f"extract {flags}").err


def test_kernelbench_files(command, tmp_path):
    baseline = {"level1": {"1_Mm.py": {"mean": 6.0}, "2_Relu.py": {"mean": 1.0}}}
    results = {
        "1": [{"sample_id": 0, "compiled": True, "correctness": True, "runtime": 2.0}],
        "2": [{"sample_id": 0, "compiled": False, "correctness": False, "runtime": -1.0}],
    }
    (tmp_path / "base.json").write_text(json.dumps(baseline))
    (tmp_path / "eval.json").write_text(json.dumps(results))
    flags = "--kernelbench eager=base.json --kernelbench s=eval.json"
    assert "--level" in command(f"extract --out o.csv {flags}").err
    extracted(command, f"{flags} --level 1")
    study = Study(load([Path("out.csv")]))
    assert cell(study, kernel="level1/1_Mm")["speedup"] == 3
    assert cell(study, kernel="level1/2_Relu")["status"] == "failed"


def test_backendbench_results(command, tmp_path):
    timed = {"test_type": "performance", "successfully_ran": True, "reference_time_ms": 4}
    tests = [
        {"op_name": "mm.default", "test_type": "correctness", "is_correct": True},
        {"op_name": "mm.default", **timed, "benchmark_time_ms": 1},
        {"op_name": "mm.default", **timed, "benchmark_time_ms": 4},
        {"op_name": "relu.default", "test_type": "correctness", "is_correct": False},
        {"op_name": "relu.default", **timed, "benchmark_time_ms": 1},
    ]
    (tmp_path / "full.json").write_text(json.dumps(tests))
    mm, relu = extracted(command, "--backendbench s=full.json")
    assert (mm["kernel"], float(mm["candidate_ms"])) == ("aten.mm.default", pytest.approx(2))
    assert (relu["status"], relu["candidate_ms"]) == ("failed", "")
    (tmp_path / "full.json").write_text('[{"op_name": "mm", "test_type": "correctness", "ok": 1}]')
    assert "neither is_correct" in command("extract --backendbench full.json --out o.csv").err


def test_any_csv_through_a_mapping(command, tmp_path):
    (tmp_path / "x.csv").write_text(
        "LLM;GPU;Task;OK;Time\nm;A;t;TRUE;1,5\nm;A;u;no;-1\nm;B;t;yes;9\n"
    )
    maps = "setup={llm}-{gpu} kernel=task status=ok candidate_ms=time baseline=:eager"
    rows = extracted(command, "--csv x.csv --where gpu=A --map " + " --map ".join(maps.split()))
    assert [
        (row["setup"], row["status"], row["candidate_ms"], row["baseline"]) for row in rows
    ] == [
        ("m-A", "solved", "1.5", "eager"),
        ("m-A", "failed", "", "eager"),
    ]
