"""`run --problems`: pairing files, and the flags around it."""

import json
import shutil
from pathlib import Path

import pytest

from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples" / "problems"
SOLUTIONS, SOFTMAX = EXAMPLES / "solutions", EXAMPLES / "level1" / "1_Softmax.py"


def keys(candidate, **flags):
    plan = make_plan(str(candidate), Settings(**flags))
    return [(task.key.name, task.key.sample, task.kernel is not None) for task in plan.tasks]


def test_the_example_run_folder(cli):
    done = cli("run", SOLUTIONS, "--problems", EXAMPLES, "--json", "--set", "batch_size=2")
    tasks = json.loads(done.stdout)["tasks"]
    assert [(t["name"], t["sample"], t["verdict"], bool(t["speedup"])) for t in tasks] == [
        ("level1/1_Softmax", 0, "pass", True),
        ("level1/1_Softmax", 1, "wrong", False),
        ("level1/2_Linear_Norm_ReLU", 0, "pass", True),
    ]
    assert done.returncode == 1


def test_unsolved_problems_of_the_same_level_are_missing(tmp_path):
    shutil.copytree(EXAMPLES / "level1", tmp_path / "bench" / "level1")
    shutil.copytree(EXAMPLES / "level1", tmp_path / "bench" / "level2")
    (tmp_path / "run").mkdir()
    shutil.copy(SOLUTIONS / "level_1_problem_1_sample_1_kernel.py", tmp_path / "run")
    assert keys(tmp_path / "run", problems=tmp_path / "bench") == [
        ("level1/1_Softmax", 1, True),
        ("level1/2_Linear_Norm_ReLU", 0, False),
    ]
    assert keys("aten", problems=tmp_path / "bench", ops=("level2/1",))[0][0] == "level2/1_Softmax"


@pytest.mark.parametrize(
    ("candidate", "flags", "message"),
    [
        ("aten", {"backward": True}, "--backward needs --problems"),
        ("aten", {"suite": ("models",), "shrink": True}, "--shrink needs --problems"),
        ("aten", {"problems": SOFTMAX, "suite": ("stress",)}, "--suite is for operators"),
        ("aten", {"problems": SOFTMAX, "dtype": ("int32",)}, "not int32"),
        ("aten", {"problems": SOLUTIONS}, "no problems"),
        ("aten", {"problems": EXAMPLES / "none.py"}, "No such file"),
        ("aten", {"problems": EXAMPLES, "ops": ("9",)}, "does not name one"),
        ("aten", {"problems": Path(__file__).with_name("conftest.py")}, "does not define Model"),
        (SOFTMAX, {}, "needs --problems"),
    ],
)
def test_bad_usage(candidate, flags, message):
    with pytest.raises(InputError, match=message):
        keys(candidate, **flags)


def test_a_broken_problem_is_bad_input(write_problem):
    with pytest.raises(InputError, match=r"problem itself does not run.*AttributeError"):
        keys("aten", problems=write_problem("return x.frobnicate()"))


def test_files_as_windows_saves_them_with_neighbours_and_prints(tmp_path, server, capsys):
    text = SOFTMAX.read_text().replace("columns = 65_536", "from widths import columns\nprint(1)")
    files = {
        "problem.py": text,
        "widths.py": "columns = 33",
        "solution.py": "from helper import ModelNew\nbatch_size = 8",
        "helper.py": (SOLUTIONS / "level_1_problem_1_sample_0_kernel.py").read_text(),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content, encoding="utf-8-sig", newline="\r\n")
    settings = Settings(problems=tmp_path / "problem.py", no_timing=True, set=("batch_size=3",))
    plan = make_plan(str(tmp_path / "solution.py"), settings)
    record = grade(plan.tasks[0], plan.settings, server)
    assert record.verdict == "pass", record.reason
    assert capsys.readouterr().out == ""


@pytest.mark.skipif(not shutil.which("c++"), reason="torch.compile needs a C++ compiler")
def test_compile_as_candidate_and_baseline(write_problem, server):
    problem = write_problem("return x.relu() * 2", "torch.rand(64)")
    plan = make_plan("compile", Settings(problems=problem, baseline="compile", timeout=1200))
    record = grade(plan.tasks[0], plan.settings, server)
    assert (record.verdict, record.baseline) == ("pass", "compile"), record.reason
    assert record.speedup is not None
