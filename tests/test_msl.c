// MSL, the header for other APIs and the Metal player, on the CPU stand-in of tests/metal.
// With the argument `conformance`, it runs whole models instead, and prints a line for each. A further argument picks a
// test.
#include "compiler/import/import.h"
#include "tests/metal/check.h"
#include "tests/model_text.h"

#include <stdio.h>

static const char *const profiles[] = {"portable", "fp16", "matrix-apple"};

// clang-format off
static const char matrix_model[] =
    "{'version': 1, 'weights': {'seed': 1}, 'inputs': [{'name': 'x', 'channels': 3}], 'layers': ["
    " {'name': 'a', 'type': 'conv', 'channels': 8}, {'name': 'b', 'type': 'conv', 'channels': 8},"
    " {'name': 'sum', 'type': 'add', 'inputs': ['a', 'b'], 'activation': 'relu'},"
    " {'name': 'c', 'type': 'conv', 'channels': 16}, {'name': 'y', 'type': 'conv', 'channels': 16}],"
    " 'outputs': [{'name': 'y'}]}";
static const char matrix_kernels[] =
    "'kernels': [{'layers': ['a', 'b', 'c'], 'traversal': 'rows', 'matrix': ['a', 'b', 'c']},"
    " {'layers': ['y'], 'matrix': ['y']}]";

// Each is a word of Metal, of its library or of the kernels' own text.
static const char *const metal_words[] = {
    "kernel", "device", "constant", "thread", "threadgroup", "half", "sampler", "metal", "frame", "group", "bilinear",
    "filled", "UNROLL", "M_PI", "as_type", "[[buffer(0)]]", "__METAL_VERSION__", "/*", "a\\\\", "_Pragma(\\\"x\\\")"};
// clang-format on

static MetalCheck compile_at(Context *context, const Graph *graph, const char *profile, const char *schedule,
                             Dimensions size) {
    MetalCheck metal = metal_compile(context, graph, (CompileOptions){profile_named(profile), schedule});
    APPEND(context, metal.check.sizes, size);
    return metal;
}

static void assert_passes(const MetalCheck *metal) {
    Verdict verdict = metal_check(metal);
    if (verdict.failures.count)
        fail_test("%s: %s", metal->plan.profile, verdict.failures.items[verdict.failures.count - 1]);
    assert_int_equal(verdict.frames, metal->check.frames);
}

static void assert_refused(const MetalCheck *metal, const char *part) {
    Verdict verdict = metal_check(metal);
    assert_true(verdict.failures.count > 0);
    assert_contains(verdict.failures.items[0], part);
}

static void assert_strategies(const MetalCheck *metal, const char *expected) {
    Text found = {metal->context};
    for (uint32_t i = 0; i < metal->plan.dispatch_count; i++)
        text_printf(&found, "%s/%s ", metal->check.program->dispatches[i].strategy,
                    metal->check.program->dispatches[i].weights);
    assert_contains(found.data, expected);
}

// Right kernels.

static MetalCheck compile_strategies(Context *context, const char *profile, const char *weights) {
    return compile_at(context, import_model(context, "tests/hlsl/strategies.json"), profile,
                      arena_printf(context, "tests/hlsl/%s.schedule.json", weights), (Dimensions){131, 21});
}

static void each_scalar_strategy_matches(void **state) {
    for (int i = 0; i < 2 * COUNT_OF(profiles); i++) {
        const char *weights = i % 2 ? "buffer" : "literal";
        MetalCheck metal = compile_strategies(*state, profiles[i / 2], weights);
        assert_strategies(&metal, arena_printf(*state, "direct/%s rows/%s column/%s reduce/none reduce/none map/none",
                                               weights, weights, weights));
        assert_int_equal(strstr(metal.source, "simd_shuffle(") != NULL, i / 2 == 2);
        assert_passes(&metal);
    }
}

static MetalCheck compile_matrices(Context *context, const char *adjustments) {
    const char *text =
        double_quoted(context, arena_printf(context, "{'kiln_schedule': 1, %s%s}", adjustments, matrix_kernels));
    return compile_at(context, import_model_text(context, NULL, matrix_model), "matrix-apple",
                      write_text(context, temporary_folder(context), "schedule.json", text), (Dimensions){37, 19});
}

static void matrices_match_with_both_kinds_of_sum(void **state) {
    for (int wide = 0; wide < 2; wide++) {
        MetalCheck metal = compile_matrices(*state, wide ? "'float_sums': ['b', 'y'], " : "");
        assert_strategies(&metal, "stream/buffer staged/buffer");
        assert_int_equal(strstr(metal.source, "    simdgroup_float8x8 y_") != NULL, wide);
        assert_passes(&metal);
    }
}

static void every_op_matches(void **state) {
    for (int i = 0; i < 2; i++) {
        MetalCheck metal = compile_at(*state, import_model(*state, "tests/hlsl/every_op.json"), profiles[i], NULL,
                                      (Dimensions){131, 21});
        assert_passes(&metal);
    }
}

// The stand-in traps where a plain int overflows.
static void ints_wrap_only_where_they_can_overflow(void **state) {
    const Graph *graph = import_model_text(
        *state, NULL,
        "{'version': 1, 'code': 'float hash(image x) { int n = pixel().x + 57 * pixel().y + int(read(x) + 2.5) / 2;"
        "     return float((n * (n * n * 15731 + 789221) - 1376312589 - n * 1103515245) & 1023); }',"
        " 'inputs': [{'name': 'x', 'channels': 1, 'format': 'unorm8'}], 'outputs': [{'name': 'y'}],"
        " 'layers': [{'name': 'y', 'type': 'pixel', 'function': 'hash', 'arguments': ['x']}]}");
    MetalCheck metal = compile_at(*state, graph, "portable", NULL, (Dimensions){37, 19});
    assert_contains(metal.source, "group_x * ");
    assert_contains(strstr(metal.source, "kernel void"), "wrap_mul(");
    assert_passes(&metal);
}

// The model samples its state, which here changes size from frame to frame.
static MetalCheck compile_state(Context *context) {
    MetalCheck metal =
        compile_at(context, import_model(context, "tests/hlsl/names.json"), "fp16", NULL, (Dimensions){37, 9});
    APPEND(context, metal.check.sizes, (Dimensions){20, 21});
    return metal;
}

static void sampled_state_matches_over_frames(void **state) {
    MetalCheck metal = compile_state(*state);
    assert_contains(metal.source, ".sample(bilinear");
    assert_passes(&metal);
}

static void names_cannot_break_a_kernel(void **state) {
    Text model = {*state};
    text_printf(&model,
                "{'version': 1, 'weights': {'seed': 1}, 'inputs': [{'name': 'level', 'channels': 1}], 'layers': [");
    for (int i = 0; i < COUNT_OF(metal_words); i++)
        text_printf(&model, "{'name': '%s', 'type': 'conv', 'channels': 2, 'size': %d}, ", metal_words[i],
                    i % 4 ? 1 : 3);
    text_printf(&model, "{'name': 'main', 'type': 'conv', 'channels': 1}], 'outputs': [{'name': 'main'}]}");
    const Graph *graph = import_model_text(*state, NULL, model.data);
    for (int fused = 0; fused < 2; fused++) {
        MetalCheck metal = metal_compile(
            *state, graph, (CompileOptions){profile_named(fused ? "matrix-apple" : "portable"), .no_fuse = !fused});
        APPEND(*state, metal.check.sizes, (Dimensions){9, 7});
        assert_null(strstr(metal.source, " M_PI_"));
        assert_passes(&metal);
    }
}

// What the stand-in must notice.

static const char *replace_all(Context *context, const char *text, const char *from, const char *to) {
    Text edited = {context};
    assert_contains(text, from);
    for (const char *at; (at = strstr(text, from)) != NULL; text = at + strlen(from))
        text_printf(&edited, "%.*s%s", (int)(at - text), text, to);
    return arena_printf(context, "%s%s", edited.data, text);
}

#define GROUP_X "int group_x = int(group.x);"

static void wrong_kernels_are_noticed(void **state) {
    static const struct {
        const char *from, *to, *complaint;
    } faults[] = {
        {GROUP_X, GROUP_X " float f = 1.5;", "the literal 1.5 has no suffix"},
        {GROUP_X, GROUP_X " double d;", "poisoned"},
        {GROUP_X, GROUP_X " half2 h = half2(1.0h); float2 f = h;", "cannot initialize"},
        {GROUP_X, GROUP_X " float f = 1.5f; half2 h = half2(1.0h) * f;", "cannot compile"},
        {GROUP_X, GROUP_X " half h = max(1.0h, 0.0f);", "no matching function"},
        {GROUP_X, GROUP_X " half h = fma(1.0h, 1.0h, 0.0f);", "different types"},
        {GROUP_X, GROUP_X " simdgroup_half8x8 m = simdgroup_float8x8();", "no viable conversion"},
        {"(const device half *)", "(const half *)", "no matching function"},
        {"[[buffer(1)]]", "[[buffer(0)]]", "repeated"},
        {"[[thread_index_in_simdgroup]]", "[[lane_index]]", "lane_index"},
        {"[[buffer(1)]]", "[[buffer(30)]]", "not bound"},
        {GROUP_X, GROUP_X " if (thread_in_group == 40) return;", "different places"},
        {"threadgroup_barrier(mem_flags::mem_threadgroup);", "", "output 'y'"},
        {"ulong2(0), true", "ulong2(0), false", "output 'y'"},
    };
    const MetalCheck right = compile_matrices(*state, "");
    for (int i = 0; i < COUNT_OF(faults); i++) {
        MetalCheck metal = right;
        metal.source = replace_all(*state, right.source, faults[i].from, faults[i].to);
        assert_refused(&metal, faults[i].complaint);
    }
}

static void a_missing_barrier_is_noticed(void **state) {
    MetalCheck metal = compile_matrices(*state, "");
    kiln_dispatch *dispatches = COPY(*state, kiln_dispatch, metal.plan.dispatches, metal.plan.dispatch_count);
    dispatches[1].barrier = 0;
    metal.plan.dispatches = dispatches;
    assert_refused(&metal, "k1_y: it races with an earlier dispatch");
}

// The player.

static void count_dispatch(void *count, int dispatches_done) {
    *(int *)count = dispatches_done;
}

static void the_player_refuses_before_it_encodes(void **state) {
    MetalCheck metal = compile_state(*state);
    kiln_extent size = {16, 8};
    kiln_error error;
    assert_null(metal_host_create(&metal.plan, "#include <metal_stdlib>\n", size, size, &error));
    assert_contains(error.message, "the library has no kernel 'k0_");
    assert_null(metal_host_create(&metal.plan, metal.source, (kiln_extent){16385, 1}, size, &error));
    assert_contains(error.message, "too large for the device");

    MetalHost *host = metal_host_create(&metal.plan, metal.source, size, size, &error);
    const kiln_frame_settings large = {{17, 8}}, infinite = {.parameters = FLOATS(INFINITY, 0)}, usual = {0};
    int dispatches = 0;
    assert_int_equal(metal_host_run(host, &large, count_dispatch, &dispatches, &error), KILN_ERROR_SIZE);
    assert_int_equal(metal_host_run(host, &infinite, count_dispatch, &dispatches, &error), KILN_ERROR_ARGUMENT);
    assert_int_equal(dispatches, 0);
    assert_int_equal(metal_host_run(host, &usual, count_dispatch, &dispatches, &error), KILN_OK);
    assert_int_equal(dispatches, metal.plan.dispatch_count);
    metal_host_destroy(host);
}

// A header lists its tuned plans last.
static void the_player_chooses_a_profile_and_then_its_own_tuning(void **state) {
    (void)state;
    const kiln_requirements halves = profile_features(profile_named("fp16"));
    const kiln_plan portable = {0}, fp16 = {.requirements = halves};
    const kiln_plan matrix = {.requirements = profile_features(profile_named("matrix-apple"))};
    const kiln_plan ours = {.requirements = halves, .tuned_vendor_id = matrix.requirements.vendor_id};
    const kiln_plan theirs = {.requirements = halves, .tuned_vendor_id = 0x10de};
    assert_ptr_equal(metal_host_choose((const kiln_plan *[]){&portable, &fp16, &theirs}, 3), &fp16);
    assert_ptr_equal(metal_host_choose((const kiln_plan *[]){&portable, &fp16, &ours, &theirs}, 4), &ours);
    assert_ptr_equal(metal_host_choose((const kiln_plan *[]){&fp16, &matrix, &ours}, 3), &matrix);
    assert_null(metal_host_choose((const kiln_plan *[]){&theirs}, 1));
}

static void the_header_needs_no_api(void **state) {
    Context *context = *state;
    const char *out = temporary_folder(context), *header = arena_printf(context, "%s/names.plans.h", out);
    assert_exit(RUN_KILN(context, "compile", "tests/hlsl/names.json", "-o", out, "--target", "msl"), 0);
    assert_true(path_exists(arena_printf(context, "%s/names/matrix-apple/plan.json", out)));
    const char *host =
        write_text(context, out, "host.c",
                   "#include \"names.plans.h\"\n#include \"kiln_playback.h\"\n"
                   "int main(void) { return names_plans[names_plan_count - 1]->kernels->spirv || names_inputs != 3 ||\n"
                   "    names_output_namespace_ != 3 || names_default_parameters.class_ != 0.5f; }\n");
    const char *program = arena_printf(context, "%s/host", out);
    assert_exit(RUN(context, "c++", "-x", "c++", "-std=c++11", "-Wall", "-Wpedantic", "-Werror", "-Iruntime", host,
                    "-o", program),
                0);
    assert_exit(RUN(context, program), 0);
    Outcome included = assert_exit(RUN(context, "cc", "-M", "-Iruntime", host, "runtime/kiln_playback.c"), 0);
    assert_null(strstr(included.out, "vulkan"));
    assert_exit(RUN_KILN(context, "compile", "tests/hlsl/names.json", "-o", out, "--target", "glsl"), 0);
    assert_false(path_exists(header));
}

// Conformance.

static bool report(MetalCheck *metal, const char *name) {
    Verdict verdict = metal_check(metal);
    double worst = 0;
    for (int i = 0; i < verdict.measurements.count; i++)
        if (verdict.measurements.items[i].role != ROLE_DRIFT)
            worst = fmax(worst, verdict.measurements.items[i].comparison.relative_error);
    Text strategies = {metal->context};
    text_printf(&strategies, " ");
    for (uint32_t i = 0; i < metal->plan.dispatch_count; i++)
        if (!strstr(strategies.data, metal->check.program->dispatches[i].strategy))
            text_printf(&strategies, " %s", metal->check.program->dispatches[i].strategy);
    printf("%-26s %-12s %3u kernels  error %.1e of %.0e%s\n", name, metal->plan.profile, metal->plan.kernel_count,
           worst, verdict.tolerance, strategies.data);
    for (int i = 0; i < verdict.failures.count; i++)
        printf("    FAILED: %s\n", verdict.failures.items[i]);
    fflush(stdout);
    return !verdict.failures.count;
}

static void shipped_models_match(void **state) {
    StringList names = folder_list(*state, "models", ".json");
    bool passed = names.count > 0;
    for (int i = 0; i < names.count * COUNT_OF(profiles); i++) {
        Context *scratch = context_child(*state);
        const char *name = names.items[i / COUNT_OF(profiles)];
        const Graph *graph = import_model(scratch, arena_printf(scratch, "models/%s", name));
        MetalCheck metal = compile_at(scratch, graph, profiles[i % COUNT_OF(profiles)], NULL, (Dimensions){45, 27});
        passed &= report(&metal, name);
        context_destroy(scratch);
    }
    assert_true(passed);
}

// With the case's own inputs, and kernels for their ranges.
static bool check_case(Context *context, SharedCase shared, const char *profile) {
    Options *options = NEW(context, Options, 1);
    Graph *graph = import_model(context, shared.model);
    for (int i = 0; i < graph->inputs.count; i++)
        APPEND(context, options->inputs, arena_printf(context, "%s/input%d.npy", shared.folder, i));
    const Sequence *sequence = sequence_open(context, graph, options);
    sequence_survey(sequence, graph, false);
    MetalCheck metal = metal_compile(context, graph, (CompileOptions){profile_named(profile)});
    metal.check.sequence = sequence;
    return report(&metal, strrchr(shared.folder, '/') + 1);
}

static void other_networks_match(void **state) {
    SharedCases cases = shared_cases(*state);
    bool passed = true;
    for (int i = 0; i < cases.count * COUNT_OF(profiles); i++) {
        Context *scratch = context_child(*state);
        passed &= check_case(scratch, cases.items[i / COUNT_OF(profiles)], profiles[i % COUNT_OF(profiles)]);
        context_destroy(scratch);
    }
    assert_true(passed);
}

// The tuner times its candidates through the runner, and compares the outputs that it writes with the interpreter's.
static void the_runner_serves_the_tuner(void **state) {
    const char *schedule = arena_printf(*state, "%s/tuned.json", temporary_folder(*state));
    assert_exit(RUN_KILN(*state, "tune", "tests/hlsl/names.json", "--size", "37x19", "--profile", "fp16", "--target",
                         "msl", "--runner", "examples/metal/runner.sh build/metal/runner", "--budget", "30", "-o",
                         schedule),
                0);
    assert_contains(file_read(*state, schedule, NOWHERE).data, "Metal stand-in");
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_scalar_strategy_matches),
        CONTEXT_TEST(matrices_match_with_both_kinds_of_sum),
        CONTEXT_TEST(every_op_matches),
        CONTEXT_TEST(ints_wrap_only_where_they_can_overflow),
        CONTEXT_TEST(sampled_state_matches_over_frames),
        CONTEXT_TEST(names_cannot_break_a_kernel),
        CONTEXT_TEST(wrong_kernels_are_noticed),
        CONTEXT_TEST(a_missing_barrier_is_noticed),
        CONTEXT_TEST(the_player_refuses_before_it_encodes),
        CONTEXT_TEST(the_player_chooses_a_profile_and_then_its_own_tuning),
        CONTEXT_TEST(the_header_needs_no_api),
    };
    const struct CMUnitTest conformance[] = {CONTEXT_TEST(shipped_models_match), CONTEXT_TEST(other_networks_match),
                                             CONTEXT_TEST(the_runner_serves_the_tuner)};
    if (count > 2)
        cmocka_set_test_filter(arguments[2]);
    if (count > 1 && strcmp(arguments[1], "conformance") == 0)
        return cmocka_run_group_tests(conformance, NULL, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
