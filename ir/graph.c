#include "ir/graph.h"

#include "ir/layers.h"

Graph *graph_create(Context *context, const char *name) {
    Graph *graph = NEW(context, Graph, 1);
    *graph = (Graph){.context = context,
                     .name = name,
                     .rendering = USUAL_RENDERING,
                     .names = {context},
                     .kept = {context},
                     .spare_nodes = -1};
    for (int base = 0; base < BASE_COUNT; base++)
        graph->padding[base][0] = graph->padding[base][1] = (Padding){1, 0};
    return graph;
}

int graph_find_stage(const Graph *graph, const char *name) {
    return table_get(&graph->names, name, strlen(name));
}

int graph_add_stage(Graph *graph, Stage stage) {
    int index = graph->stages.count;
    if (index == MAX_STAGES)
        fail(graph->context, graph->where, "the model has more than %d stages", MAX_STAGES);
    if (stage.channels < 1 || stage.channels > MAX_CHANNELS)
        fail(graph->context, graph->where, "'%s' has %d channels; it must have from 1 to %d", stage.name,
             stage.channels, MAX_CHANNELS);
    stage.name = arena_printf(graph->context, "%s", stage.name);
    while (graph_find_stage(graph, stage.name) >= 0)
        stage.name = arena_printf(graph->context, "%s.%d", stage.name, index);
    stage.where = graph->where;
    stage.origin = index;
    table_set(&graph->names, stage.name, strlen(stage.name), index);
    APPEND(graph->context, graph->stages, stage);
    return index;
}

static const char *suffixed(Graph *graph, const char *name, const char *suffix) {
    return arena_printf(graph->context, "%s.%s", name, suffix);
}

// The source with NaN and infinity removed, which only float32 can hold once it has been rounded.
static int add_finite(Graph *graph, const char *name, int source) {
    Format format = graph_stage(graph, source)->format;
    int stage = layer_unary(graph, name, source, OP_FINITE);
    graph->stages.items[stage].format = format;
    return stage;
}

int graph_add_input(Graph *graph, Input input) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (strcmp(graph->inputs.items[i].name, input.name) == 0)
            fail(graph->context, graph->where, "there are two inputs named '%s'", input.name);
    if (input.range[0] == input.range[1]) {
        input.range[0] = 0;
        input.range[1] = 1;
    }
    if (input.typical[0] == input.typical[1])
        memcpy(input.typical, input.range, sizeof input.range);
    input.stage = graph_add_stage(graph, (Stage){.kind = STAGE_INPUT,
                                                 .name = input.name,
                                                 .channels = input.channels,
                                                 .grid = input.grid,
                                                 .format = input.format,
                                                 .input = graph->inputs.count});
    APPEND(graph->context, graph->inputs, input);
    if (input.format == FORMAT_UNORM8)
        return input.stage;
    return add_finite(graph, suffixed(graph, input.name, "finite"), input.stage);
}

int graph_add_parameter(Graph *graph, Parameter parameter) {
    if (parameter.count < 1 || parameter.count > MAX_PARAMETER_FLOATS - graph->parameter_floats)
        fail(graph->context, graph->where, "the parameters may hold at most %d floats", MAX_PARAMETER_FLOATS);
    if (!parameter.defaults)
        parameter.defaults = NEW(graph->context, float, parameter.count);
    parameter.offset = graph->parameter_floats;
    graph->parameter_floats += parameter.count;
    APPEND(graph->context, graph->parameters, parameter);
    return parameter.offset;
}

static ExtentStep conv_extent_step(Graph *graph, Conv *conv, int axis) {
    conv->stride[axis] += !conv->stride[axis];
    conv->dilation[axis] += !conv->dilation[axis];
    int size = conv->size[axis], stride = conv->stride[axis], dilation = conv->dilation[axis];
    int before = conv->pad_before[axis], after = conv->pad_after[axis];
    if (min_int(size, min_int(stride, dilation)) < 1 || max_int(size, max_int(stride, dilation)) > MAX_KERNEL_SIDE)
        fail(graph->context, graph->where, "a convolution's size, stride and dilation must each be from 1 to %d",
             MAX_KERNEL_SIDE);
    if (min_int(before, after) < 0 || max_int(before, after) > MAX_OFFSET)
        fail(graph->context, graph->where, "a convolution's padding must be from 0 to %d", MAX_OFFSET);
    return (ExtentStep){1, before + after - (size - 1) * dilation - 1 + stride, stride};
}

int graph_add_conv(Graph *graph, const char *name, Conv conv, int channels) {
    const Stage *source = graph_stage(graph, conv.source);
    conv.groups += !conv.groups;
    if (conv.groups < 1 || source->channels % conv.groups || channels % conv.groups)
        fail(graph->context, graph->where, "%d groups do not divide %d input and %d output channels", conv.groups,
             source->channels, channels);
    ExtentStep x = conv_extent_step(graph, &conv, 0), y = conv_extent_step(graph, &conv, 1);
    if (!conv.bias)
        conv.bias = NEW(graph->context, float, min_int(max_int(channels, 0), MAX_CHANNELS));
    Grid grid = graph_derive_grid(graph, source->grid, x, y);
    return graph_add_stage(graph,
                           (Stage){.kind = STAGE_CONV, .name = name, .channels = channels, .grid = grid, .conv = conv});
}

int graph_add_reduce(Graph *graph, const char *name, int source, ReduceKind kind) {
    return graph_add_stage(graph, (Stage){.kind = STAGE_REDUCE,
                                          .name = name,
                                          .channels = graph_stage(graph, source)->channels,
                                          .grid = {.base = BASE_UNIT},
                                          .reduce = {source, kind}});
}

int graph_add_state(Graph *graph, const char *name, int channels, Grid grid, int age) {
    if (age < 1 || age > MAX_STATE_AGE)
        fail(graph->context, graph->where, "the age of state '%s' is %d; it must be from 1 to %d", name, age,
             MAX_STATE_AGE);
    return graph_add_stage(
        graph, (Stage){.kind = STAGE_STATE, .name = name, .channels = channels, .grid = grid, .state = {-1, age}});
}

// Kernels store only what they compute, so what leaves the frame is never an input or a state itself.
static int computed(Graph *graph, const char *name, int source) {
    const Stage from = *graph_stage(graph, source);
    if (from.kind != STAGE_INPUT && from.kind != STAGE_STATE)
        return source;
    int copy = layer_slice(graph, name, source, 0, 1, from.channels);
    graph->stages.items[copy].format = from.format;
    return copy;
}

void graph_bind_state(Graph *graph, int state, int source, Format format) {
    const Stage declared = *graph_stage(graph, state), from = *graph_stage(graph, source);
    if (declared.channels != from.channels)
        fail(graph->context, graph->where, "state '%s' has %d channels but '%s' has %d", declared.name,
             declared.channels, from.name, from.channels);
    graph_join_grids(graph, declared.grid, from.grid);
    // States of different ages share one stage, and so one ring of images.
    const int key[] = {source, format};
    int kept = table_get(&graph->kept, key, sizeof key);
    if (kept < 0) {
        const char *name = suffixed(graph, from.name, arena_printf(graph->context, "%s.kept", format_name(format)));
        kept = format == FORMAT_FLOAT32 ? add_finite(graph, name, source)
                                        : computed(graph, name, layer_round(graph, name, source, format));
        table_set(&graph->kept, key, sizeof key, kept);
    }
    graph->stages.items[state].state.source = kept;
    graph->stages.items[state].format = graph_stage(graph, kept)->format;
}

void graph_add_output(Graph *graph, Output output) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (strcmp(graph->outputs.items[i].name, output.name) == 0)
            fail(graph->context, graph->where, "there are two outputs named '%s'", output.name);
    const char *name = suffixed(graph, output.name, format_name(output.format));
    output.stage = computed(graph, name, layer_round(graph, name, output.stage, output.format));
    APPEND(graph->context, graph->outputs, output);
}

Grid graph_derive_grid(Graph *graph, Grid grid, ExtentStep x, ExtentStep y) {
    if (!extent_then(&grid.axis[0], x) || !extent_then(&grid.axis[1], y))
        fail(graph->context, graph->where, "the size changes by more than a factor of %d, or through too many steps",
             MAX_GRID_RATIO);
    return grid;
}

Grid graph_join_grids(Graph *graph, Grid a, Grid b) {
    Grid joined = a;
    for (int axis = 0; axis < 2; axis++) {
        bool agree =
            a.base == b.base &&
            (a.base == BASE_UNIT ? extent_at(&a.axis[axis], 1) == extent_at(&b.axis[axis], 1)
                                 : padding_refine(&graph->padding[a.base][axis], &a.axis[axis], &b.axis[axis]));
        if (!agree)
            fail(graph->context, graph->where, "images of different sizes are combined: %s and %s",
                 grid_describe(graph->context, &a), grid_describe(graph->context, &b));
        if (b.axis[axis].count < a.axis[axis].count)
            joined.axis[axis] = b.axis[axis];
    }
    return joined;
}

void graph_fix_size(Graph *graph, Base base, const int size[2], const char *cause) {
    for (int axis = 0; axis < 2; axis++) {
        int *fixed = &graph->fixed_size[base][axis];
        if (*fixed && size[axis] && *fixed != size[axis])
            fail(graph->context, graph->where, "this runs only at a %s of %d, and the rest of the model only at %d",
                 axis ? "height" : "width", size[axis], *fixed);
        *fixed = max_int(*fixed, size[axis]);
        if (size[axis] && !graph->fixed_cause)
            graph->fixed_cause = cause;
    }
}

bool graph_uses_display(const Graph *graph) {
    for (int i = 0; i < graph->stages.count; i++)
        if (graph_stage(graph, i)->grid.base == BASE_DISPLAY)
            return true;
    return false;
}

int *graph_history_depths(Context *context, const Graph *graph) {
    int *depths = NEW(context, int, graph->stages.count);
    for (int i = 0; i < graph->stages.count; i++) {
        const Stage *stage = graph_stage(graph, i);
        if (stage->kind == STAGE_STATE)
            depths[stage->state.source] = max_int(depths[stage->state.source], stage->state.age);
    }
    return depths;
}

int graph_longest_age(const Graph *graph) {
    int age = 0;
    for (int i = 0; i < graph->stages.count; i++)
        if (graph_stage(graph, i)->kind == STAGE_STATE)
            age = max_int(age, graph_stage(graph, i)->state.age);
    return age;
}

IntList graph_sources(Context *context, const Graph *graph, int stage) {
    const Stage *reader = graph_stage(graph, stage);
    IntList sources = {0};
    if (reader->kind == STAGE_CONV || reader->kind == STAGE_REDUCE)
        APPEND(context, sources, reader->kind == STAGE_CONV ? reader->conv.source : reader->reduce.source);
    for (int i = 0; reader->kind == STAGE_MAP && i < reader->map.node_count; i++) {
        const Node *node = &reader->map.nodes[i];
        bool skip = !node_reads(node);
        for (int k = sources.count - 1; k >= 0 && !skip; k--)
            skip = sources.items[k] == node->stage;
        if (!skip)
            APPEND(context, sources, node->stage);
    }
    return sources;
}

Size graph_size(const Graph *graph, const Grid *grid, FrameSize frame) {
    Size size;
    for (int axis = 0; axis < 2; axis++) {
        int given = grid->base == BASE_RENDER    ? frame.render[axis]
                    : grid->base == BASE_DISPLAY ? frame.display[axis]
                                                 : 1;
        int padded = padding_apply(graph->padding[grid->base][axis], given);
        Ratio ratio = extent_ratio(&grid->axis[axis]);
        size.padded[axis] = extent_at(&grid->axis[axis], padded);
        size.logical[axis] = size.padded[axis] - (padded - given) * ratio.numerator / ratio.denominator;
    }
    return size;
}

FrameSize graph_fixed_size(const Graph *graph, FrameSize frame) {
    for (int axis = 0; axis < 2; axis++) {
        int render = graph->fixed_size[BASE_RENDER][axis], display = graph->fixed_size[BASE_DISPLAY][axis];
        frame.render[axis] = render ? render : frame.render[axis];
        frame.display[axis] = display ? display : frame.display[axis];
    }
    return frame;
}

static void check_fixed_size(const Graph *graph, Base base, const int given[2], const int fixed[2]) {
    if (given[0] != fixed[0] || given[1] != fixed[1])
        fail(graph->context, NOWHERE, "the model runs only at a %s size of %dx%d, not %dx%d: %s", base_name(base),
             fixed[0], fixed[1], given[0], given[1], graph->fixed_cause);
}

void graph_check_size(const Graph *graph, FrameSize frame) {
    bool display = graph_uses_display(graph);
    FrameSize fixed = graph_fixed_size(graph, frame);
    check_fixed_size(graph, BASE_RENDER, frame.render, fixed.render);
    if (display)
        check_fixed_size(graph, BASE_DISPLAY, frame.display, fixed.display);
    for (int axis = 0; axis < 2; axis++)
        if (frame.render[axis] < 1 || frame.render[axis] > MAX_IMAGE_SIDE ||
            (display && (frame.display[axis] < 1 || frame.display[axis] > MAX_IMAGE_SIDE)))
            fail(graph->context, NOWHERE, "an image must have from 1 to %d pixels a side", MAX_IMAGE_SIDE);
    for (int i = 0; i < graph->stages.count; i++) {
        const Stage *stage = graph_stage(graph, i);
        Size size = graph_size(graph, &stage->grid, frame);
        if (min_int(size.logical[0], size.logical[1]) < 1 || max_int(size.padded[0], size.padded[1]) > MAX_IMAGE_SIDE)
            fail(graph->context, stage->where, "at %dx%d, '%s' would be %dx%d; it must have from 1 to %d pixels a side",
                 frame.render[0], frame.render[1], stage->name, max_int(size.logical[0], 0),
                 max_int(size.logical[1], 0), MAX_IMAGE_SIDE);
    }
}

float *graph_default_parameters(Context *context, const Graph *graph) {
    float *defaults = NEW(context, float, graph->parameter_floats);
    for (int i = 0; i < graph->parameters.count; i++) {
        const Parameter *parameter = &graph->parameters.items[i];
        memcpy(defaults + parameter->offset, parameter->defaults, parameter->count * sizeof(float));
    }
    return defaults;
}

int64_t graph_conv_macs(const Graph *graph, int stage) {
    const Stage *conv = graph_stage(graph, stage);
    if (conv->kind != STAGE_CONV)
        return 0;
    return (int64_t)conv->channels * (graph_stage(graph, conv->conv.source)->channels / conv->conv.groups) *
           conv->conv.size[0] * conv->conv.size[1];
}

const char *format_name(Format format) {
    static const char *const names[] = {"float32", "float16", "unorm8"};
    return names[format];
}

const char *border_name(Border border) {
    static const char *const names[] = {"zero", "clamp", "reflect"};
    return names[border];
}
