// From an imported Graph to a plan with its kernels, for one profile. Never asks a device.
#ifndef KILN_COMPILER_COMPILE_H
#define KILN_COMPILER_COMPILE_H

#include "backends/target.h"
#include "compiler/passes/passes.h"
#include "compiler/schedule/schedule.h"
#include "runtime/kiln_plan.h"

// A plan with external weights that has shipped: what it takes to make the same kernels for other weights.
typedef struct {
    const char *path; // of its plan.json
    const Profile *profile;
    const char *fingerprint, *schedule_path;
    HalfLayers precision;
} KeptPlan;

typedef struct {
    const Profile *profile;
    const char *schedule_path; // NULL for the default schedule
    bool no_fuse;              // one kernel a layer
    bool skip_spirv;           // the plan's kernels get no code: enough to inspect it
    Targets targets;           // the sources wanted besides GLSL; each must allow the profile
    const char *dump_pass;     // if set, the IR after this pass is appended to `dump`; an unknown name fails
    Text *dump;
    bool external_weights; // the code holds no learned number, and the plan has a fingerprint
    const KeptPlan *kept;  // if set, with `external_weights`, compile_graph() makes its kernels or fails
} CompileOptions;

// A value that a dispatch leaves in a resource, so that a checker can compare it with the interpreter's. A later
// dispatch may reuse the resource. Outputs cover the stage's logical extent, and all else its padded extent.
typedef struct {
    int dispatch, resource;
    int stage; // in the imported graph
    bool half; // its numbers are fp16
    // A buffer is [y][plane][x][plane_channels], with rows as long as this frame's padded width.
    int plane_channels;
} StoredValue;

// What one dispatch does. Work is counted at a given size by program_measure().
typedef struct {
    const char *strategy; // "direct", "column", "stream", "staged", "rows", "map" or "reduce"
    LIST(const char *) layers;
    int tile[2];         // the pixels that a group makes, on its coarsest grid
    const char *weights; // "literal", "buffer" or "none"
} DispatchInfo;

typedef struct {
    double macs;        // that the model asks for
    double issued_macs; // with halos and padding
    double bytes_moved; // to and from device memory, counting each pixel of each resource once
} Work;

typedef struct {
    kiln_plan plan;
    const Graph *imported;
    Targets targets; // as asked for
    // By target, each kernel's source: always GLSL, and the others if they are in `targets`.
    const char *const *sources[TARGET_COUNT];
    const StringList *binding_names; // for each of plan.kernels, as its sources have them
    const DispatchInfo *dispatches;  // for each of plan.dispatches
    LIST(StoredValue) stored;        // in the order of dispatches
    bool uses_half;                  // some value or sum has less precision than the graph asks for
    bool uses_filtering;             // hardware filtering
    const char *schedule_json;       // the schedule used, as `schedule_path` would hold it
    const Schedule *schedule;
} Program;

// Leaves `imported` unchanged, so that the interpreter can run it.
Program *compile_graph(Context *context, const Graph *imported, const CompileOptions *options);
// The two halves of compile_graph(), for a caller that makes its own schedules.
const Dataflow *compile_analyse(Context *context, const Graph *imported, const CompileOptions *options);
Program *compile_schedule(Context *context, const Graph *imported, const Schedule *schedule,
                          const CompileOptions *options);
Work program_measure(const Program *program, int dispatch, FrameSize size);
// What every plan of a profile requires of a device. The limits, which depend on its kernels, are zero.
kiln_requirements profile_features(const Profile *profile);

#endif
