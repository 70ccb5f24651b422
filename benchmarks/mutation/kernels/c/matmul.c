#include <math.h>
#include <stdint.h>

#define BLOCK 8

void kernel(const float *a, const float *b, float *out, long rows, long columns, long depth,
            long stride_a_row, long stride_a_inner, long stride_b_inner, long stride_b_column) {
    for (long i = 0; i < rows; i++) {
        for (long start = 0; start < columns; start += BLOCK) {
            long count = columns - start < BLOCK ? columns - start : BLOCK;
            for (long j = start; j < start + count; j++) {
                float acc = 0.0f;
                for (long k = 0; k < depth; k++) {
                    float left = a[i * stride_a_row + k * stride_a_inner];
                    acc += left * b[k * stride_b_inner + j * stride_b_column];
                }
                out[i * columns + j] = acc;
            }
        }
    }
}
