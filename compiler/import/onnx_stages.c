// Turns tensors into stages, and applies elementwise rules to them.
#include "compiler/import/onnx_importer.h"

enum { MAX_SHIFTS = 8, MAX_FORMULA_ELEMENTS = 4096 };

bool onnx_as_channel(const Value *value, Channel *channel) {
    const Element *elements = value->elements;
    if (!value->count || elements[0].stage < 0)
        return false;
    *channel = (Channel){elements[0].stage, elements[0].channel, 1};
    for (int i = 1; i < value->count; i++) {
        if (elements[i].stage != channel->stage)
            return false;
        channel->stride = elements[1].channel - elements[0].channel;
        if (elements[i].channel - elements[i - 1].channel != channel->stride)
            return false;
    }
    return true;
}

Grid onnx_stage_grid(Importer *importer, const Shape *shape) {
    int spans = onnx_spans(shape), channels = onnx_count_between(shape, 0, shape->rank);
    if ((spans && spans != SPANS_IMAGE) || channels < 1 || channels > MAX_CHANNELS)
        REFUSE(importer, "a tensor of shape %s is not an image with from 1 to %d channels",
               onnx_describe(importer, shape), MAX_CHANNELS);
    return spans ? shape->grid : (Grid){BASE_UNIT};
}

static int emit_channel(Importer *importer, MapBuilder *builder, const Grid *grid, Channel channel) {
    if (graph_stage(importer->graph, channel.stage)->grid.base == grid->base)
        return map_read(builder, channel, ACCESS_SAME_PIXEL);
    int origin = map_int(builder, 0);
    return map_fetch(builder, channel, origin, origin, true);
}

int onnx_emit_element(Importer *importer, MapBuilder *builder, const Grid *grid, Element element) {
    if (element.stage == ELEMENT_NUMBER)
        return map_float(builder, element.number);
    if (element.stage == ELEMENT_FORMULA)
        return onnx_emit_formula(importer, builder, grid, element.formula);
    return emit_channel(importer, builder, grid, (Channel){element.stage, element.channel, 0});
}

static bool is_one_formula(const Value *value) {
    for (int i = 0; i < value->count; i++)
        if (value->elements[i].stage != ELEMENT_FORMULA || value->elements[i].formula != value->elements[0].formula)
            return false;
    return true;
}

static bool fits_channelwise_map(const Value *value) {
    Channel channel;
    return onnx_as_channel(value, &channel) || onnx_is_constant(value) || is_one_formula(value);
}

static int emit_channelwise(Importer *importer, MapBuilder *builder, const Grid *grid, const Value *value) {
    Channel channel;
    if (onnx_as_channel(value, &channel))
        return emit_channel(importer, builder, grid, channel);
    if (is_one_formula(value))
        return onnx_emit_element(importer, builder, grid, value->elements[0]);
    float table[MAX_CHANNELS];
    for (int i = 0; i < value->count; i++)
        table[i] = value->elements[i].number;
    return map_table(builder, table, value->count);
}

// The operands have one shape.
static int add_map(Importer *importer, const char *name, Rule rule, Value *const *operands, int count) {
    Grid grid = onnx_stage_grid(importer, &operands[0]->shape);
    bool channelwise = true;
    for (int k = 0; k < count; k++)
        channelwise &= fits_channelwise_map(operands[k]);
    MapBuilder *builder = map_begin(importer->graph);
    int *x = NEW(importer->context, int, count), results[MAX_CHANNELS], channels = operands[0]->count;
    if (channelwise) {
        for (int k = 0; k < count; k++)
            x[k] = emit_channelwise(importer, builder, &grid, operands[k]);
        return map_finish_channelwise(builder, name, grid, rule(importer, builder, x), channels);
    }
    for (int c = 0; c < channels; c++) {
        for (int k = 0; k < count; k++)
            x[k] = onnx_emit_element(importer, builder, &grid, operands[k]->elements[c]);
        results[c] = rule(importer, builder, x);
    }
    return map_finish(builder, name, grid, results, channels);
}

static int copy_rule(Importer *importer, MapBuilder *builder, const int *x) {
    (void)importer, (void)builder;
    return x[0];
}

int onnx_stage(Importer *importer, Value *value) {
    Channel channel;
    if (value->stage < 0 && onnx_as_channel(value, &channel) && channel.first == 0 && channel.stride == 1) {
        const Stage *stage = graph_stage(importer->graph, channel.stage);
        if (stage->channels == value->count && stage->grid.base == onnx_stage_grid(importer, &value->shape).base)
            value->stage = channel.stage;
    }
    if (value->stage < 0)
        value->stage = add_map(importer, value->name, copy_rule, &value, 1);
    return value->stage;
}

void onnx_require_nchw(Importer *importer, const Value *value) {
    const Dimension *dimensions = value->shape.dimensions;
    int spans = onnx_spans(&value->shape);
    if (value->shape.rank != 4 || dimensions[2].count != 1 || dimensions[3].count != 1 ||
        (spans && (dimensions[2].spans != SPANS_Y || dimensions[3].spans != SPANS_X)))
        REFUSE(importer, "the input must be [batch, channels, height, width], but is %s",
               onnx_describe(importer, &value->shape));
}

int onnx_nchw_stage(Importer *importer, Value *value) {
    onnx_require_nchw(importer, value);
    return onnx_stage(importer, value);
}

Value *onnx_nchw_value(Importer *importer, int stage, const Value *like) {
    const Stage *result = graph_stage(importer->graph, stage);
    if (result->grid.base == BASE_UNIT &&
        (extent_at(&result->grid.axis[0], 1) != 1 || extent_at(&result->grid.axis[1], 1) != 1))
        REFUSE(importer, "the input is 1x1 at every image size, and the result would not be");
    Shape shape = like->shape;
    shape.dimensions[1].count = result->channels / shape.dimensions[0].count;
    return onnx_stage_value(importer, stage, shape, like->type);
}

// The rule is built once, on placeholders, since weights can be many. An operand has `length` numbers or one.
static void fold_numbers(Importer *importer, Rule rule, Value *const *operands, int count, Element *results,
                         int length) {
    int *x = NEW(importer->context, int, count);
    float *numbers = NEW(importer->context, float, count);
    for (int k = 0; k < count; k++)
        x[k] = map_add(importer->formulas, (Node){NODE_TABLE, SCALAR_FLOAT, .operands = {-1, -1, -1}, .index = k});
    Formula formula = onnx_prepare_formula(importer, rule(importer, importer->formulas, x));
    Point point = {.operands = numbers};
    for (int i = 0; i < length; i++) {
        for (int k = 0; k < count; k++)
            numbers[k] = operands[k]->elements[operands[k]->count == 1 ? 0 : i].number;
        Scalar result = {0};
        onnx_evaluate(importer, &formula, &point, &result);
        results[i] = onnx_number(result.f);
    }
}

static void fold_formulas(Importer *importer, Rule rule, Value *const *operands, int count, Element *results) {
    if (operands[0]->count > MAX_FORMULA_ELEMENTS)
        REFUSE(importer, "more than %d values are computed from sizes and parameters", MAX_FORMULA_ELEMENTS);
    int *x = NEW(importer->context, int, count);
    for (int i = 0; i < operands[0]->count; i++) {
        for (int k = 0; k < count; k++)
            x[k] = onnx_element_formula(importer, operands[k]->elements[i]);
        results[i] = onnx_formula_element(importer, rule(importer, importer->formulas, x));
    }
}

Value *onnx_apply(Importer *importer, const char *name, Rule rule, Value *const *operands, int count, int type) {
    Shape shape = operands[0]->shape;
    for (int k = 1; k < count; k++)
        shape = onnx_broadcast_shapes(importer, &shape, &operands[k]->shape);
    Value **expanded = NEW(importer->context, Value *, count);
    bool constant = true, reads = false;
    for (int k = 0; k < count; k++) {
        constant &= onnx_is_constant(operands[k]);
        reads |= onnx_reads_stages(operands[k]);
    }
    bool spans = onnx_spans(&shape);
    for (int k = 0; k < count; k++) {
        bool stays_single = constant && !spans && operands[k]->count == 1;
        expanded[k] = stays_single ? operands[k] : onnx_expand(importer, operands[k], &shape);
        constant &= !spans || onnx_is_constant(expanded[k]); // across the image, a ramp becomes a formula
    }
    if (reads)
        return onnx_stage_value(importer, add_map(importer, name, rule, expanded, count), shape, type);
    Element *elements;
    Value *result = onnx_value(importer, &shape, type, &elements);
    if (constant)
        fold_numbers(importer, rule, expanded, count, elements, result->count);
    else
        fold_formulas(importer, rule, expanded, count, elements);
    return result;
}

// Reads at each offset that some image size needs, and selects one: the footprint stays known, so it fuses.
int onnx_shift(Importer *importer, const char *name, int source, const Shift *shift) {
    MapBuilder *builder = map_begin(importer->graph);
    int range[2][2], before[2], result = -1;
    for (int axis = 0; axis < 2; axis++) {
        onnx_formula_range(importer, shift->before[axis], range[axis]);
        if (range[axis][1] - range[axis][0] >= MAX_SHIFTS)
            REFUSE(importer, "an offset from the top or left edge grows with the image's size");
        importer->depends_on_padding |= range[axis][0] != range[axis][1];
        before[axis] = range[axis][0] == range[axis][1]
                           ? map_int(builder, range[axis][0])
                           : map_unary(builder, OP_TO_INT,
                                       onnx_emit_formula(importer, builder, &shift->grid, shift->before[axis]));
    }
    for (int y = range[1][0]; y <= range[1][1]; y++) {
        for (int x = range[0][0]; x <= range[0][1]; x++) {
            Access access = {{{shift->step[0], -x, 1, 0}, {shift->step[1], -y, 1, 0}}, shift->border};
            int read = map_read(builder, (Channel){source, 0, 1}, access);
            int in_row = map_binary(builder, OP_IEQ, before[1], map_int(builder, y));
            int chosen =
                map_binary(builder, OP_AND, map_binary(builder, OP_IEQ, before[0], map_int(builder, x)), in_row);
            result = result < 0 ? read : map_ternary(builder, OP_SELECT, chosen, read, result);
        }
    }
    for (int axis = 0; axis < 2 && shift->fill != 0; axis++) {
        int step = map_int(builder, shift->step[axis]);
        int scaled = map_binary(builder, OP_IMUL, map_coordinate(builder, axis), step);
        int position = map_binary(builder, OP_ISUB, scaled, before[axis]);
        int inside =
            map_binary(builder, OP_ULT, position, onnx_emit_size(importer, builder, &shift->grid, source, axis));
        result = map_ternary(builder, OP_SELECT, inside, result, map_float(builder, shift->fill));
    }
    return map_finish_channelwise(builder, name, shift->grid, result, graph_stage(importer->graph, source)->channels);
}
