// The gathering multiplier: a thread reads a pixel's window and makes a block of its output channels. With literal
// weights the code is straight; with packed ones it loops over input channels and, if need be, taps.
#include "compiler/lower/parts.h"

enum { LOOP_BODY_FMAS = 400 };

typedef struct {
    int value, source;
    const Stage *stage;
    Point point;
    int first_output, outputs;
    int sums[MAX_BATCH];
} Block;

// Some input channels, and the loops that run over them. A loop of one turn is no loop.
typedef struct {
    int first, channels;
    int blocks;  // turns, each BLOCK_CHANNELS further on
    int taps[2]; // turns on each axis: 1 if its taps are unrolled
} Piece;

// `tap` counts taps on each axis, and `looped` adds a loop's counter where that is not NO_VALUE.
static int read_tap(Lowering *lower, const Block *block, int channel, const int tap[2], const int looped[3]) {
    const Conv *conv = &block->stage->conv;
    Point point = {.block = looped[2]};
    bool leaves[2];
    for (int axis = 0; axis < 2; axis++) {
        AxisAccess access = {conv->stride[axis], tap[axis] * conv->dilation[axis] - conv->pad_before[axis], 1, 0};
        int overhang[2];
        dataflow_overhang(lower->graph, lower_value(lower, block->value)->stage, conv->source, axis, access, overhang);
        leaves[axis] = overhang[0] || overhang[1];
        point.at[axis] = emit_affine(lower->emitter, block->point.at[axis], access.multiply, access.offset);
        if (looped[axis] != NO_VALUE) {
            point.at[axis] = emit_add_scaled(lower->emitter, point.at[axis], looped[axis], conv->dilation[axis]);
            leaves[axis] = lower_value(lower, block->value)->links.items[0].edge->needs_zero;
        }
    }
    return evaluate_bordered(lower, block->source, channel, point, BORDER_ZERO, leaves);
}

// Input `index` of a piece's body: its channels at each unrolled tap.
static int locate_input(const Block *block, const Piece *piece, int index, int tap[2]) {
    int across = block->stage->conv.size[0] / piece->taps[0];
    tap[0] = index / piece->channels % across;
    tap[1] = index / piece->channels / across;
    return piece->first + index % piece->channels;
}

static float *piece_weights(Lowering *lower, const Block *block, const Piece *piece, int inputs, int iterations) {
    const Conv *conv = &block->stage->conv;
    float *weights = NEW(lower->context, float, (size_t)iterations *(size_t)block->outputs *(size_t)inputs),
          *next = weights;
    for (int iteration = 0; iteration < iterations; iteration++) {
        int x = iteration % piece->taps[0], y = iteration / piece->taps[0] % piece->taps[1];
        int shift = iteration / piece->taps[0] / piece->taps[1] * BLOCK_CHANNELS;
        for (int output = 0; output < block->outputs; output++) {
            for (int i = 0; i < inputs; i++) {
                int tap[2], channel = locate_input(block, piece, i, tap);
                *next++ =
                    weight_at(lower->graph, lower_value(lower, block->value)->stage, block->first_output + output,
                              channel + shift, (tap[0] + x) * conv->dilation[0], (tap[1] + y) * conv->dilation[1]);
            }
        }
    }
    return weights;
}

static void add_piece(Lowering *lower, Block *block, const Piece *piece) {
    Emitter *emitter = lower->emitter;
    const int *size = block->stage->conv.size, turns[3] = {piece->taps[0], piece->taps[1], piece->blocks};
    int input_count = piece->channels * size[0] / turns[0] * size[1] / turns[1];
    int iterations = turns[0] * turns[1] * turns[2], variables[MAX_BATCH] = {0};
    for (int i = 0; iterations > 1 && i < block->outputs; i++)
        variables[i] = emit_variable(emitter, block->sums[i]);
    int counters[3], iteration = emit_int(emitter, 0);
    for (int loop = 2; loop >= 0; loop--) {
        counters[loop] = NO_VALUE;
        if (turns[loop] == 1)
            continue;
        counters[loop] = emit_repeat(emitter, emit_int(emitter, turns[loop]), false);
        iteration = emit_add_scaled(emitter, counters[loop], iteration, turns[loop]);
    }
    int *inputs = NEW(lower->context, int, input_count);
    for (int i = 0; i < input_count; i++) {
        int tap[2], channel = locate_input(block, piece, i, tap);
        inputs[i] = read_tap(lower, block, channel, tap, counters);
    }
    for (int i = 0; iterations > 1 && i < block->outputs; i++)
        block->sums[i] = emit_get(emitter, variables[i]);
    sums_accumulate(lower,
                    &(Products){block->stage, inputs, input_count, block->sums, block->outputs,
                                piece_weights(lower, block, piece, input_count, iterations), iterations, iteration});
    if (iterations == 1)
        return;
    for (int i = 0; i < block->outputs; i++)
        emit_set(emitter, variables[i], block->sums[i]);
    for (int loop = 0; loop < 3; loop++)
        if (counters[loop] != NO_VALUE)
            emit_end(emitter);
    for (int i = 0; i < block->outputs; i++)
        block->sums[i] = emit_get(emitter, variables[i]);
}

static Piece choose_piece(const Lowering *lower, const Block *block, int first, int end) {
    Piece piece = {first, min_int(end - first, BLOCK_CHANNELS), 1, {1, 1}};
    if (lower->fusion->kernel->literal)
        return piece;
    const int *size = block->stage->conv.size;
    int run = min_int(evaluate_run(lower, block->source, first), end - first);
    if (run)
        piece.channels = min_int(run, BLOCK_CHANNELS);
    piece.blocks = max_int(run / BLOCK_CHANNELS, 1);
    int each_tap = ceil_divide(piece.channels, product_type(block->stage).lanes) * block->outputs;
    for (int axis = 1; axis >= 0 && evaluate_anywhere(lower, block->source); axis--)
        if (each_tap * size[0] * (axis ? size[1] : 1) > LOOP_BODY_FMAS)
            piece.taps[axis] = size[axis];
    return piece;
}

// With one input for each output, the lanes of a pair are two channels.
static void add_depthwise(Lowering *lower, Block *block) {
    Emitter *emitter = lower->emitter;
    const Conv *conv = &block->stage->conv;
    Type type = sum_type(block->stage);
    int channels[2] = {block->first_output, block->first_output + block->outputs - 1},
        taps = conv->size[0] * conv->size[1];
    int sum = weight_constant(lower, type, conv->bias[channels[0]], conv->bias[channels[1]]);
    for (int i = 0; i < taps; i++) {
        int lanes[2] = {0}, tap[2] = {i % conv->size[0], i / conv->size[0]};
        for (int lane = 0; lane < type.lanes; lane++)
            lanes[lane] =
                emit_convert(emitter, read_tap(lower, block, channels[lane > 0], tap, NO_OPERANDS), type.scalar);
        int input = emit_construct(emitter, lanes, type.lanes);
        int weight =
            weight_constant(lower, type, conv->weights[channels[0] * taps + i], conv->weights[channels[1] * taps + i]);
        sum = emit_ternary(emitter, OP_FMA, input, weight, sum);
    }
    block->sums[0] = sum;
}

static void add_dense(Lowering *lower, Block *block, int first_input, int end) {
    for (int i = 0; i < block->outputs; i++)
        block->sums[i] = emit_zero(lower->emitter, sum_type(block->stage));
    while (first_input < end) {
        Piece piece = choose_piece(lower, block, first_input, end);
        add_piece(lower, block, &piece);
        first_input += piece.channels * piece.blocks;
    }
    sums_collapse(lower, block->sums, block->outputs, block->sums);
    sums_add_bias(lower, block->stage->conv.bias + block->first_output, block->outputs, block->sums);
}

void gather_conv(Lowering *lower, int value, int channel, Point point) {
    const Stage *stage = lower_stage(lower, value);
    Block block = {value, lower_value(lower, value)->links.items[0].value, stage, point};
    int inputs = lower_stage(lower, block.source)->channels / stage->conv.groups;
    int outputs = stage->channels / stage->conv.groups, group = channel / outputs, lanes = sum_type(stage).lanes;
    if (inputs == 1 && outputs == 1) {
        block.first_output = channel - channel % lanes;
        block.outputs = min_int(lanes, stage->channels - block.first_output);
        add_depthwise(lower, &block);
    } else {
        int size = step_batch(lower->fusion, &lower->fusion->steps.items[lower->step]);
        block.first_output = channel - channel % outputs % size;
        block.outputs = min_int(size, (group + 1) * outputs - block.first_output);
        add_dense(lower, &block, group * inputs, (group + 1) * inputs);
    }
    for (int i = 0; i < block.outputs; i++)
        evaluate_as(lower, value, block.first_output + i, point,
                    emit_extract(lower->emitter, block.sums[i / lanes], i % lanes));
}
