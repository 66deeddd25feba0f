// `kiln decode`: a capture's frames as tensors, so that a trainer sees exactly what `kiln run` gives the model.
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/model_options.h"
#include "compiler/import/weights.h"
#include "ir/system.h"

#include <stdio.h>

static void add_image(Context *context, WeightTensors *tensors, const char *name, const Tensor *image) {
    APPEND(context, *tensors, (WeightTensor){{name, 3, {image->channels, image->height, image->width}}, image->data});
}

static void add_numbers(Context *context, WeightTensors *tensors, const char *name, const float *values, int count) {
    APPEND(context, *tensors, (WeightTensor){{name, 1, {count}}, COPY(context, float, values, count)});
}

static void write_frame(Context *memory, const Graph *graph, const Sequence *sequence, int index, const char *folder) {
    Frame frame = sequence_frame(memory, sequence, index);
    Tensor target = sequence_target(memory, sequence, index, frame.size);
    WeightTensors tensors = {0};
    for (int i = 0; i < graph->inputs.count; i++)
        add_image(memory, &tensors, arena_printf(memory, "input/%s", graph->inputs.items[i].name), &frame.inputs[i]);
    for (int i = 0; i < graph->parameters.count; i++) {
        const Parameter *parameter = &graph->parameters.items[i];
        add_numbers(memory, &tensors, arena_printf(memory, "parameter/%s", parameter->name),
                    frame.parameters + parameter->offset, parameter->count);
    }
    if (target.channels)
        add_image(memory, &tensors, "target", &target);
    const int *render = frame.size.render, *display = frame.size.display;
    add_numbers(memory, &tensors, "render", (float[]){(float)render[0], (float)render[1]}, 2);
    add_numbers(memory, &tensors, "display", (float[]){(float)display[0], (float)display[1]}, 2);
    add_numbers(memory, &tensors, "reset", (float[]){frame.reset}, 1);
    Text bytes = {memory};
    weights_write(&bytes, tensors);
    folder_create(memory, folder);
    file_write(memory, arena_printf(memory, "%s/%d.safetensors", folder, index), bytes.data, bytes.length);
}

int command_decode(Context *context, const Options *options) {
    if (options->outputs.count != 1)
        fail(context, NOWHERE, "'kiln decode' needs one output folder: -o DIR");
    const Graph *graph = options_import_model(context, options);
    const Sequence *sequence = sequence_open(context, graph, options);
    int length = sequence_length(sequence);
    if (options->skip >= length)
        fail(context, NOWHERE, "--skip %d leaves none of the %d frames", options->skip, length);
    for (int index = options->skip; index < length; index++) {
        Context *memory = context_child(context);
        write_frame(memory, graph, sequence, index, options->outputs.items[0]);
        context_destroy(memory);
    }
    Coding coding = sequence_output_coding(sequence, 0);
    printf("{\"frames\": %d, \"linear\": %s, \"white\": %d}\n", sequence_sample_count(sequence),
           coding.linear ? "true" : "false", (int)coding.white);
    return EXIT_OK;
}
