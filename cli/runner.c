#include "cli/runner.h"

#include "backends/schema.h"
#include "backends/spirv.h"
#include "cli/checker.h"
#include "cli/model_options.h"
#include "cli/raw_file.h"
#include "cli/synthetic.h"
#include "compiler/folder.h"

#define CHECK_MACS 4e9 // for the interpreter, in one frame

enum { MAX_CAUSE_BYTES = 600 };

// Odd, and more than one tile of the largest kernels each way.
static const Dimensions largest_check = {277, 149};

struct Runner {
    Context *context;
    const Options *options;
    const Dataflow *flow;
    CompileOptions compile;
    const char *folder;
    Table known; // GLSL -> its index in `modules`
    LIST(Spirv) modules;
    FrameSize check_size;
};

typedef struct {
    Runner *runner;
    const Schedule *schedule;
    double deadline;
    Trial trial;
    const Program *program;
    const char *compiled, *plan_path;
} Request;

// The size to check at.

typedef struct {
    const Graph *graph;
    FrameSize size;
} Sized;

static void require_size(Context *context, void *argument) {
    (void)context;
    const Sized *sized = argument;
    graph_check_size(sized->graph, sized->size);
}

static double macs_at(const Graph *graph, FrameSize frame) {
    double macs = 0;
    for (int i = 0; i < graph->stages.count; i++) {
        Size size = graph_size(graph, &graph_stage(graph, i)->grid, frame);
        macs += (double)size.padded[0] * size.padded[1] * (double)graph_conv_macs(graph, i);
    }
    return macs;
}

// As large as the interpreter does quickly, with the ratio of display to render that is being tuned for.
static FrameSize choose_check_size(Context *context, const Graph *graph, FrameSize tuned) {
    FrameSize chosen = tuned;
    for (int sides[2] = {largest_check.width, largest_check.height}; sides[1] > 16;) {
        Sized smaller = {graph};
        for (int axis = 0; axis < 2; axis++) {
            smaller.size.render[axis] = min_int(sides[axis], tuned.render[axis]);
            smaller.size.display[axis] =
                ceil_divide(tuned.display[axis] * smaller.size.render[axis], tuned.render[axis]);
            sides[axis] = (sides[axis] * 3 / 4) | 1;
        }
        if (!context_try(context, require_size, &smaller))
            break;
        chosen = smaller.size;
        if (macs_at(graph, chosen) <= CHECK_MACS)
            break;
    }
    return chosen;
}

Runner *runner_create(Context *context, const Options *options, const Dataflow *flow, Targets targets) {
    Runner *runner = NEW(context, Runner, 1);
    *runner = (Runner){context,  options, flow, options_for_compiler(options, flow->profile), temporary_folder(context),
                       {context}};
    runner->compile.targets = targets;
    runner->compile.skip_spirv = true;
    runner->compile.external_weights = false; // `flow` decides the kernels; a runner's header embeds their weights
    runner->check_size = choose_check_size(context, flow->imported, flow->size);
    return runner;
}

// Building. Each step returns whether the trial goes on.

static bool may_go_on(Request *request) {
    if (interrupt_is_pending())
        request->trial.outcome = TRIAL_INTERRUPTED;
    else if (clock_seconds() >= request->deadline)
        request->trial.outcome = TRIAL_LATE;
    return request->trial.outcome == TRIAL_PASSED;
}

// Most kernels have been in an earlier trial, perhaps under another name: that is in the opening comment.
static Spirv find_spirv(Runner *runner, const char *name, const char *glsl) {
    const char *code = glsl;
    while (text_starts_with(code, "//") || text_starts_with(code, "#version"))
        code += strcspn(code, "\n") + 1;
    if (table_get(&runner->known, code, strlen(code)) < 0) {
        Spirv spirv = spirv_compile(runner->context, name, glsl, runner->flow->profile->vulkan_minor);
        table_set(&runner->known, code, strlen(code), runner->modules.count);
        APPEND(runner->context, runner->modules, spirv);
    }
    return runner->modules.items[table_get(&runner->known, code, strlen(code))];
}

static bool build(Context *memory, Request *request) {
    Runner *runner = request->runner;
    if (!may_go_on(request))
        return false;
    Program *program = compile_schedule(memory, runner->flow->imported, request->schedule, &runner->compile);
    kiln_kernel *kernels = COPY(memory, kiln_kernel, program->plan.kernels, program->plan.kernel_count);
    program->plan.kernels = kernels;
    for (uint32_t i = 0; targets_have(program->targets, TARGET_SPIRV) && i < program->plan.kernel_count; i++) {
        if (!may_go_on(request))
            return false;
        Spirv spirv = find_spirv(runner, kernels[i].name, program->sources[TARGET_GLSL][i]);
        kernels[i].spirv = spirv.words;
        kernels[i].spirv_words = spirv.count;
    }
    CompiledModel model = {program->imported};
    APPEND(memory, model.programs, program);
    request->program = program;
    request->compiled = arena_printf(memory, "%s/compiled", runner->folder);
    request->plan_path = arena_printf(memory, "%s/%s/%s/plan.json", request->compiled,
                                      path_stem(memory, runner->options->model), plan_name(memory, &program->plan));
    folder_write(memory, request->compiled, folder_files(memory, &model, runner->options->model));
    return may_go_on(request);
}

// Running.

// The end of what a process said.
static const char *last_words(Context *memory, const char *text) {
    size_t length = strlen(text);
    while (length && strchr(" \r\n", text[length - 1]))
        length--;
    size_t start = length > MAX_CAUSE_BYTES ? length - MAX_CAUSE_BYTES : 0;
    return arena_printf(memory, "%s%.*s", start ? "..." : "", (int)(length - start), text + start);
}

// Returns what it printed, or NULL if the trial is over.
static const char *run(Context *memory, Request *request, StringList arguments) {
    APPEND(memory, arguments, NULL);
    Process process = process_run(memory, arguments.items, request->deadline);
    if (process.stopped) {
        request->trial.outcome = interrupt_is_pending() ? TRIAL_INTERRUPTED : TRIAL_LATE;
        return NULL;
    }
    if (process.exit_code == 0)
        return process.out;
    const char *failed = strstr(process.out, "FAILED: ");
    const char *words = last_words(memory, failed ? failed : process.err);
    request->trial = (Trial){TRIAL_FAILED, arena_printf(memory, "the runner ended with code %d%s%s", process.exit_code,
                                                        *words ? ": " : "", words)};
    return NULL;
}

static StringList own_command(Context *memory, const Options *options, const char *command) {
    StringList arguments = {0};
    APPEND(memory, arguments, options->program);
    APPEND(memory, arguments, command);
    if (options->device)
        APPEND(memory, arguments, arena_printf(memory, "--device=%s", options->device));
    return arguments;
}

static StringList runner_command(Context *memory, const Request *request, FrameSize size) {
    const Options *options = request->runner->options;
    StringList arguments =
        options->runner ? shell_command(memory, options->runner) : own_command(memory, options, "play");
    APPEND(memory, arguments, request->plan_path);
    for (int i = 0; i < 4; i++)
        APPEND(memory, arguments, arena_printf(memory, "%d", i < 2 ? size.render[i] : size.display[i - 2]));
    return arguments;
}

static double read_ms(const Json *value) {
    if (json_float(value) < 0)
        fail(value->context, value->where, "a time cannot be negative");
    return fmax(value->number, 1e-6); // a short kernel can fall between two ticks
}

static void time_job(Context *memory, void *argument) {
    Request *request = argument;
    const char *out = build(memory, request)
                          ? run(memory, request, runner_command(memory, request, request->runner->flow->size))
                          : NULL;
    if (!out)
        return;
    const Json *answer = json_object(json_parse(memory, "the runner's answer", (Bytes){out, strlen(out)}));
    const Json *times = json_array(json_get(answer, "dispatch_ms"));
    if (times->count != request->schedule->kernels.count)
        fail(memory, times->where, "it has %d times, but the plan has %d dispatches", times->count,
             request->schedule->kernels.count);
    double *kernel_ms = NEW(memory, double, times->count);
    for (int i = 0; i < times->count; i++)
        kernel_ms[i] = read_ms(&times->items[i]);
    DeviceKey device = {json_string(json_get(answer, "device")),
                        (uint32_t)json_int_or(answer, "vendor_id", 0, INT32_MAX, 0)};
    if (device.vendor_id)
        device.device_id = (uint32_t)json_int_or(answer, "device_id", 0, INT32_MAX, 0);
    request->trial = (Trial){TRIAL_PASSED, NULL, device, read_ms(json_get(answer, "ms")), kernel_ms};
}

static const char *size_option(Context *memory, const char *name, const int size[2]) {
    return arena_printf(memory, "--%s=%dx%d", name, size[0], size[1]);
}

static void verify_job(Context *memory, void *argument) {
    Request *request = argument;
    const Runner *runner = request->runner;
    if (!build(memory, request))
        return;
    StringList arguments = own_command(memory, runner->options, "verify");
    APPEND(memory, arguments, request->compiled);
    APPEND(memory, arguments, size_option(memory, "size", runner->check_size.render));
    APPEND(memory, arguments, size_option(memory, "display", runner->check_size.display));
    run(memory, request, arguments);
}

static void write_frames(Context *memory, const Check *check, FrameSize size, const char *path) {
    const Graph *graph = check->graph;
    Text data = {memory};
    for (int index = 0; index < check->frames; index++) {
        Frame frame = synthetic_frame(memory, graph, size, index);
        text_append(&data, (const char *)frame.parameters, (size_t)graph->parameter_floats * sizeof(float));
        for (int i = 0; i < graph->inputs.count; i++)
            text_append(&data, (const char *)frame.inputs[i].data, tensor_count(&frame.inputs[i]) * sizeof(float));
    }
    file_write(memory, path, data.data, data.length);
}

// An outside runner shows only its outputs, so they are compared with an interpreter that keeps its own state.
static void compare_job(Context *memory, void *argument) {
    Request *request = argument;
    const Runner *runner = request->runner;
    const Graph *graph = runner->flow->imported;
    FrameSize size = runner->check_size;
    if (!build(memory, request))
        return;
    Check check = {graph, .frames = 1 + graph_longest_age(graph),
                   .tolerance = relative_tolerance(graph, request->program)};
    APPEND(memory, check.sizes, (Dimensions){size.render[0], size.render[1]});
    APPEND(memory, check.displays, (Dimensions){size.display[0], size.display[1]});
    const char *files = temporary_folder(memory);
    const char *input = arena_printf(memory, "%s/inputs.bin", files),
               *output = arena_printf(memory, "%s/outputs.bin", files);
    write_frames(memory, &check, size, input);
    StringList arguments = runner_command(memory, request, size);
    APPEND(memory, arguments, arena_printf(memory, "%d", check.frames));
    APPEND(memory, arguments, input);
    APPEND(memory, arguments, output);
    if (!run(memory, request, arguments))
        return;
    RawFile results = raw_open(memory, output);
    Tensor *outputs = NEW(memory, Tensor, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++)
        outputs[i] = raw_take_image(&results, graph, graph->outputs.items[i].stage, size);
    raw_finish(&results);
    check.expected = outputs;
    Verdict verdict = check_program(memory, &check);
    if (verdict.failures.count)
        request->trial = (Trial){TRIAL_FAILED, verdict.failures.items[0]};
}

static Trial perform(Runner *runner, Context *memory, const Schedule *schedule, double deadline,
                     void (*job)(Context *, void *)) {
    Request request = {runner, schedule, deadline};
    if (!context_try(memory, job, &request))
        return (Trial){TRIAL_FAILED, arena_printf(memory, "%s", context_error(memory))};
    return request.trial;
}

Trial runner_time(Runner *runner, Context *memory, const Schedule *schedule, double deadline) {
    return perform(runner, memory, schedule, deadline, time_job);
}

Trial runner_check(Runner *runner, Context *memory, const Schedule *schedule, double deadline) {
    return perform(runner, memory, schedule, deadline, runner->options->runner ? compare_job : verify_job);
}
