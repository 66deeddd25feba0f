// What the parts of `kiln expand` share.
#ifndef KILN_COMPILER_EXPAND_WRITER_H
#define KILN_COMPILER_EXPAND_WRITER_H

#include "compiler/import/model.h"

typedef struct {
    Context *context;
    Graph *graph;
    const char **names; // for each stage, in the model being written
    Text code;
    WeightTensors tensors;
    Table function_bodies; // text -> position in `functions`
    StringList functions;
    Table function_names;
} Writer;

// writer.c

// A stage's name, in quotes.
const char *stage_json(const Writer *writer, int stage);
// Infinities become the largest floats.
const char *float_text(Context *context, float value);
// One number if both are the same.
const char *pair_json(Context *context, int x, int y);
const char *grid_json(Context *context, const Grid *grid);

// These two give a map as the members of a layer, from "type" on.

// recognize.c: as a layer that is not a function call, or NULL if none builds the same code. For an activation,
// `*activation` is set to the members that would add it to another layer.
const char *recognize_layer(Writer *writer, int stage, const char **activation);
// Whether the map only rounds its one source to its format.
bool recognize_rounding(Writer *writer, int stage);

// function.c: as a call of a pixel function, which is added to the writer's code.
const char *write_function_layer(Writer *writer, int stage);

#endif
