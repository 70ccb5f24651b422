#include <math.h>
#include <stdint.h>

void kernel(const float *x, float *out, long rows, long columns, long stride_row,
            long stride_column) {
    for (long i = 0; i < rows; i++) {
        const float *row = x + i * stride_row;
        float peak = -INFINITY;
        for (long j = 0; j < columns; j++) {
            peak = fmaxf(peak, row[j * stride_column]);
        }
        float total = 0.0f;
        for (long j = 0; j < columns; j++) {
            total += expf(row[j * stride_column] - peak);
        }
        for (long j = 0; j < columns; j++) {
            out[i * columns + j] = row[j * stride_column] - peak - logf(total);
        }
    }
}
