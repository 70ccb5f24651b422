#include <math.h>
#include <stdint.h>

void kernel(const float *x, const int64_t *segment, float *out, long rows, long columns,
            long segments, long stride_row, long stride_column) {
    for (long k = 0; k < segments; k++) {
        for (long j = 0; j < columns; j++) {
            float total = 0.0f;
            int32_t count = 0;
            for (long i = 0; i < rows; i++) {
                if (segment[i] == k) {
                    total += x[i * stride_row + j * stride_column];
                    count += 1;
                }
            }
            out[k * columns + j] = count > 0 ? total / count : 0.0f;
        }
    }
}
