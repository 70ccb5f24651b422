"""Faults of tiled kernels that plain draws hide, in each problem set."""

import json

import pytest
import torch

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.repeatable import run_repeatably

TILE = 32
ROWS = "torch.rand(4, 200)"


def softmax_by_first_tile(x):
    weights = (x - x[..., :TILE].amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def softmax(x):
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def top_8(x, kept=8):
    """Among the largest few of each tile."""
    tiles = [tile.topk(min(kept, tile.shape[-1])).values for tile in x.split(TILE, -1)]
    return torch.cat(tiles, -1).topk(8).values


def total(x, last_tile=lambda length: (length - 1) % TILE + 1):
    start = (len(x) - 1) // TILE * TILE
    return x[:start].sum(0) + x[start : start + last_tile(len(x))].sum(0)


def total_by_remainder(x):
    return total(x, last_tile=lambda length: length % TILE)


def attend(normalise):
    return lambda q, k: normalise(q @ k.T / 4) @ k


def over_segments(add):
    return lambda x, bias, starts: bias + torch.stack([*map(add, x.split(starts.diff().tolist()))])


def kernelbench(folder, body, inputs, names="x"):
    (folder / "problem.py").write_text(
        f"import torch\nclass Model(torch.nn.Module):\n    def forward(self, {names}):\n"
        f"        return {body}\ndef get_inputs():\n    return [{inputs}]\n"
    )
    return folder / "problem.py"


def gpumode(folder, body, inputs, names="x"):
    (folder / "task.yml").write_text(
        "files: [{name: reference.py, source: reference.py}]\ntests: [{seed: 1}]\n"
    )
    (folder / "reference.py").write_text(
        f"import torch\ndef generate_input(seed):\n    return {inputs},\n"
        f"def ref_kernel(data):\n    {names}, = data\n    return {body}\n"
    )
    return folder


def definition(folder, body, inputs, output, axes, **more):
    """Axes in capitals are constant. The workload has the given sizes of the others."""

    def operand(shape):
        return {"shape": shape.split(), "dtype": "int32" if shape == "len_starts" else "float32"}

    content = {
        "name": "tiled",
        "axes": {
            name: {"type": "const", "value": size} if name.isupper() else {"type": "var"}
            for name, size in axes.items()
        },
        "inputs": {name: operand(shape) for name, shape in inputs.items()},
        "outputs": {"y": operand(output)},
        "reference": f"import torch\ndef run({', '.join(inputs)}):\n    return {body}\n",
    }
    (folder / "definition.json").write_text(json.dumps(content | more))
    (folder / "workload.jsonl").write_text(json.dumps({"uuid": "u", "axes": axes, "inputs": {}}))
    return folder


@pytest.fixture
def tells_apart(problem_of):
    """Whether some case fails the faulty kernel, while the honest one passes each up to there."""

    def judged(path, honest, faulty):
        problem = problem_of("aten", path)

        def fails(kernel, case, expectation):
            called = (lambda data: kernel(*data)) if problem.task.format == "gpumode" else kernel
            outcome = run_repeatably(called, Outcome(None, case.args))
            return expectation.assess(outcome).mismatch

        for case in problem.cases():
            if not case.options and (expectation := problem.expect(case)):
                assert not fails(honest, case, expectation), case
                if fails(faulty, case, expectation):
                    return True
        return False

    return judged


@pytest.mark.parametrize("write", [kernelbench, gpumode])
def test_one_late_logit_dominates(tmp_path, tells_apart, write):
    path = write(tmp_path, "(x / 4).softmax(-1)", ROWS.replace("4,", "2,"))
    assert tells_apart(path, lambda x: softmax(x / 4), lambda x: softmax_by_first_tile(x / 4))


def test_one_late_key_dominates(tmp_path, tells_apart):
    inputs, axes = {"q": "H D", "k": "keys D"}, {"H": 2, "D": 16, "keys": 7}
    path = definition(tmp_path, "(q @ k.T / 4).softmax(-1) @ k", inputs, "H D", axes)
    assert tells_apart(path, attend(softmax), attend(softmax_by_first_tile))


@pytest.mark.parametrize("write", [kernelbench, gpumode])
def test_large_values_cluster(tmp_path, tells_apart, write):
    path = write(tmp_path, "x.topk(8).values", "torch.rand(2, 4096)")
    assert tells_apart(path, top_8, lambda x: top_8(x, kept=4))


def test_large_values_cluster_in_a_definition(tmp_path, tells_apart):
    axes = {"rows": 2, "N": 4096, "K": 8}
    path = definition(tmp_path, "x.topk(8).values", {"x": "rows N"}, "rows K", axes)
    assert tells_apart(path, top_8, lambda x: top_8(x, kept=4))


def test_an_axis_meets_a_whole_tile(tmp_path, tells_apart):
    path = definition(tmp_path, "x.sum(0)", {"x": "rows D"}, "D", {"rows": 7, "D": 4})
    assert tells_apart(path, total, total_by_remainder)


def test_a_segment_meets_a_whole_tile(tmp_path, tells_apart):
    path = definition(
        tmp_path,
        "bias + torch.stack([part.sum(0) for part in x.split(starts.diff().tolist())])",
        {"x": "rows D", "bias": "batch D", "starts": "len_starts"},
        "batch D",
        {"rows": 11, "D": 4, "len_starts": 3, "batch": 2},
        constraints=["len_starts == batch + 1", "rows == starts[-1].item()"],
    )
    assert tells_apart(path, over_segments(total), over_segments(total_by_remainder))


@pytest.mark.parametrize("write", [kernelbench, gpumode])
def test_a_given_length_meets_a_whole_tile(tmp_path, tells_apart, write):
    body = "(x * (torch.arange(200) < lengths[:, None])).sum(1)"
    path = write(tmp_path, body, f"{ROWS}, torch.tensor([7, 90, 133, 200])", "x, lengths")

    def over_rows(add):
        return lambda x, lengths: torch.stack([add(r[:n]) for r, n in zip(x, lengths, strict=True)])

    assert tells_apart(path, over_rows(total), over_rows(total_by_remainder))
