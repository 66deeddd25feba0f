// What the options mean for importing and compiling a model.
#ifndef KILN_CLI_MODEL_OPTIONS_H
#define KILN_CLI_MODEL_OPTIONS_H

#include "cli/options.h"
#include "compiler/compile.h"

// Gives the inputs the ranges from --range and --calibrate, and returns the files that it read.
StringList options_set_ranges(Context *context, const Options *options, Graph *graph);
// Imports the model, and sets those ranges.
Graph *options_import_model(Context *context, const Options *options);
// The one profile asked for, else the one that the schedule names, else NULL.
const char *options_profile_name(Context *context, const Options *options);
CompileOptions options_for_compiler(const Options *options, const Profile *profile);
// compile_graph(), with any warning printed.
Program *compile_and_warn(Context *context, const Graph *graph, const CompileOptions *options);

#endif
