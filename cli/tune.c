// `kiln tune`: connects the tuner to a runner, the clock and the output file.
#include "cli/commands.h"
#include "cli/device_options.h"
#include "cli/runner.h"
#include "cli/synthetic.h"
#include "compiler/settings.h"

#include <stdio.h>

enum { DEFAULT_BUDGET = 60 };

typedef struct {
    Context *context;
    const char *output;
    double start;
    Runner *runner;
} Session;

static double read_clock(void *user) {
    (void)user;
    return clock_seconds();
}

static Trial time_schedule(void *user, Context *memory, const Schedule *schedule, double deadline) {
    return runner_time(((Session *)user)->runner, memory, schedule, deadline);
}

static Trial check_schedule(void *user, Context *memory, const Schedule *schedule, double deadline) {
    return runner_check(((Session *)user)->runner, memory, schedule, deadline);
}

static void keep_schedule(void *user, const Schedule *schedule) {
    const Session *session = user;
    const char *text = schedule_write(session->context, schedule);
    file_write(session->context, session->output, text, strlen(text));
}

static void show_progress(void *user, const char *progress) {
    fprintf(stderr, "%5.1f s  %s\n", clock_seconds() - ((const Session *)user)->start, progress);
}

// Before the search, so that a slip costs neither the budget nor a model.
static const char *choose_output(Context *context, const Options *options) {
    if (options->outputs.count != 1)
        fail(context, NOWHERE, "'kiln tune' needs one file to write: -o SCHEDULE");
    const char *path = options->outputs.items[0];
    if (!path_is_folder(path_beside(context, path, ".")))
        fail(context, (Location){path}, "its folder does not exist");
    Bytes old = path_exists(path) ? file_read(context, path, NOWHERE) : (Bytes){0};
    if (old.size && !strstr(old.data, "\"kiln_schedule\""))
        fail(context, (Location){path}, "the file exists and is not a schedule, so it is not replaced");
    return path;
}

static const Profile *choose_profile(Context *context, const Options *options) {
    const char *name = options_profile_name(context, options);
    if (options->runner) {
        if (!name || strcmp(name, "matrix") == 0 || options->device)
            fail(context, NOWHERE,
                 "a runner has its own device, so give no --device, and name its profile in full, such as --profile "
                 "fp16");
        return settings_profile(context, name);
    }
    if (options->targets.count)
        fail(context, NOWHERE, "--target says what a runner plays, so it needs --runner");
    // It stays open: on a machine with no display, NVIDIA's driver shuts a GPU down when its last user leaves, and
    // every trial would wait for it to start again.
    const Device *device = device_for_timing(context, options, "tune");
    return device_profile(device, name);
}

static Targets choose_targets(Context *context, const Options *options, const Profile *profile) {
    Targets targets = options->targets.count ? 0 : TARGET_BIT(TARGET_SPIRV);
    for (int i = 0; i < options->targets.count; i++) {
        Targets target = TARGET_BIT(target_named(context, options->targets.items[i]));
        if (!targets_for_profile(target, profile, true))
            fail(context, NOWHERE, "target '%s' lacks the profile '%s'", options->targets.items[i], profile->name);
        targets |= target;
    }
    return targets;
}

static int conclude(Session *session, const TuneResult *result) {
    const Tuning *tuning = &result->schedule->tuning;
    if (result->first.outcome == TRIAL_FAILED) {
        fprintf(stderr, "error: the default schedule failed, so nothing was tuned: %s\n", result->first.cause);
        return EXIT_CHECK_FAILED;
    }
    if (result->first.outcome == TRIAL_INTERRUPTED) {
        fprintf(stderr, "warning: interrupted before the default schedule was checked, so nothing was written\n");
        return EXIT_OK;
    }
    bool late = result->first.outcome == TRIAL_LATE;
    bool spared = late && path_exists(session->output) && file_read(session->context, session->output, NOWHERE).size;
    if (!spared)
        keep_schedule(session, result->schedule);
    if (late) {
        fprintf(stderr,
                "warning: the budget ran out before the default schedule was timed and checked; raise --budget\n");
        printf("%s: %s\n", session->output, spared ? "left as it was" : "the default schedule");
        return EXIT_OK;
    }
    printf("%s: %.4g ms against the default's %.4g, with profile %s on %s\n", session->output, tuning->ms,
           tuning->default_ms, result->schedule->flow->profile->name, tuning->device.name);
    printf("Timed %d kernel%s in %.0f s, until %s.\n", result->kernels, result->kernels == 1 ? "" : "s",
           clock_seconds() - session->start,
           result->interrupted ? "interrupted"
           : result->exhausted ? "no other was promising"
                               : "the budget ran out");
    return EXIT_OK;
}

int command_tune(Context *context, const Options *options) {
    Session session = {context_child(context), choose_output(context, options), clock_seconds()};
    if (options->sizes.count != 1 || options->displays.count > 1)
        fail(context, NOWHERE, "tune takes one size, such as --size 1920x1080, and at most one --display");
    interrupts_hold(); // before a driver starts threads that would take them
    const Profile *profile = choose_profile(context, options);
    Targets targets = choose_targets(context, options, profile);
    const Graph *graph = options_import_model(context, options);
    FrameSize size = synthetic_size(graph, options->sizes, options->displays, 0);
    CompileOptions compile = options_for_compiler(options, profile);
    Dataflow flow = *compile_analyse(context, graph, &compile);
    flow.size = size;
    session.runner = runner_create(session.context, options, &flow, targets);
    Workbench bench = {&session, read_clock, time_schedule, check_schedule, keep_schedule, show_progress};
    double deadline = session.start + (options->budget ? options->budget : DEFAULT_BUDGET);
    TuneResult result = tune_schedule(session.context, &flow, &bench, deadline);
    int exit_code = conclude(&session, &result);
    context_destroy(session.context);
    fflush(stdout);
    interrupts_release();
    return exit_code;
}
