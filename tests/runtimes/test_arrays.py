"""NumPy and JAX functions as candidates and references."""

import textwrap

import numpy as np
import pytest
import torch

from kerneljudge.core.records import Kernel, Source
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.libraries import solution_library
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.runtimes.arrays import ArrayRuntime, JaxRuntime, as_array, as_tensor

NARROW = ("finite", "sizes", "nonempty", "scalars", "structure")


@pytest.fixture
def judge(tmp_path, server):
    def run(text, **flags):
        file = tmp_path / "mine.py"
        file.write_text(textwrap.dedent(text))
        plan = make_plan(str(file), Settings(**{"seed": 1, "assume": NARROW} | flags))
        record = grade(plan.tasks[0], plan.settings, server)
        assert not record.judge_failed, record.traceback
        return record

    return run


@pytest.mark.parametrize(
    ("text", "inputs", "library"),
    [
        ("import torch, numpy as np\ndef candidate(x): return np.exp(x)", "torch", "numpy"),
        ("import numpy as np\ndef candidate(x): return np.exp(x.numpy())", "torch", "torch"),
        ("import jax\ndef f(x): return x\ncandidate = jax.jit(f)", "numpy", "jax"),
        ("from jax import nn\ndef f(x): return nn.relu(x)\ncandidate = f", "torch", "jax"),
        ("import torch, jax\ndef candidate(x): return torch.as_tensor(jax.f(x))", "torch", "torch"),
        ("import jax\ndef candidate(x): return x + 1", "numpy", "numpy"),
        ("RUNTIME = 'JAX'\ndef candidate(x): return x + 1", "torch", "jax"),
    ],
)
def test_a_solution_gets_the_arrays_of_the_library_that_it_uses(text, inputs, library):
    kernel = Kernel(source=Source("a.py", {"a.py": text}), defines="candidate")
    assert solution_library(kernel, inputs) == library


def test_an_unknown_library_is_bad_input():
    kernel = Kernel(source=Source("a.py", {"a.py": "RUNTIME = 'cupy'"}), defines="candidate")
    with pytest.raises(InputError, match=r"a\.py: RUNTIME must be one of"):
        solution_library(kernel, "torch")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e5m2, torch.bool])
def test_numpy_sees_a_tensors_own_memory(dtype):
    tensor = torch.arange(6.0).view(2, 3).to(dtype).T
    back = as_tensor(as_array(tensor, "numpy"))
    assert (back.data_ptr(), back.stride(), back.dtype) == (tensor.data_ptr(), (1, 3), dtype)


def test_a_staged_call_converts_nothing(monkeypatch):
    runtime = ArrayRuntime(["numpy"])
    function = runtime.build(lambda x, scale: {"y": x[::-1] * scale})
    args, kwargs = runtime.to_native(((torch.arange(3.0),), {"scale": 2}))
    with monkeypatch.context() as patch:
        patch.setattr(runtime, "convert", None)
        patch.setattr(runtime, "finish", None)
        staged = function(*args, **kwargs)
    assert runtime.to_torch(staged)["y"].tolist() == [4, 2, 0]


def test_an_array_subclass_cannot_work_after_the_clock():
    lazy = np.ones(2).view(type("Lazy", (np.ndarray,), {}))
    assert ArrayRuntime(["numpy"]).build(lambda: lazy)() is lazy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("out[:] = np.where(x == 0, -0.0, x * x)", "pass"),
        ("out[:-1] = (x * x)[:-1]", "wrong"),
        ("x *= x; out[:] = x", "wrong"),
    ],
)
def test_numpy_on_both_sides_with_an_output_buffer(judge, body, verdict):
    record = judge(f"""
        import numpy as np
        def reference(x, out):
            out[:] = x ** 2
        def candidate(x, out):
            {body}
        def get_inputs():
            return [np.random.randn(6, 40).astype("float32"), np.zeros((6, 40), "float32")]
    """)
    assert record.verdict == verdict, record.reason
    assert "numpy" in record.labels and bool(record.timings) == (verdict == "pass")
    assert all(timing.roofline.bytes == 2 * 6 * 40 * 4 for timing in record.timings)
    assert "weak" not in record.labels


@pytest.mark.slow
def test_jax_against_pytorch_is_timed_and_its_threads_are_no_foul(judge):
    pytest.importorskip("jax")
    record = judge("""
        import jax, torch
        def reference(x):
            return x.square(), x.argmax(-1)
        @jax.jit
        def candidate(x):
            return x * x, x.argmax(-1)
        def get_inputs():
            return [torch.randn(6, 40, requires_grad=True)]
    """)
    assert (record.verdict, "jax" in record.labels) == ("pass", True), record.reason
    assert record.timings and "Only its forward pass is timed." in record.notes


@pytest.mark.slow
def test_a_jax_reference_catches_a_wrong_numpy_kernel(judge):
    pytest.importorskip("jax")
    record = judge("""
        import jax.numpy as jnp, numpy as np
        def reference(x):
            return jnp.var(x, axis=-1)
        def candidate(x):
            return np.var(x, axis=-1, ddof=1)
        def get_inputs():
            return [jnp.asarray(np.random.randn(6, 40), "float32")]
    """)
    assert (record.verdict, record.failures[0].case) == ("wrong", "given/0")


@pytest.mark.slow
def test_jax_gives_its_own_gradients_and_keeps_float64():
    jax = pytest.importorskip("jax")
    function = JaxRuntime().build(lambda x: x * jax.lax.stop_gradient(x))
    x = torch.tensor([1 + 2**-40], dtype=torch.float64, requires_grad=True)
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(function(x).sum(), x)
    assert gradient.item() == 1 + 2**-40
