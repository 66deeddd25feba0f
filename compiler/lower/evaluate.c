// The map emitter: gives any channel of any value at a pixel, from wherever the schedule has put it.
#include "compiler/lower/parts.h"

enum { ALL_CHANNELS = -1 };

typedef struct {
    int value, channel;
    Point point;
} Key;

// A map being evaluated at a pixel: one channel of a channelwise map, or two as a pair of halves.
typedef struct {
    int value, channel, lanes;
    Point point;
} Site;

void evaluate_afresh(Lowering *lower) {
    lower->evaluated = (Table){lower->context};
}

void evaluate_as(Lowering *lower, int value, int channel, Point point, int result) {
    Key key = {value, channel, point};
    table_set(&lower->evaluated, &key, sizeof key, result);
}

static int recall(const Lowering *lower, int value, int channel, Point point) {
    Key key = {value, channel, point};
    return table_get(&lower->evaluated, &key, sizeof key);
}

static bool is_usable(const Lowering *lower, int result) {
    return result != NO_VALUE && value_in_scope(lower->emitter, result);
}

static bool is_at_home(const Lowering *lower, const Value *value) {
    return value_is_made(value) && value->step != lower->step;
}

static int reflect(Emitter *emitter, int coordinate, int extent) {
    int one = emit_int(emitter, 1);
    int period = emit_binary(emitter, OP_IMAX, emit_affine(emitter, extent, 2, -2), one);
    int distance = emit_binary(emitter, OP_IMAX, coordinate, emit_affine(emitter, coordinate, -1, 0));
    int laps = emit_binary(emitter, OP_UDIV, distance, period);
    int phase = emit_subtract(emitter, distance, emit_binary(emitter, OP_IMUL, laps, period));
    return emit_binary(emitter, OP_IMIN, phase, emit_subtract(emitter, period, phase));
}

int evaluate_bordered(Lowering *lower, int index, int channel, Point point, Border border, const bool leaves[2]) {
    Emitter *emitter = lower->emitter;
    const Value *value = lower_value(lower, index);
    bool gives_zero =
        is_at_home(lower, value) ? value->zeroed : value->role == ROLE_EXTERNAL && device_gives_zero(lower, index);
    int inside = NO_VALUE;
    for (int axis = 0; axis < 2; axis++) {
        if (!leaves[axis] || (border == BORDER_ZERO && gives_zero))
            continue;
        int extent = frame_extent(lower, value->stage, axis, true);
        if (border == BORDER_ZERO) {
            int within = emit_within(emitter, point.at[axis], extent);
            inside = inside == NO_VALUE ? within : emit_binary(emitter, OP_AND, inside, within);
        } else {
            point.at[axis] = border == BORDER_CLAMP ? emit_clamp(emitter, point.at[axis], extent)
                                                    : reflect(emitter, point.at[axis], extent);
        }
    }
    int result = evaluate(lower, index, channel, point);
    return inside == NO_VALUE ? result : emit_mask(emitter, inside, result);
}

int evaluate_source(const Lowering *lower, int index, const Node *node) {
    const Value *value = lower_value(lower, index);
    bool computed = !dataflow_is_affine(lower->graph, value->stage, node);
    const Link *link = value->links.items;
    while (link->edge->source != node->stage || link->edge->computed != computed ||
           (!computed && (link->edge->reach[0].divide != node->access.axis[0].divide ||
                          link->edge->reach[1].divide != node->access.axis[1].divide)))
        link++;
    return link->value;
}

// Of a shuffle's channels, the one for this pixel's phase: chosen when compiling if the pixel is aligned to a cell.
static int read_phases(Lowering *lower, int source, int channel, Point point, const Access *access, const int phases[2],
                       const bool leaves[2], int axis) {
    if (axis == 2)
        return evaluate_bordered(lower, source, channel, point, access->border, leaves);
    Emitter *emitter = lower->emitter;
    AxisAccess along = access->axis[axis];
    int phase = 0;
    if (!along.channel_step || value_is_constant(emitter, phases[axis], &phase))
        return read_phases(lower, source, channel + phase * along.channel_step, point, access, phases, leaves,
                           axis + 1);
    // Phases that are whole blocks of channels apart in memory differ only in their address.
    int reach = access->axis[0].channel_step * (access->axis[0].divide - 1) +
                access->axis[1].channel_step * (access->axis[1].divide - 1);
    if (along.channel_step > 0 && along.channel_step % BLOCK_CHANNELS == 0 &&
        evaluate_run(lower, source, channel) > (axis ? along.channel_step * (along.divide - 1) : reach)) {
        point.block = emit_add_scaled(emitter, point.block == NO_VALUE ? emit_int(emitter, 0) : point.block,
                                      phases[axis], along.channel_step / BLOCK_CHANNELS);
        return read_phases(lower, source, channel, point, access, phases, leaves, axis + 1);
    }
    int result = read_phases(lower, source, channel, point, access, phases, leaves, axis + 1);
    for (phase = 1; phase < along.divide; phase++) {
        int other =
            read_phases(lower, source, channel + phase * along.channel_step, point, access, phases, leaves, axis + 1);
        if (value_type(emitter, other).scalar != value_type(emitter, result).scalar) {
            other = emit_convert(emitter, other, SCALAR_FLOAT);
            result = emit_convert(emitter, result, SCALAR_FLOAT);
        }
        result = emit_ternary(emitter, OP_SELECT, emit_binary(emitter, OP_IEQ, phases[axis], emit_int(emitter, phase)),
                              other, result);
    }
    return result;
}

static int read_affine(Lowering *lower, const Site *site, const Node *node, int source, int channel) {
    Point point = site->point;
    int phases[2];
    bool leaves[2];
    for (int axis = 0; axis < 2; axis++) {
        AxisAccess along = node->access.axis[axis];
        int scaled = emit_affine(lower->emitter, point.at[axis], along.multiply, along.offset), overhang[2];
        point.at[axis] = emit_divide(lower->emitter, scaled, along.divide);
        phases[axis] = emit_modulo(lower->emitter, scaled, along.divide);
        dataflow_overhang(lower->graph, lower_value(lower, site->value)->stage, node->stage, axis, along, overhang);
        leaves[axis] = overhang[0] || overhang[1];
    }
    return read_phases(lower, source, channel, point, &node->access, phases, leaves, 0);
}

static int fetch(Lowering *lower, int source, int channel, int x, int y, bool padded) {
    int stage = lower_value(lower, source)->stage;
    x = emit_clamp(lower->emitter, x, frame_extent(lower, stage, 0, padded));
    y = emit_clamp(lower->emitter, y, frame_extent(lower, stage, 1, padded));
    return emit_convert(lower->emitter, evaluate(lower, source, channel, point_at(x, y)), SCALAR_FLOAT);
}

static int blend(Emitter *emitter, int from, int to, int weight) {
    return emit_ternary(emitter, OP_FMA, emit_binary(emitter, OP_SUB, to, from), weight, from);
}

static int sample(Lowering *lower, int source, int channel, const int uv[2]) {
    Emitter *emitter = lower->emitter;
    int stage = lower_value(lower, source)->stage, before[2], weight[2], rows[2];
    if (dataflow_is_filtered(lower->fusion->schedule->flow, stage))
        return device_filter(lower, source, channel, uv[0], uv[1]);
    for (int axis = 0; axis < 2; axis++) {
        int extent = emit_unary(emitter, OP_TO_FLOAT, frame_extent(lower, stage, axis, false));
        int position = emit_ternary(emitter, OP_FMA, uv[axis], extent, emit_float(emitter, -0.5f));
        position = emit_binary(emitter, OP_MIN, emit_binary(emitter, OP_MAX, position, emit_float(emitter, 0)), extent);
        int whole = emit_unary(emitter, OP_FLOOR, position);
        weight[axis] = emit_binary(emitter, OP_SUB, position, whole);
        before[axis] = emit_unary(emitter, OP_TO_INT, whole);
    }
    for (int row = 0; row < 2; row++) {
        int y = emit_affine(emitter, before[1], 1, row), left = fetch(lower, source, channel, before[0], y, false);
        rows[row] = blend(emitter, left, fetch(lower, source, channel, emit_affine(emitter, before[0], 1, 1), y, false),
                          weight[0]);
    }
    return blend(emitter, rows[0], rows[1], weight[1]);
}

typedef struct {
    Site site;
    const int *values;
} PixelLeaves;

static int read_channel(Lowering *lower, const PixelLeaves *leaves, const Node *node, int own_channel) {
    int source = evaluate_source(lower, leaves->site.value, node),
        channel = node->channel + own_channel * node->channel_stride;
    if (node->kind == NODE_READ)
        return read_affine(lower, &leaves->site, node, source, channel);
    int at[2] = {leaves->values[node->operands[0]], leaves->values[node->operands[1]]};
    if (node->kind == NODE_FETCH)
        return fetch(lower, source, channel, at[0], at[1], node->padded);
    for (int axis = 0; axis < 2; axis++)
        at[axis] = emit_convert(lower->emitter, at[axis], SCALAR_FLOAT);
    return sample(lower, source, channel, at);
}

static int pixel_leaf(Lowering *lower, void *user, const Node *node) {
    const PixelLeaves *leaves = user;
    const Site *site = &leaves->site;
    if (node->kind == NODE_COORDINATE)
        return site->point.at[node->index];
    if (node->kind == NODE_TABLE) {
        const float *table = lower_stage(lower, site->value)->map.tables[node->index] + site->channel;
        return weight_constant(lower, site->lanes == 2 ? TYPE_OF(SCALAR_HALF, 2) : TYPE_OF(SCALAR_FLOAT, 1), table[0],
                               table[site->lanes - 1]);
    }
    int first = read_channel(lower, leaves, node, site->channel);
    if (site->lanes == 1)
        return first;
    first = emit_convert(lower->emitter, first, SCALAR_HALF);
    int second = emit_convert(lower->emitter, read_channel(lower, leaves, node, site->channel + 1), SCALAR_HALF);
    return emit_pair(lower->emitter, first, second);
}

// A bound on an integer node's magnitude, or infinity.
static double integer_bound(const Map *map, int index, int depth) {
    const Node *node = &map->nodes[index];
    if (node->kind != NODE_OP)
        return node->kind == NODE_CONSTANT ? fabs((double)node->constant.i) : 2 * MAX_IMAGE_SIDE;
    if (!depth || (node->op != OP_IADD && node->op != OP_ISUB && node->op != OP_IMUL))
        return INFINITY;
    double a = integer_bound(map, node->operands[0], depth - 1), b = integer_bound(map, node->operands[1], depth - 1);
    return node->op == OP_IMUL ? a * b : a + b;
}

static int emit_operation(Emitter *emitter, const Map *map, const Node *node, const int operands[3]) {
    enum { DEPTH = 4 };
    int constant;
    // A phase, such as x mod 2, can then fold. A hash cannot take that path, since it wraps.
    if (node->op == OP_IDIV && value_is_constant(emitter, operands[1], &constant) &&
        integer_bound(map, node->operands[0], DEPTH) < INT32_MAX)
        return emit_divide(emitter, operands[0], max_int(constant, 1));
    if (node->op == OP_SHR) // shaders leave longer shifts undefined
        return emit_binary(emitter, OP_SHR, operands[0],
                           emit_binary(emitter, OP_IAND, operands[1], emit_int(emitter, 31)));
    return emit_ternary(emitter, node->op, operands[0], operands[1], operands[2]);
}

static int emit_node(Lowering *lower, int value, const Node *node, Type type, Leaf leaf, void *user,
                     const int *values) {
    Emitter *emitter = lower->emitter;
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->type == SCALAR_FLOAT
                   ? weight_of_node(lower, value, node, type)
                   : emit_constant(emitter, TYPE_OF(node->type, 1), node->constant, node->constant);
    case NODE_PARAMETER:
        return frame_parameter(lower, node->index);
    case NODE_SIZE:
        return frame_extent(lower, node->stage < 0 ? lower_value(lower, value)->stage : node->stage, node->index,
                            node->padded);
    case NODE_OP: {
        int operands[3] = {NO_VALUE, NO_VALUE, NO_VALUE};
        for (int i = 0; i < op_info(node->op)->arity; i++) {
            operands[i] = values[node->operands[i]];
            if (op_info(node->op)->operands[i] == SCALAR_FLOAT)
                operands[i] = emit_convert(emitter, operands[i], type.scalar);
        }
        return emit_operation(emitter, &lower_stage(lower, value)->map, node, operands);
    }
    default:
        return leaf(lower, user, node);
    }
}

int evaluate_code(Lowering *lower, int value, int result, Type type, Leaf leaf, void *user, int *values) {
    const Map *map = &lower_stage(lower, value)->map;
    IntList pending = {0}; // a map's code can be too deep to recurse through
    APPEND(lower->context, pending, result);
    while (pending.count) {
        int index = pending.items[pending.count - 1], waiting = pending.count;
        const Node *node = &map->nodes[index];
        for (int i = 2; i >= 0 && !is_usable(lower, values[index]); i--)
            if (node->operands[i] >= 0 && !is_usable(lower, values[node->operands[i]]))
                APPEND(lower->context, pending, node->operands[i]);
        if (pending.count > waiting)
            continue;
        pending.count--;
        if (!is_usable(lower, values[index]))
            values[index] = emit_node(lower, value, node, type, leaf, user, values);
    }
    return values[result];
}

int *evaluate_new_values(Lowering *lower, const Map *map) {
    int *values = NEW(lower->context, int, map->node_count);
    for (int i = 0; i < map->node_count; i++)
        values[i] = NO_VALUE;
    return values;
}

static int evaluate_per_pixel(Lowering *lower, int value, int channel, Point point) {
    const Map *map = &lower_stage(lower, value)->map;
    int slot = recall(lower, value, ALL_CHANNELS, point);
    if (slot < 0) {
        slot = lower->node_values.count;
        APPEND(lower->context, lower->node_values, evaluate_new_values(lower, map));
        evaluate_as(lower, value, ALL_CHANNELS, point, slot);
    }
    int *values = lower->node_values.items[slot];
    PixelLeaves leaves = {{value, 0, 1, point}, values};
    return evaluate_code(lower, value, map->results[channel], TYPE_OF(SCALAR_FLOAT, 1), pixel_leaf, &leaves, values);
}

static int evaluate_channelwise(Lowering *lower, int value, int channel, Point point) {
    const Stage *stage = lower_stage(lower, value);
    bool paired = stage->half_maths && (channel | 1) < stage->channels;
    int *values = evaluate_new_values(lower, &stage->map);
    PixelLeaves leaves = {{value, paired ? channel & ~1 : channel, paired ? 2 : 1, point}, values};
    Type type = TYPE_OF(stage->half_maths ? SCALAR_HALF : SCALAR_FLOAT, leaves.site.lanes);
    int result = evaluate_code(lower, value, stage->map.results[0], type, pixel_leaf, &leaves, values);
    if (paired)
        evaluate_as(lower, value, channel ^ 1, point, emit_extract(lower->emitter, result, (channel ^ 1) & 1));
    return emit_extract(lower->emitter, result, channel & 1);
}

int evaluate(Lowering *lower, int index, int channel, Point point) {
    int result = recall(lower, index, channel, point);
    if (is_usable(lower, result))
        return result;
    const Value *value = lower_value(lower, index);
    const Stage *stage = lower_stage(lower, index);
    const char *outer_label = lower->emitter->label;
    lower->emitter->label = lower->labels[index];
    if (is_at_home(lower, value)) {
        result = home_read(lower, index, channel, point);
    } else if (value->role == ROLE_EXTERNAL) {
        result = device_read(lower, index, channel, point);
    } else if (value->role == ROLE_COPY) {
        result = evaluate(lower, value->links.items[0].value, channel, point);
    } else if (stage->kind == STAGE_CONV) {
        gather_conv(lower, index, channel, point);
        result = recall(lower, index, channel, point);
    } else {
        result = (stage->map.channelwise ? evaluate_channelwise : evaluate_per_pixel)(lower, index, channel, point);
    }
    lower->emitter->label = outer_label;
    evaluate_as(lower, index, channel, point, result);
    return result;
}

static int run_of_read(const Lowering *lower, int index, const Node *node, int channel) {
    bool plain = node->kind == NODE_READ && !node->access.axis[0].channel_step && !node->access.axis[1].channel_step;
    return plain ? evaluate_run(lower, evaluate_source(lower, index, node), channel) : 0;
}

int evaluate_run(const Lowering *lower, int index, int channel) {
    const Value *value = lower_value(lower, index);
    const Stage *stage = lower_stage(lower, index);
    const Map *map = &stage->map;
    int run = stage->channels - channel;
    if (value->role != ROLE_RECOMPUTED)
        return evaluate_anywhere(lower, index) ? run : 0;
    for (int i = 0; map->channelwise && i < map->node_count; i++) {
        const Node *node = &map->nodes[i];
        if (node->kind == NODE_TABLE || (node_reads(node) && node->channel_stride != 1))
            return 0;
        if (node_reads(node))
            run = min_int(run, run_of_read(lower, index, node, node->channel + channel));
    }
    if (map->channelwise)
        return run;
    // A run of a concat's channels is the same read of one source's next channels.
    const Node *first = &map->nodes[map->results[channel]];
    run = min_int(run, run_of_read(lower, index, first, first->channel));
    for (int i = 1; i < run; i++)
        if (!node_continues(&map->nodes[map->results[channel + i]], &map->nodes[map->results[channel + i - 1]]))
            return i;
    return run;
}

bool evaluate_anywhere(const Lowering *lower, int index) {
    const Value *value = lower_value(lower, index);
    if (value_is_made(value))
        return is_at_home(lower, value) && value->home == HOME_SHARED;
    for (int i = 0; i < value->links.count; i++)
        if (!evaluate_anywhere(lower, value->links.items[i].value))
            return false;
    return true;
}
