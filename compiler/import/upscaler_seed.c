// The weights of an upscaler that has only a seed: where training starts.
#include "compiler/import/upscaler_design.h"

// Scales a 3x3 kernel down, and makes it give nothing on a flat area.
static void keep_faint_edges(float *taps) {
    float mean = 0;
    for (int i = 0; i < 9; i++)
        mean += taps[i] / 9;
    for (int i = 0; i < 9; i++)
        taps[i] = 0.1f * (taps[i] - mean);
}

// Random weights alone would make noise. So the first three channels carry the colour from the first convolution along
// the outer skip to the head, and all else only marks the edges: the untrained picture is nearly a bilinear one.
static void pass_color_through(int conv, int inputs, int outputs, float *kernel, float *bias) {
    // These cancel along the way, and keep chroma above the ReLUs' zero.
    static const float lifts[CONV_COUNT] = {[ENCODER1] = 0.5f, [DECODER2] = 0.25f, [DECODER1] = -0.25f, [HEAD] = -0.5f};
    for (int c = 0; lifts[conv] != 0 && c < min_int(COLOR_CHANNELS, outputs); c++) {
        float *row = kernel + (ptrdiff_t)c * inputs * 9;
        for (int i = 0; i < inputs; i++)
            keep_faint_edges(row + (ptrdiff_t)i * 9);
        bias[c] = lifts[conv];
        if (conv != DECODER2 && c < inputs)
            row[c * 9 + 4] += 1;
    }
}

// A guided head corrects a picture that is there already, so it starts with faint corrections. No ReLU starts dead.
static void start_faint(int conv, int inputs, int outputs, float *kernel, float *bias) {
    for (int i = 0; conv == HEAD && i < outputs * inputs * 9; i++)
        kernel[i] *= 0.01f;
    for (int c = 0; c < outputs; c++)
        bias[c] = conv != HEAD ? 0.1f : c < COLOR_CHANNELS ? 0 : 1;
}

Weights *upscaler_untrained_weights(Graph *graph, const Upscaler *upscaler, Weights *seeded) {
    float *blob = NEW(graph->context, float, upscaler->weight_count), *next = blob;
    for (int conv = 0; conv < CONV_COUNT; conv++) {
        int inputs = upscaler->inputs[conv], outputs = upscaler->outputs[conv];
        WeightRequest kernel =
            weights_of_conv(graph->context, upscaler_conv_names[conv], (int[]){outputs, inputs, 3, 3});
        WeightRequest bias = weights_of_bias(graph->context, upscaler_conv_names[conv], outputs);
        size_t count = weight_request_count(&kernel);
        memcpy(next, weights_take(seeded, kernel), count * sizeof *next);
        memcpy(next + count, weights_take(seeded, bias), (size_t)outputs * sizeof *next);
        (upscaler->guided ? start_faint : pass_color_through)(conv, inputs, outputs, next, next + count);
        next += count + outputs;
    }
    graph->weight_count = 0; // they are counted as the layers take them from the blob
    return weights_from_floats(graph, blob, (size_t)upscaler->weight_count);
}
