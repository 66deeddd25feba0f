// A step that threads run: each takes cells, evaluates the step's sinks in them, and writes those where they live.
#include "compiler/lower/parts.h"

void step_begin(Lowering *lower, int index) {
    const Step *step = &lower->fusion->steps.items[index];
    Text comment = {lower->context};
    for (int i = step->visits.count - 1; i >= 0; i--) {
        const Value *value = lower_value(lower, step->visits.items[i]);
        const char *verb = value->role != ROLE_COPY ? "" : value->stored ? "store " : "load ";
        if (value_is_made(value))
            text_printf(&comment, "%s%s%s", comment.length ? ", " : "", verb, lower->labels[step->visits.items[i]]);
    }
    emit_comment(lower->emitter, comment.data);
    lower->step = index;
    evaluate_afresh(lower);
}

// Whether this tile is the one to store a cell, rather than a neighbour whose halo it is.
static int in_own_tile(Lowering *lower, const Step *step, const int cell[2]) {
    Emitter *emitter = lower->emitter;
    int own = emit_constant(emitter, TYPE_OF(SCALAR_BOOL, 1), (Scalar){.i = 1}, (Scalar){0});
    for (int axis = 0; axis < 2; axis++) {
        int cells = lower->fusion->kernel->tile[axis] * step->cells[axis];
        if (step->region[axis].low < 0 || step->region[axis].high >= cells || (axis == 1 && lower->turn != NO_VALUE))
            own = emit_binary(emitter, OP_AND, own, emit_within(emitter, cell[axis], emit_int(emitter, cells)));
    }
    return own;
}

// Pixel `index` of a value's block in a cell.
static Point cell_point(Lowering *lower, const Value *value, Point cell, int index) {
    int across = value_points(lower->fusion, value, 0), offsets[2] = {index % across, index / across};
    Point point = cell;
    for (int axis = 0; axis < 2; axis++) {
        int local = emit_affine(lower->emitter, cell.at[axis], value_points(lower->fusion, value, axis), offsets[axis]);
        point.at[axis] = emit_add_scaled(lower->emitter, local, lower->origin[axis], value->scale[axis]);
    }
    return point;
}

static void write_sink(Lowering *lower, int index, Point cell, Interval channels) {
    const Value *sink = lower_value(lower, index);
    int points = value_points(lower->fusion, sink, 0) * value_points(lower->fusion, sink, 1);
    // Each store is in an if, which no later pixel's loads could be moved above.
    bool few = sink->stored && points * interval_length(channels) <= MAX_BATCH / 2;
    for (int i = 0; few && i < points * interval_length(channels); i++)
        evaluate(lower, index, channels.low + i % interval_length(channels),
                 cell_point(lower, sink, cell, i / interval_length(channels)));
    for (int i = 0; i < points; i++) {
        Point point = cell_point(lower, sink, cell, i);
        lower->emitter->label = lower->labels[index];
        if (sink->home != HOME_NONE)
            home_write(lower, index, point, channels);
        if (sink->stored)
            device_write(lower, index, point, channels,
                         in_own_tile(lower, &lower->fusion->steps.items[lower->step], cell.at));
    }
}

// Makes and writes the step's values in one cell, counted from the tile's origin. A batch of channels is written for
// every sink before the next is made, so that a convolution and its pool do not keep all their results in registers.
static void emit_cell(Lowering *lower, Point cell) {
    const Step *step = &lower->fusion->steps.items[lower->step];
    int batch = step->slices > 1 ? BLOCK_CHANNELS : step_batch(lower->fusion, step);
    evaluate_afresh(lower);
    int widest = 0;
    for (int i = step->visits.count - 1; i >= 0; i--) {
        const Value *value = lower_value(lower, step->visits.items[i]);
        widest = max_int(widest, value_stage(lower->fusion, value)->channels);
        if (value->multiplier == MULTIPLIER_SCATTER)
            scatter_conv(lower, step->visits.items[i], cell_point(lower, value, cell, 0));
    }
    for (int first = 0; first < widest; first += batch * step->slices) {
        for (int i = 0; i < step->sinks.count; i++) {
            int end = min_int(first + batch, lower_stage(lower, step->sinks.items[i])->channels);
            if (first < end)
                write_sink(lower, step->sinks.items[i], cell, (Interval){first, end - 1});
        }
    }
}

// Share `index` of a step's rows of cells, from row `top`.
static Point locate_cell(Lowering *lower, const Step *step, int index, int top) {
    Emitter *emitter = lower->emitter;
    int height = step_rows(lower->fusion, step);
    int across[2] = {index, emit_int(emitter, 0)}, down[2] = {across[1], across[1]};
    if (height * step->slices > 1)
        emit_split(emitter, index, interval_length(step->region[0]), across);
    if (height > 1 && step->slices > 1)
        emit_split(emitter, across[1], step->slices, down);
    else
        down[step->slices == 1] = across[1];
    return (Point){{emit_affine(emitter, across[0], 1, step->region[0].low), emit_add(emitter, top, down[1])},
                   step->slices > 1 ? down[0] : NO_VALUE};
}

void step_emit_rows(Lowering *lower, int top, int thread) {
    Emitter *emitter = lower->emitter;
    const Step *step = &lower->fusion->steps.items[lower->step];
    int shares = step_shares(lower->fusion, step), threads = lower->fusion->threads;
    int rounds = step_rounds(lower->fusion, step), end = emit_int(emitter, shares);
    bool prefetches = step_prefetches(lower->fusion, step), loops = step_loops(lower->fusion, step);
    for (int round = 0; round < (loops ? 1 : rounds); round++) {
        int index = emit_affine(emitter, thread, 1, round * threads);
        bool guarded = (round + 1) * threads > shares;
        if (loops)
            index = emit_loop(emitter, thread, end, emit_int(emitter, threads), false);
        else if (guarded)
            emit_if(emitter, emit_binary(emitter, OP_ILT, index, end));
        if (prefetches && guarded) // every thread will issue the loads
            index = emit_binary(emitter, OP_IMIN, index, emit_int(emitter, shares - 1));
        emit_cell(lower, locate_cell(lower, step, index, top));
        if (loops || guarded)
            emit_end(emitter);
    }
}
