// Kernels that are right on a GPU, some of them by idioms that look like faults.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void
const unsigned ALL = 0xffffffff;

template <class T>
__device__ void library(const T *x, T *y) {
  T a = x[threadIdx.x];
  T results[] = {exp(a), log(a), sin(a * 1048576), tanh(a), erf(a), pow(a, T(2.5)), atan(a),
                 log1p(a), fmod(a, T(0.25)), rsqrt(a), cbrt(a)};
  for (int i = 0; i < 11; i++) y[i * blockDim.x + threadIdx.x] = results[i];
}
KERNEL library_float32(const float *x, float *y) { library(x, y); }
KERNEL library_float64(const double *x, double *y) { library(x, y); }

KERNEL halves(const half2 *x, half2 *y, nv_bfloat162 *z) {
  int i = threadIdx.x;
  y[i] = __hmax2(__hmul2(x[i], x[i]), __hneg2(x[i]));
  z[i] = __float22bfloat162_rn(__half22float2(x[i]));
}

__device__ __noinline__ int steps_to_one(int n) {
  int steps = 0;
  for (; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}
__constant__ int weights[4] = {1, 10, 100, 1000};
KERNEL diverging(int *out) {
  int counts[4] = {};
  for (int i = 0; i <= threadIdx.x; i++) counts[steps_to_one(i + 1) % 4]++;
  out[threadIdx.x] = counts[threadIdx.x % 4] * weights[threadIdx.x % 4];
}

KERNEL lanes(int *out) {
  int i = threadIdx.x;
  out[i] = __shfl_up_sync(ALL, i, 3, 8);
  out[32 + i] = __shfl_down_sync(ALL, i, 3, 16);
  out[64 + i] = __shfl_xor_sync(ALL, i, 5);
  out[96 + i] = __shfl_sync(ALL, i, 9, 8);
  out[128 + i] = __ballot_sync(ALL, i % 8 == 0);
  out[160 + i] = __match_any_sync(ALL, i / 4) >> i / 4 * 4;
  out[192 + i] = __syncthreads_count(i < 7);
  out[224 + i] = i % 2 ? __reduce_add_sync(0xaaaaaaaa, i) : __reduce_max_sync(0x55555555, i);
}

KERNEL sum_by_volatile_warp(const float *x, float *out, int n) {
  __shared__ float s[64];
  int i = threadIdx.x;
  s[i] = 0;
  for (int j = i; j < n; j += 64) s[i] += x[j];
  __syncthreads();
  volatile float *v = s;
  if (i < 32)
    for (int reach = 32; reach; reach /= 2) v[i] += v[i + reach];
  if (i == 0) *out = v[0];
}

// Every warp reads slots that nobody set, or that another warp is setting, and throws them away.
KERNEL sum_with_idle_loads(const float *x, float *out, int n) {
  __shared__ float s[32];
  int i = threadIdx.x;
  float total = 0;
  for (int j = i; j < n; j += 64) total += x[j];
  for (int reach = 16; reach; reach /= 2) total += __shfl_down_sync(ALL, total, reach);
  if (i % 32 == 0) s[i / 32] = total;
  __syncthreads();
  total = s[i % 32];
  total += __shfl_down_sync(ALL, total, 1);
  if (i == 0) s[0] = total;
  __syncthreads();
  *out = s[0];
}

KERNEL sum_after_an_exit(const float *x, float *out, int n) {
  __shared__ float total;
  if (threadIdx.x >= 40) return;
  total = 0;
  __syncthreads();
  for (int j = threadIdx.x; j < n; j += 40) atomicAdd(&total, x[j]);
  __syncthreads();
  *out = total;
}

__device__ unsigned finished;
__device__ float parts[4];
KERNEL sum_in_the_last_block(const float *x, float *out, int n) {
  __shared__ bool last;
  for (int j = blockIdx.x * 64 + threadIdx.x; j < n; j += 256) atomicAdd(parts + blockIdx.x, x[j]);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(&finished, 3) == 3;
  __syncthreads();
  if (last && threadIdx.x == 0) {
    *out = 0;
    for (int b = 0; b < 4; b++) *out += parts[b], parts[b] = 0;
  }
}

__device__ int lock;
KERNEL sum_under_a_lock(const float *x, float *out, int n) {
  for (int j = blockIdx.x * 64 + threadIdx.x; j < n; j += 256) {
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence();
    *(volatile float *)out += x[j];
    __threadfence();
    atomicExch(&lock, 0);
  }
}

using namespace nvcuda::wmma;
template <int M, int N, int K, class Fragment, class T, class Order>
__device__ void multiply(const T *a, const T *b, float *c) {
  fragment<matrix_a, M, N, K, Fragment, row_major> left;
  fragment<matrix_b, M, N, K, Fragment, Order> right;
  fragment<accumulator, M, N, K, float> total;
  load_matrix_sync(left, a, 32);
  load_matrix_sync(right, b, 32);
  load_matrix_sync(total, c, 32, mem_row_major);
  mma_sync(total, left, right, total);
  for (int i = 0; i < total.num_elements; i++) total.x[i] *= 2;
  store_matrix_sync(c, total, 32, mem_row_major);
}
KERNEL wmma_float16(const half *a, const half *b, float *c) { multiply<16, 16, 16, half, half, row_major>(a, b, c); }
KERNEL wmma_bfloat16(const nv_bfloat16 *a, const nv_bfloat16 *b, float *c) {
  multiply<8, 32, 16, nv_bfloat16, nv_bfloat16, col_major>(a, b, c);
}
KERNEL wmma_float32(const float *a, const float *b, float *c) {
  multiply<16, 16, 8, precision::tf32, float, row_major>(a, b, c);
}

// A 16 by 16 matrix times a 16 by 8 one, by cp.async, ldmatrix and mma.sync.
KERNEL by_inline_ptx(const half *a, const half *b, float *c, int waits) {
  __shared__ __align__(16) half left[16][16], right[16][8];
  int lane = threadIdx.x;
  __pipeline_memcpy_async(&left[0][0] + 8 * lane, a + 8 * lane, 16);
  if (lane < 16) __pipeline_memcpy_async(right[lane], b + 8 * lane, 16);
  __pipeline_commit();
  if (waits) __pipeline_wait_prior(0);
  __syncwarp();
  unsigned x[4], y[2];
  unsigned from = __cvta_generic_to_shared(&left[lane % 16][lane / 16 * 8]);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(from));
  from = __cvta_generic_to_shared(right[lane % 16]);
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(y[0]), "=r"(y[1]) : "r"(from));
  float d[4] = {};
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  for (int i = 0; i < 4; i++) c[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = d[i];
}

KERNEL through_a_table(const float **rows, float *out) { out[threadIdx.x] = rows[threadIdx.x][1]; }
