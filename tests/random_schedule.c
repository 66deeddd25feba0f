// Random legal schedules.
#include "compiler/schedule/fusion.h"
#include "tests/random_model.h"

// Any multipliers, placements and sizes; many will not fit.
static KernelSchedule random_kernel(Context *context, uint64_t *seed, const Schedule *schedule, int first, int count) {
    static const int threads[] = {1, 8, 24, 32, 64, 100, 128};
    const Dataflow *flow = schedule->flow;
    KernelSchedule kernel = {
        .first = first, .count = count, .traversal = random_below(seed, 5) < 3 ? TRAVERSAL_ROWS : TRAVERSAL_TILE};
    Multiplier favourite = profile_has_matrix(flow->profile) && random_below(seed, 4)
                               ? MULTIPLIER_MATRIX
                               : (Multiplier)random_below(seed, 2);
    for (int i = 0; i < count; i++) {
        int stage = schedule_stage(schedule, &kernel, i);
        if (graph_stage(flow->graph, stage)->kind == STAGE_REDUCE)
            kernel.traversal = TRAVERSAL_REDUCE;
        if (multiplier_suits(flow, stage, favourite, kernel.traversal) && random_below(seed, 5))
            kernel.multipliers[i] = favourite;
        const Facts *facts = &flow->facts[stage];
        if (facts->edges.count && !random_below(seed, 6))
            APPEND(context, kernel.shared, facts->edges.items[random_below(seed, facts->edges.count)].source);
    }
    if (kernel.traversal != TRAVERSAL_REDUCE) {
        kernel.tile[0] = 1 + random_below(seed, 20);
        kernel.tile[1] = 1 + random_below(seed, 12);
    }
    kernel.threads = favourite == MULTIPLIER_SCATTER && flow->profile->subgroup_size && random_below(seed, 2)
                         ? flow->profile->subgroup_size
                         : threads[random_below(seed, COUNT_OF(threads))];
    kernel.literal = random_below(seed, 2);
    kernel.prefetch = 1 + random_below(seed, flow->profile->short_code ? 1 : 3);
    kernel.rows_per_turn = 1 + random_below(seed, flow->profile->short_code ? 2 : 3);
    kernel.pixels_per_row =
        kernel.traversal == TRAVERSAL_TILE ? 1 : 1 + random_below(seed, flow->profile->short_code ? 2 : 4);
    kernel.fragments = kernel.traversal == TRAVERSAL_TILE ? 1 + random_below(seed, 4) : 9 + random_below(seed, 20);
    kernel.dense = random_below(seed, 2);
    return kernel;
}

// Some convolutions get fp32 sums, and some values are stored in textures.
static const Dataflow *random_adjustments(Context *context, uint64_t *seed, const Dataflow *flow) {
    IntList float_sums = {0}, textures = {0};
    for (int stage = 0; stage < flow->graph->stages.count; stage++) {
        if (!dataflow_is_scheduled(flow, stage))
            continue;
        if (graph_stage(flow->graph, stage)->kind == STAGE_CONV && !random_below(seed, 8))
            APPEND(context, float_sums, stage);
        if (!random_below(seed, 10))
            APPEND(context, textures, stage);
    }
    return dataflow_adjust(context, flow, float_sums, textures);
}

Schedule *random_schedule(Context *context, uint64_t *seed, const Dataflow *flow) {
    enum { TRIES = 40 };
    flow = random_adjustments(context, seed, flow);
    Schedule *schedule = schedule_create(context, flow, schedule_default_order(context, flow));
    for (int first = 0; first < schedule->order.count;) {
        KernelSchedule kernel = {0};
        bool fits = false;
        for (int tries = 0; tries < TRIES && !fits; tries++) {
            int count = min_int(1 + random_below(seed, 12 - tries / 4), schedule->order.count - first);
            kernel = random_kernel(context, seed, schedule, first, count);
            fits = !schedule_complete(context, schedule, &kernel, false);
        }
        APPEND(context, schedule->kernels,
               fits ? kernel : schedule_price_kernels(context, schedule, first, 1).items[0].kernel);
        first += schedule->kernels.items[schedule->kernels.count - 1].count;
    }
    return schedule;
}
