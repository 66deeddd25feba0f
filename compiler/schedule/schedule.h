// A schedule is plain data: the order of the stages, which of them share a kernel, and each kernel's shape.
// It changes speed, never meaning.
#ifndef KILN_COMPILER_SCHEDULE_SCHEDULE_H
#define KILN_COMPILER_SCHEDULE_SCHEDULE_H

#include "compiler/schedule/key.h"

typedef enum {
    TRAVERSAL_TILE,   // a group makes one tile, a step at a time, with halos
    TRAVERSAL_ROWS,   // a group walks down a strip, and every step makes its next row in each turn
    TRAVERSAL_REDUCE, // for a reduction, alone
} Traversal;

typedef enum {
    MULTIPLIER_GATHER,  // a thread reads a pixel's window, and makes its outputs
    MULTIPLIER_SCATTER, // a thread reads one pixel, and adds to all the outputs that it touches. Rows only
    MULTIPLIER_MATRIX,  // subgroups multiply rows of pixels by matrices of weights
} Multiplier;

enum {
    MAX_PREFETCH = 4,
    MAX_ROWS_PER_TURN = 8,
    MAX_KERNEL_STAGES = 64,
    MAX_TILE_SIDE = 4096,
    MAX_PIXELS_PER_ROW = 8,
    MAX_FRAGMENTS = 256
};

typedef struct {
    int first, count; // its stages, in Schedule.order
    Traversal traversal;
    Multiplier multipliers[MAX_KERNEL_STAGES]; // of its convolutions, by position from `first`
    IntList shared;                            // stages to keep in shared memory, needed there or not
    int tile[2];                               // in pixels of the kernel's coarsest grid
    int threads;                               // with matrices, the layers decide instead
    bool literal;                              // FMA weights are in the code rather than in a buffer
    int pixels_per_row;                        // neighbouring pixels that share a row of a matrix
    bool dense;        // a stream pads channels to a multiple of 8, rather than of a matrix's side
    int rows_per_turn; // of a stream, on its coarsest grid. Its tile's height counts turns
    int fragments;     // matrices that one subgroup may keep: weights under rows, sums in a tile
    int prefetch; // a stream loads its input this many turns early; a tile, this many columns of weights a chunk early
} KernelSchedule;

typedef struct Schedule {
    const Dataflow *flow;
    IntList order; // the scheduled stages; each comes after its roots
    int *position; // for each stage: in `order`, or -1
    int *last_use; // for each stage: the last position that reads it, or -1
    LIST(KernelSchedule) kernels;
    Tuning tuning;
    const char *warning; // NULL, or how it differs from the file that it was read from
} Schedule;

typedef struct {
    KernelSchedule kernel;
    double seconds;
} Candidate;

typedef LIST(Candidate) CandidateList;

// With no kernels yet.
Schedule *schedule_create(Context *context, const Dataflow *flow, IntList order);
// Whether a map belongs with the kernel that makes its sources rather than with the one that reads it.
bool schedule_follows_producer(const Dataflow *flow, int stage);
// An order in which the stages that can share a kernel are neighbours.
IntList schedule_default_order(Context *context, const Dataflow *flow);

// The cheapest kernels by the cost model or, without `fuse`, one for each layer.
Schedule *schedule_default(Context *context, const Dataflow *flow, bool fuse);
// The cheapest kernel for each run of stages that is worth pricing.
CandidateList schedule_price_runs(Context *context, const Schedule *schedule, bool fuse);
// Every kernel that fits one run, under each strategy and size that the default search tries. Some may be the same.
CandidateList schedule_price_kernels(Context *context, const Schedule *schedule, int first, int count);
// The candidates that cover `stages` positions in the least time, in order. Some set of them must cover the positions.
IntList schedule_cheapest_cover(Context *context, int stages, CandidateList candidates);
// Fills in the fields of `kernel` that are zero (tile, threads, pixels_per_row, fragments, prefetch), and `literal` if
// asked, as the cost model likes best. Returns NULL, or why no choice fits.
const char *schedule_complete(Context *context, const Schedule *schedule, KernelSchedule *kernel, bool choose_literal);

// If the model has been retrained and its precision has changed, kernels that no longer fit are chosen afresh.
Schedule *schedule_read(Context *context, const Dataflow *flow, const char *path);
const char *schedule_write(Context *context, const Schedule *schedule);
// One entry of the file's "kernels".
void schedule_write_kernel(Text *text, const Schedule *schedule, const KernelSchedule *kernel);

static inline int schedule_stage(const Schedule *schedule, const KernelSchedule *kernel, int member) {
    return schedule->order.items[kernel->first + member];
}

#endif
