#include <stdint.h>

enum { TILE_ROWS = 4, TILE_COLUMNS = 32, PANEL = 256 };

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* With constant sizes, the sums stay in registers. */
static inline void tile(const float *a, const float *b, float *c, int64_t rows, int64_t columns,
                        int64_t depth, int64_t k, int64_t n) {
    float sums[TILE_ROWS][TILE_COLUMNS] = {{0}};
    for (int64_t p = 0; p < depth; p++)
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++) sums[i][j] += a[i * k + p] * b[p * n + j];
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) c[i * n + j] += sums[i][j];
}

/* Adds a (m by k) times b (k by n) into c. It sums in another order than PyTorch does. */
void matmul(const float *a, const float *b, float *c, int64_t m, int64_t k, int64_t n) {
    for (int64_t p = 0; p < k; p += PANEL)
        for (int64_t j = 0; j < n; j += TILE_COLUMNS)
            for (int64_t i = 0; i < m; i += TILE_ROWS) {
                const float *left = a + i * k + p, *right = b + p * n + j;
                int64_t rows = least(TILE_ROWS, m - i), columns = least(TILE_COLUMNS, n - j);
                int64_t depth = least(PANEL, k - p);
                if (rows == TILE_ROWS && columns == TILE_COLUMNS)
                    tile(left, right, c + i * n + j, TILE_ROWS, TILE_COLUMNS, depth, k, n);
                else
                    tile(left, right, c + i * n + j, rows, columns, depth, k, n);
            }
}
