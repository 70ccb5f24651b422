constexpr int TILE = 8;

__global__ void matmul(const float *a, const float *b, float *out, long rows, long columns, long depth) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int i = threadIdx.y;
    int j = threadIdx.x;
    long row = blockIdx.y * TILE + i;
    long column = blockIdx.x * TILE + j;
    float total = 0.0f;
    for (long start = 0; start < depth; start += TILE) {
        left[i][j] = row < rows && start + j < depth ? a[row * depth + start + j] : 0.0f;
        right[i][j] = start + i < depth && column < columns ? b[(start + i) * columns + column] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; k++) {
            total += left[i][k] * right[k][j];
        }
        __syncthreads();
    }
    if (row < rows && column < columns) {
        out[row * columns + column] = total;
    }
}

extern "C" void kernel(const float *a, const float *b, float *out, long rows, long columns, long depth) {
    dim3 grid((columns + TILE - 1) / TILE, (rows + TILE - 1) / TILE);
    matmul<<<grid, dim3(TILE, TILE)>>>(a, b, out, rows, columns, depth);
}
