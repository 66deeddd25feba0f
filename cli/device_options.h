// What --device, --validate and --profile mean for the commands that run kernels.
#ifndef KILN_CLI_DEVICE_OPTIONS_H
#define KILN_CLI_DEVICE_OPTIONS_H

#include "cli/device.h"
#include "cli/model_options.h"

// NULL for --device cpu.
Device *device_from_options(Context *context, const Options *options);
// For a `command` that times kernels, which --device cpu cannot.
Device *device_for_timing(Context *context, const Options *options, const char *command);
// Compiles for the profile that --profile means on this device.
Program *device_compile(Context *context, const Device *device, const Graph *graph, const Options *options);
// Prints what the validation layers have reported, if anything, and returns the exit code. `device` may be NULL.
int device_conclude(Context *context, const Device *device);

#endif
