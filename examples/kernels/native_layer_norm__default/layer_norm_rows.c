#include <math.h>
#include <stdint.h>

enum { LANES = 16 };

/* Separate running sums, which the compiler may keep in one vector. */
static inline float sum_of(const float *x, int64_t length, float centre, int squared) {
    float lanes[LANES] = {0}, total = 0;
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        for (int lane = 0; lane < LANES; lane++) {
            float gap = x[i + lane] - centre;
            lanes[lane] += squared ? gap * gap : gap;
        }
    for (; i < length; i++) total += squared ? (x[i] - centre) * (x[i] - centre) : x[i] - centre;
    for (int lane = 0; lane < LANES; lane++) total += lanes[lane];
    return total;
}

/* Two passes: E[x^2] - E[x]^2 would cancel on data far from zero. */
void layer_norm_rows(const float *x, const float *weight, const float *bias, float *out,
                     float *means, float *rstds, int64_t rows, int64_t length, double eps) {
    for (int64_t row = 0; row < rows; row++, x += length, out += length) {
        float mean = length ? sum_of(x, length, 0, 0) / length : 0;
        float rstd = 1 / sqrtf(sum_of(x, length, mean, 1) / length + (float)eps);
        for (int64_t i = 0; i < length; i++)
            out[i] = (x[i] - mean) * rstd * (weight ? weight[i] : 1) + (bias ? bias[i] : 0);
        means[row] = mean;
        rstds[row] = rstd;
    }
}
