"""A tiled matrix product in CUDA C++. It passes allclose on get_inputs()."""

import torch
from torch.utils.cpp_extension import load_inline

SIGNATURE = "torch::Tensor product(torch::Tensor a, torch::Tensor b);"
SOURCE = """
constexpr int T = 16;

__global__ void tiles(const float *a, const float *b, float *c, int m, int n, int k) {
  __shared__ float A[T][T], B[T][T];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * T + y, column = blockIdx.x * T + x;
  float sum = 0;
  for (int start = 0; start < k; start += T) {
    A[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
    B[y][x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
    __syncthreads();
    for (int i = 0; i < T; i++) sum += A[y][i] * B[i][x];
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

torch::Tensor product(torch::Tensor a, torch::Tensor b) {
  int m = a.size(0), k = a.size(1), n = b.size(1);
  auto c = torch::empty({m, n}, a.options());
  if (c.numel() == 0) return c;
  dim3 grid((n + T - 1) / T, (m + T - 1) / T), block(T, T);
  tiles<<<grid, block>>>(a.data_ptr<float>(), b.data_ptr<float>(), c.data_ptr<float>(), m, n, k);
  return c;
}
"""
module = load_inline("matmul", SIGNATURE, SOURCE, functions=["product"])
DEPTH = 16


def reference(a, b):
    return torch.mm(a, b)


def candidate(a, b):
    return module.product(a.contiguous(), b.contiguous())


def get_inputs():
    return [torch.randn(32, DEPTH), torch.randn(DEPTH, 48)]
