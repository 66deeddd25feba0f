// The models in models/: their sizes, their schedules, and the kernels of those that compile quickly.
// tests/reference has the rest of the kernels, and the mathematics.
#include "compiler/compile.h"
#include "compiler/import/import.h"
#include "ir/system.h"
#include "tests/model_text.h"

static const char *shipped(Context *context, const char *name) {
    return arena_printf(context, "models/%s.json", name);
}

static void parameter_counts_are_the_published_ones(void **state) {
    static const struct {
        const char *name;
        int count;
        bool seeded;
    } models[] = {{"upscaler", 3357},
                  {"upscaler-plain", 3175, true},
                  {"upscaler-complete", 3357},
                  {"denoiser", 542748},
                  {"hnet", 2274662, true},
                  {"hnet-8x", 2800118, true},
                  {"hnet-fast", 68108},
                  {"easu", 0},
                  {"easu-hdr", 0},
                  {"taa", 0}};
    for (int i = 0; i < COUNT_OF(models); i++) {
        const Graph *graph = import_model(*state, shipped(*state, models[i].name));
        assert_int_equal(graph->weight_count, models[i].count);
        assert_int_equal(strstr(graph->note, "UNTRAINED") != NULL, models[i].seeded);
    }
}

static const Program *plan_of(Context *context, const Graph *graph, int profile) {
    return compile_graph(context, graph, &(CompileOptions){profile_at(profile), .skip_spirv = true});
}

// The number of dispatches that compute the layer, and the last of them.
static int count_dispatches_with(const Program *program, const char *layer, int *last) {
    int count = 0;
    for (int i = 0; i < (int)program->plan.dispatch_count; i++) {
        for (int k = 0; k < program->dispatches[i].layers.count; k++) {
            if (strcmp(program->dispatches[i].layers.items[k], layer) == 0) {
                *last = i;
                count++;
            }
        }
    }
    return count;
}

static void the_denoiser_takes_13_dispatches_and_stores_no_scores(void **state) {
    const Graph *graph = import_model(*state, "models/denoiser.json");
    for (int profile = 0; profile < profile_count(); profile++) {
        const Program *program = plan_of(*state, graph, profile);
        assert_in_range(program->plan.dispatch_count, 1, 13);
        int made = -1, used = -1;
        assert_int_equal(count_dispatches_with(program, "head", &made), 1);
        assert_int_equal(count_dispatches_with(program, "blended.exact", &used), 1);
        assert_int_equal(made, used);
        for (int i = 0; i < program->stored.count; i++) {
            assert_int_not_equal(program->stored.items[i].stage, graph_find_stage(graph, "head"));
            assert_int_not_equal(program->stored.items[i].stage, graph_find_stage(graph, "scores"));
        }
    }
}

static void easu_with_rcas_takes_two_dispatches_at_most(void **state) {
    const Graph *graph = import_model(*state, "models/easu.json");
    for (int profile = 0; profile < profile_count(); profile++)
        assert_in_range(plan_of(*state, graph, profile)->plan.dispatch_count, 1, 2);
}

// One plan, with a render size that changes at every frame.
static void verify_at_many_ratios(Context *context, const char *name, const char *sizes) {
    static const char *const tested[] = {"portable", "fp16"};
    for (int i = 0; i < COUNT_OF(tested); i++)
        assert_exit(RUN_KILN(context, "verify", shipped(context, name), "--profile", tested[i], "--size", sizes,
                             "--display", "96x54", "--frames", "8", "--validate"),
                    0);
}

static void easu_kernels(void **state) {
    verify_at_many_ratios(*state, "easu", "48x27,64x36,57x31,96x54");
    verify_at_many_ratios(*state, "easu-hdr", "48x27,64x36,57x31,96x54");
}

static void accumulation_kernels(void **state) {
    verify_at_many_ratios(*state, "taa", "48x27,32x18,57x31,96x54");
}

static void complete_upscaler_kernels(void **state) {
    verify_at_many_ratios(*state, "upscaler-complete", "48x27,32x18,57x31,96x54");
}

static void fast_hnet_kernels(void **state) {
    assert_exit(RUN_KILN(*state, "verify", "models/hnet-fast.json", "--profile", "portable", "--size", "37x23,1x1"), 0);
}

enum { WIDTH = 64, HEIGHT = 4, BLOCK_WIDTH = 8, FRAMES = 24, WAKE = 4 };

// Stripes, between whose black and white the clamp lets any grey through, and a grey block that moves across them.
static const Tensor *accumulate_stripes(Context *context, int block_width, int speed) {
    Interpreter *interpreter = interpreter_create(context, import_model(context, "models/taa.json"));
    Tensor color = tensor_create(context, 3, WIDTH, HEIGHT), depth = tensor_create(context, 1, WIDTH, HEIGHT);
    Tensor motion = tensor_create(context, 2, WIDTH, HEIGHT);
    for (int frame = 0; frame < FRAMES; frame++) {
        for (int i = 0; i < 3 * WIDTH * HEIGHT; i++) {
            int x = i % WIDTH, pixel = i % (WIDTH * HEIGHT);
            bool inside = x >= frame * speed && x < frame * speed + block_width;
            color.data[i] = inside ? 0.4f : (float)(x / 2 % 2);
            depth.data[pixel] = inside ? 0.25f : 0.75f;
            motion.data[pixel] = inside ? (float)speed / WIDTH : 0;
        }
        if (frame > 0)
            interpreter_advance(interpreter);
        interpreter_run(interpreter, &(InterpreterFrame){{{WIDTH, HEIGHT}, {WIDTH, HEIGHT}},
                                                         (const Tensor[]){color, depth, motion}});
    }
    return interpreter_output(interpreter, 0);
}

static void accumulation_leaves_no_trail(void **state) {
    const Tensor *empty = accumulate_stripes(*state, 0, 0);
    for (int speed = 1; speed <= 2; speed++) {
        const Tensor *crossed = accumulate_stripes(*state, BLOCK_WIDTH, speed);
        assert_float_equal(crossed->data[(FRAMES - 1) * speed + BLOCK_WIDTH / 2], 0.4f, 0.01f);
        // Half of a disoccluded pixel is still history, which takes a few frames to fade.
        for (int x = 0; x < (FRAMES - 1 - WAKE) * speed; x++)
            assert_float_equal(crossed->data[x], empty->data[x], 0.15f);
    }
}

// Still stripes, whose neighbourhoods are too wide for the clamp to hide a stale history. The exposure is 1 until the
// last frame.
static const Tensor *expose_stripes(Context *context, const Graph *graph, float last_exposure) {
    Interpreter *interpreter = interpreter_create(context, graph);
    FrameSize size = {{WIDTH, HEIGHT}, {WIDTH, HEIGHT}};
    Tensor *inputs = NEW(context, Tensor, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        inputs[i] = tensor_create(context, graph->inputs.items[i].channels, WIDTH, HEIGHT);
    for (int i = 0; i < 3 * WIDTH * HEIGHT; i++)
        inputs[0].data[i] = 0.125f * (float)(1 << i % 4);
    float *parameters = NEW(context, float, graph->parameter_floats), *exposure = NULL;
    for (int i = 0; i < graph->parameters.count; i++)
        if (strcmp(graph->parameters.items[i].name, "exposure") == 0)
            exposure = &parameters[graph->parameters.items[i].offset];
    for (int frame = 0; exposure && frame < FRAMES; frame++) {
        *exposure = frame == FRAMES - 1 ? last_exposure : 1;
        if (frame > 0)
            interpreter_advance(interpreter);
        interpreter_run(interpreter, &(InterpreterFrame){size, inputs, parameters});
    }
    return interpreter_output(interpreter, 0);
}

// The most that a value changes, as a share of itself, when the exposure is halved or doubled. `keys` replace the
// model's.
static float exposure_error(Context *context, const char *name, const char *keys) {
    static const float exposures[] = {0.5f, 2};
    const char *base = path_resolve(context, shipped(context, name));
    const Graph *graph = import_model_text(context, NULL, arena_printf(context, "{'base': '%s'%s}", base, keys));
    const Tensor *steady = expose_stripes(context, graph, 1);
    float worst = 0;
    for (int k = 0; k < COUNT_OF(exposures); k++) {
        const Tensor *changed = expose_stripes(context, graph, exposures[k]);
        for (size_t at = 0; at < tensor_count(steady); at++) {
            float error = fabsf(changed->data[at] / steady->data[at] - 1);
            assert_false(isnan(error));
            worst = fmaxf(worst, error);
        }
    }
    return worst;
}

// Trained corrections depend on the exposure themselves, by some per cent. A seed's are faint.
static void the_history_follows_the_exposure(void **state) {
    static const char *const names[] = {"taa", "upscaler", "upscaler-complete"};
    for (int i = 0; i < COUNT_OF(names); i++)
        assert_true(exposure_error(*state, names[i], ", 'weights': {'seed': 1}") <= 0.02f);
    for (int i = 1; i < COUNT_OF(names); i++) {
        assert_true(exposure_error(*state, names[i], "") <= 0.04f);
        assert_true(exposure_error(*state, names[i], ", 'changing_exposure': false") > 0.5f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(parameter_counts_are_the_published_ones),
        CONTEXT_TEST(the_denoiser_takes_13_dispatches_and_stores_no_scores),
        CONTEXT_TEST(easu_with_rcas_takes_two_dispatches_at_most),
        CONTEXT_TEST(easu_kernels),
        CONTEXT_TEST(accumulation_kernels),
        CONTEXT_TEST(complete_upscaler_kernels),
        CONTEXT_TEST(fast_hnet_kernels),
        CONTEXT_TEST(accumulation_leaves_no_trail),
        CONTEXT_TEST(the_history_follows_the_exposure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
