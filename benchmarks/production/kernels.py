"""Production kernels, each called as its library's test calls it, at a small size.

A reference is the library's own: one beside the kernel or in its tests, or the PyTorch function
that its test compares with. Each entry returns a candidate, a reference and their arguments.
"""

from functools import partial
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from loading import stand_in
from torch.func import functional_call
from triton.language.extra import libdevice

KERNELS = {}


def kernel(function):
    KERNELS[function.__name__] = function
    return function


def randn(*shape, dtype=torch.float32, grad=True):
    return torch.randn(shape).to(dtype).requires_grad_(grad)


bf16, f16 = partial(randn, dtype=torch.bfloat16), partial(randn, dtype=torch.float16)


def log_gates(*shape):
    return F.logsigmoid(torch.randn(shape)).requires_grad_()


def liger(load, name):
    return load(f"liger_kernel.ops.{name}")


def gems(load, name):
    module = load(f"flag_gems.{name}")
    stand_in("flag_gems.utils.libentry", minor_version=6)  # the last Triton that it knows
    return module


def unsloth(load, name):
    utils = load.definitions("unsloth.kernels.utils", "MAX_FUSED_SIZE", "calculate_settings")
    vars(utils).update(
        next_power_of_2=utils.triton.next_power_of_2,
        torch_gpu_device=lambda device: torch.cuda.device(device),
        torch_device_stream=lambda device: torch.cuda.current_stream(device),
        triton_tanh=libdevice.tanh,
        triton_cast=utils.triton.language.cast,
        is_cdna=lambda: False,
    )
    stand_in("unsloth.device_type", DEVICE_COUNT=1)
    return load(f"unsloth.kernels.{name}")


@kernel
def mamba_add_layer_norm(load):
    m = load("mamba_ssm.ops.triton.layer_norm")
    return (
        lambda x, w, b, residual: m.layer_norm_fn(x, w, b, residual),
        lambda x, w, b, residual: m.layer_norm_ref(x, w, b, residual, upcast=True),
        [f16(2, 6, 96), randn(96), randn(96), f16(2, 6, 96)],
    )


@kernel
def mamba_gated_rms_norm(load):
    m = load("mamba_ssm.ops.triton.layernorm_gated")
    return (
        m.rmsnorm_fn,
        m.rms_norm_ref,
        [bf16(2, 6, 128), randn(128), None, bf16(2, 6, 128), 1e-5, 64],
    )


@kernel
def mamba_state_update(load):
    m = load("mamba_ssm.ops.triton.selective_state_update")
    state, x, dt, b, c, d, z = (
        torch.randn(shape)
        for shape in ((2, 48, 16), (2, 48), (2, 48), (2, 16), (2, 16), (48,), (2, 48))
    )
    arguments = [state, x, dt, -torch.rand(48, 16) - 1, b, c, d, z, torch.rand(48) - 4, True]
    return m.selective_state_update, m.selective_state_update_ref, arguments


@kernel
def mamba_state_passing(load):
    m = load("mamba_ssm.ops.triton.ssd_state_passing")
    arguments = [randn(2, 5, 3, 40), log_gates(2, 3, 5), randn(2, 3, 40)]
    return m.state_passing, m.state_passing_ref, arguments


@kernel
def fla_recurrent_hgrn(load):
    m, naive = load("fla.ops.hgrn.fused_recurrent"), load("fla.ops.hgrn.naive")
    arguments = [randn(2, 9, 40), log_gates(2, 9, 40), randn(2, 40), True]
    return m.fused_recurrent_hgrn, naive.naive_recurrent_hgrn, arguments


@kernel
def fla_recurrent_gla(load):
    m, naive = load("fla.ops.gla.fused_recurrent"), load("fla.ops.gla.naive")
    return (
        lambda q, k, v, g: m.fused_recurrent_gla(q, k, v, g, output_final_state=True),
        lambda q, k, v, g: naive.naive_recurrent_gla(q, k, v, g, output_final_state=True),
        [randn(1, 7, 2, 16), randn(1, 7, 2, 16), randn(1, 7, 2, 24), log_gates(1, 7, 2, 16)],
    )


@kernel
def fla_rotary(load):
    m, angles = load("fla.modules.rotary"), torch.randn(12, 16)
    return (
        m.rotary_embedding,
        m.rotary_embedding_ref,
        [randn(2, 12, 3, 32), angles.cos(), angles.sin()],
    )


@kernel
def fla_token_shift(load):
    m, offsets = load("fla.modules.token_shift"), torch.tensor([0, 7, 19, 40], dtype=torch.int32)
    return m.token_shift, m.token_shift_ref, [randn(1, 40, 24), offsets]


@kernel
def liger_rms_norm(load):
    m, own = liger(load, "rms_norm"), load("liger_tests.test_rms_norm").LlamaRMSNorm(96)
    return (
        lambda x, w: m.LigerRMSNormFunction.apply(x, w, 1e-6, 0.0, "llama", False),
        lambda x, w: functional_call(own, {"weight": w}, x),
        [bf16(2, 6, 96), bf16(96)],
    )


@kernel
def liger_dyt(load):
    m, own = liger(load, "dyt"), load("liger_tests.test_dyt").torch_dyt_with_beta
    own = getattr(own, "__wrapped__", own)  # less torch.compile
    return m.LigerDyTFunction.apply, own, [randn(2, 6, 96), randn(1), randn(96), randn(96)]


@kernel
def liger_group_norm(load):
    m = liger(load, "group_norm")
    return (
        lambda x, w, b: m.LigerGroupNormFunction.apply(x, w, b, len(w), 2, 1e-6),
        lambda x, w, b: F.group_norm(x, 2, w, b, 1e-6),
        [randn(3, 8, 32), randn(8), randn(8)],
    )


@kernel
def liger_sparsemax(load):
    m, own = liger(load, "sparsemax"), load("liger_tests.test_sparsemax").torch_sparsemax
    return m.LigerSparsemaxFunction.apply, own, [randn(2, 6, 50), -1]


@kernel
def unsloth_layer_norm(load):
    m = unsloth(load, "layernorm")
    return (
        m.Fast_Layernorm.apply,
        lambda x, w, b, eps: F.layer_norm(x, w.shape, w, b, eps),
        [f16(2, 6, 96), f16(96, grad=False), f16(96, grad=False), 1e-5],
    )


@kernel
def unsloth_swiglu(load):
    m = unsloth(load, "swiglu")
    arguments = [bf16(2, 6, 96, grad=False) for _ in "eg"]
    return m.swiglu_fg_kernel, lambda e, g: F.silu(e) * g, arguments


@kernel
def unsloth_cross_entropy(load):
    m, labels = unsloth(load, "cross_entropy_loss"), torch.randint(200, (12,))
    labels[3] = -100
    return (
        lambda logits, labels: m.Fast_CrossEntropyLoss.apply(logits.clone(), labels),
        lambda logits, labels: F.cross_entropy(logits.float(), labels, reduction="none"),
        [bf16(12, 200), labels],
    )


@kernel
def flash_rotary(load):
    load("flash_attn.ops.triton.rotary")
    m, angles = load("flash_attn.layers.rotary"), torch.randn(12, 8)
    return (
        m.apply_rotary_emb,
        lambda x, cos, sin, paired: m.apply_rotary_emb_torch(
            x.float(), cos.float(), sin.float(), paired
        ).to(x.dtype),
        [f16(2, 12, 3, 32), angles.cos().half(), angles.sin().half(), False],
    )


@kernel
def vllm_gemma4_routing(load):
    names = (
        "_gemma4_routing_kernel gemma4_fused_routing_kernel_triton gemma4_routing_function_torch"
    )
    m = load.definitions("vllm.model_executor.models.gemma4", *names.split())
    arguments = [torch.randn(6, 32), 4, torch.rand(32) + 0.5]
    return m.gemma4_fused_routing_kernel_triton, m.gemma4_routing_function_torch, arguments


@kernel
def vllm_sparse_gelu(load):
    m = load("vllm.kernels.triton.activation")
    own = load.definitions("vllm.ir.ops.activation", "gelu_and_mul_sparse", register_op=lambda f: f)

    def candidate(x, deviations):
        assert m._supports_gelu_and_mul_sparse(x, deviations, "tanh")  # as its dispatcher asks
        return m._gelu_and_mul_sparse_triton_op(x, deviations)

    reference = partial(own.gelu_and_mul_sparse, approximate="tanh")
    return candidate, reference, [bf16(6, 192, grad=False), 1.6448536269514722]


@kernel
def gems_softmax(load):
    m = gems(load, "ops.softmax")
    return m.softmax, lambda x, dim: x.softmax(dim), [f16(4, 6, 50, grad=False), -1]


@kernel
def gems_cumsum(load):
    m = gems(load, "ops.cumsum")
    return m.cumsum, lambda x, dim: x.cumsum(dim), [torch.randn(6, 50), 1]


# The rest were chosen after the judge had been mended for those above.


@kernel
def liger_poly_norm(load):
    m, own = liger(load, "poly_norm"), load("liger_tests.test_poly_norm").NaivePolyNorm()
    return (
        lambda x, w, b: m.LigerPolyNormFunction.apply(x, w, b, 1e-6, False),
        lambda x, w, b: functional_call(own, {"weight": w, "bias": b}, x),
        [randn(2, 6, 64), randn(3), randn()],
    )


@kernel
def liger_total_variation(load):
    m, own = liger(load, "tvd"), load("liger_tests.test_tvd").TorchTVDLoss()
    p, q = torch.randn(2, 12, 100).softmax(-1)
    return m.LigerTVDLossFunction.apply, own, [p.clone().requires_grad_(), q.clone()]


@kernel
def liger_jensen_shannon(load):
    m, own = liger(load, "jsd"), load("liger_tests.test_jsd").JSD()
    q, p = torch.randn(2, 12, 100).log_softmax(-1)
    return m.LigerJSDFunction.apply, own, [q.clone().requires_grad_(), p.clone()]


@kernel
def liger_kl_divergence(load):
    m, (x, y) = liger(load, "kl_div"), torch.randn(2, 12, 100)
    return (
        m.LigerKLDivLossFunction.apply,
        lambda x, y: F.kl_div(x, y, reduction="batchmean"),
        [x.log_softmax(-1).requires_grad_(), y.softmax(-1)],
    )


@kernel
def fla_logsumexp(load):
    m = load("fla.ops.utils.logsumexp")
    return m.logsumexp_fwd, lambda x: x.float().logsumexp(-1), [f16(3, 5, 100, grad=False)]


@kernel
def fla_l2_norm(load):
    m = load("fla.modules.l2norm")
    return m.l2norm, lambda x: F.normalize(x, dim=-1), [randn(2, 6, 2, 32)]


@kernel
def fla_swiglu(load):
    m = load("fla.modules.activations")
    return m.swiglu, lambda x, y: F.silu(x) * y, [randn(2, 6, 64), randn(2, 6, 64)]


@kernel
def fla_group_norm(load):
    m = load("fla.modules.layernorm")
    return (
        lambda x, w, b: m.group_norm(x, w, b, num_groups=2),
        lambda x, w, b: m.group_norm_ref(x, w, b, num_groups=2),
        [randn(2, 6, 64), randn(64), randn(64)],
    )


@kernel
def mamba_chunk_state(load):
    m, steps = (
        load("mamba_ssm.ops.triton.ssd_chunk_state"),
        F.softplus(torch.randn(1, 2, 3, 16) - 2),
    )
    b, x = f16(1, 48, 1, 24, grad=False), f16(1, 48, 2, 20, grad=False)
    return (
        lambda b, x, steps, decay: m.chunk_state(b, x, steps, decay, False),
        m.chunk_state_ref,
        [b, x, steps, -steps.cumsum(-1)],
    )


@kernel
def unsloth_rms_norm(load):
    m = unsloth(load, "rms_layernorm")
    own = load("liger_tests.test_rms_norm").LlamaRMSNorm(96)  # Hugging Face's, as its test has
    return (
        lambda x, w: m.Fast_RMS_Layernorm.apply(x, w, 1e-6),
        lambda x, w: functional_call(own, {"weight": w}, x),
        [bf16(2, 6, 96), bf16(96, grad=False)],
    )


@kernel
def unsloth_geglu(load):
    m = unsloth(load, "geglu")
    arguments = [f16(2, 6, 96, grad=False) for _ in "gu"]
    return m.geglu_exact_forward_kernel, lambda gate, up: F.gelu(gate) * up, arguments


@kernel
def flash_cross_entropy(load):
    m, labels = load("flash_attn.ops.triton.cross_entropy"), torch.randint(200, (12,))
    labels[5] = -100
    return (
        lambda x, labels, share: m.cross_entropy_loss(x, labels, label_smoothing=share)[0],
        lambda x, labels, share: F.cross_entropy(
            x, labels, label_smoothing=share, reduction="none"
        ),
        [randn(12, 200), labels, 0.1],
    )


@kernel
def vllm_limited_swiglu(load):
    names = "_swiglu_limit_torch", "_swiglu_limit_pad_aware_kernel", "_swiglu_limit_pad_aware"
    known = {"current_platform": SimpleNamespace(simple_compile_backend="eager")}
    m = load.definitions("vllm.model_executor.layers.fused_moe.utils", *names, **known)

    def candidate(out, x, limit):
        experts = torch.zeros(len(x), 1, dtype=torch.int32, device=x.device)
        m._swiglu_limit_pad_aware(out, x, experts, limit)

    out = torch.zeros(6, 96, dtype=torch.bfloat16)
    return candidate, m._swiglu_limit_torch.__wrapped__, [out, 3 * bf16(6, 192, grad=False), 7.0]


@kernel
def vllm_mxfp8(load):
    m = load("vllm.model_executor.layers.quantization.utils.mxfp8_utils")
    arguments = [bf16(6, 128, grad=False)]
    return m._mxfp8_e4m3_quantize_triton, m._mxfp8_e4m3_quantize_torch, arguments


@kernel
def vllm_gated_rms_norm(load):
    m = load("vllm.model_executor.layers.mamba.ops.layernorm_gated")
    own = load.definitions(
        "vllm.third_party.flash_linear_attention.ops.layernorm_guard", "rms_norm_ref"
    )
    x, z = (bf16(6, 128, grad=False) for _ in "xz")
    return m.rms_norm_gated, own.rms_norm_ref, [x, bf16(128, grad=False), None, z]


@kernel
def gems_argmax(load):
    m = gems(load, "ops.argmax")
    return m.argmax, lambda x, dim: x.argmax(dim), [torch.randn(6, 50), 1]


@kernel
def gems_var_mean(load):
    m = gems(load, "ops.var_mean")
    return lambda x: m.var_mean(x, [1]), lambda x: torch.var_mean(x, [1]), [torch.randn(6, 50)]


@kernel
def gems_log_softmax(load):
    m = gems(load, "ops.log_softmax")
    return m.log_softmax, lambda x, dim: x.log_softmax(dim), [torch.randn(6, 50), 1]


@kernel
def gems_embedding(load):
    m = gems(load, "ops.embedding")
    arguments = [f16(40, 24, grad=False), torch.randint(40, (3, 5))]
    return m.embedding, lambda table, rows: F.embedding(rows, table), arguments


@kernel
def gems_rms_norm(load):
    m = gems(load, "ops.rms_norm")
    return (
        lambda x, w: m.rms_norm(x, w.shape, w, 1e-5),
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
        [randn(6, 96), randn(96)],
    )
