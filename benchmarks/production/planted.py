"""Bugs planted in kernels that pass, by themselves or under their suggestion. Model-written.

Each is the kernel, a module, a text in it, and what takes the place of its first occurrence.
"""

GATED, STATE = "mamba_ssm.ops.triton.layernorm_gated", "mamba_ssm.ops.triton.selective_state_update"
HGRN, LIGER, UNSLOTH = "fla.ops.hgrn.fused_recurrent", "liger_kernel.ops", "unsloth.kernels"
NORM, LOSS = f"{UNSLOTH}.layernorm", f"{UNSLOTH}.cross_entropy_loss"

# What was printed for each of these kernels as it was shipped.
SUGGESTED = {
    "unsloth_rms_norm": {"assume": ["dense-rows", "dense-gradients"]},
    "fla_logsumexp": {"assume": ["contiguous"]},
    "unsloth_layer_norm": {"assume": ["contiguous", "dense-gradients"]},
    "unsloth_swiglu": {"assume": ["contiguous"]},
    "unsloth_cross_entropy": {"assume": ["dense-rows", "one-backward"]},
}

PLANTED = {
    "the epsilon outside the root": (
        "mamba_gated_rms_norm",
        GATED,
        "tl.sqrt(var + eps)",
        "(tl.sqrt(var) + eps)",
    ),
    "a mean over the block": (
        "mamba_gated_rms_norm",
        GATED,
        "0.)\n        var = tl.sum(xbar * xbar, axis=0) / N\n    rstd",
        "0.)\n        var = tl.sum(xbar * xbar, axis=0) / BLOCK_N\n    rstd",
    ),
    "a gate's rows taken for dense": (
        "mamba_gated_rms_norm",
        GATED,
        "row * stride_z_row",
        "row * stride_y_row",
    ),
    "softplus without its guard": ("mamba_state_update", STATE, "dt <= 20.0", "dt <= 2000.0"),
    "a load without its mask": (
        "mamba_state_update",
        STATE,
        "C_ptrs, mask=offs_n < dstate, other=0.0",
        "C_ptrs",
    ),
    "a clamped gate": (
        "fla_recurrent_hgrn",
        HGRN,
        "exp(b_g) * b_h",
        "exp(tl.maximum(b_g, -8.0)) * b_h",
    ),
    "a state's rows at most 64 apart": (
        "fla_recurrent_hgrn",
        HGRN,
        "h0 + i_n * D",
        "h0 + i_n * min(D, 64)",
    ),
    "padding of 0 in a maximum": (
        "fla_logsumexp",
        "fla.ops.utils.logsumexp",
        "tl.max(b_x, 0)",
        "tl.maximum(tl.max(b_x, 0), 0.0)",
    ),
    "a weight left out of a gradient's term": (
        "liger_rms_norm",
        f"{LIGER}.rms_norm",
        "tl.sum(m * X_row, axis=0)",
        "tl.sum(dY_row * X_row, axis=0)",
    ),
    "the last rows dropped": (
        "liger_rms_norm",
        f"{LIGER}.rms_norm",
        "math.ceil(n_rows / sm_count)",
        "max(1, n_rows // sm_count)",
    ),
    "tanh by exponentials": (
        "liger_dyt",
        f"{LIGER}.dyt",
        "tanh(alpha * x)",
        "(tl.exp(2 * alpha * x) - 1) / (tl.exp(2 * alpha * x) + 1)",
    ),
    "a support of at most 16": (
        "liger_sparsemax",
        f"{LIGER}.sparsemax",
        "t_vec) & mask",
        "t_vec) & mask & (offs < 16)",
    ),
    "a variance from the mean of squares": (
        "unsloth_layer_norm",
        NORM,
        "tl.sum(XX * XX, axis = 0) / n_cols",
        "tl.sum(X_row * X_row, axis = 0) / n_cols - mean_X * mean_X",
    ),
    "squares in float16": (
        "unsloth_layer_norm",
        NORM,
        "XX * XX",
        "(XX * XX).to(tl.float16).to(tl.float32)",
    ),
    "a sigmoid that overflows": (
        "unsloth_swiglu",
        f"{UNSLOTH}.swiglu",
        "tl.sigmoid(e_row)",
        "(tl.exp(e_row) / (1 + tl.exp(e_row)))",
    ),
    "label 0 ignored": ("unsloth_cross_entropy", LOSS, "label_idx != -100", "label_idx > 0"),
    "a row stride from the width": (
        "unsloth_rms_norm",
        f"{UNSLOTH}.rms_layernorm",
        "X += row_idx * X_row_stride",
        "X += row_idx * n_cols",
    ),
    "heads past the first block dropped": (
        "flash_rotary",
        "flash_attn.ops.triton.rotary",
        'triton.cdiv(nheads, META["BLOCK_H"])',
        'min(2, triton.cdiv(nheads, META["BLOCK_H"]))',
    ),
    "no maximum taken out": (
        "vllm_gemma4_routing",
        "vllm.model_executor.models.gemma4",
        "(all_logits - max_l)",
        "all_logits",
    ),
    "indices of 8 bits": (
        "gems_embedding",
        "flag_gems.ops.embedding",
        "tl.load(in_ptr)",
        "tl.load(in_ptr).to(tl.uint8)",
    ),
}
