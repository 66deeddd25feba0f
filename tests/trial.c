// Writing, reading, running and shrinking trials.
#include "tests/trial.h"

#include "cli/synthetic.h"
#include "compiler/import/import.h"
#include "tests/support.h"

// A root mean square, where inputs are from 0 to 1.
#define FAINT 0.1

enum { LONGEST_SIDE = 140, MOST_PIXELS = 1500, SEEDS = 1 << 24 };

static const char *file_in(Context *context, const char *folder, const char *name) {
    return arena_printf(context, "%s/%s.json", folder, name);
}

// Sizes.

// At no whole ratio.
static Dimensions display_for(Dimensions render) {
    return (Dimensions){render.width * 3 / 2 + 1, render.height + 2};
}

// Computes the plan's sizes, and returns whether the model can run at this one.
static bool compute_sizes(const kiln_plan *plan, const int sides[2], int32_t *sizes) {
    Dimensions display = display_for((Dimensions){sides[0], sides[1]});
    return !kiln_compute_sizes(plan, extent_of(sides), extent_of((int[]){display.width, display.height}), sizes, NULL);
}

// The longest side that one of the dispatch's groups covers; or 1, if that is very long.
static int tile_side(const kiln_plan *plan, const kiln_dispatch *dispatch, int axis, int32_t *sizes) {
    int sides[2] = {LONGEST_SIDE, LONGEST_SIDE};
    for (sides[axis] = 2; sides[axis] < LONGEST_SIDE; sides[axis]++)
        if (compute_sizes(plan, sides, sizes) && sizes[dispatch->groups[axis]] > 1)
            return sides[axis] - 1;
    return 1;
}

// Each side is 1, odd, or within a pixel of one or two tiles.
static Dimensions awkward_size(Context *context, uint64_t seed, const kiln_plan *plan) {
    static const int usual[] = {1, 2, 3, 7, 16, 17, 23, 33, 45};
    int32_t *sizes = NEW(context, int32_t, KILN_SIZE_GIVEN + plan->formula_count);
    const kiln_dispatch *dispatch = &plan->dispatches[random_below(&seed, (int)plan->dispatch_count)];
    int sides[2], cut = random_below(&seed, 2);
    for (int axis = 0; axis < 2; axis++) {
        int tiles = tile_side(plan, dispatch, axis, sizes) * (1 + random_below(&seed, 2));
        sides[axis] = random_below(&seed, 2) ? max_int(tiles + random_below(&seed, 3) - 1, 1)
                                             : usual[random_below(&seed, COUNT_OF(usual))];
    }
    sides[cut] = min_int(sides[cut], MOST_PIXELS / sides[!cut]);
    while (!compute_sizes(plan, sides, sizes))
        sides[sides[1] < sides[0]]++;
    return (Dimensions){sides[0], sides[1]};
}

// Files.

Design random_design(uint64_t *seed, Language language, const char *profile, int widest) {
    Design design = {language, profile, random_recipe(seed, widest)};
    design.schedule = random_below(seed, 6) ? SCHEDULE_FIRST_RANDOM + random_below(seed, SEEDS) : SCHEDULE_DEFAULT;
    for (int i = 0; i < TRIAL_SIZES; i++)
        design.sizes[i] = 1 + random_below(seed, SEEDS);
    return design;
}

static void trial_write(Context *context, const Design *design, const Device *device, const char *folder) {
    path_remove(file_in(context, folder, "schedule"));
    path_remove(file_in(context, folder, "trial"));
    const Graph *graph =
        import_model(context, write_text(context, folder, "model.json", random_model(context, &design->recipe)));
    Profile profile = language_profile(design->language, design->profile, device);
    CompileOptions options = {&profile, .skip_spirv = true};
    const Dataflow *flow = compile_analyse(context, graph, &options);
    uint64_t seed = (uint64_t)design->schedule;
    const Schedule *schedule = design->schedule < SCHEDULE_FIRST_RANDOM
                                   ? schedule_default(context, flow, design->schedule == SCHEDULE_DEFAULT)
                                   : random_schedule(context, &seed, flow);
    write_text(context, folder, "schedule.json", schedule_write(context, schedule));
    const Program *program = compile_schedule(context, graph, schedule, &options);
    Text sizes = {context};
    for (int i = 0; i < TRIAL_SIZES; i++) {
        if (!design->sizes[i])
            continue;
        Dimensions size = awkward_size(context, (uint64_t)design->sizes[i], &program->plan);
        text_printf(&sizes, "%s[%d, %d]", sizes.length ? ", " : "", size.width, size.height);
    }
    write_text(context, folder, "trial.json",
               arena_printf(context, "{\"language\": \"%s\", \"profile\": \"%s\", \"sizes\": [%s]}\n",
                            language_name(design->language), design->profile, sizes.data));
}

Trial trial_read(Context *context, Device *device, const char *folder) {
    const Json *root = json_read_file(context, file_in(context, folder, "trial"), NOWHERE);
    const Json *sizes = json_array(json_get(root, "sizes"));
    Language language = (Language)json_choice(json_get(root, "language"), LANGUAGE_WORDS);
    const Graph *graph = import_model(context, file_in(context, folder, "model"));
    int age = graph_longest_age(graph);
    Trial trial = {language,
                   {profile_named(json_string(json_get(root, "profile"))), file_in(context, folder, "schedule")},
                   {graph, .device = device, .frames = max_int(sizes->count, age ? age + 2 : 1)}};
    for (int i = 0; i < sizes->count; i++) {
        int sides[2];
        json_int_pair(&sizes->items[i], 1, MAX_IMAGE_SIDE, sides);
        APPEND(context, trial.check.sizes, (Dimensions){sides[0], sides[1]});
        APPEND(context, trial.check.displays, display_for(trial.check.sizes.items[i]));
    }
    return trial;
}

// Running.

void trial_run(Context *context, const Trial *trial) {
    check_language(context, LANGUAGE_IR, trial->options, trial->check);
    if (trial->language != LANGUAGE_IR)
        check_language(context, trial->language, trial->options, trial->check);
}

static bool is_faint(const Tensor *value) {
    double squares = 0;
    for (size_t i = 0; i < tensor_count(value); i++)
        squares += (double)value->data[i] * value->data[i];
    return squares < FAINT * FAINT * (double)tensor_count(value);
}

static bool has_faint_result(Context *context, const Check *check) {
    const Graph *graph = check->graph;
    Interpreter *interpreter = interpreter_create(context, graph);
    bool faint = false;
    for (int index = 0; index < check->frames; index++) {
        Frame frame =
            synthetic_frame(context, graph, synthetic_size(graph, check->sizes, check->displays, index), index);
        interpreter_run(interpreter, &(InterpreterFrame){frame.size, frame.inputs, frame.parameters});
        for (int i = 0; i < graph->outputs.count; i++)
            faint |= is_faint(interpreter_output(interpreter, i));
        for (int i = 0; i < graph->stages.count; i++)
            if (graph_stage(graph, i)->kind == STAGE_STATE) {
                const Tensor *kept = interpreter_remembered(interpreter, graph_stage(graph, i)->state.source);
                faint |= kept->data && is_faint(kept);
            }
        interpreter_advance(interpreter);
    }
    return faint;
}

typedef struct {
    const Bench *bench;
    const Design *design;
    Attempt attempt;
} Job;

static void attempt_job(Context *context, void *argument) {
    Job *job = argument;
    trial_write(context, job->design, job->bench->device, job->bench->folder);
    Trial trial = trial_read(context, job->bench->device, job->bench->folder);
    job->attempt.faint = has_faint_result(context, &trial.check);
    if (!job->attempt.faint)
        job->bench->run(context, &trial);
}

Attempt trial_attempt(Context *context, const Bench *bench, const Design *design) {
    Context *scratch = context_child(context);
    Job job = {bench, design};
    if (!context_try(scratch, attempt_job, &job))
        job.attempt.failure = arena_printf(context, "%s", context_error(scratch));
    context_destroy(scratch);
    return job.attempt;
}

// Shrinking.

typedef struct {
    Context *context;
    const Bench *bench;
    Design best;
} Shrinker;

// Another model gets other kernels from the same seed, so the fault is looked for under several.
static bool adopt_if_failing(Shrinker *shrinker, Design candidate, int schedules) {
    for (int i = 0; i < schedules; i++, candidate.schedule++) {
        if (trial_attempt(shrinker->context, shrinker->bench, &candidate).failure) {
            shrinker->best = candidate;
            return true;
        }
    }
    return false;
}

static bool shrink_model(Shrinker *shrinker) {
    int schedules = shrinker->best.language == LANGUAGE_IR ? 6 : 2;
    bool shrunk = false;
    for (int i = MAX_RECIPE_STEPS - 1; i >= 0; i--) {
        Design candidate = shrinker->best;
        candidate.recipe.steps[i] = 0;
        shrunk |= shrinker->best.recipe.steps[i] && adopt_if_failing(shrinker, candidate, schedules);
    }
    Design narrow = shrinker->best;
    narrow.recipe.widest /= 2;
    return (narrow.recipe.widest && adopt_if_failing(shrinker, narrow, schedules)) || shrunk;
}

Design trial_shrink(Context *context, const Bench *bench, Design design) {
    Shrinker shrinker = {context, bench, design};
    design.language = LANGUAGE_IR;
    adopt_if_failing(&shrinker, design, 1);
    while (shrink_model(&shrinker))
        continue;
    design = shrinker.best;
    design.schedule = SCHEDULE_UNFUSED;
    adopt_if_failing(&shrinker, design, 1);
    for (int i = 0, left = TRIAL_SIZES; i < TRIAL_SIZES && left > 1; i++) {
        design = shrinker.best;
        design.sizes[i] = 0;
        left -= adopt_if_failing(&shrinker, design, 1);
    }
    trial_attempt(context, bench, &shrinker.best);
    return shrinker.best;
}
