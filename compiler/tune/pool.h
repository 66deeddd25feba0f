// The kernels that the tuner knows of, and what it believes of their times. A *cover* is a list of them, in order, that
// makes every stage once.
#ifndef KILN_COMPILER_TUNE_POOL_H
#define KILN_COMPILER_TUNE_POOL_H

#include "compiler/schedule/schedule.h"

enum { FEATURE_COUNT = 11 };

// What is known of a kernel. Networks repeat themselves, so kernels that differ only in their place share one.
typedef struct {
    double ms; // the least of its samples, as other work on the device only adds time
    int samples;
    bool trusted; // it has been in a schedule that passed its check
    bool broken;  // it failed a trial; a check, if it has samples
} Record;

typedef struct {
    KernelSchedule kernel;
    bool float_sums;
    double estimate;     // the cost model's seconds
    double run_estimate; // the least for its stages, which tells their shape
    int record;
    int family, strategy;        // a family is one strategy for one shape of stages
    int features[FEATURE_COUNT]; // each names one of its settings, roughly, within its family
    bool leads_run;              // once it has been tried, the other kernels for its stages are to be listed
    bool varied;                 // its neighbours have been listed
} Entry;

typedef struct {
    Context *context;
    const Schedule *bases[2]; // the order, without kernels: with the model's own sums, and with all in fp32
    LIST(Entry) entries;
    LIST(Record) records;
    Table known_entries, known_records, families, strategies, features;
} Pool;

// Starts with the cost model's choice for each run of stages, and sets `usual` to the default schedule's cover.
Pool *pool_create(Context *context, const Dataflow *flow, IntList *usual);
// Lists the kernels that the latest results point to: other strategies for runs that have been tried, and small changes
// to the fastest of each family.
void pool_grow(Pool *pool);
// The fastest cover by measured times. This and the next leave out kernels that are like a broken one.
IntList pool_fastest(const Pool *pool, Context *memory);
// The fastest cover if kernels that are still untried beat their predictions: by the factor e^boldness if they have
// a feature that has not been timed, and by less as their features become known. Unless `within` is empty, it has the
// same runs as that.
IntList pool_hopeful(const Pool *pool, Context *memory, double boldness, IntList within);
Schedule *pool_schedule(const Pool *pool, Context *memory, IntList cover, IntList textures);

static inline Record *pool_record(const Pool *pool, int entry) {
    return &pool->records.items[pool->entries.items[entry].record];
}

#endif
