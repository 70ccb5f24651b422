"""The verdict on single calls whose right answer is known."""

import math
import subprocess
import sys

import pytest
import torch

from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.formats import Tolerance, ulp
from kerneljudge.numerics.operators import expect_call

aten = torch.ops.aten


def fault(kernel, op, *args, tolerance=None, **kwargs):
    call = Call(op, args, kwargs)
    return expect_call(call, tolerance or Tolerance()).check(call.outcome(kernel))


def to_tf32(x):
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def sequential_mm(a, b):
    total = torch.zeros(len(a), b.shape[1])
    for k in range(len(b)):
        total += a[:, k, None] * b[k]
    return total


def tf32_mm(a, b):
    return to_tf32(a) @ to_tf32(b)


def nudged(values, steps):
    for _ in range(steps):
        values = values.nextafter(torch.tensor(math.inf, dtype=values.dtype))
    return values


@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_a_deep_product_admits_any_order_and_no_lower_precision(draw):
    a, b = draw(32, 4096), draw(4096, 32)
    assert fault(sequential_mm, aten.mm.default, a, b) is None
    assert fault(tf32_mm, aten.mm.default, a, b) is not None
    assert fault(lambda a, b: a[:, :-1] @ b[:-1], aten.mm.default, a, b) is not None


def test_a_declared_precision_admits_itself_and_nothing_lower():
    a, b = torch.randn(32, 512), torch.randn(512, 32)

    def bf16_mm(a, b):
        return a.bfloat16().float() @ b.bfloat16().float()

    assert fault(tf32_mm, aten.mm.default, a, b, tolerance=Tolerance("tf32")) is None
    assert fault(bf16_mm, aten.mm.default, a, b, tolerance=Tolerance("tf32")) is not None
    assert fault(bf16_mm, aten.mm.default, a, b, tolerance=Tolerance("bf16")) is None


@pytest.mark.parametrize("values", [torch.full((20_000,), 0.1), torch.linspace(-1, 1, 20_000)])
def test_constant_and_sorted_terms_may_round_coherently(values):
    def sequential(x):
        return torch.tensor(x.numpy().cumsum(dtype="float32")[-1])

    assert fault(sequential, aten.sum.default, values) is None
    assert fault(lambda x: x[:-60].sum(), aten.sum.default, values) is not None


def test_a_half_precision_accumulator_fails():
    x = torch.rand(64, 300, dtype=torch.float16)

    def in_half(x, dim):
        return torch.from_numpy(x.numpy().cumsum(1, dtype="float16")[:, -1].copy())

    assert fault(in_half, aten.sum.dim_IntList, x, [1]) is not None
    assert fault(lambda x, d: x.float().sum(d).half(), aten.sum.dim_IntList, x, [1]) is None


def test_one_rounding_is_a_hard_limit():
    a, b = torch.randn(1000), torch.randn(1000)
    assert fault(lambda a, b: (a.double() * b).float(), aten.mul.Tensor, a, b) is None
    found = fault(lambda a, b: nudged(a * b, 1), aten.mul.Tensor, a, b)
    assert found.allowed_ulps == pytest.approx(0.5, abs=1e-3)
    assert 1 < found.error_ulps <= 1.5
    assert found.allclose_accepts


@pytest.mark.parametrize("op", [aten.add.Tensor, aten.sigmoid.default, aten.exp.default])
def test_truncating_to_bfloat16_fails(op):
    args = [torch.randn(2000).bfloat16() for _ in range(2 if op is aten.add.Tensor else 1)]

    def truncating(*args):
        exact = op(*(x.float() for x in args))
        return (exact.view(torch.int32) & ~0xFFFF).view(torch.float32).bfloat16()

    assert fault(truncating, op, *args) is not None


def test_exp_admits_the_route_through_exp2():
    x = torch.linspace(-80, 80, 5000)
    assert fault(lambda x: torch.exp2(x * math.log2(math.e)), aten.exp.default, x) is None
    assert fault(lambda x: nudged(x.exp(), 6), aten.exp.default, x) is not None


def test_a_limit_of_the_user_replaces_the_rule():
    x = torch.rand(100)

    def kernel(x):
        return nudged(x.exp(), 6)

    assert fault(kernel, aten.exp.default, x, tolerance=Tolerance(ulp_limit=8)) is None
    assert fault(kernel, aten.exp.default, x, tolerance=Tolerance(ulp_limit=4)) is not None


def test_a_kernel_more_accurate_than_float64_pytorch_passes():
    x = torch.linspace(-12, -4, 500)

    def exact(x):
        return (x.double() * torch.erfc(-x.double() / math.sqrt(2)) / 2).float()

    assert fault(exact, aten.gelu.default, x) is None


def test_special_values_match_by_position_and_sign():
    x = torch.tensor([math.nan, math.inf, -math.inf, 0.0, 1.0])
    assert fault(lambda x, s: (x * s).nan_to_num(0, math.inf, -math.inf), aten.mul.Scalar, x, 2)
    assert fault(lambda x, s: (x * s).abs(), aten.mul.Scalar, x, 2)
    assert fault(lambda x, s: (x * s).where(x != 0, -0.0), aten.mul.Scalar, x, 2) is None


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: x.relu().double(), "dtype"),
        (lambda x: x.relu().flatten(), "shape"),
        (lambda x: x.relu_(), "changed"),
        (lambda x: None, "None"),
        (lambda x: (x.relu(), x), "returned 2"),
    ],
)
def test_form_and_mutation_follow_the_schema(kernel, words):
    assert words in str(fault(kernel, aten.relu.default, torch.randn(3, 4)))


def test_views_must_share_memory_and_copies_must_not():
    x = torch.randn(3, 4)
    assert "copy" in str(fault(lambda x: x.t().clone(), aten.t.default, x))
    assert "shares memory" in str(fault(lambda x: x, aten.clone.default, x))
    assert fault(lambda x: x, aten.relu_.default, x) is not None


def test_any_signs_of_singular_vectors_are_right():
    def flipped(a):
        u, s, vh = torch.linalg.svd(a, full_matrices=False)
        return -u, s, -vh

    def half_flipped(a):
        u, s, vh = flipped(a)
        return -u, s, vh

    a = torch.randn(9, 5)
    assert fault(flipped, aten._linalg_svd.default, a) is None
    assert "U·S·Vh" in str(fault(half_flipped, aten._linalg_svd.default, a))


def test_either_index_of_a_tie_is_right():
    x = torch.tensor([1.0, 5.0, 5.0, 0.0])
    expectation = expect_call(Call(aten.topk.default, (x, 1)))

    def with_index(index):
        return expectation.check(Outcome((torch.tensor([5.0]), torch.tensor([index])), (x, 1)))

    assert with_index(1) is None
    assert with_index(2) is None
    assert with_index(0) is not None


def test_integers_are_never_rounded():
    x = torch.tensor([2**53 + 1, 3])
    assert fault(lambda a, b: (a.double() + b).long(), aten.add.Tensor, x, x) is not None


def test_float64_and_complex_kernels_are_held_to_their_own_precision():
    for dtype, lower in ((torch.float64, torch.float32), (torch.complex128, torch.complex64)):
        a, b = torch.randn(8, 200, dtype=dtype), torch.randn(200, 8, dtype=dtype)
        assert fault(lambda a, b: (a[:, :, None] * b).sum(1), aten.mm.default, a, b) is None
        assert fault(lambda a, b, t=lower: (a.to(t) @ b.to(t)).to(a.dtype), aten.mm.default, a, b)


def test_a_cast_to_float8_rounds_to_nearest():
    x, kind = torch.randn(500), torch.float8_e4m3fn
    assert fault(lambda x, dtype: x.to(dtype), aten._to_copy.default, x, dtype=kind) is None
    assert fault(lambda x, dtype: (x * 0.97).to(dtype), aten._to_copy.default, x, dtype=kind)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_ulp_is_the_gap_to_the_next_number(dtype):
    x = (torch.randn(200) * 10.0 ** torch.randint(-7, 4, (200,))).abs().to(dtype)
    assert torch.equal(ulp(x.double(), dtype), nudged(x, 1).double() - x.double())


def test_a_polynomial_of_what_is_not_finite_is_its_leading_term():
    x, inf = torch.tensor([math.nan, math.inf, -math.inf]), math.inf
    for op, due in (
        (aten.special_chebyshev_polynomial_u.n_scalar, [math.nan, inf, -inf]),
        (aten.special_laguerre_polynomial_l.n_scalar, [math.nan, -inf, inf]),
    ):
        assert fault(lambda *_, due=due: torch.tensor(due), op, x, 5) is None
        assert fault(lambda *_, due=due: torch.tensor([0, *due[1:]]), op, x, 5)


def test_a_density_carries_the_rounding_of_its_edges():
    def narrowed(*args, **kwargs):
        density, edges = aten.histogram.bin_ct(*args, **kwargs)
        return density.half().float() * (1 + 2**-11), edges

    for x in torch.linspace(-9, 9, 40):
        assert fault(aten.histogram.bin_ct, aten.histogram.bin_ct, x, 3, density=True) is None
        assert fault(narrowed, aten.histogram.bin_ct, x, 3, density=True)


def test_a_case_on_which_pytorch_writes_out_of_place_is_beyond_the_specification():
    def strays(x):
        x.as_strided([1], [1], 1).zero_()
        return x.relu_()

    call = Call(aten.relu_.default, (torch.ones(8)[::2],))
    found = expect_call(call, reference=call.outcome(strays)).assess(call.outcome(strays))
    assert (found.mismatch, len(found.excuses)) == (None, 1)
    assert expect_call(call).assess(call.outcome(strays)).mismatch


def test_an_operator_is_excused_only_up_to_pytorchs_own_error():
    def in_half(x, dim):
        return torch.from_numpy(x.numpy().cumsum(1, dtype="float16"))

    call = Call(aten.cumsum.default, (torch.rand(8, 2000).half(), 1))
    expectation = expect_call(call, reference=call.outcome(in_half))
    assert expectation.check(call.outcome(in_half))
    assert expectation.assess(call.outcome(in_half)).excuses
    assert expectation.assess(call.outcome()).excuses == ()
    for wrong in (lambda x, dim: x.cumsum(dim) * 1.1, lambda x, dim: x * 0):
        assert expectation.assess(call.outcome(wrong)).mismatch


def test_a_property_that_pytorch_misses_excuses_no_greater_miss():
    def scaled(factor):
        def kernel(a):
            q, r = torch.linalg.qr(a)
            return q, r * factor

        return kernel

    call = Call(aten.linalg_qr.default, (torch.randn(6, 6),))
    expectation = expect_call(call, reference=call.outcome(scaled(1.001)))
    assert expectation.assess(call.outcome(scaled(1.0015))).excuses
    assert expectation.assess(call.outcome(scaled(1.1))).mismatch


@pytest.mark.parametrize("density", [False, True])
def test_a_histograms_edges_carry_neither_its_sums_noise_nor_its_densitys(density):
    op, x = aten.histogram.bin_ct, torch.rand(5000) + 100

    def moved(*args, **kwargs):
        counts, edges = op(*args, **kwargs)
        return counts, nudged(edges, 32)

    assert fault(op, op, x, 50, density=density) is None
    assert fault(moved, op, x, 50, density=density).output == "bin_edges"


def test_acosh_admits_cudas_four_ulps_from_the_rounded_result():
    x = torch.rand(500) * 9 + 1.5
    assert fault(lambda x: nudged(x.double().acosh().float(), 4), aten.acosh.default, x) is None
    assert fault(lambda x: nudged(x.double().acosh().float(), 5), aten.acosh.default, x)


@pytest.mark.parametrize("density", [False, True])
def test_a_histograms_weights_may_cancel(density):
    op, edges = aten.histogram.bins_tensor, torch.linspace(0, 1, 2 + density)
    for _ in range(20):
        x, weight = torch.rand(200), torch.randn(200)
        weight -= weight.mean() - 1e-5
        assert fault(op, op, x, edges, weight=weight, density=density) is None


def test_an_empty_result_needs_no_truth():
    """oneDNN gives one for this call on some processors, and float64 refuses it everywhere."""
    inputs = torch.ones(2, 2, 1, 1), torch.ones(2, 3, 3, 3), None
    call = Call(aten.convolution.default, (*inputs, [2, 2], [2, 2], [1, 1], True, [1, 1], 1))
    empty, filled = (Outcome(torch.ones(2, 3, n, n), call.args) for n in (0, 1))
    expectation = expect_call(call, reference=empty)
    assert expectation.check(empty) is None
    assert "shape" in expectation.check(filled).message


@pytest.mark.slow
def test_a_decomposed_rule_does_not_import_dynamo():
    script = (
        "import sys, torch, kerneljudge\n"
        "gelu = torch.nn.functional.gelu\n"
        "kerneljudge.assert_conforms(gelu, gelu, (torch.randn(999),))\n"
        "assert 'torch._dynamo' not in sys.modules\n"
        "from kerneljudge.torchapi import decomposition\n"
        "assert decomposition(torch.ops.aten.silu.default)(torch.zeros(())) == 0\n"
        "assert 'torch._dynamo' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
