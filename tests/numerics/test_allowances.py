"""What a right kernel may do otherwise than its reference, each beside a twin that must fail."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from kerneljudge.numerics.advice import advise
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.repeatable import run_repeatably


def judged(kernel, reference, inputs, precision="full"):
    expectation = expect_function(reference, tuple(inputs), {}, Tolerance(precision))
    return expectation, run_repeatably(kernel, expectation.inputs)


def passes(*args, **kwargs):
    expectation, outcome = judged(*args, **kwargs)
    return expectation.assess(outcome).mismatch is None


def advised(*args):
    return advise(*judged(*args)).ways[:1]


def padded_rows():
    x = torch.randn(6, 40).bfloat16()
    x[2], x[4, 1], x[4, 2] = 0, 0.1, 0.105
    return [x]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, c: x.abs().amax(-1).clamp(min=c).float() / 3,
        lambda x, c: x.masked_fill(x == 0, c).float(),
        lambda x, c: torch.where(x == 0, c, x).float(),
        lambda x, c: (x > c).float() * x.float(),
    ],
    ids=["clamp", "fill", "where", "comparison"],
)
def test_a_constant_may_be_kept_in_either_precision_but_not_be_another(function):
    reference, inputs = partial(function, c=0.1), padded_rows()
    assert passes(reference, reference, inputs)
    assert passes(lambda x: function(x.float(), 0.1), reference, inputs)
    assert not passes(lambda x: function(x.float(), 0.11), reference, inputs)


def test_a_half_precision_clamp_is_still_exact():
    def one_ulp_off(x):
        out = x.clamp(min=0.1)
        out.view(torch.int16)[0, 0] += 1
        return out

    assert not passes(one_ulp_off, lambda x: x.clamp(min=0.1), padded_rows())


def test_values_picked_by_a_close_comparison_keep_their_noise():
    def reference(x):
        return (x * 1.3 * x)[x > 0.1]

    assert passes(lambda x: (x.float() ** 2 * 1.3).to(x.dtype)[x > 0.1], reference, padded_rows())


def final_state(keys, values, gates, kept=torch.float32):
    state = torch.zeros(keys.shape[1], values.shape[1])
    for key, value, gate in zip(keys.float(), values.float(), gates.float(), strict=True):
        state = (gate.exp()[:, None] * state + key[:, None] * value).to(kept).float()
    return state


def state_as_product(keys, values, gates, operands=torch.float16):
    total = gates.float().cumsum(0)
    return (keys * (total[-1] - total).exp()).to(operands).float().T @ values.float()


def scan_inputs(steps, width=8):
    keys, values = torch.randn(2, steps, width).half()
    return keys, values, -0.05 * torch.rand(steps, width).half()


@pytest.mark.parametrize(("steps", "width"), [(24, 8), (2, 8), (2, 1)])
def test_a_float32_state_may_carry_the_roundings_of_its_terms(steps, width):
    assert passes(state_as_product, final_state, scan_inputs(steps, width))


@pytest.mark.parametrize(
    "faulty",
    [partial(final_state, kept=torch.float16), partial(state_as_product, operands=torch.bfloat16)],
    ids=["half state", "coarser terms"],
)
def test_it_may_not_be_held_in_half_precision_nor_have_coarser_terms(faulty):
    assert not passes(faulty, final_state, scan_inputs(24))


def test_a_float32_gradient_may_sum_rounded_terms_but_not_in_half_precision():
    def normed(x):
        return F.rms_norm(x.float(), x.shape[1:])

    def terms(x, grad):
        return normed(x).to(x.dtype) * grad

    def reference(x, grad):
        return (normed(x) * grad.float()).sum(0)

    inputs = torch.randn(2, 96, 32).bfloat16()
    assert passes(lambda *args: terms(*args).float().sum(0), reference, inputs)
    assert not passes(lambda *args: sum(terms(*args)).float(), reference, inputs)


def test_a_float32_output_that_no_sum_makes_gets_no_half_rounding():
    def reference(x, weight):
        return x.float() * weight.float() + 1

    inputs = torch.randn(8, 32).half(), torch.randn(32).half()
    assert not passes(lambda x, weight: (x * weight).float() + 1, reference, inputs)


def test_a_float32_gradient_may_come_from_a_saved_half_precision_sum():
    def weight_gradient(x, residual, weight, grad, saved=torch.float32):
        total = (x.float() + residual).to(saved).float()
        weight = weight.detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(F.layer_norm(total, [32], weight), weight, grad.float())

    x, residual, grad = torch.randn(3, 8, 32).half()
    inputs = x + 4, residual, torch.randn(32), grad
    assert passes(partial(weight_gradient, saved=torch.float16), weight_gradient, inputs)
    assert not passes(partial(weight_gradient, saved=torch.bfloat16), weight_gradient, inputs)


def gated_gradients(q, k, v, gates, grad):
    q, k, gates = (each.detach().requires_grad_() for each in (q, k, gates))
    with torch.enable_grad():
        state, outs = torch.zeros(k.shape[1], v.shape[1]), []
        for t in range(len(q)):
            state = gates[t].exp()[:, None] * state + k[t, :, None] * v[t]
            outs.append(q[t] @ state)
        return torch.autograd.grad(torch.stack(outs), (q, k, gates), grad)


@pytest.mark.parametrize(("steps", "decay"), [(1, 0), (2, 0), (12, 0), (6, 30)])
def test_a_gates_gradient_may_be_a_sum_that_cancels_but_not_of_rounded_terms(steps, decay):
    def by_cumsum(q, k, v, gates, grad, terms=torch.float32):
        to_q, to_k, _ = gated_gradients(q, k, v, gates, grad)
        differences = (q * to_q).to(terms) - k * to_k
        return to_q, to_k, differences.flip(0).cumsum(0).flip(0)

    q, k, v, grad = torch.randn(4, steps, 8)
    inputs = q, k, v, -decay - torch.rand(steps, 8), grad
    assert passes(by_cumsum, gated_gradients, inputs)
    assert not passes(partial(by_cumsum, terms=torch.float16), gated_gradients, inputs)


@pytest.mark.parametrize(
    ("reference", "stable", "far"),
    [
        (lambda x: (1 + x.exp()).log(), F.softplus, 800),
        (lambda x: x.exp() / (x.exp() + (x - 1).exp()), lambda x: (0 * x + 1).sigmoid(), 800),
        (lambda x: (1 - x.sigmoid()).log(), lambda x: F.logsigmoid(-x), 40),
    ],
)
def test_a_value_that_even_float64_loses_is_excused_and_no_other(reference, stable, far):
    inputs = [torch.cat([torch.rand(20), torch.full([20], far)])]
    expectation, outcome = judged(stable, reference, inputs)
    assert "no usable value in 20 of 40" in expectation.assess(outcome).excuses[0]
    assert not passes(lambda x: stable(x) * 1.001, reference, inputs)


@pytest.mark.parametrize(
    ("reference", "at"),
    [
        (lambda x: (1 - x).log(), 1),
        (torch.erfinv, 1),
        (torch.exp, 800),
        (lambda x: (x * 3).sqrt(), -1),
        (lambda x: x.exp() / 3, torch.nan),
    ],
)
def test_the_functions_own_infinity_or_nan_must_be_given(reference, at):
    inputs = [torch.tensor([0.5, at])]
    assert not passes(lambda x: reference(x).nan_to_num(9, 9, -9), reference, inputs)


def split(a, b, parts):
    out = torch.zeros(len(a), b.shape[1], dtype=torch.bfloat16)
    for left, right in zip(a.float().chunk(parts, 1), b.float().chunk(parts), strict=True):
        out += (left @ right).bfloat16()
    return out


def widened_product(a, b):
    return (a.float() @ b.float()).bfloat16()


def operands(dtype):
    return torch.randn(16, 512).to(dtype), torch.randn(512, 24).to(dtype)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize(
    "reference",
    [widened_product, lambda a, b: (a.float()[..., None] * b.float()).sum(1).bfloat16()],
)
def test_a_precision_does_not_widen_a_product_whose_operands_it_holds(reference, precision):
    inputs = operands(torch.float8_e4m3fn)
    assert passes(widened_product, reference, inputs, precision)
    assert not passes(partial(split, parts=2), reference, inputs, precision)


def test_it_widens_one_whose_operands_it_changes():
    def cut(a, b):
        return a.bfloat16().float() @ b.bfloat16().float()

    def reference(a, b):
        return a.float() @ b.float()

    assert passes(cut, reference, operands(torch.float16), "bf16")
    assert not passes(cut, reference, operands(torch.float16), "tf32")


@pytest.mark.parametrize(
    ("reference", "dtype"), [(widened_product, torch.float8_e4m3fn), (torch.mm, torch.bfloat16)]
)
def test_split_k_is_advised_and_admits_no_half_accumulator(reference, dtype):
    inputs = operands(dtype)
    assert advised(partial(split, parts=8), reference, inputs) == ({"precision": "split-k"},)
    assert not passes(partial(split, parts=128), reference, inputs, "split-k")


@pytest.mark.parametrize(
    ("reference", "textbook"),
    [
        (F.elu, lambda x: torch.where(x > 0, x, x.exp() - 1)),
        (F.softplus, lambda x: (1 + x.exp()).log()),
        (torch.tanh, lambda x: 2 * (2 * x).sigmoid() - 1),
    ],
)
def test_fast_math_is_advised_and_admits_no_half_precision(reference, textbook):
    inputs = [torch.cat([4 * torch.randn(500), torch.tensor([-1e-6, -14.0])])]
    assert advised(textbook, reference, inputs) == ({"precision": "fast-math"},)
    assert not passes(lambda x: reference(x).half().float(), reference, inputs, "fast-math")
