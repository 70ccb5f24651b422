#include <math.h>
#include <stdint.h>

void softmax_rows(const float *x, float *out, int64_t rows, int64_t length) {
    for (int64_t row = 0; row < rows; row++, x += length, out += length) {
        float top = -INFINITY, total = 0;
        for (int64_t i = 0; i < length; i++) top = x[i] > top ? x[i] : top;
        for (int64_t i = 0; i < length; i++) total += out[i] = expf(x[i] - top);
        for (int64_t i = 0; i < length; i++) out[i] /= total;
    }
}
