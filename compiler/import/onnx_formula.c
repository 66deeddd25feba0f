// Formulas: an exporter's arithmetic on sizes, coordinates and parameters. What a formula does as the image size
// changes is found by evaluating it at every size up to PROBED_SIZES, in fp32 as an ONNX runtime would.
#include "compiler/import/onnx_importer.h"

enum { MAX_FORMULA_NODES = 512 };

int onnx_size_formula(Importer *importer, const Grid *grid, int axis) {
    if (grid->base == BASE_UNIT)
        return map_int(importer->formulas, extent_at(&grid->axis[axis], 1));
    Grid side = {grid->base};
    side.axis[axis] = grid->axis[axis];
    int index = 0;
    while (index < importer->sized_grids.count && !grid_identical(&importer->sized_grids.items[index], &side))
        index++;
    onnx_work(importer, index);
    if (index == importer->sized_grids.count)
        APPEND(importer->context, importer->sized_grids, side);
    return map_size(importer->formulas, index, axis, true);
}

int onnx_length_formula(Importer *importer, const Shape *shape, int dimension) {
    MapBuilder *formulas = importer->formulas;
    int length = map_float(formulas, (float)shape->dimensions[dimension].count);
    for (int axis = 0; axis < 2; axis++) {
        if (shape->dimensions[dimension].spans >> axis & 1) {
            int side = map_unary(formulas, OP_TO_FLOAT, onnx_size_formula(importer, &shape->grid, axis));
            length = map_binary(formulas, OP_MUL, length, side);
        }
    }
    return length;
}

int onnx_element_formula(Importer *importer, Element element) {
    if (element.stage >= 0)
        REFUSE(importer, "a size or an index depends on the pixels of '%s'",
               graph_stage(importer->graph, element.stage)->name);
    return element.stage == ELEMENT_NUMBER ? map_float(importer->formulas, element.number) : element.formula;
}

typedef struct {
    Importer *importer;
    Node nodes[MAX_FORMULA_NODES];
    int originals[MAX_FORMULA_NODES];
    int count, started;
} Collector;

static int collect(Collector *collector, int formula) {
    for (int i = 0; i < collector->count; i++)
        if (collector->originals[i] == formula)
            return i;
    if (++collector->started > MAX_FORMULA_NODES)
        REFUSE(collector->importer, "a value takes more than %d operations to compute from sizes and parameters",
               MAX_FORMULA_NODES);
    Node node = *map_node(collector->importer->formulas, formula);
    for (int i = 0; i < 3 && node.operands[i] >= 0; i++)
        node.operands[i] = collect(collector, node.operands[i]);
    collector->nodes[collector->count] = node;
    collector->originals[collector->count] = formula;
    return collector->count++;
}

Formula onnx_prepare_formula(Importer *importer, int formula) {
    Collector collector; // too large to clear for each element of a tensor
    collector.importer = importer;
    collector.count = collector.started = 0;
    int count = collect(&collector, formula) + 1;
    onnx_work(importer, 12 * count + count * count / 16);
    const Node *nodes = memcpy(TEMPORARY(importer, Node, count), collector.nodes, (size_t)count * sizeof(Node));
    Formula prepared = {nodes, TEMPORARY(importer, Scalar, count), count};
    for (int i = 0; i < count; i++) {
        const Node *node = &prepared.nodes[i];
        prepared.has_coordinates |= node->kind == NODE_COORDINATE;
        prepared.has_parameters |= node->kind == NODE_PARAMETER;
        if (node->kind == NODE_SIZE) {
            Base base = importer->sized_grids.items[node->stage].base;
            prepared.base = !prepared.spans || prepared.base == base ? base : BASE_COUNT;
            prepared.spans |= 1 << node->index;
        }
    }
    return prepared;
}

static bool has_one_size(const Formula *formula) {
    return formula->spans != SPANS_IMAGE && formula->base != BASE_COUNT;
}

Point onnx_probe(const Importer *importer, const Formula *formula, int index) {
    // Odd steps visit every size. With several sizes, each takes its own order.
    static const int steps[2][2] = {{1, 2731}, {1103, 5209}};
    Point point = {0};
    for (int base = BASE_RENDER; base <= BASE_DISPLAY; base++) {
        for (int axis = 0; axis < 2; axis++) {
            int size = 1 + index * (has_one_size(formula) ? 1 : steps[base][axis]) % PROBED_SIZES;
            point.size[base][axis] = padding_apply(importer->graph->padding[base][axis], size);
        }
    }
    return point;
}

bool onnx_evaluate(const Importer *importer, const Formula *formula, const Point *point, Scalar *result) {
    Scalar *values = formula->values;
    onnx_work(importer, 1 + formula->count / 4);
    for (int i = 0; i < formula->count; i++) {
        const Node *node = &formula->nodes[i];
        if (node->kind == NODE_OP) {
            Scalar operands[3] = {{0}};
            for (int k = 0; k < 3 && node->operands[k] >= 0; k++)
                operands[k] = values[node->operands[k]];
            values[i] = op_evaluate(node->op, operands);
        } else if (node->kind == NODE_SIZE) {
            const Grid *grid = &importer->sized_grids.items[node->stage];
            values[i].i = extent_at(&grid->axis[node->index], point->size[grid->base][node->index]);
            if (values[i].i < 1)
                return false;
        } else if (node->kind == NODE_COORDINATE) {
            values[i].i = point->coordinate;
        } else {
            values[i] = node->kind == NODE_TABLE ? (Scalar){.f = point->operands[node->index]} : node->constant;
        }
    }
    *result = values[formula->count - 1];
    return true;
}

// Stops early once the range is wider than `enough`. An empty range has its ends swapped.
static void probe_range(const Importer *importer, const Formula *formula, float enough, float range[2]) {
    range[0] = INFINITY;
    range[1] = -INFINITY;
    for (int i = 0; i < (formula->spans ? PROBED_SIZES : 1) && !(range[1] - range[0] > enough); i++) {
        Point point = onnx_probe(importer, formula, i);
        Scalar value;
        if (onnx_evaluate(importer, formula, &point, &value)) {
            range[0] = isnan(value.f) ? -INFINITY : fminf(range[0], value.f);
            range[1] = isnan(value.f) ? INFINITY : fmaxf(range[1], value.f);
        }
    }
}

Element onnx_formula_element(Importer *importer, int formula) {
    Formula prepared = onnx_prepare_formula(importer, formula);
    if (!prepared.has_coordinates && !prepared.has_parameters) {
        float range[2];
        probe_range(importer, &prepared, 0, range);
        if (range[0] == range[1])
            return onnx_number(range[0]);
    }
    return (Element){ELEMENT_FORMULA, .formula = formula};
}

static Formula prepare_size_formula(Importer *importer, int formula) {
    Formula prepared = onnx_prepare_formula(importer, formula);
    if (prepared.has_coordinates || prepared.has_parameters)
        REFUSE(importer, "a size or an offset depends on a per-frame parameter or on the pixel");
    return prepared;
}

void onnx_formula_range(Importer *importer, int formula, int range[2]) {
    Formula prepared = prepare_size_formula(importer, formula);
    float ends[2];
    probe_range(importer, &prepared, INFINITY, ends);
    for (int i = 0; i < 2; i++)
        range[i] = ends[0] <= ends[1] ? onnx_saturate(ends[i]) : 0;
}

static bool has_side(const Grid *grid, const Grid *side, int axis) {
    return grid->base == side->base && memcmp(&grid->axis[axis], &side->axis[axis], sizeof(Extent)) == 0;
}

// A map can ask only for the size of a stage, so one is added if none has this size.
static int stage_with_side(Importer *importer, const Grid *side, int axis) {
    Graph *graph = importer->graph;
    for (int i = 0; i < graph->stages.count; i++)
        if (graph_stage(graph, i)->kind != STAGE_STATE && has_side(&graph_stage(graph, i)->grid, side, axis))
            return i;
    MapBuilder *builder = map_begin(graph);
    return map_finish_channelwise(builder, onnx_part_name(importer, "size"), *side, map_float(builder, 0), 1);
}

int onnx_emit_formula(Importer *importer, MapBuilder *builder, const Grid *grid, int formula) {
    Formula prepared = onnx_prepare_formula(importer, formula);
    Scalar *copies = prepared.values;
    for (int i = 0; i < prepared.count; i++) {
        Node node = prepared.nodes[i];
        for (int k = 0; k < 3 && node.operands[k] >= 0; k++)
            node.operands[k] = copies[node.operands[k]].i;
        if (node.kind == NODE_SIZE) {
            const Grid *side = &importer->sized_grids.items[node.stage];
            node.stage = has_side(grid, side, node.index) ? -1 : stage_with_side(importer, side, node.index);
        }
        copies[i].i = map_add(builder, node);
    }
    return copies[prepared.count - 1].i;
}

int onnx_emit_size(Importer *importer, MapBuilder *builder, const Grid *grid, int stage, int axis) {
    return onnx_emit_formula(importer, builder, grid,
                             onnx_size_formula(importer, &graph_stage(importer->graph, stage)->grid, axis));
}

// A formula's values at the padded base sizes where it is positive, in rising order of size.
typedef struct {
    int *sizes, *values;
    int count;
} Samples;

static Samples take_samples(Importer *importer, Context *context, const Formula *formula) {
    Samples samples = {NEW(context, int, PROBED_SIZES), NEW(context, int, PROBED_SIZES)};
    for (int i = 0; i < PROBED_SIZES; i++) {
        Point point = onnx_probe(importer, formula, i);
        int size = point.size[formula->base][onnx_spanned_axis(formula->spans)];
        Scalar value;
        if (size == i + 1 && onnx_evaluate(importer, formula, &point, &value) && value.f >= 1) {
            samples.sizes[samples.count] = size;
            samples.values[samples.count++] = onnx_saturate(value.f);
        }
    }
    return samples;
}

// The least number of samples after which the values rise by the same amount every time, or zero.
static int find_period(const Samples *samples) {
    for (int period = 1; period <= samples->count / 2; period++) {
        int rise = samples->values[period] - samples->values[0], i = 1;
        while (i + period < samples->count && samples->values[i + period] - samples->values[i] == rise)
            i++;
        if (i + period == samples->count)
            return period;
    }
    return 0;
}

// Tries jump * floor((multiply * n + add) / divide) + rest.
static bool fit_steps(const Samples *samples, int period, int jump, Extent *extent) {
    int rest = samples->values[0] % jump;
    int multiply = (samples->values[period] - samples->values[0]) / jump;
    int divide = samples->sizes[period] - samples->sizes[0], common = greatest_divisor(multiply, divide);
    ExtentStep step = {multiply / common, -FAR, divide / common};
    for (int i = 0; i < period; i++) {
        int jumps = samples->values[i] / jump;
        step.add =
            (int)fmin(fmax(step.add, (double)step.divide * jumps - (double)step.multiply * samples->sizes[i]), FAR);
    }
    *extent = (Extent){0};
    bool fits = extent_then(extent, step) && extent_then(extent, (ExtentStep){jump, rest, 1});
    for (int i = 0; fits && i < samples->count; i++)
        fits = extent_at(extent, samples->sizes[i]) == samples->values[i];
    return fits;
}

int onnx_fit_extent(Importer *importer, int formula, Grid *grid) {
    Formula prepared = prepare_size_formula(importer, formula);
    if (!prepared.spans)
        REFUSE(importer, "the result has a fixed size, but the model's input does not");
    if (!has_one_size(&prepared))
        REFUSE(importer, "a length depends on more than one side of the images");
    int axis = onnx_spanned_axis(prepared.spans);
    grid->base = prepared.base;
    if (prepared.count == 2 && prepared.nodes[0].kind == NODE_SIZE) {
        grid->axis[axis] = importer->sized_grids.items[prepared.nodes[0].stage].axis[axis];
        return axis;
    }
    Context *scratch = context_child(importer->context);
    Samples samples = take_samples(importer, scratch, &prepared);
    int period = find_period(&samples), jump = 0;
    for (int i = 0; i < period; i++)
        jump = greatest_divisor(jump, samples.values[i + 1] - samples.values[i]);
    if (!jump ||
        !(fit_steps(&samples, period, 1, &grid->axis[axis]) || fit_steps(&samples, period, jump, &grid->axis[axis])))
        REFUSE(importer, "a length does not grow in proportion to the image's size");
    context_destroy(scratch);
    return axis;
}
