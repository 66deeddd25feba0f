// The schemas and the file names of a compiled folder.
#include "compiler/folder_format.h"

#include <inttypes.h>
#include <string.h>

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
const Schema manifest_schema = SCHEMA_OF(Manifest, manifest_fields);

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
const Schema checks_schema = SCHEMA_OF(Checks, checks_fields);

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
const Schema precision_schema = SCHEMA_OF(Precision, precision_fields);
// clang-format on

const char *folder_fingerprint(Context *context, const Graph *graph) {
    uint64_t hash = HASH_START;
    for (int i = 0; i < graph->files.count; i++) {
        Context *scratch = context_child(context);
        Bytes bytes = file_read(scratch, graph->files.items[i], NOWHERE);
        hash = hash_extend(hash, bytes.data, bytes.size);
        context_destroy(scratch);
    }
    return arena_printf(context, "%016" PRIx64, hash);
}

const char *folder_header_extension(HeaderKind kind) {
    return kind == HEADER_VULKAN ? ".h" : ".plans.h";
}

const char *manifest_sibling(Context *context, const char *manifest, const char *extension) {
    return arena_printf(context, "%.*s%s", (int)(strlen(manifest) - strlen("json")), manifest, extension);
}

const char *folder_kernel_path(Context *context, const char *plan_path, const kiln_kernel *kernel, Target target) {
    return path_beside(context, plan_path, arena_printf(context, "%s%s", kernel->name, target_info(target)->extension));
}

const char *folder_simplify_path(Context *context, const char *path, int *climbs) {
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
