"""ONNX Runtime and the backends of torch.compile as candidates."""

import pytest
import torch

from kerneljudge.core.records import Verdict
from kerneljudge.core.runtime import Unsupported
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.judge.remote import Worker
from kerneljudge.process.channel import Garbled
from kerneljudge.process.child import Allowance
from kerneljudge.runtimes.onnx import runtime as onnx_runtime
from kerneljudge.runtimes.onnx.exporting import export
from kerneljudge.runtimes.pytorch import Compiled
from kerneljudge.worker import messages as m

pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow
aten = torch.ops.aten
NARROW = ("finite", "contiguous", "sizes", "nonempty", "scalars", "structure")


@pytest.mark.parametrize(
    ("candidate", "flags", "message"),
    [
        ("onnxruntime:tpu", {}, "no provider 'tpu'. It has .*cpu"),
        ("onnxruntime", {"backward": True}, "no gradients"),
        ("compile:eagr", {}, "Did you mean eager"),
        ("compile:no_such_module:backend", {}, "PYTHONPATH"),
        ("aten:fast", {}, "takes no option"),
    ],
)
def test_a_bad_option_is_bad_input(candidate, flags, message):
    with pytest.raises(InputError, match=message):
        make_plan(candidate, Settings(ops=("neg",), **flags))


def test_compile_uses_the_backend_that_is_named(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("def sevens(graph, inputs):\n return lambda x: (x * 0 + 7,)")
    monkeypatch.syspath_prepend(tmp_path)
    assert Compiled("mine:sevens").build(torch.neg)(torch.ones(1)).item() == 7


def test_a_signature_is_exported_once_and_written_arguments_come_back(monkeypatch):
    exports = []
    monkeypatch.setattr(onnx_runtime, "export", lambda *args: exports.append(1) or export(*args))
    runtime = onnx_runtime.OnnxRuntime("CPUExecutionProvider")
    function, x = runtime.build(aten.add_.Tensor), torch.zeros(3, 2).T
    function(x, 2)
    args, kwargs = runtime.to_native(((x, 2), {}))
    assert runtime.to_torch(function(*args, **kwargs)).tolist() == x.tolist() == [[4] * 3] * 2
    assert len(exports) == 1


@pytest.mark.parametrize(
    ("op", "reason"),
    [(aten.equal.default, "Python number"), (aten.hypot.default, "no translation of .*hypot")],
)
def test_what_does_not_export_says_why(op, reason):
    with pytest.raises(Unsupported, match=reason):
        onnx_runtime.OnnxRuntime().build(op)(torch.ones(2), torch.ones(2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [torch.nn.LayerNorm(3), torch.nn.Softshrink()])
def test_the_quick_export_writes_the_exporters_own_graph(model):
    def nodes(program):
        return [(node.op_type, str(node.attributes)) for node in program.model.graph]

    x = torch.ones(2, 3)
    plain = torch.onnx.export(model.eval(), (x,), dynamo=True, verbose=False)
    assert nodes(export(model, ((x,), {})).program) == nodes(plain) != []


def test_an_export_is_outside_the_timeout_and_only_a_builtin_may_leave_a_case_out():
    class Child:
        def __init__(self, allowance, *messages):
            self.allowance, self.messages = allowance, iter(messages)

        def receive(self):
            message = next(self.messages)
            self.allowance.left -= 100 if message == m.Preparing(False) else 0
            return message, []

    worker = Worker.__new__(Worker)
    worker._allowance, worker._builtin, worker._device = Allowance(5), True, "cpu"
    left_out = m.Unsupported("no")
    worker._child = Child(worker._allowance, m.Preparing(True), m.Preparing(False), *[left_out] * 2)
    assert worker._receive(m.Returned)[0] == left_out and worker._allowance.left == 5
    worker._builtin = False
    with pytest.raises(Garbled):
        worker._receive(m.Returned)


def test_a_failure_names_the_first_operator_and_its_cause(tmp_path, server):
    (tmp_path / "small.py").write_text(
        "import torch\n"
        "def reference(x): return torch.expm1(x * 1e-6).neg()\n"
        "def get_inputs(): return [torch.randn(8)]\n"
    )
    flags = {"problems": tmp_path / "small.py", "assume": NARROW, "no_timing": True, "seed": 0}
    plan = make_plan("onnxruntime", Settings(**flags))
    record = grade(plan.tasks[0], plan.settings, server)
    assert record.verdict == Verdict.WRONG and record.error_ulps > 1000, record.traceback
    assert record.reason.startswith("aten.expm1.default leaves its budget first, in kernel call 2")
    assert any(note.startswith("The exporter is the likely cause") for note in record.notes)
