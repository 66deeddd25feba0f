// Groups a kernel's values into steps, and finds how each step's work can be shared among threads.
#include "compiler/schedule/fusion.h"

enum { MAX_CELL_PIXELS = 64 };

// Whether a reader takes its source straight from registers, if nothing else keeps them apart.
static bool can_join(const Fusion *fusion, const Value *reader, const Link *link) {
    const Value *source = &fusion->values.items[link->value];
    if (reader->anchor >= 0 || source->anchor >= 0)
        return reader->anchor == source->anchor;
    return link->edge->tight && !source->pinned && reader->multiplier != MULTIPLIER_SCATTER;
}

static bool raise_depth(Value *value, int depth) {
    bool raised = depth > value->depth;
    value->depth = max_int(value->depth, depth);
    return raised;
}

// Each value is made as late as its readers allow.
static void find_depths(Fusion *fusion) {
    Value *values = fusion->values.items;
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = fusion->values.count - 1; i >= 0; i--) {
            if (values[i].anchor >= 0)
                changed |= raise_depth(&values[i], values[values[i].anchor].depth);
            for (int k = 0; k < values[i].links.count; k++) {
                const Link *link = &values[i].links.items[k];
                Value *source = &values[link->value];
                changed |= raise_depth(source, values[i].depth + !can_join(fusion, &values[i], link));
                source->zeroed |= link->edge->needs_zero && !(fusion->staged && source->anchor >= 0);
                source->remapped |= link->edge->remaps || (values[i].role == ROLE_RECOMPUTED && values[i].remapped);
            }
        }
    }
}

static int find_leader(const int *leaders, int value) {
    while (leaders[value] != value)
        value = leaders[value];
    return value;
}

// A step is a set of values of one depth that are joined by links.
static void group_steps(Fusion *fusion) {
    Value *values = fusion->values.items;
    int count = fusion->values.count, *leaders = NEW(fusion->context, int, count), deepest = 0;
    for (int i = 0; i < count; i++) {
        leaders[i] = i;
        deepest = max_int(deepest, values[i].depth);
        for (int k = 0; k < values[i].links.count; k++) {
            const Link *link = &values[i].links.items[k];
            if (values[link->value].internal && values[link->value].depth == values[i].depth)
                leaders[find_leader(leaders, link->value)] = i;
        }
    }
    int *steps = NEW(fusion->context, int, count); // for each leader: its step + 1
    for (int depth = deepest; depth >= 0; depth--) {
        for (int i = 0; i < count; i++) {
            if (values[i].depth != depth || !value_is_made(&values[i]))
                continue;
            int leader = find_leader(leaders, i);
            if (!steps[leader]) {
                APPEND(fusion->context, fusion->steps, (Step){.anchor = values[i].anchor, .depth = depth});
                steps[leader] = fusion->steps.count;
            }
            values[i].step = steps[leader] - 1;
        }
    }
    for (int i = 0; i < count; i++) {
        int step = values[i].internal ? steps[find_leader(leaders, i)] - 1 : -1;
        for (int axis = 0; step >= 0 && axis < 2; axis++) {
            int *cells = &fusion->steps.items[step].cells[axis];
            *cells = fusion->columns ? 1 : greatest_divisor(*cells, values[i].scale[axis]);
        }
    }
}

static void list_step_values(Fusion *fusion, int index, int *seen) {
    Step *step = &fusion->steps.items[index];
    for (int i = fusion->values.count - 1; i >= 0; i--) {
        Value *value = &fusion->values.items[i];
        if (value->step != index && seen[i] != index + 1)
            continue;
        if (value->step != index && value->role != ROLE_RECOMPUTED) {
            APPEND(fusion->context, step->sources, i);
            value->home = value_is_made(value) ? HOME_SHARED : HOME_NONE;
            continue;
        }
        APPEND(fusion->context, step->visits, i);
        for (int k = 0; k < value->links.count; k++)
            seen[value->links.items[k].value] = index + 1;
    }
}

static void finish_value(Fusion *fusion, int index) {
    Value *value = &fusion->values.items[index];
    const Stage *stage = value_stage(fusion, value);
    Step *step = &fusion->steps.items[value->step];
    if (value->stored || value->home != HOME_NONE)
        APPEND(fusion->context, step->sinks, index);
    // Outside the image a map may give NaN, which a matrix would spread to the pixels that share its row.
    value->zeroed |= value->interleaved && value->anchor < 0;
    if (value->interleaved) {
        int channels = fusion->staged ? matrix_channels(fusion_profile(fusion), stage->channels)
                                      : stream_channels(fusion_profile(fusion), stage->channels, fusion->kernel->dense);
        value->packing = (Packing){true, 4, 8, channels / 8};
    }
    int points = value_points(fusion, value, 0) * value_points(fusion, value, 1);
    if (points > MAX_CELL_PIXELS)
        fusion_refuse(fusion, "would have too many pixels in each thread", value->stage);
    if (value->multiplier == MULTIPLIER_SCATTER && points > 1)
        fusion_refuse(fusion, "scatters, so it must be on the kernel's coarsest grid", value->stage);
    step->multiplies |= value_is_conv(fusion, value);
    if (value->multiplier != MULTIPLIER_GATHER && !fusion->staged)
        step->warm_up = max_int(step->warm_up, conv_span(&stage->conv, 1) - 1);
}

// The longest stretch of channels that divides every piece of a concat, and their places in their sources.
static int concat_stretch(const Stage *stage) {
    const Map *map = &stage->map;
    int stretch = stage->channels;
    for (int channel = 0; channel < stage->channels; channel++) {
        const Node *node = &map->nodes[map->results[channel]];
        if (node->kind != NODE_READ)
            return 1;
        if (!channel || !node_continues(node, &map->nodes[map->results[channel - 1]]))
            stretch = greatest_divisor(greatest_divisor(stretch, channel), node->channel);
    }
    return stretch;
}

// The same code makes each plane in a stretch of this many channels, from the planes that are as far into its sources.
// Zero stands for any number. `offsets` gathers a divisor of the channels by which reads are shifted.
static int repeating_stretch(const Fusion *fusion, const Value *value, int *offsets) {
    const Stage *stage = value_stage(fusion, value);
    if (value->stored && (fusion->schedule->flow->facts[value->stage].is_output || value_is_image(fusion, value)))
        return 1;
    if (value->role == ROLE_COPY)
        return 0;
    if (stage->kind != STAGE_MAP)
        return 1;
    bool repeats = true;
    for (const Node *node = stage->map.nodes; node < stage->map.nodes + stage->map.node_count; node++) {
        repeats &=
            node->kind != NODE_TABLE && (!node_reads(node) || (node->kind == NODE_READ && node->channel_stride == 1));
        for (int axis = 0; axis < 2; axis++)
            *offsets = greatest_divisor(*offsets, node->access.axis[axis].channel_step);
        if (stage->map.channelwise)
            *offsets = greatest_divisor(*offsets, node->channel);
    }
    return stage->map.channelwise ? !repeats : concat_stretch(stage);
}

// A stream's row has few pixels, so work that treats channels alike is spread over the threads by planes too.
static int count_slices(const Fusion *fusion, const Step *step) {
    int channels = step_channels(fusion, step), stretch = 0, offsets = 0;
    for (int i = 0; fusion_streams(fusion) && i < step->visits.count && stretch != 1; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        bool differs = value_is_made(value) && value_stage(fusion, value)->channels != channels;
        stretch = differs ? 1 : greatest_divisor(stretch, repeating_stretch(fusion, value, &offsets));
    }
    stretch = greatest_divisor(channels, stretch ? greatest_divisor(stretch, offsets) : 0);
    return fusion_streams(fusion) && stretch % 8 == 0 ? stretch / 8 : 1;
}

int step_batch(const Fusion *fusion, const Step *step) {
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        if (value_is_conv(fusion, value) && value_points(fusion, value, 0) * value_points(fusion, value, 1) > 1)
            return MAX_BATCH / 2;
    }
    return MAX_BATCH;
}

// None can be issued early if some are at computed coordinates, which may wait for other loads.
static int count_loaded_words(const Fusion *fusion, const Step *step) {
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        for (int k = 0; k < value->links.count; k++)
            if (value->links.items[k].edge->computed)
                return 0;
    }
    int *pixels = NEW(fusion->context, int, fusion->values.count), words = 0;
    step_count_pixels(fusion, step, pixels);
    for (int i = 0; i < step->sources.count; i++) {
        const Value *source = &fusion->values.items[step->sources.items[i]];
        if (source->role == ROLE_EXTERNAL)
            words += pixels[step->sources.items[i]] * step_source_words(fusion, step, source);
    }
    return words;
}

void fusion_find_steps(Fusion *fusion) {
    find_depths(fusion);
    group_steps(fusion);
    int *seen = NEW(fusion->context, int, fusion->values.count);
    for (int i = 0; i < fusion->steps.count; i++)
        list_step_values(fusion, i, seen);
    for (int i = 0; i < fusion->values.count; i++)
        if (value_is_made(&fusion->values.items[i]))
            finish_value(fusion, i);
    fusion->needs = NEW(fusion->context, Interval, fusion->values.count);
    for (int i = 0; i < fusion->steps.count; i++) {
        Step *step = &fusion->steps.items[i];
        step->slices = count_slices(fusion, step);
        if (fusion_streams(fusion) && !step->multiplies)
            step->loaded_words = count_loaded_words(fusion, step);
    }
}
