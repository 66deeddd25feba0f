// What the parts of the ONNX importer share.
//
// Import runs the ONNX graph once, on tensors whose image dimensions are left open. Such a tensor is a small array of
// elements, each of which says what every pixel holds: a number, a channel of a stage, or a formula in sizes, pixel
// coordinates and parameters. So one implementation of Transpose, Slice or Concat serves weights, size arithmetic and
// images in any layout, and a stage is added only where something is computed for each pixel.
#ifndef KILN_COMPILER_IMPORT_ONNX_IMPORTER_H
#define KILN_COMPILER_IMPORT_ONNX_IMPORTER_H

#include "compiler/import/onnx.h"
#include "compiler/import/onnx_file.h"
#include "ir/layers.h"

enum {
    MAX_RANK = 8,
    MAX_ELEMENTS = 1 << 26, // in one tensor
    MAX_ONNX_INPUTS = 64,
    MAX_NODE_ARGUMENTS = MAX_CHANNELS, // inputs, outputs or attributes
    FAR = 1 << 28,                     // integers saturate here; ONNX writes "to the end" as a huge index
};

enum { ELEMENT_NUMBER = -1, ELEMENT_FORMULA = -2 };

typedef struct {
    int stage; // or one of the two constants above
    union {
        int channel;
        float number; // integers and bools too
        int formula;  // a float node of Importer.formulas
    };
} Element;

// Bit `axis` of a Dimension's `spans`.
enum { SPANS_X = 1, SPANS_Y = 2, SPANS_IMAGE = 3 };

// Its length is `count` times the image extents that it spans, nested as [count][y][x].
typedef struct {
    int count, spans;
} Dimension;

typedef struct {
    int rank;
    Dimension dimensions[MAX_RANK];
    Grid grid; // only the axes that a dimension spans mean anything
} Shape;

// Memory that is freed once no node will read it.
typedef struct {
    Context *context; // NULL from then on
    int64_t bytes;
    int last_reader; // a position in Importer.nodes
} Storage;

// Elements on a BASE_UNIT stage are the same for every pixel. Any other stage has the extents of the shape's grid.
typedef struct {
    Shape shape;
    int type;                // ONNX_TYPE
    int count;               // the product of the dimensions' counts
    const Element *elements; // in row-major order
    const char *name;        // for the stage that onnx_stage() may add
    int stage;               // what onnx_stage() returned, or -1
    bool reduced_early;      // it holds a reduction over the whole image, which the next node only has to reshape
    Storage *storage;        // of the elements; NULL if they last until import ends
} Value;

// A name in the ONNX graph.
typedef struct {
    const char *name;
    const Onnx__TensorProto *initializer; // decoded when first used
    int producer;                         // index into the file's nodes, or -1
    Value *value;                         // NULL until computed, and for ever if the producer was refused
    uint64_t inputs;                      // the model inputs that its size may come from, one bit each
    int last_reader;                      // a position in Importer.nodes; past them all for an output
    bool is_read;                         // by a node that the outputs need, or as an output
    bool in_branch;                       // of an If node
    bool counted;                         // in Graph.weight_count
} Slot;

// The nodes of one op that were refused.
typedef struct {
    const char *op, *node, *cause; // of the first
    int count;
} Refusal;

// What a whole model's file leaves open about its inputs, and a node has just shown to be guessed wrongly.
typedef struct {
    bool channels;   // a convolution got the wrong number of channels
    uint64_t inputs; // these inputs must be `ratio` times as large, and on `base`
    Ratio ratio[2];
    Base base;
} Correction;

typedef struct {
    Context *context; // dies when import ends; what stages keep belongs in the graph's
    Graph *graph;
    OnnxFile *file;
    const char *prefix; // of stage names

    LIST(Slot) slots;
    Table slot_names;
    LIST(const Onnx__NodeProto *) nodes; // those that the outputs need, producers first
    LIST(Refusal) refusals;
    int failed_nodes; // each leaves its memory behind
    OnnxBudget *budget;
    LIST(Storage *) storages; // not yet freed
    int64_t held_bytes;       // by them, and by what was too small for one

    MapBuilder *formulas; // never finished. The `stage` of a NODE_SIZE is an index into `sized_grids`
    LIST(Grid) sized_grids;
    int declared[BASE_COUNT][2]; // the base size that the model was exported at, or zero
    int declared_batch;          // likewise
    int first_node_stage;        // earlier stages are not the file's
    bool guessed_channels;       // of some input
    uint64_t guessed_sizes;      // these inputs are on the display grid until a node tells their size
    uint64_t scaled_sizes;       // those of them whose size is known as a multiple of another's
    Correction correction;
    bool depends_on_padding; // a coarser Graph.padding would have given simpler stages

    // The node in hand.
    const Onnx__NodeProto *node;
    int position;     // in `nodes`; inside a branch, that of its If
    const char *name; // for its stages
    Value **inputs;   // NULL where left out
    Value **outputs;
    int input_count, output_count;
    bool *attribute_read;
} Importer;

// One element of an elementwise op: from the operands' float values in `builder` to the result's.
typedef int (*Rule)(Importer *importer, MapBuilder *builder, const int *x);

enum {
    OP_LEARNS = 1,    // the inputs after the first count as weights
    OP_RESAMPLES = 2, // the result's size comes from the last input, if that has a size to give
    OP_TO_BOOL = 4,   // a rule's result type; otherwise it is that of the last operand
    OP_SCALES = 8,    // a product or a quotient
};

// An ONNX op has either a function that returns its first output, or a rule that is applied to its broadcast inputs.
typedef struct {
    const char *name;
    int least_inputs, most_inputs;
    Value *(*import)(Importer *importer);
    Rule rule;
    int flags;
} OnnxOp;

// Each ends with a row of zeros.
extern const OnnxOp onnx_elementwise_ops[], onnx_shape_ops[], onnx_reshape_ops[], onnx_index_ops[], onnx_window_ops[],
    onnx_resize_ops[], onnx_reduce_ops[], onnx_normalize_ops[];

// onnx_nodes.c: running the graph.

// Indexes the file's names and orders its nodes.
Importer *onnx_importer_create(Context *context, Graph *graph, OnnxFile *file, OnnxBudget *budget, const char *prefix);
// NULL if the graph has no such name. An If node adds names, which moves the slots.
Slot *onnx_slot(Importer *importer, const char *name);
// Runs every node once the inputs' slots have values. Returns false if it stopped for a correction; otherwise fails
// with all that was refused, if anything was.
bool onnx_run_nodes(Importer *importer);
Value *onnx_named_value(Importer *importer, const char *name);

// onnx_arguments.c: the inputs and attributes of the node in hand. Attributes that are never read refuse the node.

// Fails at the node in hand.
#define REFUSE(importer, ...) fail((importer)->context, (importer)->graph->where, __VA_ARGS__)

typedef struct {
    const int *items;
    int count; // -1 if absent
} Integers;

// NULL if left out.
Value *onnx_input(const Importer *importer, int index);
// NULL if absent. `type` is an ONNX_ATTRIBUTE.
const Onnx__AttributeProto *onnx_attribute(Importer *importer, const char *name, int type);
int onnx_int(Importer *importer, const char *name, int absent);
float onnx_float(Importer *importer, const char *name, float absent);
// The position of a string attribute among `choices`, which are separated by spaces; zero if absent.
int onnx_choice(Importer *importer, const char *name, const char *choices);
// For an attribute that cannot change the result.
void onnx_ignore(Importer *importer, const char *name);
// Input `index` if it is given, else attribute `name`: later opsets turned many attributes into inputs. Either may be
// left out, as -1 or NULL. Returns NULL if the node has neither.
Value *onnx_argument(Importer *importer, int index, const char *name);
Integers onnx_integers(Importer *importer, int index, const char *name);
// Element `index` of a constant.
int onnx_integer(Importer *importer, const Value *value, int index);
// Counts negative axes from the end.
int onnx_axis(Importer *importer, int axis, int rank);
// One bit for each axis.
int onnx_axis_set(Importer *importer, Integers axes, int rank);
// Likewise, for the first input's dimensions from `first` on.
int onnx_axes_from(Importer *importer, int first);
// The name for one of several stages that the node adds.
const char *onnx_part_name(Importer *importer, const char *part);

// onnx_budget.c: time and memory, which are counted before they are spent. These fail past a limit.

// For work that is about to be done. A step is about the time that one element of a tensor takes.
void onnx_work(const Importer *importer, int64_t steps);
bool onnx_is_overspent(const Importer *importer);
// Fails if the nodes read more stored numbers than could be kept, before any is decoded.
void onnx_check_stored(const Importer *importer, double count);
// Zeroed memory that lasts while the node in hand runs, or until a later `last_reader` is set in `*storage`.
void *onnx_allocate(Importer *importer, int64_t count, size_t size, Storage **storage);
#define TEMPORARY(importer, Type, count) ((Type *)onnx_allocate(importer, count, sizeof(Type), &(Storage *){0}))
// Zeroed floats in the graph's memory.
float *onnx_allocate_weights(Importer *importer, int64_t count);
// Frees what only the nodes before the one in hand have read.
void onnx_free_unread(Importer *importer);

// onnx_value.c: tensors.

static inline Element onnx_number(float number) {
    return (Element){ELEMENT_NUMBER, .number = number};
}

static inline int onnx_saturate(double number) {
    return (int)fmax(fmin(number, FAR), -FAR);
}

// The axis of a dimension that spans just one.
static inline int onnx_spanned_axis(int spans) {
    return spans == SPANS_Y;
}

int onnx_spans(const Shape *shape);
// The product of the counts of dimensions `first` to `end` - 1.
int onnx_count_between(const Shape *shape, int first, int end);
void onnx_append_dimension(Importer *importer, Shape *shape, Dimension dimension);
// Such as "[1, 3, height, width]".
const char *onnx_describe(Importer *importer, const Shape *shape);
// The length that a dimension had at the size of a fixed export; zero if the export was not fixed.
int onnx_declared_length(const Importer *importer, const Shape *shape, int dimension);
int onnx_declared_side(const Importer *importer, const Grid *grid, int axis);

// The caller fills in `*elements`.
Value *onnx_value(Importer *importer, const Shape *shape, int type, Element **elements);
// The same elements in a shape with the same count.
Value *onnx_view(Importer *importer, const Value *value, const Shape *shape);
Value *onnx_scalar(Importer *importer, float number);
Value *onnx_tensor_value(Importer *importer, const Onnx__TensorProto *tensor);
// The stage's channels in order, on its grid.
Value *onnx_stage_value(Importer *importer, int stage, Shape shape, int type);
bool onnx_is_constant(const Value *value);
bool onnx_reads_stages(const Value *value);
// A constant's numbers, in the graph's memory. `role` names it in the error if it is not constant.
float *onnx_numbers(Importer *importer, const Value *value, const char *role);

// For each element of `shape`, the sum of its indices times `strides`.
int *onnx_strided_indices(Importer *importer, const Shape *shape, const int *strides);
Value *onnx_transpose(Importer *importer, const Value *value, const int *order);
// Gives `shape` the axes of `other`'s grid that only `other` spans, and joins those that both span.
void onnx_join_grids(Importer *importer, Shape *shape, const Shape *other);
Shape onnx_broadcast_shapes(Importer *importer, const Shape *a, const Shape *b);
Value *onnx_expand(Importer *importer, const Value *value, const Shape *shape);

// onnx_stages.c: from tensors to stages.

// Whether the elements are equally spaced channels of one stage.
bool onnx_as_channel(const Value *value, Channel *channel);
// The grid of a stage that holds a tensor of this shape.
Grid onnx_stage_grid(Importer *importer, const Shape *shape);
// The element's value in a map on `grid`.
int onnx_emit_element(Importer *importer, MapBuilder *builder, const Grid *grid, Element element);
// A stage whose channels are the elements.
int onnx_stage(Importer *importer, Value *value);
// Fails unless the shape is [batch, channels, height, width].
void onnx_require_nchw(Importer *importer, const Value *value);
// onnx_stage(), for an op that needs that shape.
int onnx_nchw_stage(Importer *importer, Value *value);
// A new stage as a tensor like `like`, with as many channels in dimension 1 as the stage needs.
Value *onnx_nchw_value(Importer *importer, int stage, const Value *like);
// Applies `rule` to the broadcast operands. Adds a stage only if one of them reads a stage.
Value *onnx_apply(Importer *importer, const char *name, Rule rule, Value *const *operands, int count, int type);

// Pixel x of the result is pixel step * x - before of the source.
typedef struct {
    int before[2]; // formulas that take few values
    int step[2];
    Grid grid;
    Border border;
    float fill; // replaces the zero of BORDER_ZERO
} Shift;

int onnx_shift(Importer *importer, const char *name, int source, const Shift *shift);

// onnx_formula.c: scalars that are known before any pixel is read. Formulas are nodes of Importer.formulas.

enum { PROBED_SIZES = 8192 };

// A formula made ready to evaluate.
typedef struct {
    const Node *nodes; // the last is the result
    Scalar *values;
    int count;
    int spans; // the axes of the sizes in it
    Base base; // of those sizes; BASE_COUNT if they differ
    bool has_coordinates, has_parameters;
} Formula;

typedef struct {
    int size[BASE_COUNT][2];
    int coordinate;        // on either axis
    const float *operands; // for NODE_TABLE, which stands for an operand of a rule
} Point;

// Int: the padded extent of a grid.
int onnx_size_formula(Importer *importer, const Grid *grid, int axis);
// Float: the length of a dimension.
int onnx_length_formula(Importer *importer, const Shape *shape, int dimension);
int onnx_element_formula(Importer *importer, Element element);
// A number if the formula has the same value at every size.
Element onnx_formula_element(Importer *importer, int formula);
Formula onnx_prepare_formula(Importer *importer, int formula);
// Probe `index` of PROBED_SIZES. In it, the formula's own base size is index + 1, padded.
Point onnx_probe(const Importer *importer, const Formula *formula, int index);
// Returns false if an image whose size it uses would be empty.
bool onnx_evaluate(const Importer *importer, const Formula *formula, const Point *point, Scalar *result);
// Copies the formula into a map on `grid`.
int onnx_emit_formula(Importer *importer, MapBuilder *builder, const Grid *grid, int formula);
// The padded extent of a stage's grid, in a map on `grid`. Unlike map_size(), it is not zero for invalid state.
int onnx_emit_size(Importer *importer, MapBuilder *builder, const Grid *grid, int stage, int axis);
// The least and greatest values of a float formula of sizes.
void onnx_formula_range(Importer *importer, int formula, int range[2]);
// Sets the base of `grid`, and one axis, to the extent that a float formula of sizes computes. Returns that axis.
int onnx_fit_extent(Importer *importer, int formula, Grid *grid);

// onnx_fixed.c: numbers that a fixed-size export computed from its size. These do nothing in other exports.

// Each holds the model to its declared size if it finds such a number: in the two inputs of the node in hand, in the
// pixels that a slice cuts from one end of a declared side, or in the grid of a GridSample.
void onnx_check_factors(Importer *importer);
void onnx_check_cut(Importer *importer, int pixels, int side);
void onnx_check_sample_grid(Importer *importer, const Value *grid);
// Broadcasts a constant that differs from pixel to pixel, as formulas of the coordinates. `strides` are its own for
// each dimension of `shape`, and zero along the image.
Value *onnx_ramps(Importer *importer, const Value *value, const Shape *shape, const int *strides);

// Shared between ops.

// The image axis of a dimension, which must be just that side.
int onnx_side_axis(Importer *importer, const Shape *shape, int dimension);
// onnx_fit_extent(), for a formula that must be of `axis`.
void onnx_fit_side(Importer *importer, int formula, Grid *grid, int axis);
// Element `index` of a constant shape, less the batch that an export with a fixed one has written into it.
int onnx_length_for_one_image(Importer *importer, const Value *lengths, int index);
// A tensor of lengths as a shape.
Shape onnx_shape_from(Importer *importer, const Value *lengths);
// A vector as a tensor of `rank` dimensions that lies along `axis`; a scalar stays one.
Value *onnx_along_axis(Importer *importer, Value *vector, int axis, int rank);
// Over the dimensions in `axes`, one bit each, which are kept with length one.
Value *onnx_reduce(Importer *importer, const char *name, Value *value, int axes, ReduceKind kind);

#endif
