// Ops that make constants, ask for shapes, or add, drop and reorder dimensions.
#include "compiler/import/onnx_importer.h"

static Value *import_identity(Importer *importer) {
    return importer->inputs[0];
}

static Value *import_dropout(Importer *importer) {
    const Value *training = onnx_input(importer, 2);
    if ((training && training->count && onnx_integer(importer, training, 0)) ||
        !onnx_int(importer, "is_test", importer->file->opset >= 7))
        REFUSE(importer, "it is in training mode; export the model in evaluation mode");
    onnx_ignore(importer, "ratio");
    onnx_ignore(importer, "seed");
    return importer->inputs[0];
}

static Value *import_constant(Importer *importer) {
    static const char *const names[] = {"value", "value_float", "value_floats", "value_int", "value_ints"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Value *value = onnx_argument(importer, -1, names[i]);
        if (value)
            return value;
    }
    REFUSE(importer, "only dense tensors of numbers are supported");
}

static Value *import_shape(Importer *importer) {
    const Shape *shape = &importer->inputs[0]->shape;
    int ends[2] = {onnx_int(importer, "start", 0), onnx_int(importer, "end", shape->rank)};
    for (int i = 0; i < 2; i++)
        ends[i] = min_int(max_int(ends[i] < 0 ? ends[i] + shape->rank : ends[i], 0), shape->rank);
    Element *lengths;
    Value *result = onnx_value(importer, &(Shape){1, {{max_int(ends[1] - ends[0], 0)}}}, ONNX_TYPE(INT64), &lengths);
    for (int i = 0; i < result->count; i++)
        lengths[i] = onnx_formula_element(importer, onnx_length_formula(importer, shape, ends[0] + i));
    return result;
}

// Appends a dimension whose length is a formula of one image side.
static void append_side(Importer *importer, Shape *shape, int formula) {
    Shape side = {1};
    side.dimensions[0] = (Dimension){1, 1 << onnx_fit_extent(importer, formula, &side.grid)};
    onnx_join_grids(importer, shape, &side);
    onnx_append_dimension(importer, shape, side.dimensions[0]);
}

int onnx_length_for_one_image(Importer *importer, const Value *lengths, int index) {
    int length = onnx_integer(importer, lengths, index);
    return index == 0 && lengths->count >= 3 && length > 1 && length == importer->declared_batch ? 1 : length;
}

Shape onnx_shape_from(Importer *importer, const Value *lengths) {
    Shape shape = {0};
    for (int i = 0; i < lengths->count; i++) {
        if (lengths->elements[i].stage == ELEMENT_NUMBER)
            onnx_append_dimension(importer, &shape, (Dimension){onnx_length_for_one_image(importer, lengths, i)});
        else
            append_side(importer, &shape, onnx_element_formula(importer, lengths->elements[i]));
    }
    return shape;
}

static Value *import_constant_of_shape(Importer *importer) {
    const Value *fill = onnx_argument(importer, -1, "value");
    if (fill && fill->count != 1)
        REFUSE(importer, "'value' must hold one number");
    Shape shape = onnx_shape_from(importer, importer->inputs[0]);
    return onnx_expand(importer, fill ? onnx_view(importer, fill, &(Shape){0}) : onnx_scalar(importer, 0), &shape);
}

static Value *import_expand(Importer *importer) {
    Shape wanted = onnx_shape_from(importer, importer->inputs[1]);
    Shape shape = onnx_broadcast_shapes(importer, &importer->inputs[0]->shape, &wanted);
    return onnx_expand(importer, importer->inputs[0], &shape);
}

// A range as long as an image side is the pixel's coordinate.
static Value *import_range(Importer *importer) {
    MapBuilder *formulas = importer->formulas;
    int x[3];
    for (int i = 0; i < 3; i++) {
        if (importer->inputs[i]->count != 1)
            REFUSE(importer, "the start, limit and step must be scalars");
        x[i] = onnx_element_formula(importer, importer->inputs[i]->elements[0]);
    }
    int steps_back = map_binary(formulas, OP_DIV, map_binary(formulas, OP_SUB, x[0], x[1]), x[2]);
    Element length =
        onnx_formula_element(importer, map_unary(formulas, OP_NEG, map_unary(formulas, OP_FLOOR, steps_back)));
    Shape shape = {0};
    if (length.stage == ELEMENT_NUMBER)
        onnx_append_dimension(importer, &shape, (Dimension){onnx_saturate(fmaxf(length.number, 0))});
    else
        append_side(importer, &shape, length.formula);
    Element *elements;
    Value *result = onnx_value(importer, &shape, importer->inputs[0]->type, &elements);
    for (int i = 0, spans = onnx_spans(&shape); i < result->count; i++) {
        int index = spans ? map_unary(formulas, OP_TO_FLOAT, map_coordinate(formulas, onnx_spanned_axis(spans)))
                          : map_float(formulas, (float)i);
        int offset = map_binary(formulas, OP_MUL, index, x[2]);
        elements[i] = onnx_formula_element(importer, map_binary(formulas, OP_ADD, offset, x[0]));
    }
    return result;
}

static Value *import_transpose(Importer *importer) {
    int rank = importer->inputs[0]->shape.rank, order[MAX_RANK];
    Integers given = onnx_integers(importer, -1, "perm");
    if (given.count >= 0 && onnx_axis_set(importer, given, rank) != (1 << rank) - 1)
        REFUSE(importer, "'perm' does not list the input's %d dimensions", rank);
    for (int i = 0; i < rank; i++)
        order[i] = given.count < 0 ? rank - 1 - i : onnx_axis(importer, given.items[i], rank);
    return onnx_transpose(importer, importer->inputs[0], order);
}

static Value *import_squeeze(Importer *importer) {
    const Shape *from = &importer->inputs[0]->shape;
    Integers axes = onnx_integers(importer, 1, "axes");
    int set = onnx_axis_set(importer, axes, from->rank);
    Shape shape = {.grid = from->grid};
    for (int i = 0; i < from->rank; i++) {
        bool single = from->dimensions[i].count == 1 && !from->dimensions[i].spans;
        if ((set >> i & 1) && !single)
            REFUSE(importer, "dimension %d of %s does not have length one", i, onnx_describe(importer, from));
        if (axes.count > 0 ? !(set >> i & 1) : !single)
            onnx_append_dimension(importer, &shape, from->dimensions[i]);
    }
    return onnx_view(importer, importer->inputs[0], &shape);
}

static Value *import_unsqueeze(Importer *importer) {
    const Shape *from = &importer->inputs[0]->shape;
    Integers axes = onnx_integers(importer, 1, "axes");
    if (axes.count < 0 || axes.count > MAX_RANK)
        REFUSE(importer, "it needs at most %d axes", MAX_RANK);
    int rank = from->rank + axes.count, set = onnx_axis_set(importer, axes, rank);
    Shape shape = {.grid = from->grid};
    for (int i = 0, next = 0; i < rank; i++)
        onnx_append_dimension(importer, &shape, set >> i & 1 ? (Dimension){1} : from->dimensions[next++]);
    return onnx_view(importer, importer->inputs[0], &shape);
}

const OnnxOp onnx_shape_ops[] = {
    {"Constant", 0, 0, import_constant},
    {"ConstantOfShape", 1, 1, import_constant_of_shape},
    {"Dropout", 1, 3, import_dropout},
    {"Expand", 2, 2, import_expand},
    {"Identity", 1, 1, import_identity},
    {"Range", 3, 3, import_range},
    {"Shape", 1, 1, import_shape},
    {"Squeeze", 1, 2, import_squeeze},
    {"Transpose", 1, 1, import_transpose},
    {"Unsqueeze", 1, 2, import_unsqueeze},
    {0},
};
