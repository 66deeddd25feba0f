// Ops that pick, join or pad along a dimension. Along channels they only move elements; along an image side they add a
// stage that reads at an offset.
#include "compiler/import/onnx_importer.h"

static int *new_indices(Importer *importer, int count) {
    onnx_work(importer, count);
    return TEMPORARY(importer, int, count);
}

// The positions in `indices` along one dimension that spans no side. Position -1 is `fill`.
static Value *take(Importer *importer, const Value *value, int axis, const int *indices, int count, Element fill) {
    Shape shape = value->shape;
    int length = shape.dimensions[axis].count, inner = onnx_count_between(&shape, axis + 1, shape.rank);
    shape.dimensions[axis].count = count;
    Element *elements;
    Value *result = onnx_value(importer, &shape, value->type, &elements);
    for (int i = 0; i < result->count; i++) {
        int index = indices[i / inner % count];
        elements[i] = index < 0 ? fill : value->elements[(i / inner / count * length + index) * inner + i % inner];
    }
    return result;
}

static Value *take_range(Importer *importer, const Value *value, int axis, int first, int step, int count) {
    int *indices = new_indices(importer, count);
    for (int i = 0; i < count; i++)
        indices[i] = first + i * step;
    return take(importer, value, axis, indices, count, onnx_number(0));
}

static void require_channels(Importer *importer, const Shape *shape, int axis) {
    if (shape->dimensions[axis].spans)
        REFUSE(importer, "it works along channels only, not along dimension %d of %s", axis,
               onnx_describe(importer, shape));
}

int onnx_side_axis(Importer *importer, const Shape *shape, int dimension) {
    Dimension side = shape->dimensions[dimension];
    if (side.count != 1 || side.spans == SPANS_IMAGE)
        REFUSE(importer, "dimension %d of %s is neither channels nor one side of the image", dimension,
               onnx_describe(importer, shape));
    return onnx_spanned_axis(side.spans);
}

void onnx_fit_side(Importer *importer, int formula, Grid *grid, int axis) {
    Grid fitted = *grid;
    if (onnx_fit_extent(importer, formula, &fitted) != axis)
        REFUSE(importer, "the result's width depends on the input's height, or its height on the width");
    *grid = fitted;
}

static Value *import_concat(Importer *importer) {
    Shape shape = importer->inputs[0]->shape;
    int axis = onnx_axis(importer, onnx_int(importer, "axis", 1), shape.rank), total = 0;
    for (int k = 0; k < importer->input_count; k++) {
        Shape other = importer->inputs[k]->shape;
        if (other.rank != shape.rank)
            REFUSE(importer, "its inputs have %d and %d dimensions", shape.rank, other.rank);
        require_channels(importer, &other, axis);
        total = min_int(total + other.dimensions[axis].count, FAR);
        shape.dimensions[axis] = other.dimensions[axis] = (Dimension){1};
        shape = onnx_broadcast_shapes(importer, &shape, &other);
    }
    shape.dimensions[axis].count = total;
    Element *elements;
    Value *result = onnx_value(importer, &shape, importer->inputs[0]->type, &elements);
    int inner = onnx_count_between(&shape, axis + 1, shape.rank);
    for (int k = 0, start = 0; k < importer->input_count; k++) {
        shape.dimensions[axis] = importer->inputs[k]->shape.dimensions[axis];
        const Value *part = onnx_expand(importer, importer->inputs[k], &shape);
        int run = shape.dimensions[axis].count * inner;
        for (int i = 0; i < part->count; i++)
            elements[i / run * total * inner + start + i % run] = part->elements[i];
        start += run;
    }
    // As one stage, it can be read by channelwise maps.
    if (onnx_spans(&shape) == SPANS_IMAGE && onnx_reads_stages(result) && result->count <= MAX_CHANNELS)
        return onnx_stage_value(importer, onnx_stage(importer, result), result->shape, result->type);
    return result;
}

static Value *import_split(Importer *importer) {
    const Value *value = importer->inputs[0];
    int axis = onnx_axis(importer, onnx_int(importer, "axis", 0), value->shape.rank), parts = importer->output_count;
    require_channels(importer, &value->shape, axis);
    Integers lengths = onnx_integers(importer, 1, "split");
    if ((lengths.count > 0 && lengths.count != parts) || onnx_int(importer, "num_outputs", parts) != parts)
        REFUSE(importer, "the number of parts is not the number of outputs");
    int length = value->shape.dimensions[axis].count, start = 0;
    for (int i = 0; i < parts; i++) {
        int count = lengths.count > 0 ? lengths.items[i] : min_int(ceil_divide(length, parts), length - start);
        if (count < 0 || count > length - start || (i == parts - 1 && count != length - start))
            REFUSE(importer, "the parts do not add up to the input's length, %d", length);
        importer->outputs[i] = take_range(importer, value, axis, start, 1, count);
        importer->outputs[i]->name = onnx_part_name(importer, arena_printf(importer->context, "%d", i));
        start += count;
    }
    return importer->outputs[0];
}

static Value *import_tile(Importer *importer) {
    Value *value = importer->inputs[0];
    const Value *repeats = importer->inputs[1];
    if (repeats->count != value->shape.rank)
        REFUSE(importer, "it has %d repeats for %d dimensions", repeats->count, value->shape.rank);
    for (int axis = 0; axis < repeats->count; axis++) {
        Dimension dimension = value->shape.dimensions[axis];
        if (dimension.count == 1 && !dimension.spans) { // a broadcast, perhaps along a side
            Shape shape = value->shape,
                  length = onnx_shape_from(importer, take_range(importer, repeats, 0, axis, 1, 1));
            onnx_join_grids(importer, &shape, &length);
            if (onnx_spans(&shape) & onnx_spans(&length))
                REFUSE(importer, "two dimensions of the result grow with the same side of the image");
            shape.dimensions[axis] = length.dimensions[0];
            value = onnx_expand(importer, value, &shape);
        } else if (onnx_integer(importer, repeats, axis) != 1) {
            require_channels(importer, &value->shape, axis);
            int64_t count = (int64_t)onnx_integer(importer, repeats, axis) * dimension.count;
            if (count < 0 || count > MAX_ELEMENTS)
                REFUSE(importer, "a dimension would have length %lld", (long long)count);
            int *indices = new_indices(importer, (int)count);
            for (int i = 0; i < count; i++)
                indices[i] = i % dimension.count;
            value = take(importer, value, axis, indices, (int)count, onnx_number(0));
        }
    }
    return value;
}

static Shift no_shift(Importer *importer, const Value *value) {
    int zero = map_float(importer->formulas, 0);
    return (Shift){{zero, zero}, {1, 1}, value->shape.grid};
}

static bool changes_nothing(Importer *importer, const Shift *shift, const Value *value) {
    int zero = map_float(importer->formulas, 0);
    return shift->before[0] == zero && shift->before[1] == zero && grid_identical(&shift->grid, &value->shape.grid);
}

static Value *apply_shift(Importer *importer, Value *value, const Shift *shift) {
    if (changes_nothing(importer, shift, value))
        return value;
    if (shift->grid.base != value->shape.grid.base)
        REFUSE(importer, "the result's size depends on an input whose size is not tied to this one's");
    int stage = onnx_shift(importer, importer->name, onnx_stage(importer, value), shift);
    return onnx_stage_value(importer, stage, value->shape, value->type);
}

static Value *slice_channels(Importer *importer, const Value *value, int axis, int start, int end, int step) {
    int length = value->shape.dimensions[axis].count, backwards = step < 0;
    start = min_int(max_int(start < 0 ? start + length : start, 0), length - backwards);
    end = min_int(max_int(end < 0 ? end + length : end, -backwards), length - backwards);
    int count = backwards ? ceil_divide(start - end, -step) : ceil_divide(end - start, step);
    return take_range(importer, value, axis, start, step, max_int(count, 0));
}

// A position along a side, as a formula. In a fixed-size export, an end keeps its distance from the far edge.
static int side_position(Importer *importer, const Shape *shape, int dimension, Element position, bool is_end) {
    MapBuilder *formulas = importer->formulas;
    int length = onnx_length_formula(importer, shape, dimension);
    int declared = onnx_declared_length(importer, shape, dimension);
    if (position.stage == ELEMENT_NUMBER && is_end && position.number >= (float)(declared ? declared : MAX_IMAGE_SIDE))
        return length;
    if (position.stage == ELEMENT_NUMBER && declared && (is_end ? position.number > 0 : position.number < 0))
        position.number = is_end ? position.number - (float)declared : fmaxf(position.number + (float)declared, 0);
    if (position.stage == ELEMENT_NUMBER)
        onnx_check_cut(importer, onnx_saturate(fabsf(position.number)), declared);
    int given = onnx_element_formula(importer, position);
    int negative = map_binary(formulas, OP_LT, given, map_float(formulas, 0));
    int absolute = map_ternary(formulas, OP_SELECT, negative, map_binary(formulas, OP_ADD, given, length), given);
    return is_end ? map_binary(formulas, OP_MIN, absolute, length) : absolute;
}

static void slice_side(Importer *importer, const Shape *shape, int dimension, const Element ends[2], int step,
                       Shift *shift) {
    MapBuilder *formulas = importer->formulas;
    int axis = onnx_side_axis(importer, shape, dimension);
    if (step < 1 || step > MAX_KERNEL_SIDE)
        REFUSE(importer, "the step along a side of the image is %d; it must be from 1 to %d", step, MAX_KERNEL_SIDE);
    int start = side_position(importer, shape, dimension, ends[0], false);
    int end = side_position(importer, shape, dimension, ends[1], true);
    int divisor = map_float(formulas, (float)step);
    int steps_back = map_binary(formulas, OP_DIV, map_binary(formulas, OP_SUB, start, end), divisor);
    onnx_fit_side(importer, map_unary(formulas, OP_NEG, map_unary(formulas, OP_FLOOR, steps_back)), &shift->grid, axis);
    shift->before[axis] = map_binary(formulas, OP_SUB, map_float(formulas, 0), start);
    shift->step[axis] = step;
}

static Value *import_slice(Importer *importer) {
    Value *value = importer->inputs[0];
    const Value *starts = onnx_argument(importer, 1, "starts"), *ends = onnx_argument(importer, 2, "ends");
    Integers axes = onnx_integers(importer, 3, "axes"), steps = onnx_integers(importer, 4, NULL);
    if (!starts || !ends || ends->count != starts->count || (axes.count >= 0 && axes.count != starts->count) ||
        (steps.count >= 0 && steps.count != starts->count))
        REFUSE(importer, "its starts, ends, axes and steps must be equally many");
    onnx_axis_set(importer, axes, value->shape.rank);
    Shift shift = no_shift(importer, value);
    for (int i = 0; i < starts->count; i++) {
        int axis = onnx_axis(importer, axes.count < 0 ? i : axes.items[i], value->shape.rank);
        int step = steps.count < 0 ? 1 : steps.items[i];
        if (!step)
            REFUSE(importer, "a step is zero");
        if (value->shape.dimensions[axis].spans)
            slice_side(importer, &value->shape, axis, (Element[]){starts->elements[i], ends->elements[i]}, step,
                       &shift);
        else
            value = slice_channels(importer, value, axis, onnx_integer(importer, starts, i),
                                   onnx_integer(importer, ends, i), step);
    }
    return apply_shift(importer, value, &shift);
}

typedef enum { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_WRAP } PadMode;

static Value *pad_channels(Importer *importer, Value *value, int axis, int before, int after, PadMode mode,
                           Element fill) {
    int length = value->shape.dimensions[axis].count, count = length + before + after;
    if (!before && !after)
        return value;
    if (count < 0 || count > MAX_ELEMENTS || (!length && mode != PAD_CONSTANT))
        REFUSE(importer, "a dimension of length %d cannot be padded by %d and %d", length, before, after);
    int *indices = new_indices(importer, count);
    for (int i = 0; i < count; i++) {
        int index = i - before, period = max_int(2 * length - 2, 1), turn = floor_modulo(index, period);
        indices[i] = index >= 0 && index < length ? index
                     : mode == PAD_CONSTANT       ? -1
                     : mode == PAD_EDGE           ? min_int(max_int(index, 0), length - 1)
                     : mode == PAD_WRAP           ? floor_modulo(index, length)
                                                  : min_int(turn, period - turn);
    }
    return take(importer, value, axis, indices, count, fill);
}

// The far edge is no fixed distance away, so this reads at computed positions.
static Value *wrap_sides(Importer *importer, Value *value, const Shift *shift) {
    int source = onnx_stage(importer, value), position[2];
    MapBuilder *builder = map_begin(importer->graph);
    for (int axis = 0; axis < 2; axis++) {
        int before =
            map_unary(builder, OP_TO_INT, onnx_emit_formula(importer, builder, &shift->grid, shift->before[axis]));
        int size = map_size(builder, source, axis, true);
        int shifted = map_binary(builder, OP_ISUB, map_coordinate(builder, axis), before);
        int turns = map_binary(builder, OP_IDIV, shifted, size);
        position[axis] = map_binary(builder, OP_ISUB, shifted, map_binary(builder, OP_IMUL, turns, size));
    }
    int read = map_fetch(builder, (Channel){source, 0, 1}, position[0], position[1], true);
    int stage = map_finish_channelwise(builder, importer->name, shift->grid, read, value->count);
    return onnx_stage_value(importer, stage, value->shape, value->type);
}

static void pad_side(Importer *importer, const Shape *shape, int dimension, Element before, Element after,
                     Shift *shift) {
    MapBuilder *formulas = importer->formulas;
    int axis = onnx_side_axis(importer, shape, dimension);
    shift->before[axis] = onnx_element_formula(importer, before);
    int total = map_binary(formulas, OP_ADD, shift->before[axis], onnx_element_formula(importer, after));
    Element amount = onnx_formula_element(importer, total);
    if (amount.stage == ELEMENT_NUMBER) {
        ExtentStep steps[2] = {{1, 0, 1}, {1, 0, 1}};
        if (!(fabsf(amount.number) <= 2 * MAX_OFFSET))
            REFUSE(importer, "padding of more than %d pixels", MAX_OFFSET);
        steps[axis].add = (int)amount.number;
        shift->grid = graph_derive_grid(importer->graph, shift->grid, steps[0], steps[1]);
    } else {
        int length = onnx_length_formula(importer, shape, dimension);
        onnx_fit_side(importer, map_binary(formulas, OP_ADD, length, total), &shift->grid, axis);
        importer->depends_on_padding = true;
    }
}

static Value *import_pad(Importer *importer) {
    Value *value = importer->inputs[0];
    const Value *amounts = onnx_argument(importer, 1, "pads"), *given = onnx_argument(importer, 2, "value");
    Integers axes = onnx_integers(importer, 3, NULL);
    int count = axes.count < 0 ? value->shape.rank : axes.count;
    if (!amounts || amounts->count != 2 * count)
        REFUSE(importer, "it needs two amounts of padding for each of %d dimensions", count);
    onnx_axis_set(importer, axes, value->shape.rank);
    PadMode mode = (PadMode)onnx_choice(importer, "mode", "constant edge reflect wrap");
    Shift shift = no_shift(importer, value);
    shift.border = mode == PAD_EDGE ? BORDER_CLAMP : mode == PAD_REFLECT ? BORDER_REFLECT : BORDER_ZERO;
    if (given && given->count && mode == PAD_CONSTANT)
        shift.fill = onnx_numbers(importer, given, "the value to pad with")[0];
    for (int i = 0; i < count; i++) {
        int axis = axes.count < 0 ? i : onnx_axis(importer, axes.items[i], value->shape.rank);
        if (value->shape.dimensions[axis].spans)
            pad_side(importer, &value->shape, axis, amounts->elements[i], amounts->elements[count + i], &shift);
        else
            value = pad_channels(importer, value, axis, onnx_integer(importer, amounts, i),
                                 onnx_integer(importer, amounts, count + i), mode, onnx_number(shift.fill));
    }
    bool wraps = mode == PAD_WRAP && !changes_nothing(importer, &shift, value);
    return wraps ? wrap_sides(importer, value, &shift) : apply_shift(importer, value, &shift);
}

// Indices into an image side that rise in equal steps along their last dimension: PyTorch's unfold.
typedef struct {
    int step, count;
    int *offsets;
    Extent extent;
} Ramps;

static _Noreturn void refuse_ramps(Importer *importer) {
    REFUSE(importer, "along a side of the image, indices must rise in equal steps from a fixed start, as in unfold");
}

static Ramps computed_ramps(Importer *importer, const Value *indices, int axis) {
    Ramps ramps = {0, indices->count, TEMPORARY(importer, int, indices->count), indices->shape.grid.axis[axis]};
    for (int i = 0; i < ramps.count; i++) {
        Formula formula = onnx_prepare_formula(importer, onnx_element_formula(importer, indices->elements[i]));
        if (formula.spans || formula.has_parameters)
            refuse_ramps(importer);
        for (Point point = {0}; point.coordinate < PROBED_SIZES; point.coordinate++) {
            Scalar value;
            onnx_evaluate(importer, &formula, &point, &value);
            int index = scalar_to_int(value.f);
            ramps.offsets[i] = point.coordinate ? ramps.offsets[i] : index;
            ramps.step = i == 0 && point.coordinate == 1 ? index - ramps.offsets[0] : ramps.step;
            if (index != ramps.offsets[i] + (int64_t)ramps.step * point.coordinate)
                refuse_ramps(importer);
        }
    }
    return ramps;
}

static Ramps constant_ramps(Importer *importer, const Value *indices, const Shape *shape, int dimension) {
    int length = indices->shape.dimensions[indices->shape.rank - 1].count, farthest = 0;
    int declared = onnx_declared_length(importer, shape, dimension);
    if (length < 2 || !declared)
        refuse_ramps(importer);
    Ramps ramps = {onnx_integer(importer, indices, 1) - onnx_integer(importer, indices, 0), indices->count / length};
    ramps.offsets = TEMPORARY(importer, int, ramps.count);
    for (int i = 0; i < indices->count; i++) {
        ramps.offsets[i / length] = onnx_integer(importer, indices, i - i % length);
        farthest = max_int(farthest, onnx_integer(importer, indices, i));
        if (onnx_integer(importer, indices, i) != ramps.offsets[i / length] + (int64_t)ramps.step * (i % length))
            refuse_ramps(importer);
    }
    if (farthest >= declared || ramps.step < 1 || ramps.offsets[0] < 0)
        refuse_ramps(importer);
    ramps.extent = shape->grid.axis[onnx_side_axis(importer, shape, dimension)];
    int spare = min_int(declared - 1 - farthest, ramps.step - 1); // pixels that a stride leaves over
    if (!extent_then(&ramps.extent, (ExtentStep){1, length * ramps.step + spare - declared, ramps.step}))
        refuse_ramps(importer);
    return ramps;
}

static Value *gather_side(Importer *importer, Value *value, int dimension, const Value *indices, Shape shape) {
    int axis = onnx_side_axis(importer, &value->shape, dimension), last = indices->shape.rank - 1;
    bool computed = onnx_spans(&indices->shape);
    if (last < 0 || !indices->count || (computed && indices->count > MAX_CHANNELS) ||
        (computed && (onnx_spans(&indices->shape) != 1 << axis || indices->shape.grid.base != shape.grid.base)))
        refuse_ramps(importer);
    Ramps ramps = computed ? computed_ramps(importer, indices, axis)
                           : constant_ramps(importer, indices, &value->shape, dimension);
    if (!computed)
        shape.dimensions[dimension + last] = (Dimension){1, 1 << axis};
    shape.grid.axis[axis] = ramps.extent;
    Grid grid = onnx_stage_grid(importer, &shape);
    int source = onnx_stage(importer, value), inner = onnx_count_between(&value->shape, dimension, value->shape.rank);
    int results[MAX_CHANNELS], channels = value->count * ramps.count;
    MapBuilder *builder = map_begin(importer->graph);
    for (int i = 0; i < channels; i++) {
        Access access = ACCESS_SAME_PIXEL;
        access.axis[axis] = (AxisAccess){ramps.step, ramps.offsets[i / inner % ramps.count], 1, 0};
        if (access.axis[axis].offset < 0)
            refuse_ramps(importer);
        results[i] = map_read(builder, (Channel){source, i / inner / ramps.count * inner + i % inner, 0}, access);
    }
    return onnx_stage_value(importer, map_finish(builder, importer->name, grid, results, channels), shape, value->type);
}

static Value *gather(Importer *importer, const Value *given, int axis) {
    Value *value = importer->inputs[0];
    axis = onnx_axis(importer, axis, value->shape.rank);
    Shape shape = {.grid = value->shape.grid};
    for (int i = 0; i < value->shape.rank; i++)
        for (int k = 0; k < (i == axis ? given->shape.rank : 1); k++)
            onnx_append_dimension(importer, &shape,
                                  i == axis ? given->shape.dimensions[k] : value->shape.dimensions[i]);
    if (value->shape.dimensions[axis].spans)
        return gather_side(importer, value, axis, given, shape);
    if (onnx_spans(&given->shape))
        REFUSE(importer, "looking values up by an image of indices is not supported");
    int *indices = TEMPORARY(importer, int, given->count), length = value->shape.dimensions[axis].count;
    for (int i = 0; i < given->count; i++) {
        int index = onnx_integer(importer, given, i);
        if (index < -length || index >= length)
            REFUSE(importer, "index %d is outside a dimension of length %d", index, length);
        indices[i] = index < 0 ? index + length : index;
    }
    return onnx_view(importer, take(importer, value, axis, indices, given->count, onnx_number(0)), &shape);
}

static Value *import_gather(Importer *importer) {
    return gather(importer, importer->inputs[1], onnx_int(importer, "axis", 0));
}

// PyTorch's newer exporter writes x[:, list] as a transpose and this.
static Value *import_gather_nd(Importer *importer) {
    Shape shape = importer->inputs[1]->shape;
    if (onnx_int(importer, "batch_dims", 0) || !shape.rank || shape.dimensions[shape.rank - 1].count != 1 ||
        onnx_spans(&shape))
        REFUSE(importer, "only constant indices into the first dimension are supported");
    shape.rank--;
    return gather(importer, onnx_view(importer, importer->inputs[1], &shape), 0);
}

const OnnxOp onnx_index_ops[] = {
    {"Concat", 1, MAX_NODE_ARGUMENTS, import_concat},
    {"Gather", 2, 2, import_gather},
    {"GatherND", 2, 2, import_gather_nd},
    {"Pad", 1, 4, import_pad},
    {"Slice", 1, 5, import_slice},
    {"Split", 1, 2, import_split},
    {"Tile", 2, 2, import_tile},
    {0},
};
