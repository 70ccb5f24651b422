#include <math.h>
#include <stdint.h>

void kernel(const float *x, const float *weight, const float *bias, float *out, long channels,
            long length, long filters, long taps, long out_length) {
    for (long i = 0; i < filters; i++) {
        for (long j = 0; j < out_length; j++) {
            float acc = bias[i];
            for (long c = 0; c < channels; c++) {
                for (long k = 0; k < taps; k++) {
                    long at = 2 * j + k - 1;
                    if (at >= 0 && at < length) {
                        acc += x[c * length + at] * weight[(i * channels + c) * taps + k];
                    }
                }
            }
            out[i * out_length + j] = acc;
        }
    }
}
