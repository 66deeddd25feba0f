#include "tests/emulate_subgroups.h"

#include "backends/spirv.h"

// A thread holds eight neighbouring entries of one row of a sum, and that whole row of an A. A B is only its address.
// Subgroup barriers and shuffles are in flow that the whole group follows, so group barriers can stand in for them.
static const char *const prelude =
    "#define gl_SubgroupID (gl_LocalInvocationIndex / uint(LANES))\n"
    "#define gl_SubgroupInvocationID (gl_LocalInvocationIndex % uint(LANES))\n"
    "#define subgroupBarrier barrier\n"
    "#define ROW (int(gl_SubgroupInvocationID) % M)\n"
    "#define PIECE (int(gl_SubgroupInvocationID) / M)\n"
    "#define MatrixA uvec4[2]\n"
    "#define MatrixB ivec2\n"
    "#define HalfSum float16_t[8]\n"
    "#define FloatSum float[8]\n"
    "#define EACH(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)\n"
    "#define SAME(i) v\n"
    "#define TO_HALF(i) float16_t(v[i])\n"
    "#define TO_FLOAT(i) float(v[i])\n"
    "#define ENTRY(i) unpackFloat2x16(v[i / 2])[i % 2]\n"
    "#define WORD(i) packFloat2x16(f16vec2(v[2 * i], v[2 * i + 1]))\n"
    "HalfSum half_sum(float16_t v) { return HalfSum(EACH(SAME)); }\n"
    "HalfSum half_sum(FloatSum v) { return HalfSum(EACH(TO_HALF)); }\n"
    "HalfSum half_sum(uvec4 v) { return HalfSum(EACH(ENTRY)); }\n"
    "FloatSum float_sum(float v) { return FloatSum(EACH(SAME)); }\n"
    "FloatSum float_sum(HalfSum v) { return FloatSum(EACH(TO_FLOAT)); }\n"
    "uvec4 words(HalfSum v) { return uvec4(WORD(0), WORD(1), WORD(2), WORD(3)); }\n"
    "#define loadMatrixA(m, from, at, pitch, order) "
    "m = MatrixA(from[(at) + ROW * (pitch)], from[(at) + ROW * (pitch) + 1])\n"
    "#define loadMatrixB(m, from, at, pitch, order) m = ivec2(at, pitch)\n"
    "#define loadHalfSum(m, from, at, pitch, order) m = half_sum(from[(at) + ROW * (pitch) + PIECE])\n"
    "#define coopMatStore(m, to, at, pitch, order) to[(at) + ROW * (pitch) + PIECE] = words(m)\n"
    "shared uint shuffled[LANES];\n"
    "#define subgroupShuffle shuffle\n"
    "uint shuffle(uint word, uint lane) {\n"
    "    barrier(); shuffled[gl_SubgroupInvocationID] = word; barrier(); return shuffled[lane];\n"
    "}\n";

static const char *const multiply =
    "float dot8(uvec4 a, uvec4 b) {\n"
    "    return dot(vec4(unpackHalf2x16(a.x), unpackHalf2x16(a.y)), vec4(unpackHalf2x16(b.x), unpackHalf2x16(b.y))) +\n"
    "           dot(vec4(unpackHalf2x16(a.z), unpackHalf2x16(a.w)), vec4(unpackHalf2x16(b.z), unpackHalf2x16(b.w)));\n"
    "}\n"
    "#define coopMatMulAdd multiply_add\n"
    "FloatSum coopMatMulAdd(MatrixA a, MatrixB b, FloatSum sum) {\n"
    "    [[dont_unroll]] for (int i = 0; i < 16; i++)\n"
    "        sum[i / 2] += dot8(i % 2 == 0 ? a[0] : a[1], weights[b.x + (8 * PIECE + i / 2) * b.y + i % 2]);\n"
    "    return sum;\n"
    "}\n"
    "HalfSum coopMatMulAdd(MatrixA a, MatrixB b, HalfSum sum) {\n"
    "    return half_sum(coopMatMulAdd(a, b, float_sum(sum)));\n"
    "}\n";

// `line` ends with a newline.
static void rewrite_line(Text *text, const char *line) {
    const char *type = line + strspn(line, " ");
    for (const char *at = line; at == line || at[-1] != '\n';) {
        if (text_starts_with(at, "coopMatLoad(")) {
            text_printf(text, "load%.*s", (int)strcspn(type, " "), type);
            at += strlen("coopMatLoad");
        } else if (text_starts_with(at, "MatrixA(0.0hf)")) {
            text_printf(text, "MatrixA(uvec4(0), uvec4(0))");
            at += strlen("MatrixA(0.0hf)");
        } else if (text_starts_with(at, "HalfSum(") || text_starts_with(at, "FloatSum(")) {
            text_printf(text, *at == 'H' ? "half_sum" : "float_sum");
            at = strchr(at, '(');
        } else {
            text_append(text, at++, 1);
        }
    }
}

static const char *rewrite(Context *context, const char *glsl, const Profile *profile) {
    Text text = {context};
    for (const char *line = glsl; *line; line = strchr(line, '\n') + 1) {
        if (text_starts_with(line, "#extension GL_KHR") || text_starts_with(line, "#define"))
            continue;
        if (text_starts_with(line, "layout(local_size"))
            text_printf(&text,
                        "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n"
                        "const int LANES = %d, M = %d;\n%s",
                        profile->subgroup_size, profile->matrix[0], prelude);
        if (text_starts_with(line, "void main()") && strstr(glsl, "coopMatMulAdd"))
            text_printf(&text, "%s", multiply);
        rewrite_line(&text, line);
    }
    return text.data;
}

Profile emulated_profile(const char *name, const Device *device) {
    Profile profile = *profile_named(name);
    int available = (int)device->properties.limits.maxComputeSharedMemorySize - 4 * profile.subgroup_size;
    profile.shared_bytes = min_int(profile.shared_bytes, available);
    return profile;
}

void emulate_subgroups(Context *context, Program *program, const Profile *profile) {
    kiln_kernel *kernels = COPY(context, kiln_kernel, program->plan.kernels, program->plan.kernel_count);
    for (uint32_t i = 0; i < program->plan.kernel_count; i++) {
        const char *glsl = program->sources[TARGET_GLSL][i];
        Spirv spirv = spirv_compile(context, kernels[i].name,
                                    kernels[i].subgroup_size ? rewrite(context, glsl, profile) : glsl, 2);
        kernels[i].spirv = spirv.words;
        kernels[i].spirv_words = spirv.count;
        kernels[i].subgroup_size = 0;
    }
    program->plan.kernels = kernels;
    kiln_requirements *needs = &program->plan.requirements;
    needs->vendor_id = needs->subgroup_size = needs->matrix[0] = needs->matrix[1] = needs->matrix[2] = 0;
}
