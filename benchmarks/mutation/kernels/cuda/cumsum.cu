constexpr int BLOCK = 64;

__global__ void cumsum(const float *x, float *out, long columns) {
    __shared__ float part[BLOCK];
    int i = threadIdx.x;
    long row = blockIdx.x;
    float carry = 0.0f;
    for (long start = 0; start < columns; start += BLOCK) {
        long column = start + i;
        part[i] = column < columns ? x[row * columns + column] : 0.0f;
        __syncthreads();
        for (int reach = 1; reach < BLOCK; reach *= 2) {
            float earlier = i >= reach ? part[i - reach] : 0.0f;
            __syncthreads();
            part[i] += earlier;
            __syncthreads();
        }
        if (column < columns) {
            out[row * columns + column] = carry + part[i];
        }
        carry += part[BLOCK - 1];
        __syncthreads();
    }
}

extern "C" void kernel(const float *x, float *out, long rows, long columns) {
    cumsum<<<rows, BLOCK>>>(x, out, columns);
}
