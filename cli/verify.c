// `kiln verify`: gathers the program and its frames from the command line, and prints the checker's verdict.
#include "backends/hlsl_spirv.h"
#include "cli/checker.h"
#include "cli/commands.h"
#include "cli/device_options.h"
#include "cli/synthetic.h"
#include "compiler/folder.h"
#include "compiler/import/json.h"

#include <stdio.h>

// Odd, and more than one tile of any kernel each way.
static const Dimensions default_size = {131, 69};

static const char *const role_names[] = {"output", "state", "expected", "drift"};

// What to check.

// GLSL is checked as the SPIR-V that is made from it.
static Target choose_target(Context *context, const Options *options) {
    if (options->targets.count > 1)
        fail(context, NOWHERE, "this command takes one target");
    Target target = options->targets.count ? target_named(context, options->targets.items[0]) : TARGET_SPIRV;
    if (target == TARGET_MSL || target == TARGET_TORCH)
        fail(context, NOWHERE, "%s cannot run on Vulkan; verify takes spirv, glsl, hlsl or unity",
             target == TARGET_MSL ? "MSL" : "PyTorch");
    return target == TARGET_GLSL ? TARGET_SPIRV : target;
}

// The profile asked for, or else the target's most demanding that the device runs.
static const Profile *choose_profile(Context *context, const Options *options, const Device *device, Target target) {
    const char *name = options_profile_name(context, options);
    const Profile *profile = device_profile(device, name ? name : profile_at(0)->name);
    for (int i = 1; i < profile_count() && !name; i++)
        if (targets_for_profile(TARGET_BIT(target), profile_at(i), false) && device_supports(device, profile_at(i)))
            profile = profile_at(i);
    if (!targets_for_profile(TARGET_BIT(target), profile, true))
        fail(context, NOWHERE, "target '%s' needs one of these profiles: %s", target_info(target)->name,
             target_info(target)->profiles);
    return profile;
}

static Program *compile_hlsl(Context *context, const Options *options, const Check *check, Target target) {
    CompileOptions compile = options_for_compiler(options, choose_profile(context, options, check->device, target));
    compile.targets = TARGET_BIT(target);
    compile.skip_spirv = true;
    Program *program = compile_and_warn(context, check->graph, &compile);
    program_translate_hlsl(context, program, target);
    return program;
}

static void take_compiled(Context *context, const Options *options, Target target, Check *check) {
    if (options->schedules.count || options->no_fuse || options->ranges.count || options->calibration.count ||
        options->dump_pass || options->weights)
        fail(context, (Location){options->model},
             "a compiled folder is checked as it is; give --schedule, --no-fuse, --range, --calibrate, --weights and "
             "--dump to 'kiln compile'");
    CompiledModel model = folder_read(context, options->model, target);
    check->graph = model.graph;
    if (!check->device)
        return;
    const kiln_plan *const *plans = compiled_plans(context, &model);
    const kiln_plan *plan =
        device_plan(check->device, plans, model.programs.count, options_profile_name(context, options));
    Program *const *program = model.programs.items;
    while (&(*program)->plan != plan)
        program++;
    if (target != TARGET_SPIRV)
        hlsl_translate_plan(context, &(*program)->plan, target, (*program)->sources[target]);
    check->program = *program;
}

static void take_frames(Context *context, const Options *options, Check *check) {
    // Enough for the oldest state to be read, and for its ring to come round again.
    int age = graph_longest_age(check->graph);
    int frames = max_int(age ? age + 3 : 1, max_int(options->sizes.count, options->displays.count));
    if (!options->inputs.count) {
        check->frames = options->frames ? options->frames : frames;
        check->sizes = synthetic_render_sizes(context, check->graph, options->sizes, default_size);
        check->displays = options->displays;
        check->settings = options->settings;
        return;
    }
    // An expected output belongs to a stated number of frames, and a manifest has its own.
    Options *repeated = COPY(context, Options, options, 1);
    if (!options->frames && !options->expected.count && !path_has_extension(options->inputs.items[0], ".json"))
        repeated->frames = frames;
    check->sequence = sequence_open(context, check->graph, repeated);
    check->frames = sequence_length(check->sequence);
}

static void take_expected(Context *context, const Options *options, Check *check) {
    const Graph *graph = check->graph;
    if (!check->sequence)
        fail(context, NOWHERE, "--expect needs the input files that give that output");
    const char **files = files_for_outputs(context, graph, options->expected);
    Tensor *expected = NEW(context, Tensor, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++) {
        const Output *output = &graph->outputs.items[i];
        if (files[i])
            expected[i] = picture_read(context, files[i], arena_printf(context, "output '%s'", output->name),
                                       graph_stage(graph, output->stage)->channels, output->layout,
                                       sequence_output_coding(check->sequence, i), NULL);
    }
    check->expected = expected;
}

// The report.

static double share_identical(const Comparison *comparison) {
    return (double)comparison->identical / (double)comparison->pixels;
}

static void print_table(Text *text, const Verdict *verdict) {
    int width = (int)strlen("value");
    for (int i = 0; i < verdict->measurements.count; i++)
        width = max_int(width, (int)strlen(verdict->measurements.items[i].name));
    text_printf(text, "%-9s %-*s  %9s  %9s  %8s  %15s  %12s\n", "", width, "value", "relative", "largest", "PSNR",
                "identical 8-bit", "on threshold");
    for (int i = 0; i < verdict->measurements.count; i++) {
        const Measurement *measurement = &verdict->measurements.items[i];
        const Comparison *comparison = &measurement->comparison;
        // Rounded down, so that 100% means every pixel.
        text_printf(text, "%-9s %-*s  %9.2e  %9.2e  %5.1f dB  %14.2f%%  %12lld\n", role_names[measurement->role], width,
                    measurement->name, comparison->relative_error, comparison->largest_error, comparison->psnr,
                    floor(1e4 * share_identical(comparison)) / 100, (long long)comparison->apart);
    }
}

// It quotes the names in a model, whose bytes must not steer a terminal.
static void print_text(Context *context, const Check *check, Target target, const Verdict *verdict) {
    Text report = {context};
    if (check->program)
        text_printf(&report, "%s: %s, profile %s, %u dispatch%s, on %s\n", check->graph->name,
                    target_info(target)->name, check->program->plan.profile, check->program->plan.dispatch_count,
                    check->program->plan.dispatch_count == 1 ? "" : "es", check->device->properties.deviceName);
    else
        text_printf(&report, "%s: the interpreter\n", check->graph->name);
    print_table(&report, verdict);
    for (int i = 0; i < verdict->failures.count; i++)
        text_printf(&report, "FAILED: %s\n", verdict->failures.items[i]);
    if (!verdict->failures.count)
        text_printf(&report, "passed: %d frame%s within a relative error of %.0e\n", verdict->frames,
                    verdict->frames == 1 ? "" : "s", verdict->tolerance);
    fputs(hide_controls(report.data), stdout);
}

static void print_json_measurement(Context *context, const Measurement *measurement) {
    const Comparison *comparison = &measurement->comparison;
    printf("{\"role\": \"%s\", \"name\": %s, \"relative_error\": %s, \"largest_error\": %s, \"psnr\": %s, "
           "\"identical_8bit\": %s, \"pixels\": %lld, \"wrong_pixels\": %lld, \"threshold_pixels\": %lld}",
           role_names[measurement->role], json_quote(context, measurement->name),
           json_number(context, comparison->relative_error), json_number(context, comparison->largest_error),
           json_number(context, comparison->psnr), json_number(context, share_identical(comparison)),
           (long long)comparison->pixels, (long long)comparison->wrong, (long long)comparison->apart);
}

static void print_json_culprit(Context *context, const Check *check, const Verdict *verdict) {
    const Culprit *culprit = &verdict->culprit;
    const Mismatch *worst = &culprit->comparison.worst;
    printf("  \"first_difference\": {\"frame\": %d, \"kernel\": %s, \"dispatch\": %d, \"value\": %s, \"x\": %d, "
           "\"y\": %d, \"channel\": %d, \"result\": %s, \"reference\": %s},\n",
           verdict->frames - 1, json_quote(context, check->program->plan.dispatches[culprit->dispatch].name),
           culprit->dispatch, json_quote(context, graph_stage(check->graph, culprit->stage)->name), worst->x, worst->y,
           worst->channel, json_number(context, worst->result), json_number(context, worst->reference));
}

static void print_json(Context *context, const Check *check, Target target, const Verdict *verdict) {
    printf("{\n  \"passed\": %s,\n  \"model\": %s,\n  \"device\": %s,\n  \"profile\": %s,\n",
           verdict->failures.count ? "false" : "true", json_quote(context, check->graph->name),
           json_quote(context, check->program ? check->device->properties.deviceName : "cpu"),
           check->program ? json_quote(context, check->program->plan.profile) : "null");
    printf("  \"target\": \"%s\",\n", target_info(target)->name);
    printf("  \"frames\": %d,\n  \"tolerance\": %g,\n  \"values\": [", verdict->frames, verdict->tolerance);
    for (int i = 0; i < verdict->measurements.count; i++) {
        printf("%s\n    ", i ? "," : "");
        print_json_measurement(context, &verdict->measurements.items[i]);
    }
    printf("\n  ],\n");
    if (check->program && verdict->culprit.dispatch >= 0)
        print_json_culprit(context, check, verdict);
    printf("  \"failures\": [");
    for (int i = 0; i < verdict->failures.count; i++)
        printf("%s%s", i ? ", " : "", json_quote(context, verdict->failures.items[i]));
    printf("]\n}\n");
}

int command_verify(Context *context, const Options *options) {
    Target target = choose_target(context, options);
    Check check = {.device = device_from_options(context, options)};
    if (!check.device && !options->expected.count)
        fail(context, NOWHERE, "--device cpu runs only the interpreter; give --expect FILE to compare it with");
    if (folder_is_named_by(options->model))
        take_compiled(context, options, target, &check);
    else
        check.graph = options_import_model(context, options);
    take_frames(context, options, &check);
    if (options->expected.count)
        take_expected(context, options, &check);
    if (check.device && !check.program)
        check.program = target == TARGET_SPIRV ? device_compile(context, check.device, check.graph, options)
                                               : compile_hlsl(context, options, &check, target);

    Verdict verdict = check_program(context, &check);
    if (verdict.warning)
        fprintf(stderr, "warning: %s; widen its range in the model\n", verdict.warning);
    if (options->json)
        print_json(context, &check, target, &verdict);
    else
        print_text(context, &check, target, &verdict);
    return verdict.failures.count ? EXIT_CHECK_FAILED : EXIT_OK;
}
