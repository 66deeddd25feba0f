// Loads each frame's images, and works out its size from them.
#include "cli/inputs.h"

#include "cli/manifest.h"
#include "cli/resample.h"
#include "ir/system.h"

struct Sequence {
    Context *context;
    const Graph *graph;
    const Options *options;
    Manifest manifest; // its samples are used in turn
    int length;
    Coding *codings; // for each input
    Coding output_coding;
};

static const Sample *sample_at(const Sequence *sequence, int index) {
    return &sequence->manifest.samples.items[index % sequence->manifest.samples.count];
}

// Data.

// Only the first input is taken to be light: the others may be normals or motion.
static Coding input_coding(const Graph *graph, const Input *input, const Options *options) {
    return (Coding){input_white(input), options->linear && input == graph->inputs.items};
}

float round_to_format(float value, Format format) {
    if (format == FORMAT_UNORM8)
        return unorm_from_float(value, 255) / 255;
    if (format == FORMAT_FLOAT16 && isfinite(value))
        return half_to_float(half_from_float(fminf(fmaxf(value, -HALF_MAX), HALF_MAX)));
    return value;
}

static Tensor load_input(Context *context, const char *file, const Input *input, Coding coding, Remainder *remainder) {
    const char *purpose = arena_printf(context, "input '%s'", input->name);
    Tensor tensor = picture_read(context, file, purpose, input->channels, input->layout, coding, remainder);
    for (size_t i = 0; i < tensor_count(&tensor); i++)
        tensor.data[i] = round_to_format(tensor.data[i], input->format);
    return tensor;
}

void widen_range(Input *input, const Tensor *data) {
    for (size_t i = 0; i < tensor_count(data); i++) {
        float value = data->data[i];
        if (isfinite(value) && (value < input->range[0] || value > input->range[1]))
            input->range[value > input->range[1]] = value;
    }
}

// Files without a name go to the inputs in turn.
StringList inputs_calibrate(Context *context, Graph *graph, const Options *options) {
    StringList files = {0};
    Names inputs = input_names(context, graph);
    for (int i = 0, unnamed = 0; i < options->calibration.count; i++) {
        const char *file = options->calibration.items[i];
        int index = take_name(context, &inputs, &file);
        if (!graph->inputs.count)
            fail(context, NOWHERE, "--calibrate: the model has no inputs");
        Input *input = &graph->inputs.items[index < 0 ? unnamed++ % graph->inputs.count : index];
        Context *scratch = context_child(context);
        Remainder *remainder = input == graph->inputs.items ? NEW(scratch, Remainder, 1) : NULL;
        Tensor data = load_input(scratch, file, input, input_coding(graph, input, options), remainder);
        widen_range(input, &data);
        context_destroy(scratch);
        APPEND(context, files, image_path(context, file));
    }
    return files;
}

// Sizes.

static int side_of(const Tensor *tensor, int axis) {
    return axis ? tensor->height : tensor->width;
}

// How many of the inputs on `base` have the right extent at this size, before the first that has not.
static int count_fitting(const Graph *graph, const Frame *frame, Base base, int axis, int side) {
    int count = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Grid *grid = &graph->inputs.items[i].grid;
        if (grid->base != base)
            continue;
        Size size = graph_size(graph, grid, (FrameSize){{side, side}, {side, side}});
        if (size.logical[axis] != side_of(&frame->inputs[i], axis))
            break;
        count++;
    }
    return count;
}

// The smallest base size that suits the most inputs, or zero if it suits none.
static int infer_side(const Graph *graph, const Frame *frame, Base base, int axis) {
    int best = 0, most = 0, all = 0;
    for (int i = 0; i < graph->inputs.count; i++)
        all += graph->inputs.items[i].grid.base == base;
    for (int side = 1; side <= MAX_IMAGE_SIDE && most < all; side++) {
        int count = count_fitting(graph, frame, base, axis, side);
        if (count > most) {
            most = count;
            best = side;
        }
    }
    return best;
}

static void override_size(int size[2], DimensionsList given, int index) {
    if (given.count) {
        size[0] = given.items[index % given.count].width;
        size[1] = given.items[index % given.count].height;
    }
}

static FrameSize infer_size(Context *context, const Sequence *sequence, const Frame *frame, int index) {
    const Graph *graph = sequence->graph;
    const Sample *sample = sample_at(sequence, index);
    FrameSize size = sample->size;
    override_size(size.render, sequence->options->sizes, index);
    override_size(size.display, sequence->options->displays, index);
    bool uses_display = graph_uses_display(graph);
    for (int axis = 0; axis < 2; axis++) {
        if (!size.render[axis])
            size.render[axis] = max_int(infer_side(graph, frame, BASE_RENDER, axis), 1);
        if (!uses_display)
            size.display[axis] = size.render[axis];
        if (!size.display[axis])
            size.display[axis] = infer_side(graph, frame, BASE_DISPLAY, axis);
        if (!size.display[axis])
            fail(context, NOWHERE, "the model makes an image of any size; give it with --display WxH");
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        const Tensor *given = &frame->inputs[i];
        Size wanted = graph_size(graph, &input->grid, size);
        const int *base = input->grid.base == BASE_DISPLAY ? size.display : size.render;
        if (given->width != wanted.logical[0] || given->height != wanted.logical[1])
            fail(context, (Location){sample->files[i]},
                 "the image is %dx%d, but input '%s' must be %dx%d when the %s size is %dx%d", given->width,
                 given->height, input->name, wanted.logical[0], wanted.logical[1], base_name(input->grid.base), base[0],
                 base[1]);
    }
    graph_check_size(graph, size);
    return size;
}

// Sequences.

static Sample sample_from_arguments(Context *context, const Graph *graph, const Options *options) {
    return (Sample){files_for_inputs(context, graph, options->inputs), NEW(context, bool, graph->inputs.count),
                    graph_default_parameters(context, graph)};
}

// A model whose first input ends at white cannot take a capture's linear light, so it gets the displayed picture.
static void choose_codings(Sequence *sequence) {
    const Graph *graph = sequence->graph;
    const Input *first = graph->inputs.items;
    Coding *output = &sequence->output_coding;
    *output = (Coding){1, sequence->options->linear};
    for (int i = 0; i < graph->inputs.count; i++)
        sequence->codings[i] = input_coding(graph, &graph->inputs.items[i], sequence->options);
    if (graph->inputs.count) {
        sequence->codings[0].srgb =
            sequence->manifest.linear && !output->linear && first->range[1] <= input_white(first);
        *output = sequence->codings[0];
    }
    output->linear |= sequence->manifest.linear && !output->srgb;
}

Sequence *sequence_open(Context *context, const Graph *graph, const Options *options) {
    Sequence *sequence = NEW(context, Sequence, 1);
    *sequence = (Sequence){context, graph, options, .codings = NEW(context, Coding, graph->inputs.count)};
    if (options->inputs.count == 1 && path_has_extension(options->inputs.items[0], ".json")) {
        const char *path = options->inputs.items[0];
        sequence->manifest = manifest_read(context, path, graph, graph_default_parameters(context, graph));
        if (options->frames > sequence->manifest.samples.count)
            fail(context, (Location){path}, "--frames is %d, but the manifest lists only %d", options->frames,
                 sequence->manifest.samples.count);
    } else {
        APPEND(context, sequence->manifest.samples, sample_from_arguments(context, graph, options));
    }
    sequence->length = options->frames ? options->frames : sequence->manifest.samples.count;
    for (int i = 0; i < sequence->manifest.samples.count; i++)
        apply_settings(context, graph, options->settings, sequence->manifest.samples.items[i].parameters);
    choose_codings(sequence);
    return sequence;
}

int sequence_length(const Sequence *sequence) {
    return sequence->length;
}

int sequence_sample_count(const Sequence *sequence) {
    return sequence->manifest.samples.count;
}

Frame sequence_frame(Context *memory, const Sequence *sequence, int index) {
    const Graph *graph = sequence->graph;
    const Sample *sample = sample_at(sequence, index);
    Frame frame = {.inputs = NEW(memory, Tensor, graph->inputs.count),
                   .parameters = COPY(memory, float, sample->parameters, graph->parameter_floats),
                   .reset = sample->reset};
    for (int i = 0; i < graph->inputs.count; i++) {
        const Input *input = &graph->inputs.items[i];
        Remainder *remainder = i || sample->oversized[i] ? NULL : &frame.remainder;
        frame.inputs[i] = load_input(memory, sample->files[i], input, sequence->codings[i], remainder);
        if (sample->oversized[i]) {
            Size size = graph_size(graph, &input->grid, sample->size);
            frame.inputs[i] =
                resample_nearest(memory, &frame.inputs[i], max_int(size.logical[0], 1), max_int(size.logical[1], 1));
        }
    }
    frame.size = infer_size(memory, sequence, &frame, index);
    return frame;
}

bool sequence_has_targets(const Sequence *sequence) {
    for (int i = 0; i < min_int(sequence->length, sequence->manifest.samples.count); i++)
        if (sample_at(sequence, i)->target)
            return true;
    return false;
}

Tensor sequence_target(Context *memory, const Sequence *sequence, int index, FrameSize size) {
    const char *file = sample_at(sequence, index)->target;
    if (!file)
        return (Tensor){0};
    const Output *output = sequence->graph->outputs.items;
    const Stage *stage = graph_stage(sequence->graph, output->stage);
    Tensor target = picture_read(memory, file, arena_printf(memory, "output '%s'", output->name), stage->channels,
                                 output->layout, sequence_output_coding(sequence, 0), NEW(memory, Remainder, 1));
    Size made = graph_size(sequence->graph, &stage->grid, size);
    if (target.width != made.logical[0] || target.height != made.logical[1])
        fail(memory, (Location){file}, "the target of frame %d is %dx%d, but output '%s' is %dx%d", index, target.width,
             target.height, output->name, made.logical[0], made.logical[1]);
    return target;
}

// A parameter without a range is taken to stay at its default, until a value shows otherwise.
static void widen_parameter(Parameter *parameter, const float *values) {
    for (int i = 0; i < parameter->count; i++) {
        float *range = parameter->range, usual = parameter->defaults[i];
        if (values[i] == usual)
            continue;
        if (range[0] == range[1])
            range[0] = range[1] = usual;
        range[0] = fminf(range[0], values[i]);
        range[1] = fmaxf(range[1], values[i]);
    }
}

FrameSize sequence_survey(const Sequence *sequence, Graph *widened, bool targets) {
    const Options *options = sequence->options;
    int distinct = max_int(sequence->manifest.samples.count, max_int(options->sizes.count, options->displays.count));
    FrameSize largest = {0};
    for (int index = 0; index < min_int(distinct, sequence->length); index++) {
        Context *memory = context_child(sequence->context);
        Frame frame = sequence_frame(memory, sequence, index);
        frame_size_cover(&largest, frame.size);
        if (targets)
            sequence_target(memory, sequence, index, frame.size);
        for (int i = 0; widened && i < widened->inputs.count; i++)
            widen_range(&widened->inputs.items[i], &frame.inputs[i]);
        for (int i = 0; widened && i < widened->parameters.count; i++)
            widen_parameter(&widened->parameters.items[i], frame.parameters + widened->parameters.items[i].offset);
        context_destroy(memory);
    }
    return largest;
}

Coding sequence_output_coding(const Sequence *sequence, int output) {
    Coding coding = sequence->output_coding;
    if (sequence->graph->outputs.items[output].format == FORMAT_UNORM8)
        coding.white = 1;
    return coding;
}
