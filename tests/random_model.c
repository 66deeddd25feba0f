// Models are grown as text, a step at a time. The importer says what shape a step has, and whether it is valid.
#include "tests/random_model.h"

#include "compiler/import/model.h"
#include "tests/model_text.h"

// Lists have a comma after every entry, and ' stands for ".
typedef struct {
    const char *inputs, *state, *code, *layers, *outputs;
    const char *last;  // the image that the next step starts from
    StringList images; // that a layer may read
    const Graph *graph;
} Sketch;

typedef struct {
    Context *context;
    const Recipe *recipe;
    uint64_t seed;
    int step, layers; // how many this step has added
    Sketch sketch;
} Grower;

int random_below(uint64_t *seed, int count) {
    return (int)(random_unit(seed) * (float)count);
}

// C leaves the order of arguments open, so no expression here draws twice.
static int below(Grower *grower, int count) {
    return random_below(&grower->seed, count);
}

#define PICK_OF(Type, grower, ...) ((Type[]){__VA_ARGS__})[below(grower, COUNT_OF(((Type[]){__VA_ARGS__})))]
#define PICK(grower, ...) PICK_OF(const int, grower, __VA_ARGS__)
#define PICK_WORD(grower, ...) PICK_OF(const char *const, grower, __VA_ARGS__)
#define PRINT(grower, ...) arena_printf((grower)->context, __VA_ARGS__)
#define EXTEND(grower, list, ...) \
    ((grower)->sketch.list = PRINT(grower, "%s\n    %s,", (grower)->sketch.list, PRINT(grower, __VA_ARGS__)))
#define ADD_LAYER(grower, ...) add_layer(grower, PRINT(grower, __VA_ARGS__))

// The sketch.

static const char *sketch_text(const Grower *grower) {
    const Sketch *sketch = &grower->sketch;
    return double_quoted(
        grower->context,
        PRINT(grower,
              "{\n  'version': 1,\n  'weights': {'seed': %d},\n"
              "  'parameters': [{'name': 'gain', 'default': 0.5, 'range': [0.25, 0.75]}],\n"
              "  'code': [%s\n  ],\n  'inputs': [%s\n  ],\n  'state': [%s\n  ],\n"
              "  'layers': [%s\n  ],\n  'outputs': [%s\n    {'name': 'result', 'of': '%s'%s}\n  ]\n}\n",
              grower->recipe->seed, sketch->code, sketch->inputs, sketch->state, sketch->layers, sketch->outputs,
              sketch->last, grower->recipe->seed % 3 ? "" : ", 'format': 'float16'"));
}

static void import_sketch(Grower *grower) {
    const char *text = sketch_text(grower);
    Graph *graph = graph_create(grower->context, "random");
    model_import(graph, json_parse(grower->context, "random.json", (Bytes){text, strlen(text)}), NULL);
    graph_check_size(graph, (FrameSize){{16, 16}, {16, 16}});
    grower->sketch.graph = graph;
}

static const Stage *stage_named(const Grower *grower, const char *name) {
    return graph_stage(grower->sketch.graph, graph_find_stage(grower->sketch.graph, name));
}

static const Stage *last_stage(const Grower *grower) {
    return stage_named(grower, grower->sketch.last);
}

static const char *next_name(const Grower *grower) {
    return PRINT(grower, "%c%d", 'a' + grower->step, grower->layers);
}

// Some layers, such as a slice of everything, make no stage of their own.
static const char *add_layer(Grower *grower, const char *members) {
    const char *name = next_name(grower), *before = grower->sketch.last;
    grower->layers++;
    EXTEND(grower, layers, "{'name': '%s', %s}", name, members);
    grower->sketch.last = name;
    import_sketch(grower);
    if (graph_find_stage(grower->sketch.graph, name) < 0)
        fail(grower->context, NOWHERE, "'%s' is only '%s' again", name, before);
    APPEND(grower->context, grower->sketch.images, name);
    return name;
}

// A layer that calls a function of the last image `x`, another `y` and the parameter.
static void add_function(Grower *grower, const char *type, const char *other, const char *result, const char *more) {
    const char *name = next_name(grower);
    EXTEND(grower, code, "'vec make_%s(image x, image y, float gain) { return %s; }'", name, result);
    ADD_LAYER(grower, "'type': '%s', 'function': 'make_%s', 'arguments': ['%s', '%s', 'gain']%s", type, name,
              grower->sketch.last, other, more);
}

static const char *any_image(Grower *grower) {
    return grower->sketch.images.items[below(grower, grower->sketch.images.count)];
}

// An earlier image that can be joined with the last one, with as many channels if `same_width`; else the last itself.
static const char *partner(Grower *grower, bool same_width) {
    const Stage *last = last_stage(grower);
    for (int tries = 0; tries < 12; tries++) {
        const char *name = any_image(grower);
        const Stage *other = stage_named(grower, name);
        bool joins =
            other != last && other->grid.base == last->grid.base && (!same_width || other->channels == last->channels);
        for (int axis = 0; axis < 2; axis++) {
            Padding padding = grower->sketch.graph->padding[last->grid.base][axis];
            joins &= padding_refine(&padding, &last->grid.axis[axis], &other->grid.axis[axis]);
        }
        if (joins)
            return name;
    }
    return grower->sketch.last;
}

// Convolutions and what follows them.

static const char *any_activation(Grower *grower) {
    return PRINT(grower, ", 'activation': '%s'",
                 PICK_WORD(grower, "relu", "relu", "leaky_relu", "prelu", "relu6", "sigmoid", "silu", "tanh"));
}

static int any_width(Grower *grower) {
    return min_int(PICK(grower, 1, 2, 3, 4, 8, 8, 12, 16, 16, 20, 24, 32, 32, 40, 48, 64), grower->recipe->widest);
}

// `more` has a comma before each member.
static void add_conv_with(Grower *grower, int channels, const char *more) {
    ADD_LAYER(grower, "'type': 'conv', 'channels': %d%s%s", channels, more,
              below(grower, 2) ? any_activation(grower) : "");
}

static void add_conv(Grower *grower) {
    int channels = any_width(grower);
    add_conv_with(grower, channels, PICK_WORD(grower, "", "", "", "", "", "", ", 'size': 1", ", 'border': 'reflect'"));
}

static void add_odd_conv(Grower *grower) {
    int size[2], stride[2], dilation[2], before[2], after[2], channels = any_width(grower);
    for (int axis = 0; axis < 2; axis++) {
        size[axis] = PICK(grower, 1, 1, 2, 3, 3, 5);
        stride[axis] = PICK(grower, 1, 1, 1, 2);
        dilation[axis] = PICK(grower, 1, 1, 2);
        int reach = (size[axis] - 1) * dilation[axis];
        before[axis] = below(grower, reach + 1);
        after[axis] = max_int(reach - before[axis] + PICK(grower, 0, 0, 0, 0, 1, -1), 0);
    }
    int groups = below(grower, 4) ? 1 : greatest_divisor(last_stage(grower)->channels, channels);
    add_conv_with(grower, channels,
                  PRINT(grower,
                        ", 'size': [%d, %d], 'stride': [%d, %d], 'dilation': [%d, %d], 'groups': %d, 'border': '%s', "
                        "'padding': {'before': [%d, %d], 'after': [%d, %d]}",
                        size[0], size[1], stride[0], stride[1], dilation[0], dilation[1], groups,
                        PICK_WORD(grower, "zero", "zero", "zero", "clamp", "reflect"), before[0], before[1], after[0],
                        after[1]));
}

static void add_separable_conv(Grower *grower) {
    int channels = last_stage(grower)->channels;
    add_conv_with(grower, channels, PRINT(grower, ", 'groups': %d, 'size': %d", channels, PICK(grower, 3, 3, 5)));
    add_conv_with(grower, any_width(grower), ", 'size': 1");
}

static void add_activation(Grower *grower) {
    const char *type = PICK_WORD(grower, "activation", "activation", "batch_norm");
    ADD_LAYER(grower, "'type': '%s'%s", type, any_activation(grower));
}

// A pass folds it into a convolution before it.
static void add_scale_and_shift(Grower *grower) {
    add_function(grower, "channelwise", grower->sketch.last,
                 PICK_WORD(grower, "fma(read(x), 0.75, 0.25)", "0.5 - read(x)", "(read(x) + 0.5) / 1.5"), "");
}

static void add_join(Grower *grower, const char *other) {
    const char *result = PICK_WORD(grower, "read(x) + read(y)", "read(x) + read(y)", "max(read(x), read(y))",
                                   "sigmoid(read(x)) * (read(x) + read(y))", "mix(read(x), read(y), gain)");
    add_function(grower, "channelwise", other, result, "");
}

static void add_skip(Grower *grower) {
    add_join(grower, partner(grower, true));
}

static void add_residual_block(Grower *grower) {
    const char *start = grower->sketch.last;
    int channels = last_stage(grower)->channels;
    if (below(grower, 2))
        add_conv(grower);
    add_conv_with(grower, channels, "");
    add_join(grower, start);
}

static void add_global_gate(Grower *grower) {
    const char *gated = grower->sketch.last;
    int channels = last_stage(grower)->channels;
    ADD_LAYER(grower, "'type': 'global_pool', 'mode': '%s'", PICK_WORD(grower, "mean", "max"));
    if (below(grower, 2))
        ADD_LAYER(grower, "'type': 'conv', 'size': 1, 'channels': %d", channels);
    const char *gate = ADD_LAYER(grower, "'type': 'activation', 'activation': 'sigmoid'");
    ADD_LAYER(grower, "'type': 'multiply', 'inputs': ['%s', '%s']", gated, gate);
}

// Channels.

static void add_concat_with(Grower *grower, const char *other) {
    ADD_LAYER(grower, "'type': 'concat', 'inputs': ['%s', '%s']", grower->sketch.last, other);
}

static void add_concat(Grower *grower) {
    add_concat_with(grower, partner(grower, false));
}

// Its dispatches do not depend on those just before them, and may reuse their memory.
static void add_branch(Grower *grower) {
    const char *trunk = grower->sketch.last, *fork = partner(grower, false);
    add_conv_with(grower, any_width(grower), PRINT(grower, ", 'input': '%s'", fork));
    add_conv(grower);
    add_concat_with(grower, trunk);
}

static void add_slice(Grower *grower) {
    int channels = last_stage(grower)->channels, first = below(grower, channels), step = PICK(grower, 1, 1, 2, -1);
    ADD_LAYER(grower, "'type': 'slice', 'first': %d, 'step': %d, 'channels': %d", first, step,
              step < 0 ? first + 1 : (channels - 1 - first) / step + 1);
}

// Sizes.

static void add_shrinking(Grower *grower, const int factor[2]) {
    const char *pair = PRINT(grower, "[%d, %d]", factor[0], factor[1]);
    int kind = below(grower, 3);
    if (kind == 0)
        ADD_LAYER(grower, "'type': 'pool', 'size': %s, 'mode': '%s'", pair, PICK_WORD(grower, "mean", "max"));
    else if (kind == 1)
        ADD_LAYER(grower, "'type': 'unshuffle', 'factor': %s, 'order': '%s'", pair, PICK_WORD(grower, "crd", "dcr"));
    else
        add_conv_with(grower, any_width(grower), PRINT(grower, ", 'stride': %s", pair));
}

static void add_enlarging(Grower *grower, const int factor[2]) {
    const char *pair = PRINT(grower, "[%d, %d]", factor[0], factor[1]), *last = grower->sketch.last;
    const char *grid = PRINT(grower, ", 'grid': {'like': '%s', 'multiply': %s}", last, pair);
    int kind = below(grower, 5), block = factor[0] * factor[1];
    if (kind < 2) {
        if (last_stage(grower)->channels % block)
            add_conv_with(grower, block * (1 + below(grower, 4)), "");
        ADD_LAYER(grower, "'type': 'shuffle', 'factor': %s, 'order': '%s'", pair, PICK_WORD(grower, "crd", "dcr"));
    } else if (kind < 4) {
        ADD_LAYER(grower, "'type': 'upsample', 'factor': %s", pair);
    } else { // two taps at each phase, as a linear resize from ONNX has
        const char *tap =
            PRINT(grower, "gather(x, ivec4(1, -1, %d, 0), ivec4(1, 1, %d, 0), CLAMP)", factor[0], factor[1]);
        add_function(grower, "channelwise", last, PRINT(grower, "mix(read(x), %s, 0.25)", tap), grid);
    }
}

static void pick_factor(Grower *grower, int factor[2]) {
    factor[0] = factor[1] = 2;
    for (int axis = below(grower, 2) ? 2 : 0; axis < 2; axis++)
        factor[axis] = 1 + below(grower, 3);
}

static void add_resampling(Grower *grower) {
    int factor[2];
    pick_factor(grower, factor);
    (below(grower, 2) ? add_shrinking : add_enlarging)(grower, factor);
}

static void add_unet_level(Grower *grower) {
    const char *skip = grower->sketch.last;
    int factor[2];
    pick_factor(grower, factor);
    add_shrinking(grower, factor);
    add_conv(grower);
    add_enlarging(grower, factor);
    add_concat_with(grower, skip);
}

static void add_display_resize(Grower *grower) {
    add_function(grower, "pixel", grower->sketch.last, PICK_WORD(grower, "read(x)", "sample(x, uv())"),
                 ", 'grid': 'display'");
}

static const char *any_border(Grower *grower) {
    return PICK_WORD(grower, "ZERO", "CLAMP", "REFLECT");
}

static void add_padding(Grower *grower) {
    int before[2], added[2];
    for (int axis = 0; axis < 2; axis++) {
        before[axis] = below(grower, 4) - 1;
        added[axis] = before[axis] + below(grower, 4) - 1;
    }
    const char *last = grower->sketch.last;
    add_function(grower, "channelwise", last,
                 PRINT(grower, "gather(x, ivec4(1, %d, 1, 0), ivec4(1, %d, 1, 0), %s)", -before[0], -before[1],
                       any_border(grower)),
                 PRINT(grower, ", 'grid': {'like': '%s', 'add': [%d, %d]}", last, added[0], added[1]));
}

// Per-pixel code and state.

// A neighbour under some border or, if `computed`, perhaps a fetch or a sample.
static const char *any_read(Grower *grower, const char *image, bool computed) {
    int x = below(grower, 5) - 2;
    int y = below(grower, 5) - 2;
    const char *const reads[] = {PRINT(grower, "read(%s)", image),
                                 PRINT(grower, "read(%s, ivec2(%d, %d), %s)", image, x, y, any_border(grower)),
                                 PRINT(grower, "fetch(%s, pixel().yx + ivec2(%d, %d))", image, x, y),
                                 PRINT(grower, "sample(%s, uv() + vec2(%d, %d) / 32.0)", image, x, y)};
    return reads[below(grower, computed ? 4 : 2)];
}

static void add_pixel_code(Grower *grower) {
    const char *other = partner(grower, false);
    int widths[2] = {last_stage(grower)->channels, stage_named(grower, other)->channels};
    bool computed = !below(grower, 3);
    Text sums = {grower->context};
    for (int channels = 1 + below(grower, 5); channels > 0; channels--) {
        text_printf(&sums, "vec(read(x))[%d]", below(grower, widths[0]));
        for (int terms = 1 + below(grower, 3); terms > 0; terms--) {
            int which = below(grower, 2);
            const char *read = any_read(grower, which ? "y" : "x", computed);
            text_printf(&sums, " + gain * vec(%s)[%d]", read, below(grower, widths[which]));
        }
        text_printf(&sums, "%s", channels > 1 ? ", " : "");
    }
    add_function(grower, "pixel", other, PRINT(grower, "vec(%s)", sums.data), "");
}

static void add_predicted_filter(Grower *grower) {
    const char *filtered = partner(grower, false);
    add_conv_with(grower, 3, "");
    add_function(grower, "pixel", filtered,
                 "softmax(read(x)).x * read(y, ivec2(-1, 0)) + softmax(read(x)).y * read(y, ivec2(1, 1))", "");
}

static const char *grid_text(Grower *grower, const Grid *grid) {
    const char *text = grid->base == BASE_RENDER ? "'render'" : "'display'";
    for (int i = 0; i < max_int(grid->axis[0].count, grid->axis[1].count); i++) {
        ExtentStep steps[2];
        for (int axis = 0; axis < 2; axis++)
            steps[axis] = i < grid->axis[axis].count ? grid->axis[axis].steps[i] : (ExtentStep){1, 0, 1};
        text =
            PRINT(grower, "{'of': %s, 'multiply': [%d, %d], 'add': [%d, %d], 'divide': [%d, %d]}", text,
                  steps[0].multiply, steps[1].multiply, steps[0].add, steps[1].add, steps[0].divide, steps[1].divide);
    }
    return text;
}

// A blend with the past of the last image, or with its own.
static void add_memory(Grower *grower) {
    const char *name = PRINT(grower, "past_%s", next_name(grower));
    const char *of = below(grower, 2) ? next_name(grower) : grower->sketch.last;
    int age = PICK(grower, 1, 1, 2);
    EXTEND(grower, state, "{'name': '%s', 'of': '%s', 'channels': %d, 'grid': %s, 'age': %d, 'format': '%s'}", name, of,
           last_stage(grower)->channels, grid_text(grower, &last_stage(grower)->grid), age,
           PICK_WORD(grower, "float32", "float16"));
    const char *blend = PRINT(grower, "mix(read(x), %s, gain)", any_read(grower, "y", true));
    add_function(grower, PICK_WORD(grower, "pixel", "channelwise"), name, blend, "");
    APPEND(grower->context, grower->sketch.images, name);
}

static void add_rounding(Grower *grower) {
    add_function(grower, "channelwise", grower->sketch.last, "read(x) + gain", ", 'format': 'float16'");
}

static void add_output(Grower *grower) {
    const char *image = any_image(grower);
    EXTEND(grower, outputs, "{'name': 'extra_%d', 'of': '%s'}", grower->step, image);
    import_sketch(grower);
}

// Growing.

static void add_step(Context *context, void *argument) {
    static void (*const makers[])(Grower *) = {
        add_conv,           add_conv,           add_conv,           add_conv,           add_conv,
        add_odd_conv,       add_odd_conv,       add_separable_conv, add_activation,     add_skip,
        add_skip,           add_residual_block, add_residual_block, add_global_gate,    add_concat,
        add_concat,         add_slice,          add_resampling,     add_resampling,     add_resampling,
        add_unet_level,     add_padding,        add_pixel_code,     add_pixel_code,     add_memory,
        add_memory,         add_rounding,       add_output,         add_output,         add_predicted_filter,
        add_display_resize, add_branch,         add_branch,         add_scale_and_shift};
    Grower *grower = argument;
    makers[below(grower, COUNT_OF(makers))](grower);
    double density = grid_density(&last_stage(grower)->grid);
    if (density < 0.05 || density > 6 || last_stage(grower)->channels * fmax(density, 1) > 2 * grower->recipe->widest)
        fail(context, NOWHERE, "the step's image is too coarse or too large");
}

static void add_inputs(Grower *grower) {
    static const char *const names[] = {"color", "guide"};
    for (int i = 0, count = 1 + below(grower, 2); i < count; i++) {
        int channels = min_int(PICK(grower, 1, 3, 4, 7, 16, 24), grower->recipe->widest);
        EXTEND(grower, inputs, "{'name': '%s', 'channels': %d, 'format': '%s'}", names[i > 0], channels,
               PICK_WORD(grower, "float32", "float16", "unorm8"));
        APPEND(grower->context, grower->sketch.images, names[i > 0]);
    }
    grower->sketch.last = names[0];
    import_sketch(grower);
}

Recipe random_recipe(uint64_t *seed, int widest) {
    Recipe recipe = {random_below(seed, 1 << 24), widest};
    for (int i = random_below(seed, MAX_RECIPE_STEPS); i >= 0; i--)
        recipe.steps[i] = 1 + random_below(seed, 1 << 24);
    return recipe;
}

const char *random_model(Context *context, const Recipe *recipe) {
    enum { TRIES = 8 };
    Grower grower = {context_child(context), recipe, (uint64_t)recipe->seed, .sketch = {"", "", "", "", ""}};
    add_inputs(&grower);
    for (; grower.step < MAX_RECIPE_STEPS; grower.step++) {
        const Sketch before = grower.sketch;
        grower.seed = (uint64_t)recipe->steps[grower.step];
        for (int tries = 0; recipe->steps[grower.step] && tries < TRIES; tries++) {
            grower.layers = 0;
            if (context_try(grower.context, add_step, &grower))
                break;
            grower.sketch = before;
        }
    }
    const char *text = arena_printf(context, "%s", sketch_text(&grower));
    context_destroy(grower.context);
    return text;
}
