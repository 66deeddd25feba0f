// An upscaler description once it has been checked, and what is made from it.
#ifndef KILN_COMPILER_IMPORT_UPSCALER_DESIGN_H
#define KILN_COMPILER_IMPORT_UPSCALER_DESIGN_H

#include "compiler/import/weights.h"

enum { ENCODER1, ENCODER2, BOTTLENECK, DECODER2, DECODER1, HEAD, CONV_COUNT };
enum { COLOR_CHANNELS = 3, PACKED_GBUFFER_CHANNELS = 5 };

typedef struct {
    Context *context;
    bool depth_input, learned_blend, guided, sharpen, reactive, changing_exposure;
    int gbuffer_channels, weight_count;
    int inputs[CONV_COUNT], outputs[CONV_COUNT];
    const char *tonemap; // the arguments that select it: curve, peak and gamma
    float history_clamp, max_samples, max_alpha, detail_low, detail_high, depth_tolerance;
} Upscaler;

// upscaler_model.c

extern const char *const upscaler_conv_names[CONV_COUNT];
// What upscaler_members() returns.
const char *upscaler_write_members(const Upscaler *upscaler);

// upscaler_seed.c

// Random weights, changed so that the untrained upscaler gives a picture.
Weights *upscaler_untrained_weights(Graph *graph, const Upscaler *upscaler, Weights *seeded);

#endif
