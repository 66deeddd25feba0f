#include "ir/grid.h"

#include "ir/numbers.h"

#include <stdlib.h>

enum { MAX_ADD = 1 << 24 };

const char *base_name(Base base) {
    static const char *const names[BASE_COUNT] = {"render", "display", "unit"};
    return names[base];
}

static bool in_limits(int64_t multiply, int64_t add, int64_t divide) {
    return multiply >= 1 && multiply <= MAX_GRID_RATIO && divide >= 1 && divide <= MAX_GRID_RATIO &&
           llabs(add) <= MAX_ADD;
}

static ExtentStep lowest_terms(ExtentStep step) {
    int common = greatest_divisor(step.multiply, step.divide);
    return (ExtentStep){step.multiply / common, floor_divide(step.add, common), step.divide / common};
}

bool extent_then(Extent *extent, ExtentStep step) {
    if (!in_limits(step.multiply, step.add, step.divide))
        return false;
    Extent result = *extent;
    step = lowest_terms(step);
    // Two steps are one unless the first rounds and the second then multiplies.
    while (result.count && (result.steps[result.count - 1].divide == 1 || step.multiply == 1)) {
        ExtentStep first = result.steps[--result.count];
        result.steps[result.count] = (ExtentStep){0};
        int64_t multiply = (int64_t)first.multiply * step.multiply, divide = (int64_t)first.divide * step.divide;
        int64_t add = (int64_t)first.add * step.multiply + (int64_t)step.add * first.divide;
        if (!in_limits(multiply, add, divide))
            return false;
        step = lowest_terms((ExtentStep){(int)multiply, (int)add, (int)divide});
    }
    if (step.multiply != 1 || step.add != 0 || step.divide != 1) {
        if (result.count == MAX_EXTENT_STEPS)
            return false;
        result.steps[result.count++] = step;
    }
    int64_t multiply = 1, divide = 1;
    for (int i = 0; i < result.count; i++) {
        multiply *= result.steps[i].multiply;
        divide *= result.steps[i].divide;
        if (!in_limits(multiply, 0, divide))
            return false;
        int common = greatest_divisor((int)multiply, (int)divide);
        multiply /= common;
        divide /= common;
    }
    *extent = result;
    return true;
}

int extent_at(const Extent *extent, int base_size) {
    int64_t size = base_size;
    for (int i = 0; i < extent->count; i++) {
        ExtentStep step = extent->steps[i];
        int64_t scaled = size * step.multiply + step.add;
        size = scaled / step.divide - (scaled % step.divide < 0);
    }
    return (int)size;
}

static Ratio ratio_after(Ratio ratio, ExtentStep step) {
    int numerator = ratio.numerator * step.multiply, denominator = ratio.denominator * step.divide;
    int common = greatest_divisor(numerator, denominator);
    return (Ratio){numerator / common, denominator / common};
}

Ratio extent_ratio(const Extent *extent) {
    Ratio ratio = {1, 1};
    for (int i = 0; i < extent->count; i++)
        ratio = ratio_after(ratio, extent->steps[i]);
    return ratio;
}

Ratio ratio_divide(Ratio a, Ratio b) {
    int above = greatest_divisor(a.numerator, b.numerator), below = greatest_divisor(a.denominator, b.denominator);
    return (Ratio){a.numerator / above * (b.denominator / below), a.denominator / below * (b.numerator / above)};
}

int extent_period(const Extent *extent) {
    Ratio ratio = {1, 1};
    int period = 1;
    for (int i = 0; i < extent->count && period <= MAX_GRID_RATIO; i++) {
        ratio = ratio_after(ratio, extent->steps[i]);
        period = least_multiple(period, ratio.denominator);
    }
    return period;
}

bool grid_identical(const Grid *a, const Grid *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

double grid_density(const Grid *grid) {
    Ratio x = extent_ratio(&grid->axis[0]), y = extent_ratio(&grid->axis[1]);
    return (double)x.numerator * y.numerator / x.denominator / y.denominator;
}

int padding_apply(Padding padding, int size) {
    return round_up(size - padding.residue, padding.modulus) + padding.residue;
}

// After this many base pixels, both extents and the padding repeat. Zero if that is unreasonably long.
static int common_period(const Extent *a, const Extent *b, Padding padding) {
    int period_a = extent_period(a), period_b = extent_period(b);
    if (period_a > MAX_GRID_RATIO || period_b > MAX_GRID_RATIO || least_multiple(period_a, period_b) > MAX_GRID_RATIO)
        return 0;
    int period = least_multiple(least_multiple(period_a, period_b), padding.modulus);
    return period <= MAX_GRID_RATIO ? period : 0;
}

bool extents_agree(const Extent *a, const Extent *b, Padding padding) {
    if (memcmp(a, b, sizeof *a) == 0)
        return true;
    int period = common_period(a, b, padding);
    for (int size = padding.residue; size <= padding.residue + period; size += padding.modulus)
        if (extent_at(a, size) != extent_at(b, size))
            return false;
    return period > 0;
}

bool padding_refine(Padding *padding, const Extent *a, const Extent *b) {
    if (extents_agree(a, b, *padding))
        return true;
    int period = common_period(a, b, *padding);
    for (int modulus = padding->modulus; modulus <= period; modulus += padding->modulus) {
        for (int residue = padding->residue; period % modulus == 0 && residue < modulus; residue += padding->modulus) {
            if (extents_agree(a, b, (Padding){modulus, residue})) {
                *padding = (Padding){modulus, residue};
                return true;
            }
        }
    }
    return false;
}
