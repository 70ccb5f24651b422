"""`kerneljudge.Judge`."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from solve.script import RIGHT, WRONG

import kerneljudge
from kerneljudge.api.judge.feedback import feedback, reward
from kerneljudge.api.judge.languages import LANGUAGES
from kerneljudge.core.records import Failure, TaskRecord, Verdict
from kerneljudge.timing.ratio import Speedup

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def judge():
    with kerneljudge.Judge(sandbox=False, suite="opinfo", max_memory="8GiB") as started:
        yield started


def example(language):
    return re.search(r"```python\n(.*)```", LANGUAGES[language].guide, re.DOTALL)[1]


def test_threads_each_get_their_own_verdict(judge):
    sources = {"pass": RIGHT, "wrong": WRONG, "error": "def (", "crash": "import os; os.abort()"}
    with ThreadPoolExecutor() as threads:
        grades = list(threads.map(lambda source: judge.grade("relu", source), sources.values()))
    assert [grade.verdict for grade in grades] == list(sources)
    assert [grade.reward for grade in grades] == [1, 0, 0, 0]
    assert grades[0].passed == grades[0].total > 0 and grades[0].speedup is None
    assert "due 0" in grades[1].feedback and "SyntaxError" in grades[2].feedback


def test_it_can_stop_at_the_first_failure(judge):
    whole, brief = (judge.grade("relu", WRONG, seed=1, fail_fast=stop) for stop in (False, True))
    assert whole.verdict == brief.verdict == "wrong"
    assert brief.total == brief.passed + 1 < whole.total
    assert judge.grade("relu", RIGHT, seed=1, fail_fast=True).total == whole.total


def test_the_settings_for_problems_do_not_stop_it_from_taking_an_operator():
    with kerneljudge.Judge(sandbox=False, suite="opinfo", shrink=True, slack=4) as judge:
        verdicts = [judge.grade("relu", source).verdict for source in (RIGHT, WRONG)]
    assert verdicts == ["pass", "wrong"]


def test_calling_the_operator_earns_nothing(judge):
    grade = judge.grade("relu", RIGHT.replace("torch.where(x < 0, 0, x)", "x.relu()"))
    assert (grade.verdict, grade.reward) == ("foul", 0) and "foul" in judge.prompt("relu")


def test_a_seed_gives_the_same_grade_again(judge):
    first = judge.grade("aten.relu.default", WRONG)
    assert judge.grade("aten.relu.default", WRONG, seed=first.seed) == first


@pytest.mark.parametrize("language", ["c", "triton"])
def test_the_example_in_each_prompt_works(judge, language):
    if language == "triton":
        pytest.importorskip("triton")
    code = example(language)
    assert code in judge.prompt("neg", language)
    machine = "a CPU" if language == "c" else "a GPU (sm_90)"
    assert f"Write it for {machine}." in judge.prompt("neg", language)
    source = f"{code.replace('2 * ', '-')}\nneg__default_kernel_impl = twice\n"
    assert judge.grade("neg", source, language=language).verdict == "pass"
    assert "of its own computes" in judge.grade("relu", RIGHT, language=language).feedback


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_example_compiles(tmp_path):
    (tmp_path / "k.cu").write_text(re.search(r'r"""(.*?)"""', example("cuda"), re.DOTALL)[1])
    assert subprocess.run(["nvcc", "--ptx", "k.cu"], cwd=tmp_path).returncode == 0


def test_a_function_problem_is_set_and_graded(judge, tmp_path):
    problem = tmp_path / "double.py"
    text = "import torch\nreference = lambda x: x * 2\nget_inputs = lambda: [torch.randn(9)]\n"
    problem.write_text(text)
    assert "x * 2" in judge.prompt(problem) and "`candidate`" in judge.prompt(problem)
    assert judge.grade(problem, "candidate = lambda x: x + x").verdict == "pass"
    problem.write_text(text.replace("* 2", "* 3"))
    assert judge.grade(problem, "candidate = lambda x: x + x").verdict == "wrong"


def test_bad_input_is_no_verdict(judge):
    with pytest.raises(kerneljudge.InputError, match="Did you mean"):
        judge.grade("aten.rellu.default", RIGHT)
    with pytest.raises(kerneljudge.InputError, match="Did you mean dtype"):
        kerneljudge.Judge(dtpye="float16")
    with pytest.raises(kerneljudge.InputError, match="timeout"):
        kerneljudge.Judge(timeout="soon")


def test_a_lost_judge_raises_and_closing_leaves_no_process():
    judge = kerneljudge.Judge(sandbox=False, suite="opinfo")
    judge.prompt("relu")
    process = psutil.Process(judge._pool._judges[0].process.pid)
    family = [process, *process.children(recursive=True)]
    process.kill()
    with pytest.raises(kerneljudge.JudgeError, match="status -9"):
        judge.grade("relu", RIGHT)
    successor = psutil.Process(judge._pool._judges[0].process.pid)
    assert successor.is_running()
    judge.close()
    _, left = psutil.wait_procs([*family, successor], timeout=30)
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in left)
    with pytest.raises(kerneljudge.JudgeError, match="closed"):
        judge.grade("relu", RIGHT)


def test_the_caller_needs_no_pytorch():
    code = "import sys; from kerneljudge import Judge; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_rewards_rise_with_speed_and_are_bounded():
    speeds = [None, *(Speedup(s, s, s, "cannot tell") for s in (0.25, 1, 3, 1e6))]
    rewards = [reward(TaskRecord("k", "float32", Verdict.PASS, speedup=s)) for s in speeds]
    assert rewards == pytest.approx([1, 1.2, 1.5, 1.75, 2], abs=1e-5)


def test_feedback_is_compact():
    failures = [Failure(f"stress/{n}", "(x)", "ValueError: no") for n in range(5)]
    details = f"first\n{'noise ' * 9999}\nlast"
    text = feedback(TaskRecord("k", "float32", Verdict.ERROR, failures=failures, traceback=details))
    assert text.count("ValueError") == 1 and "first" in text and "last" in text and len(text) < 2000
