// `kiln run`: a model on image files, through the interpreter or a device.
#include "cli/commands.h"
#include "cli/device_options.h"
#include "cli/inputs.h"
#include "cli/player.h"
#include "cli/quality.h"
#include "compiler/import/json.h"

#include <stdio.h>

// A device with its player, or else the interpreter.
typedef struct {
    Device *device;
    Player *player;
    Interpreter *interpreter;
    const char *profile;
} Engine;

static Engine start_engine(Context *context, Graph *graph, const Sequence *sequence, const Options *options) {
    Device *device = device_from_options(context, options);
    FrameSize largest = sequence_survey(sequence, device ? graph : NULL, true);
    if (sequence_output_coding(sequence, 0).srgb)
        fprintf(stderr, "note: input '%s' ends at white, so it gets the capture as sRGB; --linear prevents that\n",
                graph->inputs.items[0].name);
    if (!device)
        return (Engine){.interpreter = interpreter_create(context, graph)};
    const Program *program = device_compile(context, device, graph, options);
    fprintf(stderr, "%s, profile %s: %u dispatch%s\n", device->properties.deviceName, program->plan.profile,
            program->plan.dispatch_count, program->plan.dispatch_count == 1 ? "" : "es");
    return (Engine){device, player_create(context, device, &program->plan, (PlayerOptions){largest}),
                    .profile = program->plan.profile};
}

static void run_frame(const Engine *engine, const Frame *frame) {
    if (engine->player) {
        player_run(engine->player, &(PlayerFrame){frame->size, frame->inputs, frame->parameters, frame->reset});
        return;
    }
    interpreter_run(engine->interpreter,
                    &(InterpreterFrame){frame->size, frame->inputs, frame->parameters, frame->reset});
    interpreter_advance(engine->interpreter);
}

static const Tensor *engine_output(const Engine *engine, int output) {
    return engine->player ? player_output(engine->player, output) : interpreter_output(engine->interpreter, output);
}

// `pattern` with the frame's number in place of %d or %0Nd; NULL if it has neither.
static const char *numbered_path(Context *context, const char *pattern, int frame) {
    for (const char *at = strchr(pattern, '%'); at; at = strchr(at + 1, '%')) {
        bool padded = at[1] == '0' && at[2] >= '1' && at[2] <= '9';
        const char *letter = at + (padded ? 3 : 1);
        if (*letter == 'd')
            return arena_printf(context, "%.*s%0*d%s", (int)(at - pattern), pattern, padded ? at[2] - '0' : 0, frame,
                                letter + 1);
    }
    return NULL;
}

// So that a long run does not end in an error that was plain at its start.
static void check_paths(Context *context, const Graph *graph, const char *const *paths) {
    for (int i = 0; i < graph->outputs.count; i++) {
        if (!paths[i])
            continue;
        image_kind_to_write(context, paths[i], graph_stage(graph, graph->outputs.items[i].stage)->channels);
        if (!path_is_folder(path_beside(context, paths[i], ".")))
            fail(context, (Location){paths[i]}, "its folder does not exist");
        for (int earlier = 0; earlier < i; earlier++)
            if (paths[earlier] && strcmp(paths[earlier], paths[i]) == 0)
                fail(context, (Location){paths[i]}, "two outputs would be written to this file");
    }
}

// How many of an output's pixels span one of the first input's. This is not the ratio of their sizes if the model
// crops, as convolutions without padding do.
static float output_scale(const Graph *graph, const Output *output, FrameSize size, int axis) {
    const Grid *to = &graph_stage(graph, output->stage)->grid;
    const Grid *from = graph->inputs.count ? &graph->inputs.items[0].grid : to;
    if (from->base != to->base)
        return (float)graph_size(graph, to, size).logical[axis] / (float)graph_size(graph, from, size).logical[axis];
    Ratio scale = ratio_divide(extent_ratio(&to->axis[axis]), extent_ratio(&from->axis[axis]));
    return (float)scale.numerator / (float)scale.denominator;
}

static void write_output(Context *context, const char *path, const Graph *graph, int index, const Tensor *value,
                         const Frame *frame, Coding coding) {
    const Output *output = &graph->outputs.items[index];
    float scale[2] = {output_scale(graph, output, frame->size, 0), output_scale(graph, output, frame->size, 1)};
    float clipped = picture_write(context, path, value, output, coding, &frame->remainder, scale);
    if (clipped > 0.25f)
        fprintf(stderr, "%s: warning: %.0f%% of the values are clipped; .exr would keep them%s\n", path, 100 * clipped,
                coding.white == 1 ? ". If the model works on 0 to 255, add --range 0:255" : "");
}

static void score_frame(Context *memory, Quality *quality, const Sequence *sequence, int index, const Frame *frame,
                        const Tensor *result) {
    Tensor target = sequence_target(memory, sequence, index, frame->size);
    if (!target.channels)
        return;
    Coding coding = sequence_output_coding(sequence, 0);
    Tensor picture = picture_displayed(memory, result, coding), ideal = picture_displayed(memory, &target, coding);
    quality_add(quality, index, &picture, &ideal, frame->reset);
}

static void print_json(Context *context, const Graph *graph, const Engine *engine, int frames, const Quality *quality) {
    printf("{\n  \"model\": %s,\n  \"device\": %s,\n  \"profile\": %s,\n  \"frames\": %d",
           json_quote(context, graph->name),
           json_quote(context, engine->device ? engine->device->properties.deviceName : "cpu"),
           engine->profile ? json_quote(context, engine->profile) : "null", frames);
    quality_print_json(quality);
    printf("\n}\n");
}

int command_run(Context *context, const Options *options) {
    Graph *graph = options_import_model(context, options);
    const Sequence *sequence = sequence_open(context, graph, options);
    if (!options->outputs.count && !sequence_has_targets(sequence))
        fail(context, NOWHERE, "no output given; add -o FILE");
    const char **paths = files_for_outputs(context, graph, options->outputs);
    check_paths(context, graph, paths);
    Engine engine = start_engine(context, graph, sequence, options);
    Quality quality = {context};
    for (int index = 0, length = sequence_length(sequence); index < length; index++) {
        Context *memory = context_child(context);
        Frame frame = sequence_frame(memory, sequence, index);
        run_frame(&engine, &frame);
        for (int i = 0; i < graph->outputs.count; i++) {
            const char *numbered = paths[i] ? numbered_path(memory, paths[i], index) : NULL;
            if (numbered || (paths[i] && index == length - 1))
                write_output(memory, numbered ? numbered : paths[i], graph, i, engine_output(&engine, i), &frame,
                             sequence_output_coding(sequence, i));
        }
        score_frame(memory, &quality, sequence, index, &frame, engine_output(&engine, 0));
        context_destroy(memory);
    }
    if (options->json)
        print_json(context, graph, &engine, sequence_length(sequence), &quality);
    else if (quality.scores.count)
        quality_print(&quality);
    return device_conclude(context, engine.device);
}
