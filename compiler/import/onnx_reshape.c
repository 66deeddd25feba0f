// Reshape and its special cases. One that splits or merges an image dimension is a shuffle; any other only relabels the
// elements.
#include "compiler/import/onnx_importer.h"

// In row-major order any tensor is [runs[0], side, runs[1], side, runs[2]], where the runs are elements. The
// sides are given lengths, so that the new dimensions can be laid over that by their products.
typedef struct {
    int side_count, axes[2];
    int runs[3];
    double sides[2]; // by axis
} Flattened;

static Flattened flatten(Importer *importer, const Shape *shape) {
    // Without a declared size: lengths that the usual factors divide, and that no count of channels can equal.
    static const double open_sides[2] = {20160.0 * 1031, 20160.0 * 1033};
    Flattened flat = {.runs = {1, 1, 1}};
    for (int i = 0; i < shape->rank; i++) {
        flat.runs[flat.side_count] *= shape->dimensions[i].count;
        for (int axis = 1; axis >= 0; axis--) {
            if (!(shape->dimensions[i].spans >> axis & 1))
                continue;
            int declared = onnx_declared_side(importer, &shape->grid, axis);
            flat.sides[axis] = declared ? declared : open_sides[axis];
            flat.axes[flat.side_count++] = axis;
        }
    }
    return flat;
}

static double flat_length(const Flattened *flat, Dimension dimension) {
    return dimension.count * (dimension.spans & SPANS_X ? flat->sides[0] : 1) *
           (dimension.spans & SPANS_Y ? flat->sides[1] : 1);
}

static Value *view_as(Importer *importer, const Value *value, int rank, const Dimension *dimensions) {
    Shape shape = {rank, .grid = value->shape.grid};
    memcpy(shape.dimensions, dimensions, (size_t)rank * sizeof *dimensions);
    return onnx_view(importer, value, &shape);
}

// Moves `factor` pixels of each side to the front of the run that follows it.
static Value *split_sides(Importer *importer, Value *value, Flattened *flat, const int factor[2]) {
    int stage = layer_unshuffle(importer->graph, importer->name, onnx_stage(importer, value), factor, SHUFFLE_CRD);
    Shape shape = {6, {{flat->runs[0]}, {flat->runs[1]}, {flat->runs[2]}, {factor[1]}, {factor[0]}, {1, SPANS_IMAGE}}};
    int order[] = {0, 4 - flat->axes[0], 1, 4 - flat->axes[1], 2, 5};
    for (int i = 0; i < 2; i++)
        flat->runs[i + 1] *= factor[flat->axes[i]];
    return onnx_transpose(importer, onnx_stage_value(importer, stage, shape, value->type), order);
}

// Moves `factor` elements from the front of the run that follows each side into that side.
static Value *merge_sides(Importer *importer, Value *value, const Flattened *flat, const int factor[2]) {
    int first = factor[flat->axes[0]], second = factor[flat->axes[1]];
    Dimension parts[] = {{flat->runs[0]},          {first},         {flat->runs[1] / first}, {second},
                         {flat->runs[2] / second}, {1, SPANS_IMAGE}};
    value = view_as(importer, value, COUNT_OF(parts), parts);
    int y = flat->axes[0] == 1 ? 1 : 3, x = 4 - y;
    // Where the stage's channels are already in one of the two orders, no copy is needed.
    Channel channel;
    Value *ordered = onnx_transpose(importer, value, (int[]){y, x, 0, 2, 4, 5});
    ShuffleOrder order = onnx_as_channel(ordered, &channel) ? SHUFFLE_DCR : SHUFFLE_CRD;
    if (order == SHUFFLE_CRD)
        ordered = onnx_transpose(importer, value, (int[]){0, 2, 4, y, x, 5});
    ordered->name = onnx_part_name(importer, "ordered");
    int stage = layer_shuffle(importer->graph, importer->name, onnx_stage(importer, ordered), factor, order);
    return onnx_stage_value(importer, stage, (Shape){1, {{value->count / (first * second), SPANS_IMAGE}}}, value->type);
}

// A new shape laid over a flattened tensor.
typedef struct {
    double counts[MAX_RANK]; // each dimension's length, without the sides found in it
    int spans[MAX_RANK];
    int split[2], merge[2]; // by axis
} Overlay;

static bool is_factor(double factor) {
    return factor == floor(factor) && factor >= 1 && factor <= MAX_KERNEL_SIDE;
}

// Finds the dimension in which each side starts, and what else that dimension holds.
static bool lay_over(const Flattened *flat, const double *lengths, int rank, Overlay *overlay) {
    double start = 1, outer = 1; // the products of everything before the side, and before the dimension
    for (int side = 0, i = 0; side < flat->side_count; side++) {
        int axis = flat->axes[side];
        start *= flat->runs[side];
        while (i < rank - 1 &&
               (flat->sides[axis] > 1 ? outer * lengths[i] <= start : overlay->spans[i] || !i || outer < start))
            outer *= lengths[i++];
        if (overlay->spans[i] && (axis != 0 || flat->runs[side] != 1))
            return false;
        double taken = outer * lengths[i] / start, ratio = taken / flat->sides[axis];
        if (side == 0 && flat->side_count == 2 && flat->runs[1] == 1 && ratio > 1)
            taken = flat->sides[axis]; // both sides are in this dimension
        else if (ratio > 1 && is_factor(ratio) && flat->runs[side + 1] % (int)ratio == 0)
            overlay->merge[axis] = (int)ratio;
        else if (taken == floor(taken) && is_factor(flat->sides[axis] / taken))
            overlay->split[axis] = (int)(flat->sides[axis] / taken);
        else
            return false;
        overlay->spans[i] |= 1 << axis;
        overlay->counts[i] /= taken;
        start *= flat->sides[axis];
    }
    return true;
}

// One of the lengths may be -1, for whatever is left.
static Value *reshape(Importer *importer, Value *value, double *lengths, int rank) {
    Flattened flat = flatten(importer, &value->shape);
    double left = flat_length(&flat, (Dimension){value->count, onnx_spans(&value->shape)}), product = 1;
    int open = -1;
    for (int i = 0; i < rank; i++) {
        if (lengths[i] == -1 && open < 0)
            open = i;
        else
            product *= lengths[i];
    }
    if (open >= 0)
        lengths[open] = left / product;
    Overlay overlay = {.split = {1, 1}, .merge = {1, 1}};
    memcpy(overlay.counts, lengths, (size_t)rank * sizeof *lengths);
    bool fits = (open >= 0 || product == left) && (!flat.side_count || (rank && value->count)) &&
                lay_over(&flat, lengths, rank, &overlay);
    bool splits = overlay.split[0] * overlay.split[1] > 1, merges = overlay.merge[0] * overlay.merge[1] > 1;
    for (int i = 0; i < rank; i++)
        fits &= overlay.counts[i] >= 0 && overlay.counts[i] <= FAR && overlay.counts[i] == floor(overlay.counts[i]);
    if (!fits || ((splits || merges) && flat.side_count != 2))
        REFUSE(importer, "the new shape does not fit %s, or mixes its pixels in a way that is not a shuffle",
               onnx_describe(importer, &value->shape));
    if (splits)
        value = split_sides(importer, value, &flat, overlay.split);
    if (merges)
        value = merge_sides(importer, value, &flat, overlay.merge);
    Shape shape = {.grid = value->shape.grid};
    for (int i = 0; i < rank; i++)
        onnx_append_dimension(importer, &shape, (Dimension){(int)overlay.counts[i], overlay.spans[i]});
    if (onnx_count_between(&shape, 0, rank) != value->count)
        REFUSE(importer, "the new shape does not fit %s", onnx_describe(importer, &value->shape));
    return onnx_view(importer, value, &shape);
}

// The length of a formula, on the scale of `flat`. A product of both sides is whatever the other lengths leave.
static double formula_length(Importer *importer, const Shape *shape, const Flattened *flat, int formula) {
    if (onnx_prepare_formula(importer, formula).spans == SPANS_IMAGE)
        return -1;
    Grid grid = {0};
    int axis = onnx_fit_extent(importer, formula, &grid);
    Ratio wanted = extent_ratio(&grid.axis[axis]), given = extent_ratio(&shape->grid.axis[axis]);
    if (grid.base != shape->grid.base && onnx_spans(shape)) {
        Shape other = {1, {{1, SPANS_IMAGE}}, {grid.base, {grid.axis[axis], grid.axis[axis]}}};
        onnx_join_grids(importer, &other, shape);
    }
    return flat->sides[axis] * wanted.numerator * given.denominator / (wanted.denominator * given.numerator);
}

static Value *import_reshape(Importer *importer) {
    Value *value = importer->inputs[0];
    const Value *wanted = importer->inputs[1];
    if (wanted->count > MAX_RANK)
        REFUSE(importer, "a tensor has more than %d dimensions", MAX_RANK);
    Flattened flat = flatten(importer, &value->shape);
    bool is_weights = !flat.side_count && value->count && value->elements[0].stage == ELEMENT_NUMBER;
    bool zero_copies = !onnx_int(importer, "allowzero", 0);
    double lengths[MAX_RANK];
    for (int i = 0; i < wanted->count; i++) {
        if (wanted->elements[i].stage == ELEMENT_NUMBER)
            lengths[i] =
                is_weights ? onnx_integer(importer, wanted, i) : onnx_length_for_one_image(importer, wanted, i);
        else
            lengths[i] =
                formula_length(importer, &value->shape, &flat, onnx_element_formula(importer, wanted->elements[i]));
        if (lengths[i] == 0 && zero_copies && i < value->shape.rank)
            lengths[i] = flat_length(&flat, value->shape.dimensions[i]);
    }
    return reshape(importer, value, lengths, wanted->count);
}

static Value *import_flatten(Importer *importer) {
    const Shape *shape = &importer->inputs[0]->shape;
    Flattened flat = flatten(importer, shape);
    int axis = onnx_int(importer, "axis", 1), end = axis == shape->rank ? axis : onnx_axis(importer, axis, shape->rank);
    double lengths[] = {1, -1};
    for (int i = 0; i < end; i++)
        lengths[0] *= flat_length(&flat, shape->dimensions[i]);
    return reshape(importer, importer->inputs[0], lengths, 2);
}

static int read_block_size(Importer *importer) {
    int size = onnx_int(importer, "blocksize", 0);
    if (!is_factor(size))
        REFUSE(importer, "'blocksize' must be from 1 to %d", MAX_KERNEL_SIDE);
    onnx_require_nchw(importer, importer->inputs[0]);
    if (!onnx_spans(&importer->inputs[0]->shape))
        REFUSE(importer, "the input is 1x1 at every image size");
    return size;
}

static Value *import_depth_to_space(Importer *importer) {
    Value *input = importer->inputs[0];
    int size = read_block_size(importer), channels = input->shape.dimensions[1].count;
    if (channels % (size * size))
        REFUSE(importer, "blocks of %dx%d do not divide %d channels", size, size, channels);
    Dimension batch = input->shape.dimensions[0], kept = {channels / (size * size)}, block = {size},
              pixels = {1, SPANS_IMAGE};
    bool channel_first = onnx_choice(importer, "mode", "DCR CRD");
    Value *parts = view_as(importer, input, 5,
                           channel_first ? (Dimension[]){batch, kept, block, block, pixels}
                                         : (Dimension[]){batch, block, block, kept, pixels});
    if (!channel_first)
        parts = onnx_transpose(importer, parts, (int[]){0, 3, 1, 2, 4});
    Flattened flat = {2, {1, 0}, {batch.count * kept.count, size, size}};
    return onnx_nchw_value(importer, onnx_stage(importer, merge_sides(importer, parts, &flat, (int[]){size, size})),
                           input);
}

static Value *import_space_to_depth(Importer *importer) {
    Value *input = importer->inputs[0];
    int size = read_block_size(importer), batch = input->shape.dimensions[0].count;
    int stage =
        layer_unshuffle(importer->graph, importer->name, onnx_stage(importer, input), (int[]){size, size}, SHUFFLE_DCR);
    Value *result = onnx_nchw_value(importer, stage, input);
    Dimension parts[] = {{size * size}, {batch}, {input->count / batch, SPANS_IMAGE}};
    return onnx_view(importer, onnx_transpose(importer, view_as(importer, result, 3, parts), (int[]){1, 0, 2}),
                     &result->shape);
}

const OnnxOp onnx_reshape_ops[] = {
    {"DepthToSpace", 1, 1, import_depth_to_space},
    {"Flatten", 1, 1, import_flatten},
    {"Reshape", 2, 2, import_reshape},
    {"SpaceToDepth", 1, 1, import_space_to_depth},
    {0},
};
