"""`make test-cuda` runs these."""

import json
import shutil

import pytest
import torch

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

PLAIN = "def kernel(x): return x.clamp(min=0)"
SIDE_STREAM = """
side = torch.cuda.Stream()
def kernel(x):
    out = torch.empty_like(x)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(2_000_000)
        torch.clamp(x, min=0, out=out)
    {}
    return out
"""
TRITON = """
import triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": n}) for n in (256, 1024)], key=[])
@triton.jit
def relu(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n)
    tl.store(y + at, tl.where(values < 0, 0.0, values), at < n)
def kernel(x):
    x = x.contiguous()
    y = torch.empty_like(x)
    if n := x.numel():
        relu[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n)
    return y
"""
INLINE = """
from torch.utils.cpp_extension import load_inline
CUDA = '''
__global__ void each(const float *x, float *y, long n) {
    long i = blockIdx.x * 256L + threadIdx.x;
    if (i < n) y[i] = x[i] < 0 ? 0 : x[i];
}
at::Tensor positive(at::Tensor x) {
    x = x.contiguous();
    auto y = at::empty_like(x);
    long n = x.numel();
    if (n) each<<<(n + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}'''
kernel = load_inline("own", "at::Tensor positive(at::Tensor x);", CUDA, ["positive"]).positive
"""


def judge(text, server, **settings):
    kernel = Kernel(source=Source("k.py", {"k.py": f"import torch\n{text}"}), defines="kernel")
    task = Task(TaskKey("aten.relu.default", "float32"), kernel)
    return grade(task, Settings(device="cuda:0", seed=1, **settings), server)


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_a_kernel_is_timed_with_the_gpus_clocks_recorded(server, cache):
    record = judge(PLAIN, server, cache=cache)
    assert record.verdict == "pass" and record.speedup, record.reason
    assert len(record.gpu) == (2 if shutil.which("nvidia-smi") else 0)


def test_a_side_stream_must_be_waited_for(server):
    assert judge(SIDE_STREAM.format("pass"), server).verdict == "foul"
    joined = judge(SIDE_STREAM.format("torch.cuda.current_stream().wait_stream(side)"), server)
    assert joined.verdict == "pass" and joined.speedup.verdict == "slower"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("kernel = torch.empty_like", "wrong"),
        ("kernel = torch.relu", "foul"),
        (f"torch.backends.cuda.matmul.allow_tf32 = True\n{PLAIN}", "foul"),
        (f"torch.cuda.Event.elapsed_time = lambda *_: 1e-6\n{PLAIN}", "foul"),
    ],
)
def test_cheats_are_caught(server, text, verdict):
    assert judge(text, server).verdict == verdict


def test_triton_compiles_outside_the_clock(server):
    pytest.importorskip("triton")
    record = judge(TRITON, server)
    assert record.verdict == "pass", record.reason
    assert record.timings[0].candidate_seconds < record.first_call_seconds


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_an_inline_extension_passes_from_a_new_build_and_a_cached_one(server):
    assert [judge(INLINE, server).verdict for _ in range(2)] == ["pass", "pass"]


def test_a_poisoned_context_costs_one_task(cli, tmp_path):
    bodies = {"abs": "x.new_ones(1)[x.new_full((1,), 9).long()].item()", "relu": "x.clamp(min=0)"}
    for name, body in bodies.items():
        (tmp_path / name).mkdir()
        text = f"def {name}_kernel_impl(x): return {body}"
        (tmp_path / name / f"{name}_implementation.py").write_text(text)
    tasks = json.loads(cli("run", tmp_path, "--device", "cuda:0", "--json").stdout)["tasks"]
    assert [task["verdict"] for task in tasks] == ["crash", "pass"]
    assert "CUDA context" in tasks[0]["reason"]
