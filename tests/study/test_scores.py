import json
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from study.builders import answer, failing, passing, read, store_run, timing, write

from kerneljudge.core.records import TaskKey, Verdict
from kerneljudge.errors import InputError
from kerneljudge.study.means import Weight, task_weights
from kerneljudge.study.scores import ScoreOptions, score_run

TASKS = [passing("a", 4), passing("b", 0.01), failing("c")]
SCOPE = [TaskKey(name, "float32") for name in "abcd"]
BROKEN = [verdict for verdict in Verdict if verdict is not Verdict.PASS]


def scored(tasks, **options):
    return score_run(tasks, [task.key for task in tasks], ScoreOptions(**options))


def test_the_three_policies_on_one_run():
    scores = score_run(TASKS, SCOPE, ScoreOptions(p=(0, 1, 4)))
    assert scores.strict.correctness == 0.5
    assert scores.strict.speed.value == pytest.approx((4 * 0.1**3) ** (1 / 4))
    assert scores.backendbench.correctness == pytest.approx(2.9 / 3)
    assert scores.backendbench.all_pass == pytest.approx(2 / 3)
    assert scores.backendbench.speed.value == pytest.approx(0.04 ** (1 / 3))
    assert scores.backendbench.perf_at_p["1"] == pytest.approx(1 / 3)
    assert scores.kernelbench.speed.value == pytest.approx(0.2)
    assert scores.kernelbench.fast_p == {"0": 0.5, "1": 0.25, "4": 0}
    assert (scores.coverage.supplied, scores.coverage.scope) == (3, 4)


def test_pass_at_k_is_the_unbiased_estimate():
    samples = [passing("a", 2), *(failing("a", sample=n) for n in range(1, 5))]
    found = scored(samples, k=(1, 2, 5, 6)).kernelbench.pass_at_k
    assert found == pytest.approx({"1": 0.2, "2": 0.4, "5": 1})


@pytest.mark.parametrize(
    ("weight", "share"), [("equal", 1 / 2), ("calls", 3 / 4), ("time", 3 / 13)]
)
def test_weights(weight, share):
    tasks = [passing("a", 2, calls=3), passing("b", 1, baseline=1e-2, calls=1)]
    assert scored(tasks, weight=Weight(weight)).strict.speed.value == pytest.approx(2**share)


def test_an_unknown_weight_is_refused_and_not_guessed():
    with pytest.raises(InputError, match="--weights-from"):
        scored([passing("a", 2, calls=3), failing("b", calls=9)], weight=Weight.TIME)


def test_overhead_and_untimed_tasks_are_outside_speed():
    view = passing("view", timings=[timing(0.2, overhead=True)])
    assert scored([passing("a", 2), view]).strict.speed.value == pytest.approx(2)
    assert scored([passing("a"), failing("b")]).strict.speed is None


@st.composite
def runs(draw, most=5):
    tasks = []
    for name in range(draw(st.integers(1, most))):
        calls, baseline = draw(st.integers(1, 99)), draw(st.floats(1e-6, 1))
        for sample in range(draw(st.integers(1, 2))):
            speed, total = draw(st.floats(1e-3, 1e3)), draw(st.integers(1, 500))
            tasks.append(
                passing(
                    str(name),
                    speed,
                    baseline,
                    sample=sample,
                    calls=calls,
                    passed=total,
                    total=total,
                )
            )
    return tasks


def broken(task, verdict):
    return replace(task, verdict=verdict, passed=task.total - 1, speedup=None, timings=[])


@given(runs(), st.floats(0.001, 1), st.sampled_from(Weight), st.data())
def test_no_failure_or_omission_raises_a_strict_score(whole, penalty, weight, data):
    scope, options = [task.key for task in whole], ScoreOptions(penalty, weight)
    tasks = {task.key: task for task in whole}
    before = score_run(whole, scope, options).strict
    for key in data.draw(st.permutations(scope)):
        task, verdict = tasks.pop(key), data.draw(st.sampled_from([None, *BROKEN]))
        tasks |= {key: broken(task, verdict)} if verdict else {}
        after = score_run(list(tasks.values()), scope, options, task_weights(whole, weight)).strict
        assert after.correctness < before.correctness
        assert after.speed.value <= before.speed.value * (1 + 1e-12)
        before = after
    assert (before.correctness, before.speed.value) == (0, pytest.approx(penalty))


@given(runs(most=7), st.sampled_from(Weight), st.randoms())
def test_neither_order_nor_the_number_of_tests_changes_a_score(tasks, weight, rng):
    others = [replace(task, passed=7, total=7) for task in rng.sample(tasks, len(tasks))]
    assert scored(others, weight=weight) == scored(tasks, weight=weight)


def test_score_explains_each_disagreement(command, tmp_path):
    store_run(tmp_path / "s.db", [*TASKS, failing("[red]x")], scope=[*SCOPE, failing("[red]x").key])
    shown = command("score --store s.db").out
    assert all(
        words in shown for words in ("Withheld", "Failed: backendbench credits", "Slower than")
    )
    assert "backendbench" not in command("score --store s.db --policy strict").out


def test_scope_and_penalty_flags(command, tmp_path):
    store_run(tmp_path / "s.db", [passing("aten.mm.default", 4), failing("b")], penalty=0.25)
    (tmp_path / "tag").write_text("ATEN.MM.default\nabsent\n")

    def speed(flags):
        document = json.loads(command(f"score --store s.db --json {flags}").out)
        return document["scores"]["strict"]["speed"]["value"]

    assert speed("") == pytest.approx(1)
    assert speed("--ops mm") == pytest.approx(4)
    assert speed("--tag-file tag --penalty 1") == pytest.approx(2)
    for flags in ("--penalty 0", "--penalty 2", "--ops nothing", "--ops b --tag-file tag", "--k 0"):
        assert command(f"score --store s.db {flags}").status == 2


def test_runs_of_different_scope_need_a_stated_one(command, tmp_path):
    store_run(tmp_path / "s.db", TASKS)
    store_run(tmp_path / "s.db", TASKS[:1])
    assert "different scopes" in command("score --store s.db --run 1 --run 2").err
    assert command("score --store s.db --run 1 --run 2 --ops a,b").out.count("of 2 tasks") == 2


@pytest.mark.slow
def test_score_and_compare_never_import_torch(tmp_path):
    store_run(tmp_path / "s.db", TASKS)
    write(tmp_path / "o.csv", [answer("a", "k", 1), answer("b", "k", 2)])
    script = (
        "import sys; from kerneljudge.cli import main\n"
        "assert not main('score --store s.db'.split())\n"
        "assert not main('compare --observations o.csv --pair a:b'.split())\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_an_interpreted_kernel_does_not_escape_the_strict_speed():
    def speed(second):
        tasks = [passing("a", 2.0), second]
        return score_run(tasks, [task.key for task in tasks]).strict.speed.value

    assert speed(passing("b", labels=["interpreted"])) == pytest.approx((2 * 0.1) ** 0.5)
    assert speed(passing("b", 0.5)) == pytest.approx(1)


def test_a_killed_run_did_not_withhold_what_it_never_reached(command, tmp_path):
    store_run(tmp_path / "s.db", TASKS, scope=SCOPE, finished=False)
    shown = command("score --store s.db").out
    assert "Not judged yet" in shown and "1 more were never judged" in shown
    assert "Withheld" not in shown
    assert "Withheld" in command("score --store s.db --ops a,never-planned").out


def test_a_timing_kept_on_a_busy_machine_is_scored_like_a_withheld_one(command, tmp_path):
    tasks = [passing("a", 2.0), passing("b", 50, labels=["disturbed"])]
    scores = scored(tasks)
    assert scores.strict.speed.value == pytest.approx((2 * 0.1) ** 0.5)
    assert scores.backendbench.speed is scores.kernelbench.speed is None
    assert scores.kernelbench.fast_p == {"1": 0.5}
    store_run(tmp_path / "s.db", tasks)
    assert "Timing disturbed" in command("score --store s.db").out
    command("extract s.db --out o.csv")
    assert [bool(row["candidate_ms"]) for row in read(tmp_path / "o.csv")] == [True, False]


@pytest.mark.parametrize("name", ["mm", "aten.mm", "aten::mm", "torch.ops.aten.mm.default"])
def test_ops_takes_every_spelling_that_run_does(command, tmp_path, name):
    store_run(tmp_path / "s.db", [passing("aten.mm.default", 2), failing("aten.relu.default")])
    tasks = json.loads(command(f"score --store s.db --ops {name} --json").out)["tasks"]
    assert [(task["name"], task["verdict"]) for task in tasks] == [("aten.mm.default", "pass")]


def test_how_each_case_ended_reaches_observations_and_their_scores(command, tmp_path):
    tasks = [
        replace(passing("a", 2), passed=6, total=10, refused=3, unjudged=1, domain="even widths"),
        failing("b", passed=4, refused=2),
        failing("c", Verdict.UNTESTED, unjudged=1),
    ]
    store_run(tmp_path / "s.db", tasks)
    (summary,) = json.loads(command("extract s.db --out o.csv --json").out)["series"]
    assert (summary["solved"], summary["untested"], summary["kernels"]) == (1, 1, 3)
    columns = ("status", "tests_refused", "tests_unjudged", "domain")
    assert [[row[name] for name in columns] for row in read(tmp_path / "o.csv")] == [
        ["solved", "3", "1", "even widths"],
        ["failed", "2", "", ""],
        ["untested", "", "1", ""],
    ]
    board = command("report --observations o.csv --format markdown").out
    assert "| setup | untested | solved |" in board and "| Kernels | 1 | 1 | 33.3% |" in board
    for source in ("--store s.db", "--observations o.csv"):
        scores = json.loads(command(f"score {source} --json").out)["scores"]
        assert scores["backendbench"]["correctness"] == pytest.approx((1 + 4 / 8 + 0) / 3)
        assert scores["coverage"]["untested"] == 1
