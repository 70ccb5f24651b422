"""The budget of a function: widened references, tensor cores, slack, excuses and advice."""

import re

import numpy as np
import pytest
import torch
from torch.nn import functional

from kerneljudge import InputError, assert_conforms
from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.functions import expect_function


def failure(*args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        assert_conforms(*args, **kwargs)
    return caught.value.report


def widened(function, wide=torch.float32):
    return lambda *args: function(*(arg.to(wide) for arg in args)).to(args[0].dtype)


def cut_to_tf32(x):
    return (x.contiguous().view(torch.int32) & -8192).view(torch.float32)


def attention(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def test_a_more_accurate_reference_admits_pytorchs_own_kernels():
    a, b = torch.randn(16, 64), torch.randn(64, 16)
    assert 0 < assert_conforms(torch.mm, widened(torch.mm, torch.float64), (a, b)).margin < 1
    qkv = [torch.randn(1, 1, 64, 64).bfloat16() for _ in range(3)]
    assert_conforms(functional.scaled_dot_product_attention, widened(attention), qkv)


def test_float64_outputs_ask_for_float64_work():
    a, b = torch.randn(16, 64), torch.randn(64, 16)
    failure(lambda a, b: (a @ b).double(), lambda a, b: a.double() @ b.double(), (a, b))


def stepwise_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias


def fused_norm(x, weight, bias):
    return functional.layer_norm(x, weight.shape, weight, bias)


@pytest.mark.parametrize("reference", [fused_norm, widened(fused_norm), widened(stepwise_norm)])
def test_widening_or_fusing_a_reference_still_admits_the_one_that_it_came_from(reference):
    args = [torch.randn(shape).bfloat16() for shape in ((32, 256), (256,), (256,))]
    assert_conforms(stepwise_norm, reference, args)
    failure(lambda *args: stepwise_norm(*args) * 1.03, reference, args)


def test_an_accumulator_stays_in_float32():
    def scan(x, decay, state=torch.float32):
        total = 0
        for row in x:
            total = (decay * total + row).to(state).float()
        return total

    args = torch.randn(60, 64).half(), torch.full((64,), 0.995).half()
    narrow = widened(lambda x, decay: scan(x, decay, torch.float16))(*args)
    assert expect_function(widened(scan), args, {}).check(Outcome(narrow, args))


def test_exact_operands_are_not_rounded_again():
    a, b = torch.randn(16, 256).bfloat16(), torch.randn(256, 16).bfloat16()
    failure(lambda a, b: (a @ b).float(), lambda a, b: a.float() @ b.float(), (a, b))


@pytest.mark.parametrize("product", [torch.mm, lambda a, b: (a[:, :, None] * b).sum(1)])
def test_truncated_operands_are_a_bias_that_a_mean_does_not_remove(product):
    def truncating(a, b):
        return (cut_to_tf32(a) @ cut_to_tf32(b)).relu().mean()

    args = torch.randn(96, 32), torch.randn(32, 96)
    report = failure(truncating, lambda a, b: product(a, b).relu().mean(), args)
    assert 'It would pass with precision="tf32"' in str(report)
    assert_conforms(truncating, lambda a, b: product(a, b).relu().mean(), args, precision="tf32")


def test_tensor_cores_truncate_their_partial_sums():
    def tensor_cores(a, b):
        total = torch.zeros(len(a), b.shape[1], dtype=torch.float64)
        for k in range(0, len(b), 8):
            total += a[:, k : k + 8].double() @ b[k : k + 8].double()
            total = (total.view(torch.int64) & -(1 << 29)).view(torch.float64)
        return total.float().mean(0)

    args = torch.rand(64, 4096).half(), torch.rand(4096, 8).half()
    assert_conforms(tensor_cores, lambda a, b: (a.float() @ b.float()).mean(0), args)


def test_the_reference_runs_at_full_precision_whatever_the_caller_has_set():
    seen = []

    def reference(x):
        backends = torch.backends
        half_sums = backends.cuda.matmul.allow_fp16_reduced_precision_reduction
        seen.append((backends.cudnn.conv.fp32_precision, half_sums))
        return x + 1

    before = torch.backends.cudnn.conv.fp32_precision
    torch.backends.cudnn.conv.fp32_precision = "tf32"
    try:
        assert_conforms(lambda x: x + 1, reference, torch.ones(3))
        assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    finally:
        torch.backends.cudnn.conv.fp32_precision = before
    assert seen == [("ieee", False)]


def recurrent(x, gate):
    states = [x[0]]
    for row, log_decay in zip(x[1:], gate[1:], strict=True):
        states.append(log_decay.exp() * states[-1] + row)
    return torch.stack(states)


def chunked(x, gate):
    totals = gate.cumsum(0)
    weights = (totals[:, None] - totals).permute(2, 0, 1).clamp(max=0).exp().tril()
    return torch.einsum("cts,sc->tc", weights, x)


def test_a_noisier_algorithm_needs_slack_and_is_told_how_much():
    args = torch.randn(24, 16), 6 * functional.logsigmoid(torch.randn(24, 16))
    report = failure(chunked, recurrent, args)
    slack = int(re.search(r"It would pass with slack=(\d+)\.", str(report))[1])
    assert 1 < report.margin <= slack < 2 * report.margin
    passed = assert_conforms(chunked, recurrent, args, slack=slack)
    assert passed.labels == ("needed slack",)
    assert passed.slack_needed == pytest.approx(report.margin, rel=0.1)
    assert f"needed a slack of {passed.slack_needed:.1f}" in str(passed)


def test_slack_that_was_not_needed_leaves_no_label():
    x = torch.randn(8, 64)
    plain, slack = (assert_conforms(torch.exp, torch.exp, x, slack=s) for s in (1, 8))
    assert (slack.labels, slack.slack_needed) == ((), 1)
    assert slack.margin == pytest.approx(plain.margin / 8)


def test_slack_widens_neither_half_precision_nor_an_operator():
    x = torch.randn(8, 64)
    failure(lambda x: x.exp() * 1.02, torch.exp, x.bfloat16(), slack=64)
    assert_conforms(lambda x: x.exp() * (1 + 2e-6), torch.exp, x, slack=64)
    failure(lambda x: x.exp() * (1 + 2e-6), torch.ops.aten.exp.default, x, slack=64)


@pytest.mark.parametrize("slack", [0, 0.5, float("nan"), float("inf"), "4"])
def test_a_slack_that_means_nothing_is_refused(slack):
    with pytest.raises(InputError, match="slack"):
        assert_conforms(torch.exp, torch.exp, torch.ones(2), slack=slack)


def test_an_extreme_input_looks_for_breakage_and_not_for_the_last_bits():
    x = torch.randn(8, 64)
    expectation = expect_function(lambda x: x.softmax(-1), (x,), {}, Tolerance(extreme=True))
    close, off = (Outcome(x.softmax(-1) * (1 + error), (x,)) for error in (2**-13, 2**-7))
    assert expectation.assess(close).labels == ()
    assert expectation.check(close) is None
    assert expectation.check(off) is not None


def test_a_failure_says_when_nothing_would_pass():
    report = failure(lambda x: x.exp() * 1.1, torch.exp, torch.randn(64))
    assert (report.verdict, len(report.failures)) == ("wrong", 1)
    assert report.margin > 1000
    assert "No declaration of precision or slack would pass it" in str(report)


def test_a_failure_says_when_it_takes_two_declarations():
    def both(a, b):
        return cut_to_tf32(a) @ cut_to_tf32(b), a.exp() * (1 + 4e-6)

    report = failure(both, lambda a, b: (a @ b, a.exp()), (torch.randn(16, 8), torch.randn(8, 16)))
    assert 'It would pass with precision="tf32" and slack=' in str(report)


def test_a_failure_points_at_a_reference_that_is_the_cause():
    x = torch.tensor([1.0, 0.0])
    report = failure(lambda x: x.xlogy(x), lambda x: x * x.log(), x)
    assert "The reference may be the cause: it gives nan" in str(report)


def test_allclose_is_tried_on_written_arguments_too():
    def written_with(error):
        def kernel(out, x):
            out.copy_(x + error)

        return kernel

    args = torch.zeros(4), torch.randn(4)
    reports = [str(failure(written_with(error), written_with(0), args)) for error in (1, 1e-3)]
    assert ["would have missed" in report for report in reports] == [False, True]


def test_a_reference_is_not_blamed_for_passing_on_a_nan():
    x = torch.tensor([[1.0, 2], [torch.nan, 1]])
    report = failure(lambda x: x.nan_to_num().amax(-1), lambda x: x.amax(-1), x)
    assert "due nan" in str(report) and "may be the cause" not in str(report)


def norm_gradients(x, weight, bias, upstream):
    inputs = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
    return torch.autograd.grad(fused_norm(*inputs), inputs, upstream)


def test_an_excuse_for_one_output_widens_no_other():
    args = [torch.randn(shape).bfloat16() for shape in ((256, 100), (100,), (100,), (256, 100))]
    expectation = expect_function(norm_gradients, tuple(args), {})
    report = assert_conforms(norm_gradients, norm_gradients, args)
    assert "excused" in report.labels
    assert "Excused output 2: the reference itself uses" in str(report)
    assert "output 0" not in str(report)
    for position in range(3):
        gradients = list(norm_gradients(*args))
        gradients[position] *= 1.5
        found = expectation.assess(Outcome(gradients, tuple(args)))
        assert found.mismatch.output == f"output {position}"


def test_where_the_reference_overflows_only_those_elements_are_excused():
    def norm(x):
        return (x * x).sum(-1).sqrt()

    x = torch.randn(8, 16).half()
    x[0] *= 1000
    assert assert_conforms(widened(norm), norm, x).labels == ()
    assert "no usable value in 1 of 8 elements" in str(assert_conforms(norm, norm, x))
    failure(lambda x: norm(x) * 1.1, norm, x)


def test_numpy_is_followed_and_never_asked_for_equal_bits():
    x = np.random.default_rng(0).standard_normal((16, 64), dtype=np.float32)
    third = np.float32(1 / 3)
    assert assert_conforms(lambda x: x * third, lambda x: x / np.float32(3), x).labels == ()
    report = failure(lambda x: x * np.float32(0.3333), lambda x: x / np.float32(3), x)
    assert "(array([16, 64], f32))" in str(report)
    assert len(str(report)) < 500


def test_a_reference_that_leaves_pytorch_halfway_gets_an_estimate():
    def reference(x):
        return torch.from_numpy(np.tanh((x + 1).numpy())).sum(-1)

    x = torch.randn(16, 64)
    report = assert_conforms(lambda x: (x + 1).tanh().flip(1).sum(-1), reference, x)
    assert report.labels == ("estimated budget",)
    failure(lambda x: (x + 1).half().tanh().float().sum(-1), reference, x)


def test_a_reference_that_no_shadow_can_run_gets_an_estimate():
    def reference(x):
        return torch.sparse.mm(x.relu().to_sparse(), x.T)

    x = torch.randn(16, 64)
    assert assert_conforms(lambda x: x.relu() @ x.T, reference, x).labels == ("estimated budget",)
    failure(lambda x: x @ x.T, reference, x)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        assert_conforms(reference, lambda x: x @ x, x)


@pytest.mark.slow
def test_a_jax_reference_is_run_in_float64():
    jax = pytest.importorskip("jax")
    x = jax.numpy.asarray(torch.randn(8, 64).numpy())

    def candidate(x, scale=1.0):
        return jax.numpy.exp(x - jax.nn.logsumexp(x, -1, keepdims=True)) * scale

    assert "around its run in float64" in str(assert_conforms(candidate, jax.nn.softmax, x))
    failure(lambda x: candidate(x, 1.0001), jax.nn.softmax, x)
