"""Resizing changes no verdict."""

import pytest
import torch

from kerneljudge.core.records import Source
from kerneljudge.formats.kernelbench import downsizing, true_sizes
from kerneljudge.formats.kernelbench.problem_file import ProblemFile
from kerneljudge.formats.kernelbench.spelled import numbers_in
from kerneljudge.formats.kernelbench.survey import shapes_at

SIZES = "rows = 512\ncolumns = 2048"
INPUTS = "torch.rand(rows, columns)"


@pytest.fixture
def judged(write_problem, judge, monkeypatch):
    """With limits so low that a problem of a million elements is a large one."""
    small = 1 << 12
    monkeypatch.setattr(downsizing.shrink, "__defaults__", (small, None))
    monkeypatch.setattr(true_sizes, "SMALL", small)

    def record(forward, most_effort=1 << 17, reference="return x.sum(1)"):
        monkeypatch.setattr(true_sizes, "_MOST_EFFORT", most_effort)
        return judge(write_problem(reference, INPUTS, sizes=SIZES), forward, shrink=True)

    return record


def test_an_honest_solution_is_judged_at_each_true_length(judged):
    record = judged("return x @ torch.ones(x.shape[1])")
    assert record.verdict == "pass" and record.unjudged == 0
    assert "with rows = 512" in record.domain and "with columns = 2048" in record.domain


def test_a_row_that_does_not_fit_one_block_is_found(judged):
    record = judged("return x[:, :1024].sum(1)")
    assert record.verdict == "wrong" and "2048]" in record.failures[0].call
    assert "columns" not in record.spec["sizes"]


@pytest.mark.parametrize(
    "forward", ["return x.mean(1) * 2048", "assert x.shape[1] == 2048\nreturn x.sum(1)"]
)
def test_a_solution_may_spell_out_the_true_width(judged, forward):
    assert judged(forward).verdict == "pass"
    assert judged(forward, most_effort=1 << 13).verdict == "untested"


def test_a_solution_is_judged_at_sizes_that_fill_its_tiles(judged):
    tiled = "tile = 512\nreturn x[:, : x.shape[1] // tile * tile].sum(1)"
    assert judged(tiled).verdict == "pass"
    assert judged(f"{tiled} * 2").verdict == "wrong"


@pytest.mark.parametrize(
    ("code", "least"),
    [
        ("int threads = 256; k<<<(n + 255) / 256, threads>>>(x, 1e-5f); // 64 of them", 8),
        ("dim3 block(16, 16); __shared__ float tile[16][16];", 16),
        ("for (int s = 16; s > 0; s /= 2) v += __shfl_down_sync(~0u, v, s);", 32),
        ("y[i] = x[n * 64 + c];", 64),
        ("y[i] = sum * 0.015625f;", 64),
        ("y[i] = sum / 64.0f;", 64),
        ("c = i / 4096;", 64),
        ("const int OUT = 62;", 64),
    ],
)
def test_a_size_is_cut_only_as_far_as_the_code_cannot_tell(code, least):
    solution = Source("k.py", {"k.py": f"width = 64\nSOURCE = '{code}'"})
    numbers = numbers_in(solution, "width = 64", {"width": 64})
    assert numbers.least("width", 64) == least


def test_the_number_of_a_dimension_is_no_size():
    code = "x.size(3) * x.shape[2] + y.transpose(1, 4).sum(dim=5) + (x.dim() == 6) + y.view(7)"
    numbers = numbers_in(Source("k.py", {"k.py": code}), "width = 64", {"width": 64})
    assert numbers.others == {7}


def test_a_sum_over_every_size_is_judged_as_long_as_fits(write_problem, judge, judged, monkeypatch):
    monkeypatch.setattr(true_sizes, "_MOST_EFFORT", 1 << 18)
    problem = write_problem("return x.sum()", INPUTS, sizes=SIZES)
    record = judge(problem, "return x.flatten()[:99_999].sum()", shrink=True)
    assert record.verdict == "wrong"
    assert "at the largest sizes" in judge(problem, "return x.sum(0).sum()", shrink=True).domain


def test_a_failure_that_no_size_explains_stands(judged):
    assert judged("return x.mean(1)", most_effort=1 << 13).verdict == "wrong"


@pytest.mark.parametrize("result", ["total, total", "total.double()"])
def test_no_size_explains_another_number_or_type_of_results(judged, result):
    forward = f"total = x.sum(1) * 2048 / 2048; return {result}"
    assert judged(forward, most_effort=1 << 13).verdict == "wrong"


@pytest.mark.parametrize(("ending", "verdict"), [("", "pass"), (" + 1", "wrong")])
def test_a_solution_may_spell_out_a_length_that_follows_from_the_sizes(judged, ending, verdict):
    reference = "return x.view(len(x), 512, -1).softmax(-1).flatten(1)"
    forward = f"return x.view(len(x), -1, 4).softmax(-1).flatten(1){ending}"
    assert judged(forward, reference=reference).verdict == verdict


def test_a_part_of_a_size_is_cut_only_so_far_that_it_fills_its_tiles(judged):
    reference = "return x.view(len(x), 32, -1).sum(2)"
    forward = "tile = 16; return x.view(len(x), 32, -1).unfold(2, tile, tile).sum((2, 3))"
    assert judged(forward, reference=reference).verdict == "pass"


def test_sizes_that_the_problem_refuses_have_no_shapes():
    text = (
        "import torch\nrows = columns = 64\nassert rows == columns\nModel = torch.nn.ReLU\n"
        "def get_inputs(): return [torch.rand(rows, columns)]"
    )
    problem = ProblemFile(text, "square.py")
    assert shapes_at(problem, {})[torch.ops.aten.relu.default] == [(64, 64)]
    assert shapes_at(problem, {"rows": "32"}) == {}


def test_a_solution_may_count_on_the_true_number_of_rows(judged):
    forward = "return x.as_strided((512, x.shape[1]), x.stride()).sum(1)"
    assert judged(forward).verdict == "untested"
