// The rolling-rows traversal: a group walks down a strip, and in each turn every step makes its next rows from rows
// that earlier turns left in rings. There is no vertical halo, and one barrier a turn. The first turns only fill the
// rings: what a step makes before its region begins is nonsense that no stored pixel depends on.
#include "compiler/lower/parts.h"

// Matrices multiply padding by zero weights, so it has to be finite.
static void clear_shared(Lowering *lower) {
    Emitter *emitter = lower->emitter;
    for (int i = 0; i < lower->fusion->arrays.count; i++) {
        const SharedArray *array = &lower->fusion->arrays.items[i];
        if (!lower_value(lower, array->value)->interleaved)
            continue;
        int end = emit_int(emitter, array->count);
        int element = emit_loop(emitter, lower->thread, end, emit_int(emitter, lower->fusion->threads), false);
        emit_effect(emitter, CODE_STORE, lower->arrays[i],
                    OPERANDS(element, emit_zero(emitter, TYPE_OF(SCALAR_WORD, 4))));
        emit_end(emitter);
    }
    emit_effect(emitter, CODE_BARRIER, 0, NO_OPERANDS);
}

static void emit_turn(Lowering *lower, Matrices *matrices) {
    const Fusion *fusion = lower->fusion;
    Emitter *emitter = lower->emitter;
    for (int i = 0, busy = 0; i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        step_begin(lower, i);
        if (step->anchor >= 0) {
            matrix_step(lower, matrices);
            continue;
        }
        // Beside matrices, each step starts at another subgroup, so that they share the extra work.
        int thread = lower->thread;
        if (matrices && busy % fusion->threads)
            thread = emit_modulo(emitter, emit_affine(emitter, thread, 1, -busy), fusion->threads);
        if (matrices)
            busy += round_up(interval_length(step->region[0]) * step->cells[1] * step->slices,
                             fusion_profile(fusion)->subgroup_size);
        step_emit_rows(lower, emit_affine(emitter, lower->turn, step->cells[1], step->lead), step->cells[1], thread);
    }
    if (matrices)
        matrix_clear_borders(lower, matrices);
    home_advance_rings(lower);
    if (fusion->arrays.count)
        emit_effect(emitter, CODE_BARRIER, 0, NO_OPERANDS);
}

void traverse_rows(Lowering *lower) {
    const Fusion *fusion = lower->fusion;
    Emitter *emitter = lower->emitter;
    Matrices *matrices = fusion->has_matrix ? matrix_begin(lower) : NULL;
    if (matrices)
        clear_shared(lower);
    int remaining = emit_subtract(emitter, frame_size(lower, frame_units(lower, 1)), lower->origin[1]);
    int end = emit_binary(emitter, OP_IMIN, remaining, emit_int(emitter, fusion->kernel->tile[1]));
    // Each copy of the loop's body has its own prefetched rows, and the first pass only loads those.
    int copies = max_int(fusion->kernel->prefetch, 1), first = fusion->first_turn - fusion->kernel->prefetch;
    int passes = emit_divide(emitter, emit_affine(emitter, end, 1, copies - 1 - first), copies);
    int one = emit_int(emitter, 1);
    int pass = emit_loop(emitter, emit_int(emitter, 0), passes, one, false);
    for (int copy = 0; copy < copies; copy++) {
        lower->turn = emit_affine(emitter, pass, copies, first + copy);
        emit_turn(lower, matrices);
    }
    emit_end(emitter);
}
