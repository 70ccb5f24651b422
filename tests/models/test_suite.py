"""`--suite models`, a kernel folder on a user's model, and `trace`."""

from pathlib import Path

import pytest

from kerneljudge.cli import main
from kerneljudge.core.settings import Settings
from kerneljudge.formats.aten.traces import read_traces
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan

pytestmark = pytest.mark.slow

MODEL = Path(__file__).parents[2] / "examples" / "problems" / "level1" / "2_Linear_Norm_ReLU.py"
HONEST = {"mm": "a, b: (a[:, :, None] * b).sum(1)", "relu": "x: x.clamp(min=0)"}


@pytest.fixture
def judge(server):
    def run(candidate, **flags):
        defaults = {"no_timing": True, "seed": 3}
        defaults |= {} if "problems" in flags else {"suite": ("models",)}
        plan = make_plan(str(candidate), Settings(**defaults | flags))
        return {task.key.name: grade(task, plan.settings, server) for task in plan.tasks}

    return run


def test_pytorch_passes_every_call_of_every_model(judge):
    records = judge("aten")
    assert list(records) == ["models/transformer", "models/convolutional", "models/recurrent"]
    assert [(r.verdict, r.reason, r.labels) for r in records.values()] == [
        ("pass", None, ["backward"])
    ] * 3


def test_each_model_blames_its_own_operator(judge, kernels):
    folder = kernels(
        **HONEST,
        native_layer_norm="x, shape, w, b, eps: aten.native_layer_norm(x, shape, w, b, 1e-6)",
        threshold_backward="g, x, t: g * (x >= t)",
    )
    transformer, convolutional, recurrent = judge(folder).values()
    assert transformer.reason.startswith("aten.native_layer_norm.default leaves its budget first")
    assert convolutional.reason.startswith("aten.threshold_backward.default leaves its budget")
    assert recurrent.verdict == "pass" and "aten.mm.default" in " ".join(recurrent.notes)


def test_a_model_that_calls_no_kernel_is_untested(judge, kernels):
    (record,) = judge(kernels(erfinv="x: x"), problems=MODEL).values()
    assert (record.verdict, record.reason) == ("untested", "the model calls none of the kernels")


@pytest.mark.parametrize(
    ("addmm", "verdict", "reason"),
    [
        ("b, x, w: b + x @ w", "pass", None),
        ("b, x, w: (b + x @ w).T", "wrong", "aten.addmm.default leaves its budget first"),
        ("b, x, w: 1 / 0", "error", "aten.addmm.default raised"),
    ],
)
def test_a_users_model_gets_the_same_blame(judge, kernels, addmm, verdict, reason):
    folder = kernels(addmm=addmm, relu=HONEST["relu"])
    (record,) = judge(folder, problems=MODEL, no_timing=False, set=("batch_size=4",)).values()
    assert record.verdict == verdict, record.reason
    assert reason in record.reason if reason else record.speedup is not None


def test_models_stand_beside_the_operator_suites(kernels):
    plan = make_plan(str(kernels(**HONEST)), Settings(suite=("opinfo,models",), ops=("relu",)))
    assert [task.key.name for task in plan.tasks][:2] == ["aten.relu.default", "models/transformer"]
    assert plan.tasks[1].spec["operators"] == ("aten.relu.default",)


def test_a_trace_of_a_model_is_read_back(tmp_path):
    file = tmp_path / "trace.txt"
    assert main(["trace", str(MODEL), "-o", str(file), "--backward", "--set", "batch_size=5"]) == 0
    trace = read_traces([file])
    due = "((T([192], f32), T([5, 256], f32), T([256, 192], f32, stride=(1, 256))), {})"
    assert [(line.count, line.text) for line in trace.lines["aten.addmm.default"]] == [(1, due)]
    assert "aten.native_layer_norm_backward.default" in trace.lines and not trace.skipped
    assert not {"aten.rand.default", "aten.uniform_.default", "aten.t.default"} & set(trace.lines)


def test_a_trace_of_any_script(tmp_path, capsys):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, torch\nprint('noise')\nfor _ in range(int(sys.argv[2])):\n"
        "    torch.full([2], -torch.inf, dtype=torch.half).to(torch.float8_e5m2)\nsys.exit(0)\n"
    )
    assert main(["trace", str(script), "--", "--steps", "3"]) == 0
    (tmp_path / "trace.txt").write_text(text := capsys.readouterr().out)
    assert text.startswith("Operator: ")
    lines = read_traces([tmp_path / "trace.txt"]).lines
    assert [line.count for name in lines for line in lines[name]] == [3, 3]
    assert main(["trace", str(script), "--backward"]) == main(["trace", str(script)]) == 2
