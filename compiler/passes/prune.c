// Drops the stages that no output depends on, in this frame or a later one.
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

const Graph *pass_prune(Context *context, const Graph *graph, const Profile *profile) {
    (void)profile;
    bool *live = NEW(context, bool, graph->stages.count);
    IntList pending = {0};
    for (int i = 0; i < graph->inputs.count; i++)
        APPEND(context, pending, graph->inputs.items[i].stage);
    for (int i = 0; i < graph->outputs.count; i++)
        APPEND(context, pending, graph->outputs.items[i].stage);
    while (pending.count) {
        int index = pending.items[--pending.count];
        const Stage *stage = graph_stage(graph, index);
        if (live[index])
            continue;
        live[index] = true;
        IntList sources = graph_sources(context, graph, index);
        for (int i = 0; i < sources.count; i++)
            APPEND(context, pending, sources.items[i]);
        if (stage->kind == STAGE_STATE)
            APPEND(context, pending, stage->state.source);
        for (int i = 0; stage->kind == STAGE_MAP && i < stage->map.node_count; i++)
            if (stage->map.nodes[i].kind == NODE_SIZE && stage->map.nodes[i].stage >= 0)
                APPEND(context, pending, stage->map.nodes[i].stage);
    }
    Rewrite rewrite = rewrite_begin(context, graph);
    for (int i = 0; i < graph->stages.count; i++)
        if (live[i])
            rewrite_copy(&rewrite, i);
    return rewrite_finish(&rewrite);
}
