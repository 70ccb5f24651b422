"""`Judge` as a trainer uses it, and the reward functions."""

import asyncio
import json
import pickle
from types import SimpleNamespace

import pytest

from kerneljudge import InputError, Judge, JudgeError, rewards
from kerneljudge.api.judge.replies import code_of
from kerneljudge.core.records import Task, TaskKey, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.judge.executors.pool import Pool

PROBLEM = "import torch\nreference = lambda x: x * {}\nget_inputs = lambda: [torch.randn(9)]\n"
DOUBLE = "candidate = lambda x: x + x\n"
FENCED = f"Like so:\n```python\n{DOUBLE}```\nDone."


@pytest.fixture(scope="module")
def reward():
    made = pickle.loads(pickle.dumps(rewards.trl()))
    yield made
    made.close()


@pytest.mark.parametrize(
    "reply",
    [
        DOUBLE,
        FENCED,
        f"<think>```python\nx = 1\n```</think>{DOUBLE}",
        f"The template opened the tag. A stray ```\nfence.</think>\n{FENCED}",
        [{"role": "assistant", "content": FENCED}],
        [{"role": "assistant", "content": [{"type": "text", "text": FENCED}]}],
    ],
)
def test_the_kernel_is_found_in_a_reply(reply):
    assert code_of(reply) == DOUBLE


def test_a_file_that_quotes_a_fence_is_taken_whole():
    text = f'"""Use:\n```python\ncandidate(x)\n```\n"""\n{DOUBLE}'
    assert code_of(text) == text


@pytest.mark.slow
def test_trl_gets_a_reward_for_each_completion_in_order(reward, tmp_path):
    (tmp_path / "double.py").write_text(PROBLEM.format(2))
    problems = [PROBLEM.format(2), PROBLEM.format(3), str(tmp_path / "double.py")]
    completions = [FENCED, FENCED, [{"role": "assistant", "content": FENCED}], "I cannot."]
    columns = {"problem": [*problems, problems[0]], "trainer_state": None}
    assert reward(prompts=[""] * 4, completions=completions, **columns) == [1, 0, 1, 0]
    with pytest.raises(InputError, match="column `problem`"):
        reward(prompts=[""], completions=[FENCED])


@pytest.mark.slow
def test_grades_can_be_awaited_and_a_batch_has_one_seed(reward):
    async def both(judge, problem):
        batch = judge.agrade_batch(problem, [DOUBLE, "candidate = abs"])
        return await asyncio.gather(judge.agrade(problem, FENCED), batch)

    one, (right, wrong) = asyncio.run(both(reward._judge, PROBLEM.format(2)))
    assert (one.verdict, right.verdict, wrong.verdict) == ("pass", "pass", "wrong")
    assert right.seed == wrong.seed != one.seed


@pytest.mark.slow
def test_verl_may_name_another_class(reward, monkeypatch):
    monkeypatch.setattr(rewards, "_rewards", {"[]": reward})
    module = "import torch\nclass Twice{}(torch.nn.Module):\n    def forward(self, x): return {}\n"
    problem = module.format("", "x * 2") + "def get_inputs(): return [torch.randn(4, 8)]\n"
    truth, more = json.dumps({"reference_code": problem}), {"entry_point": "Twice"}
    replies = [f"```python\n{module.format('New', body)}```" for body in ("x + x", "x + 2")]
    assert [rewards.compute_score("", reply, truth, more) for reply in replies] == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("faults", [2, 3])
def test_a_fault_of_the_judge_is_retried_and_then_raised(reward, monkeypatch, faults):
    failed = TaskRecord("k", "float32", Verdict.UNTESTED, reason="ours", judge_failed=True)
    records = iter([*[failed] * faults, TaskRecord("k", "float32", Verdict.PASS)])
    monkeypatch.setattr(Pool, "grade", lambda *_: next(records))
    if faults == 2:
        assert reward.rewards([PROBLEM.format(2)], [DOUBLE]) == [1]
    else:
        with pytest.raises(JudgeError, match="ours"):
            reward.rewards([PROBLEM.format(2)], [DOUBLE])


def test_a_language_that_cannot_be_judged_is_refused_before_training(monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(InputError, match="needs cc"):
        rewards.trl(language="c")


def test_a_batch_must_pair_problems_with_sources():
    with pytest.raises(InputError, match="one for each"):
        Judge().grade_batch(["relu", "neg"], [DOUBLE])


def test_samples_of_a_problem_go_to_the_judge_that_holds_its_truths(monkeypatch):
    monkeypatch.setattr(Pool, "_start", lambda pool: None)
    answer = lambda pool, number, *_: SimpleNamespace(judge_failed=False, by=number)  # noqa: E731
    monkeypatch.setattr(Pool, "_ask", answer)
    pool = Pool([None] * 3, None)
    tasks = [Task(TaskKey(name, "float32"), None) for name in "abacbca"]
    assert [pool.grade(task, Settings(seed=1)).by for task in tasks] == [0, 1, 0, 2, 1, 2, 0]
