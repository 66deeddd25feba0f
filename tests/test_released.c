// What a release wrote must open in every later one. tests/released has such files, which are never made again.
#include "tests/model_text.h"

#include <string.h>

#define RELEASE "tests/released/0.1.0/"

static void a_compiled_folder_verifies(void **state) {
    Outcome outcome = assert_exit(RUN_KILN(*state, "verify", RELEASE "compiled", "--size", "19x11"), 0);
    assert_contains(outcome.out, "passed");
}

static void a_header_compiles_with_the_runtime(void **state) {
    assert_exit(RUN(*state, "cc", "-std=c11", "-fsyntax-only", "-Werror", "-Iruntime", RELEASE "compiled/filter.h"), 0);
}

static void assert_schedule_gives(Context *context, const char *profile, const char *schedule, const char *kernel) {
    Outcome outcome = assert_exit(RUN_KILN(context, "inspect", RELEASE "model/filter.json", "--profile", profile,
                                           "--schedule", schedule, "--dump", "schedule"),
                                  0);
    assert_contains(outcome.out, kernel);
    assert_null(strstr(outcome.err, "warning"));
}

static void schedules_give_the_same_kernels(void **state) {
    assert_schedule_gives(*state, "portable", RELEASE "tuned.schedule.json",
                          "\"tile\": [30, 14], \"weights\": \"literal\", \"threads\": 128");
    assert_schedule_gives(*state, "matrix-nvidia", RELEASE "stream.schedule.json",
                          "\"tile\": [60, 32], \"weights\": \"literal\", \"pixels_per_row\": 4, \"fragments\": 18, "
                          "\"prefetch\": 2, \"rows_per_turn\": 1");
}

// Such a file names a model in models/, and that has changed since.
static void weights_laid_over_a_shipped_upscaler_keep_their_design(void **state) {
    enum { PLAIN_WEIGHTS = 3175 };
    Context *context = *state;
    const char *const bases[] = {"upscaler", "upscaler-complete"};
    const char *const keys[] = {"", ", 'sharpen': true, 'reactive': true, 'changing_exposure': true"};
    const char *folder = temporary_folder(context), *models = path_resolve(context, "models");
    float weights[PLAIN_WEIGHTS];
    uint64_t seed = 1;
    for (int i = 0; i < PLAIN_WEIGHTS; i++)
        weights[i] = 0.2f * (random_unit(&seed) - 0.5f);
    write_bytes(context, folder, "mine.bin", weights, sizeof weights);
    for (int i = 0; i < COUNT_OF(bases); i++) {
        const char *stored = arena_printf(context, "{'base': '%s/%s.json', 'weights': 'mine.bin'}", models, bases[i]);
        const char *meant =
            arena_printf(context, "{'base': '%s/upscaler-plain.json', 'weights': 'mine.bin'%s}", models, keys[i]);
        const Graph *graph = import_model_text(context, folder, stored);
        assert_same_results(graph, import_model_text(context, folder, meant), (FrameSize){{9, 7}, {18, 14}});
    }
    const char *guided = arena_printf(
        context, "{'base': '%s/upscaler.json', 'weights': '%s/upscaler.bin', 'guided': true}", models, models);
    assert_true(graph_find_stage(import_model_text(context, folder, guided), "samples") >= 0);
    const char *unsaid =
        arena_printf(context, "{'base': '%s/upscaler.json', 'weights': '%s/upscaler.bin'}", models, models);
    assert_contains(
        assert_exit(RUN(context, "build/kiln", "inspect", write_model_text(context, folder, unsaid)), 2).err,
        "for the guided one, add \"guided\": true");
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(a_compiled_folder_verifies),
                                       CONTEXT_TEST(a_header_compiles_with_the_runtime),
                                       CONTEXT_TEST(weights_laid_over_a_shipped_upscaler_keep_their_design),
                                       CONTEXT_TEST(schedules_give_the_same_kernels)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
