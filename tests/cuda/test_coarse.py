"""Problems whose truth neither fits nor can be sliced. The CPU stands in for the GPU."""

from dataclasses import replace

import pytest
import torch

from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.kernelbench import memory
from kerneljudge.formats.kernelbench.plan import problem_task
from kerneljudge.formats.kernelbench.problem import KernelBenchProblem

from .kernels import MODEL


def in_blocks(terms):
    """As a kernel adds: a tree in each block, and then one block after another."""
    return torch.from_numpy(terms.view(-1, 32).sum(1).numpy().cumsum()[-1:]).squeeze()


def normalised(x):
    mean = x.mean((0, 2), keepdim=True)
    return (x - mean) * (x.square().mean((0, 2), keepdim=True) - mean**2 + 1e-5).rsqrt()


# The reference, its input's shape, an honest solution, and one that misses the last row.
PROBLEMS = {
    "loss": (
        "((x - 0.25) ** 2).mean()",
        (64, 512),
        lambda x: in_blocks((x - 0.25) ** 2) / x.numel(),
        lambda x: ((x[:-1] - 0.25) ** 2).sum() / x.numel(),
    ),
    "norm": (
        "x / x.norm()",
        (64, 512),
        lambda x: x * in_blocks(x * x).rsqrt(),
        lambda x: x / x[:-1].norm(),
    ),
    "batch norm": (
        "torch.nn.functional.batch_norm(x, None, None, training=True)",
        (64, 4, 128),
        normalised,
        lambda x: torch.cat([normalised(x[:-1]), normalised(x)[-1:]]),
    ),
}


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def problem(body, shape, **given):
        file = tmp_path / "problem.py"
        model = MODEL.format(name="Model", body=body)
        file.write_text(f"{model}def get_inputs(): return [torch.rand{shape}]")
        settings = Settings(seed=3, **given).resolved()
        task = problem_task(file, None, settings)
        monkeypatch.setattr(memory, "slices_needed", lambda *_: 16)
        monkeypatch.setattr(memory, "float64_fits", lambda *_: True)
        return KernelBenchProblem(task, settings)

    return problem


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_coarse_budget_tells_right_from_wrong(opened, name):
    body, shape, honest, faulty = PROBLEMS[name]
    problem = opened(body, shape)
    for case in problem.cases():
        expected, (x,) = problem.expect(case), case.args
        right = expected.assess(replace(expected.reference, result=honest(x)))
        assert right.mismatch is None and right.labels == ("estimated budget",), case.id
        result = 2 * honest(x) if case.extreme else faulty(x)
        wrong = expected.assess(replace(expected.reference, result=result)).mismatch
        assert wrong and len(wrong.element) == result.dim(), case.id


def test_an_ill_conditioned_problem_is_refused_and_blames_no_kernel(opened):
    problem = opened("(x + 1e5).mean() - 1e5", (64, 512))
    expected = problem.expect(next(problem.cases()))
    with pytest.raises(InputError, match="ill-conditioned"):
        expected.assess(replace(expected.reference, result=torch.tensor(0.6)))


def test_a_half_type_is_refused(opened):
    problem = opened(*PROBLEMS["loss"][:2], dtype=("float16",))
    with pytest.raises(InputError, match="not independent"):
        problem.expect(next(problem.cases()))
