// The Kiln compiler as a library. It needs no GPU or Vulkan driver, keeps no state between calls, and never prints or
// exits. Paths are UTF-8. In every struct, zero means the default.
//
//     kiln_compile_info info = {.model = "upscaler.json"};
//     kiln_compilation *compilation = kiln_compile(&info);
//     if (!compilation || !kiln_compilation_write(compilation, "out"))
//         puts(compilation ? compilation->error : "out of memory");
//     kiln_compilation_destroy(compilation);
#ifndef KILN_H
#define KILN_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_VERSION "0.3.0"

struct kiln_plan; // in kiln_plan.h

// The values that the kernels must handle in an input, in place of what the model declares.
typedef struct kiln_range {
    const char *input; // NULL for every input
    float low, high;
} kiln_range;

typedef struct kiln_compile_info {
    const char *model; // a .json or .onnx file
    // "spirv" (with the C header), "glsl", "hlsl", "msl", "unity" and "torch". The default is the first two.
    const char *const *targets;
    size_t target_count;
    // "matrix" means every family of matrix units. The default is every profile that the targets' GPUs can run.
    const char *const *profiles;
    size_t profile_count;
    const kiln_range *ranges;
    size_t range_count;
    // Files. One that names a device adds a plan for it; any other replaces the default schedule of the profile that it
    // names, or of every profile.
    const char *const *schedules;
    size_t schedule_count;
    bool no_fuse;          // one kernel a layer
    const char *dump_pass; // keep the IR after this pass
    // The shaders and headers hold no weights. Each plan gets a file of them, for kiln_load_weights().
    bool external_weights;
    // A folder, or a manifest in one, that was compiled with external weights. Compiling then makes weights for its
    // shaders, or fails and says why they will not do. Implies `external_weights`, and brings its own schedules.
    const char *keep;
    // Shell commands, such as "dxc" and "xcrun -sdk macosx metal", that turn any HLSL and MSL into .cso and .metallib
    // files. They work on temporary files.
    const char *dxc, *metal;
} kiln_compile_info;

typedef struct kiln_file {
    const char *path; // relative to the output folder, with '/' between folders
    const void *data;
    size_t size;
} kiln_file;

// Read only. All that it points to lives until kiln_compilation_destroy().
typedef struct kiln_compilation {
    const char *error;    // NULL, or "file:line:column: error: cause". If compiling failed there are no files or plans
    const char *warnings; // NULL, or lines of text
    const char *dump;     // NULL, or what `dump_pass` asked for
    const kiln_file *files;
    size_t file_count;
    const struct kiln_plan *const *plans; // one for each profile and each tuned device, ready for the runtime
    size_t plan_count;
    const char *const *dependencies; // every file that was read, once each: compile again when one changes
    size_t dependency_count;
} kiln_compilation;

// Reads the model and compiles it in memory. Returns NULL only if there is no memory to say so.
kiln_compilation *kiln_compile(const kiln_compile_info *info);
// Writes the files into `folder`, which it makes if needed. Files that would not change are not touched. Returns false,
// with `error` set and earlier files as they were, if compiling or writing failed.
bool kiln_compilation_write(kiln_compilation *compilation, const char *folder);
// Accepts NULL.
void kiln_compilation_destroy(kiln_compilation *compilation);

#ifdef __cplusplus
}
#endif

#endif
