// The Graph as text, for `--dump` and for tests.
#include "ir/graph.h"

static const char *describe_step(Context *context, const char *value, ExtentStep step) {
    if (step.multiply != 1)
        value = arena_printf(context, strchr(value, '/') ? "%d*(%s)" : "%d*%s", step.multiply, value);
    if (step.add)
        value = arena_printf(context, step.divide == 1 ? "%s%+d" : "(%s%+d)", value, step.add);
    return step.divide == 1 ? value : arena_printf(context, "%s/%d", value, step.divide);
}

const char *grid_describe(Context *context, const Grid *grid) {
    const char *sides[2] = {"w", "h"};
    if (!grid->axis[0].count && !grid->axis[1].count)
        return base_name(grid->base);
    for (int axis = 0; axis < 2; axis++)
        for (int i = 0; i < grid->axis[axis].count; i++)
            sides[axis] = describe_step(context, sides[axis], grid->axis[axis].steps[i]);
    return arena_printf(context, "%s (%s, %s)", base_name(grid->base), sides[0], sides[1]);
}

static void print_read(const Graph *graph, const Node *node, Text *text) {
    const char *verb = node->kind == NODE_READ ? "read" : node->kind == NODE_FETCH ? "fetch" : "sample";
    text_printf(text, "%s %s[%d", verb, graph_stage(graph, node->stage)->name, node->channel);
    if (node->channel_stride)
        text_printf(text, "%+d*c", node->channel_stride);
    for (int axis = 0; axis < 2; axis++)
        if (node->access.axis[axis].channel_step)
            text_printf(text, "%+d*phase_%c", node->access.axis[axis].channel_step, "xy"[axis]);
    text_printf(text, "]");
    for (int axis = 0; node->kind == NODE_READ && axis < 2; axis++) {
        AxisAccess along = node->access.axis[axis];
        ExtentStep step = {along.multiply, along.offset, along.divide};
        text_printf(text, " %s", describe_step(text->context, axis ? "y" : "x", step));
    }
    if (node->kind == NODE_READ)
        text_printf(text, " %s", border_name(node->access.border));
}

static void print_node(const Graph *graph, const Node *node, Text *text) {
    switch (node->kind) {
    case NODE_CONSTANT:
        if (node->type == SCALAR_FLOAT)
            text_printf(text, "%s", text_float(text->context, node->constant.f));
        else
            text_printf(text, "%d", node->constant.i);
        break;
    case NODE_TABLE:
        text_printf(text, "table %d", node->index);
        break;
    case NODE_PARAMETER:
        text_printf(text, "parameter %d", node->index);
        break;
    case NODE_COORDINATE:
        text_printf(text, "%c", "xy"[node->index]);
        break;
    case NODE_SIZE:
        text_printf(text, "%s %s", node->index ? "height" : "width",
                    node->stage < 0 ? "self" : graph_stage(graph, node->stage)->name);
        break;
    case NODE_READ:
    case NODE_FETCH:
    case NODE_SAMPLE:
        print_read(graph, node, text);
        break;
    case NODE_OP:
        text_printf(text, "%s", op_info(node->op)->name);
        break;
    }
    for (int i = 0; i < 3 && node->operands[i] >= 0; i++)
        text_printf(text, " %%%d", node->operands[i]);
    text_printf(text, node->padded ? " padded\n" : "\n");
}

static void print_map(const Graph *graph, const Stage *stage, Text *text) {
    text_printf(text, "%s\n", stage->map.channelwise ? "channelwise" : "per-pixel");
    for (int i = 0; i < stage->map.node_count; i++) {
        text_printf(text, "    %%%d = ", i);
        print_node(graph, &stage->map.nodes[i], text);
    }
    text_printf(text, "    result");
    for (int i = 0; i < map_result_count(stage); i++)
        text_printf(text, " %%%d", stage->map.results[i]);
    text_printf(text, "\n");
}

static void print_stage(const Graph *graph, const Stage *stage, Text *text) {
    static const char *const reductions[] = {"mean", "max", "sum"};
    static const char *const sums[] = {"", " (chained sums)", " (half sums)"};
    const Conv *conv = &stage->conv;
    text_printf(text, "%s: %d x %s%s%s on %s = ", stage->name, stage->channels,
                format_name(stage->half ? FORMAT_FLOAT16 : stage->format), stage->half_maths ? " (half maths)" : "",
                sums[stage->sums], grid_describe(text->context, &stage->grid));
    switch (stage->kind) {
    case STAGE_INPUT:
        text_printf(text, "input\n");
        break;
    case STAGE_STATE:
        text_printf(text, "state %s age %d\n", graph_stage(graph, stage->state.source)->name, stage->state.age);
        break;
    case STAGE_CONV:
        text_printf(text, "conv %s size %dx%d stride %dx%d dilation %dx%d pad %d,%d groups %d\n",
                    graph_stage(graph, conv->source)->name, conv->size[0], conv->size[1], conv->stride[0],
                    conv->stride[1], conv->dilation[0], conv->dilation[1], conv->pad_before[0], conv->pad_before[1],
                    conv->groups);
        break;
    case STAGE_REDUCE:
        text_printf(text, "%s %s\n", reductions[stage->reduce.kind], graph_stage(graph, stage->reduce.source)->name);
        break;
    case STAGE_MAP:
        print_map(graph, stage, text);
        break;
    }
}

void graph_print(const Graph *graph, Text *text) {
    for (int i = 0; i < graph->parameters.count; i++) {
        const Parameter *parameter = &graph->parameters.items[i];
        text_printf(text, "parameter %d: %s[%d]\n", parameter->offset, parameter->name, parameter->count);
    }
    for (int i = 0; i < graph->stages.count; i++)
        print_stage(graph, graph_stage(graph, i), text);
    for (int i = 0; i < graph->outputs.count; i++)
        text_printf(text, "output %s = %s\n", graph->outputs.items[i].name,
                    graph_stage(graph, graph->outputs.items[i].stage)->name);
}
