// The source is compiled as it stands, but for a preamble, and attributes that say what Vulkan must know of each
// declaration: its binding, in place of its register, and, for a written image, its format.
#include "backends/hlsl_spirv.h"

#include "backends/schema.h"
#include "backends/spirv.h"
#include "backends/unity.h"

#include <stdlib.h>
#include <string.h>

// glslang lacks the casts between halves and their bits, and its other intrinsics turn halves into floats.
static const char half_preamble[] = "#define __HLSL_ENABLE_16_BIT 1\n"
                                    "#define uint16_t2 uint2\n"
                                    "#define asuint16(pair) f32tof16(float2(pair))\n"
                                    "#define asfloat16(bits) half2(f16tof32(bits))\n"
                                    "#define mad(a, b, c) ((a) * (b) + (c))\n"
                                    "#define OVERLOAD(H, F) \\\n"
                                    "    H abs(H a) { return H(abs(F(a))); } \\\n"
                                    "    H min(H a, H b) { return H(min(F(a), F(b))); } \\\n"
                                    "    H max(H a, H b) { return H(max(F(a), F(b))); }\n"
                                    "OVERLOAD(half, float) OVERLOAD(half2, float2)\n";

typedef struct {
    Context *context;
    const kiln_plan *plan;
    const kiln_dispatch *dispatch;
    uint32_t next_binding;
} Annotator;

// The binding count, if there is none.
static uint32_t find_binding(const kiln_dispatch *dispatch, kiln_binding_kind kind) {
    uint32_t index = 0;
    while (index < dispatch->binding_count && dispatch->bindings[index].kind != kind)
        index++;
    return index;
}

static const char *binding_attribute(const Annotator *annotator, uint32_t binding) {
    return arena_printf(annotator->context, "[[vk::binding(%u)]] ", binding);
}

// Apart from the frame's constants and the sampler, declarations come in the order of the bindings.
static const char *next_attributes(Annotator *annotator) {
    const kiln_dispatch *dispatch = annotator->dispatch;
    annotator->next_binding += annotator->next_binding == find_binding(dispatch, KILN_BINDING_CONSTANTS);
    uint32_t index = annotator->next_binding++;
    if (index >= dispatch->binding_count)
        fail(annotator->context, NOWHERE, "kernel '%s' declares more than the plan binds", dispatch->name);
    const kiln_binding *binding = &dispatch->bindings[index];
    if (binding->kind != KILN_BINDING_WRITE_IMAGE || binding->resource >= annotator->plan->resource_count)
        return binding_attribute(annotator, index);
    const char *format =
        plan_format_name(annotator->context, (int)annotator->plan->resources[binding->resource].format);
    return arena_printf(annotator->context, "%s[[spv::format_%s]] ", binding_attribute(annotator, index), format);
}

static const char *attributes(Annotator *annotator, const char *line) {
    static const char *const declarations[] = {"cbuffer ", "Texture2D", "RWTexture2D", "ByteAddressBuffer ",
                                               "RWByteAddressBuffer "};
    // A combined image sampler may be read as a sampler alone.
    if (text_starts_with(line, "SamplerState "))
        return binding_attribute(annotator, find_binding(annotator->dispatch, KILN_BINDING_FILTER_IMAGE));
    if (text_starts_with(line, "cbuffer Frame "))
        return binding_attribute(annotator, find_binding(annotator->dispatch, KILN_BINDING_CONSTANTS));
    for (int i = 0; i < COUNT_OF(declarations); i++)
        if (text_starts_with(line, declarations[i]))
            return next_attributes(annotator);
    return "";
}

static const char *annotate(Context *context, const kiln_plan *plan, const kiln_dispatch *dispatch, Target target,
                            const char *source) {
    Annotator annotator = {context, plan, dispatch};
    Text text = {context};
    if (target == TARGET_UNITY)
        text_printf(&text, "#define " UNITY_KERNEL_MACRO "%u\n#define %s_main main\n", dispatch->kernel,
                    plan->kernels[dispatch->kernel].name);
    text_printf(&text, "%s#line 1\n", plan->requirements.float16 ? half_preamble : "");
    bool own = true;
    for (size_t length; *source; source += length) {
        length = strcspn(source, "\n");
        length += source[length] != 0;
        if (text_starts_with(source, "#ifdef " UNITY_KERNEL_MACRO))
            own = strtoul(source + strlen("#ifdef " UNITY_KERNEL_MACRO), NULL, 10) == dispatch->kernel;
        const char *line = arena_printf(context, "%.*s", (int)length, source), *place = strstr(line, " : register(");
        const char *rest = place ? strchr(place, ')') : NULL; // glslang would prefer a register to the attribute
        text_printf(&text, "%s%.*s%s", own ? attributes(&annotator, line) : "", rest ? (int)(place - line) : 0, line,
                    rest ? rest + 1 : line);
    }
    return text.data;
}

void hlsl_translate_plan(Context *context, kiln_plan *plan, Target target, const char *const *sources) {
    kiln_kernel *kernels = COPY(context, kiln_kernel, plan->kernels, plan->kernel_count);
    for (uint32_t i = 0; i < plan->kernel_count; i++) {
        const kiln_dispatch *dispatch = plan->dispatches, *end = dispatch + plan->dispatch_count;
        while (dispatch < end && dispatch->kernel != i)
            dispatch++;
        if (dispatch == end)
            fail(context, NOWHERE, "the plan never dispatches kernel '%s'", kernels[i].name);
        Context *scratch = context_child(context);
        Spirv spirv =
            spirv_compile_hlsl(context, kernels[i].name, annotate(scratch, plan, dispatch, target, sources[i]),
                               (int)plan->requirements.vulkan_minor, plan->requirements.float16);
        context_destroy(scratch);
        kernels[i].spirv = spirv.words;
        kernels[i].spirv_words = spirv.count;
    }
    plan->kernels = kernels;
}
