// The interpreter against values worked out on paper.
#include "ir/interpreter.h"
#include "ir/layers.h"
#include "tests/tensors.h"

static int add_input(Graph *graph, int channels) {
    return graph_add_input(graph, (Input){.name = "in", .channels = channels});
}

static Interpreter *finish(Graph *graph, int stage) {
    graph_add_output(graph, (Output){arena_printf(graph->context, "out%d", graph->stages.count), stage});
    graph_verify(graph);
    return interpreter_create(graph->context, graph);
}

static const Tensor *run_frame(Interpreter *interpreter, Tensor input, InterpreterFrame frame) {
    frame.size = (FrameSize){{input.width, input.height}};
    frame.inputs = &input;
    interpreter_run(interpreter, &frame);
    return interpreter_output(interpreter, 0);
}

// Makes `stage` the only output.
static const Tensor *run(Graph *graph, int stage, Tensor input) {
    graph->outputs.count = 0;
    return run_frame(finish(graph, stage), input, (InterpreterFrame){0});
}

static void conv_correlates_with_zero_padding(void **state) {
    Graph *graph = graph_create(*state, "test");
    Conv conv = {add_input(graph, 1), {3, 3}, .pad_before = {1, 1}, .pad_after = {1, 1}};
    conv.weights = FLOATS(1, 2, 3, 4, 5, 6, 7, 8, 9);
    conv.bias = FLOATS(0.5f);
    ASSERT_VALUES(run(graph, graph_add_conv(graph, "conv", conv, 1), (Tensor){1, 2, 2, FLOATS(1, 10, 100, 1000)}),
                  9865.5f, 8754.5f, 6532.5f, 5421.5f);
}

static void conv_strides_dilates_and_groups(void **state) {
    Graph *graph = graph_create(*state, "test");
    Conv conv = {add_input(graph, 2), {2, 1}, {2, 1}, {3, 1}, .pad_before = {1, 0}, .groups = 2};
    conv.weights = FLOATS(1, 10, -1, 0, 2, 0, 0, 3);
    Tensor input = {2, 5, 1, FLOATS(1, 2, 3, 4, 5, 6, 7, 8, 9, 10)};
    ASSERT_VALUES(run(graph, graph_add_conv(graph, "conv", conv, 4), input), 30, 52, 0, -2, 0, 14, 24, 30);
}

static void long_rows_have_no_seams(void **state) {
    Graph *graph = graph_create(*state, "test");
    Conv conv = {add_input(graph, 1), {3, 1}, .weights = FLOATS(1, 2, 4)};
    int shifted =
        layer_pad(graph, "crop", graph_add_conv(graph, "conv", conv, 1), (int[]){-1, 0}, (int[]){0, 0}, BORDER_ZERO);
    Tensor ramp = tensor_create(graph->context, 1, 203, 1);
    for (int x = 0; x < ramp.width; x++)
        ramp.data[x] = (float)x;
    const Tensor *result = run(graph, shifted, ramp);
    assert_int_equal(result->width, 200);
    for (int x = 0; x < result->width; x++)
        assert_true(result->data[x] == (float)(7 * x + 17));
}

static void borders_apply_at_any_distance(void **state) {
    Graph *graph = graph_create(*state, "test");
    int in = add_input(graph, 1), before[2] = {5, 0}, after[2] = {3, 0};
    Tensor row = {1, 3, 1, FLOATS(1, 2, 3)};
    ASSERT_VALUES(run(graph, layer_pad(graph, "p", in, before, after, BORDER_ZERO), row), 0, 0, 0, 0, 0, 1, 2, 3, 0, 0,
                  0);
    ASSERT_VALUES(run(graph, layer_pad(graph, "p", in, before, after, BORDER_CLAMP), row), 1, 1, 1, 1, 1, 1, 2, 3, 3, 3,
                  3);
    ASSERT_VALUES(run(graph, layer_pad(graph, "p", in, before, after, BORDER_REFLECT), row), 2, 1, 2, 3, 2, 1, 2, 3, 2,
                  1, 2);
    ASSERT_VALUES(run(graph, layer_pad(graph, "p", in, (int[]){0, 1}, (int[]){0, 0}, BORDER_REFLECT), row), 1, 2, 3, 1,
                  2, 3);
}

static void shuffles_follow_their_order(void **state) {
    Graph *graph = graph_create(*state, "test");
    int in = add_input(graph, 8), two[2] = {2, 2};
    Tensor pixel = {8, 1, 1, FLOATS(0, 1, 2, 3, 4, 5, 6, 7)};
    ASSERT_VALUES(run(graph, layer_shuffle(graph, "s", in, two, SHUFFLE_CRD), pixel), 0, 1, 2, 3, 4, 5, 6, 7);
    ASSERT_VALUES(run(graph, layer_shuffle(graph, "s", in, two, SHUFFLE_DCR), pixel), 0, 2, 4, 6, 1, 3, 5, 7);
}

static void odd_sizes_are_padded_then_cropped(void **state) {
    Graph *graph = graph_create(*state, "test");
    int in = add_input(graph, 1), two[2] = {2, 1};
    int coarse = layer_upsample(graph, "up", layer_pool(graph, "pool", in, POOL_MEAN, two), two);
    ASSERT_VALUES(run(graph, layer_binary(graph, "sum", in, coarse, OP_ADD), (Tensor){1, 3, 1, FLOATS(1, 3, 10)}), 3, 5,
                  20);
}

static void samples_and_fetches_clamp(void **state) {
    Graph *graph = graph_create(*state, "test");
    Channel in = {add_input(graph, 1)};
    MapBuilder *map = map_begin(graph);
    int results[] = {map_sample(map, in, map_float(map, 0.5f), map_float(map, 0.375f)),
                     map_sample(map, in, map_float(map, 7), map_float(map, -INFINITY)),
                     map_sample(map, in, map_float(map, NAN), map_float(map, 0.75f)),
                     map_fetch(map, in, map_int(map, -3), map_int(map, 9), false)};
    int stage = map_finish(map, "reads", (Grid){BASE_UNIT}, results, COUNT_OF(results));
    ASSERT_VALUES(run(graph, stage, (Tensor){1, 2, 2, FLOATS(1, 3, 9, 11)}), 4, 3, 9, 9);
}

static void maps_see_tables_parameters_and_coordinates(void **state) {
    Graph *graph = graph_create(*state, "test");
    add_input(graph, 1);
    int offset = graph_add_parameter(graph, (Parameter){"gain", 2, FLOATS(0, 100)});
    MapBuilder *map = map_begin(graph);
    int row = map_binary(map, OP_IMUL, map_coordinate(map, 1), map_size(map, -1, 0, false));
    int index = map_unary(map, OP_TO_FLOAT, map_binary(map, OP_IADD, row, map_coordinate(map, 0)));
    int sum = map_ternary(map, OP_FMA, map_table(map, FLOATS(1, 2), 2), map_parameter(map, offset + 1), index);
    Interpreter *interpreter = finish(graph, map_finish_channelwise(map, "map", (Grid){0}, sum, 2));
    Tensor input = tensor_create(graph->context, 1, 2, 2);
    ASSERT_VALUES(run_frame(interpreter, input, (InterpreterFrame){0}), 100, 101, 102, 103, 200, 201, 202, 203);
    ASSERT_VALUES(run_frame(interpreter, input, (InterpreterFrame){.parameters = FLOATS(0, 4)}), 4, 5, 6, 7, 8, 9, 10,
                  11);
}

static void reductions_lose_nothing(void **state) {
    Graph *graph = graph_create(*state, "test");
    int in = add_input(graph, 2);
    Tensor input = {2, 2, 2, FLOATS(1e9f, 1, -1e9f, 1, -4, -2, -3, -7)};
    ASSERT_VALUES(run(graph, graph_add_reduce(graph, "r", in, REDUCE_SUM), input), 2, -16);
    ASSERT_VALUES(run(graph, graph_add_reduce(graph, "r", in, REDUCE_MEAN), input), 0.5f, -4);
    ASSERT_VALUES(run(graph, graph_add_reduce(graph, "r", in, REDUCE_MAX), input), 1e9f, -2);
}

static void state_ages_keeps_its_size_and_resets(void **state) {
    Graph *graph = graph_create(*state, "test");
    int in = add_input(graph, 1), old = graph_add_state(graph, "old", 1, (Grid){0}, 2);
    graph_bind_state(graph, old, in, FORMAT_FLOAT32);
    MapBuilder *map = map_begin(graph);
    int results[] = {map_fetch(map, (Channel){old}, map_int(map, 9), map_int(map, 0), false),
                     map_unary(map, OP_TO_FLOAT, map_size(map, old, 0, false))};
    Interpreter *interpreter = finish(graph, map_finish(map, "map", (Grid){BASE_UNIT}, results, 2));
    Tensor wide = {1, 3, 1, FLOATS(1, 2, 3)}, narrow = {1, 1, 1, FLOATS(4)};
    InterpreterFrame plain = {0};
    ASSERT_VALUES(run_frame(interpreter, wide, plain), 0, 0);
    interpreter_advance(interpreter);
    ASSERT_VALUES(run_frame(interpreter, narrow, plain), 0, 0);
    interpreter_remembered(interpreter, graph_stage(graph, old)->state.source)->data[0] = 8;
    interpreter_advance(interpreter);
    ASSERT_VALUES(run_frame(interpreter, narrow, plain), 3, 3);
    ASSERT_VALUES(run_frame(interpreter, narrow, plain), 3, 3);
    interpreter_advance(interpreter);
    ASSERT_VALUES(run_frame(interpreter, wide, plain), 8, 1);
    ASSERT_VALUES(run_frame(interpreter, wide, (InterpreterFrame){.reset = true}), 0, 0);
}

static void bias_flips_only_close_decisions(void **state) {
    Graph *graph = graph_create(*state, "test");
    int in = add_input(graph, 1);
    MapBuilder *map = map_begin(graph);
    int whole = map_unary(map, OP_TO_INT, map_unary(map, OP_FLOOR, map_read(map, (Channel){in}, ACCESS_SAME_PIXEL)));
    int result = map_unary(map, OP_TO_FLOAT, whole);
    Interpreter *interpreter = finish(graph, map_finish(map, "map", (Grid){0}, &result, 1));
    Tensor input = {1, 3, 1, FLOATS(2, 2.5f, 2.9999f)};
    ASSERT_VALUES(run_frame(interpreter, input, (InterpreterFrame){.threshold_bias = -1e-3f}), 1, 2, 2);
    ASSERT_VALUES(run_frame(interpreter, input, (InterpreterFrame){.threshold_bias = 1e-3f}), 2, 2, 3);
}

static void record_peak_and_change_input(void *peaks, int stage, Tensor *value, float peak) {
    ((float *)peaks)[stage] = peak;
    if (stage == 0)
        value->data[0] = 3;
}

static void observer_sees_inner_peaks_and_may_edit(void **state) {
    Graph *graph = graph_create(*state, "test");
    int in = add_input(graph, 1);
    MapBuilder *map = map_begin(graph);
    int scaled = map_binary(map, OP_MUL, map_read(map, (Channel){in}, ACCESS_SAME_PIXEL), map_float(map, 10));
    int result = map_relu(map, scaled);
    Interpreter *interpreter = finish(graph, map_finish(map, "map", (Grid){0}, &result, 1));
    Tensor peaks = {3, 1, 1, FLOATS(0, 0, 0)};
    InterpreterFrame frame = {.observe = record_peak_and_change_input, .user = peaks.data};
    ASSERT_VALUES(run_frame(interpreter, (Tensor){1, 3, 1, FLOATS(1, -5, NAN)}, frame), 30, 0, 0);
    ASSERT_VALUES(&peaks, 5, 5, 50);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(conv_correlates_with_zero_padding), CONTEXT_TEST(conv_strides_dilates_and_groups),
        CONTEXT_TEST(long_rows_have_no_seams),           CONTEXT_TEST(borders_apply_at_any_distance),
        CONTEXT_TEST(shuffles_follow_their_order),       CONTEXT_TEST(odd_sizes_are_padded_then_cropped),
        CONTEXT_TEST(samples_and_fetches_clamp),         CONTEXT_TEST(maps_see_tables_parameters_and_coordinates),
        CONTEXT_TEST(reductions_lose_nothing),           CONTEXT_TEST(state_ages_keeps_its_size_and_resets),
        CONTEXT_TEST(bias_flips_only_close_decisions),   CONTEXT_TEST(observer_sees_inner_peaks_and_may_edit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
