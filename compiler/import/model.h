// Reads model JSON into a Graph. docs/models.md defines the format.
#ifndef KILN_COMPILER_IMPORT_MODEL_H
#define KILN_COMPILER_IMPORT_MODEL_H

#include "compiler/import/json.h"
#include "compiler/import/onnx.h"
#include "compiler/import/pixel/pixel.h"
#include "compiler/import/template.h"
#include "compiler/import/weights.h"

enum { MODEL_VERSION = 1 };

// The words of the format, in the order of their enums.
#define FORMAT_WORDS "float32 float16 unorm8"
#define LAYOUT_WORDS "nchw nhwc"
#define BASE_WORDS "render display unit"

// Fills an empty graph. `weights`, unless NULL, stands in for the model's own.
void model_import(Graph *graph, const Json *root, Weights *weights);
// For the value of a "weights" key: a file's name, or a seed.
Weights *model_open_weights(Graph *graph, const Json *value);
// The optional key "rendering" of a model or an upscaler description.
void model_read_rendering(Graph *graph, const Json *root);

// The rest is shared by model.c, model_layers.c and model_blocks.c.

typedef struct {
    Location where;
    int stage, parameter; // one of them is -1
    const char *name;
} Symbol;

// One use of a block. The prefixes end with a dot; outside all blocks they are empty.
typedef struct Scope {
    const char *names, *weights;
    const struct Scope *outer;
    int depth;
} Scope;

typedef struct {
    Graph *graph;
    const Json *blocks; // or NULL
    Template constants;
    const Scope *scope;
    int block_uses;
    OnnxBudget onnx_budget;
    Weights *weights; // NULL if the model names none
    PixelProgram *program;
    LIST(Symbol) symbols; // inputs, parameters, state and layers share their names
    Table symbol_names;
    int previous; // the stage of the latest layer or, before any, of the first input
} Model;

// With no names, weights, code or blocks.
Model model_begin(Graph *graph);
void model_define(Model *model, Symbol symbol);
// A string that is to become a name, or a part of one.
const char *model_name(const Json *name);
// What a string names, in the innermost scope that has the name.
Symbol model_symbol(const Model *model, const Json *name);
int model_image(const Model *model, const Json *name);
// The file that a string names, beside the file in which it is written.
const char *model_file(const Json *name);
// NULL is the render grid.
Grid model_grid(const Model *model, const Json *value);
// One number, or an array of them.
const float *model_numbers(const Json *value, int *count);

void model_add_layer(Model *model, const Json *json);
// For a layer of type `block`, whose full name and weights' prefix are given. Returns the stage of its result.
int model_add_block(Model *model, const Json *layer, const char *name, const char *weights, int input);

#endif
