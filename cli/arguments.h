// Arguments of the form NAME=VALUE, matched to a model's inputs, outputs and parameters.
#ifndef KILN_CLI_ARGUMENTS_H
#define KILN_CLI_ARGUMENTS_H

#include "ir/graph.h"

// The inputs, outputs or parameters that NAME=VALUE may name.
typedef struct {
    const char *noun;
    StringList names;
} Names;

Names input_names(Context *context, const Graph *graph);
// Moves `*argument` past NAME= and returns which name that is, or returns -1 if it has none. A path may have an equals
// sign of its own after a folder's name, or if the file exists.
int take_name(Context *context, const Names *all, const char **argument);

// Matches arguments of the form FILE or NAME=FILE to the inputs. Fails unless each gets a file.
const char **files_for_inputs(Context *context, const Graph *graph, StringList arguments);
// Likewise for the outputs. Those without a file get NULL.
const char **files_for_outputs(Context *context, const Graph *graph, StringList arguments);
// Applies --set to a frame's parameters.
void apply_settings(Context *context, const Graph *graph, StringList settings, float *floats);

#endif
