#include "cli/synthetic.h"

#define TURN 6.2831853f
// How far the picture moves in a frame, in UV.
#define DRIFT_U 0.013f
#define DRIFT_V (-0.007f)
// As a share of the range. With the first, neighbouring motion vectors would point 20 pixels apart at 4K.
#define CHECKING_NOISE 0.15f
#define TIMING_NOISE 0.015f

enum { PATCH_SIDE = 256 };

DimensionsList synthetic_render_sizes(Context *context, const Graph *graph, DimensionsList given, Dimensions usual) {
    FrameSize allowed = graph_fixed_size(graph, (FrameSize){{usual.width, usual.height}});
    if (!given.count)
        APPEND(context, given, (Dimensions){allowed.render[0], allowed.render[1]});
    return given;
}

FrameSize synthetic_size(const Graph *graph, DimensionsList sizes, DimensionsList displays, int index) {
    Dimensions render = sizes.items[index % sizes.count], display = {0};
    if (!graph_uses_display(graph))
        display = render;
    else if (displays.count)
        display = displays.items[index % displays.count];
    else
        for (int i = 0; i < sizes.count; i++)
            display = (Dimensions){max_int(display.width, 2 * sizes.items[i].width),
                                   max_int(display.height, 2 * sizes.items[i].height)};
    FrameSize size = {{render.width, render.height}, {display.width, display.height}};
    if (!displays.count)
        memcpy(size.display, graph_fixed_size(graph, size).display, sizeof size.display);
    graph_check_size(graph, size);
    return size;
}

typedef struct {
    float u, v, phase; // in turns
} Wave;

static Wave random_wave(uint64_t *seed, float frequency) {
    Wave wave;
    wave.u = frequency * (2 * random_unit(seed) - 1);
    wave.v = frequency * (2 * random_unit(seed) - 1);
    wave.phase = random_unit(seed);
    return wave;
}

static float wave_at(Wave wave, float u, float v) {
    return sinf(TURN * (wave.u * u + wave.v * v + wave.phase));
}

// From 0 to 1. The channels share their edges, as a picture's do. The tensor is the top left of a `whole` picture.
static void draw_channel(Tensor *tensor, const int whole[2], float grain, int input, int channel, int frame) {
    uint64_t shared = (uint64_t)input, own = shared << 32 | (uint64_t)(channel + 1) << 8;
    uint64_t noise = own ^ (uint64_t)(frame + 1) << 44;
    Wave edge = random_wave(&shared, 2), broad = random_wave(&own, 2), fine = random_wave(&own, 9);
    for (int y = 0; y < tensor->height; y++) {
        float *row = tensor_row(tensor, channel, y);
        float v = ((float)y + 0.5f) / (float)whole[1] - DRIFT_V * (float)frame;
        for (int x = 0; x < tensor->width; x++) {
            float u = ((float)x + 0.5f) / (float)whole[0] - DRIFT_U * (float)frame;
            row[x] = 0.3f + 0.2f * wave_at(broad, u, v) + 0.1f * wave_at(fine, u, v) +
                     (wave_at(edge, u, v) > 0 ? 0.25f : 0) + grain * random_unit(&noise);
        }
    }
}

static Tensor synthetic_input(Context *memory, const Graph *graph, int index, FrameSize size, int frame, bool patch) {
    const Input *input = &graph->inputs.items[index];
    Size extent = graph_size(graph, &input->grid, size);
    int side = patch ? PATCH_SIDE : INT32_MAX;
    Tensor tensor =
        tensor_create(memory, input->channels, min_int(extent.logical[0], side), min_int(extent.logical[1], side));
    for (int channel = 0; channel < input->channels; channel++)
        draw_channel(&tensor, extent.logical, patch ? TIMING_NOISE : CHECKING_NOISE, index, channel, frame);
    // --range may have left the typical values outside.
    bool inside = input->typical[0] >= input->range[0] && input->typical[1] <= input->range[1];
    const float *span = inside && input->typical[0] < input->typical[1] ? input->typical : input->range;
    for (size_t i = 0; i < tensor_count(&tensor); i++) {
        float value = span[0] * (1 - tensor.data[i]) + span[1] * tensor.data[i];
        tensor.data[i] = round_to_format(fminf(fmaxf(value, span[0]), span[1]), input->format);
    }
    return tensor;
}

Frame synthetic_frame(Context *memory, const Graph *graph, FrameSize size, int index) {
    Frame frame = {size, NEW(memory, Tensor, graph->inputs.count), graph_default_parameters(memory, graph)};
    for (int i = 0; i < graph->inputs.count; i++)
        frame.inputs[i] = synthetic_input(memory, graph, i, size, index, false);
    uint64_t seed = ~(uint64_t)index;
    for (int i = 0; i < graph->parameters.count; i++) {
        const Parameter *parameter = &graph->parameters.items[i];
        const float *range = parameter->range;
        for (int k = 0; range[0] < range[1] && k < parameter->count; k++)
            frame.parameters[parameter->offset + k] = range[0] + (range[1] - range[0]) * random_unit(&seed);
    }
    return frame;
}

Tensor *synthetic_patches(Context *memory, const Graph *graph, FrameSize size) {
    Tensor *patches = NEW(memory, Tensor, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        patches[i] = synthetic_input(memory, graph, i, size, 0, true);
    return patches;
}
