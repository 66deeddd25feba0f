// Tensors whose image dimensions are left open: making them, rearranging them and broadcasting them.
#include "compiler/import/onnx_importer.h"

int onnx_spans(const Shape *shape) {
    int spans = 0;
    for (int i = 0; i < shape->rank; i++)
        spans |= shape->dimensions[i].spans;
    return spans;
}

// Empty dimensions count as one, so that every partial product of a shape that passes fits an int.
static void check_count(Importer *importer, const Shape *shape) {
    double count = 1;
    for (int i = 0; i < shape->rank; i++)
        count *= max_int(shape->dimensions[i].count, 1);
    if (count > MAX_ELEMENTS)
        REFUSE(importer, "a tensor of shape %s has more than %d elements", onnx_describe(importer, shape),
               MAX_ELEMENTS);
}

int onnx_count_between(const Shape *shape, int first, int end) {
    int count = 1;
    for (int i = first; i < end; i++)
        count *= shape->dimensions[i].count;
    return count;
}

void onnx_append_dimension(Importer *importer, Shape *shape, Dimension dimension) {
    if (shape->rank == MAX_RANK)
        REFUSE(importer, "a tensor has more than %d dimensions", MAX_RANK);
    if (dimension.count < 0)
        REFUSE(importer, "a dimension has length %d", dimension.count);
    if (onnx_spans(shape) & dimension.spans)
        REFUSE(importer, "two dimensions of a tensor grow with the same side of the image");
    shape->dimensions[shape->rank++] = dimension;
    check_count(importer, shape);
}

const char *onnx_describe(Importer *importer, const Shape *shape) {
    static const char *const sides[] = {"", "width", "height", "height*width"};
    Text text = {importer->context};
    text_printf(&text, "[");
    for (int i = 0; i < shape->rank; i++) {
        Dimension dimension = shape->dimensions[i];
        text_printf(&text, "%s", i ? ", " : "");
        if (!dimension.spans || dimension.count != 1)
            text_printf(&text, "%d%s", dimension.count, dimension.spans ? "*" : "");
        text_printf(&text, "%s", sides[dimension.spans]);
    }
    text_printf(&text, "]");
    return text.data;
}

int onnx_declared_length(const Importer *importer, const Shape *shape, int dimension) {
    double length = shape->dimensions[dimension].count;
    for (int axis = 0; axis < 2; axis++) {
        int base_size = importer->declared[shape->grid.base][axis];
        if (shape->dimensions[dimension].spans >> axis & 1)
            length *= base_size ? max_int(extent_at(&shape->grid.axis[axis], base_size), 0) : 0;
    }
    return onnx_saturate(length);
}

int onnx_declared_side(const Importer *importer, const Grid *grid, int axis) {
    return onnx_declared_length(importer, &(Shape){1, {{1, 1 << axis}}, *grid}, 0);
}

static Value *create(Importer *importer, const Shape *shape, int type) {
    check_count(importer, shape);
    Value *value = NEW(importer->context, Value, 1);
    *value = (Value){*shape, type, onnx_count_between(shape, 0, shape->rank), .name = importer->name, .stage = -1};
    return value;
}

Value *onnx_value(Importer *importer, const Shape *shape, int type, Element **elements) {
    Value *value = create(importer, shape, type);
    onnx_work(importer, value->count);
    value->elements = *elements = onnx_allocate(importer, value->count, sizeof(Element), &value->storage);
    return value;
}

Value *onnx_view(Importer *importer, const Value *value, const Shape *shape) {
    Value *view = create(importer, shape, value->type);
    view->elements = value->elements;
    view->storage = value->storage;
    view->name = value->name;
    return view;
}

Value *onnx_scalar(Importer *importer, float number) {
    Element *element;
    Value *value = onnx_value(importer, &(Shape){0}, ONNX_TYPE(FLOAT), &element);
    *element = onnx_number(number);
    return value;
}

Value *onnx_tensor_value(Importer *importer, const Onnx__TensorProto *tensor) {
    Shape shape = {0};
    for (size_t i = 0; i < tensor->n_dims; i++)
        onnx_append_dimension(importer, &shape, (Dimension){onnx_saturate((double)tensor->dims[i])});
    int count = onnx_count_between(&shape, 0, shape.rank);
    StoredNumbers stored = onnx_file_numbers(importer->file, tensor, count, importer->graph->where);
    Element *elements;
    Value *value = onnx_value(importer, &shape, tensor->data_type, &elements);
    for (int i = 0; i < count; i++)
        elements[i] = onnx_number(onnx_stored_number(stored, (size_t)i));
    return value;
}

Value *onnx_stage_value(Importer *importer, int stage, Shape shape, int type) {
    shape.grid = graph_stage(importer->graph, stage)->grid;
    Element *elements;
    Value *value = onnx_value(importer, &shape, type, &elements);
    for (int i = 0; i < value->count; i++)
        elements[i] = (Element){stage, .channel = i};
    return value;
}

bool onnx_is_constant(const Value *value) {
    for (int i = 0; i < value->count; i++)
        if (value->elements[i].stage != ELEMENT_NUMBER)
            return false;
    return true;
}

bool onnx_reads_stages(const Value *value) {
    for (int i = 0; i < value->count; i++)
        if (value->elements[i].stage >= 0)
            return true;
    return false;
}

float *onnx_numbers(Importer *importer, const Value *value, const char *role) {
    if (!onnx_is_constant(value) || onnx_spans(&value->shape))
        REFUSE(importer, "%s must be constant, not computed from the inputs", role);
    float *numbers = onnx_allocate_weights(importer, value->count);
    for (int i = 0; i < value->count; i++)
        numbers[i] = value->elements[i].number;
    return numbers;
}

int *onnx_strided_indices(Importer *importer, const Shape *shape, const int *strides) {
    int count = onnx_count_between(shape, 0, shape->rank), done = 1;
    int *indices = TEMPORARY(importer, int, count);
    for (int i = shape->rank - 1; i >= 0 && count; i--) {
        for (int k = done; k < done * shape->dimensions[i].count; k++)
            indices[k] = indices[k - done] + strides[i];
        done *= shape->dimensions[i].count;
    }
    return indices;
}

static Value *rearrange(Importer *importer, const Value *value, const Shape *shape, const int *strides) {
    Element *elements;
    Value *result = onnx_value(importer, shape, value->type, &elements);
    const int *indices = onnx_strided_indices(importer, shape, strides);
    for (int i = 0; i < result->count; i++)
        elements[i] = value->elements[indices[i]];
    return result;
}

Value *onnx_transpose(Importer *importer, const Value *value, const int *order) {
    Shape shape = value->shape;
    int strides[MAX_RANK] = {0};
    for (int i = 0; i < shape.rank; i++) {
        shape.dimensions[i] = value->shape.dimensions[order[i]];
        strides[i] = onnx_count_between(&value->shape, order[i] + 1, shape.rank);
    }
    return rearrange(importer, value, &shape, strides);
}

static bool grows_alike(const Grid *a, const Grid *b) {
    for (int axis = 0; axis < 2; axis++) {
        Ratio first = extent_ratio(&a->axis[axis]), second = extent_ratio(&b->axis[axis]);
        if (first.numerator != second.numerator || first.denominator != second.denominator)
            return false;
    }
    return a->base == b->base;
}

// The model inputs of unknown size from which the node in hand got this grid: through an image, or else a shape.
static uint64_t inputs_behind(Importer *importer, const Grid *grid) {
    uint64_t through_images = 0, all = 0;
    for (int i = 0; i < importer->input_count; i++) {
        const Value *input = importer->inputs[i];
        uint64_t inputs = input ? onnx_slot(importer, importer->node->input[i])->inputs : 0;
        all |= inputs;
        if (input && onnx_spans(&input->shape) && grows_alike(&input->shape.grid, grid))
            through_images |= inputs;
    }
    return (through_images ? through_images : all) & importer->guessed_sizes;
}

// A grid that comes from an input of unknown size must equal another, which tells how large that input is. `spans` has
// the axes that both grids have.
static void correct_input_size(Importer *importer, const Grid *guessed, const Grid *known, int spans) {
    Correction *correction = &importer->correction;
    for (int axis = 0; axis < 2; axis++) {
        int compared = spans == SPANS_IMAGE ? axis : onnx_spanned_axis(spans);
        Ratio from = extent_ratio(&guessed->axis[compared]), to = extent_ratio(&known->axis[compared]);
        correction->ratio[axis] = ratio_divide(to, from);
    }
    correction->base = known->base;
    correction->inputs = inputs_behind(importer, guessed);
    if (known->base == BASE_DISPLAY)
        correction->inputs &= ~inputs_behind(importer, known) & ~importer->scaled_sizes;
}

void onnx_join_grids(Importer *importer, Shape *shape, const Shape *other) {
    int spans = onnx_spans(shape), other_spans = onnx_spans(other);
    if (!spans || !other_spans) {
        shape->grid = spans ? shape->grid : other->grid;
        return;
    }
    Grid a = shape->grid, b = other->grid;
    for (int axis = 0; axis < 2; axis++) {
        if (!(spans >> axis & 1))
            a.axis[axis] = b.axis[axis];
        else if (!(other_spans >> axis & 1))
            b.axis[axis] = a.axis[axis];
    }
    if (!grows_alike(&a, &b) && (a.base == BASE_DISPLAY || b.base == BASE_DISPLAY))
        correct_input_size(importer, b.base == BASE_DISPLAY ? &b : &a, b.base == BASE_DISPLAY ? &a : &b,
                           spans & other_spans);
    shape->grid = graph_join_grids(importer->graph, a, b);
}

// Dimensions are matched from the last.
static Dimension aligned_dimension(const Shape *shape, int rank, int dimension) {
    int index = dimension - (rank - shape->rank);
    return index < 0 ? (Dimension){1} : shape->dimensions[index];
}

static _Noreturn void refuse_shapes(Importer *importer, const Shape *a, const Shape *b) {
    REFUSE(importer, "shapes %s and %s do not match", onnx_describe(importer, a), onnx_describe(importer, b));
}

Shape onnx_broadcast_shapes(Importer *importer, const Shape *a, const Shape *b) {
    Shape joined = *a;
    onnx_join_grids(importer, &joined, b);
    Shape shape = {.grid = joined.grid};
    for (int i = 0, rank = max_int(a->rank, b->rank); i < rank; i++) {
        Dimension left = aligned_dimension(a, rank, i), right = aligned_dimension(b, rank, i);
        bool take_right = !left.spans && (right.spans || left.count == 1);
        Dimension taken = take_right ? right : left, other = take_right ? left : right;
        onnx_append_dimension(importer, &shape, taken);
        if (other.spans ? other.spans != taken.spans || other.count != taken.count
                        : other.count != 1 && other.count != onnx_declared_length(importer, &shape, i))
            refuse_shapes(importer, a, b);
    }
    return shape;
}

static bool varies_along(const Value *value, int dimension) {
    int stride = onnx_count_between(&value->shape, dimension + 1, value->shape.rank);
    int length = value->shape.dimensions[dimension].count;
    for (int i = stride; i < value->count; i++) {
        Element element = value->elements[i], previous = value->elements[i - stride];
        if (i / stride % length && (element.stage != previous.stage || element.channel != previous.channel))
            return true;
    }
    return false;
}

Value *onnx_expand(Importer *importer, const Value *value, const Shape *shape) {
    int strides[MAX_RANK] = {0}, skipped = shape->rank - value->shape.rank;
    bool same_elements = value->count == onnx_count_between(shape, 0, shape->rank), varies = false;
    if (skipped < 0)
        refuse_shapes(importer, &value->shape, shape);
    for (int i = 0; i < value->shape.rank; i++) {
        Dimension from = value->shape.dimensions[i], to = shape->dimensions[skipped + i];
        if (from.count == to.count && from.spans == to.spans) {
            strides[skipped + i] = onnx_count_between(&value->shape, i + 1, value->shape.rank);
        } else if (from.spans || from.count != 1) {
            // A fixed-size export writes out the image's sides as numbers.
            if (from.spans || !from.count || from.count != onnx_declared_length(importer, shape, skipped + i))
                refuse_shapes(importer, &value->shape, shape);
            varies |= varies_along(value, i);
            same_elements = false;
        }
    }
    if (varies)
        return onnx_ramps(importer, value, shape, strides);
    return same_elements ? onnx_view(importer, value, shape) : rearrange(importer, value, shape, strides);
}
