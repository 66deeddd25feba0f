// `kiln compile`: a client of the public API in compiler/kiln.h.
#include "backends/schema.h"
#include "cli/commands.h"
#include "cli/depfile.h"
#include "cli/model_options.h"
#include "compiler/import/import.h"
#include "compiler/kiln.h"
#include "ir/system.h"
#include "runtime/kiln_plan.h"

#include <stdio.h>
#include <string.h>

static void release_compilation(void *compilation) {
    kiln_compilation_destroy(compilation);
}

// The library takes ranges as numbers, and reading --calibrate's images needs the model. Returns those images' paths.
static StringList resolve_ranges(Context *context, const Options *options, kiln_compile_info *info) {
    if (!options->ranges.count && !options->calibration.count)
        return (StringList){0};
    Graph *graph = import_model(context, options->model);
    StringList images = options_set_ranges(context, options, graph);
    kiln_range *ranges = NEW(context, kiln_range, graph->inputs.count);
    for (const Input *input = graph->inputs.items; input < graph->inputs.items + graph->inputs.count; input++)
        ranges[info->range_count++] = (kiln_range){input->name, input->range[0], input->range[1]};
    info->ranges = ranges;
    return images;
}

// The resolved paths of the outputs that are in the folder already. The compile may have read them, as with --keep on
// the output folder itself, and a rule that depended on one would be a cycle.
static Table existing_outputs(Context *context, const char *folder, const kiln_compilation *compilation) {
    Table outputs = {context};
    if (!path_is_folder(folder))
        return outputs;
    const char *home = path_resolve(context, folder);
    for (size_t i = 0; i < compilation->file_count; i++) {
        const char *output = arena_printf(context, "%s/%s", folder, compilation->files[i].path);
        if (!path_exists(output))
            continue;
        const char *resolved = path_resolve(context, output);
        if (text_starts_with(resolved, home))
            table_set(&outputs, resolved, strlen(resolved), 0);
    }
    return outputs;
}

static void write_depfile(Context *context, const Options *options, const kiln_compilation *compilation,
                          StringList images) {
    const char *folder = options->outputs.items[0];
    Table outputs = existing_outputs(context, folder, compilation);
    StringList dependencies = {0};
    for (size_t i = 0; i < compilation->dependency_count; i++) {
        const char *path = compilation->dependencies[i];
        const char *resolved = outputs.count ? path_resolve(context, path) : path;
        if (table_get(&outputs, resolved, strlen(resolved)) < 0)
            APPEND(context, dependencies, path);
    }
    for (int i = 0; i < images.count; i++)
        APPEND(context, dependencies, images.items[i]);
    const char *manifest = arena_printf(context, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
                                        compilation->files[compilation->file_count - 1].path);
    for (int i = 0; i < dependencies.count && path_exists(options->depfile); i++)
        if (strcmp(path_resolve(context, dependencies.items[i]), path_resolve(context, options->depfile)) == 0)
            fail(context, (Location){options->depfile}, "--depfile would replace this file, which the compile reads");
    depfile_write(context, options->depfile, options->depfile_target ? options->depfile_target : manifest,
                  dependencies);
}

static void print_summary(Context *context, const Options *options, const kiln_compilation *compilation) {
    for (size_t i = 0; i < compilation->plan_count; i++) {
        const kiln_plan *plan = compilation->plans[i];
        fprintf(stderr, "%-16s %u dispatch%s%s%s\n", plan_name(context, plan), plan->dispatch_count,
                plan->dispatch_count == 1 ? "" : "es",
                kiln_has_external_weights(plan) ? (options->keep ? ", kept shaders " : ", shaders ") : "",
                plan->fingerprint);
    }
    fprintf(stderr, "%zu files in %s\n", compilation->file_count, options->outputs.items[0]);
}

int command_compile(Context *context, const Options *options) {
    if (options->outputs.count != 1)
        fail(context, NOWHERE, "'kiln compile' needs one output folder: -o DIR");
    kiln_compile_info info = {.model = options->model,
                              .targets = options->targets.items,
                              .target_count = (size_t)options->targets.count,
                              .profiles = options->profiles.items,
                              .profile_count = (size_t)options->profiles.count,
                              .schedules = options->schedules.items,
                              .schedule_count = (size_t)options->schedules.count,
                              .no_fuse = options->no_fuse,
                              .dump_pass = options->dump_pass,
                              .external_weights = options->external_weights,
                              .keep = options->keep,
                              .dxc = options->dxc,
                              .metal = options->metal};
    StringList images = resolve_ranges(context, options, &info);
    kiln_compilation *compilation = kiln_compile(&info);
    if (!compilation)
        fail(context, NOWHERE, "out of memory");
    context_defer(context, release_compilation, compilation);
    if (compilation->warnings)
        fputs(compilation->warnings, stderr);
    if (compilation->dump)
        fputs(compilation->dump, stdout);
    // First, so that the output stays as it was if this fails.
    if (options->depfile && !compilation->error)
        write_depfile(context, options, compilation, images);
    interrupts_hold();
    bool written = kiln_compilation_write(compilation, options->outputs.items[0]);
    interrupts_release();
    if (!written)
        fprintf(stderr, "%s\n", compilation->error);
    else if (!options->quiet)
        print_summary(context, options, compilation);
    return written ? EXIT_OK : EXIT_BAD_INPUT;
}
