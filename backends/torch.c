// The module is the fixed text of backends/torch/prelude.py, a function for each map, and a class whose compute() has a
// line for each stage. A user's names reach it only as escaped strings, or as identifiers that end with a stage's
// number, which no keyword and nothing in the prelude does.
#include "backends/torch.h"

#include <string.h>

static const struct {
    const char *name, *text;
} embedded[] = {
#include "torch_prelude.inc"
};

// A hazard is a value that may be NaN or infinite at pixels where it is not used, as in a select's untaken side. Its
// gradient is zero there, but zero times infinity is NaN. So the ops that make hazards are guarded, and so are those
// that take one and multiply a gradient by it.
typedef struct {
    const char *spelling;     // in $0, $1 and $2, any but one of which may be a Python number
    const char *after_hazard; // NULL if the same
    bool makes_hazard;
} Spelling;

static const Spelling spellings[OP_COUNT] = {
    [OP_ADD] = {"$0 + $1"},
    [OP_SUB] = {"$0 - $1"},
    [OP_MUL] = {"$0 * $1", "guarded(torch.mul, $0, $1)"},
    [OP_FMA] = {"$0 * $1 + $2", "guarded(torch.mul, $0, $1) + $2"},
    [OP_NEG] = {"-$0"},
    [OP_ABS] = {"$0.abs()"},
    [OP_MIN] = {"minimum($0, $1)", "torch.where($0 < $1, $0, $1)"},
    [OP_MAX] = {"maximum($0, $1)", "torch.where($0 > $1, $0, $1)"},
    [OP_DIV] = {"guarded(torch.div, $0, $1)", .makes_hazard = true},
    [OP_SQRT] = {"guarded(torch.sqrt, $0)", .makes_hazard = true},
    [OP_EXP] = {"guarded(torch.exp, $0)", .makes_hazard = true},
    [OP_LOG] = {"guarded(torch.log, $0)", .makes_hazard = true},
    [OP_POW] = {"guarded(torch.pow, $0, $1)", .makes_hazard = true},
    [OP_SIN] = {"$0.sin()", "guarded(torch.sin, $0)"},
    [OP_COS] = {"$0.cos()", "guarded(torch.cos, $0)"},
    [OP_TANH] = {"$0.tanh()", "guarded(torch.tanh, $0)"},
    [OP_FLOOR] = {"$0.floor()"},
    [OP_ROUND] = {"$0.round()"},
    [OP_FINITE] = {"$0.nan_to_num(0.0, 0.0, 0.0)"},
    [OP_ROUND_HALF] = {"round_half($0)"},
    [OP_LT] = {"$0 < $1"},
    [OP_LE] = {"$0 <= $1"},
    [OP_EQ] = {"$0 == $1"},
    [OP_SELECT] = {"torch.where($0, $1, $2)"},
    [OP_TO_INT] = {"$0.nan_to_num(-1e9).clamp(-1e9, 1e9).int()"},
    [OP_TO_FLOAT] = {"$0.float()"},
    [OP_IADD] = {"$0 + $1"},
    [OP_ISUB] = {"$0 - $1"},
    [OP_IMUL] = {"$0 * $1"},
    [OP_IDIV] = {"$0 // maximum($1, 1)"},
    [OP_UDIV] = {"(unsigned($0) // maximum($1, 1)).int()"},
    [OP_SHR] = {"$0 >> ($1 & 31)"},
    [OP_IAND] = {"$0 & $1"},
    [OP_IMIN] = {"minimum($0, $1)"},
    [OP_IMAX] = {"maximum($0, $1)"},
    [OP_ILT] = {"$0 < $1"},
    [OP_ULT] = {"unsigned($0) < unsigned($1)"},
    [OP_IEQ] = {"$0 == $1"},
    [OP_ISELECT] = {"torch.where($0, $1, $2).int()"},
    [OP_AND] = {"$0 & $1"},
    [OP_OR] = {"$0 | $1"},
    [OP_NOT] = {"~$0"},
};

// OP_ROUND in the stage that rounds to unorm8, where gradients pass through.
static const Spelling format_rounding = {"round_through($0)"};

typedef struct {
    Context *context;
    const Graph *graph;
    Table tensors, tables, norms; // by address or by stage -> index in the graph's Learned
    Table grids;                  // Grid -> the number in its variable's name
    Text maps, forward;
} Printer;

// A string literal. What is not printable ASCII is spelled as bytes, so no name can end a line or upset the decoder.
static const char *quote(Context *context, const char *name) {
    Text text = {context};
    bool plain = true;
    text_printf(&text, "\"");
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        plain &= *at < 0x80;
        text_printf(&text, *at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? "\\x%02x" : "%c", *at);
    }
    return arena_printf(context, plain ? "%s\"" : "b%s\".decode(errors=\"replace\")", text.data);
}

static const char *number(Context *context, float value) {
    return isfinite(value) ? text_float(context, value)
           : isnan(value)  ? "math.nan"
           : value > 0     ? "math.inf"
                           : "-math.inf";
}

static const char *numbers(Context *context, const float *values, int count) {
    Text text = {context};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", number(context, values[i]));
    return arena_printf(context, "[%s]", text.data);
}

static const char *variable(const Printer *printer, int stage) {
    const char *name = text_identifier(printer->context, graph_stage(printer->graph, stage)->name);
    return arena_printf(printer->context, "%s_%d", name, stage);
}

static const char *tensor(const Printer *printer, const float *values) {
    int index = table_get(&printer->tensors, (const void *)&values, sizeof values);
    return arena_printf(printer->context, "frame.tensors[%s]",
                        quote(printer->context, printer->graph->learned->tensors.items[index].name));
}

static const char *grid_arguments(Context *context, const Grid *grid) {
    Text text = {context};
    text_printf(&text, "\"%s\"", base_name(grid->base));
    for (int axis = 0; axis < 2; axis++) {
        const Extent *extent = &grid->axis[axis];
        if (extent->count)
            text_printf(&text, ", %c=[", "xy"[axis]);
        for (int i = 0; i < extent->count; i++)
            text_printf(&text, "(%d, %d, %d)%s", extent->steps[i].multiply, extent->steps[i].add,
                        extent->steps[i].divide, i + 1 < extent->count ? ", " : "]");
    }
    return text.data;
}

// The variable that holds a grid's size, defined where it is first needed.
static const char *size_variable(Printer *printer, const Grid *grid) {
    int index = table_get(&printer->grids, grid, sizeof *grid);
    if (index < 0) {
        index = printer->grids.count;
        table_set(&printer->grids, grid, sizeof *grid, index);
        text_printf(&printer->forward, "        size%d = frame.size(%s)\n", index,
                    grid_arguments(printer->context, grid));
    }
    return arena_printf(printer->context, "size%d", index);
}

// Maps. The reads that differ only in their channel become one call, which gives a run of channels.

typedef struct {
    int leader;      // the first read of its group
    int first, last; // of a leader: the group's channels
    bool hazard;
} NodeFacts;

typedef struct {
    Printer *printer;
    const Stage *stage;
    NodeFacts *facts;
} MapPrinter;

static void group_reads(const MapPrinter *at) {
    const Map *map = &at->stage->map;
    Table groups = {at->printer->context};
    for (int i = 0; i < map->node_count; i++) {
        Node key = map->nodes[i];
        if (!node_reads(&key))
            continue;
        int channel = key.channel;
        key.channel = map->channelwise ? channel : 0;
        if (table_get(&groups, &key, sizeof key) < 0) {
            table_set(&groups, &key, sizeof key, i);
            at->facts[i].first = at->facts[i].last = channel;
        }
        NodeFacts *group = &at->facts[at->facts[i].leader = table_get(&groups, &key, sizeof key)];
        group->first = min_int(group->first, channel);
        group->last = max_int(group->last, channel);
    }
}

static int place_in_group(const MapPrinter *at, int node) {
    return at->stage->map.nodes[node].channel - at->facts[at->facts[node].leader].first;
}

static const char *operand(const MapPrinter *at, int index) {
    Context *context = at->printer->context;
    const Node *node = &at->stage->map.nodes[index];
    if (node->kind == NODE_CONSTANT)
        return node->type == SCALAR_FLOAT ? number(context, node->constant.f)
               : node->type == SCALAR_INT ? arena_printf(context, "%d", node->constant.i)
               : node->constant.i         ? "True"
                                          : "False";
    if (node_reads(node) && !at->stage->map.channelwise)
        return arena_printf(context, "v%d[%d]", at->facts[index].leader, place_in_group(at, index));
    return arena_printf(context, "v%d", index);
}

static void print_access(Text *text, const Access *access) {
    for (int axis = 0; axis < 2; axis++) {
        AxisAccess along = access->axis[axis];
        if (along.multiply != 1 || along.divide != 1)
            text_printf(text, ", %c=Axis(%d, %d, %d, %d)", "xy"[axis], along.offset, along.multiply, along.divide,
                        along.channel_step);
        else if (along.offset)
            text_printf(text, ", %c=Axis(%d)", "xy"[axis], along.offset);
    }
    if (access->border != BORDER_ZERO)
        text_printf(text, ", border=\"%s\"", border_name(access->border));
}

static void print_read(const MapPrinter *at, int index) {
    Text *text = &at->printer->maps;
    const Node *node = &at->stage->map.nodes[index];
    bool channelwise = at->stage->map.channelwise;
    int first = at->facts[index].first, step = channelwise ? node->channel_stride : 0;
    text_printf(text, "%s%s.%s(range(%d, %d", channelwise ? "" : "Channels(", variable(at->printer, node->stage),
                node->kind == NODE_READ    ? "read"
                : node->kind == NODE_FETCH ? "fetch"
                                           : "sample",
                first, step ? first + step * at->stage->channels : at->facts[index].last + 1);
    text_printf(text, step && step != 1 ? ", %d), " : "), ", step);
    if (node->kind == NODE_READ) {
        text_printf(text, "size");
        print_access(text, &node->access);
    } else {
        text_printf(text, "frame.value(%s), frame.value(%s)%s", operand(at, node->operands[0]),
                    operand(at, node->operands[1]), node->padded ? ", padded=True" : "");
    }
    text_printf(text, channelwise ? ")" : "))");
}

static void print_op(const MapPrinter *at, int index) {
    const Node *node = &at->stage->map.nodes[index];
    bool rounds_format = node->op == OP_ROUND && at->stage->format == FORMAT_UNORM8, hazard = false;
    const Spelling *row = rounds_format ? &format_rounding : &spellings[node->op];
    if (!row->spelling)
        fail(at->printer->context, NOWHERE, "internal: '%s' has no spelling in PyTorch", op_info(node->op)->name);
    for (int i = 0; i < op_info(node->op)->arity; i++)
        hazard |= at->facts[node->operands[i]].hazard;
    at->facts[index].hazard = node->type == SCALAR_FLOAT && (hazard || row->makes_hazard);
    for (const char *next = hazard && row->after_hazard ? row->after_hazard : row->spelling; *next; next++) {
        if (*next == '$')
            text_printf(&at->printer->maps, "%s", operand(at, node->operands[*++next - '0']));
        else
            text_append(&at->printer->maps, next, 1);
    }
}

static void print_table(Printer *printer, const float *table, int channels) {
    int index = table_get(&printer->tables, (const void *)&table, sizeof table);
    const LearnedTable *learned = index < 0 ? NULL : &printer->graph->learned->tables.items[index];
    if (!learned)
        text_printf(&printer->maps, "frame.value(%s)", numbers(printer->context, table, channels));
    else if (learned->element == EACH_CHANNEL)
        text_printf(&printer->maps, "%s", tensor(printer, learned->tensor));
    else
        text_printf(&printer->maps, "%s[%d]", tensor(printer, learned->tensor), learned->element);
    text_printf(&printer->maps, ".view(1, -1, 1, 1)");
}

static void print_node(const MapPrinter *at, int index) {
    Printer *printer = at->printer;
    Text *text = &printer->maps;
    const Node *node = &at->stage->map.nodes[index];
    if (node->kind == NODE_CONSTANT || (node_reads(node) && at->facts[index].leader != index))
        return;
    text_printf(text, "    v%d = ", index);
    if (node_reads(node)) {
        print_read(at, index);
    } else if (node->kind == NODE_OP) {
        print_op(at, index);
    } else if (node->kind == NODE_TABLE) {
        print_table(printer, at->stage->map.tables[node->index], at->stage->channels);
    } else if (node->kind == NODE_COORDINATE) {
        text_printf(text, "frame.coordinate(size, %d)", node->index);
    } else if (node->kind == NODE_SIZE) {
        text_printf(text, "frame.value(%s%ssize.%s[%d])", node->stage < 0 ? "" : variable(printer, node->stage),
                    node->stage < 0 ? "" : ".", node->padded ? "padded" : "logical", node->index);
    } else {
        const Parameter *parameter = printer->graph->parameters.items;
        while (node->index >= parameter->offset + parameter->count)
            parameter++;
        text_printf(text, "frame.parameter(%s, %d)", quote(printer->context, parameter->name),
                    node->index - parameter->offset);
    }
    text_printf(text, "\n");
}

// Results that are a run of one read's channels stay together, so that a concatenation costs one copy.
static void print_results(const MapPrinter *at) {
    const Map *map = &at->stage->map;
    Text *text = &at->printer->maps;
    text_printf(text, "    return frame.image(size, %d", at->stage->channels);
    for (int i = 0, run, count = map_result_count(at->stage); i < count; i += run) {
        int node = map->results[i];
        for (run = 1; i + run < count && node_reads(&map->nodes[node]); run++) {
            int next = map->results[i + run];
            if (!node_reads(&map->nodes[next]) || at->facts[next].leader != at->facts[node].leader ||
                map->nodes[next].channel != map->nodes[node].channel + run)
                break;
        }
        if (run == 1)
            text_printf(text, ", %s", operand(at, node));
        else
            text_printf(text, ", v%d[%d:%d]", at->facts[node].leader, place_in_group(at, node),
                        place_in_group(at, node) + run);
    }
    text_printf(text, ")\n");
}

// The stages that a map reads or measures, each after a comma.
static const char *map_arguments(const Printer *printer, const Map *map) {
    Text text = {printer->context};
    Table seen = {printer->context};
    for (const Node *node = map->nodes; node < map->nodes + map->node_count; node++) {
        bool names_stage = node_reads(node) || (node->kind == NODE_SIZE && node->stage >= 0);
        if (!names_stage || table_get(&seen, &node->stage, sizeof node->stage) >= 0)
            continue;
        table_set(&seen, &node->stage, sizeof node->stage, 0);
        text_printf(&text, ", %s", variable(printer, node->stage));
    }
    return text.length ? text.data : "";
}

static void print_map(Printer *printer, int index, const char *size) {
    const Stage *stage = graph_stage(printer->graph, index);
    const char *name = variable(printer, index), *arguments = map_arguments(printer, &stage->map);
    MapPrinter at = {printer, stage, NEW(printer->context, NodeFacts, stage->map.node_count)};
    group_reads(&at);
    text_printf(&printer->maps, "\n\ndef map_%s(frame, size%s):\n", name, arguments);
    for (int i = 0; i < stage->map.node_count; i++)
        print_node(&at, i);
    print_results(&at);
    text_printf(&printer->forward, "map_%s(frame, %s%s)", name, size, arguments);
}

// Other stages.

// The tensor that holds these values. If the weights file has none, as for an ONNX layer, it becomes a buffer.
static const char *conv_tensor(Printer *printer, int stage, const char *role, LearnedTensor fixed) {
    Learned *learned = printer->graph->learned;
    if (table_get(&printer->tensors, (const void *)&fixed.values, sizeof fixed.values) < 0) {
        fixed.name = arena_printf(printer->context, "kiln_fixed.%s.%s", variable(printer, stage), role);
        fixed.is_statistic = true;
        table_set(&printer->tensors, (const void *)&fixed.values, sizeof fixed.values, learned->tensors.count);
        APPEND(printer->context, learned->tensors, fixed);
    }
    return tensor(printer, fixed.values);
}

static void print_conv(Printer *printer, int index, const char *size) {
    Text *text = &printer->forward;
    const Stage *stage = graph_stage(printer->graph, index);
    const Conv *conv = &stage->conv;
    int inputs = graph_stage(printer->graph, conv->source)->channels / conv->groups;
    LearnedTensor weight = {NULL, 4, {stage->channels, inputs, conv->size[1], conv->size[0]}, .values = conv->weights};
    LearnedTensor bias = {NULL, 1, {stage->channels}, .values = conv->bias};
    bool has_bias = table_get(&printer->tensors, (const void *)&conv->bias, sizeof conv->bias) >= 0;
    for (int c = 0; c < stage->channels; c++)
        has_bias |= conv->bias[c] != 0;
    text_printf(text, "%s.conv(%s, %s", variable(printer, conv->source), size,
                conv_tensor(printer, index, "weight", weight));
    text_printf(text, ", %s, (%d, %d, %d, %d)", has_bias ? conv_tensor(printer, index, "bias", bias) : "None",
                conv->pad_before[0], conv->pad_after[0], conv->pad_before[1], conv->pad_after[1]);
    if (conv->stride[0] * conv->stride[1] > 1)
        text_printf(text, ", stride=(%d, %d)", conv->stride[1], conv->stride[0]);
    if (conv->dilation[0] * conv->dilation[1] > 1)
        text_printf(text, ", dilation=(%d, %d)", conv->dilation[1], conv->dilation[0]);
    text_printf(text, conv->groups > 1 ? ", groups=%d)" : ")", conv->groups);
}

static void print_norm(Printer *printer, const LearnedNorm *norm) {
    text_printf(&printer->forward, "%s.batch_norm(%s, %s, %s, %s, self.training, %s)", variable(printer, norm->source),
                tensor(printer, norm->mean), tensor(printer, norm->variance), tensor(printer, norm->gain),
                tensor(printer, norm->bias), number(printer->context, norm->epsilon));
}

static void print_stage(Printer *printer, int index) {
    static const char *const reductions[] = {[REDUCE_MEAN] = "mean", [REDUCE_MAX] = "amax", [REDUCE_SUM] = "sum"};
    Context *context = printer->context;
    Text *text = &printer->forward;
    const Stage *stage = graph_stage(printer->graph, index);
    const char *size = size_variable(printer, &stage->grid);
    int norm = table_get(&printer->norms, &index, sizeof index);
    text_printf(text, "        %s = ", variable(printer, index));
    if (norm >= 0)
        print_norm(printer, &printer->graph->learned->norms.items[norm]);
    else if (stage->kind == STAGE_MAP)
        print_map(printer, index, size);
    else if (stage->kind == STAGE_CONV)
        print_conv(printer, index, size);
    else if (stage->kind == STAGE_REDUCE)
        text_printf(text, "%s.reduce(torch.%s)", variable(printer, stage->reduce.source),
                    reductions[stage->reduce.kind]);
    else if (stage->kind == STAGE_STATE)
        text_printf(text, "frame.recall(\"%s\", age=%d)", variable(printer, stage->state.source), stage->state.age);
    else
        text_printf(text, "frame.input(%s, %s, %d)", quote(context, printer->graph->inputs.items[stage->input].name),
                    size, stage->channels);
    text_printf(text, "\n");
}

static void print_return(Printer *printer) {
    const Graph *graph = printer->graph;
    Text *text = &printer->forward;
    const int *depths = graph_history_depths(printer->context, graph);
    for (int i = 0; i < graph->stages.count; i++)
        if (depths[i])
            text_printf(text, "        frame.remember(\"%s\", %s, frames=%d)\n", variable(printer, i),
                        variable(printer, i), depths[i]);
    text_printf(text, "        return {\n");
    for (int i = 0; i < graph->outputs.count; i++)
        text_printf(text, "            %s: %s.cropped(),\n", quote(printer->context, graph->outputs.items[i].name),
                    variable(printer, graph->outputs.items[i].stage));
    text_printf(text, "        }\n");
}

static void print_declarations(Context *context, const Graph *graph, Text *text) {
    text_printf(text, "    TENSORS = {\n");
    for (int i = 0; i < graph->learned->tensors.count; i++) {
        const LearnedTensor *declared = &graph->learned->tensors.items[i];
        text_printf(text, "        %s: Declared([", quote(context, declared->name));
        for (int k = 0; k < declared->rank; k++)
            text_printf(text, k ? ", %d" : "%d", declared->shape[k]);
        text_printf(text, "]%s),\n", declared->is_statistic ? ", learned=False" : "");
    }
    text_printf(text, "    }\n    INPUTS = {\n");
    for (const Input *input = graph->inputs.items; input < graph->inputs.items + graph->inputs.count; input++) {
        Grid plain = {input->grid.base};
        text_printf(text, "        %s: %s,\n", quote(context, input->name),
                    grid_identical(&input->grid, &plain) ? grid_arguments(context, &plain) : "None");
    }
    text_printf(text, "    }\n    PARAMETERS = {\n");
    const float *defaults = graph_default_parameters(context, graph);
    for (int i = 0; i < graph->parameters.count; i++) {
        const Parameter *parameter = &graph->parameters.items[i];
        text_printf(text, "        %s: %s,\n", quote(context, parameter->name),
                    numbers(context, defaults + parameter->offset, parameter->count));
    }
    text_printf(text, "    }\n    PADDING = {");
    for (Base base = 0; base < BASE_COUNT; base++) {
        const Padding *padding = graph->padding[base];
        text_printf(text, "%s%s: [(%d, %d), (%d, %d)]", base ? ", " : "", grid_arguments(context, &(Grid){base}),
                    padding[0].modulus, padding[0].residue, padding[1].modulus, padding[1].residue);
    }
    text_printf(text, "}\n    FIXED_SIZES = {");
    for (Base base = 0; base < BASE_COUNT; base++)
        if (graph->fixed_size[base][0] || graph->fixed_size[base][1])
            text_printf(text, "%s: (%d, %d), ", grid_arguments(context, &(Grid){base}), graph->fixed_size[base][0],
                        graph->fixed_size[base][1]);
    text_printf(text, "}\n    HAS_STATE = %s\n", graph_longest_age(graph) ? "True" : "False");
}

const char *torch_print(Context *context, const Graph *graph) {
    Printer printer = {context, graph, {context}, {context}, {context}, {context}, {context}, {context}};
    const Learned *learned = graph->learned;
    for (int i = 0; i < learned->tensors.count; i++)
        table_set(&printer.tensors, (const void *)&learned->tensors.items[i].values, sizeof(const float *), i);
    for (int i = 0; i < learned->tables.count; i++)
        table_set(&printer.tables, (const void *)&learned->tables.items[i].table, sizeof(const float *), i);
    for (int i = 0; i < learned->norms.count; i++)
        table_set(&printer.norms, &learned->norms.items[i].stage, sizeof(int), i);
    text_printf(&printer.maps, "# Generated by Kiln. The model is at the end of this file.\n%s", embedded[0].text);
    for (int i = 0; i < graph->stages.count; i++)
        print_stage(&printer, i);
    print_return(&printer);
    text_printf(&printer.maps, "\n\nclass Model(KilnModule):\n");
    print_declarations(context, graph, &printer.maps);
    text_printf(&printer.maps, "\n    def compute(self, frame):\n%s", printer.forward.data);
    return printer.maps.data;
}
