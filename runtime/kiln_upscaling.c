// Presets, jitter and mip bias.
#include "kiln_upscaling.h"

static uint32_t at_least_one(uint64_t number) {
    return number < 1 ? 1 : number > UINT32_MAX ? UINT32_MAX : (uint32_t)number;
}

uint32_t kiln_preset_render_side(kiln_preset preset, uint32_t display_side) {
    static const uint32_t tenths[] = {10, 13, 15, 17, 20, 30};
    if ((uint32_t)preset >= sizeof tenths / sizeof *tenths)
        return 0;
    return at_least_one((uint64_t)display_side * 10 / tenths[preset]);
}

uint32_t kiln_jitter_phase_count(uint32_t render_width, uint32_t display_width) {
    // One division of exact products, so that a whole result is not rounded down to the one below.
    double render = at_least_one(render_width), display = at_least_one(display_width);
    double count = 8 * display * display / (render * render);
    return count < UINT32_MAX ? at_least_one((uint64_t)count) : UINT32_MAX;
}

// The digits of `index`, mirrored about the point.
static double radical_inverse(uint32_t index, uint32_t base) {
    double sum = 0, place = 1;
    for (; index; index /= base) {
        place /= base;
        sum += place * (index % base);
    }
    return sum;
}

void kiln_jitter(const kiln_plan *plan, uint64_t frame, uint32_t render_width, uint32_t display_width,
                 float jitter[2]) {
    uint32_t index = (uint32_t)(frame % kiln_jitter_phase_count(render_width, display_width)) + 1;
    for (uint32_t axis = 0; axis < 2; axis++)
        jitter[axis] = (float)(2 * radical_inverse(index, 2 + axis) - 1) * plan->jitter_amplitude;
}

// Bit by bit, so that the runtime needs no libm: squaring a number doubles its logarithm.
static double logarithm_2(double x) {
    int whole = 0;
    for (; x < 1; whole--)
        x *= 2;
    for (; x >= 2; whole++)
        x /= 2;
    double sum = whole, place = 1;
    for (int bit = 0; bit < 40; bit++) {
        place /= 2;
        x *= x;
        if (x >= 2) {
            x /= 2;
            sum += place;
        }
    }
    return sum;
}

float kiln_mip_bias(const kiln_plan *plan, uint32_t render_width, uint32_t display_width) {
    return (float)logarithm_2((double)at_least_one(render_width) / at_least_one(display_width)) + plan->mip_offset;
}
