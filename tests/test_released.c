// What a release wrote must open in every later one. tests/released has such files, which are never made again.
#include "tests/support.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(a_compiled_folder_verifies),
                                       CONTEXT_TEST(a_header_compiles_with_the_runtime),
                                       CONTEXT_TEST(schedules_give_the_same_kernels)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
