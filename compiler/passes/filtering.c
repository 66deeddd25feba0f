// Texture units filter with 8-bit weights and give a half's precision. A graph that is otherwise fp32 keeps them only
// for the stages where the probe finds that accurate enough; the others are filtered by the kernels.
#include "compiler/passes/passes.h"
#include "compiler/passes/probe.h"

static const double ERROR_BUDGET = 0.7e-3; // `verify` allows 1e-3

static void set_filtered(Graph *graph, int holder, bool filtered) {
    for (int i = 0; i < graph->stages.count; i++) {
        Stage *stage = &graph->stages.items[i];
        if (i == holder || (stage->kind == STAGE_STATE && stage->state.source == holder))
            stage->filtered = filtered;
    }
}

const Graph *pass_filtering(Context *context, const Graph *graph, const Profile *profile) {
    Context *scratch = context_child(context);
    Probe probe = probe_begin(context, scratch, graph, profile);
    const Stage *stages = probe.graph->stages.items;
    bool *sampled = NEW(scratch, bool, graph->stages.count), uses_half = false, any = false;
    for (int i = 0; i < graph->stages.count; i++) {
        uses_half |= stages[i].half;
        for (int k = 0; stages[i].kind == STAGE_MAP && k < stages[i].map.node_count; k++) {
            if (stages[i].map.nodes[k].kind != NODE_SAMPLE)
                continue;
            int source = stages[i].map.nodes[k].stage;
            source = stages[source].kind == STAGE_STATE ? stages[source].state.source : source;
            // Filtering fp32 is optional in Vulkan.
            sampled[source] = stages[source].half || stages[source].format == FORMAT_FLOAT16;
            any |= sampled[source];
        }
    }
    const Tensor *exact = any && !uses_half ? probe_exactly(scratch, &probe) : NULL;
    for (int i = graph->stages.count - 1; i >= 0; i--) {
        if (!sampled[i])
            continue;
        set_filtered(probe.graph, i, true);
        if (!uses_half && (!exact || probe_error(scratch, &probe, NULL, exact) > ERROR_BUDGET))
            set_filtered(probe.graph, i, false);
    }
    probe_end(&probe, graph);
    context_destroy(scratch);
    return probe.graph;
}
