// A model's learned numbers: a safetensors file, a flat blob of float32, or values generated from a seed.
#ifndef KILN_COMPILER_IMPORT_WEIGHTS_H
#define KILN_COMPILER_IMPORT_WEIGHTS_H

#include "ir/graph.h"

enum { MAX_WEIGHTS = 1 << 27 };

typedef struct Weights Weights;

typedef struct {
    const char *name;
    int rank, shape[4];
    float spread; // seeded values lie within this of `centre`
    float centre;
    bool is_statistic; // measured in training rather than learned, so not in Graph.weight_count
    bool can_wait;     // nothing reads the numbers before weights_finish()
} WeightRequest;

// A .safetensors file, or else a blob. Adds it to the graph's files.
Weights *weights_from_file(Graph *graph, const char *path, Location named_at);
Weights *weights_from_seed(Graph *graph, int seed);
// As a blob in memory.
Weights *weights_from_floats(Graph *graph, const float *values, size_t count);
// Gives the likely reason, should the file turn out to have the wrong length or shapes.
void weights_advise(Weights *weights, const char *advice);

// The requests for a convolution's "<prefix>.weight", of shape [output][input / groups][y][x], and its "<prefix>.bias".
WeightRequest weights_of_conv(Context *context, const char *prefix, const int shape[4]);
WeightRequest weights_of_bias(Context *context, const char *prefix, int channels);

// A blob gives its tensors in the order of their first requests. A name asked for again gives the same numbers, which
// Graph.weight_count counts once. Fails at `graph->where`.
const float *weights_take(Weights *weights, WeightRequest request);
// Whether a safetensors file has a tensor of this name.
bool weights_have(const Weights *weights, const char *name);
// Generates the seeded numbers that could wait, which spares that for a model that is refused.
// Fails if a blob was shorter or longer than all that was taken. Lists the tensors in a graph for training.
void weights_finish(const Weights *weights);

// What has been taken, in order.
typedef struct {
    WeightRequest request;
    const float *values;
} WeightTensor;

typedef LIST(WeightTensor) WeightTensors;

WeightTensors weights_taken(const Weights *weights);
size_t weight_request_count(const WeightRequest *request);
// Appends a safetensors file of F32 tensors.
void weights_write(Text *file, WeightTensors tensors);

#endif
