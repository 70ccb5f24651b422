"""Scores and standings of observations, and the one speedup that all of them share."""

import json
from pathlib import Path

import pytest
from scipy.stats import binomtest
from study.builders import (
    answer,
    canon,
    failing,
    passing,
    read,
    setup_rows,
    store_run,
    study_of,
    write,
)

from kerneljudge.study.repeats import repeats
from kerneljudge.study.scope import ScopeOptions, one_scope
from kerneljudge.study.speedups import kernel_speedups
from kerneljudge.study.standings import RankBy, standings


def document(command, line):
    result = command(f"{line} --json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def ranked(folder, rows, rank_by=RankBy.SOLVED):
    return standings(one_scope(study_of(folder, rows), ScopeOptions()), rank_by)


@pytest.mark.parametrize(
    ("times", "speedup"),
    [([(1, 0.25), (1, 4)], 1), ([(1, 1), (8, 4), (9, 1)], 2), ([(1, 1), (18, 2)], 3)],
)
def test_every_caller_finds_one_speedup(command, tmp_path, times, speedup):
    rows = [answer("s", "k", ms, baseline_ms=base, slot=n) for n, (base, ms) in enumerate(times)]
    study = study_of(tmp_path, rows)
    setups, compare = [study.find("s")], "compare --observations observations.csv --pair"
    found = [
        document(command, "extract observations.csv --out o.csv")["series"][0]["geomean"],
        document(command, f"{compare} s:baseline")["pairs"][0]["ratio"]["value"],
        1 / document(command, f"{compare} baseline:s")["pairs"][0]["ratio"]["value"],
        kernel_speedups(study, setups, ["k"])[1][0].speedup.value,
        ranked(tmp_path, rows)[0].speedup.value,
    ]
    (repeat,) = repeats(study, setups, ["k"], allow_owed=False)
    spread = repeat.samples["speedup"].spread
    found += [spread.median.value, repeat.samples["speedup"].bootstrapped_median.value]
    assert found == pytest.approx([speedup] * 7)
    assert spread.q1 <= spread.median.value <= spread.q3


def test_observations_score_as_the_run_that_they_came_from(command):
    tasks = [passing("a", 4), passing("b", 0.01), failing("c"), passing("c", 2, sample=1)]
    store_run(Path("s.db"), tasks)
    command("extract s.db --out o.csv")
    ours, runs = (document(command, f"score {x}") for x in ("--observations o.csv", "--store s.db"))
    for policy in ("strict", "backendbench", "kernelbench"):
        speed = runs["scores"][policy].pop("speed")["value"]
        assert ours["scores"][policy].pop("speed")["value"] == pytest.approx(speed)
    assert ours["scores"] == runs["scores"]


def test_leaving_a_kernel_out_does_not_shrink_a_denominator(command):
    rows = [*setup_rows("a", [5, 5]), *setup_rows("b", [5]), answer("c", "k0", 5, experiment="y")]
    write(Path("o.csv"), rows)
    found = document(command, "score --observations o.csv")["runs"]
    assert {one["candidate"]: one["scores"]["kernelbench"]["fast_p"]["1"] for one in found} == {
        "x-a-cuda": 1,
        "x-b-cuda": 0.5,
        "c": 1,
    }
    assert "different scopes" in found[0]["cautions"][0]
    assert "1 of 2" in command("extract o.csv --out t.csv").out


def test_an_owed_answer_is_not_withheld(command):
    write(Path("o.csv"), [answer("s", "a", 5), answer("s", "b", None, status="owed")])
    found = document(command, "score --observations o.csv")
    assert found["scores"]["coverage"]["unjudged"] == 1


def test_a_mix_of_baselines_is_shown_apart(command):
    write(Path("o.csv"), [answer("s", "a", 5), answer("s", "b", 20, baseline="compiled")])
    (summary,) = document(command, "extract o.csv --out t.csv")["series"]
    assert summary["geomean"] is None
    assert {one["baseline"]: one["geomean"] for one in summary["by_baseline"]} == pytest.approx(
        {"compiled": 0.5, "torch": 2}
    )
    scored = document(command, "score --observations o.csv")["runs"]
    speeds = {one["baseline"]: one["scores"]["kernelbench"]["speed"]["value"] for one in scored}
    assert speeds == pytest.approx({"compiled": 0.5, "torch": 2})
    pairs = document(command, "compare --observations o.csv --pair s:baseline")["pairs"]
    assert [one["ratio"]["value"] for one in pairs] == pytest.approx([0.5, 2])
    assert "--baseline" in command("plot leaderboard o.csv").err


def test_canon_columns_compete_against_a_named_one(command):
    times = {"eager": (8, 2), "compiled": (2, 2)}
    write(
        Path("o.csv"),
        [canon(name, f"k{n}", ms) for name in times for n, ms in enumerate(times[name])],
    )
    assert "--baseline" in command("score --observations o.csv").err
    line = "score --observations o.csv --baseline eager"
    assert document(command, line)["scores"]["strict"]["speed"]["value"] == pytest.approx(2)
    weighted = document(command, f"{line} --weight time")["scores"]["strict"]["speed"]["value"]
    assert weighted == pytest.approx(4**0.8)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score --observations o.csv --run 1", "does not apply"),
        ("score --setups s", "applies only to"),
        ("report --figures f", "applies only to"),
        ("score --observations o.csv --weight calls", "trace's counts"),
        ("score --observations o.csv --baseline troch", "Did you mean torch"),
        ("score --observations o.csv --kernels z", "selects no kernel"),
        ("score --observations o.csv --json --format latex", "Give one"),
        ("report --observations o.csv --out o.csv", "an input"),
        ("compare --observations o.csv --pair s:t", "no timed kernel in common"),
    ],
)
def test_refusals(command, line, message):
    write(Path("o.csv"), [answer("s", "a", 5), answer("t", "a", None), answer("t", "b", 5)])
    result = command(line)
    assert result.status == 2 and message in result.err
    assert len(read(Path("o.csv"))) == 3


def test_standings_have_exact_intervals_and_an_order(tmp_path):
    rows = setup_rows("many", [20] * 6 + [None], [90] * 7) + setup_rows("fast", [5, 5], [10, 30])
    many, fast = ranked(tmp_path, rows)
    exact = binomtest(2, 7).proportion_ci()
    assert list(vars(fast.solve_rate).values()) == pytest.approx([2 / 7, exact.low, exact.high])
    assert (many.fast(1).value, many.fast(0).value, fast.cost.value) == (0, 6 / 7, 20)
    for rank_by in (RankBy.FAST, RankBy.SPEEDUP, RankBy.COST):
        assert ranked(tmp_path, rows, rank_by)[0].series.model == "fast"


def test_more_slots_are_no_higher_solve_rate(tmp_path):
    rows = [answer("s", "k", ms, slot=n) for n, ms in enumerate((5, None, None, 20))]
    (one,) = ranked(tmp_path, rows)
    assert (one.solved, one.solve_rate.value, one.fast(1).value) == (1, 0.5, 0.25)
