// What a fixed-size export has worked out from its size. The file does not say how, so nothing tells what such numbers
// would be at another size: a model that has them is held to the size that it was exported at.
#include "compiler/import/onnx_importer.h"

enum {
    LEAST_TELLING_SIZE = 7, // smaller factors are common in any model
    MOST_FACTORS = 4,       // in one tensor, such as [2 / width, 2 / height]
    LEAST_TELLING_CUT = 4,  // fewer pixels are a border
};

// Holds the model to its declared size. `cause` says what the node in hand does.
static void fix_size(Importer *importer, const char *cause) {
    Graph *graph = importer->graph;
    for (Base base = BASE_RENDER; base <= BASE_DISPLAY; base++)
        graph_fix_size(
            graph, base, importer->declared[base],
            arena_printf(graph->context, "%s %s; export it with a dynamic height and width", graph->where.part, cause));
}

// Whether a factor of this magnitude is `size`, within the rounding of its type. 255 is taken to be white, whatever
// the size.
static bool is_size(double magnitude, double size, double tolerance) {
    return size >= LEAST_TELLING_SIZE && size != 255 && size != 127.5 && fabs(magnitude - size) <= tolerance * size;
}

// Pixels are converted to and from UV or -1 to 1 by a side, or one less, or half of either.
static bool is_side(const Importer *importer, const Grid *grid, double magnitude, double tolerance) {
    bool found = false;
    for (int i = 0; i < 8; i++)
        found |= is_size(magnitude, (onnx_declared_side(importer, grid, i & 1) - (i >> 1 & 1)) / (i & 4 ? 2.0 : 1.0),
                         tolerance);
    return found;
}

// A sum over the image is divided by its pixels, times some channels; by one less for a variance.
static bool is_area(const Importer *importer, double magnitude, double tolerance) {
    const Graph *graph = importer->graph;
    bool found = false;
    onnx_work(importer, graph->stages.count / 8);
    for (int i = 0; i < graph->stages.count && !found; i++) {
        if (graph_stage(graph, i)->kind != STAGE_REDUCE)
            continue;
        const Stage *source = graph_stage(graph, graph_stage(graph, i)->reduce.source);
        double area =
            (double)onnx_declared_side(importer, &source->grid, 0) * onnx_declared_side(importer, &source->grid, 1);
        double channels = area ? rint(magnitude / area) : 0;
        for (int less = 0; less < 2 && channels >= 1 && channels <= MAX_CHANNELS; less++)
            found |= is_size(magnitude, channels * area - less, tolerance);
    }
    return found;
}

static void check_factors(Importer *importer, const Value *factors, const Value *other) {
    if (factors->count > MOST_FACTORS || !onnx_is_constant(factors) || onnx_is_constant(other))
        return;
    double tolerance = factors->type == ONNX_TYPE(FLOAT16) ? 0x1p-11 : 1e-6;
    for (int i = 0; i < factors->count; i++) {
        double factor = factors->elements[i].number, magnitude = fmax(fabs(factor), 1 / fabs(factor));
        if (is_side(importer, &(Grid){BASE_RENDER}, magnitude, tolerance) ||
            is_side(importer, &(Grid){BASE_DISPLAY}, magnitude, tolerance) ||
            (onnx_spans(&other->shape) ? is_side(importer, &other->shape.grid, magnitude, tolerance)
                                       : is_area(importer, magnitude, tolerance)))
            fix_size(importer,
                     arena_printf(importer->context, "has the number %g, which seems to come from that size", factor));
    }
}

void onnx_check_factors(Importer *importer) {
    for (int i = 0; i < 2; i++)
        check_factors(importer, importer->inputs[i], importer->inputs[1 - i]);
}

void onnx_check_cut(Importer *importer, int pixels, int side) {
    if (side && pixels >= LEAST_TELLING_CUT && pixels >= side / 4)
        fix_size(importer, arena_printf(importer->context,
                                        "cuts off %d of %d pixels, which may be a share of the image", pixels, side));
}

// Weights can hold a scale too, so only a grid that the host made is known to be right at other sizes.
void onnx_check_sample_grid(Importer *importer, const Value *grid) {
    for (int i = 0; i < grid->count; i++)
        if (grid->elements[i].stage < 0 || grid->elements[i].stage >= importer->first_node_stage)
            fix_size(importer, "samples at positions that were computed for that size");
}

// The plane through the numbers that start at `first`: returns false unless they all lie in it. By image axis.
static bool fit_plane(const Element *first, const int lengths[2], const int strides[2], double slopes[2]) {
    double reach = fabsf(first->number);
    for (int axis = 0; axis < 2; axis++) {
        double rise = (double)first[(ptrdiff_t)(lengths[axis] - 1) * strides[axis]].number - first->number;
        slopes[axis] = rise / max_int(lengths[axis] - 1, 1);
        reach += fabs(rise);
    }
    for (int y = 0; y < lengths[1]; y++)
        for (int x = 0; x < lengths[0]; x++)
            if (!(fabs(first[x * strides[0] + y * strides[1]].number -
                       (first->number + x * slopes[0] + y * slopes[1])) <= 2e-7 * reach))
                return false;
    return true;
}

static Element plane_element(Importer *importer, float origin, const double slopes[2]) {
    MapBuilder *formulas = importer->formulas;
    int sum = map_float(formulas, origin);
    for (int axis = 0; axis < 2; axis++) {
        int position = map_unary(formulas, OP_TO_FLOAT, map_coordinate(formulas, axis));
        if (slopes[axis] != 0)
            sum = map_ternary(formulas, OP_FMA, position, map_float(formulas, (float)slopes[axis]), sum);
    }
    return onnx_formula_element(importer, sum);
}

Value *onnx_ramps(Importer *importer, const Value *value, const Shape *shape, const int *strides) {
    int lengths[2] = {1, 1}, steps[2] = {0, 0}, skipped = shape->rank - value->shape.rank;
    bool fits = onnx_is_constant(value) && onnx_count_between(shape, 0, shape->rank) <= MAX_CHANNELS;
    for (int i = 0; i < value->shape.rank; i++) {
        Dimension from = value->shape.dimensions[i], to = shape->dimensions[skipped + i];
        if (from.spans || from.count == 1 || !to.spans)
            continue;
        fits &= to.count == 1 && to.spans != SPANS_IMAGE;
        lengths[onnx_spanned_axis(to.spans)] = from.count;
        steps[onnx_spanned_axis(to.spans)] = onnx_count_between(&value->shape, i + 1, value->shape.rank);
    }
    Element *elements;
    Value *result = onnx_value(importer, shape, value->type, &elements);
    const int *indices = onnx_strided_indices(importer, shape, strides);
    for (int i = 0; i < result->count; i++) {
        const Element *first = &value->elements[indices[i]];
        double slopes[2];
        if (!fits || !fit_plane(first, lengths, steps, slopes))
            REFUSE(importer,
                   "'%s', of shape %s, holds a value for each pixel and is not a ramp; export the model with a "
                   "dynamic height and width, or make that tensor an input",
                   value->name, onnx_describe(importer, &value->shape));
        elements[i] = plane_element(importer, first->number, slopes);
    }
    fix_size(importer, "has pixel coordinates for that size");
    return result;
}
