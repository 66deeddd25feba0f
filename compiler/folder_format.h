// What the writer and the reader of a compiled folder agree on. For a model NAME:
//     NAME.kiln.json   the manifest         NAME/PROFILE/   plan.json, checks.json, schedule.json, shaders, weights
//     NAME.h           the C header         NAME/source/    the model's own files
//     NAME.plans.h     the C header for APIs other than Vulkan
//     NAME/PROFILE.weights   external weights; NAME/PROFILE/ then also has precision.json
//     NAME/unity/      the assets for Unity
//     NAME/torch/      the PyTorch module, its first weights, and an upscaler's description without its bases
// Two more exist only during a write, or after one was killed:
//     NAME.kiln.drafts/      the files that are being written
//     NAME.kiln.unfinished   a copy of the new manifest, while those are being moved into place
#ifndef KILN_COMPILER_FOLDER_FORMAT_H
#define KILN_COMPILER_FOLDER_FORMAT_H

#include "backends/c_header.h"
#include "compiler/folder.h"
#include "compiler/schema_json.h"

#define MANIFEST_EXTENSION ".kiln.json"
#define UNITY_FOLDER "unity/"

enum { FOLDER_VERSION = 1 }; // of the manifest, checks.json and precision.json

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

extern const Schema manifest_schema, checks_schema, precision_schema;

// A digest of the files that the graph was imported from.
const char *folder_fingerprint(Context *context, const Graph *graph);

// What follows NAME in the header's file name.
const char *folder_header_extension(HeaderKind kind);
const char *folder_kernel_path(Context *context, const char *plan_path, const kiln_kernel *kernel, Target target);
// NAME.kiln.json with another last extension.
const char *manifest_sibling(Context *context, const char *manifest, const char *extension);
// A relative path with no "." and with ".." only at its start, where `*climbs` of them are taken off.
const char *folder_simplify_path(Context *context, const char *path, int *climbs);

#endif
