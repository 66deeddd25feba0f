// The default schedule. Each run of the stage order is priced under each strategy and a few sizes, and dynamic
// programming picks the runs with the least total.
#include "compiler/schedule/fusion.h"
#include "compiler/schedule/sizes.h"

enum {
    GIVE_UP_AFTER = 6, // setbacks in a row: stages that make a run impossible, or dearer than cutting it
    SCATTER_SUMS = 40, // beyond this, gathering needs fewer registers and no more loads
};

// What the cost model cannot see. A cut before an activation moves the same bytes as one after it, and the model would
// tell them apart by noise. A kernel without a convolution only moves data, which most devices do far more slowly than
// the model's, so it has to gain a lot.
static const double LAYER_CUT_FACTOR = 1.2, MAPS_ONLY_SECONDS = 400e-6;
static const double SETBACK_SHARE = 0.2; // of a run's time, that cutting it must save to count as a setback

// The strategies. Each gives its multiplier to the convolutions that it suits, and leaves the rest to gather.
typedef struct {
    Traversal traversal;
    Multiplier multiplier;
    int least;      // convolutions that must take the multiplier, for the strategy to differ from the others
    bool ungrouped; // leaves grouped convolutions out
    bool dense;
} Strategy;

// Whether a stage takes fewer channels in a dense stream.
static bool is_padded(const Dataflow *flow, int stage) {
    int channels = graph_stage(flow->graph, stage)->channels;
    return stream_channels(flow->profile, channels, true) < stream_channels(flow->profile, channels, false);
}

static bool apply_strategy(const Schedule *schedule, KernelSchedule *kernel, Strategy strategy) {
    int count = 0, left_out = 0, padded = 0;
    kernel->dense = strategy.dense;
    kernel->traversal = strategy.traversal;
    for (int i = 0; i < kernel->count; i++) {
        int index = schedule_stage(schedule, kernel, i);
        const Stage *stage = graph_stage(schedule->flow->graph, index);
        int taps = stage->kind == STAGE_CONV ? stage->conv.size[0] * stage->conv.size[1] : 0;
        bool suits = taps && multiplier_suits(schedule->flow, index, strategy.multiplier, strategy.traversal);
        if (strategy.multiplier == MULTIPLIER_SCATTER)
            suits &= taps > 1 && taps * stage->channels <= SCATTER_SUMS;
        if (strategy.multiplier == MULTIPLIER_MATRIX && strategy.traversal == TRAVERSAL_TILE)
            suits &= count == 0;
        if (suits && strategy.ungrouped && stage->conv.groups > 1)
            suits = false, left_out++;
        kernel->multipliers[i] = suits ? strategy.multiplier : MULTIPLIER_GATHER;
        count += suits;
        padded += suits && strategy.dense &&
                  (is_padded(schedule->flow, index) || is_padded(schedule->flow, stage->conv.source));
    }
    return count >= strategy.least && (left_out || !strategy.ungrouped) && (padded || !strategy.dense);
}

static Choice choose_kernel(Context *context, const Schedule *schedule, int first, int count, CandidateList *all) {
    static const Strategy strategies[] = {
        {TRAVERSAL_TILE, MULTIPLIER_GATHER, 0},       {TRAVERSAL_ROWS, MULTIPLIER_GATHER, 2},
        {TRAVERSAL_ROWS, MULTIPLIER_SCATTER, 1},      {TRAVERSAL_ROWS, MULTIPLIER_MATRIX, 1},
        {TRAVERSAL_ROWS, MULTIPLIER_MATRIX, 1, true}, {TRAVERSAL_ROWS, MULTIPLIER_MATRIX, 1, .dense = true},
        {TRAVERSAL_TILE, MULTIPLIER_MATRIX, 1},
    };
    Choice best = {.seconds = INFINITY, .all = all};
    KernelSchedule kernel = {.first = first, .count = count, .traversal = TRAVERSAL_REDUCE};
    if (graph_stage(schedule->flow->graph, schedule->order.items[first])->kind == STAGE_REDUCE) {
        sizes_choose(context, schedule, &kernel, true, &best);
        return best;
    }
    for (int i = 0; i < COUNT_OF(strategies); i++)
        if (apply_strategy(schedule, &kernel, strategies[i]))
            sizes_choose(context, schedule, &kernel, true, &best);
    return best;
}

CandidateList schedule_price_kernels(Context *context, const Schedule *schedule, int first, int count) {
    CandidateList all = {0};
    choose_kernel(context, schedule, first, count, &all);
    return all;
}

// Whether a stage is its predecessor's activation or rounding.
static bool finishes_layer(const Schedule *schedule, int position) {
    const Facts *facts = &schedule->flow->facts[schedule->order.items[position]];
    return position > 0 && facts->edges.count == 1 && facts->edges.items[0].elementwise &&
           facts->edges.items[0].source == schedule->order.items[position - 1];
}

// Prices ever longer runs that end before position `end`. `totals` has the least time for all the stages before each
// position up to there.
static void extend_back(Context *context, const Schedule *schedule, double *totals, int end, bool fuse,
                        CandidateList *runs) {
    bool multiplies = false;
    for (int first = end - 1, setbacks = 0; first >= max_int(end - MAX_KERNEL_STAGES, 0); first--) {
        const Stage *stage = graph_stage(schedule->flow->graph, schedule->order.items[first]);
        bool alone = first == end - 1;
        if (setbacks == GIVE_UP_AFTER || (!fuse && !alone && !finishes_layer(schedule, first + 1)))
            return;
        // Nothing is gained by starting at an activation that an earlier kernel can take on at no cost.
        if (!alone && finishes_layer(schedule, first) && totals[first + 1] <= totals[first])
            continue;
        Context *scratch = context_child(context);
        Choice choice = choose_kernel(scratch, schedule, first, end - first, NULL);
        if (alone && isinf(choice.seconds))
            fail(context, stage->where, "'%s' does not fit the profile '%s': %s", stage->name,
                 schedule->flow->profile->name, choice.refusal);
        context_destroy(scratch);
        multiplies |= stage->kind == STAGE_CONV;
        if (!multiplies)
            choice.seconds += MAPS_ONLY_SECONDS;
        if (end < schedule->order.count && finishes_layer(schedule, end))
            choice.seconds *= LAYER_CUT_FACTOR;
        double total = totals[first] + choice.seconds;
        setbacks = isinf(total) || total - totals[end] > SETBACK_SHARE * choice.seconds ? setbacks + 1 : 0;
        totals[end] = fmin(totals[end], total);
        if (!isinf(total))
            APPEND(context, *runs, (Candidate){choice.kernel, choice.seconds});
    }
}

static double *unknown_totals(Context *context, int stages) {
    double *totals = NEW(context, double, stages + 1);
    for (int i = 1; i <= stages; i++)
        totals[i] = INFINITY;
    return totals;
}

CandidateList schedule_price_runs(Context *context, const Schedule *schedule, bool fuse) {
    CandidateList runs = {0};
    double *totals = unknown_totals(context, schedule->order.count);
    for (int end = 1; end <= schedule->order.count; end++)
        extend_back(context, schedule, totals, end, fuse, &runs);
    return runs;
}

IntList schedule_cheapest_cover(Context *context, int stages, CandidateList candidates) {
    IntList *starting = NEW(context, IntList, stages), backwards = {0}, cover = {0};
    if (candidates.count <= 0)
        return cover;
    for (int i = 0; i < candidates.count; i++)
        APPEND(context, starting[candidates.items[i].kernel.first], i);
    double *totals = unknown_totals(context, stages);
    int *last = NEW(context, int, stages + 1); // the candidate that ends at each position
    for (int first = 0; first < stages; first++) {
        for (int i = 0; i < starting[first].count; i++) {
            const Candidate *candidate = &candidates.items[starting[first].items[i]];
            int end = first + candidate->kernel.count;
            if (totals[first] + candidate->seconds < totals[end]) {
                totals[end] = totals[first] + candidate->seconds;
                last[end] = starting[first].items[i];
            }
        }
    }
    for (int end = stages; end > 0; end = candidates.items[last[end]].kernel.first)
        APPEND(context, backwards, last[end]);
    while (backwards.count)
        APPEND(context, cover, backwards.items[--backwards.count]);
    return cover;
}

Schedule *schedule_default(Context *context, const Dataflow *flow, bool fuse) {
    Schedule *schedule = schedule_create(context, flow, schedule_default_order(context, flow));
    Context *scratch = context_child(context);
    CandidateList runs = schedule_price_runs(scratch, schedule, fuse);
    IntList cover = schedule_cheapest_cover(scratch, schedule->order.count, runs);
    for (int i = 0; runs.items && i < cover.count; i++)
        APPEND(context, schedule->kernels, runs.items[cover.items[i]].kernel);
    context_destroy(scratch);
    return schedule;
}
