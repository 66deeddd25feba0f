// What the scheduler needs to know of each stage, whichever kernel it ends up in.
#ifndef KILN_COMPILER_SCHEDULE_DATAFLOW_H
#define KILN_COMPILER_SCHEDULE_DATAFLOW_H

#include "ir/graph.h"
#include "ir/profile.h"

// On one axis, pixel x needs source pixels floor((multiply * x + low) / divide) to the same with `high`.
typedef struct {
    int multiply, divide, low, high;
} Reach;

// All of a stage's reads of one source at one scale.
typedef struct {
    int source;
    bool computed; // at coordinates that are not known when compiling: the source must be in device memory
    Reach reach[2];
    int taps;         // distinct pixels that one pixel reads
    bool needs_zero;  // it can leave the source, and must then read zero
    bool remaps;      // it can leave the source, and is then clamped or reflected
    bool tight;       // neighbouring blocks of pixels read disjoint blocks, at the same place
    bool elementwise; // each channel reads only itself, at the same pixel
} Edge;

// How a stage's channels sit in words of memory: planes of one element a pixel.
typedef struct {
    bool half;
    int lanes; // words in an element
    int plane_channels, planes;
} Packing;

typedef struct {
    LIST(Edge) edges;
    IntList roots; // the stages in memory or in kernels that it reads, looking through floating ones
    bool needed;   // some output or state depends on its pixels
    bool floats;   // belongs to no kernel: each reader recomputes it
    bool is_output;
    int history; // the greatest age at which it is remembered
    bool sampled;
    bool in_texture;   // if it is stored at all
    double operations; // instructions for one pixel of a map
} Facts;

typedef struct Dataflow {
    const Graph *graph;
    const Profile *profile;
    Facts *facts;                    // for each stage
    FrameSize size;                  // that kernels are priced at, if the caller sets it
    const Graph *imported;           // before the passes, if the caller sets it; else `graph`
    const struct Dataflow *original; // set by dataflow_adjust()
    bool external_weights;           // if the caller sets it, no kernel has a learned number in its code
} Dataflow;

Dataflow *dataflow_analyse(Context *context, const Graph *graph, const Profile *profile);
// A copy in which the convolutions `float_sums` add in fp32, and the stages `textures` are stored as textures.
Dataflow *dataflow_adjust(Context *context, const Dataflow *flow, IntList float_sums, IntList textures);

// Whether some kernel has to compute the stage.
bool dataflow_is_scheduled(const Dataflow *flow, int stage);
// The stage whose resource holds this one's pixels: for state, what it remembers.
int dataflow_holder(const Dataflow *flow, int stage);
// Whether reads of `stage` are filtered by the hardware.
bool dataflow_is_filtered(const Dataflow *flow, int stage);
// How many pixels before and after its source a read can go, on one axis.
void dataflow_overhang(const Graph *graph, int reader, int source, int axis, AxisAccess access, int overhang[2]);
// Whether a read's pixels are a fixed function of the reader's, at the scale between their grids.
bool dataflow_is_affine(const Graph *graph, int reader, const Node *node);

bool stage_held_as_half(const Stage *stage);
Packing stage_packing(const Stage *stage);

// Of one pixel.
static inline int packing_bytes(Packing packing) {
    return 4 * packing.lanes * packing.planes;
}

#endif
