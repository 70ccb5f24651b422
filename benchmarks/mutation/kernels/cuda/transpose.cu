constexpr int TILE = 16;

__global__ void transpose(const float *x, float *out, long rows, long columns) {
    __shared__ float tile[TILE][TILE];
    int i = threadIdx.y;
    int j = threadIdx.x;
    long row = blockIdx.y * TILE;
    long column = blockIdx.x * TILE;
    if (row + i < rows && column + j < columns) {
        tile[i][j] = x[(row + i) * columns + column + j];
    }
    __syncthreads();
    if (column + i < columns && row + j < rows) {
        out[(column + i) * rows + row + j] = tile[j][i];
    }
}

extern "C" void kernel(const float *x, float *out, long rows, long columns) {
    dim3 grid((columns + TILE - 1) / TILE, (rows + TILE - 1) / TILE);
    transpose<<<grid, dim3(TILE, TILE)>>>(x, out, rows, columns);
}
