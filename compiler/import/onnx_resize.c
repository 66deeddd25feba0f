// Resize, Upsample and GridSample: a separable filter around a position in the source.
//
// A resize's positions are exact fractions of integers. They stay close to a fixed line, even where they depend on the
// image's size, so its taps are reads with a known footprint, which fuse.
#include "compiler/import/onnx_importer.h"

enum { MAX_TAPS = 64 };

typedef enum { FILTER_NEAREST, FILTER_LINEAR, FILTER_CUBIC } FilterKind; // also the radius
typedef enum { ROUND_PREFER_FLOOR, ROUND_PREFER_CEIL, ROUND_FLOOR, ROUND_CEIL, ROUND_DOWN_UNLESS_SHRINKING } Rounding;
typedef enum { HALF_PIXEL, PYTORCH_HALF_PIXEL, SYMMETRIC, ALIGN_CORNERS, ASYMMETRIC, TF_HALF_PIXEL } Mapping;

typedef struct {
    FilterKind kind;
    float cubic_a;
} Filter;

// The taps of one axis.
typedef struct {
    int count;
    int weights[MAX_TAPS];
    int positions[MAX_TAPS];    // ints, for fetches
    AxisAccess reads[MAX_TAPS]; // for reads
} Taps;

static int fused(MapBuilder *builder, int a, int b, float c) {
    return map_ternary(builder, OP_FMA, a, b, map_float(builder, c));
}

// The weight of a tap at a signed distance. Both pieces of Keys' cubic are zero where they end, so none is selected.
static int filter_weight(MapBuilder *builder, Filter filter, int distance) {
    int d = map_unary(builder, OP_ABS, distance), one = map_float(builder, 1);
    if (filter.kind != FILTER_CUBIC)
        return map_relu(builder, map_binary(builder, OP_SUB, one, d));
    float a = filter.cubic_a;
    int inner = map_binary(builder, OP_MIN, d, one),
        outer = map_binary(builder, OP_SUB, map_clamp(builder, d, 1, 2), one);
    int slope = fused(builder, inner, map_float(builder, a + 2), -(a + 3));
    int near = fused(builder, slope, map_binary(builder, OP_MUL, inner, inner), 1);
    int rest = map_binary(builder, OP_SUB, one, outer),
        scaled = map_binary(builder, OP_MUL, outer, map_float(builder, a));
    return map_ternary(builder, OP_FMA, scaled, map_binary(builder, OP_MUL, rest, rest), near);
}

static int weighted_sum(MapBuilder *builder, Channel channel, const Taps taps[2], bool fetched) {
    int sum = -1;
    for (int y = 0; y < taps[1].count; y++) {
        int row = -1;
        for (int x = 0; x < taps[0].count; x++) {
            int value = fetched
                            ? map_fetch(builder, channel, taps[0].positions[x], taps[1].positions[y], true)
                            : map_read(builder, channel, (Access){{taps[0].reads[x], taps[1].reads[y]}, BORDER_CLAMP});
            row = x ? map_ternary(builder, OP_FMA, value, taps[0].weights[x], row)
                    : map_binary(builder, OP_MUL, value, taps[0].weights[x]);
        }
        sum = y ? map_ternary(builder, OP_FMA, row, taps[1].weights[y], sum)
                : map_binary(builder, OP_MUL, row, taps[1].weights[y]);
    }
    return sum;
}

static int zero_outside(MapBuilder *builder, int weight, int position, int size) {
    int inside = map_binary(builder, OP_ULT, position, size);
    return map_ternary(builder, OP_SELECT, inside, weight, map_float(builder, 0));
}

typedef struct {
    Filter filter;
    Mapping mapping;
    Rounding rounding;
    bool antialias, exclude_outside;
    bool rounds_size; // to the nearest, rather than down
    int source;
    Grid from, to;
    Ratio scale[2]; // a zero numerator means the ratio of the two extents, which varies with the size
} Resize;

// Output pixel x is at (multiply * x + add) / divide in the source. These are int formulas of the sizes.
typedef struct {
    int multiply, add, divide;
} Line;

// a * x + b * y
static int combine(MapBuilder *builder, int a, int x, int b, int y) {
    int first = map_binary(builder, OP_IMUL, x, map_int(builder, a));
    return b ? map_binary(builder, OP_IADD, first, map_binary(builder, OP_IMUL, y, map_int(builder, b))) : first;
}

// Where a scale leaves a fraction of a pixel, ONNX aligns the corner with that fraction and PyTorch with the last
// pixel.
static bool aligns_whole_pixels(const Importer *importer) {
    return strcmp(onnx_text(importer->file->model->producer_name), "pytorch") == 0;
}

static Line source_line(Importer *importer, const Resize *resize, int axis) {
    MapBuilder *formulas = importer->formulas;
    int from = onnx_size_formula(importer, &resize->from, axis), to = onnx_size_formula(importer, &resize->to, axis);
    Ratio scale = resize->scale[axis];
    int up = scale.numerator ? map_int(formulas, scale.numerator) : to;
    int down = scale.numerator ? map_int(formulas, scale.denominator) : from;
    int zero = map_int(formulas, 0), one = map_int(formulas, 1);
    Line line = {combine(formulas, 2, down, 0, 0), combine(formulas, 1, down, -1, up), combine(formulas, 2, up, 0, 0)};
    if (scale.numerator == scale.denominator && scale.numerator && resize->mapping != TF_HALF_PIXEL)
        return line;
    if (resize->mapping == ALIGN_CORNERS) {
        bool fractional = scale.numerator && scale.denominator > 1 && !aligns_whole_pixels(importer);
        int last = fractional ? combine(formulas, scale.numerator, from, -scale.denominator, one)
                              : combine(formulas, 1, to, -1, one);
        int parts = fractional ? scale.denominator : 1;
        line = (Line){combine(formulas, 2 * parts, from, -2 * parts, one), zero,
                      combine(formulas, 2, map_binary(formulas, OP_IMAX, last, one), 0, 0)};
    } else if (resize->mapping == ASYMMETRIC || resize->mapping == TF_HALF_PIXEL) {
        line.add = resize->mapping == ASYMMETRIC ? zero : down;
    } else if (resize->mapping == SYMMETRIC && scale.numerator && scale.denominator > 1) {
        line.add =
            map_binary(formulas, OP_IADD, line.add, combine(formulas, scale.numerator, from, -scale.denominator, to));
    } else if (resize->mapping == PYTORCH_HALF_PIXEL && scale.numerator < max_int(scale.denominator, 1)) {
        line.add = map_ternary(formulas, OP_ISELECT, map_binary(formulas, OP_IEQ, to, one), zero, line.add);
    }
    return line;
}

// Moves the line so that rounding down gives the nearest pixel. Every line's divisor is even.
static Line rounded_line(MapBuilder *formulas, Line line, Rounding rounding) {
    int one = map_int(formulas, 1), half = map_binary(formulas, OP_SHR, line.divide, one);
    int halves = rounding == ROUND_CEIL ? 2 : rounding != ROUND_FLOOR;
    int bias = combine(formulas, halves, half, rounding == ROUND_CEIL || rounding == ROUND_PREFER_FLOOR ? -1 : 0, one);
    line.add = halves ? map_binary(formulas, OP_IADD, line.add, bias) : line.add;
    return line;
}

static Ratio grid_ratio(const Resize *resize, int axis) {
    return ratio_divide(extent_ratio(&resize->to.axis[axis]), extent_ratio(&resize->from.axis[axis]));
}

// The least and greatest distance of the line from x / ratio, at any size. It is greatest at an end of the image.
static void measure_drift(Importer *importer, const Resize *resize, int axis, Line line, double drift[2]) {
    const int parts[] = {line.multiply, line.add, line.divide, onnx_size_formula(importer, &resize->to, axis)};
    Formula formulas[COUNT_OF(parts)];
    for (int k = 0; k < COUNT_OF(parts); k++)
        formulas[k] = onnx_prepare_formula(importer, parts[k]);
    Ratio ratio = grid_ratio(resize, axis);
    drift[0] = MAX_OFFSET;
    drift[1] = -MAX_OFFSET;
    for (int i = 0; i < PROBED_SIZES; i++) {
        Point point = onnx_probe(importer, &formulas[3], i);
        Scalar values[COUNT_OF(parts)];
        bool valid = extent_at(&resize->from.axis[axis], point.size[resize->from.base][axis]) > 0;
        for (int k = 0; k < COUNT_OF(parts); k++)
            valid &= onnx_evaluate(importer, &formulas[k], &point, &values[k]);
        for (int end = 0; valid && end < 2; end++) {
            double x = end * (values[3].i - 1.0);
            double distance = (values[0].i * x + values[1].i) / values[2].i - x * ratio.denominator / ratio.numerator;
            drift[0] = fmin(drift[0], distance);
            drift[1] = fmax(drift[1], distance);
        }
    }
}

// How many source pixels the filter reaches on each side, at most.
static double filter_radius(Importer *importer, const Resize *resize, int axis) {
    Ratio scale = resize->scale[axis];
    if (!resize->antialias || (scale.numerator && scale.numerator >= scale.denominator))
        return resize->filter.kind;
    if (scale.numerator)
        return resize->filter.kind * (double)scale.denominator / scale.numerator;
    if (resize->from.base != resize->to.base)
        REFUSE(importer, "'antialias' needs a result whose size follows from the input's");
    MapBuilder *formulas = importer->formulas;
    int from = map_unary(formulas, OP_TO_FLOAT, onnx_size_formula(importer, &resize->from, axis));
    int to = map_unary(formulas, OP_TO_FLOAT, onnx_size_formula(importer, &resize->to, axis)), range[2];
    onnx_formula_range(
        importer, map_unary(formulas, OP_FLOOR, map_unary(formulas, OP_NEG, map_binary(formulas, OP_DIV, from, to))),
        range);
    return resize->filter.kind * (double)max_int(-range[0], 1);
}

// Where the taps lie on one axis.
typedef struct {
    Line line;
    int count;
    int before;       // fetches: how many taps precede the pixel that the line is in
    AxisAccess first; // reads
} Footprint;

static Footprint find_footprint(Importer *importer, const Resize *resize, int axis, bool fetched) {
    const double slack = 1e-9; // above the rounding of the drift, and below any true fraction
    Footprint footprint = {source_line(importer, resize, axis)};
    bool nearest = resize->filter.kind == FILTER_NEAREST;
    Rounding rounding = resize->rounding;
    if (rounding == ROUND_DOWN_UNLESS_SHRINKING)
        rounding = resize->scale[axis].numerator < resize->scale[axis].denominator ? ROUND_CEIL : ROUND_FLOOR;
    if (nearest)
        footprint.line = rounded_line(importer->formulas, footprint.line, rounding);
    double radius = filter_radius(importer, resize, axis), drift[2];
    if (fetched) {
        footprint.before = nearest ? 0 : (int)fmin(ceil(radius) - 1, MAX_TAPS);
        footprint.count = nearest ? 1 : 2 * footprint.before + 2;
        return footprint;
    }
    // In each phase, the taps are the whole pixels strictly within the radius of some position that the line takes.
    measure_drift(importer, resize, axis, footprint.line, drift);
    Ratio ratio = grid_ratio(resize, axis);
    double low = nearest ? drift[0] : drift[0] - radius + 1,
           high = nearest ? drift[1] + slack : drift[1] + radius - slack;
    int offset = (int)fmax(floor((low + slack) * ratio.numerator), -FAR);
    footprint.first = (AxisAccess){ratio.denominator, offset, ratio.numerator, 0};
    for (int phase = 0; phase < ratio.numerator; phase++) {
        double last = floor((double)phase / ratio.numerator + high) - floor_divide(phase + offset, ratio.numerator);
        footprint.count = max_int(footprint.count, (int)fmin(last + 1, MAX_TAPS + 1));
    }
    footprint.count = max_int(footprint.count, 1);
    return footprint;
}

static Taps resize_taps(Importer *importer, MapBuilder *builder, const Resize *resize, int axis, bool fetched) {
    Footprint footprint = find_footprint(importer, resize, axis, fetched);
    if (footprint.count > MAX_TAPS)
        REFUSE(importer, "the filter needs more than %d taps a side", MAX_TAPS);
    int multiply = onnx_emit_formula(importer, builder, &resize->to, footprint.line.multiply);
    int divide = onnx_emit_formula(importer, builder, &resize->to, footprint.line.divide);
    int x = map_coordinate(builder, axis), one = map_float(builder, 1), zero = map_float(builder, 0);
    int numerator = map_binary(builder, OP_IMUL, x, multiply);
    numerator =
        map_binary(builder, OP_IADD, numerator, onnx_emit_formula(importer, builder, &resize->to, footprint.line.add));
    AxisAccess read = footprint.first;
    int first = combine(builder, read.multiply, x, read.offset, map_int(builder, 1));
    first = fetched ? map_binary(builder, OP_IDIV, numerator, divide)
                    : map_binary(builder, OP_IDIV, first, map_int(builder, read.divide));
    first = map_binary(builder, OP_ISUB, first, map_int(builder, footprint.before));
    // The position, measured from the first tap in parts of a pixel.
    int parts = map_binary(builder, OP_ISUB, numerator, map_binary(builder, OP_IMUL, first, divide));
    int part = map_binary(builder, OP_DIV, one, map_unary(builder, OP_TO_FLOAT, divide));
    int offset = map_binary(builder, OP_MUL, map_unary(builder, OP_TO_FLOAT, parts), part), stretch = one, total = zero;
    if (resize->filter.kind == FILTER_NEAREST)
        offset = map_unary(builder, OP_TO_FLOAT, map_binary(builder, OP_IDIV, parts, divide));
    int size = onnx_emit_size(importer, builder, &resize->to, resize->source, axis);
    if (resize->antialias) {
        Ratio scale = resize->scale[axis];
        int up = scale.numerator ? map_int(builder, scale.numerator) : map_size(builder, -1, axis, true);
        int down = map_unary(builder, OP_TO_FLOAT, scale.numerator ? map_int(builder, scale.denominator) : size);
        stretch =
            map_binary(builder, OP_MIN, map_binary(builder, OP_DIV, map_unary(builder, OP_TO_FLOAT, up), down), one);
    }
    Taps taps = {footprint.count};
    for (int i = 0; i < taps.count; i++, read.offset += read.divide) {
        taps.reads[i] = read;
        taps.positions[i] = map_binary(builder, OP_IADD, first, map_int(builder, i));
        int distance = map_binary(builder, OP_SUB, offset, map_float(builder, (float)i));
        taps.weights[i] = filter_weight(builder, resize->filter, map_binary(builder, OP_MUL, distance, stretch));
        if (resize->exclude_outside)
            taps.weights[i] = zero_outside(builder, taps.weights[i], taps.positions[i], size);
        total = map_binary(builder, OP_ADD, total, taps.weights[i]);
    }
    for (int i = 0; i < taps.count && (stretch != one || resize->exclude_outside); i++)
        taps.weights[i] = map_binary(builder, OP_DIV, taps.weights[i], total);
    if (taps.count == 1)
        taps.weights[0] = one;
    return taps;
}

static void set_scale(Importer *importer, Resize *resize, int axis, Ratio scale) {
    ExtentStep steps[2] = {{1, 0, 1}, {1, 0, 1}};
    steps[axis] = (ExtentStep){scale.numerator, resize->rounds_size ? scale.denominator / 2 : 0, scale.denominator};
    resize->to = graph_derive_grid(importer->graph, resize->to, steps[0], steps[1]);
    resize->scale[axis] = scale;
}

static Ratio scale_fraction(Importer *importer, float scale) {
    for (int denominator = 1; denominator <= MAX_GRID_RATIO && scale > 0 && scale <= MAX_GRID_RATIO; denominator++) {
        double numerator = rint((double)scale * denominator);
        if (fabs(numerator / denominator - scale) <= 1e-6 * scale && numerator <= MAX_GRID_RATIO)
            return (Ratio){(int)numerator, denominator};
    }
    REFUSE(importer, "a scale of %g is not a fraction with terms up to %d", scale, MAX_GRID_RATIO);
}

// A fixed-size export writes "as large as that image" as a number, so the first stage that was so large is taken to be
// meant. A whole multiple or part of the input's side is a scale instead, unless such stages all grow at other rates.
static void set_declared_size(Importer *importer, Resize *resize, int axis, int from, int to) {
    if (!from)
        REFUSE(importer, "the result has a fixed size, but the model's input does not");
    if (to < 1)
        REFUSE(importer, "a size is %d", to);
    const Extent *meant = NULL;
    bool scales = false;
    for (int i = 0; i < importer->graph->stages.count; i++) {
        const Grid *grid = &graph_stage(importer->graph, i)->grid;
        if (grid->base != resize->from.base || onnx_declared_side(importer, grid, axis) != to)
            continue;
        meant = meant ? meant : &grid->axis[axis];
        Ratio rate = ratio_divide(extent_ratio(&grid->axis[axis]), extent_ratio(&resize->from.axis[axis]));
        scales |= !(to % from && from % to) && (int64_t)rate.numerator * from == (int64_t)rate.denominator * to;
    }
    if (meant && !scales) {
        resize->to.axis[axis] = *meant;
        resize->scale[axis] = (Ratio){0};
        return;
    }
    int common = greatest_divisor(from, to);
    set_scale(importer, resize, axis, (Ratio){to / common, from / common});
}

// The ratio of the extents, if it is the same at every size.
static Ratio constant_scale(Importer *importer, const Resize *resize, int axis) {
    if (resize->from.base != resize->to.base)
        return (Ratio){0};
    Ratio ratio = grid_ratio(resize, axis);
    Extent from = resize->from.axis[axis], to = resize->to.axis[axis];
    if (extent_then(&from, (ExtentStep){ratio.numerator, 0, 1}) &&
        extent_then(&to, (ExtentStep){ratio.denominator, 0, 1}) &&
        extents_agree(&from, &to, importer->graph->padding[resize->from.base][axis]))
        return ratio;
    importer->depends_on_padding = true;
    return (Ratio){0};
}

static void read_length(Importer *importer, Resize *resize, int dimension, const Value *lengths, int index,
                        bool sized) {
    const Shape *shape = &importer->inputs[0]->shape;
    Element given = lengths->elements[index];
    if (!shape->dimensions[dimension].spans) {
        bool is_batch = dimension == 0 && sized && given.number == (float)importer->declared_batch;
        if (given.stage != ELEMENT_NUMBER ||
            (!is_batch && given.number != (float)(sized ? shape->dimensions[dimension].count : 1)))
            REFUSE(importer, "only the height and width can be resized, not dimension %d of %s", dimension,
                   onnx_describe(importer, shape));
        return;
    }
    int axis = onnx_side_axis(importer, shape, dimension);
    if (!sized) {
        set_scale(importer, resize, axis,
                  scale_fraction(importer, onnx_numbers(importer, lengths, "the scales")[index]));
    } else if (given.stage == ELEMENT_NUMBER) {
        set_declared_size(importer, resize, axis, onnx_declared_length(importer, shape, dimension),
                          onnx_integer(importer, lengths, index));
    } else {
        onnx_fit_side(importer, onnx_element_formula(importer, given), &resize->to, axis);
        resize->scale[axis] = (Ratio){0};
    }
}

static Value *resize_image(Importer *importer, Resize *resize, const Value *lengths, bool sized, Integers axes) {
    Value *value = importer->inputs[0];
    if (!lengths || lengths->count != (axes.count < 0 ? value->shape.rank : axes.count))
        REFUSE(importer, "it needs a scale or a size for each dimension");
    onnx_axis_set(importer, axes, value->shape.rank);
    if (!onnx_spans(&value->shape) && sized && axes.count < 0) { // one pixel, such as a global mean
        Shape wanted = onnx_shape_from(importer, lengths);
        return onnx_expand(importer, value, &wanted);
    }
    resize->source = onnx_stage(importer, value);
    resize->from = resize->to = graph_stage(importer->graph, resize->source)->grid;
    resize->scale[0] = resize->scale[1] = (Ratio){1, 1};
    for (int i = 0; i < lengths->count; i++)
        read_length(importer, resize, axes.count < 0 ? i : onnx_axis(importer, axes.items[i], value->shape.rank),
                    lengths, i, sized);
    bool fetched = resize->from.base != resize->to.base;
    if (fetched && (resize->scale[0].numerator || resize->scale[1].numerator))
        REFUSE(importer, "the result's width and height come from inputs whose sizes are not tied");
    MapBuilder *builder = map_begin(importer->graph);
    Taps taps[2];
    for (int axis = 0; axis < 2; axis++) {
        if (!resize->scale[axis].numerator)
            resize->scale[axis] = constant_scale(importer, resize, axis);
        taps[axis] = resize_taps(importer, builder, resize, axis, fetched);
    }
    int sum = weighted_sum(builder, (Channel){resize->source, 0, 1}, taps, fetched);
    int stage = map_finish_channelwise(builder, importer->name, resize->to, sum, value->count);
    return onnx_stage_value(importer, stage, value->shape, value->type);
}

// Before opset 11 there is one mapping. ONNX Runtime rounds it down when enlarging and up when shrinking.
static Value *import_upsample(Importer *importer) {
    int mode = onnx_choice(importer, "mode", "nearest linear bilinear");
    Resize resize = {{mode ? FILTER_LINEAR : FILTER_NEAREST}, ASYMMETRIC, ROUND_DOWN_UNLESS_SHRINKING};
    return resize_image(importer, &resize, onnx_argument(importer, 1, "scales"), false, (Integers){NULL, -1});
}

// One scale for both sides, so that the result fits inside the given size or covers it.
static const Value *uniform_scales(Importer *importer, const Value *sizes, Integers axes, bool covers) {
    const Shape *shape = &importer->inputs[0]->shape;
    float scale = covers ? 0 : INFINITY;
    for (int i = 0; i < sizes->count; i++) {
        int length =
            onnx_declared_length(importer, shape, onnx_axis(importer, i < axes.count ? axes.items[i] : i, shape->rank));
        if (!length)
            REFUSE(importer, "'keep_aspect_ratio_policy' needs an input of a fixed size");
        scale = (covers ? fmaxf : fminf)(scale, (float)onnx_integer(importer, sizes, i) / (float)length);
    }
    return onnx_expand(importer, onnx_scalar(importer, scale), &sizes->shape);
}

static Value *import_resize(Importer *importer) {
    if (importer->file->opset < 11)
        return import_upsample(importer);
    Resize resize = {0};
    resize.filter.kind = (FilterKind)onnx_choice(importer, "mode", "nearest linear cubic");
    resize.filter.cubic_a = onnx_float(importer, "cubic_coeff_a", -0.75f);
    resize.mapping = (Mapping)onnx_choice(importer, "coordinate_transformation_mode",
                                          "half_pixel pytorch_half_pixel half_pixel_symmetric align_corners asymmetric "
                                          "tf_half_pixel_for_nn");
    resize.rounding =
        (Rounding)onnx_choice(importer, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
    resize.antialias = onnx_int(importer, "antialias", 0) && resize.filter.kind != FILTER_NEAREST;
    resize.exclude_outside = onnx_int(importer, "exclude_outside", 0) && resize.filter.kind != FILTER_NEAREST;
    onnx_ignore(importer, "extrapolation_value"); // like the region of interest, only for tf_crop_and_resize
    int policy = onnx_choice(importer, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    Integers axes = onnx_integers(importer, -1, "axes");
    const Value *sizes = onnx_input(importer, 3);
    if (!sizes || !sizes->count)
        return resize_image(importer, &resize, onnx_input(importer, 2), false, axes);
    resize.rounds_size = policy != 0;
    return resize_image(importer, &resize, policy ? uniform_scales(importer, sizes, axes, policy == 2) : sizes, !policy,
                        axes);
}

typedef enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION } Outside;

typedef struct {
    Filter filter;
    Outside outside;
    bool aligns_corners;
    int source;
} Sampler;

// Mirrors a float position into [low, low + span].
static int reflect(MapBuilder *builder, int position, float low, int span) {
    int one = map_float(builder, 1);
    int period = map_binary(builder, OP_MAX, map_binary(builder, OP_ADD, span, span), one);
    int moved = map_binary(builder, OP_SUB, position, map_float(builder, low));
    int turns = map_unary(builder, OP_ROUND, map_binary(builder, OP_DIV, moved, period));
    int distance =
        map_unary(builder, OP_ABS, map_binary(builder, OP_SUB, moved, map_binary(builder, OP_MUL, turns, period)));
    return map_binary(builder, OP_ADD, distance, map_float(builder, low));
}

// `coordinate` runs from -1 to 1 across the source. Fetches clamp, which is the border rule.
static Taps sample_taps(MapBuilder *builder, const Sampler *sampler, int axis, int coordinate) {
    int size = map_size(builder, sampler->source, axis, true), one = map_float(builder, 1);
    float low = sampler->aligns_corners ? 0 : -0.5f;
    int inset = map_float(builder, sampler->aligns_corners);
    int span = map_binary(builder, OP_SUB, map_unary(builder, OP_TO_FLOAT, size), inset);
    int scaled = map_binary(builder, OP_MUL, map_binary(builder, OP_ADD, coordinate, one), span);
    int position = fused(builder, scaled, map_float(builder, 0.5f), low);
    bool mirrors = sampler->outside == OUTSIDE_REFLECTION, cubic = sampler->filter.kind == FILTER_CUBIC;
    if (mirrors && !cubic)
        position = reflect(builder, position, low, span);
    int whole = map_unary(builder, sampler->filter.kind == FILTER_NEAREST ? OP_ROUND : OP_FLOOR, position);
    int fraction = map_binary(builder, OP_SUB, position, whole);
    Taps taps = {1 << sampler->filter.kind};
    for (int i = 0; i < taps.count; i++) {
        int step = map_float(builder, (float)(i - cubic)), tap = map_binary(builder, OP_ADD, whole, step);
        taps.positions[i] = map_unary(builder, OP_TO_INT, mirrors && cubic ? reflect(builder, tap, low, span) : tap);
        taps.weights[i] = taps.count == 1
                              ? one
                              : filter_weight(builder, sampler->filter, map_binary(builder, OP_SUB, fraction, step));
        if (sampler->outside == OUTSIDE_ZEROS)
            taps.weights[i] = zero_outside(builder, taps.weights[i], taps.positions[i], size);
    }
    return taps;
}

static Value *import_grid_sample(Importer *importer) {
    static const FilterKind kinds[] = {FILTER_LINEAR, FILTER_LINEAR, FILTER_NEAREST, FILTER_CUBIC, FILTER_CUBIC};
    Value *image = importer->inputs[0];
    const Value *coordinates = importer->inputs[1];
    Sampler sampler = {{kinds[onnx_choice(importer, "mode", "linear bilinear nearest cubic bicubic")], -0.75f}};
    sampler.outside = (Outside)onnx_choice(importer, "padding_mode", "zeros border reflection");
    sampler.aligns_corners = onnx_int(importer, "align_corners", 0);
    sampler.source = onnx_nchw_stage(importer, image);
    const Dimension *given = coordinates->shape.dimensions;
    if (coordinates->shape.rank != 4 || given[1].spans != SPANS_Y || given[2].spans != SPANS_X || given[3].count != 2 ||
        coordinates->count != 2 || image->shape.dimensions[0].count != 1)
        REFUSE(importer,
               "it needs one image, and a grid of shape [1, height, width, 2] that grows with the input; the "
               "grid is %s",
               onnx_describe(importer, &coordinates->shape));
    onnx_check_sample_grid(importer, coordinates);
    const Grid *grid = &coordinates->shape.grid;
    MapBuilder *builder = map_begin(importer->graph);
    Taps taps[2];
    for (int axis = 0; axis < 2; axis++)
        taps[axis] = sample_taps(builder, &sampler, axis,
                                 onnx_emit_element(importer, builder, grid, coordinates->elements[axis]));
    int sum = weighted_sum(builder, (Channel){sampler.source, 0, 1}, taps, true);
    int stage = map_finish_channelwise(builder, importer->name, *grid, sum, image->count);
    return onnx_stage_value(importer, stage, (Shape){4, {{1}, {image->count}, given[1], given[2]}}, image->type);
}

const OnnxOp onnx_resize_ops[] = {
    {"GridSample", 2, 2, import_grid_sample, .flags = OP_RESAMPLES},
    {"Resize", 1, 4, import_resize, .flags = OP_RESAMPLES},
    {"Upsample", 1, 2, import_upsample},
    {0},
};
