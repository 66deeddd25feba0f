// A reduction becomes one over bands of rows, which many groups share, and one over those bands.
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

enum { BANDS = 256 };

static int add_helper(Graph *graph, const Stage *whole, const char *suffix, int source, ReduceKind kind) {
    int stage = graph_add_reduce(graph, arena_printf(graph->context, "%s.%s", whole->name, suffix), source, kind);
    graph->stages.items[stage].origin = -1;
    return stage;
}

static int divide_by_area(Graph *graph, const Stage *whole, int total) {
    MapBuilder *builder = map_begin(graph);
    int width = map_size(builder, whole->reduce.source, 0, true),
        height = map_size(builder, whole->reduce.source, 1, true);
    int area = map_unary(builder, OP_TO_FLOAT, map_binary(builder, OP_IMUL, width, height));
    int sum = map_read(builder, (Channel){total, 0, 1}, ACCESS_SAME_PIXEL);
    return map_finish_channelwise(builder, whole->name, whole->grid, map_binary(builder, OP_DIV, sum, area),
                                  whole->channels);
}

const Graph *pass_split_reductions(Context *context, const Graph *graph, const Profile *profile) {
    (void)profile;
    Rewrite rewrite = rewrite_begin(context, graph);
    for (int i = 0; i < graph->stages.count; i++) {
        Stage stage = rewrite_translate(&rewrite, i);
        if (stage.kind != STAGE_REDUCE) {
            rewrite_add(&rewrite, i, stage);
            continue;
        }
        ReduceKind kind = stage.reduce.kind == REDUCE_MAX ? REDUCE_MAX : REDUCE_SUM;
        int bands = add_helper(rewrite.to, &stage, "bands", stage.reduce.source, kind);
        extent_then(&rewrite.to->stages.items[bands].grid.axis[0], (ExtentStep){BANDS, 0, 1});
        if (stage.reduce.kind == REDUCE_MEAN)
            rewrite_adopt(&rewrite, i,
                          divide_by_area(rewrite.to, &stage, add_helper(rewrite.to, &stage, "sum", bands, kind)));
        else
            rewrite_adopt(&rewrite, i, graph_add_reduce(rewrite.to, stage.name, bands, kind));
    }
    return rewrite_finish(&rewrite);
}
