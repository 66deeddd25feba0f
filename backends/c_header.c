// Prints the C header. A user's names reach it only through string_literal() or as sanitised identifiers.
#include "backends/c_header.h"

#include "backends/schema.h"

#include <stdio.h>
#include <string.h>

enum { NUMBERS_A_LINE = 8 };

// The keywords of C and C++, and the lower-case macros of their libraries, of compilers and of <windows.h>.
static const char reserved_words[] =
    "alignas alignof and and_eq asm assert auto bitand bitor bool break case catch cdecl char class co_await co_return"
    " co_yield compl complex concept const const_cast consteval constexpr constinit continue contract_assert decltype"
    " default delete do double dynamic_cast else enum environ errno explicit export extern false far float for friend"
    " goto hyper i386 if imaginary inline int interface linux long math_errhandling mutable namespace near new noexcept"
    " noreturn not not_eq nullptr operator or or_eq pascal private protected public register reinterpret_cast requires"
    " restrict return short signed sizeof small static static_assert static_cast stderr stdin stdout struct switch"
    " template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using"
    " virtual void volatile while xor xor_eq";

typedef struct {
    Context *context;
    Text *text;
    const Graph *graph;
    bool vulkan;
    const char *prefix; // of every name that the header defines
    Table blobs;        // the words of an array already printed -> its place in `blob_names`
    StringList blob_names;
} Header;

// `from` and `to` are 'a' and 'A', in either order. Unlike toupper(), it ignores the locale.
static char *change_case(Context *context, const char *text, char from, char to) {
    char *changed = arena_printf(context, "%s", text);
    for (char *at = changed; *at; at++)
        if (*at >= from && *at < from + 26)
            *at = (char)(*at - from + to);
    return changed;
}

// Plain ASCII on one line, so it is also safe in a // comment. A '?' could start a trigraph.
static const char *string_literal(Context *context, const char *string) {
    Text literal = {context};
    text_printf(&literal, "\"");
    for (const unsigned char *at = (const unsigned char *)string; *at; at++)
        text_printf(&literal, *at < ' ' || *at > '~' || strchr("\"\\?", *at) ? "\\%03o" : "%c", *at);
    text_printf(&literal, "\"");
    return literal.data;
}

// An identifier that is not in `taken` and cannot be a keyword, a macro or the name of a member's type.
static const char *member_name(Context *context, Table *taken, const char *name) {
    const char *stem = text_identifier(context, name);
    if (stem[0] < 'a') // macros start with capitals
        stem = change_case(context, stem, 'A', 'a');
    size_t length = strlen(stem);
    bool reserved = text_has_word(reserved_words, stem) || text_starts_with(stem, "kiln_") ||
                    (length > 2 && strcmp(stem + length - 2, "_t") == 0);
    const char *member = text_unique(taken, stem);
    return reserved && member == stem ? arena_printf(context, "%s_", stem) : member; // no stem ends with '_'
}

static const char *initializer(Header *header, const Schema *schema, const void *value, const char *name);

static const char *print_blob(Header *header, FieldItems words, const char *name) {
    size_t size = words.count * sizeof(uint32_t);
    int known = table_get(&header->blobs, words.first, size);
    if (known >= 0)
        return header->blob_names.items[known];
    table_set(&header->blobs, words.first, size, header->blob_names.count);
    APPEND(header->context, header->blob_names, name);

    text_printf(header->text, "static const uint32_t %s[] = {", name);
    for (size_t i = 0; i < words.count; i++) {
        char number[24];
        int length = snprintf(number, sizeof number, "%s0x%x,", i % NUMBERS_A_LINE ? "" : "\n    ",
                              (unsigned)((const uint32_t *)words.first)[i]);
        text_append(header->text, number, (size_t)length);
    }
    text_printf(header->text, "\n};\n");
    return name;
}

static const char *print_list(Header *header, const Schema *schema, FieldItems items, const char *name) {
    Context *context = header->context;
    Text rows = {context};
    for (size_t i = 0; i < items.count; i++) {
        const char *item = arena_printf(context, "%s_%zu", name, i);
        text_printf(&rows, "%s%s,", schema->kind == SCHEMA_STRUCT || i % NUMBERS_A_LINE == 0 ? "\n    " : " ",
                    initializer(header, schema, items.first + i * schema->size, item));
    }
    text_printf(header->text, "static const %s %s[] = {%s\n};\n", schema->c_name, name, rows.data);
    return name;
}

static const char *field_initializer(Header *header, const SchemaField *field, const void *object, const char *owner) {
    const char *name = arena_printf(header->context, "%s_%s", owner, field->name);
    FieldItems items = field_items(field, object);
    if (items.count == 0 || !items.first)
        return "NULL";
    if (field->shape == SHAPE_BLOB)
        return print_blob(header, items, name);
    if (field->shape == SHAPE_LIST)
        return print_list(header, field->schema, items, name);
    Text text = {header->context};
    for (size_t i = 0; i < items.count; i++)
        text_printf(&text, "%s%s", i ? ", " : "",
                    initializer(header, field->schema, items.first + i * field->schema->size, name));
    return field->shape == SHAPE_ARRAY ? arena_printf(header->context, "{%s}", text.data) : text.data;
}

// Positional, since C++ had no designators before C++20. A plan has a line for each member, with its name.
static const char *struct_initializer(Header *header, const Schema *schema, const void *object, const char *name) {
    Text text = {header->context};
    for (int i = 0; i < schema->field_count; i++) {
        const char *value = field_initializer(header, &schema->fields[i], object, name);
        if (schema == &schema_plan)
            text_printf(&text, "%s    %s, // %s\n", i ? "" : "\n", value, schema->fields[i].name);
        else
            text_printf(&text, "%s%s", i ? ", " : "", value);
    }
    return arena_printf(header->context, "{%s}", text.data);
}

// First prints the arrays that `value` points to, under names that start with `name`.
static const char *initializer(Header *header, const Schema *schema, const void *value, const char *name) {
    Context *context = header->context;
    switch (schema->kind) {
    case SCHEMA_STRUCT:
        return struct_initializer(header, schema, value, name);
    case SCHEMA_STRING:
        return string_literal(context, *(const char *const *)value);
    case SCHEMA_FLOAT:
        return arena_printf(context, "%sf", text_float(context, *(const float *)value));
    case SCHEMA_ENUM:
        return arena_printf(context, "%s%s", schema->c_name,
                            change_case(context, schema_word(context, schema, *(const int *)value), 'a', 'A'));
    default:
        return arena_printf(context, "%d", *(const int *)value);
    }
}

static const char *describe_image(Header *header, const kiln_plan *plan, int resource) {
    Context *context = header->context;
    const Graph *graph = header->graph;
    const char *format = plan_format_name(context, (int)plan->resources[resource].format);
    if (resource >= graph->inputs.count) {
        const Stage *stage = graph_stage(graph, graph->outputs.items[resource - graph->inputs.count].stage);
        return arena_printf(context, "at %s size, as %s", grid_describe(context, &stage->grid), format);
    }
    const Input *input = &graph->inputs.items[resource];
    return arena_printf(context, "at %s size, from %s to %s", grid_describe(context, &input->grid),
                        text_float(context, input->range[0]), text_float(context, input->range[1]));
}

// For Vulkan, a struct of images. Otherwise their indices among the plan's resources.
static void print_images(Header *header, const kiln_plan *plan, const char *role, uint32_t first, uint32_t count) {
    Context *context = header->context;
    const char *prefix = header->prefix;
    Table taken = {context};
    Text rows = {context};
    for (uint32_t i = first; i < first + count; i++) {
        const kiln_resource *resource = &plan->resources[i];
        const char *name = member_name(context, &taken, resource->name);
        if (header->vulkan)
            text_printf(&rows, "    kiln_image %s;", name);
        else
            text_printf(&rows, "    %s_%s_%s = %u,", prefix, role, name, i);
        text_printf(&rows, " // %s: %u channel%s %s\n", string_literal(context, resource->name), resource->channels,
                    resource->channels == 1 ? "" : "s", describe_image(header, plan, (int)i));
    }
    if (header->vulkan)
        text_printf(header->text, "typedef struct %s_%ss {\n%s} %s_%ss;\n\n", prefix, role, rows.data, prefix, role);
    else
        text_printf(header->text, "enum {\n%s    %s_%ss = %u // how many\n};\n\n", rows.data, prefix, role, count);
}

static void print_parameters(Header *header, const kiln_plan *plan) {
    Context *context = header->context;
    const char *prefix = header->prefix;
    Table taken = {context};
    Text defaults = {context};
    text_printf(header->text, "typedef struct %s_parameters {\n", prefix);
    for (uint32_t i = 0; i < plan->parameter_count; i++) {
        const kiln_parameter *parameter = &plan->parameters[i];
        bool is_array = parameter->count > 1;
        text_printf(header->text, "    float %s%s; // %s\n", member_name(context, &taken, parameter->name),
                    is_array ? arena_printf(context, "[%u]", parameter->count) : "",
                    string_literal(context, parameter->name));
        SchemaField floats = {"", &schema_float, 0, is_array ? SHAPE_ARRAY : SHAPE_ONE, 0, (int)parameter->count};
        text_printf(&defaults, "%s%s", i ? ", " : "",
                    field_initializer(header, &floats, plan->parameter_defaults + parameter->offset, ""));
    }
    text_printf(header->text, "} %s_parameters;\n\nstatic const %s_parameters %s_default_parameters = {%s};\n\n",
                prefix, prefix, prefix, defaults.data);
}

static void print_frame_function(Header *header, const kiln_plan *plan) {
    const char *prefix = header->prefix;
    Text *text = header->text;
    text_printf(text, "// A frame at the context's largest size, which points into these structs.\n");
    text_printf(text, "static inline kiln_frame %s_frame(const %s_inputs *inputs, const %s_outputs *outputs", prefix,
                prefix, prefix);
    if (plan->parameter_count)
        text_printf(text, ",\n    const %s_parameters *parameters", prefix);
    text_printf(text,
                ") {\n"
                "    kiln_frame frame;\n"
                "    memset(&frame, 0, sizeof frame);\n"
                "    frame.inputs = (const kiln_image *)inputs;\n"
                "    frame.input_count = %u;\n"
                "    frame.outputs = (const kiln_image *)outputs;\n"
                "    frame.output_count = %u;\n"
                "%s"
                "    return frame;\n"
                "}\n",
                plan->input_count, plan->output_count,
                plan->parameter_count ? "    frame.parameters = (const float *)parameters;\n" : "");
}

// Only Vulkan's has SPIR-V, and neither has external weights.
static const kiln_plan *as_embedded(const Header *header, const kiln_plan *plan) {
    Context *context = header->context;
    kiln_plan *copy = COPY(context, kiln_plan, plan, 1);
    if (kiln_has_external_weights(plan))
        copy->weights = NULL;
    kiln_kernel *kernels = COPY(context, kiln_kernel, plan->kernels, plan->kernel_count);
    for (uint32_t i = 0; i < plan->kernel_count && !header->vulkan; i++)
        kernels[i].spirv_words = 0;
    copy->kernels = kernels;
    return copy;
}

static void print_plans(Header *header, const kiln_plan *const *plans, int plan_count) {
    Context *context = header->context;
    const char *prefix = header->prefix;
    Text addresses = {context};
    for (int i = 0; i < plan_count; i++) {
        const char *name =
            arena_printf(context, "%s_plan_%s", prefix, text_identifier(context, plan_name(context, plans[i])));
        text_printf(header->text, "\n// The %s profile%s.\n\n", plans[i]->profile,
                    plans[i]->tuned_vendor_id ? ", tuned for a device" : "");
        const char *plan = initializer(header, &schema_plan, as_embedded(header, plans[i]), name);
        text_printf(header->text, "static const kiln_plan %s = %s;\n", name, plan);
        text_printf(&addresses, "    &%s,\n", name);
    }
    text_printf(header->text, "\nenum { %s_plan_count = %d };\nstatic const kiln_plan *const %s_plans[] = {\n%s};\n",
                prefix, plan_count, prefix, addresses.data);
}

static void print_opening(Header *header, const kiln_plan *plan) {
    Context *context = header->context;
    const char *prefix = header->prefix;
    Text *text = header->text;
    text_printf(text, "// The model %s, " C_HEADER_MARK ". Do not edit.\n",
                string_literal(context, header->graph->name));
    if (header->graph->note)
        text_printf(text, "// %s\n", string_literal(context, header->graph->note));
    if (header->vulkan)
        text_printf(
            text,
            "//\n// Give %s_plans and %s_plan_count to kiln_choose_plan(), and %s_frame() to kiln_context_record().\n",
            prefix, prefix, prefix);
    else
        text_printf(
            text,
            "//\n// Play one of %s_plans on any API with kiln_playback.h. A kernel's source is in the model's folder\n"
            "// beside this file, as PROFILE/KERNEL.hlsl or PROFILE/KERNEL.metal, by the names in the plan.\n",
            prefix);
    if (kiln_has_external_weights(plan))
        text_printf(text,
                    "// The weights are external: give a copy of the plan, and its file, to kiln_load_weights().\n");
    const char *guard = arena_printf(context, "KILN_%s_%s_H", header->vulkan ? "MODEL" : "PLANS", prefix);
    text_printf(text,
                "// The data is static: include this in one source file.\n"
                "#ifndef %s\n#define %s\n\n#include \"%s\"\n\n#include <%s>\n\n"
                "#if KILN_PLAN_VERSION != %d\n#error \"Compile the model with the Kiln that this runtime came from.\"\n"
                "#endif\n\n",
                guard, guard, header->vulkan ? "kiln_runtime.h" : "kiln_plan.h",
                header->vulkan ? "string.h" : "stddef.h", KILN_PLAN_VERSION);
}

void c_header_print(const Graph *graph, const kiln_plan *const *plans, int plan_count, HeaderKind kind, Text *text) {
    Context *context = text->context;
    const char *prefix = text_identifier(context, graph->name);
    if (text_starts_with(prefix, "kiln")) // the runtime's own
        prefix = arena_printf(context, "model_%s", prefix);
    Header header = {context, text, graph, kind == HEADER_VULKAN, prefix, {context}};
    const kiln_plan *plan = plans[0];

    print_opening(&header, plan);
    print_images(&header, plan, "input", 0, plan->input_count);
    print_images(&header, plan, "output", plan->input_count, plan->output_count);
    if (plan->parameter_count)
        print_parameters(&header, plan);
    if (header.vulkan)
        print_frame_function(&header, plan);
    print_plans(&header, plans, plan_count);
    text_printf(text, "\n#endif\n");
}
