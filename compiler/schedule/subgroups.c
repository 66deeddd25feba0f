// How matrix convolutions are shared among a kernel's subgroups.
#include "compiler/schedule/fusion.h"

enum { MAX_SUM_MATRICES = 48, MAX_TILE_ROWS = 8, MAX_STAGED_ROUNDS = 8, MAX_EARLY_FRAGMENTS = 27 };

// The result matrices in one span of a convolution's pixels.
static int span_sums(const Fusion *fusion, const Value *value) {
    return value_span(fusion, value, 1) * 8 * value->packing.planes / fusion_profile(fusion)->matrix[1];
}

int stream_part_shift(const Fusion *fusion, const Step *step) {
    const Value *value = &fusion->values.items[step->anchor];
    const Stage *stage = value_stage(fusion, value);
    int channels = 8 * value->packing.planes / step->parts;
    bool alike = graph_stage(fusion_graph(fusion), stage->conv.source)->channels == stage->channels;
    bool whole = stage->conv.groups > 1 && step->parts > 1 && alike && value_span(fusion, value, 1) == 1 &&
                 channels % fusion_profile(fusion)->matrix[2] == 0 &&
                 channels % (stage->channels / stage->conv.groups) == 0;
    return whole ? channels / 8 : 0;
}

// An input matrix that starts within a pixel needs other weights for every second pixel, unless the sums pair them too.
static MatrixShare rolling_share(const Fusion *fusion, const Step *step) {
    const Value *value = &fusion->values.items[step->anchor],
                *source = &fusion->values.items[value->links.items[0].value];
    const Conv *conv = &value_stage(fusion, value)->conv;
    int k = fusion_profile(fusion)->matrix[2], inputs = 8 * source->packing.planes;
    int pixels_in = value_span(fusion, source, 2), pixels_out = value_span(fusion, value, 1);
    int columns = pixels_in == 1 && pixels_out == 1 ? conv->size[0] : conv_span(conv, 0) + pixels_out - 1;
    int depth = conv->groups > 1 ? min_int(inputs, round_up(inputs / conv->groups, k) + inputs % k) : inputs;
    bool alternates = pixels_in > pixels_out;
    int each = conv->size[1] * ceil_divide(columns * depth + 8 * alternates, k);
    int across = span_sums(fusion, value) / step->parts, sums = across * fusion->kernel->pixels_per_row / pixels_out;
    int read = stream_part_shift(fusion, step) ? inputs / step->parts : inputs;
    return (MatrixShare){sums, across, each * across * (1 + alternates), each * sums,
                         ceil_divide((fusion->kernel->pixels_per_row + conv_span(conv, 0) - 1) * read, k)};
}

static MatrixShare staged_share(const Fusion *fusion, const Step *step) {
    const Value *value = &fusion->values.items[step->anchor];
    const Conv *conv = &value_stage(fusion, value)->conv;
    const int *shape = fusion_profile(fusion)->matrix;
    int across = 8 * value->packing.planes / shape[1] / step->parts, sums = across * step->tile_rows;
    int chunks = ceil_divide(graph_stage(fusion_graph(fusion), conv->source)->channels, shape[2]);
    int taps = conv->size[0] * conv->size[1], lines = (step->tile_rows - 1) * conv->stride[1] + conv_span(conv, 1);
    int column = conv->size[1] * across,
        early = min_int(min_int(fusion->kernel->prefetch, conv->size[0]), MAX_EARLY_FRAGMENTS / column);
    return (MatrixShare){sums,
                         across,
                         across * taps,
                         sums * chunks * taps,
                         chunks * lines * conv->size[0],
                         chunks,
                         chunks > 1 ? early * column : 0};
}

MatrixShare fusion_matrix_share(const Fusion *fusion, const Step *step) {
    return (fusion->staged ? staged_share : rolling_share)(fusion, step);
}

int staged_window(const Fusion *fusion, const Step *step, int axis) {
    const Conv *conv = &value_stage(fusion, &fusion->values.items[step->anchor])->conv;
    return (interval_length(step->region[axis]) - 1) * conv->stride[axis] + conv_span(conv, axis);
}

// A subgroup takes a column of matrices, so that it loads each input row once for all vertical taps, and two or three
// across the channels, so that it loads each of those once for several products.
static const char *divide_staged_step(Fusion *fusion, Step *step) {
    const int *shape = fusion_profile(fusion)->matrix;
    if (fusion->kernel->pixels_per_row != 1)
        return "a tile's pixels_per_row must be 1";
    int total = 8 * fusion->values.items[step->anchor].packing.planes / shape[1],
        across = min_int(3, fusion->kernel->fragments);
    int height = interval_length(step->region[1]);
    while (total % across || (across == 3 && total % 2 == 0))
        across--;
    step->parts = total / across;
    int blocks[2] = {ceil_divide(interval_length(step->region[0]), shape[0]),
                     ceil_divide(height, min_int(fusion->kernel->fragments / across, MAX_TILE_ROWS))};
    step->tile_rows = ceil_divide(height, blocks[1]);
    step->tiles = blocks[0] * blocks[1];
    step->region[0].high = step->region[0].low + blocks[0] * shape[0] - 1;
    step->region[1].high = step->region[1].low + blocks[1] * step->tile_rows - 1;
    int64_t pixels = (int64_t)staged_window(fusion, step, 0) * staged_window(fusion, step, 1);
    int64_t threads = (int64_t)step->tiles * step->parts * fusion_profile(fusion)->subgroup_size;
    return pixels > MAX_STAGED_ROUNDS * threads ? "its threads are too few to load its input" : NULL;
}

// Shares a matrix step among as few subgroups as can hold its weights.
static const char *divide_rolling_step(Fusion *fusion, Step *step) {
    const Profile *profile = fusion_profile(fusion);
    const Value *value = &fusion->values.items[step->anchor];
    int group = fusion->kernel->pixels_per_row;
    if (group % value_span(fusion, value, 1))
        return "its pixels_per_row do not fill a matrix";
    int across = span_sums(fusion, value), width = profile->matrix[0] * group;
    bool grouped = value_stage(fusion, value)->conv.groups > 1;
    step->tiles = ceil_divide(interval_length(step->region[0]), width);
    step->region[0].high = step->region[0].low + step->tiles * width - 1;
    for (step->parts = 1; step->parts <= across; step->parts++) {
        if (across % step->parts || (grouped && step->parts > 1 && !stream_part_shift(fusion, step)))
            continue;
        MatrixShare share = fusion_matrix_share(fusion, step);
        if (share.fragments <= fusion->kernel->fragments && share.sums * (step->warm_up + 1) <= MAX_SUM_MATRICES)
            return NULL;
    }
    return "a convolution's weights do not fit in the \"fragments\" of its subgroups, or its sums in their registers";
}

const char *fusion_assign_subgroups(Fusion *fusion) {
    int subgroups = 0;
    for (int i = 0; i < fusion->steps.count; i++) {
        Step *step = &fusion->steps.items[i];
        if (step->anchor < 0)
            continue;
        const char *refusal = (fusion->staged ? divide_staged_step : divide_rolling_step)(fusion, step);
        if (refusal)
            return refusal;
        step->first_subgroup = subgroups;
        subgroups += step->tiles * step->parts;
    }
    fusion->threads = subgroups * fusion_profile(fusion)->subgroup_size;
    return NULL;
}
