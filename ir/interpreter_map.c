// The interpreter's maps: each node in turn is evaluated for a run of pixels along a row.
#include "ir/interpreter_stages.h"

typedef Scalar Run[RUN];

typedef struct {
    const Map *map;
    const Value *values, *self;
    const InterpreterFrame *frame;
    Run *nodes;
    int x, y, count; // the pixels; lanes past `count` hold leftovers that nothing uses
    int channel;     // of a channelwise map, else zero
    const Graph *graph;
} Evaluation;

#define ROW(id, name, R, A, B, C, flags, expression, spelling) \
    static void apply_##id(const Scalar *restrict first, const Scalar *restrict second, const Scalar *restrict third, \
                           Scalar *restrict result) { \
        for (int i = 0; i < RUN; i++) { \
            SCALAR_C_TYPE_##A a = first[i].SCALAR_MEMBER_##A; \
            SCALAR_C_TYPE_##B b = second[i].SCALAR_MEMBER_##B; \
            SCALAR_C_TYPE_##C c = third[i].SCALAR_MEMBER_##C; \
            (void)b, (void)c; \
            result[i].SCALAR_MEMBER_##R = (expression); \
        } \
    }
SCALAR_OPS(ROW)
#undef ROW

static bool is_whole_number(const Node *node) {
    return node->kind == NODE_OP && (node->op == OP_FLOOR || node->op == OP_ROUND || node->op == OP_TO_FLOAT);
}

static void evaluate_op(const Evaluation *at, const Node *node, Scalar *result) {
#define ROW(id, ...) apply_##id,
    static void (*const apply[])(const Scalar *, const Scalar *, const Scalar *, Scalar *) = {SCALAR_OPS(ROW)};
#undef ROW
    const Scalar *operands[3];
    bool exact = true;
    for (int i = 0; i < 3; i++) {
        int operand = node->operands[node->operands[i] < 0 ? 0 : i];
        operands[i] = at->nodes[operand];
        exact &= is_whole_number(&at->map->nodes[operand]);
    }
    Run biased;
    if (at->frame->threshold_bias != 0 && (op_info(node->op)->flags & OP_THRESHOLD) && !exact) {
        for (int i = 0; i < RUN; i++)
            biased[i].f = operands[0][i].f + at->frame->threshold_bias * fmaxf(fabsf(operands[0][i].f), 1);
        operands[0] = biased;
    }
    apply[node->op](operands[0], operands[1], operands[2], result);
}

static int clamp_index(int index, int extent) {
    return min_int(max_int(index, 0), extent - 1);
}

// The pixel that stands for `index`, or -1 for zero.
static int apply_border(int index, int extent, Border border) {
    if (index >= 0 && index < extent)
        return index;
    if (border == BORDER_ZERO)
        return -1;
    if (border == BORDER_CLAMP || extent == 1)
        return clamp_index(index, extent);
    int period = 2 * (extent - 1), folded = floor_modulo(index, period);
    return folded < extent ? folded : period - folded;
}

static void evaluate_read(const Evaluation *at, const Node *node, const Tensor *source, int channel, Scalar *result) {
    AxisAccess across = node->access.axis[0], down = node->access.axis[1];
    int scaled_y = down.multiply * at->y + down.offset;
    int y = apply_border(floor_divide(scaled_y, down.divide), source->height, node->access.border);
    channel += down.channel_step * floor_modulo(scaled_y, down.divide);
    int first = across.multiply * at->x + across.offset;
    if (y >= 0 && across.multiply == 1 && across.divide == 1 && first >= 0 && first + at->count <= source->width) {
        copy_run(result, tensor_row(source, channel, y) + first, at->count);
        return;
    }
    for (int i = 0; i < at->count; i++) {
        int scaled_x = first + across.multiply * i;
        int x = apply_border(floor_divide(scaled_x, across.divide), source->width, node->access.border);
        int phase = floor_modulo(scaled_x, across.divide);
        result[i].f = x < 0 || y < 0 ? 0 : tensor_row(source, channel + across.channel_step * phase, y)[x];
    }
}

static int extent_of(const Value *value, int axis, bool padded) {
    return !padded ? value->logical[axis] : axis ? value->tensor.height : value->tensor.width;
}

static float fetch(const Value *source, int channel, int x, int y, bool padded) {
    const float *row = tensor_row(&source->tensor, channel, clamp_index(y, extent_of(source, 1, padded)));
    return row[clamp_index(x, extent_of(source, 0, padded))];
}

// In pixels from the first pixel's centre, and no further than the last's. NaN gives zero.
static float sample_position(float coordinate, int extent) {
    float position = coordinate * (float)extent - 0.5f, last = (float)(extent - 1);
    return position > 0 ? (position < last ? position : last) : 0;
}

static float blend(float a, float b, float weight) {
    return a * (1 - weight) + b * weight;
}

// A texture unit has 8-bit weights, and gives a half's precision.
static float sample(const Value *source, int channel, float u, float v, bool as_hardware) {
    float across = sample_position(u, source->logical[0]), down = sample_position(v, source->logical[1]), rows[2];
    if (as_hardware) {
        across = rintf(across * 256) / 256;
        down = rintf(down * 256) / 256;
    }
    int x = (int)across, y = (int)down;
    for (int i = 0; i < 2; i++)
        rows[i] = blend(fetch(source, channel, x, y + i, false), fetch(source, channel, x + 1, y + i, false),
                        across - (float)x);
    float result = blend(rows[0], rows[1], down - (float)y);
    return as_hardware ? scalar_round_half(result) : result;
}

static void fill(Scalar *result, Scalar value) {
    for (int i = 0; i < RUN; i++)
        result[i] = value;
}

static void evaluate_image(const Evaluation *at, const Node *node, Scalar *result) {
    const Value *source = &at->values[node->stage];
    int channel = node->channel + at->channel * node->channel_stride;
    if (!source->tensor.width) {
        fill(result, (Scalar){.f = 0});
    } else if (node->kind == NODE_READ) {
        evaluate_read(at, node, &source->tensor, channel, result);
    } else {
        const Scalar *x = at->nodes[node->operands[0]], *y = at->nodes[node->operands[1]];
        bool as_hardware = graph_stage(at->graph, node->stage)->filtered; // never in a graph as imported
        for (int i = 0; i < at->count; i++)
            result[i].f = node->kind == NODE_FETCH ? fetch(source, channel, x[i].i, y[i].i, node->padded)
                                                   : sample(source, channel, x[i].f, y[i].f, as_hardware);
    }
}

static void evaluate_node(const Evaluation *at, const Node *node, Scalar *result) {
    switch (node->kind) {
    case NODE_CONSTANT:
        fill(result, node->constant);
        break;
    case NODE_TABLE:
        fill(result, (Scalar){.f = at->map->tables[node->index][at->channel]});
        break;
    case NODE_PARAMETER:
        fill(result, (Scalar){.f = at->frame->parameters[node->index]});
        break;
    case NODE_COORDINATE:
        for (int i = 0; i < RUN; i++)
            result[i].i = node->index ? at->y : at->x + i;
        break;
    case NODE_SIZE: {
        const Value *measured = node->stage < 0 ? at->self : &at->values[node->stage];
        fill(result, (Scalar){.i = extent_of(measured, node->index, node->padded)});
        break;
    }
    case NODE_READ:
    case NODE_FETCH:
    case NODE_SAMPLE:
        evaluate_image(at, node, result);
        break;
    case NODE_OP:
        evaluate_op(at, node, result);
        break;
    }
}

// Returns `peak`, raised to what an observer should hear of.
static float evaluate_run(const Evaluation *at, float peak) {
    const Map *map = at->map;
    for (int i = 0; i < map->node_count; i++) {
        evaluate_node(at, &map->nodes[i], at->nodes[i]);
        if (at->frame->observe && map->nodes[i].type == SCALAR_FLOAT)
            peak = largest_magnitude(peak, &at->nodes[i]->f, at->count);
    }
    const Tensor *result = &at->self->tensor;
    for (int i = 0; i < (map->channelwise ? 1 : result->channels); i++)
        copy_run(tensor_row(result, at->channel + i, at->y) + at->x, at->nodes[map->results[i]], at->count);
    return peak;
}

float interpret_map(Context *scratch, const Graph *graph, Value *values, int index, const InterpreterFrame *frame) {
    const Map *map = &graph_stage(graph, index)->map;
    const Tensor *result = &values[index].tensor;
    Evaluation at = {map, values, &values[index], frame, NEW(scratch, Run, map->node_count), .graph = graph};
    float peak = 0;
    for (at.channel = 0; at.channel < (map->channelwise ? result->channels : 1); at.channel++) {
        for (at.y = 0; at.y < result->height; at.y++) {
            for (at.x = 0; at.x < result->width; at.x += RUN) {
                at.count = min_int(RUN, result->width - at.x);
                peak = evaluate_run(&at, peak);
            }
        }
    }
    return peak;
}
