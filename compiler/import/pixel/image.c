// The built-in functions on images: their sizes, and the ways to get at their pixels.
#include "compiler/import/pixel/expander.h"

static Value argument_as(Expander *expander, const Arguments *arguments, int index, ScalarType scalar, int width) {
    return value_convert(expander, arguments->values[index], (Type){scalar, width}, arguments->places[index]);
}

static Value image_argument(Expander *expander, const Arguments *arguments) {
    return argument_as(expander, arguments, 0, SCALAR_NONE, ANY);
}

static void constant_argument(Expander *expander, const Arguments *arguments, int index, int width, int *numbers) {
    Value value = argument_as(expander, arguments, index, SCALAR_INT, width);
    Location where = arguments->places[index];
    for (int i = 0; i < width; i++) {
        numbers[i] = value_constant_int(expander, value, i, where);
        if (numbers[i] < -MAX_OFFSET || numbers[i] > MAX_OFFSET)
            expander_fail(expander, where, "this must be from -%d to %d", MAX_OFFSET, MAX_OFFSET);
    }
}

static Border border_argument(Expander *expander, const Arguments *arguments, int index) {
    int border = BORDER_CLAMP;
    if (index < arguments->count)
        constant_argument(expander, arguments, index, 1, &border);
    if (border < BORDER_ZERO || border > BORDER_REFLECT)
        expander_fail(expander, arguments->places[index], "a border is ZERO, CLAMP or REFLECT");
    return (Border)border;
}

static Value int_pair(Expander *expander, int x, int y) {
    int *nodes;
    Value pair = value_create(expander, (Type){SCALAR_INT, 2}, &nodes);
    nodes[0] = x;
    nodes[1] = y;
    return pair;
}

static const Stage *stage_of(const Expander *expander, Value image) {
    return graph_stage(expander->program->graph, image.image.stage);
}

// Fails unless every channel of the image exists, for every channel of the layer and every phase of `access`.
static void check_channels(Expander *expander, Value image, Access access, const Token *where) {
    int reaches[3] = {image.image.stride * max_int(expander->layer->channelwise - 1, 0)};
    for (int axis = 0; axis < 2; axis++)
        reaches[1 + axis] = access.axis[axis].channel_step * (access.axis[axis].divide - 1);
    int low = image.image.first, high = low + image.type.width - 1;
    for (int i = 0; i < 3; i++)
        *(reaches[i] < 0 ? &low : &high) += reaches[i];
    const Stage *stage = stage_of(expander, image);
    if (low < 0 || high >= stage->channels)
        FAIL_AT(expander, where, "this reads channels %d to %d, but '%s' has %d", low, high, stage->name,
                stage->channels);
}

// The reading node `pattern`, for each of the image's channels.
static Value each_channel(Expander *expander, Value image, Node pattern, const Token *where) {
    check_channels(expander, image, pattern.access, where);
    MapBuilder *builder = expander->builder;
    int *nodes, x = pattern.operands[0], y = pattern.operands[1];
    Value result = value_create(expander, (Type){SCALAR_FLOAT, image.type.width}, &nodes);
    spend_steps(expander, image.type.width);
    for (int i = 0; i < image.type.width; i++) {
        Channel channel = {image.image.stage, image.image.first + i, image.image.stride};
        nodes[i] = pattern.kind == NODE_READ    ? map_read(builder, channel, pattern.access)
                   : pattern.kind == NODE_FETCH ? map_fetch(builder, channel, x, y, pattern.padded)
                                                : map_sample(builder, channel, x, y);
    }
    return result;
}

// For an image on the layer's base: pixel x is over its pixel floor(x * numerator / denominator). Inputs are padded
// until the two cover the same area.
static void shared_scale(Expander *expander, Value image, Ratio scale[2], const Token *where) {
    Graph *graph = expander->program->graph;
    Grid own = expander->layer->grid, source = stage_of(expander, image)->grid;
    for (int axis = 0; axis < 2; axis++)
        scale[axis] = ratio_divide(extent_ratio(&source.axis[axis]), extent_ratio(&own.axis[axis]));
    Location layer = graph->where;
    graph->where = where->source->library ? layer : token_place(where);
    own = graph_derive_grid(graph, own, (ExtentStep){scale[0].numerator, 0, 1}, (ExtentStep){scale[1].numerator, 0, 1});
    source = graph_derive_grid(graph, source, (ExtentStep){scale[0].denominator, 0, 1},
                               (ExtentStep){scale[1].denominator, 0, 1});
    graph_join_grids(graph, own, source);
    graph->where = layer;
}

static bool shares_base(const Expander *expander, Value image) {
    return stage_of(expander, image)->grid.base == expander->layer->grid.base;
}

// For an image on another base: its pixel under the centre of this one, floor((2x + 1) * in / (2 * out)).
static int position_across_bases(Expander *expander, Value image, int axis) {
    MapBuilder *builder = expander->builder;
    const Grid *grid = &stage_of(expander, image)->grid;
    if (grid->base == BASE_UNIT && extent_at(&grid->axis[axis], 1) == 1)
        return map_int(builder, 0);
    int two = map_int(builder, 2), doubled = map_binary(builder, OP_IMUL, map_coordinate(builder, axis), two);
    int centre = map_binary(builder, OP_IADD, doubled, map_int(builder, 1));
    int scaled = map_binary(builder, OP_IMUL, centre, map_size(builder, image.image.stage, axis, false));
    return map_binary(builder, OP_UDIV, scaled, map_binary(builder, OP_IMUL, map_size(builder, -1, axis, false), two));
}

static Value read_across_bases(Expander *expander, Value image, const int offset[2], Border border,
                               const Token *where) {
    MapBuilder *builder = expander->builder;
    Node fetch = {NODE_FETCH};
    int inside = map_bool(builder, true);
    for (int axis = 0; axis < 2; axis++) {
        int position = position_across_bases(expander, image, axis);
        int size = map_size(builder, image.image.stage, axis, false);
        position = map_binary(builder, OP_IADD, position, map_int(builder, offset[axis]));
        if (offset[axis] && border == BORDER_ZERO)
            inside = map_binary(builder, OP_AND, inside, map_binary(builder, OP_ULT, position, size));
        if (offset[axis] && border == BORDER_REFLECT) {
            int last = map_binary(builder, OP_ISUB, size, map_int(builder, 1));
            int mirror = offset[axis] < 0 ? map_int(builder, 0) : map_binary(builder, OP_IADD, last, last);
            int mirrored = map_binary(builder, OP_ISUB, mirror, position);
            position = map_binary(builder, offset[axis] < 0 ? OP_IMAX : OP_IMIN, position, mirrored);
        }
        fetch.operands[axis] = position;
    }
    Value zero = value_scalar(expander, map_float(builder, 0));
    Value texel = each_channel(expander, image, fetch, where);
    return value_select(expander, value_scalar(expander, inside), texel, zero, where);
}

static Value expand_read(Expander *expander, const Arguments *arguments) {
    Value image = image_argument(expander, arguments);
    int offset[2] = {0, 0};
    if (arguments->count > 1)
        constant_argument(expander, arguments, 1, 2, offset);
    Border border = border_argument(expander, arguments, 2);
    if (!shares_base(expander, image))
        return read_across_bases(expander, image, offset, border, arguments->name);
    Ratio scale[2];
    shared_scale(expander, image, scale, arguments->name);
    // Without an offset a read stays inside, and one border for all lets equal reads share a node. State may be
    // smaller.
    bool stays_inside = !offset[0] && !offset[1] && stage_of(expander, image)->kind != STAGE_STATE;
    Node read = {NODE_READ, .access = {.border = stays_inside ? BORDER_ZERO : border}};
    for (int axis = 0; axis < 2; axis++)
        read.access.axis[axis] =
            (AxisAccess){scale[axis].numerator, offset[axis] * scale[axis].denominator, scale[axis].denominator};
    return each_channel(expander, image, read, arguments->name);
}

static Value expand_gather(Expander *expander, const Arguments *arguments) {
    Value image = image_argument(expander, arguments);
    if (!shares_base(expander, image))
        FAIL_AT(expander, arguments->name, "gather() needs an image whose size derives from the same as the layer's");
    Node read = {NODE_READ, .access = {.border = border_argument(expander, arguments, 3)}};
    for (int axis = 0; axis < 2; axis++) {
        int numbers[4];
        constant_argument(expander, arguments, 1 + axis, 4, numbers);
        if (numbers[0] < 1 || numbers[2] < 1)
            expander_fail(expander, arguments->places[1 + axis], "the multiplier and the divisor must be positive");
        read.access.axis[axis] = (AxisAccess){numbers[0], numbers[1], numbers[2], numbers[3]};
    }
    return each_channel(expander, image, read, arguments->name);
}

static Value expand_fetch(Expander *expander, const Arguments *arguments) {
    Value image = image_argument(expander, arguments), at = argument_as(expander, arguments, 1, SCALAR_INT, 2);
    Node fetch = {NODE_FETCH, .operands = {at.nodes[0], at.nodes[1]}, .padded = !token_is(arguments->name, "fetch")};
    return each_channel(expander, image, fetch, arguments->name);
}

static Value expand_sample(Expander *expander, const Arguments *arguments) {
    Value image = image_argument(expander, arguments), at = argument_as(expander, arguments, 1, SCALAR_FLOAT, 2);
    return each_channel(expander, image, (Node){NODE_SAMPLE, .operands = {at.nodes[0], at.nodes[1]}}, arguments->name);
}

static Value expand_pixel(Expander *expander, const Arguments *arguments) {
    MapBuilder *builder = expander->builder;
    Ratio scale[2] = {{1, 1}, {1, 1}};
    int position[2];
    if (arguments->count) {
        Value image = image_argument(expander, arguments);
        if (!shares_base(expander, image)) {
            position[0] = position_across_bases(expander, image, 0);
            return int_pair(expander, position[0], position_across_bases(expander, image, 1));
        }
        shared_scale(expander, image, scale, arguments->name);
    }
    for (int axis = 0; axis < 2; axis++) {
        int coordinate = map_coordinate(builder, axis);
        int scaled = map_binary(builder, OP_IMUL, coordinate, map_int(builder, scale[axis].numerator));
        position[axis] = map_binary(builder, OP_UDIV, scaled, map_int(builder, scale[axis].denominator));
    }
    return int_pair(expander, position[0], position[1]);
}

static Value expand_size(Expander *expander, const Arguments *arguments) {
    int stage = arguments->count ? image_argument(expander, arguments).image.stage : -1;
    bool padded = !token_is(arguments->name, "size");
    int width = map_size(expander->builder, stage, 0, padded);
    return int_pair(expander, width, map_size(expander->builder, stage, 1, padded));
}

static Value expand_channels(Expander *expander, const Arguments *arguments) {
    return value_scalar(expander, map_int(expander->builder, image_argument(expander, arguments).type.width));
}

static Value expand_strided(Expander *expander, const Arguments *arguments) {
    Value image = image_argument(expander, arguments);
    if (!expander->layer->channelwise)
        FAIL_AT(expander, arguments->name, "strided() is for channelwise layers; use slice()");
    constant_argument(expander, arguments, 1, 1, &image.image.first);
    constant_argument(expander, arguments, 2, 1, &image.image.stride);
    return image;
}

const Builtin *image_builtins(void) {
    static const Builtin builtins[] = {{"read", 1, 3, expand_read},
                                       {"gather", 3, 4, expand_gather},
                                       {"fetch", 2, 2, expand_fetch},
                                       {"fetch_padded", 2, 2, expand_fetch},
                                       {"sample", 2, 2, expand_sample},
                                       {"pixel", 0, 1, expand_pixel},
                                       {"size", 0, 1, expand_size},
                                       {"padded_size", 0, 1, expand_size},
                                       {"channels", 1, 1, expand_channels},
                                       {"strided", 3, 3, expand_strided},
                                       {0}};
    return builtins;
}
