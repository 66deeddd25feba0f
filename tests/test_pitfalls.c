// Faults that users of other compilers have met. docs/testing.md lists them all, with these tests and others.
#include "compiler/import/import.h"
#include "tests/kernels.h"
#include "tests/languages.h"
#include "tests/model_text.h"

static Check check_at(Context *context, const Graph *graph, Device *device, int width, int height) {
    Check check = {graph, .device = device, .frames = 1};
    APPEND(context, check.sizes, (Dimensions){width, height});
    return check;
}

// With no bias, `a` is 1 at the eight places around the only pixel too, and `y` must not see that.
static void a_fused_layer_sees_zeros_outside_the_image(void **state) {
    static const float ones[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    static const struct {
        const char *profile, *kernel;
    } kernels[] = {{"portable", "{'layers': ['a', 'y']}"},
                   {"portable", "{'layers': ['a', 'y'], 'traversal': 'rows'}"},
                   {"fp16", "{'layers': ['a', 'y'], 'traversal': 'rows', 'scatter': ['a', 'y']}"},
                   {"matrix-nvidia", "{'layers': ['a', 'y'], 'traversal': 'rows', 'matrix': ['a', 'y']}"}};
    Graph *graph = graph_create(*state, "box");
    Conv box = {
        graph_add_input(graph, (Input){"x", 1}), {3, 3}, .pad_before = {1, 1}, .pad_after = {1, 1}, .weights = ones};
    box.source = graph_add_conv(graph, "a", box, 1);
    graph_add_output(graph, (Output){"y", graph_add_conv(graph, "y", box, 1)});
    for (int i = 0; i < COUNT_OF(kernels); i++) {
        Check check = check_at(*state, graph, NULL, 1, 1);
        language_attach(*state, LANGUAGE_IR, scheduled(*state, profile_named(kernels[i].profile), kernels[i].kernel),
                        &check);
        PlayerFrame frame = {check_largest_size(&check), &(Tensor){1, 1, 1, FLOATS(1)}};
        ASSERT_VALUES(language_play(*state, &check, &frame), 1);
    }
}

// The outputs are NaN before the frame.
static void a_stride_writes_every_pixel_at_odd_sizes(void **state) {
    const Graph *graph = seeded_model(*state, 3, "", "{'name': 'y', 'type': 'conv', 'channels': 4, 'stride': 2}");
    Check check = check_at(*state, graph, device_open(*state, DEVICE_DEFAULT, false), 5, 3);
    for (int side = 7; side <= 9; side++, check.frames++)
        APPEND(*state, check.sizes, (Dimensions){side, 24 - side});
    check_language(*state, LANGUAGE_GLSL, scheduled(*state, profile_at(0), "{'layers': ['y'], 'tile': [4, 4]}"), check);
}

// A column kernel is the one that shuffles, where its profile pins the size.
static void the_subgroup_size_changes_no_pixel(void **state) {
    const char *folder = temporary_folder(*state);
    const char *path =
        write_model_text(*state, folder,
                         "{'version': 1, 'weights': {'seed': 1}, 'inputs': [{'name': 'x', 'channels': 4}],"
                         " 'layers': [{'name': 'y', 'type': 'conv', 'channels': 2}], 'outputs': [{'name': 'y'}]}");
    const char *column = "{'layers': ['y'], 'traversal': 'rows', 'scatter': ['y'], 'threads': %d}";
    for (int size = 4; size <= 64; size *= 2) {
        Profile pinned = *profile_named("fp16");
        pinned.subgroup_size = size;
        CompileOptions options = scheduled(*state, &pinned, arena_printf(*state, column, size));
        Check check = check_at(*state, import_model(*state, path), NULL, 131, 5);
        assert_contains(compile_graph(*state, check.graph, &options)->sources[TARGET_GLSL][0], "subgroupShuffle");
        check_language(*state, LANGUAGE_IR, options, check);
    }
    CompileOptions general = scheduled(*state, profile_named("fp16"), arena_printf(*state, column, 32));
    assert_null(
        strstr(compile_graph(*state, import_model(*state, path), &general)->sources[TARGET_GLSL][0], "ubgroup"));
    // lavapipe's subgroups have 4, 8 and 16 threads at these widths. Its cache does not tell them apart.
    for (int bits = 128; bits <= 512; bits *= 2)
        assert_exit(RUN(*state, "env", arena_printf(*state, "LP_NATIVE_VECTOR_WIDTH=%d", bits),
                        "MESA_SHADER_CACHE_DISABLE=true", "build/kiln", "verify", path, "--size", "131x5", "--profile",
                        "fp16", "--schedule", general.schedule_path),
                    0);
}

// In fp16, one instruction takes two weights.
static void a_wide_layer_keeps_its_weights_out_of_the_source(void **state) {
    const Graph *graph = seeded_model(*state, 32, "", "{'name': 'y', 'type': 'conv', 'channels': 32}");
    const Graph *wider = seeded_model(*state, 32, "", "{'name': 'y', 'type': 'conv', 'channels': 64}");
    for (int half = 0; half < 2; half++) {
        CompileOptions options = {profile_at(half), .skip_spirv = true, .targets = TARGET_BIT(TARGET_HLSL)};
        const Program *program = compile_graph(*state, half ? wider : graph, &options);
        assert_string_equal(program->dispatches[0].weights, "buffer");
        assert_true(count_occurrences(program->sources[TARGET_HLSL][0], "mad(") < options.profile->literal_budget);
    }
}

// Through a buffer, which at the first size takes more than one binding of the smallest range that Vulkan allows.
static void very_large_and_very_wide_images_are_right(void **state) {
    const Graph *graph = seeded_model(*state, 1, "",
                                      "{'name': 'a', 'type': 'conv', 'channels': 3, 'size': 1},"
                                      "{'name': 'y', 'type': 'conv', 'channels': 1, 'size': [1, 2]}");
    Device *device = device_open(*state, DEVICE_DEFAULT, false);
    const Dimensions sizes[] = {{4096, 4096}, {16384, 1}, {1, 16384}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        Context *scratch = context_child(*state);
        Check check = check_at(scratch, graph, device, sizes[i].width, sizes[i].height);
        check.max_binding_bytes = 1 << 27;
        check_language(scratch, LANGUAGE_GLSL, (CompileOptions){profile_at(0), .no_fuse = true}, check);
        context_destroy(scratch);
    }
}

// The manual names a test as `PROGRAM: FUNCTION`.
static void the_manual_names_tests_that_exist(void **state) {
    const char *table = strstr(file_read(*state, "docs/testing.md", NOWHERE).data, "## Known kinds of fault");
    assert_non_null(table);
    int named = 0;
    for (const char *at = strchr(table, '`'); at; at = strchr(strchr(at + 1, '`') + 1, '`')) {
        int program = (int)strcspn(at + 1, ":`"), function = (int)strcspn(at + 3 + program, "`");
        if (at[1 + program] != ':')
            continue;
        const char *path = arena_printf(*state, "tests/test_%.*s.c", program, at + 1);
        const char *row = arena_printf(*state, "(%.*s)", function, at + 3 + program);
        if (!strstr(file_read(*state, path, NOWHERE).data, row))
            fail_test("%s does not run %s", path, row);
        named++;
    }
    assert_true(named >= 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_fused_layer_sees_zeros_outside_the_image),
        CONTEXT_TEST(a_stride_writes_every_pixel_at_odd_sizes),
        CONTEXT_TEST(the_subgroup_size_changes_no_pixel),
        CONTEXT_TEST(a_wide_layer_keeps_its_weights_out_of_the_source),
        CONTEXT_TEST(very_large_and_very_wide_images_are_right),
        CONTEXT_TEST(the_manual_names_tests_that_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
