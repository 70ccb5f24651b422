"""Causal attention in CUDA C++, with one warp for each query.

    kerneljudge run examples/functions/cuda_attention.py

Without a GPU it is compiled by nvcc and interpreted. With one, add --device cuda.
"""

from functools import cache

import torch
from torch.utils.cpp_extension import load_inline

SIGNATURE = "torch::Tensor attend(torch::Tensor q, torch::Tensor k, torch::Tensor v)"
SOURCE = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

constexpr int WARP = 32;
constexpr int PER_LANE = 8;  // of a value's features

__global__ void attend_row(const float* q, const float* k, const float* v, float* out,
                           int64_t n_queries, int64_t n_keys, int key_size, int value_size) {
  const int64_t row = blockIdx.x, head = row / n_queries, position = row % n_queries;
  const int lane = threadIdx.x;
  const float scale = 1.0f / sqrtf(static_cast<float>(key_size));
  q += row * key_size;
  k += head * n_keys * key_size;
  v += head * n_keys * value_size;

  float peak = -INFINITY, weight = 0.0f, total[PER_LANE] = {};
  for (int64_t key = 0; key <= position && key < n_keys; ++key) {
    float score = 0.0f;
    for (int i = lane; i < key_size; i += WARP) score += q[i] * k[key * key_size + i];
    for (int reach = WARP / 2; reach > 0; reach /= 2)
      score += __shfl_xor_sync(0xffffffff, score, reach);
    score *= scale;

    const float new_peak = fmaxf(peak, score);
    const float shift = new_peak == -INFINITY ? 0.0f : new_peak;
    const float decay = expf(peak - shift), p = expf(score - shift);
    weight = weight * decay + p;
    for (int j = 0; j < PER_LANE; ++j) {
      const int i = lane + j * WARP;
      if (i < value_size) total[j] = total[j] * decay + p * v[key * value_size + i];
    }
    peak = new_peak;
  }
  for (int j = 0; j < PER_LANE; ++j) {
    const int i = lane + j * WARP;
    if (i < value_size) out[row * value_size + i] = total[j] / weight;
  }
}

torch::Tensor attend(torch::Tensor q, torch::Tensor k, torch::Tensor v) {
  TORCH_CHECK(v.size(-1) <= WARP * PER_LANE, "head sizes over 256 are not supported");
  auto shape = q.sizes().vec();
  shape.back() = v.size(-1);
  auto out = q.new_empty(shape);
  if (out.numel() == 0) return out;
  attend_row<<<out.numel() / v.size(-1), WARP, 0, c10::cuda::getCurrentCUDAStream()>>>(
      q.data_ptr<float>(), k.data_ptr<float>(), v.data_ptr<float>(), out.data_ptr<float>(),
      q.size(-2), k.size(-2), q.size(-1), v.size(-1));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
"""


def reference(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, float("-inf")).softmax(-1) @ v


def get_inputs():
    # Batch, heads, positions and head size.
    return [torch.randn(2, 3, 200, 64) for _ in range(3)]


@cache
def extension():
    return load_inline("cuda_attention", f"{SIGNATURE};", SOURCE, functions=["attend"])


def candidate(q, k, v):
    assert q.is_cuda and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    if k.shape[-2] == 0:
        return q.new_zeros(*q.shape[:-1], v.shape[-1])
    return extension().attend(q.contiguous(), k.contiguous(), v.contiguous())
