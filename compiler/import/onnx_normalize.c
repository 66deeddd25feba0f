// The normalisations: each divides by a statistic that is stored, or that a reduction finds.
#include "compiler/import/onnx_rules.h"

RULE(rule_scale_and_shift, TERNARY(FMA, x[0], x[1], x[2]))
RULE(rule_over_deviation, BINARY(DIV, x[0], UNARY(SQRT, BINARY(ADD, x[1], ATTRIBUTE("epsilon", 1e-5f)))))
RULE(rule_less_product, BINARY(SUB, x[0], BINARY(MUL, x[1], x[2])))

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
    Value *centred = apply_two(importer, onnx_part_name(importer, "centred"), rule_sub, value, mean);
    return (Moments){mean, centred, mean_square(importer, centred, axes)};
}

static Value *standardise(Importer *importer, Moments moments) {
    onnx_ignore(importer, "stash_type"); // a precision, which is the compiler's choice
    return apply_two(importer, onnx_part_name(importer, "normal"), rule_over_deviation, moments.centred,
                     moments.variance);
}

static Value *import_instance_normalization(Importer *importer) {
    Value *normal = standardise(importer, find_moments(importer, importer->inputs[0], onnx_axes_from(importer, 2)));
    Value *bias = per_channel(importer, 2);
    return scale_and_shift(importer, normal, per_channel(importer, 1), bias);
}

static Value *import_layer_normalization(Importer *importer) {
    Moments moments =
        find_moments(importer, importer->inputs[0], onnx_axes_from(importer, onnx_int(importer, "axis", -1)));
    if (importer->output_count > 1)
        importer->outputs[1] = moments.mean;
    if (importer->output_count > 2)
        importer->outputs[2] = apply_two(importer, onnx_part_name(importer, "inverse"), rule_over_deviation,
                                         onnx_scalar(importer, 1), moments.variance);
    return scale_and_shift(importer, standardise(importer, moments), importer->inputs[1], onnx_input(importer, 2));
}

static Value *import_rms_normalization(Importer *importer) {
    Value *x = importer->inputs[0];
    Moments moments = {NULL, x, mean_square(importer, x, onnx_axes_from(importer, onnx_int(importer, "axis", -1)))};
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
    int norm = onnx_int(importer, "p", 2) == 2 ? UNARY(SQRT, x[1]) : x[1];
    return BINARY(DIV, x[0], BINARY(MAX, norm, NUMBER(1e-30f)));
}

static Value *import_lp_normalization(Importer *importer) {
    Value *x = importer->inputs[0];
    int p = onnx_int(importer, "p", 2), axis = onnx_axis(importer, onnx_int(importer, "axis", -1), x->shape.rank);
    if (p != 1 && p != 2)
        REFUSE(importer, "'p' must be 1 or 2");
    Value *terms = apply_one(importer, onnx_part_name(importer, "terms"), p == 1 ? rule_abs : rule_square, x);
    Value *total = onnx_reduce(importer, onnx_part_name(importer, "total"), terms, 1 << axis, REDUCE_SUM);
    return apply_two(importer, importer->name, rule_over_norm, x, total);
}

static int rule_over_variance_root(Importer *importer, MapBuilder *builder, const int *x) {
    int deviation = rule_sqrt(importer, builder, x + 1);
    return BINARY(DIV, x[0], BINARY(ADD, deviation, NUMBER(1e-9f)));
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
    int scale = NUMBER(onnx_float(importer, "alpha", 1e-4f) / (float)size);
    int bias = ATTRIBUTE("bias", 1);
    int exponent = NUMBER(-onnx_float(importer, "beta", 0.75f));
    for (int i = 0, channels = x->shape.dimensions[1].count; i < x->count; i++) {
        int c = i % channels, sum = NUMBER(0);
        for (int k = max_int(c - (size - 1) / 2, 0); k <= min_int(c + size / 2, channels - 1); k++) {
            int term = map_read(builder, (Channel){source, i - c + k, 0}, ACCESS_SAME_PIXEL);
            sum = TERNARY(FMA, term, term, sum);
        }
        int factor = BINARY(POW, TERNARY(FMA, sum, scale, bias), exponent);
        results[i] = BINARY(MUL, map_read(builder, (Channel){source, i, 0}, ACCESS_SAME_PIXEL), factor);
    }
    Grid grid = graph_stage(importer->graph, source)->grid;
    return onnx_nchw_value(importer, map_finish(builder, importer->name, grid, results, x->count), x);
}

const OnnxOp onnx_normalize_ops[] = {
    {"BatchNormalization", 5, 5, import_batch_normalization, .flags = OP_LEARNS},
    {"GroupNormalization", 3, 3, import_group_normalization, .flags = OP_LEARNS},
    {"InstanceNormalization", 3, 3, import_instance_normalization, .flags = OP_LEARNS},
    {"LayerNormalization", 2, 3, import_layer_normalization, .flags = OP_LEARNS},
    {"LpNormalization", 1, 1, import_lp_normalization},
    {"LRN", 1, 1, import_lrn},
    {"MeanVarianceNormalization", 1, 1, import_mean_variance_normalization},
    {"RMSNormalization", 2, 2, import_rms_normalization, .flags = OP_LEARNS},
    {0},
};
