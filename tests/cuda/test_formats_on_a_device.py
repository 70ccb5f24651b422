"""A sample of each format on a device. `make gpu-check` runs these, and CI on the stand-in."""

import json
from pathlib import Path
from types import SimpleNamespace

import msgspec
import torch
from torch.utils import cpp_extension

from kerneljudge.core.records import Kernel, Source
from kerneljudge.formats.flashinfer.calling import load_solution
from kerneljudge.formats.flashinfer.schema import Build

from .kernels import FEW, NEEDS_A_DEVICE, judge_all, judge_problem

pytestmark = NEEDS_A_DEVICE

EXAMPLES = Path(__file__).parents[2] / "examples"
GPU_MODE = {
    "task.yml": """
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: reference.py, source: reference.py}
tests: [{length: 90, seed: 3}]
benchmarks: [{length: 300, seed: 5}]
""",
    "reference.py": """
import torch
def generate_input(length, seed):
    rng = torch.Generator(device="cuda").manual_seed(seed)
    return torch.rand(length, device="cuda", generator=rng), torch.empty(length, device="cuda")
def ref_kernel(pair):
    return pair[1].copy_(pair[0] * 2)
def check_implementation(pair, result):
    return torch.allclose(result, ref_kernel(pair)), "too far"
""",
    "mine.py": "import torch\ndef custom_kernel(d): return torch.add(d[0], d[0], out=d[1])",
}
DOUBLING = {
    "name": "doubling",
    "axes": {"n": {"type": "var"}},
    "inputs": {"x": {"shape": ["n"], "dtype": "float16"}},
    "outputs": {"y": {"shape": ["n"], "dtype": "float16"}},
    "reference": "def run(x): return x * 2",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def assert_passes(records):
    assert records and [(r.verdict, r.reason) for r in records if r.verdict != "pass"] == []


def test_kernelbench_with_weights_and_gradients(server):
    problem = EXAMPLES / "problems/level1/2_Linear_Norm_ReLU.py"
    solution = EXAMPLES / "problems/solutions/level_1_problem_2_sample_0_kernel.py"
    sizes = "batch_size=5", "in_features=16", "out_features=12"
    assert_passes(judge_all(solution, server, problems=problem, backward=True, set=sizes, **FEW))


def test_a_kernelbench_solution_may_use_its_problems_names(server, tmp_path):
    solution, inputs = "Model.forward(self, x + x) / 2", "torch.rand(8, 9)"
    record = judge_problem(
        tmp_path, server, "x * 3", inputs, solution, allow_delegation=True, **FEW
    )
    assert_passes([record])


def test_a_model_on_a_folder_of_operators(server, tmp_path):
    write(tmp_path, {"relu/relu_implementation.py": "def relu_kernel_impl(x): return x.clamp(0)"})
    problem = EXAMPLES / "problems/level1/2_Linear_Norm_ReLU.py"
    assert_passes(judge_all(tmp_path, server, problems=problem, set=("batch_size=5",), **FEW))


def test_sol_execbench_with_a_wrong_solution(server):
    folder = EXAMPLES / "formats/rms_norm"
    (record,) = judge_all(folder / "solution.json", server, problems=folder, **FEW)
    assert record.verdict == "wrong" and "budget" in record.reason, record.reason


def test_flashinfer_bench(server, tmp_path):
    workload = {"uuid": "one", "axes": {"n": 40}, "inputs": {"x": {"type": "random"}}}
    source = {"path": "main.py", "content": "def run(x, y): y.copy_(x + x)"}
    solution = {"name": "mine", "definition": "doubling", "sources": [source]}
    files = {
        "set/definitions/kind/doubling.json": DOUBLING,
        "set/workloads/kind/doubling.jsonl": {"definition": "doubling", "workload": workload},
        "mine.json": solution | {"spec": {"entry_point": "main.py::run"}},
    }
    write(tmp_path, files)
    assert_passes(judge_all(tmp_path / "mine.json", server, problems=tmp_path / "set", **FEW))


def test_cuda_cpp_is_built_with_sol_execbenchs_flags_in_one_place(tmp_path, monkeypatch):
    builds = []

    def load(name, sources, **options):
        Path(options["build_directory"], "build.ninja").touch()
        builds.append((sources, Path(sources[0]).stat().st_mtime_ns, options))
        return SimpleNamespace(run=print)

    monkeypatch.setattr(cpp_extension, "load", load)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (10, 0))
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
    monkeypatch.setenv("CUTLASS_DIR", "/opt/cutlass")
    kernel = Kernel(source=Source("k.cu", {"k.cu": ""}), defines="run")
    build = msgspec.convert({"entry_point": "k.cu::run", "compile_options": {}}, Build)
    for worker in ("first", "second"):
        load_solution(kernel, build, {}, tmp_path / worker)
    options = builds[0][2]
    assert builds[0] == builds[1] and "-lcuda" in options["extra_ldflags"]
    target = "-gencode=arch=compute_100a,code=sm_100a"
    assert options["extra_cuda_cflags"] == [target, "-O3", "--use_fast_math"]
    assert "/opt/cutlass/tools/util/include" in options["extra_include_paths"]


def test_gpu_mode(server, tmp_path):
    write(tmp_path, GPU_MODE)
    assert_passes(judge_all(tmp_path / "mine.py", server, problems=tmp_path, **FEW))


def test_webnn(server, tmp_path):
    def operand(*data):
        return {"data": data, "descriptor": {"shape": [2], "dataType": "float32"}}

    step = {"name": "relu", "arguments": [{"input": "x"}], "outputs": "y"}
    graph = {"inputs": {"x": operand(-1, 2)}, "expectedOutputs": {"y": operand(0, 2)}}
    vector = {"name": "a relu", "graph": graph | {"operators": [step]}}
    write(tmp_path, {"relu.json": {"tests": [vector]}})
    assert_passes(judge_all("aten", server, problems=tmp_path / "relu.json"))
