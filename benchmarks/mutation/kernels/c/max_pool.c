#include <math.h>
#include <stdint.h>

void kernel(const float *x, float *out, long channels, long rows, long columns) {
    long out_rows = (rows + 1) / 2;
    long out_columns = (columns + 1) / 2;
    for (long c = 0; c < channels; c++) {
        for (long i = 0; i < out_rows; i++) {
            for (long j = 0; j < out_columns; j++) {
                float best = -INFINITY;
                for (long row = 2 * i - 1; row <= 2 * i + 1; row++) {
                    for (long column = 2 * j - 1; column <= 2 * j + 1; column++) {
                        if (row >= 0 && row < rows && column >= 0 && column < columns) {
                            float value = x[(c * rows + row) * columns + column];
                            best = isnan(value) || value > best ? value : best;
                        }
                    }
                }
                out[(c * out_rows + i) * out_columns + j] = best;
            }
        }
    }
}
