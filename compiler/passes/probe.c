#include "compiler/passes/probe.h"

#include "compiler/passes/rewrite.h"

enum { PROBE_SIDE = 24, MAX_PROBE_SIDE = 1536, MAX_PROBE_VALUES = 1 << 25, FRAMES_WITH_STATE = 3, STRETCH = 3 };
static const double ONE_FRAME_WEIGHT = 2.0 / 3;

static void check_probe_size(Context *context, void *argument) {
    (void)context;
    const Probe *probe = argument;
    graph_check_size(probe->graph, probe->size);
}

// A few bytes of padding or upsampling can make a stage of gigabytes at any size.
static bool is_affordable(const Probe *probe) {
    for (int i = 0; i < probe->graph->stages.count; i++) {
        const Stage *stage = graph_stage(probe->graph, i);
        Size size = graph_size(probe->graph, &stage->grid, probe->size);
        if ((int64_t)size.padded[0] * size.padded[1] * stage->channels > MAX_PROBE_VALUES)
            return false;
    }
    return true;
}

static bool choose_size(Context *context, Probe *probe) {
    for (int side = PROBE_SIDE; side <= MAX_PROBE_SIDE; side *= 2) {
        probe->size = (FrameSize){{side, side}, {3 * side / 2, 3 * side / 2}};
        if (context_try(context, check_probe_size, probe))
            return is_affordable(probe);
    }
    return false;
}

// From 0 to 1, in four quarters: noise, noise at the extremes, a highlight beside a shadow, and a ramp.
static float harsh_pattern(float u, float v, float noise) {
    if (v < 0.5f)
        return u < 0.5f ? noise : (float)(noise < 0.5f);
    return u < 0.5f ? (float)(v < 0.75f) : u + v - 1;
}

// A ramp with an edge across it, and grain.
static float picture_pattern(float u, float v, float noise) {
    return 0.25f * (u + v) + (u > 0.3f + 0.4f * v ? 0 : 0.3f) + 0.2f * noise;
}

// Harsh frames after the first take the typical values, so that history survives to be used.
static Tensor *make_inputs(Context *context, const Probe *probe, int frame) {
    const Graph *graph = probe->graph;
    Tensor *inputs = NEW(context, Tensor, graph->inputs.count);
    uint64_t random = (uint64_t)frame;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        const float *range = probe->mode == HARSH && frame == 0 ? input->range : input->typical;
        Size size = graph_size(graph, &input->grid, probe->size);
        inputs[i] = tensor_create(context, input->channels, size.logical[0], size.logical[1]);
        for (size_t k = 0; k < tensor_count(&inputs[i]); k++) {
            int x = (int)(k % (size_t)size.logical[0]),
                y = (int)(k / (size_t)size.logical[0] % (size_t)size.logical[1]);
            float weight = (probe->mode == HARSH ? harsh_pattern : picture_pattern)(
                (float)x / (float)size.logical[0], (float)y / (float)size.logical[1], random_unit(&random));
            inputs[i].data[k] = range[0] * (1 - weight) + range[1] * weight;
        }
    }
    return inputs;
}

// The first frames take the ends of the parameters' ranges, and the last their defaults.
static float *make_parameters(Context *context, const Probe *probe, int frame) {
    const Graph *graph = probe->graph;
    float *values = graph_default_parameters(context, graph);
    for (int i = 0; frame < 2 && i < graph->parameters.count; i++) {
        const Parameter *parameter = &graph->parameters.items[i];
        for (int k = 0; parameter->range[0] != parameter->range[1] && k < parameter->count; k++)
            values[parameter->offset + k] = parameter->range[1 - frame];
    }
    return values;
}

float largest_magnitude(const float *values, int64_t count) {
    float peak = 0;
    for (int64_t i = 0; i < count; i++)
        peak = isnan(values[i]) ? INFINITY : fmaxf(peak, fabsf(values[i]));
    return peak;
}

float mean_square(const float *values, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += (double)values[i] * values[i];
    return (float)(total / (double)count);
}

static void observe(void *user, int index, Tensor *value, float peak) {
    Probe *probe = user;
    size_t count = tensor_count(value);
    probe->powers[index] = mean_square(value->data, count);
    if (probe->mode != IMITATED) {
        probe->peaks[index] = fmaxf(probe->peaks[index], largest_magnitude(value->data, (int64_t)count));
        probe->inner_peaks[index] = fmaxf(probe->inner_peaks[index], peak);
    }
    if (probe->mode == IMITATED && probe->imitate)
        probe->imitate(probe, index, value);
}

// Returns each frame's outputs.
static Tensor *run(Context *context, Probe *probe) {
    const Graph *graph = probe->graph;
    Context *scratch = context_child(context);
    Interpreter *interpreter = interpreter_create(scratch, graph);
    Tensor *outputs = NEW(context, Tensor, probe->frames * graph->outputs.count), *next = outputs;
    for (int frame = 0; frame < probe->frames; frame++) {
        interpreter_run(interpreter, &(InterpreterFrame){.size = probe->size,
                                                         .inputs = make_inputs(scratch, probe, frame),
                                                         .parameters = make_parameters(scratch, probe, frame),
                                                         .observe = observe,
                                                         .user = probe});
        for (int i = 0; i < graph->outputs.count; i++, next++) {
            *next = *interpreter_output(interpreter, i);
            next->data = COPY(context, float, next->data, tensor_count(next));
        }
        for (int i = 0; i < graph->stages.count; i++) {
            const Stage *stage = graph_stage(graph, i);
            if (stage->kind == STAGE_STATE) {
                probe->peaks[i] = probe->peaks[stage->state.source];
                probe->powers[i] = probe->powers[stage->state.source];
            }
        }
        interpreter_advance(interpreter);
    }
    context_destroy(scratch);
    return outputs;
}

// Over `frames` of one output, whose tensors are `stride` apart.
static double relative_error(const Tensor *exact, const Tensor *rounded, int frames, int stride) {
    double error = 0, size = 0;
    for (int i = 0; i < frames * stride; i += stride) {
        for (size_t k = 0; k < tensor_count(&exact[i]); k++) {
            double wanted = exact[i].data[k], difference = rounded[i].data[k] - wanted;
            error += difference * difference;
            size += wanted * wanted;
        }
    }
    return !isfinite(error) ? INFINITY : error ? sqrt(error / size) : 0;
}

// Bright frames could hide a faint one's error, so each counts alone too: for less, as some have extreme parameters.
double probe_error(Context *context, Probe *probe, Imitation imitate, const Tensor *exact) {
    probe->imitate = imitate;
    const Tensor *rounded = run(context, probe);
    int outputs = probe->graph->outputs.count;
    double worst = 0;
    for (int i = 0; i < probe->frames * outputs; i++) {
        worst = fmax(worst, ONE_FRAME_WEIGHT * relative_error(&exact[i], &rounded[i], 1, outputs));
        if (i < outputs)
            worst = fmax(worst, relative_error(&exact[i], &rounded[i], probe->frames, outputs));
    }
    return worst;
}

Probe probe_begin(Context *context, Context *scratch, const Graph *graph, const Profile *profile) {
    Rewrite rewrite = rewrite_begin(context, graph);
    Probe probe = {.profile = profile, .frames = 1};
    for (int i = 0; i < graph->stages.count; i++)
        rewrite_copy(&rewrite, i);
    if (graph_longest_age(graph))
        probe.frames = FRAMES_WITH_STATE - 1 + graph_longest_age(graph);
    if (graph->parameters.count)
        probe.frames = max_int(probe.frames, FRAMES_WITH_STATE);
    probe.graph = rewrite_finish(&rewrite);
    memset(probe.graph->fixed_size, 0, sizeof graph->fixed_size); // a whole frame would take too long
    probe.peaks = NEW(scratch, float, graph->stages.count);
    probe.inner_peaks = NEW(scratch, float, graph->stages.count);
    probe.powers = NEW(scratch, float, graph->stages.count);
    return probe;
}

void probe_end(Probe *probe, const Graph *graph) {
    memcpy(probe->graph->fixed_size, graph->fixed_size, sizeof graph->fixed_size);
}

static bool knows_size(const Stage *stage) {
    bool knows = stage->kind == STAGE_REDUCE && stage->reduce.kind == REDUCE_SUM;
    for (int i = 0; stage->kind == STAGE_MAP && i < stage->map.node_count; i++)
        knows |= stage->map.nodes[i].kind == NODE_COORDINATE || stage->map.nodes[i].kind == NODE_SIZE;
    return knows;
}

// Coordinates, sizes and sums can make values grow with the image, and the probe's is small. A stage that uses one of
// them, or an unbounded stage, and has a much greater peak in a much wider or taller image, is taken to have no bound.
static void find_unbounded(Context *context, Probe *probe) {
    const Graph *graph = probe->graph;
    Probe stretched = *probe;
    stretched.frames = 1;
    stretched.peaks = NEW(context, float, graph->stages.count);
    stretched.inner_peaks = NEW(context, float, graph->stages.count);
    bool any = false, runs = true;
    for (int i = 0; i < graph->stages.count; i++)
        any |= knows_size(graph_stage(graph, i));
    for (int axis = 0; any && runs && axis < 2; axis++) {
        stretched.size = probe->size;
        stretched.size.render[axis] *= STRETCH;
        stretched.size.display[axis] *= STRETCH;
        runs = context_try(context, check_probe_size, &stretched);
        if (runs)
            run(context, &stretched);
    }
    for (int i = 0; any && i < graph->stages.count; i++) {
        IntList sources = graph_sources(context, graph, i);
        bool suspect = knows_size(graph_stage(graph, i));
        for (int k = 0; k < sources.count; k++)
            suspect |= isinf(probe->peaks[sources.items[k]]);
        if (suspect && (!runs || stretched.peaks[i] > 2 * probe->peaks[i]))
            probe->peaks[i] = INFINITY;
    }
}

const Tensor *probe_exactly(Context *context, Probe *probe) {
    if (!choose_size(context, probe))
        return NULL;
    run(context, probe);
    find_unbounded(context, probe);
    probe->mode = EXACT;
    const Tensor *exact = run(context, probe);
    probe->mode = IMITATED;
    return exact;
}
