// What a kernel's schedule implies: where each value lives, which steps make them, and over which pixels.
//
// A *unit* is the smallest block of the image that holds whole pixels of every value in the kernel; tiles are counted
// in units, so every region is the tile's origin plus a constant interval. A *step* is work that needs no exchange
// between threads: a thread takes one *cell*, the smallest block with whole pixels of the step's own values, and
// computes them in registers. Steps pass values on through shared memory or, down a column, through registers.
#ifndef KILN_COMPILER_SCHEDULE_FUSION_H
#define KILN_COMPILER_SCHEDULE_FUSION_H

#include "compiler/schedule/schedule.h"

enum { MAX_RING_ROWS = 16, MAX_BATCH = 32, MAX_PREFETCHED_WORDS = 48 }; // in registers
enum { MAX_UNROLLED_ROUNDS = 4 };

// Inclusive, and empty if high < low.
typedef struct {
    int low, high;
} Interval;

static inline int interval_length(Interval interval) {
    return interval.high - interval.low + 1;
}

typedef enum {
    ROLE_EXTERNAL,   // in device memory before the kernel runs
    ROLE_RECOMPUTED, // a floating map, evaluated wherever it is read
    ROLE_OWNED,      // a stage of this kernel, made by one step
    ROLE_COPY,       // its one source again, made by one step: to bring it into shared memory, or out of it
} Role;

// Where other steps find a value.
typedef enum { HOME_NONE, HOME_SHARED, HOME_REGISTERS } Home;

typedef struct {
    const Edge *edge;
    int value;
} Link;

typedef struct {
    int stage;
    Role role;
    LIST(Link) links;
    Multiplier multiplier;
    bool stored;      // written to device memory
    bool internal;    // made by a step, or recomputed from what is
    bool zeroed;      // its home holds zero outside the image, so that readers need no test
    bool remapped;    // read through a clamping or reflecting border
    bool pinned;      // the schedule wants it in shared memory
    int anchor;       // the matrix convolution on whose fragments it is computed, or -1
    int step, depth;  // steps of greater depth run earlier
    int scale[2];     // pixels in a unit
    Packing packing;  // in its home
    bool interleaved; // matrices read or write it: a row is [group of pixels][pixel][plane], else [plane][y][x]

    // Set by fusion_size(). Pixels are counted from the tile's origin.
    Home home;
    Interval region[2]; // what has to be right
    Interval held[2];   // what its home has room for. Under rolling rows, held[1] is the ring in the first turn
    int group_pitch;    // interleaved: elements from one group of pixels to the next
    int row_pitch;      // elements
    int array;          // in Fusion.arrays
} Value;

typedef struct {
    int anchor; // a matrix step's convolution, or -1
    int depth;
    IntList visits;   // what it evaluates, readers first
    IntList sources;  // what it reads from other steps and from device memory
    IntList sinks;    // its own values that leave it
    int cells[2];     // in a unit
    int slices;       // threads that share a cell, taking its planes of 8 channels in turn; or 1
    bool multiplies;  // it has a convolution
    int warm_up;      // rows that its convolutions must see before their first result
    int loaded_words; // in a stream: what a thread loads from device memory for a share, if it can do so early

    // Set by fusion_size().
    Interval region[2]; // cells; under rolling rows, region[0] is every column that it computes
    int lead;           // rolling rows: the first row of cells that it makes in turn 0
    int first_turn, last_turn;
    int first_subgroup, tiles, parts; // matrix steps: a subgroup for each tile of pixels and part of the channels
    int tile_rows;                    // staged: a tile is a matrix's width by this
} Step;

typedef struct {
    int lanes, count;
    int value;      // the first that it holds
    int last_depth; // of the steps that read it
} SharedArray;

typedef struct {
    Context *context;
    const Schedule *schedule;
    const KernelSchedule *kernel;
    const char *refusal; // why the kernel cannot be made, or NULL; the rest is then incomplete
    LIST(Value) values;  // sources first
    LIST(Step) steps;    // in the order in which they run
    bool has_matrix;
    bool staged;  // it is a tile with matrices: its one matrix step brings its own input through shared memory
    bool columns; // it scatters: each thread keeps one column of units through all steps

    // Set by fusion_size().
    int threads, first_turn;
    LIST(SharedArray) arrays;
    int shared_bytes;
    Interval *needs; // for each value: scratch for regions.c
} Fusion;

// Places the values and groups them into steps. Needs only the kernel's stages, traversal, multipliers and `shared`.
Fusion *fusion_create(Context *context, const Schedule *schedule, const KernelSchedule *kernel);
// The part of fusion_create() that follows the values and their scales.
void fusion_find_steps(Fusion *fusion);
// Keeps the first reason, which follows the stage's name.
void fusion_refuse(Fusion *fusion, const char *why, int stage);
// Derives regions, lags and memory from the kernel's present sizes. Returns NULL, or why they do not fit.
const char *fusion_size(Fusion *fusion);
// The part of fusion_size() that sets only the regions, which cannot fail.
void fusion_find_regions(Fusion *fusion);
// The columns of units that a strip's threads or matrices must cover, given the regions.
Interval fusion_columns(const Fusion *fusion);
// Sets `pixels`, for what the step visits and reads, to how many of them one cell evaluates.
void step_count_pixels(const Fusion *fusion, const Step *step, int *pixels);
// Whether the convolution can use this multiplier.
bool multiplier_suits(const Dataflow *flow, int stage, Multiplier multiplier, Traversal traversal);

static inline const Graph *fusion_graph(const Fusion *fusion) {
    return fusion->schedule->flow->graph;
}

static inline const Profile *fusion_profile(const Fusion *fusion) {
    return fusion->schedule->flow->profile;
}

static inline bool fusion_streams(const Fusion *fusion) {
    return fusion->has_matrix && !fusion->staged;
}

static inline const Stage *value_stage(const Fusion *fusion, const Value *value) {
    return graph_stage(fusion_graph(fusion), value->stage);
}

static inline bool value_is_made(const Value *value) {
    return value->role == ROLE_OWNED || value->role == ROLE_COPY;
}

static inline bool value_is_conv(const Fusion *fusion, const Value *value) {
    return value->role == ROLE_OWNED && value_stage(fusion, value)->kind == STAGE_CONV;
}

// Whether a later kernel or frame reads the value.
static inline bool fusion_keeps(const Fusion *fusion, const Value *value) {
    return fusion->schedule->flow->facts[value->stage].history ||
           fusion->schedule->last_use[value->stage] >= fusion->kernel->first + fusion->kernel->count;
}

// The pixels of a value in one of its step's cells.
static inline int value_points(const Fusion *fusion, const Value *value, int axis) {
    return value->scale[axis] / fusion->steps.items[value->step].cells[axis];
}

// Whether a value in device memory is read through a texture unit.
static inline bool value_is_image(const Fusion *fusion, const Value *value) {
    const Dataflow *flow = fusion->schedule->flow;
    return value_stage(fusion, value)->kind == STAGE_INPUT ||
           flow->facts[dataflow_holder(flow, value->stage)].in_texture;
}

// Of the last value that a step makes.
static inline int step_channels(const Fusion *fusion, const Step *step) {
    return value_stage(fusion, &fusion->values.items[step->visits.items[0]])->channels;
}

// The registers that a thread loads for one pixel of a step's source.
static inline int step_source_words(const Fusion *fusion, const Step *step, const Value *source) {
    int channels = value_stage(fusion, source)->channels;
    if (step->slices > 1)
        channels = round_up(ceil_divide(min_int(channels, step_channels(fusion, step)), step->slices), 8);
    bool pairs = source->packing.half && !(source->role == ROLE_EXTERNAL && value_is_image(fusion, source));
    return pairs ? ceil_divide(channels, 2) : channels;
}

// How many channels a step's convolutions make at once: fewer if a thread makes several of their pixels.
int step_batch(const Fusion *fusion, const Step *step);

// The rows of cells that a step of a sized fusion makes at once: in a turn, or in the whole of a tile.
static inline int step_rows(const Fusion *fusion, const Step *step) {
    return fusion->kernel->traversal == TRAVERSAL_ROWS ? step->cells[1] : interval_length(step->region[1]);
}

// How many threads those could keep busy.
static inline int step_shares(const Fusion *fusion, const Step *step) {
    return interval_length(step->region[0]) * step_rows(fusion, step) * step->slices;
}

static inline int step_rounds(const Fusion *fusion, const Step *step) {
    return ceil_divide(step_shares(fusion, step), fusion->threads);
}

// Whether a step of a sized stream has its device loads issued turns early.
static inline bool step_prefetches(const Fusion *fusion, const Step *step) {
    return step->loaded_words && step_rounds(fusion, step) * step->loaded_words <= MAX_PREFETCHED_WORDS;
}

// Whether threads take their rounds of a step's cells in a loop. In a stream a few are unrolled, so that they overlap.
static inline bool step_loops(const Fusion *fusion, const Step *step) {
    return step_rounds(fusion, step) > (fusion_streams(fusion) && !step->multiplies ? MAX_UNROLLED_ROUNDS : 1) &&
           step->slices == 1 && !step_prefetches(fusion, step);
}

// From a convolution's first tap to its last, in source pixels.
static inline int conv_span(const Conv *conv, int axis) {
    return (conv->size[axis] - 1) * conv->dilation[axis] + 1;
}

// Padded to fill whole matrices, as inputs and as results.
static inline int matrix_channels(const Profile *profile, int channels) {
    return round_up(channels, max_int(profile->matrix[1], profile->matrix[2]));
}

// A stream's pixels can share a matrix, so it may pad less.
static inline int stream_channels(const Profile *profile, int channels, bool dense) {
    return dense || channels <= 8 ? round_up(channels, 8) : matrix_channels(profile, channels);
}

// The fewest pixels of an interleaved value that fill a whole number of matrices along side N (1) or K (2).
static inline int value_span(const Fusion *fusion, const Value *value, int side) {
    int length = fusion_profile(fusion)->matrix[side];
    return length / greatest_divisor(length, 8 * value->packing.planes);
}

// One subgroup's share of a matrix convolution: for each row or, if staged, in all.
typedef struct {
    int sums, across; // result matrices, and how many of them are one span's
    int fragments;    // distinct weight matrices; if staged, in each chunk
    int products;
    int loads;  // of inputs
    int chunks; // if staged: of the input's channels
    int early;  // if staged: the fragments that are loaded a chunk early
} MatrixShare;

// The part of fusion_size() that sets the matrix steps' subgroups and the threads. It widens regions to whole matrices.
const char *fusion_assign_subgroups(Fusion *fusion);
// The elements from one part's inputs to the next part's: zero, unless each part has whole groups of the convolution.
int stream_part_shift(const Fusion *fusion, const Step *step);
MatrixShare fusion_matrix_share(const Fusion *fusion, const Step *step);
// The pixels that a staged step reads, on one axis.
int staged_window(const Fusion *fusion, const Step *step, int axis);
// The rounds in which the threads load them.
static inline int staged_rounds(const Fusion *fusion, const Step *step) {
    return ceil_divide(staged_window(fusion, step, 0) * staged_window(fusion, step, 1), fusion->threads);
}
// Elements from one of those pixels to the next: one matrix's worth of channels, and padding against bank conflicts.
static inline int staged_pitch(const Fusion *fusion) {
    return fusion_profile(fusion)->matrix[2] / 8 | 1;
}
// Whether a scattering kernel takes its neighbours' sums by shuffle rather than through shared memory.
bool fusion_shuffles(const Fusion *fusion);
// The words that a thread offers its neighbours in each turn, for a scattering convolution.
int scatter_words(const Stage *conv);

#endif
