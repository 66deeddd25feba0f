// Reads the inputs and attributes of the node in hand, and records which attributes were read.
#include "compiler/import/onnx_importer.h"

Value *onnx_input(const Importer *importer, int index) {
    return index >= 0 && index < importer->input_count ? importer->inputs[index] : NULL;
}

static const Onnx__AttributeProto *find_attribute(Importer *importer, const char *name) {
    for (size_t i = 0; name && i < importer->node->n_attribute; i++) {
        if (strcmp(onnx_text(importer->node->attribute[i]->name), name) == 0) {
            importer->attribute_read[i] = true;
            return importer->node->attribute[i];
        }
    }
    return NULL;
}

void onnx_ignore(Importer *importer, const char *name) {
    find_attribute(importer, name);
}

const Onnx__AttributeProto *onnx_attribute(Importer *importer, const char *name, int type) {
    const Onnx__AttributeProto *attribute = find_attribute(importer, name);
    if (attribute && (int)attribute->type != type)
        REFUSE(importer, "attribute '%s' has the wrong type", name);
    return attribute;
}

int onnx_int(Importer *importer, const char *name, int absent) {
    const Onnx__AttributeProto *attribute = onnx_attribute(importer, name, ONNX_ATTRIBUTE(INT));
    return attribute ? onnx_saturate((float)attribute->i) : absent;
}

float onnx_float(Importer *importer, const char *name, float absent) {
    const Onnx__AttributeProto *attribute = onnx_attribute(importer, name, ONNX_ATTRIBUTE(FLOAT));
    return attribute ? attribute->f : absent;
}

int onnx_choice(Importer *importer, const char *name, const char *choices) {
    const Onnx__AttributeProto *attribute = onnx_attribute(importer, name, ONNX_ATTRIBUTE(STRING));
    if (!attribute || !attribute->s.len)
        return 0;
    int index = text_find_word(choices, (const char *)attribute->s.data, attribute->s.len);
    if (index >= 0)
        return index;
    REFUSE(importer, "%s '%.*s' is not supported (only: %s)", name, attribute->s.len < 64 ? (int)attribute->s.len : 64,
           (const char *)attribute->s.data, choices);
}

Value *onnx_argument(Importer *importer, int index, const char *name) {
    if (onnx_input(importer, index))
        return onnx_input(importer, index);
    const Onnx__AttributeProto *attribute = find_attribute(importer, name);
    if (!attribute)
        return NULL;
    Onnx__TensorProto tensor = ONNX__TENSOR_PROTO__INIT;
    bool floats = attribute->type == ONNX_ATTRIBUTE(FLOAT) || attribute->type == ONNX_ATTRIBUTE(FLOATS);
    int64_t length = (int64_t)(floats ? attribute->n_floats : attribute->n_ints), integer = attribute->i;
    float number = attribute->f;
    if (attribute->type == ONNX_ATTRIBUTE(TENSOR) && attribute->t)
        return onnx_tensor_value(importer, attribute->t);
    if (attribute->type == ONNX_ATTRIBUTE(FLOATS) || attribute->type == ONNX_ATTRIBUTE(INTS))
        tensor.n_dims = 1;
    else if (attribute->type == ONNX_ATTRIBUTE(FLOAT) || attribute->type == ONNX_ATTRIBUTE(INT))
        length = 1;
    else
        REFUSE(importer, "attribute '%s' has the wrong type", name);
    tensor.dims = &length;
    tensor.data_type = floats ? ONNX_TYPE(FLOAT) : ONNX_TYPE(INT64);
    tensor.float_data = tensor.n_dims ? attribute->floats : &number;
    tensor.int64_data = tensor.n_dims ? attribute->ints : &integer;
    *(floats ? &tensor.n_float_data : &tensor.n_int64_data) = (size_t)length;
    return onnx_tensor_value(importer, &tensor);
}

int onnx_integer(Importer *importer, const Value *value, int index) {
    if (value->elements[index].stage != ELEMENT_NUMBER)
        REFUSE(importer, "'%s' must be a constant, but depends on the inputs or their size", value->name);
    return onnx_saturate(value->elements[index].number);
}

Integers onnx_integers(Importer *importer, int index, const char *name) {
    const Value *value = onnx_argument(importer, index, name);
    if (!value)
        return (Integers){NULL, -1};
    int *items = TEMPORARY(importer, int, value->count);
    for (int i = 0; i < value->count; i++)
        items[i] = onnx_integer(importer, value, i);
    return (Integers){items, value->count};
}

int onnx_axis(Importer *importer, int axis, int rank) {
    if (axis < -rank || axis >= rank)
        REFUSE(importer, "a tensor of %d dimensions has no axis %d", rank, axis);
    return axis < 0 ? axis + rank : axis;
}

int onnx_axis_set(Importer *importer, Integers axes, int rank) {
    int set = 0;
    for (int i = 0; i < axes.count; i++) {
        int bit = 1 << onnx_axis(importer, axes.items[i], rank);
        if (set & bit)
            REFUSE(importer, "axis %d is given twice", axes.items[i]);
        set |= bit;
    }
    return set;
}

int onnx_axes_from(Importer *importer, int first) {
    int rank = importer->inputs[0]->shape.rank;
    return (1 << rank) - (1 << onnx_axis(importer, first, rank));
}

const char *onnx_part_name(Importer *importer, const char *part) {
    return arena_printf(importer->context, "%s.%s", importer->name, part);
}
