#include "compiler/tune/pool.h"

#include "compiler/schedule/cost.h"
#include "compiler/tune/neighbours.h"

static int intern(Table *table, const void *key, size_t size) {
    if (table_get(table, key, size) < 0)
        table_set(table, key, size, table->count);
    return table_get(table, key, size);
}

static int octave(int size) {
    return (int)lround(log2(size));
}

// Returns its index, or that of the same kernel if it is there already.
static int add_entry(Pool *pool, Entry entry) {
    KernelSchedule *kernel = &entry.kernel;
    Context *scratch = context_child(pool->context);
    Text text = {scratch};
    text_printf(&text, "%d", entry.float_sums);
    schedule_write_kernel(&text, pool->bases[0], kernel);
    int index = intern(&pool->known_entries, text.data, text.length);
    context_destroy(scratch);
    if (index < pool->entries.count)
        return index;
    int strategy[2] = {(int)kernel->traversal};
    for (int i = 0; i < kernel->count; i++)
        strategy[1] |= 1 << kernel->multipliers[i];
    entry.strategy = intern(&pool->strategies, strategy, sizeof strategy);
    // Estimates that agree in every bit come from stages of the same shape.
    const double family[] = {entry.run_estimate, kernel->count, entry.strategy};
    entry.family = intern(&pool->families, family, sizeof family);
    const double record[] = {entry.family,         entry.estimate,   entry.float_sums,      kernel->tile[0],
                             kernel->tile[1],      kernel->threads,  kernel->literal,       kernel->pixels_per_row,
                             kernel->shared.count, kernel->prefetch, kernel->rows_per_turn, kernel->dense};
    const int settings[FEATURE_COUNT] = {entry.float_sums,
                                         kernel->literal,
                                         kernel->shared.count ? kernel->shared.items[kernel->shared.count - 1] -
                                                                    schedule_stage(pool->bases[0], kernel, 0)
                                                              : INT32_MAX,
                                         kernel->pixels_per_row,
                                         kernel->dense,
                                         kernel->fragments,
                                         kernel->prefetch,
                                         kernel->rows_per_turn,
                                         octave(kernel->threads),
                                         octave(kernel->tile[0]),
                                         octave(kernel->tile[1])};
    for (int i = 0; i < FEATURE_COUNT; i++)
        entry.features[i] = intern(&pool->features, (int[]){entry.family, i, settings[i]}, 3 * sizeof(int));
    entry.record = intern(&pool->known_records, record, sizeof record);
    if (entry.record == pool->records.count)
        APPEND(pool->context, pool->records, (Record){0});
    kernel->shared.items = COPY(pool->context, int, kernel->shared.items, kernel->shared.count);
    kernel->shared.capacity = kernel->shared.count;
    APPEND(pool->context, pool->entries, entry);
    return index;
}

// For a kernel that fits.
static double estimate_seconds(Context *scratch, const Schedule *base, const KernelSchedule *kernel) {
    Fusion *fusion = fusion_create(scratch, base, kernel);
    fusion_size(fusion);
    KernelWork work = work_of_kernel(fusion);
    return cost_estimate(fusion, &work, base->flow->size).seconds;
}

// The schedule to beat is the one that `compile` makes, which does not know the size.
static IntList add_default(Pool *pool, CandidateList runs) {
    Context *scratch = context_child(pool->context);
    Dataflow nominal = *pool->bases[0]->flow;
    nominal.size = (FrameSize){0};
    const Schedule *usual = schedule_default(scratch, &nominal, true);
    IntList cover = {0};
    for (const KernelSchedule *at = usual->kernels.items; at < usual->kernels.items + usual->kernels.count; at++) {
        double estimate = estimate_seconds(scratch, pool->bases[0], at), least = estimate;
        for (const Candidate *run = runs.items; run < runs.items + runs.count; run++)
            if (run->kernel.first == at->first && run->kernel.count == at->count)
                least = run->seconds;
        APPEND(pool->context, cover, add_entry(pool, (Entry){*at, false, estimate, least, .leads_run = true}));
    }
    context_destroy(scratch);
    return cover;
}

Pool *pool_create(Context *context, const Dataflow *flow, IntList *usual) {
    Pool *pool = NEW(context, Pool, 1);
    *pool = (Pool){context,
                   .known_entries = {context},
                   .known_records = {context},
                   .families = {context},
                   .strategies = {context},
                   .features = {context}};
    IntList order = schedule_default_order(context, flow);
    pool->bases[0] = schedule_create(context, flow, order);
    pool->bases[1] = schedule_create(context, dataflow_adjust(context, flow, order, (IntList){0}), order);
    CandidateList runs = schedule_price_runs(context, pool->bases[0], true);
    for (const Candidate *run = runs.items; run < runs.items + runs.count; run++)
        add_entry(pool, (Entry){run->kernel, false, run->seconds, run->seconds, .leads_run = true});
    *usual = add_default(pool, runs);
    return pool;
}

// How the measured times of some kernels compare with the cost model's.
typedef struct {
    double log_ratios; // summed
    int timed;
    double best_ms, best_ratio; // of the fastest
} Calibration;

typedef struct {
    Calibration *families, *strategies, all;
    int *features; // how many kernels with each have been timed
} Beliefs;

static void calibrate(Calibration *calibration, double ms, double estimate) {
    calibration->log_ratios += log(ms / estimate);
    if (!calibration->timed++ || ms < calibration->best_ms) {
        calibration->best_ms = ms;
        calibration->best_ratio = ms / estimate;
    }
}

static Beliefs form_beliefs(const Pool *pool, Context *memory) {
    Beliefs beliefs = {NEW(memory, Calibration, pool->families.count),
                       NEW(memory, Calibration, pool->strategies.count)};
    beliefs.features = NEW(memory, int, pool->features.count);
    bool *counted = NEW(memory, bool, pool->records.count);
    for (const Entry *entry = pool->entries.items; entry < pool->entries.items + pool->entries.count; entry++) {
        const Record *record = &pool->records.items[entry->record];
        if (!record->samples || record->broken || counted[entry->record])
            continue;
        counted[entry->record] = true;
        calibrate(&beliefs.families[entry->family], record->ms, entry->estimate);
        calibrate(&beliefs.strategies[entry->strategy], record->ms, entry->estimate);
        calibrate(&beliefs.all, record->ms, entry->estimate);
        for (int i = 0; i < FEATURE_COUNT; i++)
            beliefs.features[entry->features[i]]++;
    }
    return beliefs;
}

// The cost model's time, corrected by the nearest kernels that have been timed.
static double predict_ms(const Beliefs *beliefs, const Entry *entry) {
    const Calibration *family = &beliefs->families[entry->family], *strategy = &beliefs->strategies[entry->strategy];
    const Calibration *wider = strategy->timed ? strategy : &beliefs->all;
    return entry->estimate * (family->timed ? family->best_ratio : exp(wider->log_ratios / wider->timed));
}

static double novelty(const Beliefs *beliefs, const Entry *entry) {
    int rarest = INT32_MAX;
    for (int i = 0; i < FEATURE_COUNT; i++)
        rarest = min_int(rarest, beliefs->features[entry->features[i]]);
    return 1.0 / (1 + 3.0 * rarest);
}

// A change that leaves the estimate exactly as it was leaves the code as it was, too.
static void add_variant(Pool *pool, Context *scratch, Entry entry, KernelSchedule kernel, bool float_sums) {
    const Schedule *base = pool->bases[float_sums];
    if (schedule_complete(scratch, base, &kernel, false))
        return;
    double estimate = estimate_seconds(scratch, base, &kernel);
    if (estimate != entry.estimate)
        add_entry(pool, (Entry){kernel, float_sums, estimate, entry.run_estimate});
}

static void add_neighbours(Pool *pool, Entry entry) {
    Context *scratch = context_child(pool->context);
    KernelList neighbours = kernel_neighbours(scratch, pool->bases[entry.float_sums], &entry.kernel);
    for (int i = 0; i < neighbours.count; i++)
        add_variant(pool, scratch, entry, neighbours.items[i], entry.float_sums);
    add_variant(pool, scratch, entry, entry.kernel, !entry.float_sums);
    context_destroy(scratch);
}

static void add_run(Pool *pool, Entry leader) {
    Context *scratch = context_child(pool->context);
    CandidateList all = schedule_price_kernels(scratch, pool->bases[0], leader.kernel.first, leader.kernel.count);
    for (int i = 0; i < all.count; i++)
        add_entry(pool, (Entry){all.items[i].kernel, false, all.items[i].seconds, leader.run_estimate});
    context_destroy(scratch);
}

void pool_grow(Pool *pool) {
    Context *scratch = context_child(pool->context);
    Beliefs beliefs = form_beliefs(pool, scratch);
    for (int i = 0, count = pool->entries.count; i < count; i++) {
        Entry entry = pool->entries.items[i];
        Record record = *pool_record(pool, i);
        if (entry.leads_run && (record.samples || record.broken)) {
            pool->entries.items[i].leads_run = false;
            add_run(pool, entry);
        }
        if (!entry.varied && record.samples && !record.broken && record.ms <= beliefs.families[entry.family].best_ms) {
            pool->entries.items[i].varied = true;
            add_neighbours(pool, entry);
        }
    }
    context_destroy(scratch);
}

// Faults run in families. Any feature of a broken kernel may be the cause, unless another kernel that has it passed the
// same trial.
static bool *find_suspect_features(const Pool *pool, Context *memory) {
    enum { TIMED = 1, CHECKED = 2 };
    int *passed = NEW(memory, int, pool->features.count), *failed = NEW(memory, int, pool->features.count);
    for (int i = 0; i < pool->entries.count; i++) {
        const Record *record = pool_record(pool, i);
        for (int k = 0; k < FEATURE_COUNT; k++) {
            int feature = pool->entries.items[i].features[k];
            passed[feature] |= (record->samples ? TIMED : 0) | (record->trusted ? CHECKED : 0);
            failed[feature] |= !record->broken ? 0 : record->samples ? CHECKED : TIMED;
        }
    }
    bool *suspect = NEW(memory, bool, pool->features.count);
    for (int i = 0; i < pool->features.count; i++)
        suspect[i] = failed[i] & ~passed[i];
    return suspect;
}

// A negative `boldness` leaves out the kernels that are untried.
IntList pool_hopeful(const Pool *pool, Context *memory, double boldness, IntList within) {
    int stages = pool->bases[0]->order.count, *counts = NEW(memory, int, stages); // of the runs of `within`
    for (int i = 0; i < within.count; i++)
        counts[pool->entries.items[within.items[i]].kernel.first] = pool->entries.items[within.items[i]].kernel.count;
    Beliefs beliefs = form_beliefs(pool, memory);
    const bool *suspect = find_suspect_features(pool, memory);
    CandidateList candidates = {0};
    int *entries = NEW(memory, int, pool->entries.count); // of the candidates
    for (int i = 0; i < pool->entries.count; i++) {
        const Entry *entry = &pool->entries.items[i];
        const Record *record = pool_record(pool, i);
        bool shunned = record->broken;
        for (int k = 0; k < FEATURE_COUNT; k++)
            shunned |= suspect[entry->features[k]];
        if (shunned || (!record->samples && boldness < 0) ||
            (within.count && counts[entry->kernel.first] != entry->kernel.count))
            continue;
        double hope = exp(-boldness * novelty(&beliefs, entry));
        APPEND(memory, candidates,
               (Candidate){entry->kernel, record->samples ? record->ms : hope * predict_ms(&beliefs, entry)});
        entries[candidates.count - 1] = i;
    }
    IntList cover = schedule_cheapest_cover(memory, stages, candidates);
    for (int i = 0; i < cover.count; i++)
        cover.items[i] = entries[cover.items[i]];
    return cover;
}

IntList pool_fastest(const Pool *pool, Context *memory) {
    return pool_hopeful(pool, memory, -1, (IntList){0});
}

Schedule *pool_schedule(const Pool *pool, Context *memory, IntList cover, IntList textures) {
    const Schedule *base = pool->bases[0];
    Schedule *schedule = COPY(memory, Schedule, base, 1);
    IntList float_sums = {0};
    for (int i = 0; i < cover.count; i++) {
        const Entry *entry = &pool->entries.items[cover.items[i]];
        APPEND(memory, schedule->kernels, entry->kernel);
        for (int k = 0; entry->float_sums && k < entry->kernel.count; k++)
            APPEND(memory, float_sums, schedule_stage(base, &entry->kernel, k));
    }
    schedule->flow = dataflow_adjust(memory, base->flow, float_sums, textures);
    return schedule;
}
