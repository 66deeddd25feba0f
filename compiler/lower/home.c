// Values that pass from step to step, in shared memory or in rings of registers.
#include "compiler/lower/parts.h"

static int ring_words(const Value *value) {
    return value->packing.planes * value->packing.lanes;
}

void home_declare(Lowering *lower) {
    const Fusion *fusion = lower->fusion;
    lower->arrays = NEW(lower->context, int, fusion->arrays.count);
    for (int i = 0; i < fusion->arrays.count; i++) {
        const SharedArray *array = &fusion->arrays.items[i];
        const char *name = arena_printf(lower->context, "%s_shared%d", lower->labels[array->value], i);
        lower->arrays[i] = emit_memory(lower->emitter, (Memory){MEMORY_SHARED, name, array->lanes, array->count});
    }
    lower->rings = NEW(lower->context, Ring, fusion->values.count);
    for (int i = 0; i < fusion->values.count; i++) {
        const Value *value = lower_value(lower, i);
        if (value->home != HOME_REGISTERS)
            continue;
        int count = (interval_length(value->held[1]) - 1) * ring_words(value);
        lower->rings[i] = (Ring){NEW(lower->context, int, ring_words(value)), NEW(lower->context, int, count)};
        lower->emitter->label = lower->labels[i];
        for (int k = 0; k < count; k++)
            lower->rings[i].variables[k] = emit_carried(lower->emitter, TYPE_OF(SCALAR_WORD, 1));
    }
}

void home_advance_rings(Lowering *lower) {
    for (int i = 0; i < lower->fusion->values.count; i++) {
        const Value *value = lower_value(lower, i);
        const Ring *ring = &lower->rings[i];
        int words = ring_words(value);
        for (int k = ring->newest ? (interval_length(value->held[1]) - 1) * words - 1 : -1; k >= 0; k--)
            emit_set(lower->emitter, ring->variables[k],
                     k < words ? ring->newest[k] : emit_get(lower->emitter, ring->variables[k - words]));
    }
}

static int from_origin(Lowering *lower, const Value *value, Point point, int axis) {
    return emit_add_scaled(lower->emitter, point.at[axis], lower->origin[axis], -value->scale[axis]);
}

// A clamped or reflected read from a pixel that is itself outside the image may point anywhere.
static int held_index(Lowering *lower, const Value *value, int axis, int coordinate) {
    int index = emit_affine(lower->emitter, coordinate, 1, -value->held[axis].low);
    return value->remapped
               ? emit_clamp(lower->emitter, index, emit_int(lower->emitter, interval_length(value->held[axis])))
               : index;
}

// Likewise, such a read of a ring is kept off the rows that other threads are writing in this turn.
static int ring_row(Lowering *lower, const Value *value, int y) {
    Emitter *emitter = lower->emitter;
    int rows = interval_length(value->held[1]);
    if (value->remapped && value->step != lower->step) {
        int oldest = emit_affine(emitter, lower->turn, value->scale[1], value->held[1].low);
        int kept = emit_int(emitter, rows - value->scale[1]);
        y = emit_add(emitter, oldest, emit_clamp(emitter, emit_subtract(emitter, y, oldest), kept));
    }
    return emit_modulo(emitter, y, rows);
}

int home_row(Lowering *lower, int index, int y) {
    const Value *value = lower_value(lower, index);
    int row = lower->turn == NO_VALUE ? held_index(lower, value, 1, y) : ring_row(lower, value, y);
    return emit_affine(lower->emitter, row, value->row_pitch, 0);
}

int home_column(Lowering *lower, int index, int x) {
    const Value *value = lower_value(lower, index);
    Emitter *emitter = lower->emitter;
    int column = held_index(lower, value, 0, x), group = lower->fusion->kernel->pixels_per_row;
    if (!value->interleaved)
        return column;
    int padding = value->group_pitch - group * value->packing.planes;
    int groups = emit_divide(emitter, column, group);
    return emit_add_scaled(emitter, emit_affine(emitter, column, value->packing.planes, 0), groups, padding);
}

static int shared_element(Lowering *lower, int index, int plane, Point point) {
    const Value *value = lower_value(lower, index);
    int row = home_row(lower, index, from_origin(lower, value, point, 1));
    int pixel = emit_add(lower->emitter, row, home_column(lower, index, from_origin(lower, value, point, 0)));
    return emit_add_scaled(lower->emitter, pixel, plane,
                           value->interleaved ? 1 : value->row_pitch * interval_length(value->held[1]));
}

static int ring_word(Lowering *lower, int index, int word, Point point) {
    const Value *value = lower_value(lower, index);
    int row = 0;
    if (!value_is_constant(lower->emitter,
                           emit_subtract(lower->emitter, from_origin(lower, value, point, 1), lower->turn), &row) ||
        row < value->held[1].low || row > value->held[1].high)
        fail(lower->context, NOWHERE, "internal: '%s' is read outside its ring", lower_stage(lower, index)->name);
    int back = value->held[1].high - row;
    const Ring *ring = &lower->rings[index];
    return back ? emit_get(lower->emitter, ring->variables[(back - 1) * ring_words(value) + word]) : ring->newest[word];
}

int home_read(Lowering *lower, int index, int channel, Point point) {
    const Value *value = lower_value(lower, index);
    Packing packing = value->packing;
    int word = packing_word(packing, channel);
    if (value->home == HOME_REGISTERS)
        return packing_decode(lower, packing,
                              ring_word(lower, index, channel / packing.plane_channels * packing.lanes + word, point),
                              channel);
    int element = shared_element(lower, index, packing_plane(lower, packing.plane_channels, channel, point), point);
    int words = emit_load(lower->emitter, lower->arrays[value->array], element, NO_VALUE);
    return packing_decode(lower, packing, emit_extract(lower->emitter, words, word), channel);
}

void home_write(Lowering *lower, int index, Point point, Interval channels) {
    const Value *value = lower_value(lower, index);
    Emitter *emitter = lower->emitter;
    int source = value->role == ROLE_COPY ? value->links.items[0].value : index;
    bool zero_already = lower_value(lower, source)->role == ROLE_EXTERNAL && device_gives_zero(lower, source);
    int keep = value->zeroed && !zero_already ? frame_inside(lower, value->stage, point, true) : NO_VALUE;
    // Planes that are all padding stay as they were cleared.
    Packing packing = value->packing;
    int first = channels.low / packing.plane_channels, last = channels.high / packing.plane_channels;
    int *words =
        value->home == HOME_REGISTERS ? lower->rings[index].newest : NEW(lower->context, int, ring_words(value));
    for (int plane = first; plane <= last; plane++)
        packing_encode(lower, index, packing, plane, point, keep, words + plane * packing.lanes);
    for (int plane = first; value->home == HOME_SHARED && plane <= last; plane++) {
        int element = shared_element(
            lower, index, packing_plane(lower, packing.plane_channels, plane * packing.plane_channels, point), point);
        emit_effect(emitter, CODE_STORE, lower->arrays[value->array],
                    OPERANDS(element, emit_construct(emitter, words + plane * packing.lanes, packing.lanes)));
    }
}
