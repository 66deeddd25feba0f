#include "ir/map_builder.h"

#include <stdlib.h>

struct MapBuilder {
    Graph *graph;
    Context *scratch;
    LIST(Node) nodes;
    LIST(const float *) tables;
    Table known; // Node -> index
};

MapBuilder *map_begin(Graph *graph) {
    Context *scratch = context_child(graph->context);
    MapBuilder *builder = NEW(scratch, MapBuilder, 1);
    *builder = (MapBuilder){.graph = graph, .scratch = scratch, .known = {scratch}};
    return builder;
}

const Node *map_node(const MapBuilder *builder, int value) {
    return &builder->nodes.items[value];
}

static Node blank_node(NodeKind kind, ScalarType type) {
    return (Node){.kind = kind, .type = type, .operands = {-1, -1, -1}};
}

static int intern(MapBuilder *builder, Node node) {
    int index = table_get(&builder->known, &node, sizeof node);
    if (index >= 0)
        return index;
    if (builder->nodes.count == MAX_MAP_NODES)
        fail(builder->scratch, builder->graph->where, "a layer's per-pixel code unrolls to more than %d operations",
             MAX_MAP_NODES);
    if (!builder->graph->spare_nodes)
        fail(builder->scratch, builder->graph->where, "the model's layers unroll to more than %d operations in all",
             MAX_MODEL_NODES);
    builder->graph->spare_nodes -= builder->graph->spare_nodes > 0;
    table_set(&builder->known, &node, sizeof node, builder->nodes.count);
    APPEND(builder->scratch, builder->nodes, node);
    return builder->nodes.count - 1;
}

static int constant(MapBuilder *builder, ScalarType type, Scalar value) {
    Node node = blank_node(NODE_CONSTANT, type);
    node.constant = value;
    return intern(builder, node);
}

static int fold(MapBuilder *builder, Node node) {
    const OpInfo *info = op_info(node.op);
    const Scalar *constants[3] = {0};
    Scalar values[3] = {{0}};
    int constant_count = 0;
    for (int i = 0; i < info->arity; i++) {
        const Node *operand = map_node(builder, node.operands[i]);
        if (operand->kind == NODE_CONSTANT) {
            constants[i] = &operand->constant;
            values[i] = operand->constant;
            constant_count++;
        }
    }
    if (constant_count == info->arity)
        return constant(builder, info->result, op_evaluate(node.op, values));
    int kept = op_identity(node.op, constants);
    if (kept >= 0)
        return node.operands[kept];
    if ((node.op == OP_SELECT || node.op == OP_ISELECT) && node.operands[1] == node.operands[2])
        return node.operands[1];
    // A canonical order, with constants last, lets a + b and b + a share a node.
    if ((info->flags & OP_COMMUTES) && !constants[1] && (constants[0] || node.operands[0] > node.operands[1])) {
        int first = node.operands[0];
        node.operands[0] = node.operands[1];
        node.operands[1] = first;
    }
    return intern(builder, node);
}

int map_add(MapBuilder *builder, Node node) {
    return node.kind == NODE_OP ? fold(builder, node) : intern(builder, node);
}

int map_float(MapBuilder *builder, float value) {
    return constant(builder, SCALAR_FLOAT, (Scalar){.f = value});
}

int map_int(MapBuilder *builder, int value) {
    return constant(builder, SCALAR_INT, (Scalar){.i = value});
}

int map_bool(MapBuilder *builder, bool value) {
    return constant(builder, SCALAR_BOOL, (Scalar){.i = value});
}

static int indexed(MapBuilder *builder, NodeKind kind, ScalarType type, int index) {
    Node node = blank_node(kind, type);
    node.index = index;
    return intern(builder, node);
}

int map_table(MapBuilder *builder, const float *values, int channels) {
    bool uniform = true;
    for (int c = 1; c < channels; c++)
        uniform &= values[c] == values[0];
    if (uniform)
        return map_float(builder, values[0]);
    APPEND(builder->scratch, builder->tables, COPY(builder->graph->context, float, values, channels));
    return indexed(builder, NODE_TABLE, SCALAR_FLOAT, builder->tables.count - 1);
}

int map_learned(MapBuilder *builder, const float *tensor, int element, int channels) {
    Graph *graph = builder->graph;
    if (!graph->learned)
        return element == EACH_CHANNEL ? map_table(builder, tensor, channels) : map_float(builder, tensor[element]);
    float *table = NEW(graph->context, float, channels);
    for (int c = 0; c < channels; c++)
        table[c] = tensor[element == EACH_CHANNEL ? c : element];
    APPEND(graph->context, graph->learned->tables, (LearnedTable){table, tensor, element});
    APPEND(builder->scratch, builder->tables, table);
    return indexed(builder, NODE_TABLE, SCALAR_FLOAT, builder->tables.count - 1);
}

int map_parameter(MapBuilder *builder, int offset) {
    return indexed(builder, NODE_PARAMETER, SCALAR_FLOAT, offset);
}

int map_coordinate(MapBuilder *builder, int axis) {
    return indexed(builder, NODE_COORDINATE, SCALAR_INT, axis);
}

int map_size(MapBuilder *builder, int stage, int axis, bool padded) {
    Node node = blank_node(NODE_SIZE, SCALAR_INT);
    node.stage = stage;
    node.index = axis;
    node.padded = padded;
    return intern(builder, node);
}

static Node reading_node(NodeKind kind, Channel channel, int x, int y) {
    return (Node){.kind = kind,
                  .type = SCALAR_FLOAT,
                  .operands = {x, y, -1},
                  .stage = channel.stage,
                  .channel = channel.first,
                  .channel_stride = channel.stride};
}

int map_read(MapBuilder *builder, Channel channel, Access access) {
    for (int axis = 0; axis < 2; axis++) {
        AxisAccess along = access.axis[axis];
        if (along.multiply < 1 || along.multiply > MAX_GRID_RATIO || along.divide < 1 ||
            along.divide > MAX_GRID_RATIO || llabs(along.offset) > (long long)MAX_OFFSET * along.divide)
            fail(builder->scratch, builder->graph->where,
                 "a read is more than %d pixels away or scales by more than %d", MAX_OFFSET, MAX_GRID_RATIO);
    }
    Node node = reading_node(NODE_READ, channel, -1, -1);
    node.access = access;
    return intern(builder, node);
}

int map_fetch(MapBuilder *builder, Channel channel, int x, int y, bool padded) {
    Node node = reading_node(NODE_FETCH, channel, x, y);
    node.padded = padded;
    return intern(builder, node);
}

int map_sample(MapBuilder *builder, Channel channel, int u, int v) {
    return intern(builder, reading_node(NODE_SAMPLE, channel, u, v));
}

int map_ternary(MapBuilder *builder, Op op, int a, int b, int c) {
    return fold(builder, (Node){.kind = NODE_OP, .type = op_info(op)->result, .op = op, .operands = {a, b, c}});
}

int map_binary(MapBuilder *builder, Op op, int a, int b) {
    return map_ternary(builder, op, a, b, -1);
}

int map_unary(MapBuilder *builder, Op op, int a) {
    return map_ternary(builder, op, a, -1, -1);
}

// Copies the nodes that the results need into the graph's memory.
static Map keep_live_nodes(MapBuilder *builder, const int *results, int result_count) {
    Context *context = builder->graph->context;
    bool *live = NEW(builder->scratch, bool, builder->nodes.count);
    int *renumbered = NEW(builder->scratch, int, builder->nodes.count), count = 0;
    for (int i = 0; i < result_count; i++)
        live[results[i]] = true;
    for (int i = builder->nodes.count - 1; i >= 0; i--) {
        count += live[i];
        for (int k = 0; live[i] && k < 3 && builder->nodes.items[i].operands[k] >= 0; k++)
            live[builder->nodes.items[i].operands[k]] = true;
    }
    Node *nodes = NEW(context, Node, count);
    for (int i = 0, next = 0; i < builder->nodes.count; i++) {
        if (!live[i])
            continue;
        nodes[next] = builder->nodes.items[i];
        for (int k = 0; k < 3 && nodes[next].operands[k] >= 0; k++)
            nodes[next].operands[k] = renumbered[nodes[next].operands[k]];
        renumbered[i] = next++;
    }
    int *kept_results = NEW(context, int, result_count);
    for (int i = 0; i < result_count; i++)
        kept_results[i] = renumbered[results[i]];
    return (Map){.nodes = nodes,
                 .node_count = count,
                 .results = kept_results,
                 .tables = COPY(context, const float *, builder->tables.items, builder->tables.count),
                 .table_count = builder->tables.count};
}

static int finish(MapBuilder *builder, const char *name, Grid grid, const int *results, int channels,
                  bool channelwise) {
    Stage stage = {.kind = STAGE_MAP, .name = name, .channels = channels, .grid = grid};
    stage.map = keep_live_nodes(builder, results, channelwise ? 1 : channels);
    stage.map.channelwise = channelwise;
    int index = graph_add_stage(builder->graph, stage);
    context_destroy(builder->scratch);
    return index;
}

int map_finish(MapBuilder *builder, const char *name, Grid grid, const int *results, int channels) {
    return finish(builder, name, grid, results, channels, false);
}

int map_finish_channelwise(MapBuilder *builder, const char *name, Grid grid, int result, int channels) {
    return finish(builder, name, grid, &result, channels, true);
}
