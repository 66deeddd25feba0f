// Imports an ONNX file: as a whole model, or as one layer of a larger one.
#ifndef KILN_COMPILER_IMPORT_ONNX_H
#define KILN_COMPILER_IMPORT_ONNX_H

#include "ir/graph.h"

// Fills an empty graph, with the file's own inputs and outputs. The caller verifies it.
void onnx_import_model(Graph *graph, const char *path);

// What has been spent on a model's ONNX files, so that no small file takes long or fills memory. It starts as zeros.
typedef struct {
    int64_t steps;
    int64_t weight_bytes; // that stages keep
    int64_t largest_file; // in bytes, with its side files: a larger model may take more steps
} OnnxBudget;

// What feeds one of the file's inputs.
typedef struct {
    const char *name; // the file's name for the input; NULL binds by position
    int stage;        // an image, or -1 for...
    int parameter;    // ...this one of Graph.parameters, which must have as many floats as the input
    Location where;   // for errors in the binding
} OnnxBinding;

typedef struct {
    const char *name; // the file's name for the output
    int stage;
} OnnxOutput;

typedef LIST(OnnxOutput) OnnxOutputs;

// Adds the file's nodes to `graph` as stages named "<name>.<node>", and returns its outputs in the file's order. Every
// input needs a binding. `graph->where` is the place that names the file, and is the same afterwards.
OnnxOutputs onnx_import_layer(Graph *graph, OnnxBudget *budget, const char *name, const char *path,
                              const OnnxBinding *bindings, int binding_count);

#endif
