// Counts what a kernel's steps do, for the cost model. Nothing here depends on a device's speed, or on the tile.
#include "compiler/schedule/cost.h"

static int format_bytes(Format format, int channels) {
    int each = format == FORMAT_FLOAT32 ? 4 : format == FORMAT_FLOAT16 ? 2 : 1;
    return each * (channels > 2 ? round_up(channels, 4) : channels);
}

int work_bytes_moved(const Fusion *fusion, const Value *value) {
    const Dataflow *flow = fusion->schedule->flow;
    const Stage *stage = value_stage(fusion, value);
    int held = stage->kind == STAGE_INPUT
                   ? format_bytes(stage->format, stage->channels)
                   : packing_bytes(stage_packing(graph_stage(flow->graph, dataflow_holder(flow, value->stage))));
    int bytes = value->role == ROLE_EXTERNAL || (value->stored && fusion_keeps(fusion, value)) ? held : 0;
    for (int i = 0; value->stored && flow->facts[value->stage].is_output && i < flow->graph->outputs.count; i++)
        if (flow->graph->outputs.items[i].stage == value->stage)
            bytes += format_bytes(flow->graph->outputs.items[i].format, stage->channels);
    return bytes;
}

static void count_stores(const Fusion *fusion, const Value *value, double pixels, StepWork *work) {
    const Facts *facts = &fusion->schedule->flow->facts[value->stage];
    bool kept = value->stored && fusion_keeps(fusion, value);
    int images = (kept && facts->in_texture) + (value->stored && facts->is_output);
    work->image_stores += pixels * images * ceil_divide(value_stage(fusion, value)->channels, 4);
    work->accesses += pixels * value->packing.planes * ((kept && !facts->in_texture) + (value->home == HOME_SHARED));
}

// A computed address usually waits for a load itself.
static int count_trips(const Fusion *fusion, const Value *value) {
    int trips = 0;
    for (int i = 0; i < value->links.count; i++)
        if (!fusion->values.items[value->links.items[i].value].internal)
            trips = max_int(trips, 1 + value->links.items[i].edge->computed);
    return trips;
}

// Whether all of a value's channels have to be at hand at once.
static bool is_read_whole(const Fusion *fusion, const Step *step, int index) {
    for (int i = 0; i < step->visits.count; i++) {
        const Value *reader = &fusion->values.items[step->visits.items[i]];
        const Stage *stage = value_stage(fusion, reader);
        for (int k = 0; k < reader->links.count; k++)
            if (reader->links.items[k].value == index && reader->role == ROLE_OWNED &&
                !(stage->kind == STAGE_MAP && stage->map.channelwise))
                return true;
    }
    return false;
}

static void count_conv(const Fusion *fusion, int index, double pixels, KernelWork *kernel) {
    static const double each_mac[] = {[SUMS_FLOAT] = 1, [SUMS_CHAINED] = 0.5 + 1.5 / SUM_CHAIN, [SUMS_HALF] = 0.5};
    const Value *value = &fusion->values.items[index];
    const Stage *stage = value_stage(fusion, value);
    const Step *step = &fusion->steps.items[value->step];
    StepWork *work = &kernel->steps[value->step];
    int inputs = graph_stage(fusion_graph(fusion), stage->conv.source)->channels;
    double multiplies = pixels * (double)graph_conv_macs(fusion_graph(fusion), value->stage) * each_mac[stage->sums];
    bool scatters = value->multiplier == MULTIPLIER_SCATTER;
    work->multiplies += multiplies;
    work->instructions += pixels * 2 * stage->channels;
    kernel->literals += multiplies;
    if (scatters || fusion->values.items[value->links.items[0].value].step == value->step)
        kernel->unrolled += multiplies;
    if (scatters) { // all that builds its input stays in registers too
        work->instructions += 2 * scatter_words(stage);
        work->live_values += stage->channels * stage->conv.size[0] * conv_span(&stage->conv, 1) + inputs;
        return;
    }
    int batch = is_read_whole(fusion, step, index) ? stage->channels : step_batch(fusion, step);
    work->live_values += pixels * min_int(stage->channels, batch);
}

static void count_thread_step(const Fusion *fusion, int index, int *pixels, KernelWork *kernel) {
    const Step *step = &fusion->steps.items[index];
    StepWork *work = &kernel->steps[index];
    step_count_pixels(fusion, step, pixels);
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        double count = pixels[step->visits.items[i]];
        if (value->role != ROLE_COPY)
            work->instructions += count * fusion->schedule->flow->facts[value->stage].operations;
        work->trips = max_int(work->trips, count_trips(fusion, value));
        count_stores(fusion, value, count, work);
        if (value_is_conv(fusion, value))
            count_conv(fusion, step->visits.items[i], count, kernel);
    }
    double loaded = 0;
    for (int i = 0; i < step->sources.count; i++) {
        const Value *source = &fusion->values.items[step->sources.items[i]];
        double count = pixels[step->sources.items[i]];
        int words = step_source_words(fusion, step, source);
        bool image = source->role == ROLE_EXTERNAL && value_is_image(fusion, source);
        *(image ? &work->image_loads : &work->accesses) += count * step->slices * ceil_divide(words, 4);
        loaded += count * words;
    }
    // Compilers issue a cell's loads together, up to a point.
    work->live_values += fmin(loaded, 4 * MAX_BATCH) / 3;
}

static void count_matrix_step(const Fusion *fusion, int index, KernelWork *kernel) {
    const Step *step = &fusion->steps.items[index];
    const Profile *profile = fusion_profile(fusion);
    StepWork *work = &kernel->steps[index];
    int entries = profile->matrix[0] * profile->matrix[1] / profile->subgroup_size, constants = 1;
    for (int i = 0; i < step->visits.count; i++) {
        const Value *value = &fusion->values.items[step->visits.items[i]];
        const Stage *stage = value_stage(fusion, value);
        if (!value_is_made(value))
            continue;
        work->instructions += fusion->schedule->flow->facts[value->stage].operations * entries / stage->channels;
        for (int k = 0; stage->kind == STAGE_MAP && k < stage->map.node_count; k++)
            constants += stage->map.nodes[k].kind == NODE_TABLE;
    }
    work->accesses = step->sinks.count + (fusion->staged ? 0 : step->sources.count - 1);
    for (int i = 0; fusion->staged && i < step->sources.count; i++) { // for each pixel of its window
        const Value *source = &fusion->values.items[step->sources.items[i]];
        if (value_is_image(fusion, source))
            work->image_loads += ceil_divide(value_stage(fusion, source)->channels, 4);
    }
    kernel->constants = max_int(kernel->constants, constants);
}

KernelWork work_of_kernel(const Fusion *fusion) {
    KernelWork kernel = {NEW(fusion->context, StepWork, fusion->steps.count)};
    int *pixels = NEW(fusion->context, int, fusion->values.count);
    for (int i = 0; i < fusion->steps.count; i++) {
        if (fusion->steps.items[i].anchor < 0)
            count_thread_step(fusion, i, pixels, &kernel);
        else
            count_matrix_step(fusion, i, &kernel);
    }
    return kernel;
}
