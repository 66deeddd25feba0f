// The temporal upscaler's description, which is a shorthand for model JSON. docs/upscaler.md defines it.
#ifndef KILN_COMPILER_IMPORT_UPSCALER_H
#define KILN_COMPILER_IMPORT_UPSCALER_H

#include "compiler/import/template.h"
#include "compiler/import/weights.h"

// Whether a file's top level is a description rather than a model.
bool upscaler_is_described(const Json *root);
// For template_read_file(): the rule of the key "unguided".
const Json *upscaler_stand_in(const Json *base, const Derived *derived);
// The description in a model file, laid over its bases. NULL for any other kind of model.
const Json *upscaler_read_file(Context *context, const char *path);
// The description as a file that needs no base. It names `weights_file`, unless its weights come from a seed.
const char *upscaler_standalone(const Json *description, const char *weights_file);
// The members of the model that `description` stands for, from "inputs" to "outputs", as text without outer braces.
const char *upscaler_members(const Json *description);
// Fills an empty graph, and returns the weights that it took.
Weights *upscaler_import(Graph *graph, const char *path, const Json *description);

#endif
