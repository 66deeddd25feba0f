// The tuner's search, against an imaginary device with a clock of its own.
#include "compiler/compile.h"
#include "compiler/schedule/cost.h"
#include "compiler/tune/tune.h"
#include "tests/model_text.h"
#include "tests/support.h"

static const char network[] =
    "{'version': 1, 'weights': {'seed': 1}, 'inputs': [{'name': 'x', 'channels': 4}], 'layers': ["
    " {'name': 'a', 'type': 'conv', 'channels': 16, 'activation': 'relu'},"
    " {'name': 'b', 'type': 'conv', 'channels': 16, 'activation': 'relu'},"
    " {'name': 'mean', 'type': 'global_pool', 'mode': 'mean'},"
    " {'name': 'gated', 'type': 'multiply', 'inputs': ['b', 'mean']},"
    " {'name': 'c', 'type': 'conv', 'channels': 16, 'activation': 'relu'},"
    " {'name': 'd', 'type': 'conv', 'channels': 4}], 'outputs': [{'name': 'd'}]}";

typedef bool Trait(const Fusion *fusion);

typedef struct {
    Context *context;
    double clock;
    Trait *liked;                    // such kernels take half the cost model's time
    Trait *wrong, *crashes, *stalls; // the last take an hour to build
    double jitter;                   // each time is up to this share too long or too short
    double penalty;                  // a whole frame takes this much longer, unless it is the default's
    double build_seconds;            // for a trial with any kernel that the driver has not seen
    Table built;
    int width; // to tune for, if not the nominal size
    int trials, interrupt_at, defeats;
    uint64_t seed;
    const char *usual, *checked, *kept; // schedules
} Fake;

static const char *kernels_text(Context *context, const Schedule *schedule) {
    Schedule bare = *schedule;
    bare.tuning = (Tuning){0};
    return schedule_write(context, &bare);
}

static Fusion *fuse(Context *context, const Schedule *schedule, int kernel) {
    Fusion *fusion = fusion_create(context, schedule, &schedule->kernels.items[kernel]);
    assert_null(fusion->refusal);
    assert_null(fusion_size(fusion));
    return fusion;
}

static bool has(Context *context, const Schedule *schedule, Trait *trait) {
    bool found = false;
    for (int i = 0; trait && i < schedule->kernels.count; i++)
        found |= trait(fuse(context, schedule, i));
    return found;
}

static double build(Fake *fake, Context *memory, const Schedule *schedule) {
    int known = fake->built.count;
    fake->built.context = fake->context;
    for (int i = 0; i < schedule->kernels.count; i++) {
        Text text = {memory};
        schedule_write_kernel(&text, schedule, &schedule->kernels.items[i]);
        table_set(&fake->built, text.data, text.length, 1);
    }
    return fake->built.count > known ? fake->build_seconds : 0;
}

static Trial spend(Fake *fake, Context *memory, const Schedule *schedule, double deadline) {
    if (++fake->trials == fake->interrupt_at)
        return (Trial){TRIAL_INTERRUPTED};
    assert_true(!fake->interrupt_at || fake->trials < fake->interrupt_at);
    assert_true(fake->clock < deadline);
    fake->clock += build(fake, memory, schedule);
    fake->clock = fmin(fake->clock + (has(memory, schedule, fake->stalls) ? 3600 : 1), deadline);
    if (fake->clock == deadline)
        return (Trial){TRIAL_LATE};
    return has(memory, schedule, fake->crashes) ? (Trial){TRIAL_FAILED, "it crashed"} : (Trial){TRIAL_PASSED};
}

static Trial fake_time(void *user, Context *memory, const Schedule *schedule, double deadline) {
    Fake *fake = user;
    Trial trial = spend(fake, memory, schedule, deadline);
    double *times = NEW(memory, double, schedule->kernels.count);
    for (int i = 0; i < schedule->kernels.count; i++) {
        const Fusion *fusion = fuse(memory, schedule, i);
        KernelWork work = work_of_kernel(fusion);
        times[i] = 1e3 * cost_estimate(fusion, &work, schedule->flow->size).seconds *
                   (fake->liked && fake->liked(fusion) ? 0.5 : 1) *
                   (1 + fake->jitter * (2 * random_unit(&fake->seed) - 1));
        trial.ms += times[i];
    }
    trial.ms += strcmp(kernels_text(memory, schedule), fake->usual) == 0 ? 0 : fake->penalty;
    trial.kernel_ms = times;
    trial.device = (DeviceKey){"Imagined", 0x1234, 7};
    return trial;
}

static Trial fake_check(void *user, Context *memory, const Schedule *schedule, double deadline) {
    Fake *fake = user;
    Trial trial = spend(fake, memory, schedule, deadline);
    if (trial.outcome == TRIAL_PASSED && has(memory, schedule, fake->wrong))
        return (Trial){TRIAL_FAILED, "it is wrong"};
    if (trial.outcome == TRIAL_PASSED)
        fake->checked = kernels_text(fake->context, schedule);
    return trial;
}

static void fake_keep(void *user, const Schedule *schedule) {
    Fake *fake = user;
    fake->kept = kernels_text(fake->context, schedule);
    assert_string_equal(fake->kept, fake->checked);
}

static double fake_now(void *user) {
    return ((Fake *)user)->clock;
}

static void fake_report(void *user, const char *progress) {
    assert_true(*progress);
    ((Fake *)user)->defeats += strstr(progress, "the best is still") != NULL;
}

// Whatever happens, the result is in time, is the last one kept, and reads back from its file.
static TuneResult tune(Fake *fake, const char *profile, double budget) {
    Context *context = fake->context;
    Dataflow *flow = (Dataflow *)compile_analyse(context, import_model_text(context, NULL, network),
                                                 &(CompileOptions){profile_named(profile)});
    // Whatever the range probe chose, there must be sums to raise.
    for (Stage *stage = flow->graph->stages.items; stage < flow->graph->stages.items + flow->graph->stages.count;
         stage++)
        if (stage->kind == STAGE_CONV && stage->half)
            stage->sums = SUMS_HALF;
    fake->usual = kernels_text(context, schedule_default(context, flow, true));
    flow->size = fake->width ? (FrameSize){{fake->width, fake->width}, {fake->width, fake->width}}
                             : (FrameSize){{1920, 1080}, {1920, 1080}};
    TuneResult result = tune_schedule(
        context, flow, &(Workbench){fake, fake_now, fake_time, fake_check, fake_keep, fake_report}, budget);
    assert_true(fake->clock <= budget);
    assert_string_equal(kernels_text(context, result.schedule), fake->kept ? fake->kept : fake->usual);
    const char *text = schedule_write(context, result.schedule);
    const char *path = write_text(context, temporary_folder(context), "tuned.json", text);
    assert_string_equal(schedule_write(context, schedule_read(context, flow, path)), text);
    return result;
}

static bool convolves(const Fusion *fusion) {
    bool found = false;
    for (int i = 0; i < fusion->values.count; i++)
        found |= value_is_conv(fusion, &fusion->values.items[i]);
    return found;
}

static bool avoids_matrices(const Fusion *fusion) {
    return convolves(fusion) && !fusion->has_matrix;
}

static bool is_one_layer(const Fusion *fusion) {
    return convolves(fusion) && fusion->kernel->count <= 2;
}

static bool has_tall_strips(const Fusion *fusion) {
    return fusion->kernel->traversal == TRAVERSAL_ROWS && fusion->kernel->tile[1] > 50;
}

static bool prefetches_further(const Fusion *fusion) {
    return fusion->kernel->prefetch > 2;
}

static bool packs_eight_pixels(const Fusion *fusion) {
    return fusion->has_matrix && fusion->kernel->pixels_per_row == 8;
}

static bool pins(const Fusion *fusion) {
    return fusion->kernel->shared.count > 0;
}

static bool has_buffer_weights(const Fusion *fusion) {
    return convolves(fusion) && !fusion->kernel->literal &&
           work_of_kernel(fusion).literals <= fusion_profile(fusion)->literal_budget;
}

static bool raises_sums(const Fusion *fusion) {
    const Dataflow *flow = fusion->schedule->flow;
    bool found = false;
    for (int i = 0; i < fusion->kernel->count; i++) {
        int stage = schedule_stage(fusion->schedule, fusion->kernel, i);
        found |=
            flow->original && graph_stage(flow->graph, stage)->sums != graph_stage(flow->original->graph, stage)->sums;
    }
    return found;
}

static bool reads_texture(const Fusion *fusion) {
    bool found = false;
    for (const Value *value = fusion->values.items; value < fusion->values.items + fusion->values.count; value++)
        found |= value->role == ROLE_EXTERNAL && fusion->schedule->flow->facts[value->stage].in_texture;
    return found;
}

static void it_finds_what_the_cost_model_does_not_know(void **state) {
    static const struct {
        const char *name, *profile;
        Trait *trait;
    } cases[] = {{"boundaries", "matrix-nvidia", is_one_layer},
                 {"strategy", "matrix-apple", avoids_matrices},
                 {"strip height", "matrix-nvidia", has_tall_strips},
                 {"pixels_per_row", "matrix-nvidia", packs_eight_pixels},
                 {"prefetch", "matrix-nvidia", prefetches_further},
                 {"shared", "portable", pins},
                 {"weights", "fp16", has_buffer_weights},
                 {"sums", "matrix-nvidia", raises_sums},
                 {"textures", "fp16", reads_texture}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Fake fake = {*state, .liked = cases[i].trait};
        TuneResult result = tune(&fake, cases[i].profile, 400);
        const Tuning *tuning = &result.schedule->tuning;
        if (!has(*state, result.schedule, cases[i].trait) || tuning->ms > 0.95 * tuning->default_ms)
            fail_test("%s: from\n%sto\n%s", cases[i].name, fake.usual, schedule_write(*state, result.schedule));
        assert_int_equal(tuning->device.device_id, 7);
    }
}

static void noise_does_not_hide_a_real_gain(void **state) {
    Fake fake = {*state, .liked = prefetches_further, .jitter = 0.05};
    assert_true(has(*state, tune(&fake, "matrix-nvidia", 60).schedule, prefetches_further));
}

static void faster_kernels_that_make_a_slower_frame_lose_to_the_default(void **state) {
    Fake fake = {*state, .liked = prefetches_further, .penalty = 10, .width = 100};
    TuneResult result = tune(&fake, "matrix-nvidia", 60);
    assert_null(fake.kept);
    assert_true(fake.defeats > 0);
    assert_true(result.kernels > 20 && result.schedule->tuning.ms == result.schedule->tuning.default_ms);
}

static bool is_liked_or_bad(const Fusion *fusion) {
    return pins(fusion) || has_buffer_weights(fusion);
}

static void bad_kernels_are_dropped_and_the_search_goes_on(void **state) {
    const Fake fakes[] = {{*state, .liked = is_liked_or_bad, .wrong = pins},
                          {*state, .liked = is_liked_or_bad, .crashes = pins},
                          {*state, .liked = is_liked_or_bad, .stalls = pins}};
    for (int i = 0; i < COUNT_OF(fakes); i++) {
        Fake fake = fakes[i];
        const Schedule *best = tune(&fake, "portable", 400).schedule;
        if (has(*state, best, pins) || !has(*state, best, has_buffer_weights))
            fail_test("case %d:\n%s", i, schedule_write(*state, best));
    }
}

static void an_interrupt_keeps_the_best_that_was_checked(void **state) {
    for (int at = 1; at <= 41; at += 4) {
        Fake fake = {*state, .liked = prefetches_further, .interrupt_at = at};
        TuneResult result = tune(&fake, "matrix-nvidia", 600);
        assert_true(result.interrupted);
        assert_true(at < 41 || fake.kept);
    }
}

static void every_budget_is_kept(void **state) {
    for (int budget = 1; budget <= 12; budget++) {
        Fake fake = {*state, .liked = prefetches_further};
        TuneResult result = tune(&fake, "matrix-nvidia", budget + 0.5);
        assert_int_equal(result.first.outcome, budget < 2 ? TRIAL_LATE : TRIAL_PASSED);
    }
}

static void slow_builds_leave_time_to_search(void **state) {
    Fake fake = {*state, .liked = prefetches_further, .build_seconds = 7};
    assert_true(tune(&fake, "matrix-nvidia", 35).timings >= 4);
    Fake interrupted = {*state, .liked = prefetches_further, .build_seconds = 7, .interrupt_at = 13};
    tune(&interrupted, "matrix-nvidia", 600);
    assert_non_null(interrupted.kept);
}

static void a_default_that_fails_ends_the_search(void **state) {
    Fake fake = {*state, .wrong = convolves};
    assert_string_equal(tune(&fake, "fp16", 60).first.cause, "it is wrong");
    assert_int_equal(fake.trials, 2);
}

static void it_stops_when_nothing_is_promising(void **state) {
    Fake fake = {*state};
    assert_true(tune(&fake, "portable", 1e6).exhausted);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(it_finds_what_the_cost_model_does_not_know),
        CONTEXT_TEST(noise_does_not_hide_a_real_gain),
        CONTEXT_TEST(faster_kernels_that_make_a_slower_frame_lose_to_the_default),
        CONTEXT_TEST(bad_kernels_are_dropped_and_the_search_goes_on),
        CONTEXT_TEST(an_interrupt_keeps_the_best_that_was_checked),
        CONTEXT_TEST(every_budget_is_kept),
        CONTEXT_TEST(slow_builds_leave_time_to_search),
        CONTEXT_TEST(a_default_that_fails_ends_the_search),
        CONTEXT_TEST(it_stops_when_nothing_is_promising),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
