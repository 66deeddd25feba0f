// The command line, parsed. One table in options.c describes every option and says which commands take it.
#ifndef KILN_CLI_OPTIONS_H
#define KILN_CLI_OPTIONS_H

#include "ir/text.h"

typedef struct {
    int width, height; // from 1 to MAX_IMAGE_SIDE
} Dimensions;

typedef LIST(Dimensions) DimensionsList;

// What was not given is zero.
typedef struct {
    const char *program;     // how `kiln` was started; set by main()
    const char *model;       // the first operand
    StringList inputs;       // the other operands: FILE or NAME=FILE
    StringList outputs;      // -o
    StringList expected;     // --expect
    StringList settings;     // --set PARAM=VALUE
    StringList ranges;       // --range [NAME=]LOW:HIGH
    StringList calibration;  // --calibrate [NAME=]FILE
    StringList targets;      // --target
    StringList profiles;     // --profile
    DimensionsList sizes;    // --size
    DimensionsList displays; // --display
    StringList schedules;    // --schedule
    const char *device, *runner, *dump_pass, *weights, *keep, *depfile, *depfile_target, *dxc, *metal;
    int frames, skip, budget;
    bool json, graph, linear, validate, no_fuse, quiet, help;
    bool external_weights; // what `weights` says
    Text *dump;            // what --dump collects; main() prints it
} Options;

// `arguments[0]` is the command's name. Fails on an option that the command does not take, or on a malformed value.
Options options_parse(Context *context, int count, const char *const *arguments);
// Fails unless the text is a number from 1 to `limit`. `what` names it in the message.
int options_count(Context *context, const char *what, const char *text, int limit);
// A line for each option of the command.
void options_describe(Text *text, const char *command);

#endif
