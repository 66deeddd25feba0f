// External weights from end to end: retrained models under shipped shaders, and files that must be refused.
#include "cli/checker.h"
#include "compiler/folder.h"
#include "compiler/import/import.h"
#include "runtime/kiln_playback.h"
#include "tests/kernels.h"
#include "tests/model_text.h"

#include <string.h>

// It has per-channel slopes, a single slope, a batch norm that folds and one that cannot, and learned scalars.
static const char network[] =
    "{'version': 1, 'weights': 'model.bin', 'inputs': [{'name': 'x', 'channels': 3}],"
    " 'code': ['float scaled(image a, float gain) { return read(a) * gain; }',"
    "          'vec2 finish(image a, float mixed) { return vec2(read(a) * mixed, 0.5 + mixed); }'],"
    " 'layers': [{'name': 'a', 'type': 'conv', 'channels': 8},"
    "  {'name': 'norm', 'type': 'batch_norm'}, {'name': 'act', 'type': 'activation', 'activation': 'prelu'},"
    "  {'name': 'gain', 'type': 'channelwise', 'function': 'scaled', 'arguments': ['act', {'weights': 'g', 'count': "
    "1}]},"
    "  {'name': 'late', 'type': 'batch_norm'},"
    "  {'name': 'b', 'type': 'conv', 'channels': 1, 'activation': 'prelu'},"
    "  {'name': 'y', 'type': 'pixel', 'function': 'finish', 'arguments': ['b', {'weights': 'm', 'count': 1}]}],"
    " 'outputs': [{'name': 'y'}]}";

enum { FIRST_CONV = 8 * 3 * 9 + 8, WEIGHT_COUNT = FIRST_CONV + 32 + 8 + 1 + 32 + 73 + 1 + 1, SLOPE = WEIGHT_COUNT - 2 };

// Positive outside the convolutions, since some are variances.
static float *trained(Context *context, uint64_t seed) {
    float *weights = NEW(context, float, WEIGHT_COUNT);
    for (int i = 0; i < WEIGHT_COUNT; i++) {
        bool in_conv = i < FIRST_CONV || (i >= SLOPE - 73 && i < SLOPE);
        weights[i] = in_conv ? 0.4f * random_unit(&seed) - 0.2f : 0.3f + 0.6f * random_unit(&seed);
    }
    return weights;
}

static const char *write_network(Context *context, const float *weights) {
    const char *folder = temporary_folder(context);
    write_bytes(context, folder, "model.bin", weights, WEIGHT_COUNT * sizeof *weights);
    return write_model_text(context, folder, network);
}

static const char *ship(Context *context, const char *model, const char *profiles, const char *targets) {
    const char *folder = temporary_folder(context);
    assert_exit(RUN_KILN(context, "compile", model, "-o", folder, "--weights", "external", "--profile", profiles,
                         "--target", targets),
                0);
    return folder;
}

static const char *update(Context *context, const char *model, const char *shipped, const char *targets) {
    const char *folder = temporary_folder(context);
    assert_exit(RUN_KILN(context, "compile", model, "-o", folder, "--keep", shipped, "--target", targets), 0);
    return folder;
}

static Bytes read_in(Context *context, const char *folder, const char *name) {
    return file_read(context, arena_printf(context, "%s/%s", folder, name), NOWHERE);
}

static void assert_only_weights_differ(Context *context, const char *shipped, const char *updated) {
    assert_exit(RUN(context, "diff", "-r", "-x", "*eights*", "-x", "source", "-x", "*.kiln.json", shipped, updated), 0);
    assert_contains(RUN(context, "diff", "-rq", shipped, updated).out, ".weights differ");
}

// The shipped SPIR-V and plans, with nothing of the update but its assets, against the retrained model's interpreter.
static void assert_shipped_shaders_run_it(Context *context, const char *shipped, const char *updated,
                                          const char *model) {
    CompiledModel old = folder_read(context, shipped, TARGET_SPIRV);
    for (int i = 0; i < old.programs.count; i++) {
        Program *program = old.programs.items[i];
        Bytes asset = read_in(context, updated,
                              arena_printf(context, "%s/%s", path_stem(context, model), program->plan.weights_file));
        assert_int_equal(kiln_load_weights(&program->plan, asset.data, asset.size, NULL), KILN_OK);
        program->imported = import_model(context, model);
        assert_verifies(context, program);
    }
}

static void retraining_changes_only_the_weights_of_every_target(void **state) {
    const char *targets = "spirv,glsl,hlsl,msl,unity";
    float *weights = trained(*state, 1), *other = trained(*state, 2);
    const char *shipped = ship(*state, write_network(*state, weights), "portable,fp16,matrix", targets);
    for (int i = 0; i < WEIGHT_COUNT; i++)
        weights[i] += 0.02f * other[i];
    const char *nudged = update(*state, write_network(*state, weights), shipped, targets);
    assert_only_weights_differ(*state, shipped, nudged);
    other[SLOPE] = -0.4f;
    assert_only_weights_differ(*state, shipped, update(*state, write_network(*state, other), nudged, targets));
    assert_contains(read_in(*state, shipped, "model.h").data, "NULL, // weights\n");
    assert_contains(read_in(*state, shipped, "model.plans.h").data, "NULL, // weights\n");
}

static void shipped_shaders_run_retrained_weights(void **state) {
    float *other = trained(*state, 2);
    other[SLOPE] = 1.5f;
    const char *model = write_network(*state, other);
    const char *shipped =
        ship(*state, write_network(*state, trained(*state, 1)), "portable,fp16,matrix-lavapipe", "spirv");
    const char *updated = update(*state, model, shipped, "spirv,hlsl");
    assert_exit(RUN_KILN(*state, "verify", updated, "--profile", "fp16"), 0);
    assert_exit(RUN_KILN(*state, "verify", updated, "--profile", "portable", "--target", "hlsl"), 0);
    assert_shipped_shaders_run_it(*state, shipped, updated, model);

    Bytes stale = read_in(*state, shipped, "model/fp16.weights");
    write_bytes(*state, updated, "model/fp16.weights", stale.data, stale.size);
    assert_contains(assert_exit(RUN_KILN(*state, "verify", updated), 2).err, "from another compile");
}

static void running_pipelines_take_other_weights(void **state) {
    const char *models[] = {write_network(*state, trained(*state, 1)), write_network(*state, trained(*state, 2))};
    const char *shipped = ship(*state, models[0], "portable", "spirv");
    const char *folders[] = {shipped, update(*state, models[1], shipped, "spirv")};
    kiln_plan *plan = &folder_read(*state, shipped, TARGET_SPIRV).programs.items[0]->plan;
    FrameSize size = {{19, 11}, {19, 11}};
    Context *session = context_child(*state);
    Player *player = player_create(session, device_open(session, DEVICE_DEFAULT, true), plan, (PlayerOptions){size});
    for (int i = 0; i < COUNT_OF(models); i++) {
        Bytes asset = read_in(*state, folders[i], "model/portable.weights");
        assert_int_equal(kiln_load_weights(plan, asset.data, asset.size, NULL), KILN_OK);
        kiln_context_restart((kiln_context *)player_context(player));
        const Graph *graph = import_model(*state, models[i]);
        const Tensor *input = random_inputs(graph, size, 1);
        const Tensor *wanted = next_output(interpreter_create(*state, graph), *input);
        player_run(player, &(PlayerFrame){size, input});
        for (size_t k = 0; k < tensor_count(wanted); k++)
            assert_true(fabsf(player_output(player, 0)->data[k] - wanted->data[k]) < 1e-5f);
    }
    context_destroy(session);
}

static void assert_keeps_its_shaders(Context *context, const char *original, const char *retrained) {
    const char *shipped = ship(context, original, "fp16", "spirv");
    const char *updated = update(context, retrained, shipped, "spirv");
    assert_only_weights_differ(context, shipped, updated);
    assert_shipped_shaders_run_it(context, shipped, updated, retrained);
}

// As after fine-tuning, each weight moves by up to a tenth.
static void the_upscaler_keeps_its_shaders(void **state) {
    Bytes blob = file_read(*state, "models/upscaler.bin", NOWHERE);
    float *weights = COPY(*state, float, blob.data, blob.size / sizeof(float));
    uint64_t seed = 1;
    for (size_t i = 0; i < blob.size / sizeof(float); i++)
        weights[i] *= 0.9f + 0.2f * random_unit(&seed);
    const char *folder = temporary_folder(*state), *text = file_read(*state, "models/upscaler.json", NOWHERE).data;
    write_bytes(*state, folder, "upscaler.bin", weights, blob.size);
    assert_keeps_its_shaders(*state, "models/upscaler.json", write_text(*state, folder, "upscaler.json", text));
}

static void the_plain_upscaler_keeps_its_shaders(void **state) {
    Bytes text = file_read(*state, "models/upscaler-plain.json", NOWHERE);
    char *reseeded = arena_printf(*state, "%s", text.data);
    strstr(reseeded, "\"seed\": 1")[strlen("\"seed\": ")] = '2';
    const char *model = write_text(*state, temporary_folder(*state), "upscaler-plain.json", reseeded);
    assert_keeps_its_shaders(*state, "models/upscaler-plain.json", model);
}

static void assert_not_kept(Context *context, const char *model, const char *shipped, const char *reason) {
    const char *folder = arena_printf(context, "%s/update", temporary_folder(context));
    assert_contains(assert_exit(RUN_KILN(context, "compile", model, "-o", folder, "--keep", shipped), 2).err, reason);
    assert_false(path_exists(folder));
}

static void shaders_that_will_not_do_are_not_kept(void **state) {
    float *weights = trained(*state, 1);
    const char *model = write_network(*state, weights), *shipped = ship(*state, model, "portable,fp16", "spirv");
    weights[WEIGHT_COUNT - 1] = 1;
    assert_not_kept(*state, write_network(*state, weights), shipped, "compiles to other code");
    assert_not_kept(*state, "models/taa.json", shipped, "does not fit the model");

    weights = trained(*state, 1);
    weights[0] = 1e6f;
    const char *loud = write_network(*state, weights), *folder = temporary_folder(*state);
    assert_not_kept(*state, loud, shipped, "the fp16 shaders cannot be kept: they hold 'norm' in fp16");
    assert_exit(RUN_KILN(*state, "compile", loud, "-o", folder, "--keep", shipped, "--profile", "portable"), 0);

    assert_exit(RUN_KILN(*state, "compile", model, "-o", folder, "--profile", "portable"), 0);
    assert_not_kept(*state, model, folder, "not compiled with --weights external");
}

// Two convolutions whose large results cancel are within fp16's range, but not its precision.
static const char *write_difference(Context *context, float offset) {
    const char *folder = temporary_folder(context);
    const float weights[] = {0.7f, offset, 0.9f, -0.9f * offset};
    write_bytes(context, folder, "model.bin", weights, sizeof weights);
    return write_model_text(context, folder,
                            "{'version': 1, 'weights': 'model.bin', 'inputs': [{'name': 'x', 'channels': 1}],"
                            " 'layers': [{'name': 'a', 'type': 'conv', 'channels': 1, 'size': 1},"
                            " {'name': 'y', 'type': 'conv', 'channels': 1, 'size': 1}], 'outputs': [{'name': 'y'}]}");
}

static void the_earlier_precision_is_checked_and_not_chosen_again(void **state) {
    const char *easy = write_difference(*state, 0.1f), *hard = write_difference(*state, 500);
    const char *halves = ship(*state, easy, "fp16", "spirv"), *floats = ship(*state, hard, "fp16", "spirv");
    assert_not_kept(*state, hard, halves, "not accurate enough");
    assert_only_weights_differ(*state, floats, update(*state, easy, floats, "spirv"));
}

static void a_schedule_cannot_make_them_literals(void **state) {
    const char *schedule = write_text(
        *state, temporary_folder(*state), "schedule.json",
        double_quoted(*state, "{'kiln_schedule': 1, 'kernels': [{'layers': ['a', 'y'], 'weights': 'literal'}]}"));
    CompileOptions options = {profile_named("portable"), schedule, .skip_spirv = true, .external_weights = true};
    const Program *program = compile_graph(*state, import_model(*state, write_difference(*state, 2)), &options);
    assert_string_equal(program->dispatches[0].weights, "buffer");
}

static void assert_refused(kiln_plan *plan, const void *file, size_t size, const char *cause) {
    kiln_error error;
    assert_int_equal(kiln_load_weights(plan, file, size, &error), KILN_ERROR_WEIGHTS);
    assert_contains(error.message, cause);
    assert_null(plan->weights);
}

static void wrong_files_are_refused(void **state) {
    const char *shipped = ship(*state, write_network(*state, trained(*state, 1)), "portable,fp16", "spirv");
    kiln_plan plan = folder_read(*state, shipped, TARGET_SPIRV).programs.items[0]->plan;
    plan.weights = NULL; // as a header has it
    kiln_playback playback;
    uint32_t *words = NEW(*state, uint32_t, kiln_playback_words(&plan));
    kiln_playback_info info = {&plan, {16, 16}};
    assert_int_equal(kiln_playback_init(&playback, &info, words, NULL), KILN_ERROR_WEIGHTS);

    Bytes good = read_in(*state, shipped, "model/portable.weights");
    Bytes other = read_in(*state, shipped, "model/fp16.weights");
    Bytes bare = read_in(*state, shipped, "model/portable/weights.bin");
    assert_int_equal(good.size, 96 + bare.size);
    assert_refused(&plan, other.data, other.size, "written as fp16.weights");
    assert_refused(&plan, bare.data, bare.size, "not a Kiln weights file");
    for (size_t size = 0; size < good.size; size++)
        assert_refused(&plan, good.data, size, "cut short");
    assert_refused(&plan, good.data, good.size + 1, "length");
    char *changed = COPY(*state, char, good.data, good.size);
    changed[good.size / 2] ^= 1;
    assert_refused(&plan, changed, good.size, "checksum");
    changed[offsetof(kiln_weights_header, version)] = 2;
    assert_refused(&plan, changed, good.size, "version");

    assert_int_equal(kiln_load_weights(&plan, good.data, good.size, NULL), KILN_OK);
    assert_memory_equal(plan.weights, bare.data, bare.size);
    assert_int_equal(kiln_playback_init(&playback, &info, words, NULL), KILN_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(retraining_changes_only_the_weights_of_every_target),
        CONTEXT_TEST(shipped_shaders_run_retrained_weights),
        CONTEXT_TEST(running_pipelines_take_other_weights),
        CONTEXT_TEST(the_upscaler_keeps_its_shaders),
        CONTEXT_TEST(the_plain_upscaler_keeps_its_shaders),
        CONTEXT_TEST(shaders_that_will_not_do_are_not_kept),
        CONTEXT_TEST(the_earlier_precision_is_checked_and_not_chosen_again),
        CONTEXT_TEST(a_schedule_cannot_make_them_literals),
        CONTEXT_TEST(wrong_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
