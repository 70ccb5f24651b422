"""Each waiver on invented inputs passes an honest kernel, and still rejects its faulty twin."""

import pytest
import torch
from fused import KERNELS
from torch import randn

from kerneljudge import check
from kerneljudge.inputs.search import SLACK, Search
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.repeatable import run_repeatably

pytestmark = pytest.mark.usefixtures("few_repeats")
ONLY_VALUES = ("sizes", "contiguous", "nonempty")


def blocked_scan(x):
    """A NaN reaches the whole of its block, through a product with zeros."""
    return x @ torch.ones(x.shape[-1], x.shape[-1]).triu()


def quantised(x, peak):
    return (x / peak.clamp(min=1e-12) * 256).to(torch.float8_e4m3fn)


def sorted_by_key(x):
    return x.gather(-1, x.nan_to_num(-9e9, torch.inf, -torch.inf).argsort(-1))


# The reference, a kernel that needs the waiver, and a twin that goes beyond it.
WAIVERS = {
    "an error that is small beside the output": (
        torch.tanh,
        lambda x: torch.where(x.abs() < 1e-6, 2 * (2 * x.double()).sigmoid() - 1, x.tanh()).float(),
        lambda x: torch.where(x.abs() > 60, x.tanh() * 1.01, x.tanh()),
    ),
    "a NaN that spreads along its row": (
        lambda x: x.cumsum(-1),
        blocked_scan,
        lambda x: blocked_scan(x) + 0 * x.sum(),
    ),
    "a NaN that must show": (
        lambda x: x.sum(-1),
        lambda x: x.flip(-1).sum(-1),
        lambda x: x.nansum(-1),
    ),
    "a NaN through a float8 quantiser": (
        lambda x: quantised(x, x.abs().amax(-1, keepdim=True)),
        lambda x: quantised(x, x.nan_to_num(0, torch.inf, torch.inf).abs().amax(-1, keepdim=True)),
        lambda x: quantised(x, x.abs().amax(-1, keepdim=True) + 0 * x.where(x.isnan(), 0).sum()),
    ),
    "a NaN's place in an order": (
        lambda x: x.sort(-1).values,
        sorted_by_key,
        lambda x: sorted_by_key(x) + 0 * x.where(x.isnan(), 0).sum(),
    ),
}


@pytest.mark.parametrize("name", WAIVERS)
def test_a_waiver_still_rejects_its_faulty_twin(name):
    reference, honest, faulty = WAIVERS[name]
    x = randn(8, 32)
    check(honest, reference, x, assume=ONLY_VALUES, seed=1).require()
    report = check(faulty, reference, x, assume=ONLY_VALUES, seed=1)
    assert report.verdict == "wrong"
    assert {group.cause for group in report.failures} <= {"extreme values", "NaN or infinity"}


def test_attentions_gradients_are_held_to_a_budget_on_similar_rows():
    honest, faulty = (
        next(kernel for kernel in KERNELS if kernel.name == f"flash_backward_fp16{fault}")
        for fault in ("", "-tile_delta")
    )
    torch.manual_seed(3)
    search = Search(honest.reference, tuple(honest.get_inputs()), assume=ONLY_VALUES, seed=3)
    similar = next(case for case in search.invented() if case.about == "similar rows")

    def passes(kernel, case):
        expectation = search.expect(case, Tolerance(slack=SLACK))
        return expectation.check(run_repeatably(kernel, expectation.inputs)) is None

    assert passes(honest.candidate, similar)
    assert not passes(lambda *args: [t * 1.1 for t in honest.candidate(*args)], similar)
    assert not passes(faulty.candidate, search.given())
