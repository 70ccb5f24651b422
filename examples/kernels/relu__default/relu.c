#include <stdint.h>

void relu(const float *x, float *out, int64_t count) {
    /* Not fmaxf, which would turn NaN into 0. */
    for (int64_t i = 0; i < count; i++) out[i] = x[i] < 0 ? 0 : x[i];
}
