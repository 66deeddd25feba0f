// Writes and reads compiled folders. For a model NAME:
//     NAME.kiln.json   the manifest         NAME/PROFILE/   plan.json, checks.json, schedule.json, shaders, weights
//     NAME.h           the C header         NAME/source/    the model's own files
//     NAME.plans.h     the C header for APIs other than Vulkan
//     NAME/PROFILE.weights   external weights; NAME/PROFILE/ then also has precision.json
//     NAME/unity/      the assets for Unity
//     NAME/torch/      the PyTorch module and its first weights
// Two more exist only during a write, or after one was killed:
//     NAME.kiln.drafts/      the files that are being written
//     NAME.kiln.unfinished   a copy of the new manifest, while those are being moved into place
#include "compiler/folder.h"

#include "backends/c_header.h"
#include "backends/spirv.h"
#include "backends/torch.h"
#include "backends/unity.h"
#include "backends/weights_asset.h"
#include "compiler/import/import.h"
#include "compiler/import/weights.h"
#include "compiler/schema_json.h"
#include "compiler/settings.h"

#include <inttypes.h>
#include <string.h>

#define MANIFEST_EXTENSION ".kiln.json"
#define UNITY_FOLDER "unity/"

enum {
    FOLDER_VERSION = 1, // of the manifest, checks.json and precision.json
    MAX_PLANS = 256,
};

static const struct {
    const char *extension;
    Targets targets;
} headers[] = {[HEADER_VULKAN] = {".h", TARGET_BIT(TARGET_SPIRV)},
               [HEADER_NEUTRAL] = {".plans.h", TARGET_BIT(TARGET_HLSL) | TARGET_BIT(TARGET_MSL)}};

typedef struct {
    const char *input;
    float range[2];
} InputRange;

typedef struct {
    int version;
    const char *source;      // the model's copy
    const char *fingerprint; // of the files that its import read
    LIST(InputRange) ranges;
    StringList plans, files;
} Manifest;

// Stages go by name, since another version of an importer may number them otherwise.
typedef struct {
    const char *layer;
    int dispatch, resource;
    bool half;
    int plane_channels;
} NamedValue;

// What `kiln verify` needs besides the plan.
typedef struct {
    int version;
    bool uses_half, uses_filtering;
    LIST(DispatchInfo) dispatches;
    LIST(NamedValue) stored;
} Checks;

typedef struct {
    int version;
    HalfLayers half_layers;
} Precision;

// clang-format off
static const SchemaField range_fields[] = {
    FIELD_ONE(InputRange, input, schema_string),
    FIELD_ARRAY(InputRange, range, schema_float),
};
static const Schema range_schema = SCHEMA_OF(InputRange, range_fields);

static const SchemaField manifest_fields[] = {
    FIELD_ONE(Manifest, version, schema_unsigned),
    FIELD_ONE(Manifest, source, schema_string),
    FIELD_ONE(Manifest, fingerprint, schema_string),
    FIELD_LIST(Manifest, ranges, range_schema),
    FIELD_LIST(Manifest, plans, schema_string),
    FIELD_LIST(Manifest, files, schema_string),
};
static const Schema manifest_schema = SCHEMA_OF(Manifest, manifest_fields);

static const SchemaField dispatch_fields[] = {
    FIELD_ONE(DispatchInfo, strategy, schema_string),
    FIELD_LIST(DispatchInfo, layers, schema_string),
    FIELD_ARRAY(DispatchInfo, tile, schema_unsigned),
    FIELD_ONE(DispatchInfo, weights, schema_string),
};
static const Schema dispatch_schema = SCHEMA_OF(DispatchInfo, dispatch_fields);

static const SchemaField value_fields[] = {
    FIELD_ONE(NamedValue, layer, schema_string),
    FIELD_ONE(NamedValue, dispatch, schema_unsigned),
    FIELD_ONE(NamedValue, resource, schema_unsigned),
    FIELD_ONE(NamedValue, half, schema_bool),
    FIELD_ONE(NamedValue, plane_channels, schema_unsigned),
};
static const Schema value_schema = SCHEMA_OF(NamedValue, value_fields);

static const SchemaField checks_fields[] = {
    FIELD_ONE(Checks, version, schema_unsigned),
    FIELD_ONE(Checks, uses_half, schema_bool),
    FIELD_ONE(Checks, uses_filtering, schema_bool),
    FIELD_LIST(Checks, dispatches, dispatch_schema),
    FIELD_LIST(Checks, stored, value_schema),
};
static const Schema checks_schema = SCHEMA_OF(Checks, checks_fields);

static const Schema sums_schema = {SCHEMA_ENUM, "SUMS_", sizeof(int), .words = "float chained half"};
static const SchemaField half_layer_fields[] = {
    FIELD_ONE(HalfLayer, layer, schema_string),
    FIELD_ONE(HalfLayer, half_maths, schema_bool),
    FIELD_ONE(HalfLayer, sums, sums_schema),
};
static const Schema half_layer_schema = SCHEMA_OF(HalfLayer, half_layer_fields);

static const SchemaField precision_fields[] = {
    FIELD_ONE(Precision, version, schema_unsigned),
    FIELD_LIST(Precision, half_layers, half_layer_schema),
};
static const Schema precision_schema = SCHEMA_OF(Precision, precision_fields);
// clang-format on

static const char *fingerprint(Context *context, const Graph *graph) {
    uint64_t hash = HASH_START;
    for (int i = 0; i < graph->files.count; i++) {
        Context *scratch = context_child(context);
        Bytes bytes = file_read(scratch, graph->files.items[i], NOWHERE);
        hash = hash_extend(hash, bytes.data, bytes.size);
        context_destroy(scratch);
    }
    return arena_printf(context, "%016" PRIx64, hash);
}

const kiln_plan *const *compiled_plans(Context *context, const CompiledModel *model) {
    const kiln_plan **plans = NEW(context, const kiln_plan *, model->programs.count);
    for (int i = 0; i < model->programs.count; i++)
        plans[i] = &model->programs.items[i]->plan;
    return plans;
}

CompiledModel compiled_for(Context *context, const CompiledModel *model, Targets targets) {
    CompiledModel part = {model->graph};
    for (int i = 0; i < model->programs.count; i++)
        if (model->programs.items[i]->targets & targets)
            APPEND(context, part.programs, model->programs.items[i]);
    return part;
}

// NAME.kiln.json with another last extension.
static const char *manifest_sibling(Context *context, const char *manifest, const char *extension) {
    return arena_printf(context, "%.*s%s", (int)(strlen(manifest) - strlen("json")), manifest, extension);
}

static const char *kernel_path(Context *context, const char *plan_path, const kiln_kernel *kernel, Target target) {
    return path_beside(context, plan_path, arena_printf(context, "%s%s", kernel->name, target_info(target)->extension));
}

// Writing.

static void add_text(Context *context, FileList *files, const char *path, const char *text) {
    APPEND(context, *files, (File){path, text, strlen(text)});
}

// A relative path with no "." and with ".." only at its start, where `*climbs` of them are taken off.
static const char *simplify(Context *context, const char *path, int *climbs) {
    StringList parts = {0};
    *climbs = 0;
    for (size_t length; *path; path += length + (path[length] != 0)) {
        length = strcspn(path, "/");
        const char *part = arena_printf(context, "%.*s", (int)length, path);
        if (strcmp(part, "..") == 0 && parts.count)
            parts.count--;
        else if (strcmp(part, "..") == 0)
            ++*climbs;
        else if (length && strcmp(part, ".") != 0)
            APPEND(context, parts, part);
    }
    Text simple = {context};
    for (int i = 0; i < parts.count; i++)
        text_printf(&simple, "%s%s", i ? "/" : "", parts.items[i]);
    return parts.count ? simple.data : "";
}

// Copies the model's files so that their relative paths still hold: if one is "../w.bin", the model goes a folder
// down. Files named by absolute paths stay where they are. Returns the model's new path.
static const char *add_sources(Context *context, const Graph *graph, const char *model_path, const char *root,
                               FileList *files) {
    const char *home = path_beside(context, model_path, "");
    size_t home_length = strlen(home);
    StringList relative = {0};
    int depth = 0, climbs;
    for (int i = 0; i < graph->files.count; i++) {
        const char *path = graph->files.items[i];
        if (strncmp(path, home, home_length) != 0 || path_is_absolute(path + home_length))
            continue;
        APPEND(context, relative, path + home_length);
        simplify(context, path + home_length, &climbs);
        depth = climbs > depth ? climbs : depth;
    }
    for (int i = 0; i < depth; i++)
        root = arena_printf(context, "%s_/", root);

    Table copied = {context};
    for (int i = 0; i < relative.count; i++) {
        const char *copy = simplify(context, arena_printf(context, "%s%s", root, relative.items[i]), &climbs);
        if (table_get(&copied, copy, strlen(copy)) >= 0)
            continue;
        table_set(&copied, copy, strlen(copy), 0);
        Bytes bytes = file_read(context, path_beside(context, model_path, relative.items[i]), NOWHERE);
        APPEND(context, *files, (File){copy, bytes.data, bytes.size});
    }
    return arena_printf(context, "%s%s", root, model_path + home_length);
}

static void add_checks(Context *context, const Program *program, const char *path, FileList *files) {
    Checks checks = {FOLDER_VERSION, program->uses_half, program->uses_filtering};
    for (uint32_t i = 0; i < program->plan.dispatch_count; i++)
        APPEND(context, checks.dispatches, program->dispatches[i]);
    for (int i = 0; i < program->stored.count; i++) {
        StoredValue value = program->stored.items[i];
        const char *layer = graph_stage(program->imported, value.stage)->name;
        APPEND(context, checks.stored,
               (NamedValue){layer, value.dispatch, value.resource, value.half, value.plane_channels});
    }
    schema_json_write(context, &checks_schema, &checks, path, files);
}

static void add_external_weights(Context *context, const Program *program, const char *name, const char *plan_path,
                                 FileList *files) {
    Bytes asset = weights_asset(context, &program->plan);
    APPEND(context, *files,
           (File){arena_printf(context, "%s/%s", name, program->plan.weights_file), asset.data, asset.size});
    const Dataflow *flow = program->schedule->flow;
    Precision precision = {FOLDER_VERSION, precision_record(context, (flow->original ? flow->original : flow)->graph)};
    schema_json_write(context, &precision_schema, &precision, path_beside(context, plan_path, "precision.json"), files);
}

static void add_program(Context *context, const Program *program, const char *plan_path, FileList *files) {
    const kiln_plan *plan = &program->plan;
    for (Target target = 0; target < TARGET_COUNT; target++) {
        if (!targets_have(program->targets, target) || !target_info(target)->extension || !program->sources[target])
            continue;
        for (uint32_t i = 0; i < plan->kernel_count; i++)
            add_text(context, files, kernel_path(context, plan_path, &plan->kernels[i], target),
                     program->sources[target][i]);
    }
    schema_json_write(context, &schema_plan, plan, plan_path, files);
    add_checks(context, program, path_beside(context, plan_path, "checks.json"), files);
    add_text(context, files, path_beside(context, plan_path, "schedule.json"), program->schedule_json);
}

static void add_header(Context *context, const CompiledModel *model, HeaderKind kind, const char *name,
                       FileList *files) {
    CompiledModel part = compiled_for(context, model, headers[kind].targets);
    if (!part.programs.count)
        return;
    Text text = {context};
    c_header_print(model->graph, compiled_plans(context, &part), part.programs.count, kind, &text);
    add_text(context, files, arena_printf(context, "%s%s", name, headers[kind].extension), text.data);
}

static void add_torch(Context *context, const Graph *graph, const char *name, FileList *files) {
    add_text(context, files, arena_printf(context, "%s/torch/model.py", name), torch_print(context, graph));
    WeightTensors tensors = {0};
    for (int i = 0; i < graph->learned->tensors.count; i++) {
        const LearnedTensor *learned = &graph->learned->tensors.items[i];
        WeightTensor tensor = {{learned->name, learned->rank}, learned->values};
        memcpy(tensor.request.shape, learned->shape, sizeof learned->shape);
        APPEND(context, tensors, tensor);
    }
    Text bytes = {context};
    weights_write(&bytes, tensors);
    APPEND(context, *files,
           (File){arena_printf(context, "%s/torch/" TORCH_WEIGHTS_FILE, name), bytes.data, bytes.length});
}

FileList folder_files(Context *context, const CompiledModel *model, const char *model_path) {
    const Graph *graph = model->graph;
    const char *name = path_stem(context, model_path);
    if (name[strspn(name, ".")] == 0)
        fail(context, (Location){model_path}, "the output is named after the model's file, which needs a name");
    FileList files = {0};
    Manifest manifest = {.version = FOLDER_VERSION, .fingerprint = fingerprint(context, graph)};
    add_header(context, model, HEADER_VULKAN, name, &files);
    add_header(context, model, HEADER_NEUTRAL, name, &files);
    for (int i = 0; i < model->programs.count; i++) {
        const Program *program = model->programs.items[i];
        APPEND(context, manifest.plans,
               arena_printf(context, "%s/%s/plan.json", name, plan_name(context, &program->plan)));
        add_program(context, program, manifest.plans.items[i], &files);
        bytecode_add(context, program, model->compilers, manifest.plans.items[i], &files);
        if (kiln_has_external_weights(&program->plan))
            add_external_weights(context, program, name, manifest.plans.items[i], &files);
        if (targets_have(program->targets, TARGET_UNITY))
            unity_files(context, &program->plan, program->sources[TARGET_UNITY], program->binding_names,
                        arena_printf(context, "%s/" UNITY_FOLDER, name), &files);
    }
    if (model->trainable)
        add_torch(context, model->trainable, name, &files);
    manifest.source = add_sources(context, graph, model_path, arena_printf(context, "%s/source/", name), &files);
    for (const Input *input = graph->inputs.items; input < graph->inputs.items + graph->inputs.count; input++)
        APPEND(context, manifest.ranges, (InputRange){input->name, {input->range[0], input->range[1]}});
    for (int i = 0; i < files.count; i++)
        APPEND(context, manifest.files, files.items[i].path);
    schema_json_write(context, &manifest_schema, &manifest, arena_printf(context, "%s" MANIFEST_EXTENSION, name),
                      &files);
    return files;
}

typedef struct {
    const char *path;
    StringList files;
} Earlier;

static void read_earlier_files(Context *context, void *argument) {
    Earlier *earlier = argument;
    const Manifest *manifest = schema_json_read(context, &manifest_schema, earlier->path, FOLDER_VERSION);
    for (int i = 0; i < manifest->files.count; i++)
        APPEND(context, earlier->files, manifest->files.items[i]);
}

// Whatever an edited manifest lists, only the model's headers and what is below its own folder can go.
static void remove_stale_file(Context *context, const char *folder, const char *manifest, const char *listed) {
    size_t length = strlen(manifest) - strlen(MANIFEST_EXTENSION);
    int climbs;
    if (strcmp(simplify(context, listed, &climbs), listed) != 0 || strncmp(listed, manifest, length) != 0 ||
        (listed[length] != '/' && strcmp(listed + length, headers[HEADER_VULKAN].extension) != 0 &&
         strcmp(listed + length, headers[HEADER_NEUTRAL].extension) != 0))
        return;
    char *path = arena_printf(context, "%s/%s", folder, listed), *slash;
    while ((path_remove(path) || !path_exists(path)) && (slash = strrchr(path + strlen(folder) + 1, '/')))
        *slash = 0;
}

typedef struct {
    const char *folder;
    FileList files;
} Writing;

static void remove_drafts(void *folder) {
    folder_remove(folder);
}

static void replace_files(Context *context, const File *files, int count, const char *drafts_folder, File unfinished) {
    folder_remove(drafts_folder);
    context_defer(context, remove_drafts, (void *)drafts_folder);
    Drafts drafts = drafts_write(context, files, count, drafts_folder);
    if (!drafts.count)
        return;
    Drafts mark = drafts_write(context, &unfinished, 1, arena_printf(context, "%s/mark", drafts_folder));
    for (int i = 0; i < drafts.count; i++)
        folder_create(context, path_beside(context, drafts.items[i].destination, ""));
    drafts_commit(context, mark);
    drafts_commit(context, drafts);
}

static void write_folder(Context *context, void *argument) {
    const char *folder = ((Writing *)argument)->folder;
    FileList files = ((Writing *)argument)->files;
    folder_create(context, folder);
    folder_lock(context, folder);
    File *placed = COPY(context, File, files.items, files.count);
    Table current = {context};
    for (int i = 0; i < files.count; i++) {
        table_set(&current, placed[i].path, strlen(placed[i].path), 0);
        placed[i].path = arena_printf(context, "%s/%s", folder, placed[i].path);
    }
    File manifest = placed[files.count - 1], unfinished = manifest;
    unfinished.path = manifest_sibling(context, manifest.path, "unfinished");
    // Without a manifest that can be read, nothing is known to be stale.
    Earlier earlier = {manifest.path};
    context_try(context, read_earlier_files, &earlier);
    earlier.path = unfinished.path;
    context_try(context, read_earlier_files, &earlier);

    replace_files(context, placed, files.count, manifest_sibling(context, manifest.path, "drafts"), unfinished);
    for (int i = 0; i < earlier.files.count; i++)
        if (table_get(&current, earlier.files.items[i], strlen(earlier.files.items[i])) < 0)
            remove_stale_file(context, folder, files.items[files.count - 1].path, earlier.files.items[i]);
    path_remove(unfinished.path);
}

void folder_write(Context *context, const char *folder, FileList files) {
    Context *scratch = context_child(context); // its end removes the drafts and unlocks the folder
    bool written = context_try(scratch, write_folder, &(Writing){folder, files});
    context_destroy(scratch);
    if (!written)
        fail_again(context);
}

// Reading.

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
    if (strcmp(fingerprint(context, graph), manifest->fingerprint) != 0)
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
    return kernel_path(context, plan_path, &plan->kernels[kernel], target);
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
