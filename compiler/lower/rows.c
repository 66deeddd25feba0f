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

// Beside matrices, each step starts at another subgroup, so that they share the extra work. `*busy` counts the threads
// that have had some.
static void emit_step(Lowering *lower, int index, int *busy) {
    const Fusion *fusion = lower->fusion;
    Emitter *emitter = lower->emitter;
    const Step *step = &fusion->steps.items[index];
    int thread = lower->thread, first = *busy % fusion->threads;
    step_begin(lower, index);
    if (first) {
        int wrapped = emit_affine(emitter, thread, 1, fusion->threads - first);
        int early = emit_binary(emitter, OP_ILT, thread, emit_int(emitter, first));
        thread = emit_ternary(emitter, OP_ISELECT, early, wrapped, emit_affine(emitter, thread, 1, -first));
    }
    if (fusion->has_matrix)
        *busy += round_up(step_shares(fusion, step), fusion_profile(fusion)->subgroup_size);
    step_emit_rows(lower, emit_affine(emitter, lower->turn, step->cells[1], step->lead), thread);
}

// The steps that have only the first half of the subgroups, or the others.
static void emit_matrix_steps(Lowering *lower, Matrices *matrices, bool early) {
    const Fusion *fusion = lower->fusion;
    for (int i = 0; matrices && i < fusion->steps.count; i++) {
        const Step *step = &fusion->steps.items[i];
        int end = (step->first_subgroup + step->tiles * step->parts) * fusion_profile(fusion)->subgroup_size;
        if (step->anchor >= 0 && (2 * end <= fusion->threads) == early) {
            step_begin(lower, i);
            matrix_step(lower, matrices);
        }
    }
}

// A stream's steps read nothing that is made in the same turn, so their order is free. Half of its subgroups multiply
// before their other work and half after it, so that the matrix units are not left idle by all of them at once.
static void emit_turn(Lowering *lower, Matrices *matrices, int pass) {
    const Fusion *fusion = lower->fusion;
    Emitter *emitter = lower->emitter;
    int busy = 0;
    for (int i = 0; i < fusion->steps.count; i++)
        if (step_prefetches(fusion, &fusion->steps.items[i]))
            emit_step(lower, i, &busy);
    prefetch_issue(lower, pass);
    emit_matrix_steps(lower, matrices, true);
    for (int i = 0; i < fusion->steps.count; i++)
        if (fusion->steps.items[i].anchor < 0 && !step_prefetches(fusion, &fusion->steps.items[i]))
            emit_step(lower, i, &busy);
    emit_matrix_steps(lower, matrices, false);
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
    int pass = emit_repeat(emitter, passes, false);
    for (int copy = 0; copy < copies; copy++) {
        lower->turn = emit_affine(emitter, pass, copies, first + copy);
        emit_turn(lower, matrices, pass);
    }
    emit_end(emitter);
}
