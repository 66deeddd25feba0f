#include "compiler/schedule/dataflow.h"

enum {
    CHEAP_OPERATIONS = 4, // for each channel: recomputing this much costs less than storing it
    MAX_FLOATING_DEPTH = 6,
    MAX_FLOATING_ROOTS = 8,
    UNBOUNDED = 1 << 20,
};

bool stage_held_as_half(const Stage *stage) {
    return stage->half || stage->format == FORMAT_FLOAT16;
}

Packing stage_packing(const Stage *stage) {
    bool half = stage_held_as_half(stage);
    int words = half ? ceil_divide(stage->channels, 2) : stage->channels;
    int lanes = words > 2 ? 4 : words, plane_channels = half ? 2 * lanes : lanes;
    return (Packing){half, lanes, plane_channels, ceil_divide(stage->channels, plane_channels)};
}

bool dataflow_is_scheduled(const Dataflow *flow, int stage) {
    StageKind kind = graph_stage(flow->graph, stage)->kind;
    return kind != STAGE_INPUT && kind != STAGE_STATE && flow->facts[stage].needed && !flow->facts[stage].floats;
}

int dataflow_holder(const Dataflow *flow, int stage) {
    const Stage *read = graph_stage(flow->graph, stage);
    return read->kind == STAGE_STATE ? read->state.source : stage;
}

bool dataflow_is_filtered(const Dataflow *flow, int stage) {
    int holder = dataflow_holder(flow, stage);
    return flow->facts[holder].sampled && dataflow_is_scheduled(flow, holder) &&
           graph_stage(flow->graph, holder)->filtered;
}

void dataflow_overhang(const Graph *graph, int reader, int source, int axis, AxisAccess access, int overhang[2]) {
    const Grid *own = &graph_stage(graph, reader)->grid, *other = &graph_stage(graph, source)->grid;
    Padding padding = graph->padding[own->base][axis];
    overhang[0] = max_int(0, -floor_divide(access.offset, access.divide));
    // State has the size of an earlier frame.
    overhang[1] = graph_stage(graph, source)->kind == STAGE_STATE ? UNBOUNDED : 0;
    // The extents and the read all repeat, so one period of sizes shows every case.
    int64_t period = least_multiple(extent_period(&own->axis[axis]), extent_period(&other->axis[axis]));
    int64_t count = own->base == BASE_UNIT ? 1 : period * access.divide;
    for (int i = 0, size = padding_apply(padding, 1); i < count && i < MAX_IMAGE_SIDE / padding.modulus; i++) {
        int last =
            floor_divide(access.multiply * (extent_at(&own->axis[axis], size) - 1) + access.offset, access.divide);
        overhang[1] = max_int(overhang[1], last + 1 - extent_at(&other->axis[axis], size));
        size += padding.modulus;
    }
}

bool dataflow_is_affine(const Graph *graph, int reader, const Node *node) {
    for (int axis = 0; node->kind == NODE_READ && axis < 2; axis++) {
        Ratio own = extent_ratio(&graph_stage(graph, reader)->grid.axis[axis]);
        Ratio other = extent_ratio(&graph_stage(graph, node->stage)->grid.axis[axis]);
        AxisAccess access = node->access.axis[axis];
        if ((int64_t)own.numerator * access.multiply * other.denominator !=
            (int64_t)other.numerator * access.divide * own.denominator)
            return false;
    }
    return node->kind == NODE_READ;
}

static Edge edge_of_read(const Graph *graph, int reader, int source, Access access) {
    Edge edge = {.source = source, .taps = 1};
    for (int axis = 0; axis < 2; axis++) {
        AxisAccess along = access.axis[axis];
        Reach reach = {along.multiply, along.divide, along.offset, along.offset};
        int overhang[2], turns = access.border == BORDER_REFLECT ? 2 : 1;
        dataflow_overhang(graph, reader, source, axis, along, overhang);
        if (overhang[0] || overhang[1]) {
            edge.needs_zero |= access.border == BORDER_ZERO;
            edge.remaps |= access.border != BORDER_ZERO;
        }
        // Cover the pixels that the border stands for, too.
        if (access.border != BORDER_ZERO && overhang[0])
            reach.high = (turns - 1) * overhang[0] * along.divide;
        if (access.border != BORDER_ZERO && overhang[1] < UNBOUNDED)
            reach.low -= turns * overhang[1] * along.divide;
        edge.reach[axis] = reach;
    }
    return edge;
}

static bool same_scale(const Edge *a, const Edge *b) {
    for (int axis = 0; axis < 2; axis++)
        if (a->reach[axis].multiply != b->reach[axis].multiply || a->reach[axis].divide != b->reach[axis].divide)
            return false;
    return a->source == b->source && a->computed == b->computed;
}

static void add_edge(Context *context, Facts *facts, Edge edge) {
    for (int i = facts->edges.count - 1; i >= 0; i--) {
        Edge *known = &facts->edges.items[i];
        if (!same_scale(known, &edge))
            continue;
        for (int axis = 0; axis < 2; axis++) {
            known->reach[axis].low = min_int(known->reach[axis].low, edge.reach[axis].low);
            known->reach[axis].high = max_int(known->reach[axis].high, edge.reach[axis].high);
        }
        known->taps += edge.taps;
        known->needs_zero |= edge.needs_zero;
        known->remaps |= edge.remaps;
        known->elementwise &= edge.elementwise;
        return;
    }
    APPEND(context, facts->edges, edge);
}

static void add_conv_edge(Context *context, const Graph *graph, int stage, Facts *facts) {
    const Conv *conv = &graph_stage(graph, stage)->conv;
    for (int corner = 0; corner < 2; corner++) {
        Access access = {.border = BORDER_ZERO};
        for (int axis = 0; axis < 2; axis++) {
            int offset = corner * (conv->size[axis] - 1) * conv->dilation[axis] - conv->pad_before[axis];
            access.axis[axis] = (AxisAccess){conv->stride[axis], offset, 1, 0};
        }
        add_edge(context, facts, edge_of_read(graph, stage, conv->source, access));
    }
    facts->edges.items[0].taps = conv->size[0] * conv->size[1];
}

static bool is_elementwise(const Graph *graph, const Stage *stage, const Node *node) {
    const AxisAccess same = {1, 0, 1, 0};
    return stage->map.channelwise && node->channel == 0 && (node->channel_stride == 1 || stage->channels == 1) &&
           graph_stage(graph, node->stage)->channels == stage->channels &&
           memcmp(&node->access.axis[0], &same, sizeof same) == 0 &&
           memcmp(&node->access.axis[1], &same, sizeof same) == 0;
}

static void add_map_edges(Context *context, Dataflow *flow, int index) {
    const Stage *stage = graph_stage(flow->graph, index);
    Facts *facts = &flow->facts[index];
    Context *scratch = context_child(context);
    Table places = {scratch};
    for (int i = 0; i < stage->map.node_count; i++) {
        const Node *node = &stage->map.nodes[i];
        if (node->kind == NODE_OP)
            facts->operations += op_info(node->op)->flags & OP_EXPENSIVE ? 4 : 1;
        if (!node_reads(node))
            continue;
        flow->facts[dataflow_holder(flow, node->stage)].sampled |= node->kind == NODE_SAMPLE;
        Edge edge = {.source = node->stage, .computed = true, .taps = node->kind == NODE_SAMPLE ? 2 : 1};
        if (dataflow_is_affine(flow->graph, index, node)) {
            edge = edge_of_read(flow->graph, index, node->stage, node->access);
            edge.elementwise = is_elementwise(flow->graph, stage, node);
        }
        Node place = *node;
        place.channel = place.channel_stride = 0;
        if (table_get(&places, &place, sizeof place) >= 0)
            edge.taps = 0;
        table_set(&places, &place, sizeof place, i);
        add_edge(context, facts, edge);
    }
    context_destroy(scratch);
    if (stage->map.channelwise)
        facts->operations *= stage->half_maths ? ceil_divide(stage->channels, 2) : stage->channels;
}

static bool is_tight(const Edge *edge) {
    for (int axis = 0; !edge->computed && axis < 2; axis++) {
        Reach reach = edge->reach[axis];
        int common = greatest_divisor(reach.multiply, reach.divide);
        int own = reach.divide / common, other = reach.multiply / common; // the pixels in a block
        if ((own > 1 && other > 1) || reach.low < 0 ||
            (reach.multiply * (own - 1) + reach.high) / reach.divide >= other)
            return false;
    }
    return !edge->computed;
}

static void find_edges(Context *context, Dataflow *flow, int index) {
    const Stage *stage = graph_stage(flow->graph, index);
    Facts *facts = &flow->facts[index];
    if (stage->kind == STAGE_CONV)
        add_conv_edge(context, flow->graph, index, facts);
    else if (stage->kind == STAGE_REDUCE)
        add_edge(context, facts, (Edge){.source = stage->reduce.source, .computed = true, .taps = 1});
    else if (stage->kind == STAGE_MAP)
        add_map_edges(context, flow, index);
    for (int i = 0; i < facts->edges.count; i++)
        facts->edges.items[i].tight = is_tight(&facts->edges.items[i]);
}

static void mark_needed(Context *context, Dataflow *flow) {
    IntList pending = {0};
    for (int i = 0; i < flow->graph->outputs.count; i++) {
        flow->facts[flow->graph->outputs.items[i].stage].is_output = true;
        APPEND(context, pending, flow->graph->outputs.items[i].stage);
    }
    while (pending.count) {
        int index = pending.items[--pending.count];
        const Stage *stage = graph_stage(flow->graph, index);
        Facts *facts = &flow->facts[index];
        if (facts->needed)
            continue;
        facts->needed = true;
        find_edges(context, flow, index);
        for (int i = 0; i < facts->edges.count; i++)
            APPEND(context, pending, facts->edges.items[i].source);
        if (stage->kind == STAGE_STATE) {
            Facts *source = &flow->facts[stage->state.source];
            source->history = max_int(source->history, stage->state.age);
            APPEND(context, pending, stage->state.source);
        }
    }
}

static void add_root(Context *context, IntList *roots, int root) {
    for (int i = 0; i < roots->count; i++)
        if (roots->items[i] == root)
            return;
    APPEND(context, *roots, root);
}

static void find_roots(Context *context, Dataflow *flow, Facts *facts) {
    for (int i = 0; i < facts->edges.count; i++) {
        const Facts *source = &flow->facts[facts->edges.items[i].source];
        if (!source->floats)
            add_root(context, &facts->roots, facts->edges.items[i].source);
        for (int k = 0; source->floats && k < source->roots.count; k++)
            add_root(context, &facts->roots, source->roots.items[k]);
    }
}

// A map floats if storing it could never pay: it only rearranges pixels without making them fewer (concat, upsample,
// pad), or it does next to nothing to what is in memory anyway.
static bool should_float(const Dataflow *flow, int index) {
    const Graph *graph = flow->graph;
    const Stage *stage = graph_stage(graph, index);
    const Facts *facts = &flow->facts[index];
    if (stage->kind != STAGE_MAP || facts->is_output || facts->history || facts->roots.count > MAX_FLOATING_ROOTS)
        return false;
    bool from_memory = true, grows = true;
    for (int i = 0; i < facts->roots.count; i++)
        from_memory &= !dataflow_is_scheduled(flow, facts->roots.items[i]);
    for (int i = 0; i < facts->edges.count; i++) {
        const Edge *edge = &facts->edges.items[i];
        if (edge->computed || edge->taps > 1)
            return false;
        grows &=
            stage->channels >= graph_stage(graph, edge->source)->channels &&
            grid_density(&graph_stage(graph, index)->grid) >= grid_density(&graph_stage(graph, edge->source)->grid);
    }
    if (from_memory)
        return facts->operations <= (facts->sampled ? 1 : CHEAP_OPERATIONS) * stage->channels;
    return facts->operations == 0 && grows && !facts->sampled;
}

// A large buffer is bound a band of rows at a time, so what may be read at any row is held in a texture instead. That
// includes state that is read with its edge repeated, since it may have had any height.
static void find_unbounded_reads(Context *context, Dataflow *flow) {
    const Graph *graph = flow->graph;
    bool *anywhere = NEW(context, bool, graph->stages.count);
    for (int i = graph->stages.count - 1; i >= 0; i--) {
        const Facts *facts = &flow->facts[i];
        if (anywhere[i] && graph_stage(graph, i)->grid.base != BASE_UNIT)
            flow->facts[dataflow_holder(flow, i)].in_texture = true;
        for (int k = 0; k < facts->edges.count; k++) {
            const Edge *edge = &facts->edges.items[k];
            anywhere[edge->source] |= edge->computed || (facts->floats && anywhere[i]) ||
                                      (edge->remaps && graph_stage(graph, edge->source)->kind == STAGE_STATE);
        }
    }
}

// Profiles allow more textures than buffers, so a stage with many sources gets some of them as textures.
static void spare_buffer_bindings(Dataflow *flow, const Facts *facts) {
    int room = flow->profile->storage_buffers - 2; // less its weights and its result
    for (int i = 0; i < facts->roots.count; i++) {
        Facts *root = &flow->facts[dataflow_holder(flow, facts->roots.items[i])];
        if (graph_stage(flow->graph, facts->roots.items[i])->kind != STAGE_INPUT && !root->in_texture)
            root->in_texture = room-- <= 0;
    }
}

Dataflow *dataflow_analyse(Context *context, const Graph *graph, const Profile *profile) {
    Dataflow *flow = NEW(context, Dataflow, 1);
    *flow = (Dataflow){graph, profile, NEW(context, Facts, graph->stages.count), .imported = graph};
    mark_needed(context, flow);
    int *depths = NEW(context, int, graph->stages.count);
    for (int i = 0; i < graph->stages.count; i++) {
        Facts *facts = &flow->facts[i];
        find_roots(context, flow, facts);
        for (int k = 0; k < facts->edges.count; k++)
            depths[i] = max_int(depths[i], depths[facts->edges.items[k].source]);
        facts->floats = depths[i] < MAX_FLOATING_DEPTH && should_float(flow, i);
        depths[i] = facts->floats ? depths[i] + 1 : 0;
        facts->in_texture = facts->sampled;
    }
    find_unbounded_reads(context, flow);
    for (int i = 0; i < graph->stages.count; i++)
        if (dataflow_is_scheduled(flow, i))
            spare_buffer_bindings(flow, &flow->facts[i]);
    return flow;
}

Dataflow *dataflow_adjust(Context *context, const Dataflow *flow, IntList float_sums, IntList textures) {
    Graph *graph = COPY(context, Graph, flow->graph, 1);
    graph->stages.items = COPY(context, Stage, graph->stages.items, graph->stages.count);
    for (int i = 0; i < float_sums.count; i++) {
        graph->stages.items[float_sums.items[i]].sums = SUMS_FLOAT;
        graph->stages.items[float_sums.items[i]].half_maths = false;
    }
    Dataflow *adjusted = COPY(context, Dataflow, flow, 1);
    adjusted->graph = graph;
    adjusted->original = flow->original ? flow->original : flow;
    adjusted->facts = COPY(context, Facts, flow->facts, graph->stages.count);
    for (int i = 0; i < textures.count; i++)
        adjusted->facts[textures.items[i]].in_texture = true;
    return adjusted;
}
