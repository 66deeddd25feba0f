// Reads a compiled folder, and checks that its files belong together.
#include "compiler/folder_format.h"

#include "backends/spirv.h"
#include "backends/unity.h"
#include "backends/weights_asset.h"
#include "compiler/import/import.h"
#include "compiler/settings.h"

#include <string.h>

enum { MAX_PLANS = 256 };

bool folder_is_named_by(const char *path) {
    return path_is_folder(path) || path_has_extension(path, MANIFEST_EXTENSION);
}

static const char *find_manifest(Context *context, const char *path) {
    if (!path_is_folder(path))
        return path;
    StringList names = folder_list(context, path, MANIFEST_EXTENSION);
    if (names.count == 0)
        fail(context, (Location){path}, "'kiln compile' did not write this folder: it has no *%s", MANIFEST_EXTENSION);
    if (names.count > 1)
        fail(context, (Location){path}, "the folder holds %d models; name the *%s file of one", names.count,
             MANIFEST_EXTENSION);
    return arena_printf(context, "%s/%s", path, names.items[0]);
}

typedef struct {
    Graph *graph;
    const Manifest *manifest;
} Ranges;

static void apply_ranges(Context *context, void *argument) {
    (void)context;
    const Ranges *ranges = argument;
    for (int i = 0; i < ranges->manifest->ranges.count; i++) {
        const InputRange *at = &ranges->manifest->ranges.items[i];
        if (at->range[0] != at->range[1])
            settings_apply_range(ranges->graph, at->input, at->range[0], at->range[1]);
    }
}

static const Graph *read_model(Context *context, const Manifest *manifest, const char *path) {
    const char *source = path_beside(context, path, manifest->source);
    Graph *graph = import_model(context, source);
    if (strcmp(folder_fingerprint(context, graph), manifest->fingerprint) != 0)
        fail(context, (Location){source}, "the model or a file that it names has changed since it was compiled");
    context_reading(context, path, apply_ranges, &(Ranges){graph, manifest});
    return graph;
}

static void read_checks(Context *context, Program *program, const char *path) {
    const Checks *checks = schema_json_read(context, &checks_schema, path, FOLDER_VERSION);
    const kiln_plan *plan = &program->plan;
    if (checks->dispatches.count != (int)plan->dispatch_count)
        fail(context, (Location){path}, "it lists %d dispatches, and the plan has %u", checks->dispatches.count,
             plan->dispatch_count);
    program->dispatches = checks->dispatches.items;
    program->uses_half = checks->uses_half;
    program->uses_filtering = checks->uses_filtering;
    for (const NamedValue *at = checks->stored.items; at < checks->stored.items + checks->stored.count; at++) {
        int stage = graph_find_stage(program->imported, at->layer);
        if (stage < 0)
            fail(context, (Location){path}, "the model has no layer '%s'", at->layer);
        if (at->dispatch >= (int)plan->dispatch_count || at->resource >= (int)plan->resource_count ||
            (plan->resources[at->resource].kind == KILN_RESOURCE_BUFFER &&
             (at->plane_channels < 1 || at->plane_channels > MAX_CHANNELS)))
            fail(context, (Location){path}, "the plan has no such place as is given for '%s'", at->layer);
        APPEND(context, program->stored,
               (StoredValue){at->dispatch, at->resource, stage, at->half, at->plane_channels});
    }
}

// The indices within a plan are for the runtime to check, as it does for every plan that it is given.
static bool plan_fits_model(const kiln_plan *plan, const Graph *graph) {
    int inputs = graph->inputs.count, images = inputs + graph->outputs.count;
    if ((int)plan->input_count != inputs || (int)plan->output_count != graph->outputs.count ||
        (int)plan->resource_count < images || (int)plan->parameter_floats != graph->parameter_floats ||
        plan->uses_display != graph_uses_display(graph))
        return false;
    for (int i = 0; i < images; i++) {
        int stage = i < inputs ? graph->inputs.items[i].stage : graph->outputs.items[i - inputs].stage;
        if ((int)plan->resources[i].channels != graph_stage(graph, stage)->channels)
            return false;
    }
    return true;
}

static void check_spirv(Context *context, const kiln_plan *plan, const char *path) {
    for (const kiln_kernel *kernel = plan->kernels; kernel < plan->kernels + plan->kernel_count; kernel++) {
        // A driver may crash on a module that is not valid.
        const char *fault = kernel->spirv_words ? spirv_fault(context, (Spirv){kernel->spirv, kernel->spirv_words},
                                                              (int)plan->requirements.vulkan_minor)
                                                : "it is empty";
        if (fault)
            fail(context, (Location){path}, "kernel '%s' is not valid SPIR-V: %s", kernel->name, fault);
    }
}

static const char *source_path(Context *context, const kiln_plan *plan, const char *plan_path, uint32_t kernel,
                               Target target) {
    if (target == TARGET_UNITY)
        return path_beside(context, plan_path,
                           arena_printf(context, "../" UNITY_FOLDER "%s", unity_compute_path(context, plan)));
    return folder_kernel_path(context, plan_path, &plan->kernels[kernel], target);
}

static bool has_code(Context *context, const kiln_plan *plan, const char *path, Target target) {
    const Profile *profile = profile_named(plan->profile);
    if (target == TARGET_SPIRV || !plan->kernel_count)
        return plan->kernel_count && plan->kernels[0].spirv_words;
    return profile && targets_for_profile(TARGET_BIT(target), profile, true) &&
           path_exists(source_path(context, plan, path, 0, target));
}

static const char *const *read_sources(Context *context, const kiln_plan *plan, const char *path, Target target) {
    const char **sources = NEW(context, const char *, plan->kernel_count);
    for (uint32_t i = 0; i < plan->kernel_count; i++) {
        if (i && target == TARGET_UNITY) {
            sources[i] = sources[0];
            continue;
        }
        const char *file = source_path(context, plan, path, i, target);
        Bytes bytes = file_read(context, file, NOWHERE);
        sources[i] = text_from_utf8(context, file, bytes.data, bytes.size);
    }
    return sources;
}

// What is checked is the plan's own copy of the weights, so the file that ships must hold the same.
static void check_weights_file(Context *context, const kiln_plan *plan, const char *plan_path) {
    const char *path = path_beside(context, plan_path, arena_printf(context, "../%s", plan->weights_file));
    Bytes found = file_read(context, path, NOWHERE), wanted = weights_asset(context, plan);
    if (found.size != wanted.size || memcmp(found.data, wanted.data, wanted.size) != 0)
        fail(context, (Location){path}, "it is damaged, or comes from another compile than the rest of the folder");
}

// NULL if the plan was not compiled for the target.
static Program *read_program(Context *context, const Graph *graph, const char *path, Target target) {
    Program *program = NEW(context, Program, 1);
    program->imported = graph;
    program->plan = *(kiln_plan *)schema_json_read(context, &schema_plan, path, KILN_PLAN_VERSION);
    const kiln_plan *plan = &program->plan;
    if (!plan_fits_model(plan, graph))
        fail(context, (Location){path}, "the plan's images or parameters are not the model's");
    if (!has_code(context, plan, path, target))
        return NULL;
    if (target == TARGET_SPIRV)
        check_spirv(context, plan, path);
    else
        program->sources[target] = read_sources(context, plan, path, target);
    if (kiln_has_external_weights(plan))
        check_weights_file(context, plan, path);
    read_checks(context, program, path_beside(context, path, "checks.json"));
    return program;
}

static const Manifest *read_manifest(Context *context, const char *path) {
    if (path_exists(manifest_sibling(context, path, "unfinished")))
        fail(context, (Location){path}, "a compile was stopped while it was replacing these files; compile again");
    const Manifest *manifest = schema_json_read(context, &manifest_schema, path, FOLDER_VERSION);
    if (manifest->plans.count > MAX_PLANS)
        fail(context, (Location){path}, "it may list at most %d plans", MAX_PLANS);
    return manifest;
}

CompiledModel folder_read(Context *context, const char *path, Target target) {
    path = find_manifest(context, path);
    const Manifest *manifest = read_manifest(context, path);
    CompiledModel model = {read_model(context, manifest, path)};
    for (int i = 0; i < manifest->plans.count; i++) {
        Program *program =
            read_program(context, model.graph, path_beside(context, path, manifest->plans.items[i]), target);
        if (program)
            APPEND(context, model.programs, program);
    }
    if (!model.programs.count)
        fail(context, (Location){path}, "it has no kernels for this target; compile with --target %s",
             target_info(target)->name);
    return model;
}

const Program *folder_read_plan(Context *context, const char *path) {
    const char *model_folder = path_resolve(context, path_beside(context, path, ".."));
    const char *manifest = arena_printf(context, "%s" MANIFEST_EXTENSION, model_folder);
    const Graph *graph = read_model(context, read_manifest(context, manifest), manifest);
    const Program *program = read_program(context, graph, path, TARGET_SPIRV);
    if (!program)
        fail(context, (Location){path}, "it has no SPIR-V; compile with --target spirv");
    return program;
}

KeptPlans folder_read_kept(Context *context, const char *path, StringList *read) {
    if (!folder_is_named_by(path))
        fail(context, (Location){path}, "--keep takes a folder that 'kiln compile' wrote, or a *%s file in one",
             MANIFEST_EXTENSION);
    path = find_manifest(context, path);
    const Manifest *manifest = read_manifest(context, path);
    KeptPlans kept = {0};
    APPEND(context, *read, path);
    for (int i = 0; i < manifest->plans.count; i++) {
        const char *plan_path = path_beside(context, path, manifest->plans.items[i]);
        const kiln_plan *plan = schema_json_read(context, &schema_plan, plan_path, KILN_PLAN_VERSION);
        if (!kiln_has_external_weights(plan))
            fail(context, (Location){path},
                 "its shaders cannot take other weights: they were not compiled with --weights external");
        const char *precision_path = path_beside(context, plan_path, "precision.json");
        const char *schedule_path = path_beside(context, plan_path, "schedule.json");
        if (!profile_named(plan->profile))
            fail(context, (Location){plan_path}, "there is no profile '%s'", plan->profile);
        const Precision *precision = schema_json_read(context, &precision_schema, precision_path, FOLDER_VERSION);
        APPEND(context, *read, plan_path);
        APPEND(context, *read, precision_path);
        APPEND(context, *read, schedule_path);
        APPEND(context, kept,
               (KeptPlan){plan_path, profile_named(plan->profile), plan->fingerprint, schedule_path,
                          precision->half_layers});
    }
    return kept;
}

void folder_widen_ranges(Context *context, const char *path, Graph *graph) {
    const Manifest *manifest = read_manifest(context, find_manifest(context, path));
    for (const InputRange *at = manifest->ranges.items; at < manifest->ranges.items + manifest->ranges.count; at++)
        for (const Input *input = graph->inputs.items; input < graph->inputs.items + graph->inputs.count; input++)
            if (strcmp(input->name, at->input) == 0 && at->range[0] != at->range[1])
                settings_apply_range(graph, at->input, fminf(at->range[0], input->range[0]),
                                     fmaxf(at->range[1], input->range[1]));
}
