// Prints a map's scalar code as a pixel function. Maps that differ only in their sources and tables share one.
#include "compiler/expand/writer.h"

// Longer expressions get a variable, which also keeps them far from the limit on nesting.
enum { LONGEST_EXPRESSION = 60, LONGEST_LINE = 110 };

typedef struct {
    Writer *writer;
    Context *context;
    int index;
    const Stage *stage;
    const char **values; // for each node: an expression that can be an operand
    Text parameters, arguments, body;
    Table known;      // an argument's JSON, or a read's text -> position in `names`
    StringList names; // of parameters and variables
    int argument_count, variable_count;
    int first_image; // or -1
    int widest_image;
} Printer;

static const char *known_name(const Printer *printer, const char *key) {
    int index = table_get(&printer->known, key, strlen(key));
    return index < 0 ? NULL : printer->names.items[index];
}

static const char *remember(Printer *printer, const char *key, const char *name) {
    table_set(&printer->known, key, strlen(key), printer->names.count);
    APPEND(printer->context, printer->names, name);
    return name;
}

static const char *parameter_for(Printer *printer, const char *type, const char *stem, const char *json) {
    const char *name = known_name(printer, json), *comma = printer->argument_count ? ", " : "";
    if (name)
        return name;
    name = arena_printf(printer->context, "%s%d", stem, printer->argument_count++);
    text_printf(&printer->parameters, "%s%s %s", comma, type, name);
    text_printf(&printer->arguments, "%s%s", comma, json);
    return remember(printer, json, name);
}

static const char *variable_for(Printer *printer, const char *type, const char *expression) {
    const char *name = known_name(printer, expression);
    if (name)
        return name;
    name = arena_printf(printer->context, "v%d", printer->variable_count++);
    text_printf(&printer->body, "    %s %s = %s;\n", type, name, expression);
    return remember(printer, expression, name);
}

static const char *image_parameter(Printer *printer, int stage) {
    if (printer->first_image < 0)
        printer->first_image = stage;
    printer->widest_image = max_int(printer->widest_image, graph_stage(printer->writer->graph, stage)->channels);
    return parameter_for(printer, "image", "image", stage_json(printer->writer, stage));
}

static const char *print_table(Printer *printer, const Node *node) {
    Writer *writer = printer->writer;
    int count = printer->stage->channels;
    const char *name = arena_printf(printer->context, "%s.constants%d", writer->names[printer->index], node->index);
    APPEND(printer->context, writer->tensors,
           (WeightTensor){{name, 1, {count}}, printer->stage->map.tables[node->index]});
    const char *json =
        arena_printf(printer->context, "{\"weights\": %s, \"count\": %d}", json_quote(printer->context, name), count);
    return parameter_for(printer, "float", "constant", json);
}

static const char *print_parameter(Printer *printer, const Node *node) {
    const Parameter *parameter = printer->writer->graph->parameters.items;
    while (node->index >= parameter->offset + parameter->count)
        parameter++;
    const char *name = parameter_for(printer, "vec", "parameter", json_quote(printer->context, parameter->name));
    return arena_printf(printer->context, "%s[%d]", name, node->index - parameter->offset);
}

// Whether read() means this access, without asking for any more padding.
static bool is_plain_offset(const Printer *printer, const Node *node) {
    const Graph *graph = printer->writer->graph;
    const Grid *own = &printer->stage->grid, *source = &graph_stage(graph, node->stage)->grid;
    for (int axis = 0; axis < 2; axis++)
        if (node->access.axis[axis].multiply != 1 || node->access.axis[axis].divide != 1 ||
            !extents_agree(&own->axis[axis], &source->axis[axis], graph->padding[own->base][axis]))
            return false;
    return true;
}

static const char *print_access(const Printer *printer, const Node *node, const char *image) {
    static const char *const borders[] = {"ZERO", "CLAMP", "REFLECT"};
    Context *context = printer->context;
    if (node->kind != NODE_READ) {
        const char *x = printer->values[node->operands[0]], *y = printer->values[node->operands[1]];
        return node->kind == NODE_SAMPLE
                   ? arena_printf(context, "sample(%s, vec2(%s, %s))", image, x, y)
                   : arena_printf(context, "fetch%s(%s, ivec2(%s, %s))", node->padded ? "_padded" : "", image, x, y);
    }
    const AxisAccess *x = &node->access.axis[0], *y = &node->access.axis[1];
    const char *border = borders[node->access.border];
    if (!is_plain_offset(printer, node))
        return arena_printf(context, "gather(%s, ivec4(%d, %d, %d, %d), ivec4(%d, %d, %d, %d), %s)", image, x->multiply,
                            x->offset, x->divide, x->channel_step, y->multiply, y->offset, y->divide, y->channel_step,
                            border);
    if (x->offset || y->offset || graph_stage(printer->writer->graph, node->stage)->kind == STAGE_STATE)
        return arena_printf(context, "read(%s, ivec2(%d, %d), %s)", image, x->offset, y->offset, border);
    return arena_printf(context, "read(%s)", image);
}

static const char *print_read(Printer *printer, const Node *node) {
    Context *context = printer->context;
    const char *image = image_parameter(printer, node->stage);
    int channels = graph_stage(printer->writer->graph, node->stage)->channels;
    if (printer->stage->map.channelwise) {
        if (node->channel || (channels > 1 && node->channel_stride != 1))
            image = arena_printf(context, "strided(%s, %d, %d)", image, node->channel, node->channel_stride);
        return print_access(printer, node, image);
    }
    if (channels == 1)
        return print_access(printer, node, image);
    if (node->access.axis[0].channel_step || node->access.axis[1].channel_step)
        return print_access(printer, node, arena_printf(context, "slice(%s, %d, 1)", image, node->channel));
    return arena_printf(context, "%s[%d]", variable_for(printer, "vec", print_access(printer, node, image)),
                        node->channel);
}

static const char *operator_symbol(Op op) {
    static const char *const symbols[OP_COUNT] = {
        [OP_ADD] = "+",  [OP_SUB] = "-", [OP_MUL] = "*",  [OP_DIV] = "/",  [OP_LT] = "<",
        [OP_LE] = "<=",  [OP_EQ] = "==", [OP_IADD] = "+", [OP_ISUB] = "-", [OP_IMUL] = "*",
        [OP_IDIV] = "/", [OP_ILT] = "<", [OP_IEQ] = "==", [OP_AND] = "&&", [OP_OR] = "||"};
    return symbols[op];
}

// An expression in parentheses needs none as an argument or a statement's value.
static const char *bare(Context *context, const char *value) {
    return value[0] == '(' ? arena_printf(context, "%.*s", (int)strlen(value) - 2, value + 1) : value;
}

static const char *print_op(const Printer *printer, const Node *node) {
    Context *context = printer->context;
    const char *operands[3] = {"", "", ""};
    const OpInfo *info = op_info(node->op);
    for (int i = 0; i < info->arity; i++)
        operands[i] = printer->values[node->operands[i]];
    if (operator_symbol(node->op))
        return arena_printf(context, "(%s %s %s)", operands[0], operator_symbol(node->op), operands[1]);
    if (node->op == OP_SELECT || node->op == OP_ISELECT)
        return arena_printf(context, "(%s ? %s : %s)", operands[0], operands[1], operands[2]);
    Text call = {context};
    text_printf(&call, "%s(", info->name);
    for (int i = 0; i < info->arity; i++)
        text_printf(&call, i ? ", %s" : "%s", bare(context, operands[i]));
    text_printf(&call, ")");
    return call.data;
}

// A minus is an operator, so the least int has no literal.
static const char *int_text(Context *context, int value) {
    return value == INT32_MIN ? arena_printf(context, "(%d - 1)", value + 1) : arena_printf(context, "%d", value);
}

static const char *print_node(Printer *printer, const Node *node) {
    Context *context = printer->context;
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->type == SCALAR_FLOAT ? float_text(context, node->constant.f)
               : node->type == SCALAR_INT ? int_text(context, node->constant.i)
               : node->constant.i         ? "true"
                                          : "false";
    case NODE_TABLE:
        return print_table(printer, node);
    case NODE_PARAMETER:
        return print_parameter(printer, node);
    case NODE_COORDINATE:
        return node->index ? "pixel().y" : "pixel().x";
    case NODE_SIZE:
        return arena_printf(context, "%ssize(%s).%c", node->padded ? "padded_" : "",
                            node->stage < 0 ? "" : image_parameter(printer, node->stage), "xy"[node->index]);
    case NODE_OP:
        return print_op(printer, node);
    default:
        return print_read(printer, node);
    }
}

static void print_nodes(Printer *printer) {
    static const char *const types[] = {[SCALAR_FLOAT] = "float", [SCALAR_INT] = "int", [SCALAR_BOOL] = "bool"};
    const Map *map = &printer->stage->map;
    int *uses = NEW(printer->context, int, map->node_count);
    for (int i = 0; i < map_result_count(printer->stage); i++)
        uses[map->results[i]]++;
    for (int i = 0; i < map->node_count; i++)
        for (int k = 0; k < 3 && map->nodes[i].operands[k] >= 0; k++)
            uses[map->nodes[i].operands[k]]++;
    for (int i = 0; i < map->node_count; i++) {
        const char *value = print_node(printer, &map->nodes[i]);
        if (strchr(value, '(') && (uses[i] > 1 || strlen(value) > LONGEST_EXPRESSION))
            value = variable_for(printer, types[map->nodes[i].type], bare(printer->context, value));
        printer->values[i] = value;
    }
}

static void print_return(Printer *printer) {
    Text *body = &printer->body;
    int count = map_result_count(printer->stage);
    size_t line_start = body->length;
    text_printf(body, count > 1 ? "    return vec%d(" : "    return ", count);
    for (int i = 0; i < count; i++) {
        const char *value = bare(printer->context, printer->values[printer->stage->map.results[i]]);
        bool wraps = i && body->length - line_start + strlen(value) > LONGEST_LINE;
        line_start = wraps ? body->length : line_start;
        text_printf(body, "%s%s", wraps ? ",\n        " : i ? ", " : "", value);
    }
    text_printf(body, count > 1 ? ");\n" : ";\n");
}

// Returns the function's name. The prefix keeps it from hiding a built-in one.
static const char *add_function(const Printer *printer) {
    Writer *writer = printer->writer;
    const char *text = arena_printf(writer->context, "(%s) {\n%s}\n", printer->parameters.data, printer->body.data);
    int index = table_get(&writer->function_bodies, text, strlen(text));
    if (index >= 0)
        return writer->functions.items[index];
    const char *layer = text_identifier(writer->context, writer->names[printer->index]);
    const char *name = text_unique(&writer->function_names, arena_printf(writer->context, "layer_%s", layer));
    text_printf(&writer->code, "%s%s %s%s", writer->code.length ? "\n" : "",
                map_result_count(printer->stage) > 1 ? "vec" : "float", name, text);
    table_set(&writer->function_bodies, text, strlen(text), writer->functions.count);
    APPEND(writer->context, writer->functions, name);
    return name;
}

const char *write_function_layer(Writer *writer, int stage) {
    Context *context = writer->context;
    const Stage *map = graph_stage(writer->graph, stage);
    Printer printer = {writer,    context,   stage,     map,       NEW(context, const char *, map->map.node_count),
                       {context}, {context}, {context}, {context}, .first_image = -1};
    text_append(&printer.parameters, "", 0);
    text_append(&printer.arguments, "", 0);
    print_nodes(&printer);
    print_return(&printer);
    Text members = {context};
    text_printf(&members, "\"type\": \"%s\", \"function\": \"%s\", \"arguments\": [%s]",
                map->map.channelwise ? "channelwise" : "pixel", add_function(&printer), printer.arguments.data);
    if (printer.first_image < 0 || !grid_identical(&map->grid, &graph_stage(writer->graph, printer.first_image)->grid))
        text_printf(&members, ", \"grid\": %s", grid_json(context, &map->grid));
    if (map->map.channelwise && map->channels != printer.widest_image)
        text_printf(&members, ", \"channels\": %d", map->channels);
    return members.data;
}
