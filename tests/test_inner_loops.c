// The work in each strategy's inner loop, counted in the Kernel IR for NVIDIA's 16x16x16 matrices, against what
// hand-written kernels of the same shape do. docs/performance.md has the table.
#include "tests/kernels.h"
#include "tests/model_text.h"

// `count` equal layers, between a first and a last layer that keep the image formats out of their kernel.
static const char *lowered(Context *context, int channels, int outputs, int count, const char *kernel) {
    Text layers = {context}, names = {context};
    text_printf(&layers, "{'name': 'first', 'type': 'conv', 'size': 1, 'channels': %d},", channels);
    for (int i = 0; i < count; i++) {
        text_printf(&layers, "{'name': 'a%d', 'type': 'conv', 'channels': %d, 'activation': 'relu'},", i, outputs);
        text_printf(&names, "%s'a%d.conv'", i ? ", " : "", i);
    }
    text_printf(&layers, "{'name': 'y', 'type': 'conv', 'size': 1, 'channels': 1, 'activation': 'sigmoid'}");
    const char *kernels = arena_printf(context, "{'layers': ['first']}, {'layers': [%s], %s}, {'layers': ['y.conv']}",
                                       names.data, arena_printf(context, kernel, names.data));
    const Program *program = compile_with(context, seeded_model(context, 1, "", layers.data), "matrix-nvidia", kernels);
    Text dump = {context};
    compile_schedule(
        context, program->imported, program->schedule,
        &(CompileOptions){profile_named("matrix-nvidia"), .skip_spirv = true, .dump_pass = "lower", .dump = &dump});
    *strstr(dump.data, "kernel k2_") = 0;
    return strstr(dump.data, "kernel k1_");
}

// From the start of the last loop at the top level.
static const char *from_last_loop(const char *kernel) {
    const char *last = NULL;
    for (const char *line = strstr(kernel, "\n  %"); line; line = strstr(line + 1, "\n  %"))
        if (strncmp(line + strcspn(line, "="), "= loop", 6) == 0)
            last = line;
    assert_non_null(last);
    return last;
}

static void assert_stream(Context *context, int channels, int layers, int pixels, int products, int loads) {
    const char *kernel = lowered(
        context, channels, channels, layers,
        arena_printf(context,
                     "'traversal': 'rows', 'matrix': [%%s], 'pixels_per_row': %d, 'fragments': 36, 'rows_per_turn': 1",
                     pixels));
    const char *turn = from_last_loop(kernel);
    assert_int_equal(count_occurrences(turn, "matrix_muladd"), layers * products);
    assert_int_equal(count_occurrences(turn, ".a = matrix_load"), layers * loads);
    assert_int_equal(count_occurrences(turn, ".b = matrix_load"), 0);
    assert_int_equal(count_occurrences(turn, " barrier"), 1);
}

// By hand, each 16 pixels take 9 (C/16)^2 products, and 3 C/16 loads in each subgroup.
static void stream(void **state) {
    assert_stream(*state, 16, 4, 1, 9, 3);
    assert_stream(*state, 16, 4, 4, 4 * 9, 6);
    assert_stream(*state, 32, 2, 2, 2 * 36, 8);
    assert_stream(*state, 48, 1, 2, 2 * 81 / 3, 12);
    assert_stream(*state, 64, 1, 2, 2 * 144 / 4, 16);
}

// One counter may track all of a thread's outstanding loads, so nothing may wait for an older load once a turn's have
// been issued: neither the turn's other steps nor the first use of a weight.
static void stream_issues_its_loads_after_all_their_uses(void **state) {
    const char *kernel =
        lowered(*state, 64, 64, 1,
                "'traversal': 'rows', 'matrix': [%s], 'tile': [32, 8], 'pixels_per_row': 2, 'fragments': 36");
    const char *turn = from_last_loop(kernel), *first_load = strstr(turn, "= load");
    assert_int_equal(count_occurrences(kernel, "matrix_muladd") - count_occurrences(turn, "matrix_muladd"), 36);
    assert_int_equal(count_occurrences(turn, "word4 = get"), 3);
    assert_int_equal(count_occurrences(first_load, "word4 = get"), 0);
}

// Two pixels fill one matrix row: 64 pixels take 12 products, where padding the channels would take 36.
static void stream_of_8_channels(void **state) {
    assert_stream(*state, 8, 4, 4, 12, 3);
}

// Two pixels fill three matrices, one for each subgroup: 32 pixels take 54 products, where padding takes 72.
static void dense_stream_of_24_channels(void **state) {
    const char *kernel = lowered(
        *state, 24, 24, 1,
        "'traversal': 'rows', 'matrix': [%s], 'pixels_per_row': 2, 'fragments': 18, 'tile': [32, 8], 'dense': true");
    assert_contains(kernel, "96 threads");
    assert_int_equal(count_occurrences(from_last_loop(kernel), "matrix_muladd"), 54 / 3);
    assert_int_equal(count_occurrences(from_last_loop(kernel), ".a = matrix_load"), 6);
}

// By hand, a subgroup with 8 rows and 32 channels does 144 products a chunk, with 30 + 18 loads and two barriers.
static void staged(void **state) {
    char *kernel = (char *)lowered(*state, 128, 128, 1, "'matrix': [%s], 'tile': [16, 8], 'fragments': 16");
    *strstr(kernel, "matrix_store") = 0;
    const char *chunk = from_last_loop(kernel);
    assert_int_equal(count_occurrences(chunk, "matrix_muladd"), 144);
    assert_int_equal(count_occurrences(chunk, ".a = matrix_load"), 30);
    assert_int_equal(count_occurrences(chunk, ".b = matrix_load"), 18);
    assert_int_equal(count_occurrences(chunk, "    barrier"), 1);
}

static void staged_weights_come_a_chunk_early(void **state) {
    for (int columns = 1; columns <= 3; columns++) {
        const char *keys =
            arena_printf(*state, "'matrix': [%%s], 'tile': [16, 8], 'fragments': 16, 'prefetch': %d", columns);
        char *kernel = (char *)lowered(*state, 64, 64, 1, keys);
        *strstr(kernel, "matrix_store") = 0;
        assert_int_equal(count_occurrences(from_last_loop(kernel), ".b = get"), 6 * columns);
        assert_int_equal(count_occurrences(from_last_loop(kernel), ".b = matrix_load"), 18);
    }
}

static int half_pair_products(const char *code) {
    return count_occurrences(code, "half2 = fma") + count_occurrences(code, "half2 = mul");
}

// By hand: 9 C^2 / 2 products and 9 C / 8 loads a pixel.
static void direct(void **state) {
    const char *kernel = lowered(*state, 16, 16, 1, "'tile': [32, 4], 'threads': 128%.0s");
    assert_int_equal(half_pair_products(kernel), 1152);
    assert_int_equal(count_occurrences(kernel, "= load"), 18);
    assert_int_equal(count_occurrences(kernel, "barrier"), 0);
}

// By hand, 20 to 3 channels: 270 products and 6 shuffles a pixel, with each input read once.
static void column(void **state) {
    const char *kernel = lowered(*state, 20, 3, 1, "'traversal': 'rows', 'scatter': [%s], 'threads': 32");
    assert_int_equal(half_pair_products(kernel), 270);
    assert_int_equal(count_occurrences(kernel, "= shuffle"), 4);
    assert_int_equal(count_occurrences(kernel, "= load"), 3);
    assert_int_equal(count_occurrences(kernel, "barrier"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(stream),
                                       CONTEXT_TEST(stream_issues_its_loads_after_all_their_uses),
                                       CONTEXT_TEST(stream_of_8_channels),
                                       CONTEXT_TEST(dense_stream_of_24_channels),
                                       CONTEXT_TEST(staged),
                                       CONTEXT_TEST(staged_weights_come_a_chunk_early),
                                       CONTEXT_TEST(direct),
                                       CONTEXT_TEST(column)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
