// GLSL for Vulkan.
#include "backends/dialect.h"

static void print_extensions(const Kernel *kernel, Text *text) {
    text_printf(text, "#extension GL_EXT_control_flow_attributes : require\n");
    if (dialect_uses_halves(kernel))
        text_printf(text, "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n");
    if (kernel_uses_subgroups(kernel))
        text_printf(text, "#extension GL_KHR_shader_subgroup_basic : require\n");
    if (kernel_uses(kernel, CODE_SHUFFLE))
        text_printf(text, "#extension GL_KHR_shader_subgroup_shuffle : require\n");
    if (!kernel_uses(kernel, CODE_MATRIX_MULADD))
        return;
    int m = kernel->profile->matrix[0], n = kernel->profile->matrix[1], k = kernel->profile->matrix[2];
    text_printf(text,
                "#extension GL_KHR_memory_scope_semantics : require\n"
                "#extension GL_KHR_cooperative_matrix : require\n"
                "#define MatrixA coopmat<float16_t, gl_ScopeSubgroup, %d, %d, gl_MatrixUseA>\n"
                "#define MatrixB coopmat<float16_t, gl_ScopeSubgroup, %d, %d, gl_MatrixUseB>\n"
                "#define HalfSum coopmat<float16_t, gl_ScopeSubgroup, %d, %d, gl_MatrixUseAccumulator>\n"
                "#define FloatSum coopmat<float, gl_ScopeSubgroup, %d, %d, gl_MatrixUseAccumulator>\n",
                m, k, k, n, m, n, m, n);
}

static void print_constants(const Kernel *kernel, int binding, Text *text) {
    text_printf(text, "layout(binding = %d, std140) uniform Frame {\n", binding);
    for (int word = 0, words = dialect_uniform_words(kernel); word < words; word++) {
        const Uniform *uniform = dialect_uniform_at(kernel, word);
        if (uniform)
            text_printf(text, "    layout(offset = %d) %s %s;\n", 4 * word, dialect_glsl()->types[uniform->type][0],
                        uniform->name);
    }
    text_printf(text, "};\n");
}

static void print_memory(const Kernel *kernel, const Memory *memory, int binding, Text *text) {
    const char *element = memory->lanes ? dialect_glsl()->types[SCALAR_WORD][memory->lanes - 1] : NULL;
    const char *array = memory->layered ? "Array" : "";
    switch (memory->kind) {
    case MEMORY_CONSTANTS:
        print_constants(kernel, binding, text);
        break;
    case MEMORY_UNIFORM:
        text_printf(text, "layout(binding = %d, std140) uniform Binding%d { %s %s[%d]; };\n", binding, binding, element,
                    memory->name, memory->count);
        break;
    case MEMORY_READ_BUFFER:
    case MEMORY_WRITE_BUFFER:
        text_printf(text, "layout(binding = %d, std430) restrict %s buffer Binding%d { %s %s[]; };\n", binding,
                    memory->kind == MEMORY_READ_BUFFER ? "readonly" : "writeonly", binding, element, memory->name);
        break;
    case MEMORY_READ_IMAGE:
    case MEMORY_FILTER_IMAGE:
        text_printf(text, "layout(binding = %d) uniform sampler2D%s %s;\n", binding, array, memory->name);
        break;
    case MEMORY_WRITE_IMAGE:
        text_printf(text, "layout(binding = %d, %s) uniform restrict writeonly image2D%s %s;\n", binding,
                    dialect_texel_format(kernel->context, memory), array, memory->name);
        break;
    case MEMORY_SHARED:
        text_printf(text, "shared %s %s[%d];\n", element, memory->name, memory->count);
        break;
    }
}

// The validation layers (1.4.341) do not count coopMatLoad as an access, and report a write hazard on a buffer that has
// no other. A read that is never run shows them the truth, and drivers remove it.
static void print_plain_reads(const Kernel *kernel, Text *text) {
    for (const Memory *memory = kernel->memories.items; memory < kernel->memories.items + kernel->memories.count;
         memory++)
        if (memory->kind == MEMORY_READ_BUFFER)
            text_printf(text, "    if (false) { if (uint(%s[0]) == 0u) return; } // for the validation layers\n",
                        memory->name);
}

static void print_interface(const Kernel *kernel, Text *text) {
    text_printf(text, "#version 450\n");
    print_extensions(kernel, text);
    text_printf(text, "\nlayout(local_size_x = %d) in;\n", kernel->threads);
    for (int i = 0, binding = 0; i < kernel->memories.count; i++) {
        print_memory(kernel, &kernel->memories.items[i], binding, text);
        binding += kernel->memories.items[i].kind != MEMORY_SHARED;
    }
    text_printf(text, "\nvoid main() {\n");
    if (kernel_uses(kernel, CODE_MATRIX_LOAD))
        print_plain_reads(kernel, text);
}

const Dialect *dialect_glsl(void) {
    static const Dialect glsl = {
        .types = {[SCALAR_FLOAT] = {"float", "vec2", "vec3", "vec4"},
                  [SCALAR_INT] = {"int"},
                  [SCALAR_BOOL] = {"bool"},
                  [SCALAR_HALF] = {"float16_t", "f16vec2", "f16vec3", "f16vec4"},
                  [SCALAR_WORD] = {"uint", "uvec2", "uvec3", "uvec4"}},
        .matrix_a = "MatrixA",
        .matrix_b = "MatrixB",
        .half_sum = "HalfSum",
        .float_sum = "FloatSum",
        .half_suffix = "hf",
        .bits_as_float = "uintBitsToFloat",
        .builtins = {"int(gl_LocalInvocationIndex)", "int(gl_WorkGroupID.x)", "int(gl_WorkGroupID.y)",
                     "int(gl_SubgroupID)", "int(gl_SubgroupInvocationID)"},
        .codes = {[CODE_CONVERT] = "$t($0)",
                  [CODE_LOAD] = "$m[$0]",
                  [CODE_FETCH] = "texelFetch($m, ivec2($0, $1), 0)",
                  [CODE_SAMPLE] = "textureLod($m, vec3($0, $1, $2), 0.0)",
                  [CODE_SHUFFLE] = "subgroupShuffle($0, uint($1))",
                  [CODE_MATRIX_LOAD] = "$t $n; coopMatLoad($n, $m, $0, $1, gl_CooperativeMatrixLayoutRowMajor);",
                  [CODE_MATRIX_MULADD] = "coopMatMulAdd($0, $1, $2)",
                  [CODE_MATRIX_LENGTH] = "$0.length()",
                  [CODE_MATRIX_ENTRY] = "$0[$1]",
                  [CODE_SET_ENTRY] = "$0[$1] = $2;",
                  [CODE_STORE] = "$m[$0] = $1;",
                  [CODE_IMAGE_STORE] = "imageStore($m, ivec2($0, $1), $3);",
                  [CODE_MATRIX_STORE] = "coopMatStore($2, $m, $0, $1, gl_CooperativeMatrixLayoutRowMajor);",
                  [CODE_BARRIER] = "barrier();",
                  [CODE_SUBGROUP_BARRIER] = "subgroupBarrier();",
                  [CODE_LOOP] = "[[dont_unroll]] for (int $n = $0; $n < $1; $n += $2) {"},
        .pack = {"floatBitsToUint($0)", "packHalf2x16($0)", "packFloat2x16($0)"},
        .unpack = {"uintBitsToFloat($0)", "unpackHalf2x16($0)", "unpackFloat2x16($0)"},
        .guarded_load = "$1 ? $m[$0] : $z",
        .matrix_b_load = "$t $n; coopMatLoad($n, $m, $0, $1, gl_CooperativeMatrixLayoutColumnMajor);",
        .unrolled_loop = "[[unroll]] for (int $n = $0; $n < $1; $n += $2) {",
        .layered_fetch = "texelFetch($m, ivec3($0, $1, $2), 0)",
        .layered_store = "imageStore($m, ivec3($0, $1, $2), $3);",
        .slots = {"binding ", "binding ", "binding ", "binding ", "binding ", "binding ", "binding "},
        .print_interface = print_interface,
    };
    return &glsl;
}
