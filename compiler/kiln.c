// The public API: turns names into the compiler's options, and failures into messages.
#include "compiler/kiln.h"

#include "compiler/folder.h"
#include "compiler/import/import.h"
#include "compiler/settings.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    kiln_compilation result; // first, so that the caller's pointer is ours
    Context *context;
    const kiln_compile_info *info; // during kiln_compile()
    const char *folder;            // during kiln_compilation_write()
    Text dump, warnings;
    FileList files;
    StringList dependencies;
    Table listed; // the same paths
} Compilation;

static Targets choose_targets(Context *context, const kiln_compile_info *info) {
    Targets targets = info->target_count ? 0 : TARGET_BIT(TARGET_SPIRV) | TARGET_BIT(TARGET_GLSL);
    for (size_t i = 0; i < info->target_count; i++)
        targets |= TARGET_BIT(target_named(context, info->targets[i]));
    return targets;
}

static bool is_named(Context *context, const char *name, const Profile *profile) {
    return strcmp(name, "matrix") == 0 ? profile_has_matrix(profile) : settings_profile(context, name) == profile;
}

static bool has_profile(KeptPlans kept, const Profile *profile) {
    for (int i = 0; i < kept.count; i++)
        if (kept.items[i].profile == profile)
            return true;
    return false;
}

// The targets to write for each profile. Fails if a target or a profile that was asked for would come to nothing.
static const Targets *choose_work(Context *context, const kiln_compile_info *info, const ScheduleFile *schedules,
                                  KeptPlans kept) {
    Targets targets = choose_targets(context, info), served = TARGET_BIT(TARGET_TORCH),
            *work = NEW(context, Targets, profile_count());
    for (int i = 0; i < profile_count() && !info->profile_count; i++) {
        bool scheduled = has_profile(kept, profile_at(i));
        if (info->keep && !scheduled)
            continue;
        for (size_t k = 0; k < info->schedule_count; k++)
            scheduled |= schedules[k].profile == profile_at(i);
        served |= work[i] = targets_for_profile(targets, profile_at(i), scheduled);
    }
    for (size_t k = 0; k < info->profile_count; k++) {
        Targets found = 0;
        for (int i = 0; i < profile_count(); i++)
            if (is_named(context, info->profiles[k], profile_at(i)) &&
                (!info->keep || has_profile(kept, profile_at(i))))
                found |= work[i] = targets_for_profile(targets, profile_at(i), true);
        if (!found && info->keep)
            fail(context, (Location){info->keep}, "it has no profile '%s' for these targets", info->profiles[k]);
        if (!found)
            fail(context, NOWHERE, "none of the targets has the profile '%s'", info->profiles[k]);
        served |= found;
    }
    for (Target target = 0; target < TARGET_COUNT; target++)
        if (targets_have(targets & ~served, target))
            fail(context, NOWHERE, "target '%s' needs one of these profiles: %s", target_info(target)->name,
                 target_info(target)->profiles);
    return work;
}

static void add_dependencies(Compilation *compilation, const char *const *paths, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (table_get(&compilation->listed, paths[i], strlen(paths[i])) >= 0)
            continue;
        const char *path = arena_printf(compilation->context, "%s", paths[i]);
        table_set(&compilation->listed, path, strlen(path), 0);
        APPEND(compilation->context, compilation->dependencies, path);
    }
}

static void publish(Compilation *compilation, const CompiledModel *model) {
    Context *context = compilation->context;
    kiln_file *files = NEW(context, kiln_file, compilation->files.count);
    for (int i = 0; i < compilation->files.count; i++) {
        const File *file = &compilation->files.items[i];
        files[i] = (kiln_file){file->path, file->data, file->size};
    }
    compilation->result = (kiln_compilation){.files = files,
                                             .file_count = (size_t)compilation->files.count,
                                             .plans = compiled_plans(context, model),
                                             .plan_count = (size_t)model->programs.count,
                                             .dependencies = compilation->dependencies.items,
                                             .dependency_count = (size_t)compilation->dependencies.count};
}

static ScheduleFile *open_schedules(Context *context, const kiln_compile_info *info) {
    ScheduleFile *files = NEW(context, ScheduleFile, info->schedule_count);
    for (size_t i = 0; i < info->schedule_count; i++) {
        files[i] = schedule_open(context, info->schedules[i]);
        for (size_t k = 0; k < i; k++) {
            const DeviceKey *a = &files[i].tuning.device, *b = &files[k].tuning.device;
            if (a->vendor_id == b->vendor_id && a->device_id == b->device_id &&
                (files[i].profile == files[k].profile || !files[i].profile || !files[k].profile))
                fail(context, (Location){info->schedules[i]},
                     "'%s' is already the schedule for this device and profile", info->schedules[k]);
        }
    }
    return files;
}

static void add_program(Compilation *compilation, CompiledModel *model, const Schedule *schedule,
                        const CompileOptions *options) {
    if (schedule->warning)
        text_printf(&compilation->warnings, "%s\n", schedule->warning);
    APPEND(compilation->context, model->programs,
           compile_schedule(compilation->context, model->graph, schedule, options));
}

// The profile's general program, and one for each device that has a schedule.
static void compile_profile(Compilation *compilation, CompiledModel *model, const ScheduleFile *files,
                            const CompileOptions *options) {
    Context *context = compilation->context;
    const kiln_compile_info *info = compilation->info;
    const Dataflow *flow = compile_analyse(context, model->graph, options);
    const Schedule *general = NULL;
    LIST(const Schedule *) tuned = {0};
    for (size_t i = 0; i < info->schedule_count; i++) {
        if (files[i].profile && files[i].profile != options->profile)
            continue;
        const Schedule *schedule = schedule_read(context, flow, info->schedules[i]);
        if (schedule->tuning.device.vendor_id)
            APPEND(context, tuned, schedule);
        else
            general = schedule;
    }
    add_program(compilation, model, general ? general : schedule_default(context, flow, !info->no_fuse), options);
    for (int i = 0; i < tuned.count; i++)
        add_program(compilation, model, tuned.items[i], options);
}

static void keep_profile(Context *context, CompiledModel *model, KeptPlans kept, CompileOptions options) {
    for (options.kept = kept.items; options.kept < kept.items + kept.count; options.kept++)
        if (options.kept->profile == options.profile)
            APPEND(context, model->programs, compile_graph(context, model->graph, &options));
}

static void compile_job(Context *context, void *argument) {
    Compilation *compilation = argument;
    const kiln_compile_info *info = compilation->info;
    if (!info || !info->model)
        fail(context, NOWHERE, "no model given");
    if (info->keep && (info->schedule_count || info->no_fuse))
        fail(context, NOWHERE, "--keep uses the earlier folder's schedules, so give no --schedule or --no-fuse");
    StringList kept_files = {0};
    KeptPlans kept = info->keep ? folder_read_kept(context, info->keep, &kept_files) : (KeptPlans){0};
    const ScheduleFile *schedules = open_schedules(context, info);
    const Targets *work = choose_work(context, info, schedules, kept);
    for (int i = 0; i < profile_count(); i++)
        for (size_t k = 0; !work[i] && k < info->schedule_count; k++)
            if (schedules[k].profile == profile_at(i))
                fail(context, (Location){info->schedules[k]},
                     "this schedule is for the profile '%s', which is not among those being compiled",
                     profile_at(i)->name);
    Graph *graph = import_model(context, info->model);
    for (size_t i = 0; i < info->range_count; i++)
        settings_apply_range(graph, info->ranges[i].input, info->ranges[i].low, info->ranges[i].high);
    if (info->keep && !info->range_count)
        folder_widen_ranges(context, info->keep, graph);

    CompiledModel model = {graph, .compilers = {info->dxc, info->metal}};
    for (int i = 0; i < profile_count(); i++) {
        CompileOptions options = {.profile = profile_at(i),
                                  .skip_spirv = !targets_have(work[i], TARGET_SPIRV),
                                  .targets = work[i],
                                  .dump_pass = info->dump_pass,
                                  .dump = &compilation->dump,
                                  .external_weights = info->external_weights || info->keep};
        if (work[i] && info->keep)
            keep_profile(context, &model, kept, options);
        else if (work[i])
            compile_profile(compilation, &model, schedules, &options);
    }
    if (targets_have(choose_targets(context, info), TARGET_TORCH))
        model.trainable = import_for_training(context, info->model);
    compilation->files = folder_files(context, &model, info->model);
    add_dependencies(compilation, graph->files.items, (size_t)graph->files.count);
    add_dependencies(compilation, info->schedules, info->schedule_count);
    add_dependencies(compilation, kept_files.items, (size_t)kept_files.count);
    publish(compilation, &model);
}

static void write_job(Context *context, void *argument) {
    const Compilation *compilation = argument;
    if (!compilation->folder || !*compilation->folder)
        fail(context, NOWHERE, "no output folder given");
    folder_write(context, compilation->folder, compilation->files);
}

static bool attempt(Compilation *compilation, void (*job)(Context *, void *)) {
    bool done = context_try(compilation->context, job, compilation);
    compilation->result.error = done ? NULL : context_error(compilation->context);
    return done;
}

kiln_compilation *kiln_compile(const kiln_compile_info *info) {
    Compilation *compilation = malloc(sizeof *compilation);
    Context *context = context_create();
    if (!compilation || !context) {
        free(compilation);
        context_destroy(context);
        return NULL;
    }
    *compilation =
        (Compilation){.context = context, .info = info, .dump = {context}, .warnings = {context}, .listed = {context}};
    attempt(compilation, compile_job);
    compilation->result.warnings = compilation->warnings.data;
    compilation->result.dump = compilation->dump.data;
    return &compilation->result;
}

bool kiln_compilation_write(kiln_compilation *compilation, const char *folder) {
    Compilation *own = (Compilation *)compilation;
    own->folder = folder;
    return compilation->file_count && attempt(own, write_job);
}

void kiln_compilation_destroy(kiln_compilation *compilation) {
    if (compilation)
        context_destroy(((Compilation *)compilation)->context);
    free(compilation);
}
