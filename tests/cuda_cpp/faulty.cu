// Each kernel has one fault, on the line that is marked with its name.
#include <assert.h>

#define KERNEL extern "C" __global__ void
#define I threadIdx.x

KERNEL past_the_end(float *x) {
  x[I + 193] = 0;  // past_the_end
}
KERNEL misaligned(float *x) {
  ((float4 *)(x + 1))[I % 2] = ((float4 *)x)[8];  // misaligned
}
KERNEL past_shared(float *x) {
  __shared__ float first[64], second[64];
  first[I] = second[I] = x[I];
  __syncthreads();
  x[I] = first[I + 1] + second[63 - I];  // past_shared
}
KERNEL no_dynamic_shared(float *x) {
  extern __shared__ float s[];
  s[I] = x[I];  // no_dynamic_shared
}
KERNEL past_local(float *x) {
  float own[4] = {x[0], x[1], x[2], x[3]};
  x[128 + I] = own[I];  // past_local
}
KERNEL null_pointer(float *x) {
  x[128 + I] = **(float **)(x + 254);  // null_pointer
}
KERNEL unset_maximum(float *x) {
  __shared__ float s[65];
  s[I] = x[I];
  __syncthreads();
  x[I] = fmaxf(x[I], s[I + 1]);  // unset_maximum
}
KERNEL no_first_barrier(float *x) {
  __shared__ float s[64];
  if (I == 0) s[blockIdx.x] = x[128];
  x[I] = s[0];  // no_first_barrier
}
KERNEL no_second_barrier(float *x) {
  __shared__ float s[64];
  s[I] = x[I];
  __syncthreads();
  float first = s[0];  // no_second_barrier
  s[I] = x[I] * first;
  __syncthreads();
  x[I] = s[63 - I];
}
KERNEL lost_update(float *x) {
  __shared__ float total;
  if (I == 0) total = 0;
  __syncthreads();
  total += x[I];  // lost_update
  __syncthreads();
  x[I] = total;
}
KERNEL between_blocks(float *x) {
  if (I == 0) x[0] += x[blockIdx.x + 1];  // between_blocks
}
KERNEL shift_in_place(float *x) {
  if (I < 2) x[I] = x[I + 1];  // shift_in_place
}
KERNEL zeroed_among_atomics(float *x) {
  if (I + blockIdx.x == 0) x[0] = 0;
  __syncthreads();
  atomicAdd(x, 1);  // zeroed_among_atomics
}
KERNEL zeroed_too_late(float *x) {
  __shared__ float total;
  if (I == 0) total = 0;
  atomicAdd(&total, x[I]);  // zeroed_too_late
  __syncthreads();
  x[I] = total;
}
KERNEL barrier_in_a_branch(float *x) {
  if (I % 2) {
    x[I] = 1;
    __syncthreads();  // barrier_in_a_branch
    x[I + 64] = 2;
  }
  __syncthreads();
}
KERNEL shuffle_in_a_branch(float *x) {
  if (I < 8) x[I] = __shfl_xor_sync(0xffffffff, x[I], 1);  // shuffle_in_a_branch
  __syncthreads();
}
KERNEL shuffle_after_an_exit(float *x) {
  if (I >= 20) return;
  x[I] += __shfl_down_sync(0xffffffff, x[I], 16);  // shuffle_after_an_exit
}
KERNEL endless(float *x) {
  for (int reach = blockDim.x; reach >= 0; reach /= 2) __syncthreads();  // endless
}
KERNEL asserting(float *x) {
  assert(x[I] < 0);  // asserting
}
