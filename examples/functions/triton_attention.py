"""Causal attention in one autotuned Triton kernel.

    kerneljudge run examples/functions/triton_attention.py

Without a GPU it is interpreted: every configuration is judged, and nothing is timed.
"""

import torch
import triton
import triton.language as tl


def reference(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, float("-inf")).softmax(-1) @ v


def get_inputs():
    # Batch, heads, positions and head size.
    return [torch.randn(2, 3, 200, 64, dtype=torch.float16) for _ in range(3)]


@triton.autotune(
    [
        triton.Config({"QUERIES": 32, "KEYS": 32}, num_warps=4),
        triton.Config({"QUERIES": 64, "KEYS": 32}, num_warps=4),
        triton.Config({"QUERIES": 128, "KEYS": 64}, num_warps=8),
    ],
    key=["n_queries", "n_keys", "WIDTH"],
)
@triton.jit
def attend(
    Q,
    K,
    V,
    Out,
    n_queries,
    n_keys,
    key_size,
    value_size,
    scale,
    WIDTH: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
):
    head = tl.program_id(1).to(tl.int64)
    rows = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None]
    features = tl.arange(0, WIDTH)[None, :]
    q_mask = (rows < n_queries) & (features < key_size)
    q = tl.load(Q + (head * n_queries + rows) * key_size + features, mask=q_mask, other=0.0)

    # The softmax is built block by block, and rescaled whenever a row's maximum rises.
    peak = tl.full((QUERIES,), float("-inf"), tl.float32)
    weight = tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, WIDTH), tl.float32)
    for start in range(0, tl.minimum(n_keys, (tl.program_id(0) + 1) * QUERIES), KEYS):
        keys = start + tl.arange(0, KEYS)
        places, present = head * n_keys + keys[:, None], keys[:, None] < n_keys
        k = tl.load(K + places * key_size + features, present & (features < key_size), 0.0)
        v = tl.load(V + places * value_size + features, present & (features < value_size), 0.0)
        scores = tl.dot(q, k.T, input_precision="ieee") * scale
        visible = (keys[None, :] <= rows) & (keys[None, :] < n_keys)
        scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shift = tl.where(new_peak == float("-inf"), 0.0, new_peak)
        decay, p = tl.exp(peak - shift), tl.exp(scores - shift[:, None])
        weight = weight * decay + tl.sum(p, 1)
        total = total * decay[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        peak = new_peak

    out_mask = (rows < n_queries) & (features < value_size)
    out_places = (head * n_queries + rows) * value_size + features
    tl.store(Out + out_places, total / weight[:, None], mask=out_mask)


def candidate(q, k, v):
    assert q.is_cuda and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    assert max(q.shape[-1], v.shape[-1]) <= 256, "a head must fit in one block"
    if k.shape[-2] == 0:
        return q.new_zeros(*q.shape[:-1], v.shape[-1])
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    (n_queries, key_size), (n_keys, value_size) = q.shape[-2:], v.shape[-2:]
    out = q.new_empty(*q.shape[:-1], value_size)
    width = triton.next_power_of_2(max(key_size, value_size, 16))

    def grid(config):
        return triton.cdiv(n_queries, config["QUERIES"]), q.shape[:-2].numel()

    attend[grid](q, k, v, out, n_queries, n_keys, key_size, value_size, key_size**-0.5, width)
    return out
