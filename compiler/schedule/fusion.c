// The structure of a kernel, which does not depend on its sizes: values, their links, and steps.
#include "compiler/schedule/fusion.h"

enum { MAX_CELL_PIXELS = 64, MAX_UNIT_SIDE = 256, MAX_SCATTER_SUMS = 128, MAX_STAGED_TAPS = 49 };

// A copy reads the same pixel of its source, which has the same extent.
static const Edge copy_edge = {.reach = {{1, 1, 0, 0}, {1, 1, 0, 0}}, .taps = 1, .tight = true, .elementwise = true};

static void refuse(Fusion *fusion, const char *why, int stage) {
    if (!fusion->refusal)
        fusion->refusal = arena_printf(fusion->context, "'%s' %s", graph_stage(fusion_graph(fusion), stage)->name, why);
}

bool multiplier_suits(const Dataflow *flow, int stage, Multiplier multiplier, Traversal traversal) {
    const Stage *layer = graph_stage(flow->graph, stage);
    const Conv *conv = &layer->conv;
    if (multiplier == MULTIPLIER_GATHER)
        return true;
    if (layer->kind != STAGE_CONV)
        return false;
    bool rolls = traversal == TRAVERSAL_ROWS && conv->stride[0] == 1 && conv->stride[1] == 1;
    if (multiplier == MULTIPLIER_SCATTER)
        return rolls && conv->size[0] * conv_span(conv, 1) * layer->channels <= MAX_SCATTER_SUMS;
    bool stages = traversal == TRAVERSAL_TILE && conv->groups == 1 && conv->size[0] * conv->size[1] <= MAX_STAGED_TAPS;
    return profile_has_matrix(flow->profile) && layer->half && (rolls || stages);
}

static int find_value(const Fusion *fusion, int stage, bool copy) {
    for (int i = fusion->values.count - 1; i >= 0; i--) {
        const Value *value = &fusion->values.items[i];
        if (value->stage == stage && (value->role == ROLE_COPY) == copy && !(copy && value->stored))
            return i;
    }
    return -1;
}

static int add_value(Fusion *fusion, Value value) {
    value.step = -1;
    value.packing = stage_packing(value_stage(fusion, &value));
    value.internal = value_is_made(&value);
    for (int i = 0; i < value.links.count; i++) {
        const Link *link = &value.links.items[i];
        bool internal = fusion->values.items[link->value].internal;
        if (internal && link->edge->computed)
            refuse(fusion, "is read at computed coordinates, so it must come from an earlier kernel",
                   link->edge->source);
        value.internal |= internal;
    }
    APPEND(fusion->context, fusion->values, value);
    return fusion->values.count - 1;
}

static int add_copy(Fusion *fusion, int source, bool stored) {
    Value copy = {.stage = fusion->values.items[source].stage, .role = ROLE_COPY, .stored = stored, .anchor = -1};
    copy.pinned = !stored;
    APPEND(fusion->context, copy.links, (Link){&copy_edge, source});
    return add_value(fusion, copy);
}

static int shared_copy(Fusion *fusion, int source) {
    int copy = find_value(fusion, fusion->values.items[source].stage, true);
    return copy >= 0 ? copy : add_copy(fusion, source, false);
}

static bool is_pinned(const Fusion *fusion, int stage) {
    for (int i = 0; i < fusion->kernel->shared.count; i++)
        if (fusion->kernel->shared.items[i] == stage)
            return true;
    return false;
}

static void add_links(Fusion *fusion, Value *value);

// The value through which this kernel reads a stage that is not its own, or one of its own that has been added.
static int value_of_source(Fusion *fusion, int stage) {
    int known = find_value(fusion, stage, false);
    if (known >= 0)
        return known;
    Value value = {.stage = stage, .role = ROLE_EXTERNAL, .anchor = -1};
    if (fusion->schedule->flow->facts[stage].floats) {
        value.role = ROLE_RECOMPUTED;
        add_links(fusion, &value);
    }
    return add_value(fusion, value);
}

static void add_links(Fusion *fusion, Value *value) {
    const Facts *facts = &fusion->schedule->flow->facts[value->stage];
    for (int i = 0; i < facts->edges.count; i++) {
        Link link = {&facts->edges.items[i], value_of_source(fusion, facts->edges.items[i].source)};
        APPEND(fusion->context, value->links, link);
    }
}

static int matrix_channels(const Fusion *fusion, int channels) {
    const int *shape = fusion_profile(fusion)->matrix;
    bool dense = (channels <= 8 || fusion->kernel->dense) && !fusion->staged;
    return round_up(channels, dense ? 8 : max_int(shape[1], shape[2]));
}

// The last matrix convolution that a value depends on, or -1.
static int latest_anchor(const Fusion *fusion, const int *latest, const Value *value) {
    int anchor = -1;
    for (int i = 0; fusion->has_matrix && i < value->links.count; i++) {
        int source = value->links.items[i].value;
        const Value *from = &fusion->values.items[source];
        anchor = max_int(anchor, from->role == ROLE_OWNED
                                     ? latest[fusion->schedule->position[from->stage] - fusion->kernel->first]
                                     : latest_anchor(fusion, latest, from));
    }
    return anchor;
}

// A matrix entry does not know its pixel.
static bool suits_fragments(const Stage *stage) {
    for (int i = 0; i < stage->map.node_count; i++)
        if (stage->map.nodes[i].kind == NODE_COORDINATE)
            return false;
    return stage->half;
}

// The convolution on whose result matrices a map can run, with its other sources loaded as matrices too; or -1.
static int find_anchor(const Fusion *fusion, const int *latest, const Value *value) {
    const Stage *stage = value_stage(fusion, value);
    int anchor = latest_anchor(fusion, latest, value);
    if (anchor < 0 || fusion->staged || stage->kind != STAGE_MAP || !suits_fragments(stage))
        return -1;
    bool reads_fragments = false;
    for (int i = 0; i < value->links.count; i++) {
        const Link *link = &value->links.items[i];
        const Value *source = &fusion->values.items[link->value];
        if (!link->edge->elementwise || link->edge->remaps || !stage_held_as_half(value_stage(fusion, source)))
            return -1;
        if (source->anchor == anchor ? link->edge->needs_zero || source->pinned
                                     : latest_anchor(fusion, latest, source) == anchor)
            return -1;
        reads_fragments |= source->anchor == anchor;
    }
    return reads_fragments ? anchor : -1;
}

// Redirects a link through shared memory where the reader needs that or the schedule asks for it.
static void stage_link(Fusion *fusion, const Value *reader, Link *link) {
    const Value *source = &fusion->values.items[link->value];
    const Stage *stage = value_stage(fusion, source);
    bool owned = source->role == ROLE_OWNED;
    if (reader->anchor >= 0 && fusion->staged) {
        if (source->internal)
            refuse(fusion, "is staged, so its input must come from an earlier kernel", reader->stage);
    } else if (reader->anchor >= 0 && source->anchor != reader->anchor) {
        if (!owned || !stage_held_as_half(stage))
            link->value = shared_copy(fusion, link->value);
        fusion->values.items[link->value].interleaved = true;
    } else if (!owned && is_pinned(fusion, source->stage) && !link->edge->computed &&
               !(link->edge->remaps && stage->kind == STAGE_STATE)) {
        link->value = shared_copy(fusion, link->value);
    }
}

static void add_member(Fusion *fusion, int *latest, int member) {
    const Schedule *schedule = fusion->schedule;
    int stage = schedule_stage(schedule, fusion->kernel, member);
    Value value = {.stage = stage, .role = ROLE_OWNED, .pinned = is_pinned(fusion, stage)};
    value.multiplier = fusion->kernel->multipliers[member];
    add_links(fusion, &value);
    bool matrix = value.multiplier == MULTIPLIER_MATRIX;
    value.anchor = matrix ? INT32_MAX : find_anchor(fusion, latest, &value);
    for (int i = 0; i < value.links.count; i++)
        stage_link(fusion, &value, &value.links.items[i]);
    if (matrix)
        value.anchor = fusion->values.count;
    latest[member] = matrix ? value.anchor : latest_anchor(fusion, latest, &value);
    bool stored = schedule->flow->facts[stage].is_output || fusion_keeps(fusion, &value);
    value.stored = stored && value.anchor < 0;
    value.interleaved = value.anchor >= 0;
    int index = add_value(fusion, value);
    if (stored && value.anchor >= 0)
        add_copy(fusion, index, true);
}

static void check_members(Fusion *fusion) {
    const KernelSchedule *kernel = fusion->kernel;
    const Graph *graph = fusion_graph(fusion);
    int first = schedule_stage(fusion->schedule, kernel, 0);
    for (int i = 0; i < kernel->count; i++) {
        int stage = schedule_stage(fusion->schedule, kernel, i);
        Multiplier multiplier = kernel->multipliers[i];
        if (fusion->staged && multiplier == MULTIPLIER_MATRIX)
            refuse(fusion, "is a second matrix convolution in one tile", stage);
        fusion->has_matrix |= multiplier == MULTIPLIER_MATRIX;
        fusion->staged = fusion->has_matrix && kernel->traversal == TRAVERSAL_TILE;
        fusion->columns |= multiplier == MULTIPLIER_SCATTER;
        if (graph_stage(graph, stage)->grid.base != graph_stage(graph, first)->grid.base)
            refuse(fusion, "has no fixed scale to the kernel's other layers", stage);
        if (graph_stage(graph, stage)->kind == STAGE_REDUCE ? kernel->count > 1 || kernel->traversal != TRAVERSAL_REDUCE
                                                            : kernel->traversal == TRAVERSAL_REDUCE)
            refuse(fusion, "does not suit the traversal: \"reduce\" is for a reduction, alone", stage);
        if (!multiplier_suits(fusion->schedule->flow, stage, multiplier, kernel->traversal))
            refuse(fusion, "cannot use that multiplier with this traversal and profile", stage);
        if (fusion->has_matrix && fusion->columns)
            refuse(fusion, "mixes \"scatter\" and \"matrix\" in one kernel", stage);
    }
}

static void check_bindings(Fusion *fusion) {
    const Dataflow *flow = fusion->schedule->flow;
    int buffers = 0, sampled = 0, written = 0;
    bool weights = false;
    for (int i = 0; i < fusion->values.count; i++) {
        const Value *value = &fusion->values.items[i];
        const Facts *facts = &flow->facts[dataflow_holder(flow, value->stage)];
        weights |= value_is_conv(fusion, value);
        if (value->role == ROLE_EXTERNAL)
            ++*(value_is_image(fusion, value) ? &sampled : &buffers);
        if (value->stored && fusion_keeps(fusion, value))
            ++*(facts->in_texture ? &written : &buffers);
        for (int k = 0; value->stored && k < flow->graph->outputs.count; k++)
            written += flow->graph->outputs.items[k].stage == value->stage;
    }
    if (buffers + weights > flow->profile->storage_buffers || sampled > flow->profile->sampled_images ||
        written > flow->profile->storage_images)
        fusion->refusal = arena_printf(
            fusion->context,
            "its buffers, images to read and images to write number %d, %d and %d; the profile allows %d, %d and %d",
            buffers + weights, sampled, written, flow->profile->storage_buffers, flow->profile->sampled_images,
            flow->profile->storage_images);
}

static void find_scales(Fusion *fusion, int axis) {
    int numerator = 0, denominator = 1; // of the greatest ratio that divides every value's
    int stretch = axis == 1 && fusion_streams(fusion) ? max_int(fusion->kernel->rows_per_turn, 1) : 1;
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < fusion->values.count && !fusion->refusal; i++) {
            Value *value = &fusion->values.items[i];
            if (!value->internal)
                continue;
            Ratio ratio = extent_ratio(&value_stage(fusion, value)->grid.axis[axis]);
            if (pass == 0) {
                numerator = greatest_divisor(numerator, ratio.numerator);
                denominator = least_multiple(denominator, ratio.denominator);
            } else {
                value->scale[axis] =
                    ratio.numerator / max_int(numerator, 1) * (denominator / ratio.denominator) * stretch;
            }
            if (denominator > MAX_GRID_RATIO || value->scale[axis] > MAX_UNIT_SIDE)
                refuse(fusion, "differs too much in scale from the kernel's other layers", value->stage);
        }
    }
}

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
    if (value->interleaved)
        value->packing = (Packing){true, 4, 8, matrix_channels(fusion, stage->channels) / 8};
    int points = value_points(fusion, value, 0) * value_points(fusion, value, 1);
    if (points > MAX_CELL_PIXELS)
        refuse(fusion, "would have too many pixels in each thread", value->stage);
    if (value->multiplier == MULTIPLIER_SCATTER && points > 1)
        refuse(fusion, "scatters, so it must be on the kernel's coarsest grid", value->stage);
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

Fusion *fusion_create(Context *context, const Schedule *schedule, const KernelSchedule *kernel) {
    Fusion *fusion = NEW(context, Fusion, 1);
    *fusion = (Fusion){.context = context, .schedule = schedule, .kernel = kernel};
    check_members(fusion);
    int latest[MAX_KERNEL_STAGES];
    for (int i = 0; i < kernel->count && !fusion->refusal; i++)
        add_member(fusion, latest, i);
    if (!fusion->refusal)
        check_bindings(fusion);
    find_scales(fusion, 0);
    find_scales(fusion, 1);
    if (fusion->refusal)
        return fusion;
    find_depths(fusion);
    group_steps(fusion);
    int *seen = NEW(context, int, fusion->values.count);
    for (int i = 0; i < fusion->steps.count; i++)
        list_step_values(fusion, i, seen);
    for (int i = 0; i < fusion->values.count; i++)
        if (value_is_made(&fusion->values.items[i]))
            finish_value(fusion, i);
    fusion->needs = NEW(context, Interval, fusion->values.count);
    for (int i = 0; i < fusion->steps.count; i++) {
        Step *step = &fusion->steps.items[i];
        step->slices = count_slices(fusion, step);
        if (fusion_streams(fusion) && !step->multiplies)
            step->loaded_words = count_loaded_words(fusion, step);
    }
    return fusion;
}
