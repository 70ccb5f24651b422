"""WebNN's layout, on invented vectors whose results were worked out by arithmetic."""

import json
import math

import pytest
import torch

from kerneljudge.errors import InputError
from kerneljudge.numerics.calls import Outcome


def operand(data, shape=None, dtype="float32"):
    shape = [len(data)] if shape is None else shape
    return {"data": data, "descriptor": {"shape": shape, "dataType": dtype}}


def vector(operator, inputs, expected, *more, **options):
    arguments = [{name: name} for name in inputs] + [{"value": value} for value in more]
    step = {"name": operator, "arguments": [*arguments, {"options": options}], "outputs": "out"}
    graph = {"inputs": inputs, "operators": [step], "expectedOutputs": {"out": expected}}
    return {"name": f"a {operator}", "graph": graph}


def saved(folder, *vectors):
    (folder / "vectors.json").write_text(json.dumps({"tests": vectors}))
    return folder / "vectors.json"


EXP = vector("exp", {"x": operand([0, 1, "-Infinity"])}, operand([1, math.e, 0]))
CHAIN = vector("neg", {"x": operand([1, -2])}, operand([0, 2]))
CHAIN["graph"]["operators"][0]["outputs"] = "between"
CHAIN["graph"]["operators"].append(
    {"name": "relu", "arguments": [{"input": "between"}], "outputs": "out"}
)
TOP = 2**64 - 1
VECTORS = [
    EXP,
    CHAIN,
    vector("add", {"a": operand(2, [2, 2]), "b": operand([1, 3])}, operand([3, 5, 3, 5], [2, 2])),
    vector(
        "clamp",
        {"x": operand(["1n", f"{TOP}n"], dtype="uint64")},
        operand(["4", str(TOP - 1)], dtype="uint64"),
        minValue="4n",
        maxValue=f"{TOP - 1}n",
    ),
    vector(
        "gather",
        {"x": operand([5, 6, 7]), "at": operand([-1, 9, -9], dtype="int32")},
        operand([7, 7, 5]),
    ),
    vector("reduceL2", {"x": operand([300, 400], dtype="float16")}, operand([500], [], "float16")),
    vector("reduceL1", {"x": operand([-3, 4])}, operand([3, 4]), axes=[]),
    vector(
        "conv2d",
        {"x": operand([1, 2, 3], [1, 1, 3, 1]), "w": operand([10, 1], [1, 2, 1, 1])},
        operand([1, 12, 23], [1, 1, 3, 1]),
        padding=[0, 0, 1, 0],
        inputLayout="nhwc",
        filterLayout="hwio",
    ),
    vector(
        "convTranspose2d",
        {"x": operand([1, 2], [1, 1, 1, 2]), "w": operand([10, 1], [1, 1, 1, 2])},
        operand([1, 20, 2, 0], [1, 1, 1, 4]),
        strides=[1, 2],
        padding=[0, 0, 1, 0],
        outputPadding=[0, 1],
    ),
]


def disagreement(problem):
    (case,) = problem.cases()
    expectation, expected = problem.search.expect(case), problem.vectors[case.id].expected()
    return expectation.check(Outcome(expected, case.args, case.kwargs))


@pytest.mark.parametrize("one", VECTORS, ids=lambda one: one["name"])
def test_our_truth_is_the_expected_value(tmp_path, problem_of, one):
    assert disagreement(problem_of("aten", saved(tmp_path, one))) is None


def test_a_wrong_expected_value_disagrees(tmp_path, problem_of):
    wrong = vector("exp", {"x": operand([1])}, operand([2.7183]))
    assert "2.718" in str(disagreement(problem_of("aten", saved(tmp_path, wrong))))


def test_its_own_check_counts_ulps_from_the_expected_values(tmp_path, problem_of, fault_of):
    problem = problem_of("aten", saved(tmp_path, EXP))
    (case,) = problem.cases()
    eps = torch.finfo().eps
    assert fault_of(problem, lambda x: x.exp() * (1 + 16 * eps), case)[1] is None
    assert all(fault_of(problem, lambda x: x.exp() * (1 + 999 * eps), case))


def test_what_is_not_lowered_is_said(tmp_path, problem_of):
    other = vector("exp", {"x": operand([0])}, operand([1]), base=2)
    assert "'base'" in problem_of("aten", saved(tmp_path, EXP, other)).notes[0]
    with pytest.raises(InputError, match="lstm is not lowered"):
        problem_of("aten", saved(tmp_path, vector("lstm", {"x": operand([0])}, operand([0]))))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (operand([1], dtype="float33"), r"inputs.x.descriptor.dataType: unknown dtype"),
        (operand([1], [2]), r"vectors.json: tests\[0\].graph.inputs.x.data: 1 values"),
        (operand(["one"]), "inputs.x.data: 'one' is no float32"),
        ({"data": [1]}, r"vectors.json: .*`descriptor`.*tests\[0\].graph.inputs.x"),
    ],
)
def test_bad_input_names_the_file_and_the_key(tmp_path, plan_of, given, message):
    with pytest.raises(InputError, match=message):
        plan_of("aten", saved(tmp_path, vector("exp", {"x": given}, operand([1]))))


@pytest.mark.slow
def test_a_function_or_a_kernel_folder_is_a_candidate(tmp_path, record_of):
    problems, kernels = saved(tmp_path, EXP), tmp_path / "kernels" / "exp"
    (tmp_path / "mine.py").write_text("def exp(x):\n    return x.expm1() + 1\n")
    record = record_of(tmp_path / "mine.py", problems)
    assert record.verdict == "pass" and record.own_check.accepts, record.reason
    kernels.mkdir(parents=True)
    (kernels / "exp_implementation.py").write_text("def exp_kernel_impl(x):\n    return 2.7**x\n")
    record = record_of(kernels.parent, problems)
    assert record.verdict == "wrong" and not record.own_check.accepts
