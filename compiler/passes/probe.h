// Runs a graph in the interpreter on small fixed patterns: harsh ones over the inputs' whole ranges, to find how large
// each stage gets, and picture-like ones, to find how much an imitated loss of precision changes the outputs.
#ifndef KILN_COMPILER_PASSES_PROBE_H
#define KILN_COMPILER_PASSES_PROBE_H

#include "ir/interpreter.h"
#include "ir/profile.h"

typedef struct Probe Probe;
// Adds the errors that a kernel would make to a stage's value.
typedef void (*Imitation)(Probe *probe, int stage, Tensor *value);

struct Probe {
    Graph *graph;
    const Profile *profile;
    FrameSize size;
    int frames;
    float *peaks;       // for each stage: its largest magnitude
    float *inner_peaks; // likewise, with a map's intermediate values
    float *powers;      // for each stage: its mean square in the latest frame
    enum { HARSH, EXACT, IMITATED } mode;
    uint64_t noise;
    Imitation imitate;
};

// On a copy of the graph, made in `context`. The probe's own memory is in `scratch`.
Probe probe_begin(Context *context, Context *scratch, const Graph *graph, const Profile *profile);
// Finds the peaks, and returns the outputs without rounding, or NULL if the graph runs at no size that is tried.
const Tensor *probe_exactly(Context *context, Probe *probe);
// The largest relative error of any output. `imitate` may be NULL.
double probe_error(Context *context, Probe *probe, Imitation imitate, const Tensor *exact);
// Makes the copy fit to stand in for `graph`.
void probe_end(Probe *probe, const Graph *graph);

// Infinite if there is a NaN.
float largest_magnitude(const float *values, int64_t count);
float mean_square(const float *values, size_t count);

#endif
