constexpr int BLOCK = 64;

__global__ void softmax(const float *x, float *out, long columns) {
    __shared__ float part[BLOCK];
    int i = threadIdx.x;
    long row = blockIdx.x;
    float peak = -INFINITY;
    for (long j = i; j < columns; j += BLOCK) {
        peak = fmaxf(peak, x[row * columns + j]);
    }
    part[i] = peak;
    for (int reach = BLOCK / 2; reach > 0; reach /= 2) {
        __syncthreads();
        if (i < reach) {
            part[i] = fmaxf(part[i], part[i + reach]);
        }
    }
    __syncthreads();
    peak = part[0];
    __syncthreads();
    float total = 0.0f;
    for (long j = i; j < columns; j += BLOCK) {
        total += expf(x[row * columns + j] - peak);
    }
    part[i] = total;
    for (int reach = BLOCK / 2; reach > 0; reach /= 2) {
        __syncthreads();
        if (i < reach) {
            part[i] += part[i + reach];
        }
    }
    __syncthreads();
    for (long j = i; j < columns; j += BLOCK) {
        out[row * columns + j] = expf(x[row * columns + j] - peak) / part[0];
    }
}

extern "C" void kernel(const float *x, float *out, long rows, long columns) {
    softmax<<<rows, BLOCK>>>(x, out, columns);
}
