// Tensors larger than one buffer binding, and buffers that share memory. The limit on a binding is made as low as each
// plan allows, so small images take many bands; the interpreter checks the results, under the validation layers.
#include "cli/checker.h"
#include "cli/player.h"
#include "runtime/kiln_bands.h"
#include "tests/kernels.h"
#include "tests/model_text.h"

#define MODEL(layers, rest) \
    "{'version': 1, 'weights': {'seed': 1}, 'inputs': [{'name': 'x', 'channels': 3}], 'layers': [" layers "]," \
    " 'outputs': [{'name': 'y'}]" rest "}"
#define CONV(name, channels, rest) "{'name': '" name "', 'type': 'conv', 'channels': " #channels rest "}"

// clang-format off
static const char chain[] = MODEL(
    CONV("a", 8, "") "," CONV("b", 4, "") "," CONV("c", 2, "") "," CONV("y", 1, ""), "");

static const char unet[] = MODEL(
    CONV("a", 5, "") ", {'name': 'pooled', 'type': 'pool', 'mode': 'mean'},"
    CONV("b", 6, ", 'border': 'reflect'") "," CONV("c", 9, ", 'stride': 2, 'border': 'clamp'") ","
    "{'name': 'up', 'type': 'upsample', 'factor': 4}," CONV("d", 5, ", 'dilation': 2") ","
    "{'name': 'sum', 'type': 'add', 'inputs': ['a', 'd']}," CONV("y", 2, ", 'padding': 'valid'"), "");

// `padded` reads its state with zeros around it, and `repeated` with its edge repeated.
static const char recurrent[] = MODEL(
    CONV("padded", 6, ", 'input': 'old'") "," CONV("repeated", 6, ", 'input': 'older', 'border': 'clamp'") ","
    CONV("fresh", 6, ", 'input': 'x'") ","
    "{'name': 'sum', 'type': 'add', 'inputs': ['padded', 'repeated', 'fresh'], 'activation': 'tanh'}," CONV("y", 1, ""),
    ", 'state': [{'name': 'old', 'of': 'sum', 'channels': 6, 'age': 2}, {'name': 'older', 'of': 'fresh', 'channels': 6}]");

// `a` is reduced, and `b` is read upside down through a concatenation.
static const char far_reads[] = MODEL(
    CONV("a", 6, "") ", {'name': 'mean', 'type': 'global_pool', 'mode': 'mean'},"
    "{'name': 'gated', 'type': 'multiply', 'inputs': ['a', 'mean']}," CONV("b", 2, "") ","
    "{'name': 'both', 'type': 'concat', 'inputs': ['b', 'b']},"
    "{'name': 'turned', 'type': 'pixel', 'function': 'turn', 'arguments': ['both']}," CONV("y", 1, ""),
    ", 'code': 'vec4 turn(image from) { return fetch(from, ivec2((1.0 - uv()) * vec2(size()))); }'");
// clang-format on

enum { WIDTH = 21, HEIGHT = 75 };

typedef struct {
    Context *context;
    Check check;
    kiln_playback playback;
} Fixture;

// Without `kernels`, it has one for each layer.
static Fixture make_fixture(void **state, const char *model, const char *profile, const char *kernels) {
    Context *context = *state;
    const Graph *graph = import_model_text(context, NULL, model);
    Device *device = device_open(context, DEVICE_DEFAULT, true);
    CompileOptions options = scheduled(context, device_profile(device, profile), kernels);
    options.no_fuse = !kernels;
    Fixture fixture = {context, {graph, compile_graph(context, graph, &options), device, .frames = 1}};
    const kiln_plan *plan = &fixture.check.program->plan;
    APPEND(context, fixture.check.sizes, (Dimensions){WIDTH, HEIGHT});
    assert_int_equal(kiln_playback_init(&fixture.playback, &(kiln_playback_info){plan, {WIDTH, HEIGHT}},
                                        NEW(context, uint32_t, kiln_playback_words(plan)), NULL),
                     KILN_OK);
    return fixture;
}

// Zero if the limit is too low.
static uint32_t count_bands(const Fixture *fixture, uint32_t index, uint32_t limit) {
    const kiln_dispatch *dispatch = &fixture->check.program->plan.dispatches[index];
    uint32_t height;
    if (kiln_band_height(&fixture->playback, dispatch, limit, &height, NULL) != KILN_OK)
        return 0;
    return height ? (kiln_playback_groups(&fixture->playback, dispatch).height + height - 1) / height : 1;
}

static uint32_t lowest_limit(const Fixture *fixture) {
    uint32_t limit = 16;
    for (uint32_t i = 0; i < fixture->check.program->plan.dispatch_count; i++)
        while (!count_bands(fixture, i, limit))
            limit += 16;
    return limit;
}

static void assert_right_in_bands(Fixture *fixture, uint32_t dispatch, const char *strategy) {
    fixture->check.max_binding_bytes = lowest_limit(fixture);
    assert_string_equal(fixture->check.program->dispatches[dispatch].strategy, strategy);
    assert_true(count_bands(fixture, dispatch, fixture->check.max_binding_bytes) >= 3);
    Verdict verdict = check_program(fixture->context, &fixture->check);
    if (verdict.failures.count)
        fail_test("%s", verdict.failures.items[0]);
    assert_int_equal(verdict.frames, fixture->check.frames);
}

#define AROUND(middle) \
    "{'layers': ['a'], 'tile': [8, 3]}, {'layers': ['b', 'c'], " middle "}, {'layers': ['y'], 'tile': [8, 3]}"

static void tiles_run_in_bands(void **state) {
    Fixture fixture = make_fixture(state, chain, "portable", AROUND("'tile': [8, 5]"));
    assert_right_in_bands(&fixture, 1, "direct");
}

static void rolling_rows_run_in_bands(void **state) {
    Fixture fixture = make_fixture(state, chain, "fp16", AROUND("'traversal': 'rows', 'tile': [16, 7]"));
    assert_right_in_bands(&fixture, 1, "rows");
}

static void columns_run_in_bands(void **state) {
    Fixture fixture =
        make_fixture(state, chain, "portable", AROUND("'traversal': 'rows', 'scatter': ['b', 'c'], 'tile': [16, 7]"));
    assert_right_in_bands(&fixture, 1, "column");
}

static void matrices_run_in_bands(void **state) {
    Fixture fixture =
        make_fixture(state, chain, "matrix", AROUND("'traversal': 'rows', 'matrix': ['b', 'c'], 'tile': [12, 7]"));
    assert_right_in_bands(&fixture, 1, "stream");
}

static void staged_matrices_run_in_bands(void **state) {
    Fixture fixture =
        make_fixture(state, chain, "matrix",
                     "{'layers': ['a'], 'tile': [8, 3]}, {'layers': ['b'], 'matrix': ['b'], 'tile': [8, 4]},"
                     "{'layers': ['c', 'y'], 'tile': [8, 3]}");
    assert_right_in_bands(&fixture, 1, "staged");
}

// Tiles of `d` are three rows high, so most begin inside a pixel of `c`.
#define UNET_KERNELS \
    "{'layers': ['a'], 'tile': [8, 3]}, {'layers': ['pooled', 'b'], 'tile': [8, 1]}, {'layers': ['c'], 'tile': [8, " \
    "1]}," \
    "{'layers': ['d', 'sum'], 'tile': [8, 3]}, {'layers': ['y'], 'tile': [8, 3]}"

static void changes_of_scale_and_borders_run_in_bands(void **state) {
    Fixture fixture = make_fixture(state, unet, "portable", UNET_KERNELS);
    assert_right_in_bands(&fixture, 3, "direct");
}

// Its early loads reach past the band, and its strips of nine rows begin inside a pixel of `c`.
static void tall_prefetched_turns_run_in_bands(void **state) {
    Fixture fixture = make_fixture(state, unet, "matrix",
                                   "{'layers': ['a'], 'tile': [8, 3]}, {'layers': ['pooled', 'b'], 'tile': [8, 1]},"
                                   "{'layers': ['c'], 'tile': [8, 1]}, {'layers': ['d', 'sum'], 'traversal': 'rows',"
                                   "'matrix': ['d'], 'tile': [8, 3], 'rows_per_turn': 3, 'prefetch': 2},"
                                   "{'layers': ['y'], 'tile': [8, 3]}");
    assert_right_in_bands(&fixture, 3, "stream");
}

static void state_of_another_size_runs_in_bands(void **state) {
    Fixture fixture = make_fixture(state, recurrent, "fp16",
                                   "{'layers': ['fresh'], 'tile': [8, 2]}, {'layers': ['padded', 'repeated', 'sum'], "
                                   "'tile': [8, 2]}, {'layers': ['y'], 'tile': [8, 2]}");
    APPEND(fixture.context, fixture.check.sizes, (Dimensions){13, 20});
    APPEND(fixture.context, fixture.check.sizes, (Dimensions){5, 70});
    fixture.check.frames = 6;
    assert_right_in_bands(&fixture, 1, "direct");
}

static void reductions_and_computed_reads_need_no_large_binding(void **state) {
    Fixture fixture = make_fixture(state, far_reads, "portable",
                                   "{'layers': ['a']}, {'layers': ['mean.bands'], 'traversal': 'reduce'},"
                                   "{'layers': ['mean.sum'], 'traversal': 'reduce'}, {'layers': ['mean']},"
                                   "{'layers': ['gated.broadcast']}, {'layers': ['gated']}, {'layers': ['b']},"
                                   "{'layers': ['turned']}, {'layers': ['y'], 'tile': [32, 4]}");
    assert_right_in_bands(&fixture, fixture.check.program->plan.dispatch_count - 1, "direct");
}

static void create_player(Context *context, void *argument) {
    const Fixture *fixture = argument;
    player_create(context, fixture->check.device, &fixture->check.program->plan,
                  (PlayerOptions){{{WIDTH, HEIGHT}}, .max_binding_bytes = lowest_limit(fixture) - 16});
}

static void bands_are_reported_and_too_low_a_limit_is_refused(void **state) {
    Fixture fixture = make_fixture(state, chain, "portable", AROUND("'tile': [8, 5]"));
    const kiln_plan *plan = &fixture.check.program->plan;
    uint32_t limit = lowest_limit(&fixture), bands = 0;
    for (uint32_t i = 0; i < plan->dispatch_count; i++)
        bands += count_bands(&fixture, i, limit);
    FrameSize whole = {{WIDTH, HEIGHT}}, small = {{WIDTH, 2}};
    Player *player =
        player_create(fixture.context, fixture.check.device, plan, (PlayerOptions){whole, .max_binding_bytes = limit});
    player_run(player, &(PlayerFrame){whole, random_inputs(fixture.check.graph, whole, 1)});
    assert_int_equal(kiln_context_report(player_context(player)).dispatches, bands);
    player_run(player, &(PlayerFrame){small, random_inputs(fixture.check.graph, small, 1)});
    assert_int_equal(kiln_context_report(player_context(player)).dispatches, plan->dispatch_count);
    assert_fails(fixture.context, create_player, &fixture, "one row of the groups of 'k1_c' needs more of buffer 'a'");
}

static void assert_buffers_hold_their_tensors(const kiln_playback *playback) {
    const kiln_plan *plan = playback->info.plan;
    for (uint32_t i = 0; i < plan->dispatch_count; i++) {
        for (uint32_t k = 0; k < plan->dispatches[i].binding_count; k++) {
            const kiln_binding *binding = &plan->dispatches[i].bindings[k];
            uint64_t pixels = (uint64_t)playback->sizes[binding->rows.width] * playback->sizes[binding->rows.height];
            assert_true(pixels * binding->rows.bytes_per_pixel <=
                        kiln_playback_buffer_bytes(playback, binding->resource));
        }
    }
}

// Each of the four temporaries is on another grid, and two are alive at a time.
static void buffers_of_different_grids_share_memory(void **state) {
    static const char model[] =
        MODEL(CONV("a", 1, ", 'stride': 3") "," CONV("b", 12, ", 'stride': 2") "," CONV(
                  "c", 20,
                  ", 'padding': 2") ", {'name': 'up', 'type': 'upsample', 'factor': 5}," CONV("d", 3,
                                                                                              "") "," CONV("y", 1, ""),
              "");
    Fixture fixture = make_fixture(state, model, "portable", NULL);
    const kiln_plan *plan = &fixture.check.program->plan;
    assert_int_equal(plan->resource_count - kiln_host_image_count(plan), 2);
    assert_int_equal(check_program(fixture.context, &fixture.check).failures.count, 0);
    uint32_t *words = NEW(fixture.context, uint32_t, kiln_playback_words(plan));
    for (uint32_t i = 0; i < 40 * 40; i++) {
        kiln_playback_info info = {plan, {1 + i % 40, 1 + i / 40}};
        assert_int_equal(kiln_playback_init(&fixture.playback, &info, words, NULL), KILN_OK);
        assert_buffers_hold_their_tensors(&fixture.playback);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(tiles_run_in_bands),
        CONTEXT_TEST(rolling_rows_run_in_bands),
        CONTEXT_TEST(columns_run_in_bands),
        CONTEXT_TEST(matrices_run_in_bands),
        CONTEXT_TEST(staged_matrices_run_in_bands),
        CONTEXT_TEST(changes_of_scale_and_borders_run_in_bands),
        CONTEXT_TEST(tall_prefetched_turns_run_in_bands),
        CONTEXT_TEST(state_of_another_size_runs_in_bands),
        CONTEXT_TEST(reductions_and_computed_reads_need_no_large_binding),
        CONTEXT_TEST(bands_are_reported_and_too_low_a_limit_is_refused),
        CONTEXT_TEST(buffers_of_different_grids_share_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
