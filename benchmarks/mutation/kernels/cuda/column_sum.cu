constexpr int TILE = 8;

__global__ void column_sum(const float *x, float *out, long rows, long columns) {
    __shared__ float part[TILE];
    int i = threadIdx.y;
    int j = threadIdx.x;
    long row = blockIdx.y * TILE + i;
    long column = blockIdx.x * TILE + j;
    if (i == 0) {
        part[j] = 0.0f;
    }
    __syncthreads();
    if (row < rows && column < columns) {
        atomicAdd(&part[j], x[row * columns + column]);
    }
    __syncthreads();
    if (i == 0 && column < columns) {
        atomicAdd(&out[column], part[j]);
    }
}

extern "C" void kernel(const float *x, float *out, long rows, long columns) {
    dim3 grid((columns + TILE - 1) / TILE, (rows + TILE - 1) / TILE);
    column_sum<<<grid, dim3(TILE, TILE)>>>(x, out, rows, columns);
}
