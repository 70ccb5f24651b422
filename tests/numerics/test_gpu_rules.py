"""Rules of the operators that only CUDA runs, with CPU operators standing in for its kernels."""

import pytest
import torch
from torch.nn import functional

from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.formats import set_precision
from kerneljudge.numerics.functions import expect_function
from kerneljudge.numerics.operators import expect_call
from kerneljudge.numerics.rules import rule_for
from kerneljudge.torchapi import global_state, schema

aten = torch.ops.aten


def make_call(op, **named):
    """Arguments that are not given take their default, or None."""
    arguments = schema(op).arguments
    args = tuple(named.get(a.name, a.default) for a in arguments if not a.keyword_only)
    return Call(
        op, args, {a.name: named[a.name] for a in arguments[len(args) :] if a.name in named}
    )


def assert_judged(call, kernel, judged):
    """The kernel's outputs pass, and each of those at `judged` fails if it is 2% off."""
    honest = call.outcome(kernel)
    expectation = expect_call(call, reference=honest)
    assert expectation.rule == "composite"
    assert expectation.check(honest) is None
    for position in judged:
        results = [r * 1.02 if p == position else r for p, r in enumerate(honest.result)]
        assert expectation.check(Outcome(results, honest.args, honest.kwargs)), position


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("form", ["flash", "efficient", "cudnn"])
def test_attention_backward(form, dtype):
    query, key, value, gradient = torch.randn(4, 1, 2, 20, 16).to(dtype)
    out, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, 0, True)
    saved = {
        "flash": logsumexp,
        "efficient": functional.pad(logsumexp, (0, 12), value=torch.inf),
        "cudnn": logsumexp.unsqueeze(-1),
    }
    call = make_call(
        getattr(aten, f"_scaled_dot_product_{form}_attention_backward").default,
        **{"grad_out": gradient, "grad_out_": gradient, "query": query, "key": key, "value": value},
        **{"out": out, "logsumexp": saved[form], "dropout_p": 0.0, "is_causal": True},
        grad_input_mask=[True, True, True, False],
    )

    def kernel(*args, **kwargs):
        gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(
            gradient, query, key, value, out, logsumexp, 0, True
        )
        return (*gradients, None) if form == "efficient" else gradients

    assert_judged(call, kernel, judged=range(3))
    assert "dropout" in rule_for(call.replace(dropout_p=0.5)).unchecked


@pytest.mark.parametrize(
    ("rate", "scale", "causal", "fault"),
    [
        (0.2, 1, True, None),
        (0.2, 0.8, True, "on average"),
        (0.0, 1, True, "varies"),
        (0.5, 1, True, "varies"),
        (0.2, 1, False, "on average"),
    ],
)
def test_attention_with_dropout_has_its_mean_and_variance(rate, scale, causal, fault):
    query, key, value = torch.randn(3, 64, 4, 32, 8).half()
    call = make_call(
        aten._scaled_dot_product_flash_attention.default,
        **{"query": query, "key": key, "value": value, "dropout_p": 0.2, "is_causal": True},
    )
    out = scale * torch.nn.functional.scaled_dot_product_attention(
        query, key, value, dropout_p=rate, is_causal=causal
    )
    found = rule_for(call).check(call, [out], [out])
    assert fault in found.message if fault else found is None


def test_attention_backward_gives_the_gradient_of_a_bias():
    inputs = [*torch.randn(3, 1, 2, 16, 16), torch.randn(1, 2, 16, 16)]
    query, key, value, bias = (tensor.clone().requires_grad_() for tensor in inputs)
    scores, gradient = query @ key.mT / 4 + bias, torch.randn(1, 2, 16, 16)
    out = scores.softmax(-1) @ value
    gradients = torch.autograd.grad(out, (query, key, value, bias), gradient)
    call = make_call(
        aten._scaled_dot_product_efficient_attention_backward.default,
        **dict(zip(("query", "key", "value", "attn_bias"), inputs, strict=True)),
        **{"grad_out_": gradient, "out": out.detach(), "logsumexp": scores.logsumexp(-1).detach()},
        **{"dropout_p": 0.0, "grad_input_mask": [True] * 4},
    )
    assert_judged(call, lambda *args, **kwargs: gradients, judged=range(4))


@pytest.mark.parametrize("training", [True, False])
def test_cudnn_batch_norm(training):
    def kernel(*args):
        return *aten.native_batch_norm(*args), torch.empty(0, dtype=torch.uint8)

    args = torch.randn(4, 3, 5, 5), *torch.rand(4, 3).add(0.5).unbind(), training, 0.1, 1e-5
    call = Call(aten.cudnn_batch_norm.default, args).map_tensors(torch.clone)
    assert_judged(call, kernel, judged=range(3 if training else 1))


def test_cudnn_batch_norm_backward():
    (x, gradient), weight = torch.randn(2, 4, 3, 5, 5), torch.rand(3)
    _, mean, rstd = aten.native_batch_norm(x, weight, None, None, None, True, 0.1, 1e-5)
    args = x, gradient, weight, None, None, mean, rstd, 1e-5, torch.empty(0, dtype=torch.uint8)

    def kernel(*_):
        inputs = [tensor.clone().requires_grad_() for tensor in (x, weight, torch.zeros(3))]
        out = functional.batch_norm(inputs[0], None, None, *inputs[1:], training=True)
        return torch.autograd.grad(out, inputs, gradient)

    assert_judged(Call(aten.cudnn_batch_norm_backward.default, args), kernel, judged=range(3))


def test_the_lstm_cell():
    """The CPU's cell, on an identity for weights, takes the gates as its input."""
    gates, cell = torch.randn(4, 32, requires_grad=True), torch.randn(4, 8, requires_grad=True)
    bias, zeros = torch.randn(32, requires_grad=True), torch.zeros(32)
    state = [torch.zeros(4, 8), cell]
    outputs = torch.lstm_cell(gates, state, torch.eye(32), torch.zeros(32, 8), bias, zeros)
    upstream = torch.randn(2, 4, 8).unbind()
    gradients = torch.autograd.grad(outputs, (gates, cell, bias), upstream)
    gates, cell, bias, *outputs = (t.detach() for t in (gates, cell, bias, *outputs))
    saved = (gates + bias).sigmoid()
    saved[:, 16:24] = (gates + bias)[:, 16:24].tanh()
    forward = Call(aten._thnn_fused_lstm_cell.default, (gates, 0 * gates, cell, bias, zeros))
    assert_judged(forward, lambda *_: (*outputs, saved), judged=range(3))
    args = *upstream, cell, outputs[1], saved, True
    backward = Call(aten._thnn_fused_lstm_cell_backward_impl.default, args)
    assert_judged(backward, lambda *_: gradients, judged=range(3))


def test_the_gru_cell():
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((4, 24), (4, 8), 24, 24)]
    gates, before, input_bias, hidden_bias = inputs
    after = torch.gru_cell(gates, before, torch.eye(24), torch.zeros(24, 8), *inputs[2:])
    upstream = torch.randn(4, 8)
    to_gates, to_before, *to_biases = torch.autograd.grad(after, inputs, upstream)
    gates, before, input_bias, hidden_bias, after = (t.detach() for t in (*inputs, after))
    reset, update, _ = (gates + input_bias + hidden_bias).sigmoid().chunk(3, 1)
    hidden = hidden_bias[16:].expand(4, 8)
    new = ((gates + input_bias)[:, 16:] + reset * hidden).tanh()
    saved = torch.cat([reset, update, new, before, hidden], 1)
    args = gates, 0 * gates, before, input_bias, hidden_bias
    assert_judged(Call(aten._thnn_fused_gru_cell.default, args), lambda *_: (after, saved), (0, 1))
    to_hidden = torch.cat([to_gates[:, :16], to_gates[:, 16:] * reset], 1)
    backward = Call(aten._thnn_fused_gru_cell_backward.default, (upstream, saved, True))
    assert_judged(backward, lambda *_: (to_gates, to_hidden, to_before, *to_biases), range(5))


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("can't allocate memory")]
)
def test_a_lack_of_memory_in_a_lane_is_not_taken_for_a_refusal(error, monkeypatch):
    run, wide_calls = Call.run, []

    def failing(call):
        if call.op == aten.exp.default and call["self"].dtype == torch.float64:
            wide_calls.append(call)
            if len(wide_calls) > 1:  # the first is the truth
                raise error
        return run(call)

    monkeypatch.setattr(Call, "run", failing)
    with pytest.raises((torch.OutOfMemoryError, MemoryError)):
        expect_function(lambda x: (x * 3).exp(), (torch.randn(4),), {})


def test_full_precision_overrides_a_global_tf32_and_is_the_same_however_it_is_spelled():
    backends = torch.backends
    allowed = backends.cudnn.allow_tf32
    try:
        backends.fp32_precision = "tf32"
        set_precision("full")
        assert backends.cudnn.conv.fp32_precision == "ieee"
        state = global_state()
        backends.cudnn.conv.fp32_precision = "ieee"
        backends.cudnn.allow_tf32 = False
        assert global_state() == state
    finally:
        backends.fp32_precision, backends.cudnn.allow_tf32 = "none", allowed
