// What the fuzz targets and the mutators share.
#include "tests/fuzz/fuzz.h"

#include "compiler/compile.h"
#include "ir/interpreter.h"
#include "tests/random_model.h"
#include "tests/support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void fuzz_add_seed(const Workspace *workspace, const void *data, size_t size) {
    const char *name = arena_printf(workspace->context, "%016" PRIx64, hash_extend(HASH_START, data, size));
    write_bytes(workspace->context, workspace->seeds, name, data, size);
}

// Large allocations are made to fail, which keeps the runs short and tests that path too.
void fuzz_try(Context *context, void (*job)(Context *, void *), void *argument) {
    if (context_try(context, job, argument))
        return;
    const char *message = context_error(context), *label = strstr(message, "error: ");
    if (strstr(message, ": internal: ") || (label == message && !strstr(message, "out of memory"))) {
        fprintf(stderr, "%s\n", message);
        abort();
    }
}

// For each render pixel, counting a stage at least once.
static double operations(const Graph *graph) {
    double total = 0;
    for (int i = 0; i < graph->stages.count; i++) {
        const Stage *stage = graph_stage(graph, i);
        double nodes = stage->kind != STAGE_MAP ? 0
                       : stage->map.channelwise ? (double)stage->map.node_count * stage->channels
                                                : stage->map.node_count;
        total += fmax(grid_density(&stage->grid), 1) * (nodes + (double)graph_conv_macs(graph, i) + stage->channels);
    }
    return total;
}

static void check_size(Context *context, void *argument) {
    (void)context;
    const Graph *graph = argument;
    graph_check_size(graph, graph_fixed_size(graph, (FrameSize){{5, 4}, {7, 6}}));
}

static void interpret(Context *context, const Graph *graph) {
    enum { MOST_PIXELS = 256 };
    InterpreterFrame frame = {graph_fixed_size(graph, (FrameSize){{5, 4}, {7, 6}})};
    if (!context_try(context, check_size, (void *)graph))
        return;
    Tensor *inputs = NEW(context, Tensor, graph->inputs.count);
    for (int i = 0; i < graph->stages.count; i++) {
        const Stage *stage = graph_stage(graph, i);
        Size size = graph_size(graph, &stage->grid, frame.size);
        if (size.padded[0] * size.padded[1] > MOST_PIXELS)
            return;
        if (stage->kind == STAGE_INPUT)
            inputs[stage->input] = tensor_create(context, stage->channels, size.logical[0], size.logical[1]);
    }
    frame.inputs = inputs;
    interpreter_run(interpreter_create(context, graph), &frame);
}

// Compiling is slow, so only some inputs get that far.
void fuzz_use_graph(Context *context, const Graph *graph, Bytes input) {
    static const char *const profiles[] = {"portable", "fp16", "matrix-nvidia"};
    if (operations(graph) > 1000 || graph->stages.count > 16)
        return;
    interpret(context, graph);
    uint64_t turn = (hash_extend(HASH_START, input.data, input.size) >> 32) % 96;
    if (turn < COUNT_OF(profiles))
        compile_graph(context, graph, &(CompileOptions){profile_named(profiles[turn]), .skip_spirv = true});
}

int64_t fuzz_integer(uint64_t *seed) {
    static const int powers[] = {3, 4, 5, 6, 8, 10, 12, 14, 15, 16, 24, 27, 28, 30, 31, 32, 62};
    int64_t number = random_below(seed, 3)
                         ? random_below(seed, 7)
                         : ((int64_t)1 << powers[random_below(seed, COUNT_OF(powers))]) - 1 + random_below(seed, 3);
    return random_below(seed, 6) ? number : -number;
}

double fuzz_real(uint64_t *seed) {
    static const double factors[] = {1, 1, 1, 0.5, 0.25, 1.0 / 3, 1e-7, 1e-40, 1e30, INFINITY};
    return (double)fuzz_integer(seed) * factors[random_below(seed, COUNT_OF(factors))];
}
