// The two ends of an ONNX graph: what its inputs are, where the file leaves that open, and what its outputs become.
#include "compiler/import/onnx.h"

#include "compiler/import/onnx_importer.h"

// One of the file's inputs.
typedef struct {
    const char *name;
    int type, rank;
    int lengths[MAX_RANK]; // zero where the file gives none. Names are no guide: exporters reuse them
    TensorLayout layout;
    Grid grid; // of a whole model's input; on the display base until its size is tied to the first input's
} Port;

typedef LIST(Port) Ports;

// The dimensions that hold the channels, the width and the height.
static int channel_dimension(const Port *port) {
    return port->layout == LAYOUT_NHWC ? 3 : 1;
}

static int side_dimension(const Port *port, int axis) {
    return (port->layout == LAYOUT_NHWC ? 2 : 3) - axis;
}

static int declared_side(const Port *port, int axis) {
    return port->lengths[side_dimension(port, axis)];
}

// The layout that a node implies for its input `index`, or -1.
static int implied_layout(const Onnx__NodeProto *node, size_t index) {
    static const char *const channels_first[] = {"Conv",          "ConvTranspose",        "MaxPool",
                                                 "AveragePool",   "GridSample",           "DepthToSpace",
                                                 "SpaceToDepth",  "BatchNormalization",   "GlobalAveragePool",
                                                 "GlobalMaxPool", "InstanceNormalization"};
    const char *op = onnx_text(node->op_type);
    for (int i = 0; i < COUNT_OF(channels_first); i++)
        if (strcmp(op, channels_first[i]) == 0)
            return index == 0 ? LAYOUT_NCHW : LAYOUT_NHWC; // GridSample's coordinates
    if (strcmp(op, "Transpose") == 0 && node->n_attribute == 1 && node->attribute[0]->n_ints == 4) {
        const int64_t *order = node->attribute[0]->ints;
        if (order[1] == 3 && order[2] == 1)
            return LAYOUT_NHWC;
        if (order[1] == 2 && order[2] == 3)
            return LAYOUT_NCHW;
    }
    return -1;
}

static bool hides_layout(const Onnx__NodeProto *node) {
    static const char *const ops[] = {"Shape", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Gather", "Flatten"};
    for (int i = 0; i < COUNT_OF(ops); i++)
        if (strcmp(onnx_text(node->op_type), ops[i]) == 0)
            return true;
    return false;
}

// ONNX does not record a layout. It shows in which lengths are fixed, or else in the first op that needs one.
static TensorLayout find_layout(Importer *importer, const Port *port) {
    if (!port->lengths[1] != !port->lengths[3])
        return port->lengths[1] ? LAYOUT_NCHW : LAYOUT_NHWC;
    const Slot *slots = importer->slots.items;
    bool *reached = NEW(importer->context, bool, importer->slots.count);
    reached[onnx_slot(importer, port->name) - slots] = true;
    for (int i = 0; i < importer->nodes.count; i++) {
        const Onnx__NodeProto *node = importer->nodes.items[i];
        bool reads = false;
        for (size_t k = 0; k < node->n_input; k++) {
            const Slot *slot = onnx_slot(importer, node->input[k]);
            if (slot && reached[slot - slots] && implied_layout(node, k) >= 0)
                return (TensorLayout)implied_layout(node, k);
            reads |= slot && reached[slot - slots];
        }
        for (size_t k = 0; reads && !hides_layout(node) && k < node->n_output; k++)
            if (onnx_slot(importer, node->output[k]))
                reached[onnx_slot(importer, node->output[k]) - slots] = true;
    }
    return port->lengths[3] <= 4 && min_int(port->lengths[1], port->lengths[2]) > 4 ? LAYOUT_NHWC : LAYOUT_NCHW;
}

static Port read_port(Importer *importer, const Onnx__ValueInfoProto *info) {
    bool is_tensor = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    const Onnx__TypeProto__Tensor *type = is_tensor ? info->type->tensor_type : NULL;
    if (!type || !onnx_type_is_supported(type->elem_type) || (type->shape && type->shape->n_dim > MAX_RANK))
        REFUSE(importer, "input '%s' is not a tensor of numbers with at most %d dimensions", info->name, MAX_RANK);
    Port port = {arena_printf(importer->graph->context, "%s", info->name), type->elem_type,
                 type->shape ? (int)type->shape->n_dim : 4};
    for (int i = 0; type->shape && i < port.rank; i++) {
        const Onnx__TensorShapeProto__Dimension *dimension = type->shape->dim[i];
        int64_t length =
            dimension->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE ? dimension->dim_value : 0;
        if (length > MAX_IMAGE_SIDE)
            REFUSE(importer, "input '%s' has a dimension longer than %d", port.name, MAX_IMAGE_SIDE);
        port.lengths[i] = length > 0 ? (int)length : 0;
    }
    if (port.rank == 4)
        port.layout = find_layout(importer, &port);
    return port;
}

static Ports read_ports(Context *context, Importer *importer) {
    const Onnx__GraphProto *source = importer->file->model->graph;
    Ports ports = {0};
    for (size_t i = 0; i < source->n_input; i++) {
        const Slot *slot = onnx_slot(importer, source->input[i]->name);
        if (!slot || slot->initializer)
            continue;
        if (ports.count == MAX_ONNX_INPUTS)
            REFUSE(importer, "the model has more than %d inputs; were its weights exported as inputs?",
                   MAX_ONNX_INPUTS);
        APPEND(context, ports, read_port(importer, source->input[i]));
    }
    return ports;
}

// Whatever its declared batch, the model runs on one image at a time.
static void bind_stage(Importer *importer, const Port *port, int stage) {
    const Stage *source = graph_stage(importer->graph, stage);
    Shape shape = {4, {{1}, {1}, {1}, {1}}};
    shape.dimensions[channel_dimension(port)].count = source->channels;
    for (int axis = 0; axis < 2 && source->grid.base != BASE_UNIT; axis++) {
        shape.dimensions[side_dimension(port, axis)].spans = 1 << axis;
        int *declared = &importer->declared[source->grid.base][axis];
        for (int size = 1; declared_side(port, axis) && !*declared && size <= MAX_IMAGE_SIDE; size++)
            if (extent_at(&source->grid.axis[axis], size) == declared_side(port, axis))
                *declared = size;
    }
    importer->declared_batch = max_int(importer->declared_batch, port->lengths[0]);
    importer->name = port->name;
    onnx_slot(importer, port->name)->value = onnx_stage_value(importer, stage, shape, port->type);
}

static Shape parameter_shape(Importer *importer, const Port *port) {
    Shape shape = {0};
    for (int i = 0; i < port->rank; i++)
        onnx_append_dimension(importer, &shape, (Dimension){max_int(port->lengths[i], 1)});
    return shape;
}

static void bind_parameter(Importer *importer, const Port *port, const Shape *shape, int offset) {
    Element *elements;
    importer->name = port->name;
    Value *value = onnx_value(importer, shape, port->type, &elements);
    for (int i = 0; i < value->count; i++)
        elements[i] = (Element){ELEMENT_FORMULA, .formula = map_parameter(importer->formulas, offset + i)};
    onnx_slot(importer, port->name)->value = value;
}

static Format type_format(int type) {
    return type == ONNX_TYPE(FLOAT16) ? FORMAT_FLOAT16 : FORMAT_FLOAT32;
}

static Output read_output(Importer *importer, int index) {
    Context *context = importer->graph->context;
    const char *name = arena_printf(context, "%s", onnx_text(importer->file->model->graph->output[index]->name));
    importer->graph->where.part = arena_printf(context, "output '%s'", name);
    Value *value = onnx_named_value(importer, name);
    const Shape *shape = &value->shape;
    int row = 0;
    while (row < shape->rank && !shape->dimensions[row].spans)
        row++;
    bool image = row + 1 < shape->rank && shape->dimensions[row].spans == SPANS_Y &&
                 shape->dimensions[row + 1].spans == SPANS_X && onnx_count_between(shape, row, row + 2) == 1;
    bool channels_last = image && row + 2 < shape->rank && onnx_count_between(shape, 0, row) == 1;
    if (row < shape->rank && !channels_last && !(image && onnx_count_between(shape, row, shape->rank) == 1))
        REFUSE(importer, "its shape is %s, which is neither NCHW nor NHWC", onnx_describe(importer, shape));
    return (Output){name, onnx_stage(importer, value), type_format(value->type),
                    channels_last ? LAYOUT_NHWC : LAYOUT_NCHW};
}

static OnnxFile *open_file(Context *context, Graph *graph, const char *path) {
    return onnx_file_read(context, arena_printf(graph->context, "%s", path), graph->where);
}

static void list_files(Graph *graph, const OnnxFile *file) {
    APPEND(graph->context, graph->files, file->path);
    for (int i = 0; i < file->side_files.count; i++)
        APPEND(graph->context, graph->files, arena_printf(graph->context, "%s", file->side_files.items[i].path));
}

// A whole model. What the file leaves open about its inputs is guessed, and import starts again when a node corrects
// a guess: a convolution tells the channels, and an op that combines two inputs tells the ratio of their sizes.

enum { MAX_GUESSED_CHANNELS = 64 };

static bool is_image(const Port *port) {
    return port->rank == 4 && !(declared_side(port, 0) == 1 && declared_side(port, 1) == 1);
}

static void place_port(Graph *graph, Port *port, Base base, const Ratio ratio[2]) {
    port->grid = graph_derive_grid(graph, port->grid, (ExtentStep){ratio[0].numerator, 0, ratio[0].denominator},
                                   (ExtentStep){ratio[1].numerator, 0, ratio[1].denominator});
    port->grid.base = base;
}

// The first image has the render size.
static void place_declared_ports(Graph *graph, Ports ports) {
    const Port *first = NULL;
    for (Port *port = ports.items; port < ports.items + ports.count; port++) {
        if (!is_image(port))
            continue;
        first = first ? first : port;
        Ratio ratio[2];
        bool fixed = true;
        for (int axis = 0; axis < 2; axis++) {
            int side = declared_side(port, axis), base = declared_side(first, axis);
            int common = max_int(greatest_divisor(side, base), 1);
            ratio[axis] = port == first ? (Ratio){1, 1} : (Ratio){side / common, base / common};
            fixed &= ratio[axis].numerator && ratio[axis].denominator;
        }
        port->grid.base = BASE_DISPLAY;
        if (fixed)
            place_port(graph, port, BASE_RENDER, ratio);
    }
    if (first)
        return;
    if (!ports.count || ports.items[0].rank != 4)
        fail(graph->context, graph->where, "no input is an image: a tensor of four dimensions, NCHW or NHWC");
    for (int axis = 0; axis < 2; axis++) // it was exported at 1x1
        ports.items[0].lengths[side_dimension(ports.items, axis)] = 0;
}

static void add_port(Importer *importer, const Port *port, int guessed_channels) {
    Graph *graph = importer->graph;
    graph->where.part = arena_printf(graph->context, "input '%s'", port->name);
    if (is_image(port)) {
        int channels = port->lengths[channel_dimension(port)];
        Input input = {port->name, channels ? channels : guessed_channels, port->grid, type_format(port->type),
                       port->layout};
        input.range[1] = port->type == ONNX_TYPE(UINT8) ? 255 : 1;
        bind_stage(importer, port, graph_add_input(graph, input));
        return;
    }
    Shape shape = parameter_shape(importer, port);
    int count = onnx_count_between(&shape, 0, shape.rank);
    const float *zeros = NEW(graph->context, float, min_int(count, MAX_PARAMETER_FLOATS));
    bind_parameter(importer, port, &shape, graph_add_parameter(graph, (Parameter){port->name, count, zeros}));
}

typedef struct {
    Ports ports;
    uint64_t scaled; // Importer.scaled_sizes
    int channels;    // of every input that does not say
    Padding padding[BASE_COUNT][2];
} Guess;

// Tries 3, then 1, 2, 4 and upwards.
static void guess_more_channels(Importer *importer, Guess *guess) {
    const Port *open = guess->ports.items, *end = open + guess->ports.count;
    while (open < end && !(is_image(open) && !open->lengths[channel_dimension(open)]))
        open++;
    if (guess->channels == MAX_GUESSED_CHANNELS)
        fail(importer->context, (Location){.file = importer->file->path},
             "input '%s' does not say how many channels it has, and the weights do not tell; export the model with a "
             "fixed number of channels",
             open->name);
    guess->channels = guess->channels == 3 ? 1 : guess->channels + 1 + (guess->channels == 2);
}

// Returns whether the guess has changed.
static bool improve_guess(Importer *importer, Guess *guess, bool finished) {
    Graph *graph = importer->graph;
    bool changed = importer->correction.channels;
    if (changed)
        guess_more_channels(importer, guess);
    const Correction *correction = &importer->correction;
    for (int i = 0; i < guess->ports.count; i++)
        if (correction->inputs >> i & 1)
            place_port(graph, &guess->ports.items[i], correction->base, correction->ratio);
    guess->scaled |= correction->inputs;
    changed |= correction->inputs != 0;
    if (!changed && finished && importer->depends_on_padding) {
        changed = memcmp(guess->padding, graph->padding, sizeof guess->padding) != 0;
        memcpy(guess->padding, graph->padding, sizeof guess->padding);
    }
    return changed;
}

void onnx_import_model(Graph *graph, const char *path) {
    Context *context = context_child(graph->context);
    OnnxFile *file = open_file(context, graph, path);
    OnnxBudget budget = {0};
    Importer *importer = onnx_importer_create(context_child(context), graph, file, &budget, "");
    Guess guess = {read_ports(context, importer), .channels = 3};
    place_declared_ports(graph, guess.ports);
    memcpy(guess.padding, graph->padding, sizeof guess.padding);
    Graph empty = *graph;
    for (;;) {
        graph->context = context_child(empty.context); // so that a wrong guess leaves no weights behind
        for (int i = 0; i < guess.ports.count; i++) {
            const Port *port = &guess.ports.items[i];
            add_port(importer, port, guess.channels);
            onnx_slot(importer, port->name)->inputs = (uint64_t)1 << i;
            importer->guessed_channels |= is_image(port) && !port->lengths[channel_dimension(port)];
            importer->guessed_sizes |= port->grid.base == BASE_DISPLAY ? (uint64_t)1 << i : 0;
        }
        importer->scaled_sizes = guess.scaled;
        bool finished = onnx_run_nodes(importer);
        if (!improve_guess(importer, &guess, finished))
            break;
        context_destroy(importer->context);
        context_destroy(graph->context);
        empty.spare_nodes = graph->spare_nodes;
        *graph = empty;
        budget.weight_bytes = 0;
        memcpy(graph->padding, guess.padding, sizeof guess.padding);
        importer = onnx_importer_create(context_child(context), graph, file, &budget, "");
    }
    for (int i = 0; i < (int)file->model->graph->n_output; i++)
        graph_add_output(graph, read_output(importer, i));
    graph->context = empty.context;
    graph->where = empty.where;
    list_files(graph, file);
    context_destroy(context);
}

// One layer of a larger model.

static const Port *bound_port(Importer *importer, Ports ports, const OnnxBinding *binding, int position) {
    Text names = {importer->context};
    for (int i = 0; i < ports.count; i++) {
        if (binding->name ? strcmp(binding->name, ports.items[i].name) == 0 : i == position)
            return &ports.items[i];
        text_printf(&names, "%s'%s'", i ? ", " : "", ports.items[i].name);
    }
    const char *wanted = binding->name ? arena_printf(importer->context, "'%s'", binding->name)
                                       : arena_printf(importer->context, "number %d", position + 1);
    REFUSE(importer, "'%s' has no input %s; its inputs are %s", importer->file->path, wanted,
           ports.count ? names.data : "none");
}

static void bind_port(Importer *importer, const Port *port, const OnnxBinding *binding) {
    const char *path = importer->file->path;
    if (onnx_slot(importer, port->name)->value)
        REFUSE(importer, "input '%s' of '%s' is bound twice", port->name, path);
    if (binding->stage < 0) {
        const Parameter *parameter = &importer->graph->parameters.items[binding->parameter];
        Shape shape = parameter_shape(importer, port);
        if (onnx_count_between(&shape, 0, shape.rank) != parameter->count)
            REFUSE(importer, "input '%s' of '%s' has shape %s, but parameter '%s' has %d floats", port->name, path,
                   onnx_describe(importer, &shape), parameter->name, parameter->count);
        bind_parameter(importer, port, &shape, parameter->offset);
        return;
    }
    const Stage *stage = graph_stage(importer->graph, binding->stage);
    int channels = port->lengths[channel_dimension(port)];
    if (port->rank != 4)
        REFUSE(importer, "input '%s' of '%s' is not an image; bind it to a parameter", port->name, path);
    if (channels && channels != stage->channels)
        REFUSE(importer, "input '%s' of '%s' has %d channels, but '%s' has %d", port->name, path, channels, stage->name,
               stage->channels);
    bind_stage(importer, port, binding->stage);
}

OnnxOutputs onnx_import_layer(Graph *graph, OnnxBudget *budget, const char *name, const char *path,
                              const OnnxBinding *bindings, int binding_count) {
    Location named_at = graph->where;
    Context *context = context_child(graph->context);
    OnnxFile *file = open_file(context, graph, path);
    Importer *importer = onnx_importer_create(context, graph, file, budget, arena_printf(context, "%s.", name));
    Ports ports = read_ports(context, importer);
    for (int i = 0; i < binding_count; i++) {
        graph->where = bindings[i].where.file ? bindings[i].where : named_at;
        bind_port(importer, bound_port(importer, ports, &bindings[i], i), &bindings[i]);
    }
    for (int i = 0; i < ports.count; i++)
        if (!onnx_slot(importer, ports.items[i].name)->value)
            fail(context, named_at, "input '%s' of '%s' is not bound", ports.items[i].name, path);
    graph->where = (Location){.file = file->path};
    onnx_run_nodes(importer);
    OnnxOutputs outputs = {0};
    for (int i = 0; i < (int)file->model->graph->n_output; i++) {
        Output output = read_output(importer, i);
        APPEND(graph->context, outputs, (OnnxOutput){output.name, output.stage});
    }
    if (!outputs.count)
        REFUSE(importer, "the model has no outputs");
    graph->where = named_at;
    list_files(graph, file);
    context_destroy(context);
    return outputs;
}
