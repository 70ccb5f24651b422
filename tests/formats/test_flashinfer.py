"""FlashInfer-Bench and SOL-ExecBench, on invented definitions."""

import copy
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from kerneljudge.cli import main
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.flashinfer import blobs
from kerneljudge.formats.flashinfer.expressions import Expression, NotAnExpression
from kerneljudge.judge.plan import make_plan
from kerneljudge.study.importers.flashinfer import read_flashinfer

EXAMPLE = Path(__file__).parents[2] / "examples" / "formats" / "rms_norm"
VAR = {"type": "var"}


def const(value):
    return {"type": "const", "value": value}


def operand(*shape, dtype="float32"):
    return {"shape": list(shape), "dtype": dtype}


POOLING = {
    "name": "pool_rows",
    "op_type": "pooling",
    "axes": {"rows": VAR, "batch_size": VAR, "len_starts": VAR, "width": const(8)},
    "inputs": {
        "x": operand("rows", "width"),
        "starts": operand("len_starts", dtype="int32"),
        "gain": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"sums": operand("batch_size", "width")},
    "constraints": ["len_starts == batch_size + 1", "rows == starts[-1].item()"],
    "reference": """import torch
def run(x, starts, gain):
    edges = starts.tolist()
    return torch.stack([gain * x[a:b].sum(0) for a, b in zip(edges, edges[1:])])
""",
}
POOLED = {
    "uuid": "three",
    "axes": {"rows": 9, "batch_size": 3, "len_starts": 4},
    "inputs": {
        "x": {"type": "random"},
        "starts": {"type": "safetensors", "path": "./blob/a.safetensors", "tensor_key": "starts"},
        "gain": {"type": "scalar", "value": 0.5},
    },
}
FILLS = """
def pool(x, starts, gain, sums):
    for row in range(len(sums)):
        sums[row] = gain * x[starts[row] : starts[row + 1]].sum(0)
"""
WIDE = {
    "name": "project",
    "axes": {"m": VAR, "n": const(6144), "k": const(4096)},
    "inputs": {"a": operand("m", "k"), "w": operand("n", "k")},
    "outputs": {"c": operand("m", "n")},
    "reference": "def run(a, w):\n    assert a.shape[1] == 4096\n    return a @ w.T\n",
}
SAMPLING = {
    "name": "draw",
    "op_type": "sampling",
    "axes": {"batch_size": VAR, "vocabulary": const(60)},
    "inputs": {
        "probs": operand("batch_size", "vocabulary"),
        "top_k": operand("batch_size", dtype="int32"),
    },
    "outputs": {"samples": operand("batch_size", dtype="int64")},
    "reference": """import torch
def run(probs, top_k):
    ranks = probs.argsort(-1, descending=True).argsort(-1)
    return torch.multinomial(probs * (ranks < top_k[:, None]), 1)[:, 0]
""",
}


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def data_set(root, definition, *workloads, blob=True):
    name = definition["name"]
    write(root / "definitions" / "kind" / f"{name}.json", json.dumps(definition))
    traces = [{"definition": name, "solution": None, "workload": one} for one in workloads]
    write(root / "workloads" / "kind" / f"{name}.jsonl", "\n".join(map(json.dumps, traces)))
    (root / "blob").mkdir(exist_ok=True)
    if blob:
        starts = torch.tensor([0, 1, 6, 9], dtype=torch.int32)
        save_file({"starts": starts}, root / "blob" / "a.safetensors")
    return root


def solution(folder, definition, code, entry="main.py::run", **spec):
    content = {
        "name": "mine",
        "definition": definition,
        "spec": {"entry_point": entry, **spec},
        "sources": [{"path": entry.partition("::")[0], "content": code}],
    }
    return write(folder / "mine.json", json.dumps(content))


def test_outputs_are_passed_by_default_and_a_task_needs_no_files(tmp_path, plan_of, fault_of):
    root = data_set(tmp_path / "set", POOLING, POOLED)
    plan = plan_of(solution(tmp_path, "pool_rows", FILLS, "fills.py::pool"), root)
    shutil.rmtree(root)
    problem = open_problem(plan.tasks[0], plan.settings)
    case = next(problem.cases())
    assert case.args[1].tolist() == [0, 1, 6, 9] and case.args[2] == 0.5
    assert fault_of(problem, problem.solution(tmp_path / "kernel"), case) == (None, None)


@pytest.mark.parametrize("spelled", [float("inf"), "Infinity"])
def test_an_infinite_scalar_is_kept(tmp_path, problem_of, spelled):
    inputs = POOLED["inputs"] | {"gain": {"type": "scalar", "value": spelled}}
    problem = problem_of("aten", data_set(tmp_path, POOLING, POOLED | {"inputs": inputs}))
    assert problem.inputs(problem.workloads()[0], 0)[0][2] == float("inf")


def test_a_reference_may_take_its_inputs_in_another_order(tmp_path, problem_of):
    reference = POOLING["reference"].replace("(x, starts, gain)", "(gain, x, starts)")
    problem = problem_of("aten", data_set(tmp_path, POOLING | {"reference": reference}, POOLED))
    x, starts, gain = next(problem.cases()).args
    assert torch.equal(problem.function(x, starts, gain)[0], gain * x[0])


def test_a_large_blob_stays_on_disk(tmp_path, problem_of, monkeypatch):
    monkeypatch.setattr(blobs, "MOST_STORED_BYTES", 10)
    problem = problem_of("aten", data_set(tmp_path, POOLING, POOLED))
    assert not problem.task.problem.binaries and "too large to store" in problem.notes[0]
    assert next(problem.cases()).args[1].tolist() == [0, 1, 6, 9]


@pytest.mark.parametrize("pointer", [False, True])
def test_a_missing_blob_skips_its_workload_and_one_is_made(tmp_path, problem_of, pointer):
    data_set(tmp_path, POOLING, POOLED, blob=False)
    if pointer:
        write(tmp_path / "blob" / "a.safetensors", "version https://git-lfs.github.com/spec/v1\n")
    problem = problem_of("aten", tmp_path)
    assert [("blobs are missing" in why, n) for why, n in problem.left_out.items()] == [(True, 1)]
    x, starts, gain = next(problem.cases()).args
    assert (starts[0], starts[-1], gain) == (0, len(x), 0.5) and (starts.diff() > 0).all()


def test_the_search_varies_the_variable_axes_alone(problem_of):
    problem = problem_of("aten", EXAMPLE)
    cases = [case for case in problem.search.invented() if case.family == "sizes"]
    shapes = {case.args[0].shape for case in cases}
    assert len({shape[0] for shape in shapes}) > 3 and {shape[1] for shape in shapes} == {256}


def test_set_changes_an_axis_and_those_that_constraints_tie_to_it(tmp_path, problem_of):
    root = data_set(tmp_path, POOLING, POOLED)
    x, starts, _ = next(problem_of("aten", root, set=("batch_size=5,width=3",)).cases()).args
    assert x.shape == (9, 3) and len(starts) == 6 and starts[-1] == 9
    with pytest.raises(InputError, match=r"no size 'row'\. Did you mean rows"):
        problem_of("aten", root, set=("row=5",))


def test_shrink_changes_constants_but_none_that_a_solution_spells_out(tmp_path, plan_of, fault_of):
    root = data_set(tmp_path / "set", WIDE, {"uuid": "u", "axes": {"m": 999}, "inputs": {}})

    def planned(code):
        file = solution(tmp_path, "project", code, "wide.py::run", destination_passing_style=False)
        return plan_of(file, root, shrink=True)

    plan = planned(WIDE["reference"])
    assert plan.tasks[0].spec["constants"] == {"n": 512, "k": 256}
    problem = open_problem(plan.tasks[0], plan.settings)
    assert fault_of(problem, problem.solution(tmp_path / "k"), next(problem.cases()))[0] is None
    pinned = planned("def run(a, w):\n    return a.view(-1, 4096) @ w.T\n")
    assert pinned.tasks[0].spec["constants"] == {"n": 128}


def test_shrink_cuts_all_experts_with_the_local_ones(tmp_path, plan_of):
    """Or no token might go to a local one, and zeros would be right."""
    definition = {
        "name": "experts",
        "axes": {"experts": const(256), "local": const(32), "width": const(4096)},
        "inputs": {"scores": operand("experts"), "w": operand("local", "width", "width")},
        "outputs": {"y": operand("width", "width")},
        "reference": "def run(scores, w):\n    return w[scores.argmax() % len(w)]\n",
    }
    (task,) = plan_of("aten", data_set(tmp_path, definition), shrink=True).tasks
    assert task.spec["constants"]["experts"] <= 2 * task.spec["constants"]["local"]


def test_custom_inputs_expressions_and_a_workloads_own_tolerance(tmp_path, problem_of, fault_of):
    definition = {
        "name": "halves",
        "custom_inputs_entrypoint": "make",
        "axes": {"n": VAR, "both": {"type": "expr", "expression": "2 * n"}},
        "inputs": {"x": operand("both")},
        "outputs": {"low": operand("n"), "high": operand("n")},
        "reference": """import torch
def make(axes, device):
    return {"x": 5 + torch.rand(axes["both"], device=device)}
def run(x):
    low, high = x.sqrt().chunk(2)
    return {"high": high, "low": low}
""",
    }
    workload = {"uuid": "u", "axes": {"n": 6}, "inputs": {"x": {"type": "custom"}}}
    write(tmp_path / "definition.json", json.dumps(definition))
    for tolerance, due in (({}, None), ({"max_atol": 1e-5, "max_rtol": 0}, "values")):
        write(tmp_path / "workload.jsonl", json.dumps(workload | {"tolerance": tolerance}))
        problem = problem_of("aten", tmp_path)
        case = next(problem.cases())
        assert case.args[0].shape == (12,) and case.args[0].min() >= 5
        ours, own = fault_of(problem, lambda x: (x.sqrt() + 1e-3).chunk(2), case)
        assert ours is not None and own == due


def gumbel(probs, top_k, extra=0, power=1, of_each_tile=4):
    tiles = probs.unflatten(-1, (-1, 4))
    probs = (tiles * (tiles.argsort(-1, descending=True).argsort(-1) < of_each_tile)).flatten(-2)
    kept = probs.argsort(-1, descending=True).argsort(-1) < top_k[:, None] + extra
    return (kept * probs**power / torch.empty_like(probs).exponential_()).argmax(-1)


@pytest.mark.parametrize(
    ("options", "right"),
    [({}, True), ({"extra": 1}, False), ({"power": 50}, False), ({"of_each_tile": 2}, False)],
)
def test_a_sampler_is_held_to_the_distribution(tmp_path, problem_of, fault_of, options, right):
    problem = problem_of("aten", data_set(tmp_path, SAMPLING))
    problem._run, reference = lambda *args: gumbel(*args, **options), problem._run
    sampler = problem.baseline()
    problem._run = reference
    faults = [fault_of(problem, sampler, case)[0] for case in problem.cases()]
    assert len(faults) == 6 and (not any(faults)) == right
    assert "of_each_tile" not in options or faults[-1]  # the likely tokens lie together there


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, w: d.pop("reference"), "pool_rows.json: .*`reference`"),
        (lambda d, w: d["inputs"]["starts"].pop("dtype"), r"json: .*`dtype`.*inputs\.starts"),
        (lambda d, w: d["inputs"]["x"].update(dtype="fp32"), "inputs.x.dtype: unknown dtype"),
        (lambda d, w: d["outputs"]["sums"].update(shape=["b"]), "sums.shape: unknown axis 'b'"),
        (lambda d, w: d["axes"]["width"].pop("value"), "json: axes.width.value"),
        (
            lambda d, w: d["axes"].update(width={"type": "expr", "expression": "exit(1)"}),
            "json: axes.width.expression: not arithmetic",
        ),
        (lambda d, w: w["axes"].pop("rows"), "jsonl, line 1: axes.rows: missing"),
        (lambda d, w: w["axes"].update(batch_size=7), "jsonl: axes: three breaks 'len_starts =="),
        (lambda d, w: w["inputs"]["starts"].update(tensor_key="s"), "safetensors: .*key 's'"),
        (lambda d, w: d["inputs"]["starts"].update(dtype="int64"), "safetensors: starts: it is"),
        (lambda d, w: d.update(name="other"), "mine.json: definition: it solves pool_rows"),
    ],
)
def test_bad_input_names_the_file_and_the_key(tmp_path, plan_of, change, message):
    definition, workload = copy.deepcopy((POOLING, POOLED))
    change(definition, workload)
    root = data_set(tmp_path / "set", definition, workload)
    with pytest.raises(InputError, match=message):
        plan_of(solution(tmp_path, "pool_rows", FILLS), root)


@pytest.mark.parametrize(
    "text", ["__import__('os')", "a.__class__", "9 ** 9 ** 9", "'a' * 9", "[a for a in b]", "a ="]
)
def test_an_expression_is_only_arithmetic(text):
    with pytest.raises(NotAnExpression):
        Expression(text)


def test_expressions_read_shapes_and_elements():
    known = {"n": 7, "x": torch.tensor([[1, 2, 3]]), "ends": torch.tensor([0, 7])}
    assert Expression("(n + 1) // 2 * x.shape[-1]").value(known) == 12
    assert Expression("0 < n == ends[-1].item() and n % 2 == 1").value(known)
    assert not Expression("0 < n < len(ends)").value(known)


def test_cuda_sources_are_untested_on_a_cpu(tmp_path, problem_of):
    problem = problem_of(solution(tmp_path, "rms_norm_h256", "", "kernel.cu::run"), EXAMPLE)
    with pytest.raises(InputError, match="needs a GPU"):
        problem.check_feasible()


@pytest.mark.slow
def test_a_run_shows_the_own_check_and_is_written_back_as_traces(tmp_path, capsys):
    store, out = ["--store", str(tmp_path / "runs.db")], tmp_path / "out"
    run = ["run", str(EXAMPLE / "solution.json"), "--problems", str(EXAMPLE), "--assume", "sizes"]
    assert main([*run, "--json", *store]) == 1
    printed = capsys.readouterr()
    (task,) = json.loads(printed.out)["tasks"]
    assert task["verdict"] == "wrong" and task["own_check"]["accepts"]
    assert "SOL-ExecBench's own check" in printed.err
    for _ in range(2):
        assert main(["export", str(out), *store]) == 0
    lines = (out / "traces" / "rms_norm_h256.jsonl").read_text().splitlines()
    traces = [json.loads(line) for line in lines]
    assert [trace["workload"]["uuid"] for trace in traces] == ["decode", "prefill"]
    evaluation = traces[1]["evaluation"]
    assert evaluation["status"] == "INCORRECT_NUMERICAL"
    assert evaluation["correctness"]["max_relative_error"] == pytest.approx(1 / 512, rel=0.01)
    assert list(read_flashinfer(str(out)).tables[0]["status"]) == ["failed"]


def test_a_definition_that_is_not_json_is_blamed_and_not_its_solution(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "problem")
    text = (folder / "definition.json").read_text()
    (folder / "definition.json").write_text(f"// a comment\n{text}")
    with pytest.raises(InputError, match=r"definition\.json: not JSON"):
        make_plan(str(folder / "solution.json"), Settings(problems=folder))
