// The upscaler description, and the shipped upscaler's behaviour. tests/reference checks its numbers against PyTorch.
#include "compiler/import/import.h"
#include "tests/model_text.h"

enum { COLOR, DEPTH, MOTION, HR_DEPTH };

static const FrameSize frame_size = {{20, 12}, {34, 20}};

// As trainers export it: a trailing comma, `out` 3 for either head, and a blob beside it.
static const char *describe(Context *context, const char *hidden, int params, int blob_floats, const char *more) {
    const char *folder = temporary_folder(context);
    if (blob_floats)
        write_bytes(context, folder, "model.bin", NEW(context, float, blob_floats),
                    (size_t)blob_floats * sizeof(float));
    return write_model_text(
        context, folder,
        arena_printf(context,
                     "{'arch': {'depth_input': true, 'gbuffer_input': true, 'gbuffer_channels': 5, 'lowpass_in': 4,\n"
                     "'highpass_in': 20, 'out': 3, 'hidden': %s, 'params': %d,},\n"
                     "'blend_space': 'perceptual_reinhard_gamma2.2', 'history_clamp': 1.5, 'lr_net': {'downsample':"
                     "'avgpool2x2', 'skip': 'residual_add', 'type': 'unet2', 'upsample': 'nearest2x'}, 'output_space':"
                     "'ycocg', 'scene': 'Hall', 'tonemap': {'gamma': 2.2, 'lmax': 2.5, 'mode': 'bounded_reinhard'}%s}",
                     hidden, params, more));
}

static void the_count_chooses_the_head(void **state) {
    const int counts[] = {3175, 3357};
    for (int i = 0; i < 2; i++) {
        Graph *graph = import_model(*state, describe(*state, "[8,8,8,8,8]", counts[i], counts[i], ""));
        assert_int_equal(graph->weight_count, counts[i]);
        assert_int_equal(graph_stage(graph, graph_find_stage(graph, "head"))->channels, 3 + i);
        assert_int_equal(graph->files.count, 2);
    }
}

static void mistakes_are_named(void **state) {
    const struct {
        const char *hidden;
        int params, blob_floats;
        const char *more, *message;
    } cases[] = {
        {"[8,8,8,8,8]", 3000, 3000, "",
         "2:63: error: 'params' is 3000, but this architecture has 3175 (a head with 3 outputs) or 3357"},
        {"[8,8,8,8,8]", 3357, 3175, "", "has 12700 bytes (3175 floats), but the model needs 13428 bytes"},
        {"[8,8,8,8,8]", 3357, 0, "", "put the blob there, or name it with \"weights\""},
        {"[8,8,8,8,9]", 3357, 3357, "", "'highpass_in' should be 21"},
        {"[8,8,16,8,8]", 3357, 3357, "", "the skips are added"},
        {"[8,8,8]", 3357, 3357, "", "needs 5 widths"},
        {"[8,8,8,8,8]", 3357, 3357, ", 'sharpn': true", "did you mean 'sharpen'?"},
        {"[8,8,8,8,8]", 3357, 3357, ", 'accumulation': {'max_alpha': 2}", "'max_alpha' must be from 0 to 1"},
        {"[8,8,8,8,8]", 3175, 3175, ", 'guided': true", "'guided' needs the head with 4 outputs"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_import_fails(*state,
                            describe(*state, cases[i].hidden, cases[i].params, cases[i].blob_floats, cases[i].more),
                            cases[i].message);
}

static void fill(Tensor *tensor, float value) {
    for (size_t i = 0; i < tensor_count(tensor); i++)
        tensor->data[i] = value;
}

typedef struct {
    Graph *graph;
    Interpreter *interpreter;
    Tensor *inputs;
} Scene;

// Grey and still.
static Scene begin_scene(Context *context, const char *model) {
    Graph *graph = import_model(context, model);
    Scene scene = {graph, interpreter_create(context, graph), random_inputs(graph, frame_size, 1)};
    fill(&scene.inputs[COLOR], 0.25f);
    fill(&scene.inputs[DEPTH], 0.5f);
    fill(&scene.inputs[MOTION], 0);
    return scene;
}

// Returns the count of samples that the frame leaves at column `x` of a middle row.
static float run_frame(const Scene *scene, bool reset, int x) {
    interpreter_run(scene->interpreter, &(InterpreterFrame){frame_size, scene->inputs, .reset = reset});
    float count =
        tensor_row(interpreter_remembered(scene->interpreter, graph_find_stage(scene->graph, "blended")), 3, 10)[x];
    interpreter_advance(scene->interpreter);
    return count;
}

static void samples_accumulate_until_the_surface_changes(void **state) {
    Scene scene = begin_scene(*state, "models/upscaler-plain.json");
    for (int frame = 1; frame <= 34; frame++)
        assert_true(run_frame(&scene, false, 17) == (float)min_int(frame, 32));
    fill(&scene.inputs[DEPTH], 0.3f);
    assert_true(run_frame(&scene, false, 17) == 1);
    assert_true(run_frame(&scene, false, 17) == 2);
    assert_true(run_frame(&scene, true, 17) == 1);
    fill(&scene.inputs[MOTION], 0.25f); // the left quarter comes from off screen
    assert_true(run_frame(&scene, false, 7) == 1);
    assert_true(run_frame(&scene, false, 30) == 3);
}

// Its count is 3 without a history, and keeps the share of its excess that the network gives the history.
static void guided_samples_accumulate_only_while_the_picture_is_still(void **state) {
    Scene scene = begin_scene(*state, "models/upscaler.json");
    for (int input = HR_DEPTH; input < scene.graph->inputs.count; input++)
        fill(&scene.inputs[input], 0.5f);
    float count = run_frame(&scene, false, 17);
    assert_true(count == 3);
    for (int frame = 0; frame < 60; frame++) {
        float next = run_frame(&scene, false, 17);
        assert_true(next <= 32 && (frame < 4 ? next > count : next >= count));
        count = next;
    }
    assert_true(run_frame(&scene, true, 17) == 3);
    assert_true(run_frame(&scene, false, 17) > 3);
    fill(&scene.inputs[MOTION], 0.05f);
    assert_true(run_frame(&scene, false, 17) == 3);
}

static void the_untrained_picture_is_close_and_recovers_from_nan(void **state) {
    Scene scene = begin_scene(*state, "models/upscaler-plain.json");
    assert_contains(scene.graph->note, "UNTRAINED");
    for (int frame = 0; frame < 3; frame++) {
        fill(&scene.inputs[COLOR], frame == 0 ? NAN : frame == 1 ? 60000 : 0.25f);
        run_frame(&scene, false, 0);
        const Tensor *output = interpreter_output(scene.interpreter, 0);
        assert_true(frame < 2 || fabsf(tensor_row(output, 1, 10)[17] - 0.25f) < 0.05f);
        for (size_t i = 0; i < tensor_count(output); i++)
            assert_true(output->data[i] >= 0 && output->data[i] <= 2.5f);
    }
}

// The renderer that it was trained on has depths near 1, few flat areas and no frames like the first.
static void the_trained_picture_keeps_flat_colours_at_any_depth(void **state) {
    const float depths[] = {0.01f, 0.5f, 0.99f, 1}, greys[] = {0.02f, 0.25f, 1};
    for (int i = 0; i < COUNT_OF(depths) * COUNT_OF(greys); i++) {
        Scene scene = begin_scene(*state, "models/upscaler.json");
        float grey = greys[i % COUNT_OF(greys)];
        for (int input = HR_DEPTH; input < scene.graph->inputs.count; input++)
            fill(&scene.inputs[input], input == HR_DEPTH ? depths[i / COUNT_OF(greys)] : 0.5f);
        fill(&scene.inputs[DEPTH], depths[i / COUNT_OF(greys)]);
        for (int frame = 0; frame < 8; frame++) {
            fill(&scene.inputs[COLOR], frame == 0 ? NAN : grey);
            run_frame(&scene, false, 0);
        }
        for (int channel = 0; channel < 3; channel++)
            assert_float_equal(tensor_row(interpreter_output(scene.interpreter, 0), channel, 10)[17], grey,
                               0.005f + 0.05f * grey);
    }
}

// Requires each to be of a float16 image.
static int count_samples(Context *context, const char *model) {
    const Graph *graph = import_model(context, model);
    int samples = 0;
    for (int i = 0; i < graph->stages.count; i++) {
        const Stage *stage = graph_stage(graph, i);
        for (int k = 0; stage->kind == STAGE_MAP && k < stage->map.node_count; k++) {
            if (stage->map.nodes[k].kind != NODE_SAMPLE)
                continue;
            assert_int_equal(graph_stage(graph, stage->map.nodes[k].stage)->format, FORMAT_FLOAT16);
            samples++;
        }
    }
    return samples;
}

// The history, the features and, in the plain design, the luma: each once.
static void all_that_is_sampled_can_be_filtered_by_hardware(void **state) {
    assert_int_equal(count_samples(*state, "models/upscaler-plain.json"), 4 + 8 + 1);
    assert_int_equal(count_samples(*state, "models/upscaler.json"), 4 + 8);
    assert_int_equal(count_samples(*state, "models/upscaler-complete.json"), 4 + 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_count_chooses_the_head),
        CONTEXT_TEST(mistakes_are_named),
        CONTEXT_TEST(samples_accumulate_until_the_surface_changes),
        CONTEXT_TEST(guided_samples_accumulate_only_while_the_picture_is_still),
        CONTEXT_TEST(the_untrained_picture_is_close_and_recovers_from_nan),
        CONTEXT_TEST(the_trained_picture_keeps_flat_colours_at_any_depth),
        CONTEXT_TEST(all_that_is_sampled_can_be_filtered_by_hardware),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
