#include "compiler/bytecode.h"

#include <math.h>
#include <string.h>

typedef struct {
    const char *command;
    const char *const *options; // ends with NULL; the last one is followed by the output
    const char *source_name, *source;
    const char *output_name;
} Job;

static void run_compiler(Context *context, Job job, const char *plan_path, FileList *files) {
    const char *path = path_beside(context, plan_path, job.output_name);
    Context *scratch = context_child(context);
    const char *source = arena_printf(scratch, "%s/%s", temporary_folder(scratch), job.source_name);
    const char *output = path_beside(scratch, source, job.output_name);
    file_write(scratch, source, job.source, strlen(job.source));
    StringList arguments = shell_command(scratch, job.command);
    for (int i = 0; job.options[i]; i++)
        APPEND(scratch, arguments, job.options[i]);
    APPEND(scratch, arguments, output);
    APPEND(scratch, arguments, source);
    APPEND(scratch, arguments, NULL);
    Process process = process_run(scratch, arguments.items, INFINITY);
    if (process.exit_code != 0 || !path_exists(output))
        fail(context, NOWHERE, "'%s' did not make %s (exit code %d)%s%s%s", job.command, path, process.exit_code,
             *process.out || *process.err ? ":\n" : "", process.out, process.err);
    Bytes bytes = file_read(context, output, NOWHERE);
    APPEND(context, *files, (File){path, bytes.data, bytes.size});
    context_destroy(scratch);
}

static void add_dxil(Context *context, const Program *program, const char *dxc, const char *plan_path,
                     FileList *files) {
    static const char *const plain[] = {"-T", "cs_6_0", "-Fo", NULL};
    static const char *const with_halves[] = {"-T", "cs_6_2", "-enable-16bit-types", "-Fo", NULL};
    const char *const *options = profile_named(program->plan.profile)->float16 ? with_halves : plain;
    for (uint32_t i = 0; i < program->plan.kernel_count; i++) {
        const char *name = program->plan.kernels[i].name;
        Job job = {dxc, options, arena_printf(context, "%s.hlsl", name), program->sources[TARGET_HLSL][i],
                   arena_printf(context, "%s.cso", name)};
        run_compiler(context, job, plan_path, files);
    }
}

static void add_metal_library(Context *context, const Program *program, const char *metal, const char *plan_path,
                              FileList *files) {
    static const char *const options[] = {"-o", NULL};
    Text joined = {context};
    for (uint32_t i = 0; i < program->plan.kernel_count; i++)
        text_printf(&joined, "%s", program->sources[TARGET_MSL][i]);
    if (joined.length)
        run_compiler(context, (Job){metal, options, "kernels.metal", joined.data, "kernels.metallib"}, plan_path,
                     files);
}

void bytecode_add(Context *context, const Program *program, ShaderCompilers compilers, const char *plan_path,
                  FileList *files) {
    if (compilers.dxc && targets_have(program->targets, TARGET_HLSL))
        add_dxil(context, program, compilers.dxc, plan_path, files);
    if (compilers.metal && targets_have(program->targets, TARGET_MSL))
        add_metal_library(context, program, compilers.metal, plan_path, files);
}
