// A kernel's values and the links between them, which do not depend on its sizes.
#include "compiler/schedule/fusion.h"

enum { MAX_UNIT_SIDE = 256, MAX_SCATTER_SUMS = 128, MAX_STAGED_TAPS = 49 };

// A copy reads the same pixel of its source, which has the same extent.
static const Edge copy_edge = {.reach = {{1, 1, 0, 0}, {1, 1, 0, 0}}, .taps = 1, .tight = true, .elementwise = true};

void fusion_refuse(Fusion *fusion, const char *why, int stage) {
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
            fusion_refuse(fusion, "is read at computed coordinates, so it must come from an earlier kernel",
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
            fusion_refuse(fusion, "is staged, so its input must come from an earlier kernel", reader->stage);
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
            fusion_refuse(fusion, "is a second matrix convolution in one tile", stage);
        fusion->has_matrix |= multiplier == MULTIPLIER_MATRIX;
        fusion->staged = fusion->has_matrix && kernel->traversal == TRAVERSAL_TILE;
        fusion->columns |= multiplier == MULTIPLIER_SCATTER;
        if (graph_stage(graph, stage)->grid.base != graph_stage(graph, first)->grid.base)
            fusion_refuse(fusion, "has no fixed scale to the kernel's other layers", stage);
        if (graph_stage(graph, stage)->kind == STAGE_REDUCE ? kernel->count > 1 || kernel->traversal != TRAVERSAL_REDUCE
                                                            : kernel->traversal == TRAVERSAL_REDUCE)
            fusion_refuse(fusion, "does not suit the traversal: \"reduce\" is for a reduction, alone", stage);
        if (!multiplier_suits(fusion->schedule->flow, stage, multiplier, kernel->traversal))
            fusion_refuse(fusion, "cannot use that multiplier with this traversal and profile", stage);
        if (fusion->has_matrix && fusion->columns)
            fusion_refuse(fusion, "mixes \"scatter\" and \"matrix\" in one kernel", stage);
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
                fusion_refuse(fusion, "differs too much in scale from the kernel's other layers", value->stage);
        }
    }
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
    if (!fusion->refusal)
        fusion_find_steps(fusion);
    return fusion;
}
