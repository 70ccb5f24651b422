import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from kerneljudge import assert_conforms
from kerneljudge.numerics.formats import Tolerance
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.repeatable import run_repeatably


def tf32(x):
    return ((x.contiguous().view(torch.int32) + 4096) & -8192).view(x.dtype)


def looped(a, b):
    return sum(a[:, k, None] * b[k] for k in range(len(b)))


def layer_norm(x, eps=1e-5, correction=0):
    variance = x.var(-1, correction=correction, keepdim=True)
    return (x - x.mean(-1, keepdim=True)) / (variance + eps).sqrt()


def attention(q, k):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ k


def gradient(function):
    def run(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x).square().sum(), x)

    return run


def reference_norm(x):
    return functional.layer_norm(x, x.shape[-1:])


def reference_attention(q, k):
    return functional.scaled_dot_product_attention(q, k, k)


def is_within_budget(candidate, reference, args, **declared):
    """For results that are all rounding noise, on which there is no verdict."""
    expectation = expect_function(reference, args, {}, Tolerance(**declared))
    return expectation.check(run_repeatably(candidate, expectation.inputs)) is None


PRODUCT, ROWS, HEADS = [(24, 1024), (1024, 40)], [(16, 512)], [(2, 3, 33, 16)] * 2
HONEST = {
    "sequential sum": (looped, torch.matmul, PRODUCT),
    "more accurate": (lambda a, b: (a.double() @ b.double()).float(), torch.matmul, PRODUCT),
    "layer norm": (layer_norm, reference_norm, ROWS),
    "attention": (attention, reference_attention, HEADS),
    "exp2": (lambda x: (x * 1.4426950408889634).exp2(), torch.exp, ROWS),
    "sigmoid": (lambda x: x / (1 + (-x).exp()), functional.silu, ROWS),
    "softplus": (lambda x: x.relu() + (-x.abs()).exp().log1p(), functional.softplus, ROWS),
    "gradient": (gradient(lambda x: x * x.sigmoid()), gradient(functional.silu), ROWS),
    "float": (lambda x: x.flip(1).sum(0).sum().item(), lambda x: x.sum().item(), ROWS),
    "derived float": (lambda x: x.mean().item(), lambda x: x.sum().item() / x.numel(), ROWS),
    "float used again": (lambda x: x - x.flip(1).mean(), lambda x: x - x.mean().item(), ROWS),
    "keys in any order": (lambda x: {"b": -x, "a": x}, lambda x: {"a": x, "b": -x}, ROWS),
    "numpy": (lambda x: x.numpy() * 2, lambda x: x + x, ROWS),
    "same draws": (functional.dropout, functional.dropout, ROWS),
}
FAULTY = {
    "tf32": (lambda a, b: tf32(a) @ tf32(b), torch.matmul, PRODUCT),
    "last term": (lambda a, b: a[:, :-1] @ b[:-1], torch.matmul, PRODUCT),
    "epsilon": (lambda x: layer_norm(x / 8, eps=1e-6), lambda x: reference_norm(x / 8), ROWS),
    "unbiased": (lambda x: layer_norm(x, correction=1), reference_norm, ROWS),
    "tanh-GELU": (lambda x: functional.gelu(x, approximate="tanh"), functional.gelu, ROWS),
    "half inside": (lambda q, k: attention(q.half().float(), k), reference_attention, HEADS),
    "dtype": (lambda x: x.double().exp(), torch.exp, ROWS),
    "mutation": (torch.relu_, torch.relu, ROWS),
    "no mutation": (torch.relu, torch.relu_, ROWS),
    "float": (lambda x: x.abs().sum().item() * 1.001, lambda x: x.abs().sum().item(), ROWS),
    "swapped": (lambda x: {"b": x, "a": -x}, lambda x: {"a": x, "b": -x}, ROWS),
    "one NaN": (lambda x: x.exp().where(x != x.max(), torch.nan), torch.exp, ROWS),
}


@pytest.mark.parametrize("name", HONEST)
@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
def test_honest_functions_conform(name, draw):
    candidate, reference, shapes = HONEST[name]
    assert (
        assert_conforms(candidate, reference, [draw(shape) for shape in shapes]).verdict == "pass"
    )


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_functions_do_not(name):
    candidate, reference, shapes = FAULTY[name]
    inputs = [torch.randn(shape) for shape in shapes]
    kept = [x.clone() for x in inputs]
    with pytest.raises(AssertionError, match="Does not conform"):
        assert_conforms(candidate, reference, inputs)
    assert all(map(torch.equal, inputs, kept))


def test_a_declared_precision_is_allowed():
    candidate, reference, shapes = FAULTY["tf32"]
    inputs = [torch.randn(shape) for shape in shapes]
    assert assert_conforms(candidate, reference, inputs, precision="tf32").labels == ("tf32",)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_accumulator_fails(dtype):
    a, b = (torch.rand(shape).to(dtype) for shape in PRODUCT)
    assert_conforms(lambda a, b: looped(a.float(), b.float()).to(dtype), torch.matmul, (a, b))
    with pytest.raises(AssertionError):
        assert_conforms(looped, torch.matmul, (a, b))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.LSTM(8, 16), (4, 2, 8)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), (2, 9, 16)),
        (lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()), (4, 3, 9, 9)),
    ],
)
def test_modules_conform_to_themselves_and_are_left_unchanged(make, shape):
    model, x = make(), torch.randn(shape)
    other, state = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    with torch.no_grad():
        assert_conforms(other, model, x)
        next(other.parameters()).view(-1)[0] += 1e-3
    assert all(torch.equal(state[name], value) for name, value in model.state_dict().items())
    with pytest.raises(AssertionError):
        assert_conforms(other, model, x)


@pytest.mark.parametrize("kinked", [torch.relu, gradient(lambda x: x.relu() + 1)])
def test_rounding_may_carry_a_value_across_a_kink(kinked):
    a, b = torch.randn(64, 256), torch.randn(256, 64)
    # Every element lies within rounding of zero.
    level = (a.double() @ b.double()).float()
    assert is_within_budget(
        lambda a, b: kinked(looped(a, b) - level), lambda a, b: kinked(a @ b - level), (a, b)
    )


def test_noise_that_all_falls_on_the_flat_side_still_counts():
    a, b = torch.randn(64, 256), torch.randn(256, 256)
    level = a @ b + 0.02 * torch.randn(64, 256)
    top = (a.double() @ b.double() - level).relu().sum(1).float() + 1e-4

    def rectified_twice(product):
        """The first ReLU turns noise into a bias, which takes the second to its flat side."""
        return lambda a, b: (top - (product(a, b) - level).relu().sum(1)).relu()

    candidate, reference = (
        rectified_twice(lambda a, b: tf32(a) @ tf32(b)),
        rectified_twice(torch.mm),
    )
    assert is_within_budget(candidate, reference, (a, b), precision="tf32")
    assert is_within_budget(candidate, reference, (a, b), precision="bf16")
    with pytest.raises(AssertionError, match='would pass with precision="tf32"'):
        assert_conforms(candidate, reference, (a, b))


def test_an_honest_result_needs_one_round_of_samples():
    model, x = nn.Sequential(nn.Linear(64, 512), nn.Linear(512, 512)), torch.randn(512, 64)
    with torch.no_grad():
        expectation = expect_function(model, (x,), {})
        rounds, stages = [], expectation.stages
        expectation.stages = lambda declared: (rounds.append(1) or b for b in stages(declared))
        assert expectation.check(expectation.reference) is None
    assert len(rounds) == 1
