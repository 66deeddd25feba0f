#include "cli/device_options.h"

#include "cli/commands.h"

#include <stdio.h>
#include <stdlib.h>

Device *device_from_options(Context *context, const Options *options) {
    const char *text = options->device;
    if (!text)
        return device_open(context, DEVICE_DEFAULT, options->validate);
    if (strcmp(text, "cpu") == 0)
        return NULL;
    if (strspn(text, "0123456789") != strlen(text) || strlen(text) > 4)
        fail(context, NOWHERE, "--device takes cpu or a number from 'kiln devices', not '%s'", text);
    return device_open(context, (int)strtol(text, NULL, 10), options->validate);
}

Device *device_for_timing(Context *context, const Options *options, const char *command) {
    Device *device = device_from_options(context, options);
    if (!device)
        fail(context, NOWHERE, "%s times kernels, so it needs a Vulkan device rather than --device cpu", command);
    return device;
}

Program *device_compile(Context *context, const Device *device, const Graph *graph, const Options *options) {
    const Profile *profile = device_profile(device, options_profile_name(context, options));
    CompileOptions compile = options_for_compiler(options, profile);
    return compile_and_warn(context, graph, &compile);
}

int device_conclude(Context *context, const Device *device) {
    const char *complaint = device ? device_complaint(context, device) : NULL;
    if (complaint)
        fprintf(stderr, "error: %s\n", complaint);
    return complaint ? EXIT_CHECK_FAILED : EXIT_OK;
}
