// The interpreter's frames: the order of stages, how long their values live, inputs, outputs, reductions and state.
#include "ir/interpreter_stages.h"

// What is remembered of one stage, newest first.
typedef struct {
    int depth;
    Value frames[MAX_STATE_AGE];
} History;

struct Interpreter {
    Context *context;
    const Graph *graph;
    const float *default_parameters;
    Value *outputs;
    LIST(Value) spares; // dead, with their memory
    // For each stage.
    Value *values;
    History *histories;
    IntList *last_read_by; // the values that die once this stage is done
};

static void plan_lifetimes(Interpreter *interpreter) {
    const Graph *graph = interpreter->graph;
    Context *scratch = context_child(interpreter->context);
    int *last_reader = NEW(scratch, int, graph->stages.count);
    for (int i = 0; i < graph->stages.count; i++) {
        IntList sources = graph_sources(scratch, graph, i);
        last_reader[i] = i;
        for (int k = 0; k < sources.count; k++)
            last_reader[sources.items[k]] = i;
    }
    const int *depths = graph_history_depths(scratch, graph);
    for (int i = 0; i < graph->stages.count; i++) {
        interpreter->histories[i].depth = depths[i];
        if (!depths[i])
            APPEND(interpreter->context, interpreter->last_read_by[last_reader[i]], i);
    }
    context_destroy(scratch);
}

Interpreter *interpreter_create(Context *context, const Graph *graph) {
    Interpreter *interpreter = NEW(context, Interpreter, 1);
    *interpreter = (Interpreter){.context = context,
                                 .graph = graph,
                                 .default_parameters = graph_default_parameters(context, graph),
                                 .outputs = NEW(context, Value, graph->outputs.count),
                                 .values = NEW(context, Value, graph->stages.count),
                                 .histories = NEW(context, History, graph->stages.count),
                                 .last_read_by = NEW(context, IntList, graph->stages.count)};
    plan_lifetimes(interpreter);
    return interpreter;
}

// The extents stay, for maps that ask only for a size.
static void release(Interpreter *interpreter, Value *value) {
    if (value->memory)
        APPEND(interpreter->context, interpreter->spares, *value);
    value->memory = NULL;
    value->tensor.data = NULL;
}

static void free_spares(Interpreter *interpreter) {
    while (interpreter->spares.count)
        context_destroy(interpreter->spares.items[--interpreter->spares.count].memory);
}

// The pixels may hold anything. A large image's fresh pages cost as much as a thin layer's arithmetic, so a dead value
// of the same size serves again. New memory is taken only once the spares are freed, so they never raise the peak.
static Value allocate(Interpreter *interpreter, int channels, const int extent[2], const int logical[2]) {
    Value value = {{channels, extent[0], extent[1]}, {logical[0], logical[1]}};
    for (int i = 0; i < interpreter->spares.count; i++) {
        Value *spare = &interpreter->spares.items[i];
        if (tensor_count(&spare->tensor) == tensor_count(&value.tensor)) {
            value.tensor.data = spare->tensor.data;
            value.memory = spare->memory;
            *spare = interpreter->spares.items[--interpreter->spares.count];
            return value;
        }
    }
    free_spares(interpreter);
    value.memory = context_child(interpreter->context);
    value.tensor.data = NEW(value.memory, float, tensor_count(&value.tensor));
    return value;
}

// Crops, or repeats the right and bottom edges.
static void copy_to_fit(const Tensor *source, Tensor *result) {
    for (int channel = 0; channel < result->channels; channel++) {
        for (int y = 0; y < result->height; y++) {
            const float *from = tensor_row(source, channel, min_int(y, source->height - 1));
            float *to = tensor_row(result, channel, y);
            for (int x = 0; x < result->width; x++)
                to[x] = from[min_int(x, source->width - 1)];
        }
    }
}

static void load_input(Context *context, const Stage *stage, const Tensor *given, Value *value) {
    if (given->channels != stage->channels || given->width != value->logical[0] || given->height != value->logical[1])
        fail(context, NOWHERE, "input '%s' is %dx%d with %d channels; it must be %dx%d with %d", stage->name,
             given->width, given->height, given->channels, value->logical[0], value->logical[1], stage->channels);
    copy_to_fit(given, &value->tensor);
}

// Over rows `first`, `first + step` and so on. A double holds the sum of any image to well within a float's rounding.
static float reduce_rows(ReduceKind kind, const Tensor *source, int channel, int first, int step) {
    double sum = 0, count = 0;
    float largest = -INFINITY;
    for (int y = first; y < source->height; y += step) {
        const float *row = tensor_row(source, channel, y);
        for (int x = 0; x < source->width; x++) {
            sum += row[x];
            largest = row[x] > largest ? row[x] : largest;
        }
        count += source->width;
    }
    return count == 0 ? 0 : kind == REDUCE_MAX ? largest : (float)(kind == REDUCE_MEAN ? sum / count : sum);
}

static void compute_stage(Interpreter *interpreter, int index, const InterpreterFrame *frame) {
    const Stage *stage = graph_stage(interpreter->graph, index);
    Value *values = interpreter->values;
    if (stage->kind == STAGE_STATE) {
        values[index] = interpreter->histories[stage->state.source].frames[stage->state.age - 1];
        values[index].tensor.channels = stage->channels;
        values[index].memory = NULL;
        return;
    }
    Size size = graph_size(interpreter->graph, &stage->grid, frame->size);
    values[index] = allocate(interpreter, stage->channels, size.padded, size.logical);
    Tensor *result = &values[index].tensor;
    Context *scratch = context_child(values[index].memory);
    float peak = 0;
    if (stage->kind == STAGE_INPUT) {
        load_input(scratch, stage, &frame->inputs[stage->input], &values[index]);
    } else if (stage->kind == STAGE_CONV) {
        interpret_conv(scratch, &stage->conv, &values[stage->conv.source].tensor, result);
    } else if (stage->kind == STAGE_MAP) {
        peak = interpret_map(scratch, interpreter->graph, values, index, frame);
    } else {
        for (int channel = 0; channel < result->channels; channel++)
            for (int x = 0; x < result->width; x++)
                tensor_row(result, channel, 0)[x] =
                    reduce_rows(stage->reduce.kind, &values[stage->reduce.source].tensor, channel, x, result->width);
    }
    context_destroy(scratch);
    if (frame->observe)
        frame->observe(frame->user, index, result, largest_magnitude(peak, result->data, tensor_count(result)));
}

static void keep_outputs(Interpreter *interpreter, int stage) {
    const Value *value = &interpreter->values[stage];
    for (int i = 0; i < interpreter->graph->outputs.count; i++) {
        if (interpreter->graph->outputs.items[i].stage == stage) {
            interpreter->outputs[i] = allocate(interpreter, value->tensor.channels, value->logical, value->logical);
            copy_to_fit(&value->tensor, &interpreter->outputs[i].tensor);
        }
    }
}

static void forget(Interpreter *interpreter, History *history) {
    for (int age = 0; age < history->depth; age++) {
        release(interpreter, &history->frames[age]);
        history->frames[age] = (Value){0};
    }
}

void interpreter_run(Interpreter *interpreter, const InterpreterFrame *frame) {
    const Graph *graph = interpreter->graph;
    graph_check_size(graph, frame->size);
    InterpreterFrame complete = *frame;
    if (!complete.parameters)
        complete.parameters = interpreter->default_parameters;
    for (int i = 0; i < graph->outputs.count; i++)
        release(interpreter, &interpreter->outputs[i]);
    for (int i = 0; i < graph->stages.count; i++) {
        release(interpreter, &interpreter->values[i]);
        if (frame->reset)
            forget(interpreter, &interpreter->histories[i]);
    }
    for (int i = 0; i < graph->stages.count; i++) {
        compute_stage(interpreter, i, &complete);
        keep_outputs(interpreter, i);
        for (int k = 0; k < interpreter->last_read_by[i].count; k++)
            release(interpreter, &interpreter->values[interpreter->last_read_by[i].items[k]]);
    }
    free_spares(interpreter);
}

const Tensor *interpreter_output(const Interpreter *interpreter, int output) {
    return &interpreter->outputs[output].tensor;
}

Tensor *interpreter_remembered(Interpreter *interpreter, int stage) {
    return &interpreter->values[stage].tensor;
}

void interpreter_advance(Interpreter *interpreter) {
    for (int i = 0; i < interpreter->graph->stages.count; i++) {
        History *history = &interpreter->histories[i];
        const Value *latest = &interpreter->values[i];
        if (!history->depth)
            continue;
        release(interpreter, &history->frames[history->depth - 1]);
        Value copy = allocate(interpreter, latest->tensor.channels,
                              (int[]){latest->tensor.width, latest->tensor.height}, latest->logical);
        copy_to_fit(&latest->tensor, &copy.tensor);
        memmove(history->frames + 1, history->frames, (history->depth - 1) * sizeof(Value));
        history->frames[0] = copy;
    }
}
