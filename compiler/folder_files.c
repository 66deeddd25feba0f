// Makes the files of a compiled folder, in memory.
#include "compiler/folder_format.h"

#include "backends/torch.h"
#include "backends/unity.h"
#include "backends/weights_asset.h"
#include "compiler/import/upscaler.h"

#include <string.h>

const kiln_plan *const *compiled_plans(Context *context, const CompiledModel *model) {
    const kiln_plan **plans = NEW(context, const kiln_plan *, model->programs.count);
    for (int i = 0; i < model->programs.count; i++)
        plans[i] = &model->programs.items[i]->plan;
    return plans;
}

// The model with only the programs that have one of `targets`: perhaps none.
static CompiledModel compiled_for(Context *context, const CompiledModel *model, Targets targets) {
    CompiledModel part = {model->graph};
    for (int i = 0; i < model->programs.count; i++)
        if (model->programs.items[i]->targets & targets)
            APPEND(context, part.programs, model->programs.items[i]);
    return part;
}

static void add_text(Context *context, FileList *files, const char *path, const char *text) {
    APPEND(context, *files, (File){path, text, strlen(text)});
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
        folder_simplify_path(context, path + home_length, &climbs);
        depth = max_int(depth, climbs);
    }
    for (int i = 0; i < depth; i++)
        root = arena_printf(context, "%s_/", root);

    Table copied = {context};
    for (int i = 0; i < relative.count; i++) {
        const char *copy =
            folder_simplify_path(context, arena_printf(context, "%s%s", root, relative.items[i]), &climbs);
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
            add_text(context, files, folder_kernel_path(context, plan_path, &plan->kernels[i], target),
                     program->sources[target][i]);
    }
    schema_json_write(context, &schema_plan, plan, plan_path, files);
    add_checks(context, program, path_beside(context, plan_path, "checks.json"), files);
    add_text(context, files, path_beside(context, plan_path, "schedule.json"), program->schedule_json);
}

static void add_header(Context *context, const CompiledModel *model, HeaderKind kind, const char *name,
                       FileList *files) {
    Targets targets =
        kind == HEADER_VULKAN ? TARGET_BIT(TARGET_SPIRV) : TARGET_BIT(TARGET_HLSL) | TARGET_BIT(TARGET_MSL);
    CompiledModel part = compiled_for(context, model, targets);
    if (!part.programs.count)
        return;
    Text text = {context};
    c_header_print(model->graph, compiled_plans(context, &part), part.programs.count, kind, &text);
    add_text(context, files, arena_printf(context, "%s%s", name, folder_header_extension(kind)), text.data);
}

static void add_torch(Context *context, const Graph *graph, const char *model_path, const char *name, FileList *files) {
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
    const Json *description = upscaler_read_file(context, model_path);
    if (description)
        add_text(context, files, arena_printf(context, "%s/torch/description.json", name),
                 upscaler_standalone(description, TORCH_WEIGHTS_FILE));
}

FileList folder_files(Context *context, const CompiledModel *model, const char *model_path) {
    const Graph *graph = model->graph;
    const char *name = path_stem(context, model_path);
    if (name[strspn(name, ".")] == 0)
        fail(context, (Location){model_path}, "the output is named after the model's file, which needs a name");
    FileList files = {0};
    Manifest manifest = {.version = FOLDER_VERSION, .fingerprint = folder_fingerprint(context, graph)};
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
        add_torch(context, model->trainable, model_path, name, &files);
    manifest.source = add_sources(context, graph, model_path, arena_printf(context, "%s/source/", name), &files);
    for (const Input *input = graph->inputs.items; input < graph->inputs.items + graph->inputs.count; input++)
        APPEND(context, manifest.ranges, (InputRange){input->name, {input->range[0], input->range[1]}});
    for (int i = 0; i < files.count; i++)
        APPEND(context, manifest.files, files.items[i].path);
    schema_json_write(context, &manifest_schema, &manifest, arena_printf(context, "%s" MANIFEST_EXTENSION, name),
                      &files);
    return files;
}
