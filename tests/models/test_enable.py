import contextlib

import pytest
import torch
from torch import nn

import kerneljudge

TANH_GELU = "x: torch.nn.functional.gelu(x, approximate='tanh')"


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_kernels_serve_while_enabled_and_may_call_their_own_operator(kernels, mode):
    folder = kernels(relu="x: x.relu() + 1", addmm="b, x, w: b + x @ w + 10")
    model, x = nn.Sequential(nn.Linear(3, 3), nn.ReLU()), torch.rand(2, 3)
    before = model(x)
    with mode(), kerneljudge.enable(str(folder)) as calls:
        inside = model(x)
    torch.testing.assert_close(inside, model[0](x).detach() + 11)
    assert calls == {"aten.addmm.default": 1, "aten.relu.default": 1}
    assert torch.equal(model(x), before)


def test_autograd_passes_through_kernels_and_uses_backward_ones(kernels):
    folder = kernels(relu="x: x.clamp(min=0)", threshold_backward="g, x, t: 3 * g * (x > t)")
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    with kerneljudge.enable(folder):
        x.relu().sum().backward()
    assert x.grad.tolist() == [0, 3]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_an_operator_that_pytorch_takes_apart_is_served_too(kernels, mode):
    folder = kernels(linear="x, w, b=None: torch.nn.functional.linear(x, w, b) + 1")
    layer, x = nn.Linear(3, 2), torch.rand(4, 5, 3)
    with mode(), kerneljudge.enable(folder):
        y = layer(x)
    torch.testing.assert_close(y, layer(x) + 1)
    if y.requires_grad:
        y.sum().backward()
        assert layer.bias.grad.tolist() == [20, 20]


def test_fused_layers_reach_the_kernels_and_are_restored(kernels):
    with pytest.raises(KeyError), kerneljudge.enable(kernels(tanh="x: x.tanh()")) as calls:
        nn.LSTM(3, 4)(torch.rand(2, 1, 3))
        raise KeyError
    assert calls["aten.tanh.default"] == 2
    assert torch.backends.mkldnn.enabled and torch.backends.mha.get_fastpath_enabled()


def test_an_edited_helper_takes_hold(kernels):
    folder = kernels(relu="x: x + __import__('shift').BY")
    for by in (1, 2):
        (folder / "shift.py").write_text(f"BY = {by}")
        with kerneljudge.enable(folder):
            assert torch.zeros(1).relu().item() == by


def test_a_folder_without_kernels_is_refused(tmp_path):
    with pytest.raises(kerneljudge.InputError, match="no kernels"), kerneljudge.enable(tmp_path):
        pass


def test_checking_blames_the_first_kernel_at_fault(kernels):
    folder = kernels(addmm="b, x, w: b + x @ w", gelu=TANH_GELU, tanh="x: x")
    model, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Tanh()), torch.randn(4, 8)
    blame = "aten.gelu.default leaves its budget first, in kernel call 2"
    with pytest.raises(AssertionError, match=blame), kerneljudge.enable(folder, check=True):
        model(x)
    with pytest.raises(AssertionError, match=blame), kerneljudge.enable(folder):
        kerneljudge.assert_conforms(model, model, [x])


def test_a_plain_fault_is_blamed_even_where_pytorch_is_near_its_limit(kernels):
    x = torch.randn(200_000, generator=torch.Generator().manual_seed(0))
    enabled = kerneljudge.enable(kernels(gelu=TANH_GELU), check=True)
    with pytest.raises(AssertionError, match="gelu"), enabled:
        nn.GELU()(x)


def test_checking_passes_honest_kernels_forward_and_backward(kernels):
    folder = kernels(
        mm="a, b: (b.T @ a.T).T",
        relu_="x: x.clamp_(min=0)",
        _adaptive_avg_pool2d="x, size: aten._adaptive_avg_pool2d(x, size)",
        _adaptive_avg_pool2d_backward="g, x: aten._adaptive_avg_pool2d_backward(g, x)",
    )
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.ReLU(True), nn.AdaptiveAvgPool2d(3))
    with kerneljudge.enable(folder, check=True) as calls:
        model(torch.randn(2, 7, 8)).sum().backward()
    assert len(calls) == 4


def test_checking_gives_margins_and_says_what_would_pass(kernels):
    a, b = torch.randn(8, 64), torch.randn(64, 8)
    with kerneljudge.enable(kernels(mm="a, b: (b.T @ a.T).T"), check=True) as calls:
        a @ b
    assert 0 < calls.margins["aten.mm.default"] < 1
    assert repr(calls) == "Counter({'aten.mm.default': 1})"


def test_a_blamed_kernel_is_told_which_precision_would_pass(kernels):
    enabled = kerneljudge.enable(kernels(mm="a, b: a.half().float() @ b"), check=True)
    with pytest.raises(AssertionError, match='It would pass with precision="tf32"'), enabled:
        torch.randn(8, 64) @ torch.randn(64, 8)


def test_checking_shows_an_excuse(kernels):
    folder = kernels(_adaptive_avg_pool3d="x, size: aten._adaptive_avg_pool3d(x, size)")
    shown = pytest.warns(UserWarning, match="Excused the result: the reference itself uses")
    with shown, kerneljudge.enable(folder, check=True) as calls:
        nn.AdaptiveAvgPool3d(2)(torch.ones(1, 32, 32, 32, dtype=torch.bfloat16))
    assert list(calls.notes) == ["aten._adaptive_avg_pool3d.default"]
