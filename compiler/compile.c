// The compiler in a straight line: graph passes, a schedule, then each kernel to Kernel IR, GLSL and SPIR-V.
#include "compiler/compile.h"

#include "backends/source.h"
#include "backends/spirv.h"
#include "backends/weights_asset.h"
#include "compiler/lower/lower.h"
#include "compiler/schedule/cost.h"

static const struct {
    const char *name;
    const Graph *(*run)(Context *, const Graph *, const Profile *);
} passes[] = {
    {"fold", pass_fold},           {"sink-upsamples", pass_sink_upsamples}, {"prune", pass_prune},
    {"precision", pass_precision}, {"filtering", pass_filtering},           {"split-reductions", pass_split_reductions},
};

typedef struct {
    Context *context;
    const CompileOptions *options;
    Program *program;
    PlanBuilder *plan;
    LIST(kiln_kernel) kernels;
    StringList sources[TARGET_COUNT];
    LIST(StringList) binding_names;
    Table signatures;   // of the kernels so far
    uint64_t code_hash; // of those signatures
    kiln_requirements needs;
} Compilation;

static bool dumps(const CompileOptions *options, const char *pass) {
    return options->dump_pass && strcmp(options->dump_pass, pass) == 0;
}

static void check_dump_name(Context *context, const CompileOptions *options) {
    Text names = {context};
    bool known =
        !options->dump_pass || dumps(options, "import") || dumps(options, "schedule") || dumps(options, "lower");
    for (int i = 0; i < COUNT_OF(passes); i++) {
        known |= dumps(options, passes[i].name);
        text_printf(&names, "%s, ", passes[i].name);
    }
    if (!known)
        fail(context, NOWHERE, "there is no pass '%s'; the passes are import, %sschedule and lower", options->dump_pass,
             names.data);
}

static _Noreturn void refuse_to_keep(Context *context, const KeptPlan *kept, const char *reason) {
    fail(context, (Location){kept->path},
         "the %s shaders cannot be kept: %s. Compile without --keep, and ship the new shaders with the new weights",
         kept->profile->name, reason);
}

static const Graph *keep_precision(Context *context, const Graph *graph, const KeptPlan *kept) {
    const char *refusal = NULL;
    graph = precision_repeat(context, graph, kept->profile, kept->precision, &refusal);
    if (!graph)
        refuse_to_keep(context, kept, refusal);
    return graph;
}

static const Graph *run_passes(Context *context, const Graph *graph, const CompileOptions *options) {
    if (dumps(options, "import"))
        graph_print(graph, options->dump);
    for (int i = 0; i < COUNT_OF(passes); i++) {
        graph = options->kept && passes[i].run == pass_precision ? keep_precision(context, graph, options->kept)
                                                                 : passes[i].run(context, graph, options->profile);
        graph_verify(graph);
        if (dumps(options, passes[i].name))
            graph_print(graph, options->dump);
    }
    return graph;
}

static Fusion *fuse(Context *context, const Schedule *schedule, int kernel) {
    Fusion *fusion = fusion_create(context, schedule, &schedule->kernels.items[kernel]);
    const char *refusal = fusion->refusal ? fusion->refusal : fusion_size(fusion);
    if (refusal)
        fail(context, NOWHERE, "internal: kernel %d was scheduled but does not fit: %s", kernel, refusal);
    return fusion;
}

// Everything about a kernel but its names. Layers of one shape whose weights are in a buffer have the same.
static Text signature(const Kernel *kernel) {
    Text bytes = {kernel->context};
    text_printf(&bytes, "%d", kernel->threads);
    for (int i = 0; i < kernel->memories.count; i++) {
        const Memory *memory = &kernel->memories.items[i];
        text_printf(&bytes, " m%d,%d,%d,%d,%d", memory->kind, memory->lanes, memory->count, memory->texel,
                    memory->layered);
    }
    for (int i = 0; i < kernel->uniforms.count; i++)
        text_printf(&bytes, " u%d", kernel->uniforms.items[i].word);
    for (int i = 0; i < kernel->instructions.count; i++)
        text_append(&bytes, (const char *)kernel_operation(kernel, i), sizeof(Operation));
    return bytes;
}

static void raise_need(uint32_t *need, int amount) {
    *need = (uint32_t)max_int((int)*need, amount);
}

static void note_needs(kiln_requirements *needs, const Kernel *kernel) {
    int counts[MEMORY_SHARED + 1] = {0};
    for (int i = 0; i < kernel->memories.count; i++) {
        const Memory *memory = &kernel->memories.items[i];
        counts[memory->kind]++;
        if (memory->kind == MEMORY_UNIFORM)
            raise_need(&needs->uniform_bytes, 16 * memory->count);
        if (memory->kind == MEMORY_WRITE_IMAGE && memory->lanes < 4)
            needs->extended_formats |= memory->lanes == 2 || memory->texel != TEXEL_FLOAT32;
    }
    raise_need(&needs->shared_bytes, kernel_shared_bytes(kernel));
    raise_need(&needs->threads, kernel->threads);
    raise_need(&needs->storage_buffers, counts[MEMORY_READ_BUFFER] + counts[MEMORY_WRITE_BUFFER]);
    raise_need(&needs->storage_images, counts[MEMORY_WRITE_IMAGE]);
    raise_need(&needs->sampled_images, counts[MEMORY_READ_IMAGE] + counts[MEMORY_FILTER_IMAGE]);
}

static StringList name_bindings(Context *context, const Kernel *kernel) {
    StringList names = {0};
    for (int i = 0; i < kernel->memories.count; i++)
        if (kernel->memories.items[i].kind != MEMORY_SHARED)
            APPEND(context, names, arena_printf(context, "%s", kernel->memories.items[i].name));
    return names;
}

static int add_kernel(Compilation *compilation, const Kernel *kernel) {
    Text key = signature(kernel);
    int index = table_get(&compilation->signatures, key.data, key.length);
    if (index >= 0)
        return index;
    table_set(&compilation->signatures, key.data, key.length, compilation->kernels.count);
    compilation->code_hash = hash_extend(compilation->code_hash, key.data, key.length);
    for (Target target = 0; target < TARGET_COUNT; target++)
        if (target_info(target)->dialect &&
            (target == TARGET_GLSL || targets_have(compilation->options->targets, target)))
            APPEND(compilation->context, compilation->sources[target],
                   source_print(compilation->context, kernel, target_info(target)->dialect()));
    const char *glsl = compilation->sources[TARGET_GLSL].items[compilation->kernels.count];
    Spirv spirv = {0};
    if (!compilation->options->skip_spirv)
        spirv = spirv_compile(compilation->context, kernel->name, glsl, kernel->profile->vulkan_minor);
    int subgroup_size = kernel_uses_subgroups(kernel) ? kernel->profile->subgroup_size : 0;
    APPEND(compilation->context, compilation->kernels,
           (kiln_kernel){kernel->name, spirv.words, spirv.count, (uint32_t)kernel->threads, (uint32_t)subgroup_size,
                         (uint32_t)kernel_shared_bytes(kernel)});
    APPEND(compilation->context, compilation->binding_names, name_bindings(compilation->context, kernel));
    note_needs(&compilation->needs, kernel);
    compilation->program->uses_filtering |= kernel_uses(kernel, CODE_SAMPLE);
    return compilation->kernels.count - 1;
}

static DispatchInfo describe(Context *context, const Fusion *fusion) {
    const KernelSchedule *kernel = fusion->kernel;
    DispatchInfo info = {.tile = {kernel->tile[0], kernel->tile[1] * max_int(kernel->rows_per_turn, 1)},
                         .weights = "none"};
    bool multiplies = false;
    for (int i = 0; i < fusion->values.count; i++) {
        const Value *value = &fusion->values.items[i];
        multiplies |= value_is_conv(fusion, value);
        if (value->role == ROLE_OWNED || value->role == ROLE_RECOMPUTED)
            APPEND(context, info.layers, value_stage(fusion, value)->name);
    }
    if (multiplies)
        info.weights = kernel->literal && !fusion->has_matrix ? "literal" : "buffer";
    info.strategy = fusion->staged                          ? "staged"
                    : fusion->has_matrix                    ? "stream"
                    : fusion->columns                       ? "column"
                    : kernel->traversal == TRAVERSAL_REDUCE ? "reduce"
                    : kernel->traversal == TRAVERSAL_ROWS   ? "rows"
                    : multiplies                            ? "direct"
                                                            : "map";
    return info;
}

static void note_stored(Compilation *compilation, const Fusion *fusion, int dispatch) {
    const Graph *graph = fusion_graph(fusion);
    Program *program = compilation->program;
    for (int i = 0; i < fusion->values.count; i++) {
        const Value *value = &fusion->values.items[i];
        const Stage *stage = value_stage(fusion, value);
        program->uses_half |= stage->half;
        if (!value->stored || stage->origin < 0)
            continue;
        Packing packing = stage_packing(stage);
        if (fusion_keeps(fusion, value))
            APPEND(compilation->context, program->stored,
                   (StoredValue){dispatch, plan_resource(compilation->plan, value->stage), stage->origin, packing.half,
                                 packing.plane_channels});
        for (int k = 0; k < graph->outputs.count; k++)
            if (graph->outputs.items[k].stage == value->stage)
                APPEND(compilation->context, program->stored,
                       (StoredValue){dispatch, plan_output_resource(compilation->plan, k), stage->origin,
                                     graph->outputs.items[k].format == FORMAT_FLOAT16, 4});
    }
}

// A kernel is named after its place and its last convolution or, without one, its last layer.
static const char *name_kernel(Context *context, const Schedule *schedule, int index) {
    const KernelSchedule *kernel = &schedule->kernels.items[index];
    const Stage *named = NULL;
    for (int i = 0; i < kernel->count; i++) {
        const Stage *stage = graph_stage(schedule->flow->graph, schedule_stage(schedule, kernel, i));
        if (!named || named->kind != STAGE_CONV || stage->kind == STAGE_CONV)
            named = stage;
    }
    return arena_printf(context, "k%d_%s", index, lower_identifier(context, named ? named->name : ""));
}

static void add_dispatch(Compilation *compilation, int index, DispatchInfo *info) {
    const Schedule *schedule = compilation->program->schedule;
    Context *scratch = context_child(compilation->context);
    const Fusion *fusion = fuse(scratch, schedule, index);
    Lowered lowered = lower_kernel(compilation->plan, fusion, name_kernel(compilation->context, schedule, index));
    if (dumps(compilation->options, "lower"))
        kernel_print(lowered.kernel, compilation->options->dump);
    lowered.dispatch.kernel = (uint32_t)add_kernel(compilation, lowered.kernel);
    plan_add_dispatch(compilation->plan, lowered.dispatch);
    *info = describe(compilation->context, fusion);
    note_stored(compilation, fusion, index);
    context_destroy(scratch);
}

kiln_requirements profile_features(const Profile *profile) {
    return (kiln_requirements){
        .vulkan_minor = (uint32_t)profile->vulkan_minor,
        .vendor_id = profile->vendor_id,
        .float16 = profile->float16,
        .matrix = {(uint32_t)profile->matrix[0], (uint32_t)profile->matrix[1], (uint32_t)profile->matrix[2]},
        .subgroup_size = (uint32_t)profile->subgroup_size};
}

const Dataflow *compile_analyse(Context *context, const Graph *imported, const CompileOptions *options) {
    check_dump_name(context, options);
    Dataflow *flow = dataflow_analyse(context, run_passes(context, imported, options), options->profile);
    flow->imported = imported;
    flow->external_weights = options->external_weights;
    return flow;
}

Program *compile_schedule(Context *context, const Graph *imported, const Schedule *schedule,
                          const CompileOptions *options) {
    Program *program = NEW(context, Program, 1);
    *program = (Program){.imported = imported,
                         .targets = options->targets,
                         .schedule = schedule,
                         .schedule_json = schedule_write(context, schedule)};
    if (dumps(options, "schedule"))
        text_printf(options->dump, "%s", program->schedule_json);

    Context *scratch = context_child(context);
    Compilation compilation = {.context = context,
                               .options = options,
                               .program = program,
                               .plan = plan_begin(context, schedule),
                               .signatures = {scratch},
                               .code_hash = HASH_START,
                               .needs = profile_features(options->profile)};
    DispatchInfo *infos = NEW(context, DispatchInfo, schedule->kernels.count);
    for (int i = 0; i < schedule->kernels.count; i++)
        add_dispatch(&compilation, i, &infos[i]);
    context_destroy(scratch);
    program->dispatches = infos;
    program->binding_names = compilation.binding_names.items;
    for (Target target = 0; target < TARGET_COUNT; target++)
        program->sources[target] = compilation.sources[target].items;
    program->plan = plan_finish(compilation.plan);
    program->plan.kernels = compilation.kernels.items;
    program->plan.kernel_count = (uint32_t)compilation.kernels.count;
    program->plan.requirements = compilation.needs;
    program->plan.tuned_vendor_id = schedule->tuning.device.vendor_id;
    program->plan.tuned_device_id = schedule->tuning.device.device_id;
    raise_need(&program->plan.requirements.uniform_bytes, round_up(4 * (int)program->plan.constant_count, 16));
    program->plan.weights_file = program->plan.fingerprint = "";
    if (options->external_weights)
        weights_make_external(context, &program->plan, compilation.code_hash);
    return program;
}

typedef struct {
    const Dataflow *flow;
    const KeptPlan *kept;
    const Schedule *schedule;
} KeptSchedule;

static void read_kept_schedule(Context *context, void *argument) {
    KeptSchedule *reading = argument;
    reading->schedule = schedule_read(context, reading->flow, reading->kept->schedule_path);
}

// Of the latest failure, without its place, its advice and its quoted line.
static const char *first_sentence(Context *context) {
    char *sentence = context_cause(context), *stop = strstr(sentence, ". ");
    if (stop)
        *stop = 0;
    return sentence;
}

static Program *compile_kept(Context *context, const Dataflow *flow, const CompileOptions *options) {
    KeptSchedule reading = {flow, options->kept};
    if (!context_try(context, read_kept_schedule, &reading))
        refuse_to_keep(context, options->kept,
                       arena_printf(context, "their schedule does not fit the model (%s)", first_sentence(context)));
    Program *program = compile_schedule(context, flow->imported, reading.schedule, options);
    if (strcmp(program->plan.fingerprint, options->kept->fingerprint) != 0)
        refuse_to_keep(
            context, options->kept,
            "the model now compiles to other code. Either more than its weights has changed, or Kiln has, or "
            "a learned number outside the convolutions is or was exactly 0, 1 or the same as another");
    return program;
}

Program *compile_graph(Context *context, const Graph *imported, const CompileOptions *options) {
    const Dataflow *flow = compile_analyse(context, imported, options);
    if (options->kept)
        return compile_kept(context, flow, options);
    const Schedule *schedule = options->schedule_path ? schedule_read(context, flow, options->schedule_path)
                                                      : schedule_default(context, flow, !options->no_fuse);
    return compile_schedule(context, imported, schedule, options);
}

Work program_measure(const Program *program, int dispatch, FrameSize size) {
    Context *scratch = context_child(program->schedule->flow->graph->context);
    const Fusion *fusion = fuse(scratch, program->schedule, dispatch);
    KernelWork work = work_of_kernel(fusion);
    Estimate estimate = cost_estimate(fusion, &work, size);
    context_destroy(scratch);
    return (Work){estimate.macs, estimate.issued_macs, estimate.bytes};
}
