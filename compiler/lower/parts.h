// The parts that a kernel is built from: a traversal owns loops and barriers, a multiplier owns weights and sums, the
// map emitter owns all per-pixel code, and memory access owns addresses and borders.
//
// Values are evaluated on demand, one channel of one pixel at a time, and the emitter shares what is asked for twice.
// Functions name a value by its index in the fusion.
// An evaluated channel is a half or a float, whichever was at hand; readers convert it.
#ifndef KILN_COMPILER_LOWER_PARTS_H
#define KILN_COMPILER_LOWER_PARTS_H

#include "compiler/lower/lower.h"
#include "ir/emit.h"

enum { BLOCK_CHANNELS = 8 };

// A pixel of the image, in a value's own grid. If `block` is not NO_VALUE, channels are shifted by that many times
// BLOCK_CHANNELS, which lets a loop run over channels.
typedef struct {
    int at[2];
    int block;
} Point;

// A value's last rows, in the registers of the thread that owns its column.
typedef struct {
    int *newest;    // this turn's words
    int *variables; // [rows back - 1][word]
} Ring;

// A device load, and the variable that has its result from an earlier turn.
typedef struct {
    int load, variable;
} Prefetch;

// The part of a buffer that a group may touch. All but the first two members are values.
typedef struct {
    Packing packing;
    int memory;    // -1 if the value is not in a buffer
    int top, rows; // of pixels
    int base;      // the element where row `top` starts
    int pitch;     // elements in a row
} Window;

typedef struct {
    Context *context;
    Emitter *emitter;
    const Fusion *fusion;
    const Graph *graph;
    PlanBuilder *plan;
    LIST(kiln_binding) bindings;
    IntList bound;             // for each binding: its memory
    LIST(uint32_t) weights;    // words
    int weights_memory;        // or -1
    Table constant_words;      // with external weights: where a map's constant is among `weights`
    int *arrays;               // for each of the fusion's: its memory
    const char **labels;       // for each value
    Ring *rings;               // for each value
    Window *windows;           // for each value
    int thread, origin[2];     // the tile's origin is in units
    int turn;                  // rolling rows
    int step;                  // that is being emitted
    Table evaluated;           // in this step
    LIST(int *) node_values;   // of per-pixel maps, by an index kept in `evaluated`
    LIST(Prefetch) prefetches; // used in this turn, and not yet issued again
} Lowering;

static inline const Value *lower_value(const Lowering *lower, int value) {
    return &lower->fusion->values.items[value];
}

static inline const Stage *lower_stage(const Lowering *lower, int value) {
    return value_stage(lower->fusion, lower_value(lower, value));
}

static inline Point point_at(int x, int y) {
    return (Point){{x, y}, NO_VALUE};
}

// Traversals: tile.c, rows.c and reduce.c.

void traverse_tile(Lowering *lower);
void traverse_rows(Lowering *lower);
void traverse_reduction(Lowering *lower);

// Steps that threads run: step.c.

// Forgets what has been evaluated, and says in a comment what comes next.
void step_begin(Lowering *lower, int index);
// Shares the step's rows of cells, from row `top`, among the threads, counting from `thread`.
void step_emit_rows(Lowering *lower, int top, int thread);

// A stream's early loads: prefetch.c.

// What stands for a device load in this step. Its address may depend on nothing that is loaded.
int prefetch_replace(Lowering *lower, int load);
// Issues the loads that have been replaced, as they will be in the loop's next pass.
void prefetch_issue(Lowering *lower, int pass);

// The map emitter: evaluate.c.

int evaluate(Lowering *lower, int index, int channel, Point point);
// Records the result of evaluate(), for multipliers, which make many channels at once.
void evaluate_as(Lowering *lower, int value, int channel, Point point, int result);
void evaluate_afresh(Lowering *lower);
// With the border rule applied on the axes where the point `leaves` the value's extent.
int evaluate_bordered(Lowering *lower, int index, int channel, Point point, Border border, const bool leaves[2]);
// How many channels, from this one, can be evaluated with a Point.block.
int evaluate_run(const Lowering *lower, int index, int channel);
// Whether the value can be evaluated at a pixel that a loop chooses.
bool evaluate_anywhere(const Lowering *lower, int index);

// Gives a map's reads, coordinates and tables.
typedef int (*Leaf)(Lowering *lower, void *user, const Node *node);
// Emits what `result` needs of a map's code, with floats as `type`. `values` has one for each node, at first NO_VALUE.
int evaluate_code(Lowering *lower, int value, int result, Type type, Leaf leaf, void *user, int *values);
int *evaluate_new_values(Lowering *lower, const Map *map);
// The value that a map's read refers to.
int evaluate_source(const Lowering *lower, int index, const Node *node);

// Multipliers: gather.c, scatter.c, matrix.c and staged.c, on weights.c.

// Evaluates `channel` of a convolution, and the channels near it.
void gather_conv(Lowering *lower, int value, int channel, Point point);
// Evaluates all channels. The whole group calls it, once in each turn.
void scatter_conv(Lowering *lower, int value, Point point);

typedef struct Matrices Matrices;
// Before the first turn: loads each subgroup's weights.
Matrices *matrix_begin(Lowering *lower);
void matrix_step(Lowering *lower, Matrices *matrices);
// After all of a turn's steps: zeroes the pixels that they made outside the image.
void matrix_clear_borders(Lowering *lower, const Matrices *matrices);

// The matrix step of a tile, for the whole group.
void staged_step(Lowering *lower);
int matrix_load(Lowering *lower, Type type, int memory, int element, int pitch);

// Where a weight is in Conv.weights, or -1 if there is none. The tap is in source pixels from the window's corner.
int weight_index(const Graph *graph, int index, int output, int input, int x, int y);
float weight_at(const Graph *graph, int conv, int output, int input, int x, int y);
// Two halves or a float, as a literal or from the kernel's weights.
int weight_constant(Lowering *lower, Type type, float first, float second);
// A float constant of a map. Any might have been learned, so with external weights all but 0 and 1 are among them.
int weight_of_node(Lowering *lower, int value, const Node *node, Type type);
// Appends a word that holds two halves.
void weights_add_halves(Lowering *lower, float first, float second);
// Pads to a whole element, and returns the index of the next.
int weights_align(Lowering *lower);
int weights_memory(Lowering *lower);

// Each is a float, or two halves that take alternate terms.
Type sum_type(const Stage *conv);
Type product_type(const Stage *conv);

typedef struct {
    const Stage *conv;
    const int *inputs;
    int input_count;
    int *sums;
    int sum_count;
    const float *weights; // [iteration][sum][input]
    int iterations;
    int iteration; // a value, if there is more than one
} Products;

// Adds every input, times its weight, to every sum.
void sums_accumulate(Lowering *lower, const Products *products);
// Finishes sums as floats, or as pairs of halves with two channels each.
void sums_collapse(Lowering *lower, const int *sums, int count, int *results);
// Adds the bias of `count` channels to finished sums. It comes last, since rounding errors grow with the sum so far.
void sums_add_bias(Lowering *lower, const float *bias, int count, int *results);

// Memory access: frame.c, buffer.c, device.c and home.c.

// Makes a memory of the kernel for a binding, or finds it.
int frame_bind(Lowering *lower, kiln_binding binding, Memory memory);
int frame_size(Lowering *lower, int size);
// Of a stage on one axis; for state, as it was then.
int frame_extent(Lowering *lower, int stage, int axis, bool padded);
int frame_parameter(Lowering *lower, int offset);
// 1 / the allocated size of a texture.
int frame_inverse_size(Lowering *lower, int resource, int axis);
// An int that says how the host's image `resource` holds its picture: one of the KILN_CONSTANT_IMAGE_ kinds.
int frame_placement(Lowering *lower, kiln_constant_kind kind, int resource);
// This group's row among all bands.
int frame_group_row(Lowering *lower);
// Where a memory's binding starts in its buffer, in units of 16 bytes.
int frame_binding_start(Lowering *lower, int memory);
int frame_inside(Lowering *lower, int stage, Point point, bool padded);
// The size that counts the units that cover everything the kernel stores.
int frame_units(Lowering *lower, int axis);

// Binds the kernel's buffers, and computes once what all their addresses share.
void buffers_open(Lowering *lower);
// Planes are the stage's padded width apart, and the pixels of a row are consecutive.
int buffer_element(Lowering *lower, int value, int plane, Point point);
// Whether a pixel may be read: it is in the padded extent, and in the rows of the value's region.
int buffer_inside(Lowering *lower, int value, Point point);

// Safe at any point, and right in the value's region. Outside the stage's extent it gives zero if
// device_gives_zero(), and else anything.
int device_read(Lowering *lower, int value, int channel, Point point);
bool device_gives_zero(const Lowering *lower, int value);
int device_filter(Lowering *lower, int value, int channel, int u, int v);
// Evaluates some channels of a value and writes them wherever it is kept, if the point is in the image and `wanted`
// holds. Here and in home_write(), `channels` start a plane.
void device_write(Lowering *lower, int value, Point point, Interval channels, int wanted);

void home_declare(Lowering *lower);
int home_read(Lowering *lower, int index, int channel, Point point);
void home_write(Lowering *lower, int index, Point point, Interval channels);
// The element where a row starts, and the elements from there to a column. Both count from the tile's origin.
int home_row(Lowering *lower, int index, int y);
int home_column(Lowering *lower, int index, int x);
// Moves every ring in registers on by a row.
void home_advance_rings(Lowering *lower);

// Evaluates one plane of a value into words. `keep` may be NO_VALUE; where it is false, the words are zero.
void packing_encode(Lowering *lower, int value, Packing packing, int plane, Point point, int keep, int words[4]);
// The word of its element that holds a channel.
int packing_word(Packing packing, int channel);
int packing_decode(Lowering *lower, Packing packing, int word, int channel);
// The plane that holds a channel, when planes have `plane_channels`.
int packing_plane(Lowering *lower, int plane_channels, int channel, Point point);

#endif
