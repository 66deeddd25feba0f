// Schedules as JSON. Stages are named, so a file outlives retraining; sizes that it leaves out are chosen as usual.
#include "compiler/schedule/fusion.h"

static const char *const traversals[] = {"tile", "rows", "reduce"};
static const char *const multipliers[] = {"gather", "scatter", "matrix"};

static int find_layer(const Dataflow *flow, const Json *name) {
    int stage = graph_find_stage(flow->graph, json_string(name));
    if (stage < 0 || !flow->facts[stage].needed)
        fail(name->context, name->where, "the model has no layer '%s' once it is simplified; `kiln inspect` lists them",
             json_string(name));
    return stage;
}

// For each scheduled stage, the kernel that lists it, or -1.
static int *read_owners(Context *context, const Dataflow *flow, const Json *kernels, bool retrained) {
    int *owners = NEW(context, int, flow->graph->stages.count);
    for (int stage = 0; stage < flow->graph->stages.count; stage++)
        owners[stage] = -1;
    for (int i = 0; i < kernels->count; i++) {
        const Json *layers = json_array(json_get(&kernels->items[i], "layers"));
        for (int k = 0; k < layers->count; k++) {
            if (retrained && graph_find_stage(flow->graph, json_string(&layers->items[k])) < 0)
                continue;
            int stage = find_layer(flow, &layers->items[k]);
            if (owners[stage] >= 0)
                fail(context, layers->items[k].where, "'%s' is listed twice", json_string(&layers->items[k]));
            if (dataflow_is_scheduled(flow, stage))
                owners[stage] = i;
        }
    }
    return owners;
}

// A map that is not listed joins the last kernel that it reads from or, failing that, the first that reads it.
static void adopt_unlisted(const Dataflow *flow, const Json *kernels, int *owners) {
    const Graph *graph = flow->graph;
    for (int stage = 0; stage < graph->stages.count; stage++) {
        const IntList *roots = &flow->facts[stage].roots;
        if (!dataflow_is_scheduled(flow, stage) || owners[stage] >= 0 || graph_stage(graph, stage)->kind != STAGE_MAP)
            continue;
        bool settled = schedule_follows_producer(flow, stage);
        for (int i = 0; i < roots->count; i++) {
            settled &= owners[roots->items[i]] >= 0 || !dataflow_is_scheduled(flow, roots->items[i]);
            owners[stage] = max_int(owners[stage], owners[roots->items[i]]);
        }
        if (!settled)
            owners[stage] = -1;
    }
    int *first_reader = NEW(kernels->context, int, graph->stages.count); // + 1
    for (int stage = graph->stages.count - 1; stage >= 0; stage--) {
        const IntList *roots = &flow->facts[stage].roots;
        if (!dataflow_is_scheduled(flow, stage))
            continue;
        if (owners[stage] < 0 && graph_stage(graph, stage)->kind == STAGE_MAP)
            owners[stage] = first_reader[stage] ? first_reader[stage] - 1 : kernels->count - 1;
        if (owners[stage] < 0)
            fail(kernels->context, kernels->where, "no kernel lists the layer '%s'", graph_stage(graph, stage)->name);
        for (int i = 0; i < roots->count; i++) {
            int root = roots->items[i];
            if (owners[root] > owners[stage])
                fail(kernels->context, kernels->items[owners[stage]].where,
                     "'%s' reads '%s', which a later kernel makes", graph_stage(graph, stage)->name,
                     graph_stage(graph, root)->name);
            if (!first_reader[root] || owners[stage] + 1 < first_reader[root])
                first_reader[root] = owners[stage] + 1;
        }
    }
}

static void read_multipliers(const Schedule *schedule, const Json *json, KernelSchedule *kernel) {
    for (Multiplier multiplier = MULTIPLIER_SCATTER; multiplier <= MULTIPLIER_MATRIX; multiplier++) {
        const Json *names = json_array(json_find(json, multipliers[multiplier]));
        for (int i = 0; i < names->count; i++) {
            int member = schedule->position[find_layer(schedule->flow, &names->items[i])] - kernel->first;
            if (member < 0 || member >= kernel->count || kernel->multipliers[member] != MULTIPLIER_GATHER)
                fail(json->context, names->items[i].where, "'%s' is not in this kernel, or has a multiplier already",
                     json_string(&names->items[i]));
            kernel->multipliers[member] = multiplier;
        }
    }
}

static void read_kernel(Context *context, const Schedule *schedule, const Json *json, KernelSchedule *kernel) {
    if (kernel->count < 1 || kernel->count > MAX_KERNEL_STAGES)
        fail(context, json->where, "a kernel must compute from 1 to %d layers; this one has %d", MAX_KERNEL_STAGES,
             kernel->count);
    kernel->traversal = (Traversal)json_choice_or(json, "traversal", "tile rows reduce", TRAVERSAL_TILE);
    read_multipliers(schedule, json, kernel);
    const Json *shared = json_array(json_find(json, "shared"));
    for (int i = 0; i < shared->count; i++)
        APPEND(context, kernel->shared, find_layer(schedule->flow, &shared->items[i]));
    if (json_find(json, "tile"))
        json_int_pair(json_get(json, "tile"), 1, MAX_TILE_SIDE, kernel->tile);
    kernel->threads = json_int_or(json, "threads", 1, 1024, 0);
    kernel->pixels_per_row = json_int_or(json, "pixels_per_row", 1, MAX_PIXELS_PER_ROW, 0);
    kernel->dense = json_bool_or(json, "dense", false);
    kernel->fragments = json_int_or(json, "fragments", 1, MAX_FRAGMENTS, 0);
    kernel->rows_per_turn = json_int_or(json, "rows_per_turn", 1, MAX_ROWS_PER_TURN, kernel->tile[1] ? 1 : 0);
    kernel->prefetch = json_int_or(json, "prefetch", 1, MAX_PREFETCH, 0);
    int weights = json_choice_or(json, "weights", "buffer literal", -1);
    kernel->literal = weights == 1;
    const char *refusal = schedule_complete(context, schedule, kernel, weights < 0);
    if (refusal)
        fail(context, json->where, "this kernel does not fit the profile '%s': %s", schedule->flow->profile->name,
             refusal);
}

typedef struct {
    const Json *root;
    const Dataflow *flow;
    bool retrained;
    Schedule *schedule;
    const Json *json; // of the kernel being read
    KernelSchedule kernel;
} Reading;

static void read_kernel_job(Context *context, void *argument) {
    Reading *reading = argument;
    read_kernel(context, reading->schedule, reading->json, &reading->kernel);
}

static const Dataflow *read_adjustments(Context *context, const Dataflow *flow, const Json *root) {
    const Json *summed = json_array(json_find(root, "float_sums")), *stored = json_array(json_find(root, "textures"));
    IntList float_sums = {0}, textures = {0};
    for (int i = 0; i < summed->count; i++) {
        APPEND(context, float_sums, find_layer(flow, &summed->items[i]));
        if (graph_stage(flow->graph, float_sums.items[i])->kind != STAGE_CONV)
            fail(context, summed->items[i].where, "'%s' is not a convolution", json_string(&summed->items[i]));
    }
    for (int i = 0; i < stored->count; i++) {
        APPEND(context, textures, find_layer(flow, &stored->items[i]));
        if (!dataflow_is_scheduled(flow, textures.items[i]))
            fail(context, stored->items[i].where, "no kernel stores '%s'", json_string(&stored->items[i]));
    }
    return dataflow_adjust(context, flow, float_sums, textures);
}

// Covers the stages that have no kernel as the default search would.
static void fill_gaps(Context *context, Schedule *schedule) {
    CandidateList candidates = schedule_price_runs(context, schedule, true);
    int priced = candidates.count;
    for (int i = 0; i < schedule->kernels.count; i++) {
        const KernelSchedule *kept = &schedule->kernels.items[i];
        for (Candidate *run = candidates.items; run < candidates.items + priced; run++)
            if (run->kernel.first < kept->first + kept->count && kept->first < run->kernel.first + run->kernel.count)
                run->seconds = INFINITY;
        APPEND(context, candidates, (Candidate){*kept});
    }
    IntList cover = schedule_cheapest_cover(context, schedule->order.count, candidates);
    schedule->kernels.count = 0;
    for (int i = 0; i < cover.count; i++)
        APPEND(context, schedule->kernels, candidates.items[cover.items[i]].kernel);
}

static void read_kernels(Context *context, void *argument) {
    Reading *reading = argument;
    const Dataflow *flow = read_adjustments(context, reading->flow, reading->root);
    const Json *kernels = json_array(json_get(reading->root, "kernels"));
    int *owners = read_owners(context, flow, kernels, reading->retrained);
    adopt_unlisted(flow, kernels, owners);
    IntList usual = schedule_default_order(context, flow), order = {0};
    IntList *members = NEW(context, IntList, kernels->count);
    for (int i = 0; i < usual.count; i++)
        APPEND(context, members[owners[usual.items[i]]], usual.items[i]);
    for (int i = 0; i < kernels->count; i++)
        for (int k = 0; k < members[i].count; k++)
            APPEND(context, order, members[i].items[k]);
    Schedule *schedule = reading->schedule = schedule_create(context, flow, order);
    for (int i = 0, first = 0; i < kernels->count; first += members[i++].count) {
        reading->json = &kernels->items[i];
        reading->kernel = (KernelSchedule){.first = first, .count = members[i].count};
        if (context_try(context, read_kernel_job, reading))
            APPEND(context, schedule->kernels, reading->kernel);
        else if (!reading->retrained)
            fail_again(context);
    }
}

Schedule *schedule_read(Context *context, const Dataflow *flow, const char *path) {
    ScheduleFile file = schedule_open(context, path);
    Dataflow *sized = COPY(context, Dataflow, flow, 1);
    if (file.tuning.ms > 0)
        sized->size = file.tuning.size;
    Reading reading = {file.root, sized, schedule_check_keys(&file, flow)};
    const Json *kernels = json_array(json_get(file.root, "kernels"));
    int listed = kernels->count;
    if (listed > MAX_STAGES)
        fail(context, kernels->where, "a schedule may have at most %d kernels", MAX_STAGES);
    for (int i = 0; i < listed; i++)
        json_allow_keys(&kernels->items[i], "layers traversal scatter matrix shared tile threads weights "
                                            "pixels_per_row dense fragments prefetch rows_per_turn");
    if (!context_try(context, read_kernels, &reading)) {
        if (!reading.retrained)
            fail_again(context);
        reading.schedule = schedule_create(context, sized, schedule_default_order(context, sized));
    }
    Schedule *schedule = reading.schedule;
    schedule->tuning = file.tuning;
    if (reading.retrained && schedule->kernels.count < listed) {
        schedule->warning = arena_printf(
            context,
            "%s: warning: the model's layers or their precision have changed, so %d of these %d kernels no longer fit "
            "and were chosen afresh (%s)",
            path, listed - schedule->kernels.count, listed, context_cause(context));
        schedule->tuning.ms = 0;
    }
    if (schedule->warning || !schedule->kernels.count)
        fill_gaps(context, schedule);
    return schedule;
}

static const char *list_names(Context *context, const Graph *graph, IntList stages) {
    Text text = {context};
    for (int i = 0; i < stages.count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", json_quote(context, graph_stage(graph, stages.items[i])->name));
    return text.data;
}

static void write_names(Text *text, const Graph *graph, const char *key, IntList stages) {
    if (stages.count)
        text_printf(text, ",\n      \"%s\": [%s]", key, list_names(text->context, graph, stages));
}

static void write_adjustments(Text *text, const Dataflow *flow) {
    IntList float_sums = {0}, textures = {0};
    for (int i = 0; i < flow->graph->stages.count; i++) {
        if (graph_stage(flow->graph, i)->sums != graph_stage(flow->original->graph, i)->sums)
            APPEND(text->context, float_sums, i);
        if (flow->facts[i].in_texture != flow->original->facts[i].in_texture)
            APPEND(text->context, textures, i);
    }
    if (float_sums.count)
        text_printf(text, "  \"float_sums\": [%s],\n", list_names(text->context, flow->graph, float_sums));
    if (textures.count)
        text_printf(text, "  \"textures\": [%s],\n", list_names(text->context, flow->graph, textures));
}

void schedule_write_kernel(Text *text, const Schedule *schedule, const KernelSchedule *kernel) {
    const Graph *graph = schedule->flow->graph;
    IntList by_multiplier[3] = {{0}};
    for (int i = 0; i < kernel->count; i++)
        APPEND(text->context, by_multiplier[kernel->multipliers[i]], schedule_stage(schedule, kernel, i));
    text_printf(text, "    {\n      \"traversal\": \"%s\", \"tile\": [%d, %d], \"weights\": \"%s\", ",
                traversals[kernel->traversal], kernel->tile[0], kernel->tile[1],
                kernel->literal ? "literal" : "buffer");
    if (by_multiplier[MULTIPLIER_MATRIX].count)
        text_printf(text, "\"pixels_per_row\": %d, \"fragments\": %d", kernel->pixels_per_row, kernel->fragments);
    else
        text_printf(text, "\"threads\": %d", kernel->threads);
    if (kernel->dense)
        text_printf(text, ", \"dense\": true");
    if (kernel->prefetch)
        text_printf(text, ", \"prefetch\": %d", kernel->prefetch);
    if (kernel->rows_per_turn)
        text_printf(text, ", \"rows_per_turn\": %d", kernel->rows_per_turn);
    write_names(text, graph, "layers", (IntList){schedule->order.items + kernel->first, kernel->count});
    for (Multiplier multiplier = MULTIPLIER_SCATTER; multiplier <= MULTIPLIER_MATRIX; multiplier++)
        write_names(text, graph, multipliers[multiplier], by_multiplier[multiplier]);
    write_names(text, graph, "shared", kernel->shared);
    text_printf(text, "\n    }");
}

const char *schedule_write(Context *context, const Schedule *schedule) {
    Text text = {context};
    schedule_write_keys(&text, schedule->flow, &schedule->tuning);
    if (schedule->flow->original)
        write_adjustments(&text, schedule->flow);
    text_printf(&text, "  \"kernels\": [\n");
    for (int i = 0; i < schedule->kernels.count; i++) {
        schedule_write_kernel(&text, schedule, &schedule->kernels.items[i]);
        text_printf(&text, i + 1 < schedule->kernels.count ? ",\n" : "\n");
    }
    text_printf(&text, "  ]\n}\n");
    return text.data;
}
