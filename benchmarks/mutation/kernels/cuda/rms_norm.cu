constexpr int WARP = 32, WARPS = 2;

__global__ void rms_norm(const float *x, const float *weight, float *out, long columns) {
    __shared__ float part[WARPS];
    int i = threadIdx.x;
    long row = blockIdx.x;
    float total = 0.0f;
    for (long j = i; j < columns; j += blockDim.x) {
        total += x[row * columns + j] * x[row * columns + j];
    }
    for (int reach = WARP / 2; reach > 0; reach /= 2) {
        total += __shfl_down_sync(~0u, total, reach);
    }
    if (i % WARP == 0) {
        part[i / WARP] = total;
    }
    __syncthreads();
    float factor = 1.0f / sqrtf((part[0] + part[1]) / columns + 1e-6f);
    for (long j = i; j < columns; j += blockDim.x) {
        out[row * columns + j] = x[row * columns + j] * factor * weight[j];
    }
}

extern "C" void kernel(const float *x, const float *weight, float *out, long rows, long columns) {
    rms_norm<<<rows, WARP * WARPS>>>(x, weight, out, columns);
}
