#include "cli/checker.h"

#include "backends/hlsl_spirv.h"
#include "backends/unity.h"
#include "cli/synthetic.h"

// A few roundings of fp32: how far a kernel's operand may be from the interpreter's when nothing else differs.
#define FLOAT_BIAS 2e-6

// A value to judge, in one frame.
typedef struct {
    ValueRole role;
    const char *name;
    int stage;
    int dispatch;           // that wrote it, where that matters
    bool padded;            // else it has its logical extent
    const Tensor *result;   // NULL judges the interpreter's own
    const Tensor *expected; // NULL judges it against the interpreter's
    Comparison comparison;
} Subject;

typedef LIST(Subject) SubjectList;

typedef struct {
    Context *context; // for the verdict
    const Check *check;
    const Graph *graph;
    Interpreter *interpreter;
    Interpreter *free_running; // NULL unless there is drift to measure
    Player *player;
    const Tensor *results; // of the latest frame played: its outputs, then its captures
    Verdict verdict;
} Checker;

// Frames.

static Frame load_frame(Context *memory, const Check *check, int index) {
    if (check->sequence)
        return sequence_frame(memory, check->sequence, index);
    FrameSize size = synthetic_size(check->graph, check->sizes, check->displays, index);
    Frame frame = synthetic_frame(memory, check->graph, size, index);
    apply_settings(memory, check->graph, check->settings, frame.parameters);
    return frame;
}

FrameSize check_largest_size(const Check *check) {
    if (check->sequence)
        return sequence_survey(check->sequence, NULL, false);
    FrameSize largest = {0};
    for (int i = 0; i < min_int(check->frames, max_int(check->sizes.count, check->displays.count)); i++)
        frame_size_cover(&largest, synthetic_size(check->graph, check->sizes, check->displays, i));
    return largest;
}

// The compiler chose each stage's precision for these ranges. NaN and infinity are removed before they matter.
static void check_ranges(Checker *checker, const Frame *frame, int index) {
    for (int i = 0; i < checker->graph->inputs.count; i++) {
        const Input *input = &checker->graph->inputs.items[i];
        Input seen = *input;
        widen_range(&seen, &frame->inputs[i]);
        if (seen.range[0] >= fminf(input->range[0], round_to_format(input->range[0], input->format)) &&
            seen.range[1] <= fmaxf(input->range[1], round_to_format(input->range[1], input->format)))
            continue;
        APPEND(
            checker->context, checker->verdict.failures,
            arena_printf(
                checker->context,
                "frame %d: input '%s' needs a range of %g to %g, but the kernels were compiled for %g to %g; declare "
                "its range in the model, or give --range or --calibrate",
                index, input->name, seen.range[0], seen.range[1], input->range[0], input->range[1]));
    }
    for (int i = 0; i < checker->graph->parameters.count; i++) {
        const Parameter *parameter = &checker->graph->parameters.items[i];
        const float *range = parameter->range, *values = frame->parameters + parameter->offset;
        for (int k = 0; range[0] < range[1] && k < parameter->count; k++)
            if (values[k] != parameter->defaults[k] && (values[k] < range[0] || values[k] > range[1]))
                checker->verdict.warning =
                    arena_printf(checker->context, "parameter '%s' is %g, but the kernels were compiled for %g to %g",
                                 parameter->name, values[k], range[0], range[1]);
    }
}

// The interpreter's side.

typedef struct {
    Context *memory;
    const SubjectList *subjects;
    bool substitute;
    Tensor *values; // for each subject
} Observer;

static Tensor cropped(Context *memory, const Tensor *value, int width, int height) {
    Tensor part = tensor_create(memory, value->channels, width, height);
    for (int channel = 0; channel < part.channels; channel++)
        for (int y = 0; y < height; y++)
            memcpy(tensor_row(&part, channel, y), tensor_row(value, channel, y), (size_t)width * sizeof(float));
    return part;
}

static void overwrite(Tensor *value, const Tensor *source) {
    memcpy(value->data, source->data, tensor_count(value) * sizeof(float));
}

static void observe(void *user, int stage, Tensor *value, float peak) {
    (void)peak;
    const Observer *observer = user;
    const Tensor *substitute = NULL;
    for (int i = 0; i < observer->subjects->count; i++) {
        const Subject *subject = &observer->subjects->items[i];
        if (subject->stage != stage)
            continue;
        const Tensor *shape = subject->result ? subject->result : subject->expected;
        observer->values[i] = cropped(observer->memory, value, shape->width, shape->height);
        if (observer->substitute && subject->padded)
            substitute = subject->result;
    }
    if (substitute)
        overwrite(value, substitute);
}

static InterpreterFrame interpreter_frame(const Frame *frame) {
    return (InterpreterFrame){frame->size, frame->inputs, frame->parameters, frame->reset};
}

// The interpreter's value for each subject. With `substitute`, it goes on from the device's value of each.
static Tensor *interpret(const Checker *checker, Context *memory, const Frame *frame, const SubjectList *subjects,
                         bool substitute, double bias) {
    Observer observer = {memory, subjects, substitute, NEW(memory, Tensor, subjects->count)};
    InterpreterFrame run = interpreter_frame(frame);
    run.threshold_bias = (float)bias;
    run.observe = observe;
    run.user = &observer;
    interpreter_run(checker->interpreter, &run);
    return observer.values;
}

static Tolerance tolerance_for(const Checker *checker, int stage) {
    bool eight_bit = graph_stage(checker->graph, stage)->format == FORMAT_UNORM8;
    float white = eight_bit || !checker->graph->inputs.count ? 1 : input_white(checker->graph->inputs.items);
    return (Tolerance){checker->verdict.tolerance, white, eight_bit};
}

// Compares the subjects that have not passed yet, and returns whether all now have.
static bool compare_subjects(const Checker *checker, SubjectList *subjects, const Tensor *references,
                             float *const *spreads) {
    bool passed = true;
    for (int i = 0; i < subjects->count; i++) {
        Subject *subject = &subjects->items[i];
        if (subject->comparison.pixels && !subject->comparison.fault)
            continue;
        Tolerance tolerance = tolerance_for(checker, subject->stage);
        tolerance.spread = spreads[i];
        subject->comparison = compare_tensors(checker->context, subject->result ? subject->result : &references[i],
                                              subject->expected ? subject->expected : &references[i], tolerance);
        passed &= !subject->comparison.fault;
    }
    return passed;
}

static void widen_spread(Context *memory, float **spread, const Tensor *reference, const Tensor *moved) {
    if (!*spread)
        *spread = NEW(memory, float, tensor_count(reference));
    for (size_t i = 0; i < tensor_count(reference); i++)
        (*spread)[i] = fmaxf((*spread)[i], fabsf(moved->data[i] - reference->data[i]));
}

// Fills each subject's comparison. Only if one fails is the frame run again with its thresholds moved: first by the
// errors of fp32, and then by those that the tolerance allows.
static void judge(const Checker *checker, Context *memory, const Frame *frame, SubjectList *subjects, bool substitute) {
    const Tensor *references = interpret(checker, memory, frame, subjects, substitute, 0);
    float **spreads = NEW(memory, float *, subjects->count);
    const double biases[] = {FLOAT_BIAS, checker->verdict.tolerance};
    int attempts = graph_has_thresholds(checker->graph) ? COUNT_OF(biases) : 0;
    for (int attempt = 0; !compare_subjects(checker, subjects, references, spreads) && attempt < attempts; attempt++)
        for (int sign = -1; sign <= 1; sign += 2) {
            Context *scratch = context_child(memory);
            const Tensor *moved = interpret(checker, scratch, frame, subjects, substitute, sign * biases[attempt]);
            for (int i = 0; i < subjects->count; i++)
                if (subjects->items[i].comparison.fault)
                    widen_spread(memory, &spreads[i], &references[i], &moved[i]);
            context_destroy(scratch);
        }
}

// The device's side.

void program_translate_hlsl(Context *context, Program *program, Target target) {
    const char **sources = COPY(context, const char *, program->sources[target], program->plan.kernel_count);
    for (uint32_t i = 0; i < program->plan.kernel_count && target == TARGET_UNITY; i++)
        sources[i] = i ? sources[0] : unity_compute(context, &program->plan, program->sources[target]);
    hlsl_translate_plan(context, &program->plan, target, sources);
}

// Runs a frame, and returns the state that it leaves or, with `everything`, all that it stores.
static SubjectList play(Checker *checker, Context *memory, const Frame *frame, bool everything) {
    const Program *program = checker->check->program;
    LIST(Capture) captures = {0};
    SubjectList subjects = {0};
    for (int i = 0; i < program->stored.count; i++) {
        StoredValue stored = program->stored.items[i];
        const kiln_resource *resource = &program->plan.resources[stored.resource];
        if (stored.stage < 0 || (!everything && !resource->history))
            continue;
        const Stage *stage = graph_stage(checker->graph, stored.stage);
        if (stage->kind == STAGE_STATE)
            fail(memory, NOWHERE, "the plan stores '%s', which the model never computes", stage->name);
        Size size = graph_size(checker->graph, &stage->grid, frame->size);
        bool padded = resource->kind != KILN_RESOURCE_OUTPUT;
        const int *extent = padded ? size.padded : size.logical;
        APPEND(memory, captures, (Capture){stored, stage->channels, extent[0], extent[1]});
        APPEND(memory, subjects, (Subject){ROLE_STATE, stage->name, stored.stage, stored.dispatch, padded});
    }
    PlayerFrame played = {frame->size, frame->inputs, frame->parameters, frame->reset, captures.items, captures.count};
    const Check *check = checker->check;
    checker->results = check->play ? check->play(check->user, memory, &played) : player_run(checker->player, &played);
    for (int i = 0; i < subjects.count; i++)
        subjects.items[i].result = &checker->results[checker->graph->outputs.count + i];
    return subjects;
}

// Frames are first run without reading their temporaries, as an engine runs them; so this replays them.
static Culprit find_culprit(Checker *checker, Context *memory, int failed) {
    Frame frame = {0};
    SubjectList subjects = {0};
    Context *scratch = NULL;
    for (int index = 0; index <= failed; index++) {
        context_destroy(scratch);
        scratch = context_child(memory);
        frame = load_frame(scratch, checker->check, index);
        frame.reset |= index == 0;
        subjects = play(checker, scratch, &frame, index == failed);
    }
    judge(checker, memory, &frame, &subjects, true);
    Culprit culprit = {.dispatch = -1};
    for (const Subject *subject = subjects.items; subject < subjects.items + subjects.count; subject++)
        if (subject->comparison.fault &&
            (culprit.dispatch < 0 || (subject->dispatch == culprit.dispatch && subject->stage < culprit.stage)))
            culprit = (Culprit){subject->dispatch, subject->stage, subject->comparison};
    return culprit;
}

// The verdict.

static void measure(Checker *checker, ValueRole role, const char *name, const Comparison *comparison) {
    Verdict *verdict = &checker->verdict;
    int at = 0;
    while (at < verdict->measurements.count &&
           (verdict->measurements.items[at].role != role || verdict->measurements.items[at].name != name))
        at++;
    if (at == verdict->measurements.count)
        APPEND(checker->context, verdict->measurements, (Measurement){role, name});
    comparison_merge(&verdict->measurements.items[at].comparison, comparison);
}

static void add_mismatch(Checker *checker, const char *what, const Comparison *comparison) {
    const Mismatch *worst = &comparison->worst;
    APPEND(checker->context, checker->verdict.failures,
           arena_printf(checker->context, "%s: %s; at pixel (%d, %d), channel %d is %.7g but should be %.7g", what,
                        comparison->fault, worst->x, worst->y, worst->channel, worst->result, worst->reference));
}

static void blame(Checker *checker, Context *memory, int frame) {
    Culprit culprit = checker->verdict.culprit = find_culprit(checker, memory, frame);
    if (culprit.dispatch < 0) {
        APPEND(checker->context, checker->verdict.failures,
               "each kernel is right when checked alone: either small errors add up, or kernels race");
        return;
    }
    const char *what = arena_printf(memory, "the first kernel that differs is '%s' (dispatch %d), in '%s'",
                                    checker->check->program->plan.dispatches[culprit.dispatch].name, culprit.dispatch,
                                    graph_stage(checker->graph, culprit.stage)->name);
    add_mismatch(checker, what, &culprit.comparison);
}

static void add_outputs(const Checker *checker, Context *memory, const Frame *frame, bool last, SubjectList *subjects) {
    for (int i = 0; i < checker->graph->outputs.count; i++) {
        const Output *output = &checker->graph->outputs.items[i];
        const Tensor *result = checker->check->program ? &checker->results[i] : NULL;
        const Tensor *expected = last && checker->check->expected ? &checker->check->expected[i] : NULL;
        const Stage *stage = graph_stage(checker->graph, output->stage);
        Size size = graph_size(checker->graph, &stage->grid, frame->size);
        const Tensor *const given[] = {result, expected && expected->data ? expected : NULL};
        for (int k = 0; k < COUNT_OF(given); k++) {
            const Tensor *tensor = given[k];
            if (!tensor)
                continue;
            if (tensor->channels != stage->channels || tensor->width != size.logical[0] ||
                tensor->height != size.logical[1])
                fail(memory, NOWHERE, "output '%s' is %dx%d with %d channels, but %s %dx%d with %d", output->name,
                     size.logical[0], size.logical[1], stage->channels, k ? "the expected one is" : "the plan makes",
                     tensor->width, tensor->height, tensor->channels);
            APPEND(memory, *subjects,
                   (Subject){k ? ROLE_EXPECTED : ROLE_OUTPUT, output->name, output->stage, .result = result,
                             .expected = k ? tensor : NULL});
        }
    }
}

static void measure_drift(Checker *checker, const Frame *frame) {
    InterpreterFrame run = interpreter_frame(frame);
    interpreter_run(checker->free_running, &run);
    for (int i = 0; i < checker->graph->outputs.count; i++) {
        const Output *output = &checker->graph->outputs.items[i];
        Comparison drift =
            compare_tensors(checker->context, &checker->results[i], interpreter_output(checker->free_running, i),
                            tolerance_for(checker, output->stage));
        drift.fault = NULL;
        measure(checker, ROLE_DRIFT, output->name, &drift);
    }
    interpreter_advance(checker->free_running);
}

static void advance_from_device(const Checker *checker, const SubjectList *states) {
    for (const Subject *state = states->items; state < states->items + states->count; state++) {
        Tensor *remembered = interpreter_remembered(checker->interpreter, state->stage);
        if (!remembered->data)
            fail(checker->context, NOWHERE, "the plan remembers '%s', but the model does not", state->name);
        overwrite(remembered, state->result);
    }
    interpreter_advance(checker->interpreter);
}

static void check_frame(Checker *checker, Context *memory, int index) {
    static const char *const roles[] = {"output", "state", "against the expected output"};
    Frame frame = load_frame(memory, checker->check, index);
    SubjectList subjects = {0}, states = {0};
    if (checker->check->program) {
        check_ranges(checker, &frame, index);
        states = play(checker, memory, &frame, false);
    }
    add_outputs(checker, memory, &frame, index == checker->check->frames - 1, &subjects);
    for (int i = 0; i < states.count; i++)
        APPEND(memory, subjects, states.items[i]);
    judge(checker, memory, &frame, &subjects, false);

    bool kernels_differ = false;
    for (const Subject *subject = subjects.items; subject < subjects.items + subjects.count; subject++) {
        measure(checker, subject->role, subject->name, &subject->comparison);
        if (subject->comparison.fault)
            add_mismatch(checker, arena_printf(memory, "frame %d, %s '%s'", index, roles[subject->role], subject->name),
                         &subject->comparison);
        kernels_differ |= subject->comparison.fault && subject->role != ROLE_EXPECTED;
    }
    if (checker->free_running)
        measure_drift(checker, &frame);
    if (kernels_differ) {
        blame(checker, memory, index);
        return;
    }
    advance_from_device(checker, &states);
}

Verdict check_program(Context *context, const Check *check) {
    Context *memory = context_child(context);
    Checker checker = {
        .context = context,
        .check = check,
        .graph = check->graph,
        .interpreter = interpreter_create(memory, check->graph),
        .verdict = {check->tolerance ? check->tolerance : relative_tolerance(check->graph, check->program),
                    .culprit = {.dispatch = -1}}};
    Verdict *verdict = &checker.verdict;
    if (check->program) {
        if (!check->play)
            checker.player = player_create(
                memory, check->device, &check->program->plan,
                (PlayerOptions){check_largest_size(check), true, .max_binding_bytes = check->max_binding_bytes});
        if (graph_longest_age(check->graph) > 0 && check->frames > 1)
            checker.free_running = interpreter_create(memory, check->graph);
    }
    for (; verdict->frames < check->frames && !verdict->failures.count; verdict->frames++) {
        Context *scratch = context_child(memory);
        check_frame(&checker, scratch, verdict->frames);
        context_destroy(scratch);
    }
    context_destroy(memory);
    const char *complaint = check->device ? device_complaint(context, check->device) : NULL;
    if (complaint)
        APPEND(context, verdict->failures, complaint);
    return *verdict;
}
