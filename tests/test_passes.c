// Each graph pass: that it fires, that it holds back where it must, and that the interpreter's results stay the same.
#include "compiler/passes/passes.h"
#include "ir/layers.h"
#include "tests/kernels.h"
#include "tests/model_text.h"

static const FrameSize size = {{9, 6}};

static void assert_same_outputs(Context *context, const Graph *before, const Graph *after) {
    graph_verify(after);
    InterpreterFrame frame = {size, random_inputs(before, size, 1)};
    Interpreter *wanted = interpreter_create(context, before), *got = interpreter_create(context, after);
    interpreter_run(wanted, &frame);
    interpreter_run(got, &frame);
    for (int i = 0; i < before->outputs.count; i++)
        assert_values(interpreter_output(got, i), 1e-5f, interpreter_output(wanted, i)->data,
                      tensor_count(interpreter_output(wanted, i)));
}

static const Graph *after(Context *context, const Graph *graph,
                          const Graph *(*pass)(Context *, const Graph *, const Profile *)) {
    const Profile *profile = profile_named("fp16");
    const Graph *result = pass_prune(context, pass(context, graph, profile), profile);
    assert_same_outputs(context, graph, result);
    return result;
}

static const Stage *named(const Graph *graph, const char *name) {
    int stage = graph_find_stage(graph, name);
    assert_true(stage >= 0);
    return graph_stage(graph, stage);
}

#define NORMALISE "'code': 'float normalise(image a, float mean, float spread) { return (read(a) - mean) / spread; }',"
#define NORMALISED(name) \
    "{'name': 'a', 'type': 'conv', 'channels': 2}, {'name': '" name \
    "', 'type': 'channelwise', 'function': 'normalise'," \
    " 'arguments': ['a', [0.5, -0.25], [2.5, 0.7]]}"

static void a_scale_and_shift_fold_into_the_convolution_before(void **state) {
    const Graph *graph = seeded_model(*state, 2, NORMALISE, NORMALISED("y")), *folded = after(*state, graph, pass_fold);
    assert_int_equal(named(folded, "y")->kind, STAGE_CONV);
    assert_int_equal(named(folded, "y")->origin, graph_find_stage(graph, "y"));
    assert_int_equal(graph_find_stage(folded, "a"), -1);
}

static void a_convolution_with_another_reader_is_not_repeated(void **state) {
    const Graph *graph =
        seeded_model(*state, 2, NORMALISE, NORMALISED("b") ", {'name': 'y', 'type': 'add', 'inputs': ['a', 'b']}");
    assert_int_equal(named(after(*state, graph, pass_fold), "b")->kind, STAGE_MAP);
}

static const Graph *padded_then_convolved(Context *context, Border border) {
    static const float weights[] = {1, 2, 3, 4, 5, 6};
    Graph *graph = graph_create(context, "test");
    int padded = layer_pad(graph, "pad", graph_add_input(graph, (Input){"x", 1}), (const int[]){2, 0},
                           (const int[]){1, 3}, border);
    graph_add_output(graph, (Output){"y", graph_add_conv(graph, "y", (Conv){padded, {3, 2}, .weights = weights}, 1)});
    return after(context, graph, pass_fold);
}

static void only_zero_padding_folds_into_the_convolution_after(void **state) {
    const Graph *folded = padded_then_convolved(*state, BORDER_ZERO);
    assert_int_equal(graph_find_stage(folded, "pad"), -1);
    assert_int_equal(named(folded, "y")->conv.pad_after[1], 3);
    assert_true(graph_find_stage(padded_then_convolved(*state, BORDER_REFLECT), "pad") >= 0);
}

static void constant_images_fold_except_through_a_zero_border(void **state) {
    const char *code = "'code': ['float three(image a) { return 3.0; }',"
                       " 'float inside_only(image a, image b) { return read(a) * (read(b) + 1.0); }',"
                       " 'float beside(image a, image b) { return read(a) + read(b, ivec2(1, 0), ZERO); }'],";
    const char *layers = "{'name': 'c', 'type': 'pixel', 'function': 'three', 'arguments': ['x']},"
                         "{'name': 'y', 'type': 'pixel', 'function': '%s', 'arguments': ['x', 'c']}";
    const Graph *folded =
        after(*state, seeded_model(*state, 1, code, arena_printf(*state, layers, "inside_only")), pass_fold);
    assert_int_equal(graph_find_stage(folded, "c"), -1);
    assert_int_equal(named(folded, "y")->map.node_count, 3);
    folded = after(*state, seeded_model(*state, 1, code, arena_printf(*state, layers, "beside")), pass_fold);
    assert_true(graph_find_stage(folded, "c") >= 0);
}

static double macs_for_each_pixel(const Graph *graph) {
    double macs = 0;
    for (int i = 0; i < graph->stages.count; i++)
        macs += (double)graph_conv_macs(graph, i) * grid_density(&graph_stage(graph, i)->grid);
    return macs;
}

static void a_convolution_of_an_upsample_does_four_ninths_of_the_work(void **state) {
    const Graph *graph = seeded_model(
        *state, 16, "", "{'name': 'up', 'type': 'upsample'}, {'name': 'y', 'type': 'conv', 'channels': 8}");
    assert_true(9 * macs_for_each_pixel(after(*state, graph, pass_sink_upsamples)) == 4 * macs_for_each_pixel(graph));
    assert_verifies(*state, compile_with(*state, graph, "portable", NULL));
}

static void the_rest_of_a_concat_keeps_its_own_convolution(void **state) {
    const Graph *graph = seeded_model(
        *state, 16, "",
        "{'name': 'few', 'type': 'slice', 'channels': 3},"
        "{'name': 'pool', 'type': 'pool', 'input': 'x', 'mode': 'max'}, {'name': 'up', 'type': 'upsample'},"
        "{'name': 'all', 'type': 'concat', 'inputs': ['few', 'up', 'x']}, {'name': 'y', 'type': 'conv', 'channels': "
        "8}");
    const Graph *sunk = after(*state, graph, pass_sink_upsamples);
    assert_int_equal(graph_stage(sunk, named(sunk, "y.rest")->conv.source)->channels, 19);
    assert_verifies(*state, compile_with(*state, graph, "fp16", NULL));
}

static void reductions_are_split_in_two(void **state) {
    const char *const modes[] = {"mean", "max", "sum"};
    for (int i = 0; i < COUNT_OF(modes); i++) {
        const char *layers = arena_printf(*state, "{'name': 'y', 'type': 'global_pool', 'mode': '%s'}", modes[i]);
        const Program *program = compile_with(*state, seeded_model(*state, 6, "", layers), "portable", NULL);
        assert_string_equal(program->dispatches[0].strategy, "reduce");
        assert_string_equal(program->dispatches[1].strategy, "reduce");
        assert_verifies(*state, program);
    }
}

// Two 1x1 convolutions: up by `gain`, and back down.
static Graph *there_and_back(Context *context, float gain, float range) {
    Graph *graph = graph_create(context, "test");
    const float *weights = COPY(context, float, ((const float[]){gain, 1 / gain, 0.75f}), 3);
    int stage = graph_add_input(graph, (Input){"x", 1, .range = {0, range}});
    for (int i = 0; i < 3; i++)
        stage = graph_add_conv(graph, (const char *[]){"there", "back", "y"}[i],
                               (Conv){stage, {1, 1}, .weights = weights + i}, 1);
    graph_add_output(graph, (Output){"y", stage});
    return graph;
}

static void only_stages_near_the_limits_of_fp16_stay_fp32(void **state) {
    const Profile *profile = profile_named("fp16");
    const float gains[] = {1e5f, 1e-6f, 300}, ranges[] = {1, 1, 1000};
    for (int i = 0; i < COUNT_OF(gains); i++) {
        const Graph *graph = there_and_back(*state, gains[i], ranges[i]),
                    *probed = pass_precision(*state, graph, profile);
        assert_true(!named(probed, "there")->half && !named(probed, "back")->half && named(probed, "y")->half);
        assert_verifies(*state, compile_with(*state, graph, "fp16", NULL));
    }
    assert_true(named(pass_precision(*state, there_and_back(*state, 300, 1), profile), "there")->half);
    assert_false(named(pass_precision(*state, there_and_back(*state, 300, 1), profile_named("portable")), "y")->half);
}

static bool last_is_half(Context *context, const char *layer) {
    const char *code = "'code': ['float far(image a) { return read(a) * pixel().y; }', 'float near(image a) { return "
                       "read(a) * uv().y; }'],";
    const char *layers =
        arena_printf(context, "{'name': 'a', %s}, {'name': 'y', 'type': 'conv', 'size': 1, 'channels': 2}", layer);
    return named(pass_precision(context, seeded_model(context, 1, code, layers), profile_named("fp16")), "y")->half;
}

static void values_that_grow_with_the_image_stay_fp32(void **state) {
    assert_false(last_is_half(*state, "'type': 'pixel', 'function': 'far', 'arguments': ['x']"));
    assert_true(last_is_half(*state, "'type': 'pixel', 'function': 'near', 'arguments': ['x']"));
    assert_false(last_is_half(*state, "'type': 'global_pool', 'mode': 'sum'"));
    assert_true(last_is_half(*state, "'type': 'global_pool', 'mode': 'mean'"));
}

static bool is_filtered(Context *context, const char *expression) {
    const char *code = arena_printf(context, "'code': 'float f(image a) { return %s; }',", expression);
    const Graph *graph =
        seeded_model(context, 1, code,
                     "{'name': 'a', 'type': 'activation', 'activation': 'sigmoid', 'format': 'float16'},"
                     "{'name': 'y', 'type': 'pixel', 'function': 'f', 'arguments': ['a']}");
    return named(pass_filtering(context, graph, profile_named("portable")), "a")->filtered;
}

static void the_hardware_filters_only_where_it_is_accurate_enough(void **state) {
    assert_true(is_filtered(*state, "sample(a, uv() + 0.013)"));
    assert_false(is_filtered(*state, "sample(a, uv() + 0.013) - read(a)"));
}

// The difference of two large, nearly equal numbers.
static void a_graph_that_fp16_would_spoil_stays_fp32(void **state) {
    static const float apart[] = {1, 1.25f}, large[] = {500, 500}, difference[] = {-1, 1};
    Graph *graph = graph_create(*state, "test");
    int both = graph_add_conv(
        graph, "both", (Conv){graph_add_input(graph, (Input){"x", 1}), {1, 1}, .weights = apart, .bias = large}, 2);
    graph_add_output(graph, (Output){"y", graph_add_conv(graph, "y", (Conv){both, {1, 1}, .weights = difference}, 1)});
    assert_false(compile_with(*state, graph, "fp16", NULL)->uses_half);
}

// Only the small layers at the end lose accuracy: one adds a large number, and the next takes it away.
static void layers_that_fp16_would_spoil_leave_it_to_the_others(void **state) {
    static const float apart[] = {1, 1.25f}, large[] = {500, 500}, difference[] = {-1, 1};
    Graph *graph = seeded_model(
        *state, 8, "", "{'name': 'wide', 'type': 'conv', 'channels': 8}, {'name': 'y', 'type': 'conv', 'channels': 1}");
    Conv conv = {graph_find_stage(graph, "y"), {1, 1}, .weights = apart, .bias = large};
    conv = (Conv){graph_add_conv(graph, "both", conv, 2), {1, 1}, .weights = difference};
    graph_add_output(graph, (Output){"z", graph_add_conv(graph, "z", conv, 1)});
    const Graph *probed = pass_precision(*state, graph, profile_named("fp16"));
    assert_true(named(probed, "wide")->half && named(probed, "y")->half);
    assert_false(named(probed, "both")->half || named(probed, "z")->half);
    assert_verifies(*state, compile_with(*state, graph, "fp16", NULL));
}

static void a_long_residual_path_is_fp32_between_fp16_layers(void **state) {
    const char *members =
        "'code': 'float step_by(image x, image change) { return read(x) + 0.01 * read(change); }',"
        "'blocks': {'residual': {'layers': [{'name': 'change', 'type': 'conv', 'size': 1, 'channels': 4},"
        " {'name': 'sum', 'type': 'channelwise', 'function': 'step_by', 'arguments': ['input', 'change']}]}},";
    const char *layers = "{'name': 'a', 'type': 'conv', 'size': 1, 'channels': 4},"
                         "{'name': 'body', 'type': 'block', 'block': 'residual', 'repeat': 300},"
                         "{'name': 'y', 'type': 'conv', 'size': 1, 'channels': 4}";
    const Graph *probed = pass_precision(*state, seeded_model(*state, 4, members, layers), profile_named("fp16"));
    for (int i = 0; i < probed->stages.count; i++)
        assert_true(graph_stage(probed, i)->half || graph_stage(probed, i)->kind != STAGE_CONV);
    assert_false(named(probed, "body.100.sum")->half);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_scale_and_shift_fold_into_the_convolution_before),
        CONTEXT_TEST(a_convolution_with_another_reader_is_not_repeated),
        CONTEXT_TEST(only_zero_padding_folds_into_the_convolution_after),
        CONTEXT_TEST(constant_images_fold_except_through_a_zero_border),
        CONTEXT_TEST(a_convolution_of_an_upsample_does_four_ninths_of_the_work),
        CONTEXT_TEST(the_rest_of_a_concat_keeps_its_own_convolution),
        CONTEXT_TEST(reductions_are_split_in_two),
        CONTEXT_TEST(only_stages_near_the_limits_of_fp16_stay_fp32),
        CONTEXT_TEST(a_graph_that_fp16_would_spoil_stays_fp32),
        CONTEXT_TEST(layers_that_fp16_would_spoil_leave_it_to_the_others),
        CONTEXT_TEST(a_long_residual_path_is_fp32_between_fp16_layers),
        CONTEXT_TEST(values_that_grow_with_the_image_stay_fp32),
        CONTEXT_TEST(the_hardware_filters_only_where_it_is_accurate_enough),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
