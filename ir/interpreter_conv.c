// The interpreter's convolution. For each run of pixels it gathers what every tap sees; an output channel is then the
// bias plus the weighted taps, summed in the order of the weights.
#include "ir/interpreter_stages.h"

typedef float Run[RUN];

// `row` is NULL above and below the image.
static void gather_tap(const float *row, int width, int first, int stride, float *tap) {
    if (row && stride == 1 && first >= 0 && first + RUN <= width) {
        copy_run(tap, row + first, RUN);
        return;
    }
    for (int i = 0; i < RUN; i++) {
        int x = first + i * stride;
        tap[i] = row && x >= 0 && x < width ? row[x] : 0;
    }
}

static void gather_taps(const Conv *conv, const Tensor *source, int group, int x, int y, Run *taps) {
    int channels = source->channels / conv->groups;
    for (int channel = group * channels; channel < (group + 1) * channels; channel++) {
        for (int tap_y = 0; tap_y < conv->size[1]; tap_y++) {
            int from_y = y * conv->stride[1] + tap_y * conv->dilation[1] - conv->pad_before[1];
            const float *row = from_y >= 0 && from_y < source->height ? tensor_row(source, channel, from_y) : NULL;
            for (int tap_x = 0; tap_x < conv->size[0]; tap_x++) {
                int first = x * conv->stride[0] + tap_x * conv->dilation[0] - conv->pad_before[0];
                gather_tap(row, source->width, first, conv->stride[0], *taps++);
            }
        }
    }
}

// Checks in this loop make the sanitized tests of large networks dozens of times slower. The fuzzers, which clang
// builds, keep them.
#if ADDRESS_SANITIZED && defined __GNUC__ && !defined __clang__
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))
#else
#define UNCHECKED
#endif

UNCHECKED WIDE_VECTORS static void sum_taps(const float *restrict taps, const float *restrict weights, int tap_count,
                                            float bias, float *restrict sums) {
    for (int i = 0; i < RUN; i++)
        sums[i] = bias;
    int tap = 0;
    // Four taps at a time, in the same order, to store the sums less often.
    for (; tap + 4 <= tap_count; tap += 4, taps += (ptrdiff_t)4 * RUN)
        for (int i = 0; i < RUN; i++)
            sums[i] = sums[i] + weights[tap] * taps[i] + weights[tap + 1] * taps[RUN + i] +
                      weights[tap + 2] * taps[2 * RUN + i] + weights[tap + 3] * taps[3 * RUN + i];
    for (; tap < tap_count; tap++, taps += RUN)
        for (int i = 0; i < RUN; i++)
            sums[i] += weights[tap] * taps[i];
}

void interpret_conv(Context *scratch, const Conv *conv, const Tensor *source, Tensor *result) {
    int tap_count = source->channels / conv->groups * conv->size[0] * conv->size[1];
    int group_outputs = result->channels / conv->groups;
    Run *taps = NEW(scratch, Run, tap_count), sums;
    for (int y = 0; y < result->height; y++) {
        for (int x = 0; x < result->width; x += RUN) {
            for (int channel = 0; channel < result->channels; channel++) {
                if (channel % group_outputs == 0)
                    gather_taps(conv, source, channel / group_outputs, x, y, taps);
                sum_taps(*taps, conv->weights + (size_t)channel * tap_count, tap_count, conv->bias[channel], sums);
                copy_run(tensor_row(result, channel, y) + x, sums, min_int(RUN, result->width - x));
            }
        }
    }
}
