"""`solve` over real HTTP, against a scripted server."""

import json
import threading
import time
from dataclasses import replace

import pytest
from solve.script import RIGHT, WRONG, fails, says, writes

from kerneljudge.api.judge.judges import Judges
from kerneljudge.cli import main
from kerneljudge.cli.solve import exit_status
from kerneljudge.core.records import TaskRecord, Verdict
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.folders import read_kernels
from kerneljudge.process.server import Launch
from kerneljudge.solve.experiments import Experiment, sole_player
from kerneljudge.solve.summary import Counts
from kerneljudge.store.database import open_store
from kerneljudge.store.episodes import load_episodes
from kerneljudge.store.plans import load_plan
from kerneljudge.study.cells import Study
from kerneljudge.study.stores import read_store

pytestmark = pytest.mark.slow

NO_CODE = says("I would rather not.")


def statuses(tmp_path):
    """Each episode's state, as the figures will read it."""
    return Study(read_store(tmp_path / "s.db")).episodes["status"].tolist()


class Scripted:
    """A pool whose grades are given, for what a real kernel cannot be made to do on cue."""

    def __init__(self, pool, *verdicts):
        self.assign, self.provenance, self.launch = pool.assign, pool.provenance, pool.launch
        self.awaited = pool.awaited
        self.verdicts, self.settings = list(verdicts), []

    verdict_on = Judges.verdict_on

    def grade(self, task, settings, fail_fast):
        self.settings.append(settings)
        verdict = self.verdicts.pop(0)
        record = TaskRecord(*task.key[:2], Verdict(verdict or "untested"), passed=7, total=9)
        return replace(record, judge_failed=verdict is None, reason=f"grade {len(self.settings)}")


def test_the_command_goes_from_wrong_to_right_and_keeps_the_key(
    endpoint, cli, tmp_path, monkeypatch
):
    key = "sk-made-up-for-this-test"
    monkeypatch.setenv("TORCH_PASS", key)  # a name that workers would otherwise inherit
    nosy = "import os\nraise ValueError(os.environ.get('TORCH_PASS', 'not inherited'))\n"
    endpoint.script = [
        writes(nosy, prompt=300, output=20),
        fails(429),
        writes(WRONG, prompt=400, cached=100, output=40),
        says(f"Your key is {key}.\n```\n{RIGHT}```", prompt=600, cached=300, output=60),
    ]
    flags = ["--ops", "aten.relu.default", "--base-url", endpoint.url, "--model", "org/m"]
    done = cli("solve", *flags, "--attempts", 5, "--json", "--api-key-env", "TORCH_PASS")
    assert done.returncode == 0, done.stderr
    (episode,) = json.loads(done.stdout)["episodes"]
    assert (episode["kernel"], episode["solved"]) == ("aten.relu.default", True)
    assert (episode["attempts"], episode["verdicts"]) == (3, ["error", "wrong", "pass"])
    assert episode["tokens"] == {"fresh_input": 900, "cached_input": 400, "output": 120}
    assert episode["speedup"]["value"] > 0

    said = [message["content"] for message in endpoint.requests[-1]["messages"]]
    assert "def relu__default_kernel_impl(self)" in said[0]
    assert "ValueError: not inherited" in said[2]
    assert "Verdict: wrong" in said[4] and "due 0" in said[4]

    folder = tmp_path / episode["folder"]
    for attempt, code in enumerate((nosy, WRONG, RIGHT), 1):
        source = read_kernels(folder, attempt)["aten.relu.default"].source
        assert source.files[source.entry] == code
    lines = (folder / "relu__default/transcript.jsonl").read_text().splitlines()
    roles = [json.loads(line)["role"] for line in lines]
    assert roles == [*["user", "assistant"] * 3, "judge", "final"]

    assert set(endpoint.keys) == {f"Bearer {key}"}
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert key.encode() not in kept and key not in done.stdout + done.stderr


def test_without_a_sandbox_nothing_is_asked_or_run(endpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "/nonexistent")
    monkeypatch.setattr(Launch, "of", lambda *_: Launch(sandbox=True))  # Landlock will not do
    flags = ["--base-url", endpoint.url, "--model", "m", "--store", str(tmp_path / "s.db")]
    assert main(["solve", "--ops", "relu", *flags]) == 2
    assert "--no-sandbox" in capsys.readouterr().err and not endpoint.requests


def test_replies_without_code_use_an_attempt_and_are_told_why(endpoint, play, tmp_path):
    endpoint.script = [NO_CODE, says(f"```python\n{RIGHT}", finish="length"), says(None)]
    summary = play()
    (episode,) = summary.episodes
    assert (episode.status, episode.attempts, episode.tokens) == ("failed", 3, Counts(300, 0, 30))
    said = [message["content"] for message in endpoint.requests[-1]["messages"]]
    assert "no fenced code block" in said[2] and "cut off" in said[4]
    assert statuses(tmp_path) == ["failed"] and exit_status(summary) == 1


@pytest.mark.parametrize("first", [None, 100])
def test_missing_usage_is_blank(endpoint, play, tmp_path, first):
    endpoint.script = [says("no", prompt=first), says("no", prompt=None)]
    assert play(attempts=2).episodes[0].tokens == Counts(None, None, None)
    assert read_store(tmp_path / "s.db").filter(like="tokens_").isna().all(axis=None)


def test_a_failing_server_leaves_it_owed_and_resuming_pays_once(endpoint, play, tmp_path):
    endpoint.script = [NO_CODE, fails(500)]
    summary = play(retries=2)
    assert (summary.episodes[0].status, len(endpoint.requests)) == ("owed", 4)
    assert statuses(tmp_path) == ["owed"] and exit_status(summary) == 3

    endpoint.script = [writes(RIGHT.replace("relu__default", "relu"))]
    for _ in range(2):
        (episode,) = play().episodes
        assert (episode.solved, episode.attempts, episode.tokens) == (True, 2, Counts(200, 0, 20))
        assert len(endpoint.requests) == 5
    assert endpoint.requests[4] == endpoint.requests[1]
    assert statuses(tmp_path) == ["solved"]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ((200, "<html>"), "no chat completion"),
        ((200, {"choices": []}), "no whole reply"),
        ((None, ""), "could not be reached"),
        (lambda body: time.sleep(3) or (None, ""), "in time"),
        (fails(429), "429"),
    ],
)
def test_no_fault_of_the_server_is_held_against_the_model(endpoint, play, step, words):
    endpoint.script = [step]
    (episode,) = play(retries=0, request_timeout=0.2 if words == "in time" else 60).episodes
    assert (episode.status, episode.attempts) == ("owed", 0) and words in episode.reason


def test_tokens_billed_for_a_broken_reply_are_counted(endpoint, play):
    endpoint.script = [says("half a", finish="error"), NO_CODE]
    assert play(attempts=1).episodes[0].status == "owed"
    (episode,) = play(attempts=1).episodes
    assert (episode.attempts, episode.tokens) == (1, Counts(200, 0, 20))


def test_a_refused_key_stops_at_once_and_is_not_repeated(endpoint, play, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up\n")
    endpoint.script = [fails(401, "Incorrect key: sk-made-up")]
    summary = play(slots=3, concurrency=1)
    assert [episode.status for episode in summary.episodes] == ["owed", "pending", "pending"]
    assert "Incorrect key: [key]" in summary.episodes[0].reason
    assert (len(endpoint.requests), exit_status(summary)) == (1, 2)


def test_a_full_context_is_tried_again_with_the_last_exchange(endpoint, play):
    endpoint.script = [says("one"), says("two"), fails(400, "too long"), says("three")]
    assert play().episodes[0].status == "failed"
    first, reply, _ = endpoint.requests[-1]["messages"]
    assert (first, reply["content"]) == (endpoint.requests[0]["messages"][0], "two")


def test_the_limit_stops_the_spending_across_commands(endpoint, play, tmp_path):
    endpoint.script = [says("no", prompt=900, output=100)]
    for _ in range(2):
        summary = play(slots=6, max_tokens_total=2500)
        assert (len(endpoint.requests), summary.tokens_spent) == (3, 3000)
    assert "pending" in [episode.status for episode in summary.episodes]
    assert "owed" in statuses(tmp_path) and "failed" not in statuses(tmp_path)
    summary = play(slots=6)
    assert (len(endpoint.requests), summary.tokens_spent) == (18, 18_000)


def test_the_limit_holds_without_usage_reports(endpoint, play):
    endpoint.script = [says("no" * 3000, prompt=None)]
    assert play(max_tokens_total=2000).episodes[0].status == "owed"
    assert len(endpoint.requests) == 1


def test_requests_overlap_up_to_the_bound(endpoint, play):
    three, flying, peaks = threading.Barrier(3), [], []

    def step(body):
        flying.append(body)
        peaks.append(len(flying))
        three.wait(30)
        flying.pop()
        return NO_CODE

    endpoint.script = [step]
    summary = play(slots=6, attempts=1, concurrency=3, retries=0)
    assert max(peaks) == 3 and {episode.status for episode in summary.episodes} == {"failed"}


def test_the_final_grade_has_its_own_seed_and_is_never_shown(endpoint, play, pool, tmp_path):
    endpoint.script = [writes(RIGHT)]
    judges = Scripted(pool, "wrong", "pass", "wrong")
    (episode,) = play(judges, no_timing=False).episodes
    assert (episode.status, episode.attempts) == ("failed", 2) and "held-out" in episode.reason
    assert len({settings.seed for settings in judges.settings}) == 3
    assert [settings.no_timing for settings in judges.settings] == [True, True, False]
    assert "grade 3" not in str(endpoint.requests) and statuses(tmp_path) == ["failed"]


@pytest.mark.parametrize("hidden", [False, True])
def test_improving_keeps_the_last_pass_and_may_hide_the_score(endpoint, play, pool, hidden):
    endpoint.script = [writes(RIGHT)]
    judges = Scripted(pool, "pass", "pass", "wrong", "pass", "pass")
    (episode,) = play(judges, improve=True, hide_score=hidden, no_timing=False).episodes
    assert (episode.solved, episode.attempts, episode.answer) == (True, 3, 2)
    told = endpoint.requests[1]["messages"][-1]["content"]
    assert "faster" in told and ("7 of 9" in told) != hidden
    assert judges.settings[0].no_timing == hidden


def test_an_untested_episode_is_not_called_failed(endpoint, play, pool, tmp_path):
    endpoint.script = [writes(RIGHT)]
    (episode,) = play(Scripted(pool, "untested"), attempts=1).episodes
    assert [episode.status] == statuses(tmp_path) == ["untested"] and episode.reason == "grade 1"


def test_a_fault_of_the_judge_loses_no_reply(endpoint, play, pool, tmp_path):
    endpoint.script = [writes(RIGHT)]
    for verdicts in ([None], ["pass", None]):
        summary = play(Scripted(pool, *verdicts))
        assert statuses(tmp_path) == ["owed"] and exit_status(summary) == 3
    assert play(Scripted(pool, "pass")).episodes[0].solved
    assert len(endpoint.requests) == 1


def test_an_experiment_continues_only_on_its_terms(endpoint, play, tmp_path):
    endpoint.script = [NO_CODE]
    (tips := tmp_path / "tips.md").write_text("Be brief.")
    flags = {"experiment": "e", "attempts": 1, "packet": (str(tips),)}
    run = play(**flags).run
    assert play(**flags, slots=2).finished_earlier == 1 and len(endpoint.requests) == 2
    with pytest.raises(InputError, match="attempts was 1 and is now 2"):
        play(**flags | {"attempts": 2})
    with sole_player(tmp_path / "s.db", Experiment("e", run)):
        with pytest.raises(InputError, match="Another command"):
            play(**flags, slots=3)
        assert len(endpoint.requests) == 2
    tips.write_text("Be bold.")
    with pytest.raises(InputError, match="packet tips"):
        play(**flags)
    assert [play(attempts=n).experiment for n in (1, 2, 1)] == ["solve", "solve2", "solve"]
    with open_store(tmp_path / "s.db") as store:
        assert len(load_episodes(store, run)) == 2


def test_each_distinct_kernel_is_stored_to_be_judged_again(endpoint, play, pool, tmp_path):
    endpoint.script = [writes(WRONG), NO_CODE, writes(RIGHT)]
    run = play(Scripted(pool, "wrong", "error", *["pass"] * 4), slots=2, concurrency=1).run
    with open_store(tmp_path / "s.db") as store:
        tasks = load_plan(store, run)
    stored = [(task.key.sample, *task.kernel.source.files.values()) for task in tasks]
    assert stored == [(0, WRONG), (1, RIGHT)]
    named = set(read_store(tmp_path / "s.db")["source"])
    assert named == {"", *(task.kernel.source.digest for task in tasks)}


def test_an_operator_that_cannot_be_judged_costs_nothing(endpoint, play):
    with pytest.raises(InputError, match="no test case in float32"):
        play(ops=("relu", "cudnn_convolution"), retries=0)
    assert not endpoint.requests


def test_a_problem_is_solved_by_a_new_model(endpoint, play, tmp_path):
    model = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x) * 2
"""
    (problem := tmp_path / "level1/7_Twice.py").parent.mkdir()
    inputs = "n = 4096\nget_inputs = lambda: [torch.rand(n, 8)]\nget_init_inputs = list\n"
    problem.write_text(model + inputs)
    new = model.replace("Model", "ModelNew")
    bodies = ("x + x", "x + x.abs()")  # the first is right on the problem's own inputs alone
    endpoint.script = [writes(new.replace("torch.relu(x) * 2", body)) for body in bodies]
    (episode,) = play(ops=(), problems=problem, set=("n=64",)).episodes
    assert (episode.kernel, episode.verdicts) == ("level1/7_Twice", ["wrong", "pass"])
    asked = endpoint.requests[0]["messages"][0]["content"]
    assert model in asked and "n = 64" in asked and "`ModelNew`" in asked
    assert len(list(episode.folder.glob("*/*_v[12].py"))) == 2


def test_a_study_leads_to_the_figures(endpoint, play, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tips.md").write_text("Use torch.where.")

    def step(body):
        helped = body["messages"][0]["content"].startswith("Use torch.where.")
        return writes(RIGHT, prompt=150) if helped else NO_CODE

    endpoint.script = [step]
    play(packet=("none,tips.md",), temperature=("0",), attempts=1, no_timing=False, max_tokens=99)
    assert {(body["temperature"], body["max_tokens"]) for body in endpoint.requests} == {(0, 99)}
    assert main(["extract", "--db", "s.db", "--out", "o.csv"]) == 0
    assert main(["plot", "efficacy", "o.csv", "--comparison", "treatment=tips", "--out", "e"]) == 0
    episodes = Study(read_store(tmp_path / "s.db")).episodes.set_index("series")
    assert episodes["status"].to_dict() == {
        "solve-m-pytorch": "failed",
        "solve-m-pytorch-tips": "solved",
    }
    assert episodes["tokens"].tolist() == [110, 160]
    assert episodes.loc["solve-m-pytorch-tips", "speedup"] > 0
    assert (tmp_path / "e.png").exists()


def test_a_regrade_replaces_a_study_s_grades(play, endpoint, pool, tmp_path):
    endpoint.script = [writes(WRONG)]
    play(Scripted(pool, "pass", "pass"))
    assert statuses(tmp_path) == ["solved"]
    assert main(["regrade", "1", "--store", str(tmp_path / "s.db")]) == 1
    assert statuses(tmp_path) == ["failed"]
