#include <math.h>
#include <stdint.h>

void kernel(const float *x, const float *weight, float *out, long rows, long columns) {
    for (long i = 0; i < rows; i++) {
        const float *row = x + i * columns;
        float even = 0.0f;
        float odd = 0.0f;
        for (long j = 0; j < columns / 2; j++) {
            even += row[2 * j] * row[2 * j];
            odd += row[2 * j + 1] * row[2 * j + 1];
        }
        if (columns % 2) {
            even += row[columns - 1] * row[columns - 1];
        }
        float factor = 1.0f / sqrtf((even + odd) / columns + 1e-6f);
        for (long j = 0; j < columns; j++) {
            out[i * columns + j] = row[j] * factor * weight[j];
        }
    }
}
