#include "cli/model_options.h"

#include "cli/inputs.h"
#include "compiler/import/import.h"
#include "compiler/settings.h"

#include <stdio.h>
#include <stdlib.h>

static void apply_range(Context *context, Graph *graph, const char *text) {
    const char *equals = strrchr(text, '='), *numbers = equals ? equals + 1 : text;
    char *colon, *end = NULL;
    float low = strtof(numbers, &colon), high = *colon == ':' ? strtof(colon + 1, &end) : 0;
    if (colon == numbers || !end || end == colon + 1 || *end)
        fail(context, NOWHERE, "--range takes [NAME=]LOW:HIGH, such as 0:255, not '%s'", text);
    settings_apply_range(graph, equals ? arena_printf(context, "%.*s", (int)(equals - text), text) : NULL, low, high);
}

StringList options_set_ranges(Context *context, const Options *options, Graph *graph) {
    for (int i = 0; i < options->ranges.count; i++)
        apply_range(context, graph, options->ranges.items[i]);
    return inputs_calibrate(context, graph, options);
}

Graph *options_import_model(Context *context, const Options *options) {
    Graph *graph = import_model(context, options->model);
    options_set_ranges(context, options, graph);
    return graph;
}

const char *options_profile_name(Context *context, const Options *options) {
    if (options->profiles.count > 1)
        fail(context, NOWHERE, "this command takes one profile");
    if (options->schedules.count > 1)
        fail(context, NOWHERE, "this command takes one schedule");
    if (options->profiles.count)
        return options->profiles.items[0];
    const Profile *profile =
        options->schedules.count ? schedule_open(context, options->schedules.items[0]).profile : NULL;
    return profile ? profile->name : NULL;
}

CompileOptions options_for_compiler(const Options *options, const Profile *profile) {
    return (CompileOptions){.profile = profile,
                            .schedule_path = options->schedules.count ? options->schedules.items[0] : NULL,
                            .no_fuse = options->no_fuse,
                            .dump_pass = options->dump_pass,
                            .dump = options->dump,
                            .external_weights = options->external_weights};
}

Program *compile_and_warn(Context *context, const Graph *graph, const CompileOptions *options) {
    Program *program = compile_graph(context, graph, options);
    if (program->schedule->warning)
        fprintf(stderr, "%s\n", program->schedule->warning);
    return program;
}
