// Random models under random legal schedules, in a random language and profile, at awkward and changing sizes, against
// the interpreter. KILN_SEEDS=FIRST:COUNT runs other seeds than the usual batch, and KILN_ONLY=WORD only those of them
// that have this language or profile. A failure is shrunk, and left in build/failures.
#include "tests/model_text.h"
#include "tests/simulator/simulator.h"
#include "tests/trial.h"

#include <stdio.h>
#include <stdlib.h>

enum { USUAL_SEEDS = 100, USUAL_GLSL_SEEDS = 400, MOST_SHRUNK = 3 };

// Shares are in hundredths. They and the widths are lower where a program takes long to compile or to run.
static const struct Route {
    Language language;
    const char *profile; // NULL for the device's own matrix units
    int share, widest;
} routes[] = {
    {LANGUAGE_IR, "portable", 5, 32},       {LANGUAGE_IR, "fp16", 5, 48},
    {LANGUAGE_IR, "matrix-nvidia", 24, 64}, {LANGUAGE_IR, "matrix-amd", 6, 48},
    {LANGUAGE_IR, "matrix-intel", 8, 48},   {LANGUAGE_IR, "matrix-apple", 6, 32},
    {LANGUAGE_GLSL, "portable", 10, 16},    {LANGUAGE_GLSL, "fp16", 10, 24},
    {LANGUAGE_GLSL, NULL, 4, 12},           {LANGUAGE_GLSL, "matrix-nvidia", 3, 24},
    {LANGUAGE_GLSL, "matrix-intel", 1, 16}, {LANGUAGE_HLSL, "portable", 5, 12},
    {LANGUAGE_HLSL, "fp16", 5, 16},         {LANGUAGE_UNITY, "portable", 2, 12},
    {LANGUAGE_MSL, "portable", 2, 12},      {LANGUAGE_MSL, "fp16", 2, 12},
    {LANGUAGE_MSL, "matrix-apple", 2, 16},
};

// Any hundred seeds in a row take each route as often as its share says.
static struct Route route_for(int seed, const Device *device) {
    const struct Route *route = routes;
    for (int place = seed % 100 * 37 % 100; place >= route->share; route++)
        place -= route->share;
    struct Route found = *route;
    found.profile = route->profile ? route->profile : device_profile(device, NULL)->name;
    return found;
}

// Draws designs from the seed until one is fit to run. Returns why that failed, or NULL.
static const char *run_seed(Context *context, const Bench *bench, struct Route route, uint64_t seed, Design *design) {
    Attempt attempt;
    do {
        *design = random_design(&seed, route.language, route.profile, route.widest);
        attempt = trial_attempt(context, bench, design);
    } while (attempt.faint);
    return attempt.failure;
}

static void report_failure(Context *context, Bench bench, const Design *design, int seed) {
    bench.folder = arena_printf(context, "build/failures/%d", seed);
    Design shrunk = trial_shrink(context, &bench, *design);
    fprintf(stderr, "shrunk to %s, which can be kept in tests/regressions: %s\n", bench.folder,
            trial_attempt(context, &bench, &shrunk).failure);
}

static void run_seeds(Context *context, Language language) {
    need_language(context, language);
    Bench bench = {device_open(context, DEVICE_DEFAULT, false), temporary_folder(context), trial_run};
    int first = 0, count = language == LANGUAGE_GLSL ? USUAL_GLSL_SEEDS : USUAL_SEEDS, failures = 0;
    char *seeds = getenv("KILN_SEEDS"), *only = getenv("KILN_ONLY");
    if (seeds) {
        first = (int)strtol(seeds, &seeds, 10);
        count = *seeds == ':' ? (int)strtol(seeds + 1, NULL, 10) : 1;
    }
    for (int seed = first; seed < first + count; seed++) {
        struct Route route = route_for(seed, bench.device);
        if (route.language != language ||
            (only && strcmp(only, language_name(language)) != 0 && strcmp(only, route.profile) != 0))
            continue;
        print_message("seed %d: %s, %s\n", seed, language_name(language), route.profile); // in case it crashes
        Design design;
        const char *failure = run_seed(context, &bench, route, (uint64_t)seed, &design);
        if (failure)
            fprintf(stderr, "seed %d failed: %s\n", seed, failure);
        if (failure && failures++ < MOST_SHRUNK)
            report_failure(context, bench, &design, seed);
    }
    assert_int_equal(failures, 0);
}

static void in_kernel_ir(void **state) {
    run_seeds(*state, LANGUAGE_IR);
}

static void in_glsl(void **state) {
    run_seeds(*state, LANGUAGE_GLSL);
}

static void in_hlsl(void **state) {
    run_seeds(*state, LANGUAGE_HLSL);
}

static void in_unity(void **state) {
    run_seeds(*state, LANGUAGE_UNITY);
}

static void in_msl(void **state) {
    run_seeds(*state, LANGUAGE_MSL);
}

static void kept_trials_pass(void **state) {
    Device *device = device_open(*state, DEVICE_DEFAULT, false);
    StringList names = folder_list(*state, "tests/regressions", "");
    assert_true(names.count > 2);
    for (int i = 0; i < names.count; i++) {
        if (names.items[i][0] == '.')
            continue;
        print_message("%s\n", names.items[i]);
        Trial trial = trial_read(*state, device, arena_printf(*state, "tests/regressions/%s", names.items[i]));
        need_language(*state, trial.language);
        trial_run(*state, &trial);
    }
}

// The tester itself.

static void survey_trial(Context *context, const Trial *trial, Text *seen) {
    const char *model = file_read(context, trial->check.graph->where.file, NOWHERE).data;
    CompileOptions options = trial->options;
    options.skip_spirv = true;
    const Program *program = compile_graph(context, trial->check.graph, &options);
    text_printf(seen, "%s%s", model, program->schedule_json);
    for (uint32_t i = 0; i < program->plan.dispatch_count; i++)
        text_printf(seen, " %s/%s", program->dispatches[i].strategy, program->dispatches[i].weights);
    for (int i = 0; i < trial->check.sizes.count; i++)
        text_printf(seen, " width %d;", trial->check.sizes.items[i].width);
}

static void run_nothing(Context *context, const Trial *trial) {
    (void)context, (void)trial;
}

// A step that the importer refuses is drawn again, which could hide a whole kind of layer.
static void trials_reach_every_kind_of_layer_and_kernel(void **state) {
    static const char *const parts[] = {"'pool'",
                                        "'unshuffle'",
                                        "'shuffle'",
                                        "'upsample'",
                                        "'concat'",
                                        "'slice'",
                                        "'global_pool'",
                                        "'batch_norm'",
                                        "'prelu'",
                                        "'stride': [2, 2]",
                                        "'dilation': [2",
                                        "'groups': 16",
                                        "'reflect'",
                                        "'dcr'",
                                        "'age': 2",
                                        "sample(",
                                        "fetch(",
                                        "gather(",
                                        "softmax(",
                                        "sigmoid(read(x)) *",
                                        "'grid': 'display'",
                                        "'extra_",
                                        "'textures'",
                                        "'float_sums'",
                                        "'shared'",
                                        "'dense'",
                                        "direct/literal",
                                        "direct/buffer",
                                        "rows/",
                                        "column/",
                                        "stream/",
                                        "staged/",
                                        "reduce/",
                                        "map/",
                                        "width 1;"};
    Bench bench = {NULL, temporary_folder(*state), run_nothing};
    Text seen = {*state};
    text_printf(&seen, " ");
    for (int seed = 0, found = 0; found < COUNT_OF(parts); seed++) {
        if (seed == 300)
            fail_test("no trial has %s", parts[found]);
        Context *scratch = context_child(*state);
        Design design;
        assert_null(
            run_seed(scratch, &bench, (struct Route){LANGUAGE_IR, "matrix-nvidia", 0, 32}, (uint64_t)seed, &design));
        Trial trial = trial_read(scratch, NULL, bench.folder);
        survey_trial(scratch, &trial, &seen);
        while (found < COUNT_OF(parts) && strstr(seen.data, double_quoted(scratch, parts[found])))
            found++;
        context_destroy(scratch);
    }
}

static void run_without_barriers(Context *context, const Trial *trial) {
    CompileOptions options = trial->options;
    options.skip_spirv = true;
    Check check = trial->check;
    check.program = compile_graph(context, check.graph, &options);
    Kernel **kernels = simulator_kernels(context, check.program);
    for (uint32_t i = 0; i < check.program->plan.dispatch_count; i++)
        for (int at = 0; at < kernels[i]->instructions.count; at++)
            kernels[i]->instructions.items[at].live &= kernel_operation(kernels[i], at)->code != CODE_BARRIER;
    simulator_attach(context, &check, kernels);
    check_program(context, &check);
}

static void rerun_without_barriers(Context *context, void *folder) {
    Trial trial = trial_read(context, NULL, folder);
    run_without_barriers(context, &trial);
}

static int count_steps(const Design *design) {
    int steps = 0;
    for (int i = 0; i < MAX_RECIPE_STEPS; i++)
        steps += design->recipe.steps[i] != 0;
    return steps;
}

static void a_failure_shrinks_to_a_folder_that_fails_alone(void **state) {
    Bench bench = {NULL, temporary_folder(*state), run_without_barriers};
    Design design;
    uint64_t seed = 0;
    while (!run_seed(*state, &bench, (struct Route){LANGUAGE_IR, "fp16", 0, 16}, seed, &design) ||
           count_steps(&design) < 5)
        assert_true(++seed < 100);
    design = trial_shrink(*state, &bench, design);
    assert_true(count_steps(&design) <= 2);
    assert_int_equal(trial_read(*state, NULL, bench.folder).check.sizes.count, 1);
    assert_fails(*state, rerun_without_barriers, arena_printf(*state, "%s", bench.folder), "races with");
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(in_kernel_ir),
        CONTEXT_TEST(in_glsl),
        CONTEXT_TEST(in_hlsl),
        CONTEXT_TEST(in_unity),
        CONTEXT_TEST(in_msl),
        CONTEXT_TEST(kept_trials_pass),
        CONTEXT_TEST(trials_reach_every_kind_of_layer_and_kernel),
        CONTEXT_TEST(a_failure_shrinks_to_a_folder_that_fails_alone),
    };
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
