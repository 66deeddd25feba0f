// Runs the platforms' own shader compilers on HLSL and MSL.
#ifndef KILN_COMPILER_BYTECODE_H
#define KILN_COMPILER_BYTECODE_H

#include "compiler/compile.h"
#include "ir/system.h"

// Shell commands, or NULL.
typedef struct {
    const char *dxc, *metal;
} ShaderCompilers;

// Adds, beside `plan_path`, KERNEL.cso for each of the program's HLSL kernels and kernels.metallib for its MSL.
void bytecode_add(Context *context, const Program *program, ShaderCompilers compilers, const char *plan_path,
                  FileList *files);

#endif
