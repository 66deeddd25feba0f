// The Graph: what a model computes, with nothing about how. A stage is an image of float channels on a grid; stages
// are named by index and read only earlier ones. Only `state` refers forwards, to what it remembers.
//
// Every stage is computed over its *padded* extent: its grid at the padded base size. Its *logical* extent is the part
// that corresponds to the caller's pixels. Inputs repeat their edge into the padding, and outputs are cropped.
#ifndef KILN_IR_GRAPH_H
#define KILN_IR_GRAPH_H

#include "ir/grid.h"
#include "ir/learned.h"
#include "ir/ops.h"
#include "ir/table.h"
#include "ir/text.h"

enum {
    MAX_STAGES = 16384,
    MAX_CHANNELS = 1024,
    MAX_MAP_NODES = 65536,
    MAX_MODEL_NODES = 1 << 20, // in all the maps that one import builds
    MAX_NAME_BYTES = 4096,
    MAX_KERNEL_SIDE = 64, // of a convolution
    MAX_OFFSET = 4096,    // of a read, and of padding
    MAX_STATE_AGE = 8,
    MAX_PARAMETER_FLOATS = 1024,
};

typedef enum { FORMAT_FLOAT32, FORMAT_FLOAT16, FORMAT_UNORM8 } Format;
// How the model's author lays out a tensor file. It means nothing to the Graph, where a channel is an index.
typedef enum { LAYOUT_NCHW, LAYOUT_NHWC } TensorLayout;

// What a read gives outside its source's padded extent. Reflection does not repeat the edge: -1 reads 1.
typedef enum { BORDER_ZERO, BORDER_CLAMP, BORDER_REFLECT } Border;

// On one axis, pixel x reads source pixel floor(n / divide), with n = multiply * x + offset, and adds
// channel_step * (n mod divide) to the channel. This describes offsets, pools, upsampling and shuffles.
typedef struct {
    int multiply, offset, divide, channel_step;
} AxisAccess;

typedef struct {
    AxisAccess axis[2];
    Border border;
} Access;

typedef enum {
    NODE_CONSTANT,   // `constant`
    NODE_TABLE,      // channelwise maps: `tables[index][channel]`
    NODE_PARAMETER,  // float `index` of the frame's parameters
    NODE_COORDINATE, // int: this pixel's position on axis `index`
    NODE_SIZE,       // int: the extent of `stage` (-1: this one) on axis `index`; zero for invalid state
    NODE_READ,       // `stage` through `access`: a known footprint, so it fuses
    NODE_FETCH,      // `stage` at the int pixel (operands[0], operands[1]), clamped to its extent
    NODE_SAMPLE,     // `stage` filtered bilinearly at the UV (operands[0], operands[1]), clamped to its logical extent
    NODE_OP,         // `op` of the operands
} NodeKind;

// One scalar in a map's straight-line code. Operands are earlier nodes. Unused fields are zero, unused operands -1.
typedef struct {
    NodeKind kind;
    ScalarType type;
    Op op;
    int operands[3];
    Scalar constant;
    int index;
    int stage;
    int channel, channel_stride; // output channel c of a channelwise map reads channel + c * channel_stride
    int padded;                  // NODE_SIZE, NODE_FETCH: the padded extent rather than the logical one
    Access access;
} Node;

typedef struct {
    bool channelwise; // one result, evaluated for each channel; else one result a channel
    const Node *nodes;
    int node_count;
    const int *results;
    const float *const *tables;
    int table_count;
} Map;

// Cross-correlation with zero padding, as in ONNX and PyTorch.
typedef struct {
    int source;
    int size[2], stride[2], dilation[2], pad_before[2], pad_after[2];
    int groups;
    const float *weights; // [output][input / groups][y][x]
    const float *bias;    // [output]
} Conv;

typedef enum { REDUCE_MEAN, REDUCE_MAX, REDUCE_SUM } ReduceKind;

// Over each channel's padded extent. As imported, the result is 1x1. A pass may make it N x 1, where pixel i covers
// rows i, i + N and so on.
typedef struct {
    int source;
    ReduceKind kind;
} Reduce;

// The value that `source` had `age` frames ago, with the extents of that frame. Until that many frames have run since
// a reset it is invalid: its size is zero, and every read of it gives zero.
typedef struct {
    int source, age;
} State;

typedef enum { STAGE_INPUT, STAGE_STATE, STAGE_CONV, STAGE_MAP, STAGE_REDUCE } StageKind;

// How a convolution adds up its products. Chained sums add SUM_CHAIN pairs of them in fp16, and those totals in fp32.
typedef enum { SUMS_FLOAT, SUMS_CHAINED, SUMS_HALF } Sums;
enum { SUM_CHAIN = 12 };

typedef struct {
    StageKind kind;
    const char *name; // unique
    Location where;
    int channels;
    Grid grid;
    Format format; // its values fit this format exactly
    union {
        int input; // index into Graph.inputs
        State state;
        Conv conv;
        Map map;
        Reduce reduce;
    };
    // Set by passes.
    int origin;      // the imported stage that has the same value, or -1
    bool half;       // may be held as fp16; a conv's operands may be fp16 too
    bool filtered;   // samples of it may use the hardware's filter
    bool half_maths; // a channelwise map computes in fp16; a conv's sums are fp16 on matrix units
    Sums sums;       // a conv's, without matrix units
} Stage;

typedef struct {
    const char *name;
    int channels;
    Grid grid;
    Format format;
    TensorLayout layout;
    float range[2];   // what the kernels must handle; equal ends mean 0 to 1
    float typical[2]; // what generated test data spans; equal ends mean `range`
    int stage;        // set by graph_add_input()
} Input;

typedef struct {
    const char *name;
    int stage;
    Format format;
    TensorLayout layout;
} Output;

// A per-frame constant of `count` floats.
typedef struct {
    const char *name;
    int count;
    const float *defaults;
    float range[2]; // what tests vary it over; equal ends mean it stays at its default
    int offset;     // among the frame's parameter floats; set by graph_add_parameter()
} Parameter;

// How the frames that a model learned from were rendered. The plan passes it on to the host.
typedef struct {
    float jitter_amplitude; // in render pixels
    float mip_offset;       // added to log2(render / display)
} Rendering;

#define USUAL_RENDERING ((Rendering){0.5f, -1.0f})

typedef struct {
    Context *context;
    const char *name; // for generated files and identifiers
    const char *note; // the author's description, or NULL
    Rendering rendering;
    LIST(Stage) stages;
    LIST(Input) inputs;
    LIST(Output) outputs;
    LIST(Parameter) parameters;
    int parameter_floats;
    int64_t weight_count;           // the model's learned numbers, as its importer counts them
    Learned *learned;               // NULL unless imported for training; passes take no such graph
    Padding padding[BASE_COUNT][2]; // by axis
    int fixed_size[BASE_COUNT][2];  // the only size at which the model is right; zero where any will do
    const char *fixed_cause;        // why, for errors
    LIST(const char *) files;       // everything that import read
    Table names;                    // stage name -> stage
    Table kept;                     // while building: a stage and a format -> the stage that state remembers
    int spare_nodes;                // how many more map nodes may be built; negative if there is no limit
    Location where;                 // importers keep this current: new stages and the builders' errors use it
} Graph;

// The run-time sizes. `display` is ignored by a graph that does not use it.
typedef struct {
    int render[2], display[2];
} FrameSize;

typedef struct {
    int logical[2], padded[2];
} Size;

// Building. These check what a user's file can get wrong, and fail() at `graph->where`. A name that is taken gets a
// numeric suffix. Arrays passed in are kept, not copied. Maps are built with map_builder.h, common ones with layers.h.

Graph *graph_create(Context *context, const char *name);
int graph_add_stage(Graph *graph, Stage stage);
// Returns the stage to read: the input with NaN and infinity replaced by zero.
int graph_add_input(Graph *graph, Input input);
// Returns the offset of its first float. NULL defaults mean zeros.
int graph_add_parameter(Graph *graph, Parameter parameter);
// Zero strides, dilations and groups mean one; a NULL bias means zeros.
int graph_add_conv(Graph *graph, const char *name, Conv conv, int channels);
int graph_add_reduce(Graph *graph, const char *name, int source, ReduceKind kind);
// A state is declared before it is read, and bound once the stage that it remembers exists.
int graph_add_state(Graph *graph, const char *name, int channels, Grid grid, int age);
// What is remembered is rounded to `format`, and never NaN or infinite.
void graph_bind_state(Graph *graph, int state, int source, Format format);
// Rounds and saturates to the output's format.
void graph_add_output(Graph *graph, Output output);

// `grid` after one more step on each axis.
Grid graph_derive_grid(Graph *graph, Grid grid, ExtentStep x, ExtentStep y);
// Pads the inputs as needed for two grids to have the same extents, and returns the simpler one.
Grid graph_join_grids(Graph *graph, Grid a, Grid b);
// Allows only this size, on the axes where it is not zero.
void graph_fix_size(Graph *graph, Base base, const int size[2], const char *cause);

// Queries.

static inline const Stage *graph_stage(const Graph *graph, int stage) {
    return &graph->stages.items[stage];
}

static inline bool node_reads(const Node *node) {
    return node->kind == NODE_READ || node->kind == NODE_FETCH || node->kind == NODE_SAMPLE;
}

// Whether a node is the same read as `before`, of the next channel.
static inline bool node_continues(const Node *node, const Node *before) {
    return node->kind == NODE_READ && before->kind == NODE_READ && node->stage == before->stage &&
           node->channel == before->channel + 1 && memcmp(&node->access, &before->access, sizeof node->access) == 0;
}

static inline int map_result_count(const Stage *stage) {
    return stage->map.channelwise ? 1 : stage->channels;
}

// -1 if there is none.
int graph_find_stage(const Graph *graph, const char *name);
bool graph_uses_display(const Graph *graph);
// For each stage, how many frames of its value the states remember.
int *graph_history_depths(Context *context, const Graph *graph);
// The largest of those; zero without state.
int graph_longest_age(const Graph *graph);
// The distinct stages whose pixels `stage` reads in this frame.
IntList graph_sources(Context *context, const Graph *graph, int stage);
Size graph_size(const Graph *graph, const Grid *grid, FrameSize frame);
// `frame`, with the sides that the model fixes in place of its own.
FrameSize graph_fixed_size(const Graph *graph, FrameSize frame);
// Fails unless the model allows this size, and every stage has from 1 to MAX_IMAGE_SIDE pixels a side at it.
void graph_check_size(const Graph *graph, FrameSize frame);
// A fresh copy of all `parameter_floats`.
float *graph_default_parameters(Context *context, const Graph *graph);
// Multiply-adds of one output pixel, for all channels; zero for other stages than convolutions.
int64_t graph_conv_macs(const Graph *graph, int stage);
const char *format_name(Format format);
const char *border_name(Border border);

// Fails if the graph breaks a rule in this file.
void graph_verify(const Graph *graph);
void graph_print(const Graph *graph, Text *text);
// Such as "render", "display" or "render (w/2, h/2)".
const char *grid_describe(Context *context, const Grid *grid);

#endif
