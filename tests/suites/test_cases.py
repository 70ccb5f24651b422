import pytest
import torch

from kerneljudge.core.case import Case
from kerneljudge.core.records import Task, TaskKey
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.formats.aten.cases import OperatorCases
from kerneljudge.formats.aten.census import summarise
from kerneljudge.formats.aten.opinfo import as_writing, samples
from kerneljudge.judge.plan import make_plan
from kerneljudge.numerics.calls import Call, find_operator
from kerneljudge.numerics.operators import expect_call
from kerneljudge.numerics.rules import operator_rule
from kerneljudge.numerics.rules.base import Kind
from kerneljudge.numerics.tensors import tensors

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
# examples/pytorch_faults.py has a reproducer of each.
PYTORCHS_OWN_FAULTS = {
    *("grid_sampler_2d", "grid_sampler_2d_backward", "grid_sampler_3d", "grid_sampler_3d_backward"),
    *("_adaptive_avg_pool3d", "histc", "linalg_matrix_exp", "logit_backward", "nll_loss2d_forward"),
    *("rsqrt", "rsqrt_"),
}


def cases(name, seed=0, dtype="float32"):
    return OperatorCases(find_operator(name), dtype, "cpu", seed)


def test_the_harvest_reaches_operators_behind_composites():
    names = samples("float32", "cpu").operators()
    assert len(names) >= 450
    hidden = ("_softmax.default", "convolution.default", "native_layer_norm_backward.default")
    assert {f"aten.{name}" for name in hidden} <= set(names)
    generic = [name for name in names if operator_rule(find_operator(name)).kind == Kind.GENERIC]
    assert len(generic) < len(names) / 10


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_passes_every_opinfo_case(dtype):
    failed = {}
    for name in samples(dtype, "cpu").operators():
        for case in list(cases(name, dtype=dtype).opinfo())[::3]:
            expectation = expect_call(Call(find_operator(name), case.args, case.kwargs))
            if mismatch := expectation.check(expectation.reference):
                failed[name] = f"{case}: {mismatch}"
    own = PYTORCHS_OWN_FAULTS if dtype == "bfloat16" else ()
    assert {name: why for name, why in failed.items() if name.split(".")[1] not in own} == {}


def test_an_in_place_form_never_reads_a_view_of_what_it_writes():
    x, sub_ = torch.rand(2, 3), find_operator("sub_.Tensor")
    assert as_writing(Call(find_operator("sub.Tensor"), (x[:, 1:], x[:, :-1])), sub_) is None
    assert as_writing(Call(find_operator("sub.Tensor"), (x, x.clone())), sub_).op is sub_


def test_a_float32_task_gets_float32_data():
    made = [*cases("add.Tensor").opinfo(), *cases("add.Tensor").stress()]
    assert {t.dtype for case in made for t in tensors(case.args)} == {torch.float32}


def test_stress_replays_under_its_seed_alone():
    first, again, other = (next(cases("relu", seed).stress()).args[0] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_stress_varies_sizes_values_and_layouts():
    made = list(cases("_softmax").stress())
    inputs = [case.args[0] for case in made]
    along = [x.shape[case.args[1]] for x, case in zip(inputs, made, strict=True) if x.dim()]
    assert max(along) > 65_536
    assert any(x.numel() == 0 for x in inputs)
    assert any(x.dim() == 0 for x in inputs)
    assert any(0 in x.stride() and x.numel() > 1 for x in inputs)
    assert any(x.storage_offset() for x in inputs)
    assert any(x.isnan().any() for x in inputs)
    assert any(x.isneginf().any() for x in inputs)
    assert any(x.numel() and x.min() > 100 for x in inputs)


@pytest.mark.parametrize(
    "name", ["gather", "embedding", "native_group_norm", "linalg_cholesky_ex", "add.out", "cat"]
)
def test_stress_keeps_calls_valid_at_larger_sizes(name):
    def largest(suite):
        return max(t.numel() for case in suite for t in tensors(case.args))

    made = list(cases(name).stress())
    for case in made:
        Call(find_operator(name), case.args, case.kwargs).outcome()
    assert len(made) >= 40
    assert largest(made) > 4 * largest(cases(name).opinfo())


def test_timing_shapes_do_not_depend_on_the_seed():
    one, other = ([case.call for case in cases("atan2", seed).shapes()] for seed in (1, 2))
    assert one == other != []


def test_shrinking_stops_at_the_edge_of_the_fault():
    problem = open_problem(Task(TaskKey("aten.sum.dim_IntList", "float32"), None), Settings())
    case = Case("stress/0", (torch.ones(9, 4000), [1]), {})
    assert problem.shrink(case, lambda c: c.args[0].shape[1] > 1024).args[0].shape == (1, 1025)


def test_census():
    census = summarise("opinfo", {"a": 4, "b": 5, "c": 24, "d": 100, "e": 0})
    assert (census.total, census.mean, census.median, census.min, census.max) == (
        133,
        33.25,
        14.5,
        4,
        100,
    )
    assert list(census.histogram.values()) == [1, 1, 1, 0, 0, 1]
    assert (census.thin, census.untested) == (["a"], ["e"])


@pytest.mark.parametrize("name", ["dist", "_cdist_forward"])
def test_stress_bounds_the_pairs_of_a_distance(name):
    for case in cases(name, seed=3671798149).stress():
        first, second = case.args[:2]
        shapes = (first, second) if name == "dist" else (first.unsqueeze(-2), second.unsqueeze(-3))
        assert torch.broadcast_tensors(*shapes)[0].numel() <= 1 << 20


@pytest.mark.parametrize(("dtype", "longest"), [("bfloat16", 256), ("float16", 2048)])
def test_stress_keeps_a_half_precision_image_within_what_its_type_can_address(dtype, longest):
    made = cases("grid_sampler_2d_backward", seed=1, dtype=dtype).stress()
    planes = [case.args[1].shape[2:] for case in made]
    assert longest / 4 < max(map(max, planes)) <= longest
    assert max(plane.numel() for plane in planes) < 1 << 15


def test_a_traced_call_on_which_pytorch_corrupts_memory_is_skipped_and_named(tmp_path):
    line = "cnt: 1, ((T([1, 1, 2, {}], bf16), T([1, 3, 3, 2], bf16), 0, 1, True), {{}})\n"
    trace = tmp_path / "trace.txt"
    trace.write_text(
        "Operator: aten.grid_sampler_2d.default\n" + line.format(256) + line.format(300)
    )
    settings = Settings(suite=("trace",), trace=(trace,), dtype=("bfloat16",))
    plan = make_plan("aten", settings)
    problem = open_problem(plan.tasks[0], plan.settings)
    for made in (problem.cases(), problem.timing_cases()):
        assert [case.args[0].shape[-1] for case in made] == [256]
    (note,) = problem.notes
    assert "300" in note and "corrupts memory" in note


@pytest.mark.parametrize("seed", range(6))
def test_every_seed_asks_a_half_precision_sum_for_a_wider_result(seed):
    made = cases("sum.dim_IntList", seed, "bfloat16").stress()
    assert sum(case.kwargs.get("dtype") == torch.float32 for case in made) >= 4
