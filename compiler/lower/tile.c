// The tile traversal: each step covers its whole region, halo included, before a barrier lets the next ones read it.
#include "compiler/lower/parts.h"

void traverse_tile(Lowering *lower) {
    const Step *steps = lower->fusion->steps.items;
    for (int i = 0; i < lower->fusion->steps.count; i++) {
        if (i > 0 && steps[i].depth != steps[i - 1].depth)
            emit_effect(lower->emitter, CODE_BARRIER, 0, NO_OPERANDS);
        step_begin(lower, i);
        if (steps[i].anchor >= 0)
            staged_step(lower);
        else
            step_emit_rows(lower, emit_int(lower->emitter, steps[i].region[1].low), lower->thread);
    }
}
