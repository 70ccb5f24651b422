#include <math.h>
#include <stdint.h>

void kernel(const int8_t *x, const int8_t *weight, const float *scale, float *out, long rows,
            long columns, long depth) {
    for (long i = 0; i < rows; i++) {
        for (long j = 0; j < columns; j++) {
            int32_t acc = 0;
            for (long k = 0; k < depth; k++) {
                acc += (x[i * depth + k] - 3) * weight[j * depth + k];
            }
            float y = acc * scale[j];
            out[i * columns + j] = y < 0.0f ? 0.125f * y : y;
        }
    }
}
