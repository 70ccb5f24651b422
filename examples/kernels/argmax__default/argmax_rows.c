#include <stdint.h>
#include <string.h>

enum { BLOCK = 128 };

/* An integer that orders as the float does, with NaN above all and -0 equal to +0. */
static inline int32_t key(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    int32_t size = bits & INT32_MAX, negative = -(bits < 0), nan = -(size > 0x7f800000);
    return (((size ^ negative) - negative) & ~nan) | (INT32_MAX & nan);
}

/* The maximum of each block vectorises. Only the winning block is searched for its place. */
void argmax_rows(const float *x, int64_t *out, int64_t rows, int64_t length) {
    for (int64_t row = 0; row < rows; row++, x += length) {
        int32_t best = INT32_MIN;
        int64_t at = 0;
        for (int64_t start = 0; start < length; start += BLOCK) {
            int64_t end = start + BLOCK < length ? start + BLOCK : length;
            int32_t top = INT32_MIN;
            for (int64_t i = start; i < end; i++) {
                int32_t k = key(x[i]);
                top = k > top ? k : top;
            }
            if (top > best) {
                best = top;
                at = start;
            }
        }
        while (key(x[at]) != best) at++;
        out[row] = at;
    }
}
