// A stage may be fp16 if the probe finds it well inside fp16's range. The probe then imitates fp16's rounding, for each
// kind of sum from the quickest. If none is accurate enough, the layers that add most error stay fp32, or all of them.
#include "compiler/passes/passes.h"
#include "compiler/passes/probe.h"
#include "compiler/passes/rewrite.h"

static const float LARGEST = HALF_MAX / 8;           // real images can excite a filter more than the patterns do
static const float SMALLEST = 0x1p-10f;              // below this, a stage's small values would be subnormal
static const double ERROR_BUDGET = 2.5e-3;           // half of what `verify` allows: pictures differ
static const double PARTS_MARGIN = 0.95;             // of that, for a sum of errors that were found apart
static const float HALF_ROUNDING = 0x1p-11f * 0.42f; // the root mean square of one relative rounding error
// For a choice that has shipped: it may have only just passed, and equally good weights move the error by a tenth.
static const double KEPT_ERROR_BUDGET = 3e-3;

// The error of a convolution's results in one channel, whose mean square is `power`: from rounding its operands, and
// from rounding after each addition. Channels differ: a head may make a large score beside small corrections.
static float conv_error(const Probe *probe, int index, int channel, float power) {
    const Stage *stage = graph_stage(probe->graph, index);
    size_t weights = (size_t)graph_conv_macs(probe->graph, index) / (size_t)stage->channels;
    float terms = (float)weights, weight_power = mean_square(stage->conv.weights + (size_t)channel * weights, weights);
    float products = terms * weight_power * probe->powers[stage->conv.source];
    float additions = stage->sums == SUMS_HALF      ? terms / 2
                      : stage->sums == SUMS_CHAINED ? fminf(terms / 2, SUM_CHAIN)
                                                    : 0;
    if (stage->half_maths && stage->sums != SUMS_HALF)
        additions = fmaxf(additions, terms / (float)probe->profile->matrix[2]);
    float partial_sums = additions * (products + power) / 4;
    return HALF_ROUNDING * sqrtf(2 * products + partial_sums);
}

static void imitate_halves(Probe *probe, int index, Tensor *value) {
    const Stage *stage = graph_stage(probe->graph, index);
    size_t count = (size_t)value->width * (size_t)value->height;
    for (int channel = 0; stage->half && channel < value->channels; channel++) {
        float *plane = tensor_row(value, channel, 0), spread = 0;
        if (stage->kind == STAGE_CONV)
            spread = sqrtf(12) * conv_error(probe, index, channel, mean_square(plane, count));
        for (size_t i = 0; i < count; i++)
            plane[i] = half_to_float(half_from_float(plane[i] + spread * (random_unit(&probe->noise) - 0.5f)));
    }
}

static bool fits(float peak) {
    return peak <= LARGEST && (peak >= SMALLEST || peak == 0);
}

static bool conv_fits(const Probe *probe, int index) {
    const Stage *stage = graph_stage(probe->graph, index);
    return fits(probe->peaks[index]) && fits(probe->peaks[stage->conv.source]) &&
           fits(largest_magnitude(stage->conv.weights, graph_conv_macs(probe->graph, index))) &&
           largest_magnitude(stage->conv.bias, stage->channels) <= LARGEST;
}

// A map keeps fp16 if its sources have it and it is channelwise, or only moves values about.
static void choose_for_map(Probe *probe, int index) {
    Stage *stage = &probe->graph->stages.items[index];
    bool from_halves = true, reads = false, computes = false, simple = true;
    int products = 0; // a chain of them could underflow on the way
    for (int i = 0; i < stage->map.node_count; i++) {
        const Node *node = &stage->map.nodes[i];
        if (node_reads(node)) {
            const Stage *source = graph_stage(probe->graph, node->stage);
            from_halves &= source->half || (source->format == FORMAT_FLOAT16 && source->kind == STAGE_STATE);
            reads = true;
        }
        computes |= node->kind == NODE_OP;
        simple &= node->type == SCALAR_FLOAT && node->kind != NODE_PARAMETER && node->kind != NODE_SAMPLE &&
                  (node->kind != NODE_OP || (op_info(node->op)->flags & OP_HALF));
        if (node->kind == NODE_CONSTANT || node->kind == NODE_TABLE)
            simple &= fits(node->kind == NODE_TABLE ? largest_magnitude(stage->map.tables[node->index], stage->channels)
                                                    : fabsf(node->constant.f));
        products += node->kind == NODE_OP && (node->op == OP_MUL || node->op == OP_FMA);
    }
    stage->half = reads && from_halves && (stage->map.channelwise || !computes) && fits(probe->peaks[index]);
    stage->half_maths = stage->half && computes && simple && products <= 2 && fits(probe->inner_peaks[index]);
}

// What only fp16 convolutions read, perhaps through copies, would be rounded anyway.
static void narrow_conv_inputs(Context *context, Probe *probe) {
    Graph *graph = probe->graph;
    int *wide_readers = count_readers(context, graph);
    for (int i = graph->stages.count - 1; i >= 0; i--) {
        Stage *stage = &graph->stages.items[i];
        bool narrowed = stage->kind == STAGE_MAP && !wide_readers[i] && fits(probe->peaks[i]), copies = narrowed;
        stage->half |= narrowed;
        for (int k = 0; copies && k < stage->map.node_count; k++)
            copies = stage->map.nodes[k].kind == NODE_READ;
        IntList sources = graph_sources(context, graph, i);
        for (int k = 0; (copies || (stage->kind == STAGE_CONV && stage->half)) && k < sources.count; k++)
            wide_readers[sources.items[k]]--;
    }
}

// From the quickest. The second is only for matrix units that round once.
static const struct Level {
    Sums sums;
    bool half_matrix_sums;
    bool wide_joins; // maps of several images stay fp32: along a deep residual path, their roundings add up
} levels[] = {{SUMS_HALF, true},   {SUMS_CHAINED, true},    {SUMS_CHAINED, false},
              {SUMS_FLOAT, false}, {SUMS_HALF, true, true}, {SUMS_FLOAT, false, true}};

// Consecutive convolutions that are tried in fp16 together. A few such parts keep the cost in proportion to the model.
enum { PARTS = 8, ALL_PARTS = (1 << PARTS) - 1 };

typedef struct {
    Context *context;
    Probe *probe;
    const Tensor *exact;
    int *parts; // for each convolution
    double macs[PARTS];
} Trials;

static void divide_into_parts(Trials *trials) {
    const Graph *graph = trials->probe->graph;
    int convs = 0, seen = 0;
    for (int i = 0; i < graph->stages.count; i++)
        convs += graph_stage(graph, i)->kind == STAGE_CONV;
    trials->parts = NEW(trials->context, int, graph->stages.count);
    for (int i = 0; i < graph->stages.count; i++) {
        if (graph_stage(graph, i)->kind != STAGE_CONV)
            continue;
        trials->parts[i] = seen++ * PARTS / convs;
        trials->macs[trials->parts[i]] +=
            (double)graph_conv_macs(graph, i) * grid_density(&graph_stage(graph, i)->grid);
    }
}

static bool is_join(Context *context, const Graph *graph, int map) {
    return graph_stage(graph, map)->map.channelwise && graph_sources(context, graph, map).count > 1;
}

// Gives fp16 to what can have it among the parts whose bits are set, and returns the error.
static double try_halves(const Trials *trials, struct Level level, unsigned parts) {
    Probe *probe = trials->probe;
    for (int i = 0; i < probe->graph->stages.count; i++) {
        Stage *stage = &probe->graph->stages.items[i];
        stage->half = stage->kind == STAGE_CONV && (parts >> trials->parts[i] & 1) && conv_fits(probe, i);
        stage->sums = stage->half ? level.sums : SUMS_FLOAT;
        stage->half_maths = stage->half && level.half_matrix_sums;
        if (stage->kind == STAGE_MAP && !(level.wide_joins && is_join(trials->context, probe->graph, i)))
            choose_for_map(probe, i);
    }
    narrow_conv_inputs(trials->context, probe);
    return probe_error(trials->context, probe, imitate_halves, trials->exact);
}

// The parts' errors are independent, so their squares add up. Returns the set with the most work that keeps within the
// budget by that rule, or zero if none has half of the work.
static unsigned choose_parts(const Trials *trials, struct Level level) {
    double errors[PARTS] = {0}, most = 0;
    for (int part = 0; part < PARTS; part++) {
        if (trials->macs[part])
            errors[part] = try_halves(trials, level, 1u << part);
        most += trials->macs[part] / 2;
    }
    unsigned best = 0;
    for (unsigned parts = 1; parts < ALL_PARTS; parts++) {
        double squares = 0, macs = 0;
        for (int part = 0; part < PARTS; part++) {
            squares += parts >> part & 1 ? errors[part] * errors[part] : 0;
            macs += parts >> part & 1 ? trials->macs[part] : 0;
        }
        if (sqrt(squares) <= PARTS_MARGIN * ERROR_BUDGET && macs > most)
            best = parts, most = macs;
    }
    return best;
}

static bool choose_halves(Trials *trials) {
    divide_into_parts(trials);
    for (int i = 0; i < COUNT_OF(levels); i++)
        if ((i != 1 || trials->probe->profile->rounds_once) && try_halves(trials, levels[i], ALL_PARTS) <= ERROR_BUDGET)
            return true;
    struct Level last = levels[COUNT_OF(levels) - 1];
    unsigned parts = choose_parts(trials, last);
    return parts && try_halves(trials, last, parts) <= ERROR_BUDGET;
}

const Graph *pass_precision(Context *context, const Graph *graph, const Profile *profile) {
    if (!profile->float16)
        return graph;
    Context *scratch = context_child(context);
    Probe probe = probe_begin(context, scratch, graph, profile);
    Trials trials = {scratch, &probe, probe_exactly(scratch, &probe)};
    bool accurate = trials.exact && choose_halves(&trials);
    probe_end(&probe, graph);
    context_destroy(scratch);
    return accurate ? probe.graph : graph;
}

HalfLayers precision_record(Context *context, const Graph *graph) {
    HalfLayers layers = {0};
    for (const Stage *stage = graph->stages.items; stage < graph->stages.items + graph->stages.count; stage++)
        if (stage->half)
            APPEND(context, layers, (HalfLayer){stage->name, stage->half_maths, (int)stage->sums});
    return layers;
}

// Returns NULL, or why the layer cannot be so.
static const char *repeat_choice(Context *context, Probe *probe, HalfLayer layer) {
    int index = graph_find_stage(probe->graph, layer.layer);
    Stage *stage = index < 0 ? NULL : &probe->graph->stages.items[index];
    bool conv = stage && stage->kind == STAGE_CONV;
    bool map = stage && stage->kind == STAGE_MAP && layer.sums == SUMS_FLOAT;
    if (!conv && !map)
        return arena_printf(context, "the model no longer has their layer '%s'", layer.layer);
    if (conv ? !conv_fits(probe, index) : !fits(probe->peaks[index]))
        return arena_printf(context, "they hold '%s' in fp16, for which its numbers are now too large or too small",
                            layer.layer);
    stage->half = true;
    stage->half_maths = layer.half_maths;
    stage->sums = (Sums)layer.sums;
    return NULL;
}

const Graph *precision_repeat(Context *context, const Graph *graph, const Profile *profile, HalfLayers layers,
                              const char **refusal) {
    if (!layers.count)
        return graph;
    Context *scratch = context_child(context);
    Probe probe = probe_begin(context, scratch, graph, profile);
    const Tensor *exact = probe_exactly(scratch, &probe);
    *refusal = exact ? NULL : "the model no longer runs at the sizes that its precision is checked at";
    for (int i = 0; i < layers.count && !*refusal; i++)
        *refusal = repeat_choice(context, &probe, layers.items[i]);
    if (!*refusal && probe_error(scratch, &probe, imitate_halves, exact) > KEPT_ERROR_BUDGET)
        *refusal = "their fp16 arithmetic is not accurate enough for the new weights";
    probe_end(&probe, graph);
    context_destroy(scratch);
    return *refusal ? NULL : probe.graph;
}
