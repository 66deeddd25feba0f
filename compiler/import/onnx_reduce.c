// Reductions and Softmax. They run over any channel dimensions, over the whole image, or over both.
#include "compiler/import/onnx_rules.h"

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
    const int *firsts = onnx_strided_indices(importer, &kept, strides);
    const int *offsets = onnx_strided_indices(importer, &folded, strides);
    bool reads = onnx_reads_stages(value), constant = onnx_is_constant(value);
    Grid grid = reads ? onnx_stage_grid(importer, &kept) : kept.grid;
    MapBuilder *builder = reads ? map_begin(importer->graph) : importer->formulas;
    Element *elements;
    Value *result = onnx_value(importer, &kept, value->type, &elements);
    int *results = TEMPORARY(importer, int, result->count);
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

static Value *import_global_average_pool(Importer *importer) {
    return onnx_reduce(importer, importer->name, importer->inputs[0], onnx_axes_from(importer, 2), REDUCE_MEAN);
}

static Value *import_global_max_pool(Importer *importer) {
    return onnx_reduce(importer, importer->name, importer->inputs[0], onnx_axes_from(importer, 2), REDUCE_MAX);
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
static Value *reduce_between(Importer *importer, Rule before, ReduceKind kind, Rule after) {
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

static Value *import_reduce_l1(Importer *importer) {
    return reduce_between(importer, rule_abs, REDUCE_SUM, NULL);
}

static Value *import_reduce_l2(Importer *importer) {
    return reduce_between(importer, rule_square, REDUCE_SUM, rule_sqrt);
}

static Value *import_reduce_log_sum(Importer *importer) {
    return reduce_between(importer, NULL, REDUCE_SUM, rule_log);
}

static Value *import_reduce_max(Importer *importer) {
    return reduce_between(importer, NULL, REDUCE_MAX, NULL);
}

static Value *import_reduce_mean(Importer *importer) {
    return reduce_between(importer, NULL, REDUCE_MEAN, NULL);
}

static Value *import_reduce_min(Importer *importer) {
    return reduce_between(importer, rule_neg, REDUCE_MAX, rule_neg);
}

static Value *import_reduce_sum(Importer *importer) {
    return reduce_between(importer, NULL, REDUCE_SUM, NULL);
}

static Value *import_reduce_sum_square(Importer *importer) {
    return reduce_between(importer, rule_square, REDUCE_SUM, NULL);
}

static Value *import_reduce_prod(Importer *importer) {
    int axes = reduced_axes(importer);
    if (spans_among(&importer->inputs[0]->shape, axes))
        REFUSE(importer, "a product over the image is not supported");
    return finish_reduction(importer,
                            reduce_elements(importer, importer->name, importer->inputs[0], axes, OP_MUL, false), axes);
}

RULE(rule_quotient, BINARY(DIV, x[0], x[1]))
RULE(rule_exp_of_difference, UNARY(EXP, BINARY(SUB, x[0], x[1])))
RULE(rule_log_plus, BINARY(ADD, UNARY(LOG, x[0]), x[1]))

static int rule_log_softmax(Importer *importer, MapBuilder *builder, const int *x) {
    int shifted = rule_sub(importer, builder, x);
    return BINARY(SUB, shifted, UNARY(LOG, x[2]));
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
        return onnx_axes_from(importer, onnx_int(importer, "axis", 1));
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

const OnnxOp onnx_reduce_ops[] = {
    {"GlobalAveragePool", 1, 1, import_global_average_pool},
    {"GlobalMaxPool", 1, 1, import_global_max_pool},
    {"LogSoftmax", 1, 1, import_log_softmax},
    {"ReduceL1", 1, 2, import_reduce_l1},
    {"ReduceL2", 1, 2, import_reduce_l2},
    {"ReduceLogSum", 1, 2, import_reduce_log_sum},
    {"ReduceLogSumExp", 1, 2, import_reduce_log_sum_exp},
    {"ReduceMax", 1, 2, import_reduce_max},
    {"ReduceMean", 1, 2, import_reduce_mean},
    {"ReduceMin", 1, 2, import_reduce_min},
    {"ReduceProd", 1, 2, import_reduce_prod},
    {"ReduceSum", 1, 2, import_reduce_sum},
    {"ReduceSumSquare", 1, 2, import_reduce_sum_square},
    {"Softmax", 1, 1, import_softmax},
    {0},
};
