#include <math.h>
#include <stdint.h>

enum { LANES = 16 }; /* separate running sums, which the compiler may keep in one vector */

void rms_norm(const float *x, const float *weight, float *y, int64_t rows, int64_t width) {
    for (int64_t row = 0; row < rows; row++, x += width, y += width) {
        float lanes[LANES] = {0}, squares = 0;
        int64_t i = 0;
        for (; i + LANES <= width; i += LANES)
            for (int lane = 0; lane < LANES; lane++) lanes[lane] += x[i + lane] * x[i + lane];
        for (; i < width; i++) squares += x[i] * x[i];
        for (int lane = 0; lane < LANES; lane++) squares += lanes[lane];
        float scale = 1 / sqrtf(squares / width + 1e-6f);
        for (i = 0; i < width; i++) y[i] = x[i] * scale * weight[i];
    }
}
