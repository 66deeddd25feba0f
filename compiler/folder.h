// The folder that `kiln compile` writes, laid out as docs/commands.md describes. It carries a copy of the model, so it
// can be verified wherever it is moved.
#ifndef KILN_COMPILER_FOLDER_H
#define KILN_COMPILER_FOLDER_H

#include "compiler/bytecode.h"

typedef struct {
    const Graph *graph;       // as imported, with the input ranges that it was compiled for
    LIST(Program *) programs; // from the least demanding profile to the most; a general one before those for devices
    const Graph *trainable;   // the same model imported for training, if the PyTorch module is wanted
    ShaderCompilers compilers;
} CompiledModel;

// The plan of each program.
const kiln_plan *const *compiled_plans(Context *context, const CompiledModel *model);

// Each program's targets. Paths are relative to the folder. The manifest comes last. `model_path` is what the graph was
// imported from.
FileList folder_files(Context *context, const CompiledModel *model, const char *model_path);
// Writes all of folder_files() or none, then removes what an earlier compile of that model wrote and this one did not.
// If the process dies while the written files are being moved into place, reading the folder fails until it is written
// again.
void folder_write(Context *context, const char *folder, FileList files);

// Whether a command's operand is a folder, or the manifest of one model in it, rather than a model.
bool folder_is_named_by(const char *path);
// The programs that have code for `target`. Fails if there is none, if a file is damaged, or if the model is no longer
// the one compiled. Their only `sources` are the target's, as the files hold them: for Unity, each is the whole
// .compute file. They have no schedule, and so cannot be measured. The indices within a plan are checked by the
// runtime.
CompiledModel folder_read(Context *context, const char *path, Target target);
// The same for one plan.json in such a folder, with SPIR-V.
const Program *folder_read_plan(Context *context, const char *path);

typedef LIST(KeptPlan) KeptPlans;

// The plans of a folder that was compiled with external weights, in the order of CompiledModel.programs. Adds the
// files that they come from to `read`.
KeptPlans folder_read_kept(Context *context, const char *path, StringList *read);
// Widens the ranges of the graph's inputs to cover those that the folder was compiled for.
void folder_widen_ranges(Context *context, const char *path, Graph *graph);

#endif
