// The scattering multiplier, for many inputs and few outputs. A thread builds its pixel's inputs once and multiplies
// them by the weights of every tap. Partial sums roll down its column in registers, and finished ones go sideways to
// the neighbours that they belong to.
#include "compiler/lower/parts.h"

// Multiplies this turn's input row, and returns the sums [tap x][output] of the row that it completes.
static int *roll_sums(Lowering *lower, int value, Point point) {
    Emitter *emitter = lower->emitter;
    const Stage *stage = lower_stage(lower, value);
    const Conv *conv = &stage->conv;
    const Link *link = &lower_value(lower, value)->links.items[0];
    int input_count = lower_stage(lower, link->value)->channels, rows = conv_span(conv, 1);
    int row_sums = conv->size[0] * stage->channels, count = rows * row_sums;
    int *inputs = NEW(lower->context, int, input_count), *sums = NEW(lower->context, int, count);
    int *carried = NEW(lower->context, int, count);
    float *weights = NEW(lower->context, float, count *input_count);
    point.at[1] = emit_affine(emitter, point.at[1], 1, link->edge->reach[1].high);
    const bool leaves[2] = {link->edge->needs_zero, link->edge->needs_zero};
    for (int i = 0; i < input_count; i++)
        inputs[i] = evaluate_bordered(lower, link->value, i, point, BORDER_ZERO, leaves);
    for (int i = 0; i < count; i++) {
        int row = i / row_sums, x = i % row_sums / stage->channels, output = i % stage->channels;
        for (int input = 0; input < input_count; input++)
            weights[i * input_count + input] = weight_at(lower->graph, lower_value(lower, value)->stage, output, input,
                                                         x * conv->dilation[0], rows - 1 - row);
        if (row < rows - 1) {
            carried[i] = emit_carried(emitter, sum_type(stage));
            sums[i] = emit_get(emitter, carried[i]);
        } else {
            sums[i] = emit_zero(emitter, sum_type(stage));
        }
    }
    sums_accumulate(lower, &(Products){stage, inputs, input_count, sums, count, weights, 1, NO_VALUE});
    for (int i = row_sums; i < count; i++)
        emit_set(emitter, carried[i - row_sums], sums[i]);
    return sums;
}

// Replaces each partial result with that of the thread `distances[i]` columns away. Threads at the strip's edges get
// nonsense, and their columns are never used.
static void exchange(Lowering *lower, int value, int *partials, const int *distances, int count) {
    Emitter *emitter = lower->emitter;
    int threads = lower->fusion->threads, memory = -1, base = NO_VALUE;
    Type type = value_type(emitter, partials[0]);
    if (!fusion_shuffles(lower->fusion)) {
        const char *name = arena_printf(lower->context, "%s_partials%d", lower->labels[value], value);
        memory = emit_memory(emitter, (Memory){MEMORY_SHARED, name, 1, round_up(2 * threads * count, 4)});
        base =
            emit_affine(emitter, emit_modulo(emitter, lower->turn, 2), threads * count, 0); // one barrier then serves
        for (int i = 0; i < count; i++) {
            if (!distances[i])
                continue;
            int element = emit_add(emitter, base, emit_affine(emitter, lower->thread, 1, i * threads));
            emit_effect(emitter, CODE_STORE, memory, OPERANDS(element, emit_pack(emitter, partials[i])));
        }
        emit_effect(emitter, CODE_BARRIER, 0, NO_OPERANDS);
    }
    for (int i = 0; i < count; i++) {
        if (!distances[i])
            continue;
        int thread_count = emit_int(emitter, threads);
        int other = emit_clamp(emitter, emit_affine(emitter, lower->thread, 1, distances[i]), thread_count);
        int word = memory < 0
                       ? emit(emitter, CODE_SHUFFLE, TYPE_OF(SCALAR_WORD, 1), 0,
                              OPERANDS(emit_pack(emitter, partials[i]), other))
                       : emit_load(emitter, memory,
                                   emit_add(emitter, base, emit_affine(emitter, other, 1, i * threads)), NO_VALUE);
        partials[i] = emit_unpack(emitter, word, type);
    }
}

void scatter_conv(Lowering *lower, int value, Point point) {
    Emitter *emitter = lower->emitter;
    const Stage *stage = lower_stage(lower, value);
    const Conv *conv = &stage->conv;
    emitter->label = lower->labels[value];
    const int *sums = roll_sums(lower, value, point);
    int count = scatter_words(stage), each_tap = count / conv->size[0], lanes = sum_type(stage).lanes;
    int *partials = NEW(lower->context, int, count), *distances = NEW(lower->context, int, count);
    for (int x = 0; x < conv->size[0]; x++)
        sums_collapse(lower, sums + x * stage->channels, stage->channels, partials + x * each_tap);
    for (int i = 0; i < count; i++)
        distances[i] = i / each_tap * conv->dilation[0] - conv->pad_before[0];
    exchange(lower, value, partials, distances, count);
    for (int i = each_tap; i < count; i++)
        partials[i % each_tap] = emit_binary(emitter, OP_ADD, partials[i % each_tap], partials[i]);
    sums_add_bias(lower, conv->bias, stage->channels, partials);
    for (int channel = 0; channel < stage->channels; channel++)
        evaluate_as(lower, value, channel, point, emit_extract(emitter, partials[channel / lanes], channel % lanes));
}
