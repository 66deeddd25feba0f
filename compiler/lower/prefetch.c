// Loads that a stream issues turns before it uses them. A step reads a variable in place of each such load, and once
// all the steps have done so, the loads are made again for the next pass of the loop.
//
// They are issued together, outside any if, because NVIDIA's hardware counts a thread's outstanding loads rather than
// tracking each: a load issued before an older one is used has to be waited for with it.
#include "compiler/lower/parts.h"

int prefetch_replace(Lowering *lower, int load) {
    if (!step_prefetches(lower->fusion, &lower->fusion->steps.items[lower->step]))
        return load;
    int index = 0;
    while (index < lower->prefetches.count && lower->prefetches.items[index].load != load)
        index++;
    if (index == lower->prefetches.count) {
        int variable = emit_carried(lower->emitter, value_type(lower->emitter, load));
        APPEND(lower->context, lower->prefetches, (Prefetch){load, variable});
    }
    return emit_get(lower->emitter, lower->prefetches.items[index].variable);
}

void prefetch_issue(Lowering *lower, int pass) {
    Emitter *emitter = lower->emitter;
    if (lower->prefetches.count)
        emit_comment(emitter, "Load what a later turn will use");
    Table replaced = {lower->context};
    table_set(&replaced, &pass, sizeof pass, emit_affine(emitter, pass, 1, 1));
    for (int i = 0; i < lower->prefetches.count; i++) {
        const Prefetch *prefetch = &lower->prefetches.items[i];
        emit_set(emitter, prefetch->variable, emit_again(emitter, prefetch->load, &replaced));
    }
    lower->prefetches.count = 0;
}
