// `kiln play`: the tuner's runner for Vulkan. docs/tuning.md has the protocol.
#include "cli/commands.h"
#include "cli/device_options.h"
#include "cli/raw_file.h"
#include "cli/synthetic.h"
#include "cli/timer.h"
#include "compiler/folder.h"

#include <stdio.h>

enum { SIZE_ARGUMENTS = 4, CHECK_ARGUMENTS = 7, MAX_FRAMES = 1000 };

static void print_times(Context *context, Device *device, const Program *program, FrameSize size) {
    const kiln_plan *plan = &program->plan;
    const VkPhysicalDeviceProperties *properties = &device->properties;
    Player *player = player_create(context, device, plan, (PlayerOptions){size, .frames_in_flight = MAX_BATCH_FRAMES});
    const Tensor *patches = synthetic_patches(context, program->imported, size);
    player_run(player, &(PlayerFrame){size, patches, .repeat_inputs = true, .skip_results = true});
    Timing timing = time_frames(context, device, plan, player, (TimerOptions){timer_warm_seconds(device), 0, true});
    printf("{\"device\": %s, \"vendor_id\": %u, \"device_id\": %u, \"ms\": %s, \"dispatch_ms\": [",
           json_quote(context, properties->deviceName), properties->vendorID, properties->deviceID,
           json_number(context, timing.ms));
    for (uint32_t i = 0; i < plan->dispatch_count; i++)
        printf("%s%s", i ? ", " : "", json_number(context, timing.dispatch_ms[i]));
    printf("]}\n");
}

// `arguments` are FRAMES, INPUT_FILE and OUTPUT_FILE.
static void play_frames(Context *context, Device *device, const Program *program, FrameSize size,
                        const char *const *arguments) {
    const Graph *graph = program->imported;
    int frames = options_count(context, "FRAMES", arguments[0], MAX_FRAMES);
    RawFile file = raw_open(context, arguments[1]);
    Player *player = player_create(context, device, &program->plan, (PlayerOptions){size, .poison = true});
    Tensor *inputs = NEW(context, Tensor, graph->inputs.count);
    for (int frame = 0; frame < frames; frame++) {
        const float *parameters = raw_take(&file, (size_t)graph->parameter_floats);
        for (int i = 0; i < graph->inputs.count; i++)
            inputs[i] = raw_take_image(&file, graph, graph->inputs.items[i].stage, size);
        player_run(player, &(PlayerFrame){size, inputs, parameters});
    }
    raw_finish(&file);
    Text results = {context};
    for (int i = 0; i < graph->outputs.count; i++)
        text_append(&results, (const char *)player_output(player, i)->data,
                    tensor_count(player_output(player, i)) * sizeof(float));
    file_write(context, arguments[2], results.data, results.length);
}

int command_play(Context *context, const Options *options) {
    const StringList *arguments = &options->inputs;
    if (arguments->count != SIZE_ARGUMENTS && arguments->count != CHECK_ARGUMENTS)
        fail(context, NOWHERE, "play takes a plan and four sizes, and then perhaps FRAMES INPUT_FILE OUTPUT_FILE");
    FrameSize size;
    for (int axis = 0; axis < 2; axis++) {
        size.render[axis] = options_count(context, "a size", arguments->items[axis], MAX_IMAGE_SIDE);
        size.display[axis] = options_count(context, "a size", arguments->items[2 + axis], MAX_IMAGE_SIDE);
    }
    const Program *program = folder_read_plan(context, options->model);
    graph_check_size(program->imported, size);
    Device *device = device_for_timing(context, options, "play");
    if (arguments->count == SIZE_ARGUMENTS)
        print_times(context, device, program, size);
    else
        play_frames(context, device, program, size, arguments->items + SIZE_ARGUMENTS);
    return EXIT_OK;
}
