// Each function reduces its argument exactly, or nearly so, and sums a Taylor series to about 1e-13.
#include "ir/elementary.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

static const double ln2 = 0x1.62e42fefa39efp-1, half_pi = 0x1.921fb54442d18p0, half_pi_rest = 0x1.1a62633145c07p-54;

// e^x - 1, for |x| <= 0.35.
static double exp_series(double x) {
    double square = x * x, fourth = square * square;
    double low = 1.0 / 2 + x * (1.0 / 6) + square * (1.0 / 24 + x * (1.0 / 120));
    double middle = 1.0 / 720 + x * (1.0 / 5040) + square * (1.0 / 40320 + x * (1.0 / 362880));
    double high = 1.0 / 3628800 + x * (1.0 / 39916800);
    return x + square * (low + fourth * (middle + fourth * high));
}

// Only as far as a float reaches.
static double wide_exp(double x) {
    if (!(fabs(x) < 200))
        return x > 0 ? INFINITY : x < 0 ? 0 : x;
    int twos = (int)(x * (1 / ln2) + 512.5) - 512;
    uint64_t bits = (uint64_t)(twos + 1023) << 52;
    double scale;
    memcpy(&scale, &bits, sizeof scale);
    return scale * (1 + exp_series(x - twos * ln2));
}

static double wide_log(double x) {
    if (!(x > 0) || isinf(x))
        return x == 0 ? -INFINITY : x < 0 ? NAN : x;
    int twos;
    frexp(x * 0x1.6a09e667f3bcdp-1, &twos);
    // With the fraction within a factor of sqrt(2) of 1, its logarithm is 2 atanh(ratio).
    double fraction = ldexp(x, -twos), ratio = (fraction - 1) / (fraction + 1), square = ratio * ratio, sum = 0;
    static const double terms[] = {2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2};
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++)
        sum = sum * square + terms[i];
    return twos * ln2 + ratio * sum;
}

float elementary_exp(float x) {
    return (float)wide_exp(x);
}

float elementary_log(float x) {
    return (float)wide_log(x);
}

float elementary_pow(float x, float y) {
    if (y == 0 || x == 1 || (x == -1 && isinf(y)))
        return 1;
    if (x < 0 && isfinite(x) && y != floorf(y))
        return NAN;
    float magnitude = (float)wide_exp(y * wide_log(fabsf(x)));
    return signbit(x) && fabsf(fmodf(y, 2)) == 1 ? -magnitude : magnitude;
}

float elementary_tanh(float x) {
    double twice = 2.0 * fabsf(x);
    if (twice > 40)
        return copysignf(1, x);
    double rise = twice < 0.35 ? exp_series(twice) : wide_exp(twice) - 1;
    return copysignf((float)(rise / (rise + 2)), x);
}

// sin(x + quarters * pi / 2), for x >= 0.
static float shifted_sine(double x, int quarters) {
    if (!isfinite(x))
        return NAN;
    double rest = fmod(x, 4 * half_pi);
    int within = (int)(rest / half_pi + 0.5);
    rest = fmod(rest - within * half_pi - (within + (x - rest) / half_pi) * half_pi_rest, half_pi);
    quarters += within;
    double sum = 1;
    for (int power = 15 - (quarters & 1); power > 1; power -= 2)
        sum = 1 - sum * rest * rest / (power * (power - 1));
    sum *= quarters & 1 ? 1 : rest;
    return (float)(quarters & 2 ? -sum : sum);
}

float elementary_sin(float x) {
    float sine = shifted_sine(fabsf(x), 0);
    return signbit(x) ? -sine : sine;
}

float elementary_cos(float x) {
    return shifted_sine(fabsf(x), 1);
}
