// Reductions, and the ops made of them: Softmax and the normalisations. They run over any channel dimensions, over the
// whole image, or over both.
#include "compiler/import/onnx_importer.h"

// Defines a rule that is one scalar op of its operands.
#define OP_RULE(name, op, second) \
    static int name(Importer *importer, MapBuilder *builder, const int *x) { \
        (void)importer; \
        return map_binary(builder, op, x[0], second); \
    }

OP_RULE(rule_negate, OP_NEG, -1)
OP_RULE(rule_magnitude, OP_ABS, -1)
OP_RULE(rule_root, OP_SQRT, -1)
OP_RULE(rule_logarithm, OP_LOG, -1)
OP_RULE(rule_square, OP_MUL, x[0])
OP_RULE(rule_difference, OP_SUB, x[1])
OP_RULE(rule_quotient, OP_DIV, x[1])

static Value *apply_one(Importer *importer, const char *name, Rule rule, Value *x) {
    return onnx_apply(importer, name, rule, &x, 1, x->type);
}

static Value *apply_two(Importer *importer, const char *name, Rule rule, Value *a, Value *b) {
    return onnx_apply(importer, name, rule, (Value *[]){a, b}, 2, a->type);
}

// Combines the counts of the dimensions in `axes` with `op`, and divides by their number if `mean`. They keep their
// spans.
static Value *reduce_elements(Importer *importer, const char *name, Value *value, int axes, Op op, bool mean) {
    Shape kept = value->shape, folded = value->shape;
    int strides[MAX_RANK] = {0};
    for (int i = 0; i < kept.rank; i++) {
        (axes >> i & 1 ? &kept : &folded)->dimensions[i].count = 1;
        strides[i] = onnx_count_between(&value->shape, i + 1, kept.rank);
    }
    int terms = onnx_count_between(&folded, 0, folded.rank);
    if (terms == 1)
        return value;
    if (!terms)
        REFUSE(importer, "the tensor is empty");
    const int *firsts = onnx_strided_indices(importer->context, &kept, strides);
    const int *offsets = onnx_strided_indices(importer->context, &folded, strides);
    bool reads = onnx_reads_stages(value), constant = onnx_is_constant(value);
    Grid grid = reads ? onnx_stage_grid(importer, &kept) : kept.grid;
    MapBuilder *builder = reads ? map_begin(importer->graph) : importer->formulas;
    Element *elements;
    Value *result = onnx_value(importer, &kept, value->type, &elements);
    int *results = NEW(importer->context, int, result->count);
    float scale = mean ? 1.0f / (float)terms : 1;
    for (int i = 0; i < result->count; i++) {
        const Element *first = value->elements + firsts[i];
        if (constant) {
            Scalar total = {.f = first->number};
            for (int k = 1; k < terms; k++)
                total = op_evaluate(op, (Scalar[3]){total, {.f = first[offsets[k]].number}});
            elements[i] = onnx_number(total.f * scale);
            continue;
        }
        for (int k = 0; k < terms; k++) {
            int term = reads ? onnx_emit_element(importer, builder, &grid, first[offsets[k]])
                             : onnx_element_formula(importer, first[offsets[k]]);
            results[i] = k ? map_binary(builder, op, results[i], term) : term;
        }
        results[i] = map_binary(builder, OP_MUL, results[i], map_float(builder, scale));
        if (!reads)
            elements[i] = onnx_formula_element(importer, results[i]);
    }
    return reads
               ? onnx_stage_value(importer, map_finish(builder, name, grid, results, result->count), kept, value->type)
               : result;
}

static int spans_among(const Shape *shape, int axes) {
    int spans = 0;
    for (int i = 0; i < shape->rank; i++)
        spans |= axes >> i & 1 ? shape->dimensions[i].spans : 0;
    return spans;
}

static _Noreturn void refuse_one_side(Importer *importer) {
    REFUSE(importer, "a reduction over only one side of the image is not supported");
}

Value *onnx_reduce(Importer *importer, const char *name, Value *value, int axes, ReduceKind kind) {
    int spans = spans_among(&value->shape, axes);
    if (spans && spans != SPANS_IMAGE)
        refuse_one_side(importer);
    const char *first_name = spans ? arena_printf(importer->context, "%s.channels", name) : name;
    value =
        reduce_elements(importer, first_name, value, axes, kind == REDUCE_MAX ? OP_MAX : OP_ADD, kind == REDUCE_MEAN);
    if (!spans)
        return value;
    Shape shape = value->shape;
    for (int i = 0; i < shape.rank; i++)
        shape.dimensions[i].spans = 0;
    int stage = graph_add_reduce(importer->graph, name, onnx_stage(importer, value), kind);
    return onnx_stage_value(importer, stage, shape, value->type);
}

// The dimensions from `first` on.
static int axes_from(Importer *importer, int first) {
    int rank = importer->inputs[0]->shape.rank;
    return (1 << rank) - (1 << onnx_axis(importer, first, rank));
}

static Value *import_global_average_pool(Importer *importer) {
    return onnx_reduce(importer, importer->name, importer->inputs[0], axes_from(importer, 2), REDUCE_MEAN);
}

static Value *import_global_max_pool(Importer *importer) {
    return onnx_reduce(importer, importer->name, importer->inputs[0], axes_from(importer, 2), REDUCE_MAX);
}

static int reduced_axes(Importer *importer) {
    int rank = importer->inputs[0]->shape.rank;
    Integers axes = onnx_integers(importer, 1, "axes");
    bool empty_means_none = onnx_int(importer, "noop_with_empty_axes", 0);
    return axes.count > 0 || empty_means_none ? onnx_axis_set(importer, axes, rank) : (1 << rank) - 1;
}

static Value *finish_reduction(Importer *importer, Value *value, int axes) {
    if (onnx_int(importer, "keepdims", 1))
        return value;
    Shape shape = {.grid = value->shape.grid};
    for (int i = 0; i < value->shape.rank; i++)
        if (!(axes >> i & 1))
            onnx_append_dimension(importer, &shape, value->shape.dimensions[i]);
    return onnx_view(importer, value, &shape);
}

// Whether the result of the node in hand is read, and only by the same op.
static bool feeds_only_its_own_op(const Importer *importer) {
    bool read = false;
    onnx_work(importer, importer->nodes.count);
    for (int i = 0; i < importer->nodes.count; i++) {
        const Onnx__NodeProto *node = importer->nodes.items[i];
        for (size_t k = 0; k < node->n_input; k++) {
            if (strcmp(node->input[k], importer->node->output[0]) != 0)
                continue;
            if (strcmp(onnx_text(node->op_type), importer->node->op_type) != 0)
                return false;
            read = true;
        }
    }
    return read;
}

// Authors write a global mean as x.mean(3).mean(2). The first node reduces the whole image, and keeps the other side.
static Value *reduce_first_side(Importer *importer, Value *value, int axes, ReduceKind kind) {
    int other = 0;
    while (axes >> other & 1 || !value->shape.dimensions[other].spans)
        other++;
    onnx_side_axis(importer, &value->shape, other);
    Value *reduced = onnx_reduce(importer, importer->name, value, axes | 1 << other, kind);
    reduced->shape.dimensions[other] = value->shape.dimensions[other];
    reduced->shape.grid = value->shape.grid;
    reduced = finish_reduction(importer, reduced, axes);
    reduced->reduced_early = true;
    return reduced;
}

// after(reduce(before(x))), where either rule may be NULL.
static const struct Reduction {
    const char *op;
    Rule before;
    ReduceKind kind;
    Rule after;
} reductions[] = {
    {"ReduceL1", rule_magnitude, REDUCE_SUM},
    {"ReduceL2", rule_square, REDUCE_SUM, rule_root},
    {"ReduceLogSum", NULL, REDUCE_SUM, rule_logarithm},
    {"ReduceMax", NULL, REDUCE_MAX},
    {"ReduceMean", NULL, REDUCE_MEAN},
    {"ReduceMin", rule_negate, REDUCE_MAX, rule_negate},
    {"ReduceSum", NULL, REDUCE_SUM},
    {"ReduceSumSquare", rule_square, REDUCE_SUM},
};

static Value *import_reduction(Importer *importer) {
    const struct Reduction *row = reductions;
    while (strcmp(row->op, importer->node->op_type) != 0)
        row++;
    Rule before = row->before, after = row->after;
    ReduceKind kind = row->kind;
    Value *value = importer->inputs[0];
    if (kind == REDUCE_MEAN && !onnx_type_is_float(value->type))
        REFUSE(importer, "a mean of integers is not supported");
    int axes = reduced_axes(importer), spans = spans_among(&value->shape, axes);
    if (value->reduced_early) {
        if (!spans)
            refuse_one_side(importer);
        value = onnx_view(importer, value, &value->shape);
        for (int i = 0; i < value->shape.rank; i++)
            value->shape.dimensions[i].spans = 0;
    } else if (!before && !after && spans && spans != SPANS_IMAGE && onnx_spans(&value->shape) == SPANS_IMAGE &&
               feeds_only_its_own_op(importer)) {
        return reduce_first_side(importer, value, axes, kind);
    }
    if (before)
        value = apply_one(importer, onnx_part_name(importer, "terms"), before, value);
    value = onnx_reduce(importer, after ? onnx_part_name(importer, "total") : importer->name, value, axes, kind);
    return finish_reduction(importer, after ? apply_one(importer, importer->name, after, value) : value, axes);
}

static Value *import_reduce_prod(Importer *importer) {
    int axes = reduced_axes(importer);
    if (spans_among(&importer->inputs[0]->shape, axes))
        REFUSE(importer, "a product over the image is not supported");
    return finish_reduction(importer,
                            reduce_elements(importer, importer->name, importer->inputs[0], axes, OP_MUL, false), axes);
}

static int rule_exp_of_difference(Importer *importer, MapBuilder *builder, const int *x) {
    return map_unary(builder, OP_EXP, rule_difference(importer, builder, x));
}

static int rule_log_plus(Importer *importer, MapBuilder *builder, const int *x) {
    return map_binary(builder, OP_ADD, rule_logarithm(importer, builder, x), x[1]);
}

static int rule_log_softmax(Importer *importer, MapBuilder *builder, const int *x) {
    int shifted = rule_difference(importer, builder, x);
    return map_binary(builder, OP_SUB, shifted, map_unary(builder, OP_LOG, x[2]));
}

// The largest value is subtracted first, so that no power overflows.
typedef struct {
    Value *largest, *powers, *sum;
} Exponentials;

static Exponentials sum_exponentials(Importer *importer, int axes) {
    Value *x = importer->inputs[0];
    Value *largest = onnx_reduce(importer, onnx_part_name(importer, "max"), x, axes, REDUCE_MAX);
    Value *powers = apply_two(importer, onnx_part_name(importer, "exp"), rule_exp_of_difference, x, largest);
    return (Exponentials){largest, powers,
                          onnx_reduce(importer, onnx_part_name(importer, "sum"), powers, axes, REDUCE_SUM)};
}

static Value *import_reduce_log_sum_exp(Importer *importer) {
    int axes = reduced_axes(importer);
    Exponentials parts = sum_exponentials(importer, axes);
    return finish_reduction(importer, apply_two(importer, importer->name, rule_log_plus, parts.sum, parts.largest),
                            axes);
}

// Before opset 13, the axis stands for itself and all after it.
static int softmax_axes(Importer *importer) {
    if (importer->file->opset < 13)
        return axes_from(importer, onnx_int(importer, "axis", 1));
    return 1 << onnx_axis(importer, onnx_int(importer, "axis", -1), importer->inputs[0]->shape.rank);
}

static Value *import_softmax(Importer *importer) {
    Exponentials parts = sum_exponentials(importer, softmax_axes(importer));
    return apply_two(importer, importer->name, rule_quotient, parts.powers, parts.sum);
}

static Value *import_log_softmax(Importer *importer) {
    Exponentials parts = sum_exponentials(importer, softmax_axes(importer));
    Value *operands[] = {importer->inputs[0], parts.largest, parts.sum};
    return onnx_apply(importer, importer->name, rule_log_softmax, operands, 3, operands[0]->type);
}

static int rule_scale_and_shift(Importer *importer, MapBuilder *builder, const int *x) {
    (void)importer;
    return map_ternary(builder, OP_FMA, x[0], x[1], x[2]);
}

// x[0] / sqrt(x[1] + epsilon)
static int rule_over_deviation(Importer *importer, MapBuilder *builder, const int *x) {
    int variance = map_binary(builder, OP_ADD, x[1], map_float(builder, onnx_float(importer, "epsilon", 1e-5f)));
    return map_binary(builder, OP_DIV, x[0], map_unary(builder, OP_SQRT, variance));
}

// x[0] - x[1] * x[2]
static int rule_less_product(Importer *importer, MapBuilder *builder, const int *x) {
    (void)importer;
    return map_binary(builder, OP_SUB, x[0], map_binary(builder, OP_MUL, x[1], x[2]));
}

static Value *scale_and_shift(Importer *importer, Value *value, Value *scale, Value *shift) {
    Value *operands[] = {value, scale, shift ? shift : onnx_scalar(importer, 0)};
    return onnx_apply(importer, importer->name, rule_scale_and_shift, operands, 3, value->type);
}

static Value *per_channel(Importer *importer, int index) {
    return onnx_along_axis(importer, importer->inputs[index], 1, importer->inputs[0]->shape.rank);
}

static Value *import_batch_normalization(Importer *importer) {
    if (onnx_int(importer, "training_mode", 0) || importer->output_count > 1 ||
        !onnx_int(importer, "is_test", importer->file->opset >= 7))
        REFUSE(importer, "it is in training mode; export the model in evaluation mode");
    if (!onnx_int(importer, "spatial", 1))
        REFUSE(importer, "statistics for each pixel ('spatial' = 0) are not supported");
    onnx_ignore(importer, "momentum");
    Value *variance = per_channel(importer, 4);
    Value *scale =
        apply_two(importer, onnx_part_name(importer, "scale"), rule_over_deviation, per_channel(importer, 1), variance);
    Value *operands[] = {per_channel(importer, 2), per_channel(importer, 3), scale};
    Value *shift = onnx_apply(importer, onnx_part_name(importer, "shift"), rule_less_product, operands, 3, scale->type);
    return scale_and_shift(importer, importer->inputs[0], scale, shift);
}

typedef struct {
    Value *mean, *centred, *variance;
} Moments;

static Value *mean_square(Importer *importer, Value *value, int axes) {
    Value *squares = apply_one(importer, onnx_part_name(importer, "square"), rule_square, value);
    return onnx_reduce(importer, onnx_part_name(importer, "variance"), squares, axes, REDUCE_MEAN);
}

static Moments find_moments(Importer *importer, Value *value, int axes) {
    Value *mean = onnx_reduce(importer, onnx_part_name(importer, "mean"), value, axes, REDUCE_MEAN);
    Value *centred = apply_two(importer, onnx_part_name(importer, "centred"), rule_difference, value, mean);
    return (Moments){mean, centred, mean_square(importer, centred, axes)};
}

static Value *standardise(Importer *importer, Moments moments) {
    onnx_ignore(importer, "stash_type"); // a precision, which is the compiler's choice
    return apply_two(importer, onnx_part_name(importer, "normal"), rule_over_deviation, moments.centred,
                     moments.variance);
}

static Value *import_instance_normalization(Importer *importer) {
    Value *normal = standardise(importer, find_moments(importer, importer->inputs[0], axes_from(importer, 2)));
    Value *bias = per_channel(importer, 2);
    return scale_and_shift(importer, normal, per_channel(importer, 1), bias);
}

static Value *import_layer_normalization(Importer *importer) {
    Moments moments = find_moments(importer, importer->inputs[0], axes_from(importer, onnx_int(importer, "axis", -1)));
    if (importer->output_count > 1)
        importer->outputs[1] = moments.mean;
    if (importer->output_count > 2)
        importer->outputs[2] = apply_two(importer, onnx_part_name(importer, "inverse"), rule_over_deviation,
                                         onnx_scalar(importer, 1), moments.variance);
    return scale_and_shift(importer, standardise(importer, moments), importer->inputs[1], onnx_input(importer, 2));
}

static Value *import_rms_normalization(Importer *importer) {
    Value *x = importer->inputs[0];
    Moments moments = {NULL, x, mean_square(importer, x, axes_from(importer, onnx_int(importer, "axis", -1)))};
    return scale_and_shift(importer, standardise(importer, moments), importer->inputs[1], NULL);
}

static Value *import_group_normalization(Importer *importer) {
    Value *input = importer->inputs[0];
    int groups = onnx_int(importer, "num_groups", 0), channels = input->shape.dimensions[1].count;
    if (input->shape.rank < 2 || input->shape.dimensions[1].spans || groups < 1 || channels % groups)
        REFUSE(importer, "%d groups do not divide the channels of %s", groups, onnx_describe(importer, &input->shape));
    Shape shape = {3, {input->shape.dimensions[0], {groups}, {channels / groups}}, input->shape.grid};
    for (int i = 2; i < input->shape.rank; i++)
        onnx_append_dimension(importer, &shape, input->shape.dimensions[i]);
    Value *grouped = onnx_view(importer, input, &shape);
    Value *normal = standardise(importer, find_moments(importer, grouped, (1 << shape.rank) - (1 << 2)));
    if (importer->file->opset >= 21) {
        normal = onnx_view(importer, normal, &input->shape);
        Value *bias = per_channel(importer, 2);
        return scale_and_shift(importer, normal, per_channel(importer, 1), bias);
    }
    // Earlier opsets have a scale and a bias for each group.
    Value *scale = onnx_along_axis(importer, importer->inputs[1], 1, shape.rank);
    Value *result =
        scale_and_shift(importer, normal, scale, onnx_along_axis(importer, importer->inputs[2], 1, shape.rank));
    if (result->count != input->count)
        REFUSE(importer, "the scale and bias must have a value for each group");
    return onnx_view(importer, result, &input->shape);
}

// A zero vector stays zero.
static int rule_over_norm(Importer *importer, MapBuilder *builder, const int *x) {
    int norm = onnx_int(importer, "p", 2) == 2 ? map_unary(builder, OP_SQRT, x[1]) : x[1];
    return map_binary(builder, OP_DIV, x[0], map_binary(builder, OP_MAX, norm, map_float(builder, 1e-30f)));
}

static Value *import_lp_normalization(Importer *importer) {
    Value *x = importer->inputs[0];
    int p = onnx_int(importer, "p", 2), axis = onnx_axis(importer, onnx_int(importer, "axis", -1), x->shape.rank);
    if (p != 1 && p != 2)
        REFUSE(importer, "'p' must be 1 or 2");
    Value *terms = apply_one(importer, onnx_part_name(importer, "terms"), p == 1 ? rule_magnitude : rule_square, x);
    Value *total = onnx_reduce(importer, onnx_part_name(importer, "total"), terms, 1 << axis, REDUCE_SUM);
    return apply_two(importer, importer->name, rule_over_norm, x, total);
}

static int rule_over_variance_root(Importer *importer, MapBuilder *builder, const int *x) {
    int deviation = rule_root(importer, builder, x + 1);
    return map_binary(builder, OP_DIV, x[0], map_binary(builder, OP_ADD, deviation, map_float(builder, 1e-9f)));
}

static Value *import_mean_variance_normalization(Importer *importer) {
    Value *x = importer->inputs[0];
    Integers given = onnx_integers(importer, -1, "axes");
    int axes = onnx_axis_set(importer, given.count < 0 ? (Integers){(int[]){0, 2, 3}, 3} : given, x->shape.rank);
    Moments moments = find_moments(importer, x, axes);
    return apply_two(importer, importer->name, rule_over_variance_root, moments.centred, moments.variance);
}

static Value *import_lrn(Importer *importer) {
    Value *x = importer->inputs[0];
    int source = onnx_nchw_stage(importer, x), size = onnx_int(importer, "size", 0), results[MAX_CHANNELS];
    if (size < 1)
        REFUSE(importer, "'size' must be positive");
    onnx_work(importer, (int64_t)x->count * min_int(size, x->count));
    MapBuilder *builder = map_begin(importer->graph);
    int scale = map_float(builder, onnx_float(importer, "alpha", 1e-4f) / (float)size);
    int bias = map_float(builder, onnx_float(importer, "bias", 1));
    int exponent = map_float(builder, -onnx_float(importer, "beta", 0.75f));
    for (int i = 0, channels = x->shape.dimensions[1].count; i < x->count; i++) {
        int c = i % channels, sum = map_float(builder, 0);
        for (int k = max_int(c - (size - 1) / 2, 0); k <= min_int(c + size / 2, channels - 1); k++) {
            int term = map_read(builder, (Channel){source, i - c + k, 0}, ACCESS_SAME_PIXEL);
            sum = map_ternary(builder, OP_FMA, term, term, sum);
        }
        int factor = map_binary(builder, OP_POW, map_ternary(builder, OP_FMA, sum, scale, bias), exponent);
        results[i] = map_binary(builder, OP_MUL, map_read(builder, (Channel){source, i, 0}, ACCESS_SAME_PIXEL), factor);
    }
    Grid grid = graph_stage(importer->graph, source)->grid;
    return onnx_nchw_value(importer, map_finish(builder, importer->name, grid, results, x->count), x);
}

const OnnxOp onnx_reduce_ops[] = {
    {"BatchNormalization", 5, 5, import_batch_normalization, .flags = OP_LEARNS},
    {"GlobalAveragePool", 1, 1, import_global_average_pool},
    {"GlobalMaxPool", 1, 1, import_global_max_pool},
    {"GroupNormalization", 3, 3, import_group_normalization, .flags = OP_LEARNS},
    {"InstanceNormalization", 3, 3, import_instance_normalization, .flags = OP_LEARNS},
    {"LayerNormalization", 2, 3, import_layer_normalization, .flags = OP_LEARNS},
    {"LogSoftmax", 1, 1, import_log_softmax},
    {"LpNormalization", 1, 1, import_lp_normalization},
    {"LRN", 1, 1, import_lrn},
    {"MeanVarianceNormalization", 1, 1, import_mean_variance_normalization},
    {"ReduceL1", 1, 2, import_reduction},
    {"ReduceL2", 1, 2, import_reduction},
    {"ReduceLogSum", 1, 2, import_reduction},
    {"ReduceLogSumExp", 1, 2, import_reduce_log_sum_exp},
    {"ReduceMax", 1, 2, import_reduction},
    {"ReduceMean", 1, 2, import_reduction},
    {"ReduceMin", 1, 2, import_reduction},
    {"ReduceProd", 1, 2, import_reduce_prod},
    {"ReduceSum", 1, 2, import_reduction},
    {"ReduceSumSquare", 1, 2, import_reduction},
    {"RMSNormalization", 2, 2, import_rms_normalization, .flags = OP_LEARNS},
    {"Softmax", 1, 1, import_softmax},
    {0},
};
