// The example renderer: that its captures keep the conventions that they state, and that `kiln run` reads them.
#include "cli/resample.h"
#include "compiler/import/json.h"
#include "ir/numbers.h"
#include "tests/tensors.h"

#include <stdlib.h>

typedef struct {
    Context *context;
    const char *manifest;
    const Json *samples;
} Capture;

static Capture open_capture(Context *context, Outcome outcome) {
    const char *out = assert_exit(outcome, 0).out;
    const char *manifest = arena_printf(context, "%.*s", (int)strcspn(out, "\n"), out);
    assert_string_equal(out + strlen(manifest), "\n"); // the validation layers print here too
    return (Capture){context, manifest, json_get(json_read_file(context, manifest, NOWHERE), "samples")};
}

#define RENDER(context, ...) \
    open_capture(context, RUN(context, "build/renderer", temporary_folder(context), __VA_ARGS__))
#define CAPTURE(context, ...) RENDER(context, "--no-upscale", __VA_ARGS__)

static const Tensor *image(const Capture *capture, int frame, const char *key) {
    const char *file = json_string(json_get(&capture->samples->items[frame], key));
    return read_tensor(capture->context, path_beside(capture->context, capture->manifest, file));
}

static float jitter(const Capture *capture, int frame, int axis) {
    return json_float(&json_get(&capture->samples->items[frame], "jitter")->items[axis]);
}

static float texel(const Tensor *tensor, int channel, int x, int y) {
    return tensor_row(tensor, channel,
                      min_int(max_int(y, 0), tensor->height - 1))[min_int(max_int(x, 0), tensor->width - 1)];
}

// Green, clipped at white, filtered at a UV.
static float green_at(const Tensor *tensor, float u, float v) {
    float x = u * (float)tensor->width, y = v * (float)tensor->height;
    int left = (int)floorf(x - 0.5f), top = (int)floorf(y - 0.5f);
    float total = 0;
    for (int row = top; row <= top + 1; row++)
        for (int column = left; column <= left + 1; column++)
            total += (1 - fabsf(x - 0.5f - (float)column)) * (1 - fabsf(y - 0.5f - (float)row)) *
                     fminf(texel(tensor, 1, column, row), 1);
    return total;
}

static double mean_difference(const Tensor *first, const Tensor *second) {
    double total = 0;
    for (size_t i = 0; i < tensor_count(first); i++)
        total += fabsf(first->data[i] - second->data[i]);
    return total / (double)tensor_count(first);
}

static void assert_below(double value, double bound) {
    if (!(value < bound))
        fail_test("%g is not below %g", value, bound);
}

// Conventions. Each is right if the error at a scale of 1 is less than at any other scale, on either axis.

typedef double Misfit(const Capture *capture, float scale_x, float scale_y);

static void assert_fits_best(Misfit *misfit, const Capture *capture) {
    static const float others[] = {-1, 0, 0.7f, 1.3f};
    double best = misfit(capture, 1, 1);
    for (int i = 0; i < COUNT_OF(others); i++) {
        assert_below(best, misfit(capture, others[i], 1));
        assert_below(best, misfit(capture, 1, others[i]));
    }
    assert_below(best, 0.4 * misfit(capture, 0, 0));
}

static int compare_floats(const void *first, const void *second) {
    float a = *(const float *)first, b = *(const float *)second;
    return (a > b) - (a < b);
}

// Between the second target and the first one warped, over the pixels that move. The worst tenth is left out: no
// warp can give what was hidden, or a shadow that has moved.
static double warp_misfit(const Capture *capture, float scale_x, float scale_y) {
    const Tensor *before = image(capture, 0, "target"), *now = image(capture, 1, "target");
    const Tensor *motion = image(capture, 1, "motion");
    LIST(float) errors = {0};
    for (int y = 0; y < motion->height; y++) {
        for (int x = 0; x < motion->width; x++) {
            float right = texel(motion, 0, x, y), down = texel(motion, 1, x, y);
            float u = ((float)x + 0.5f) / (float)motion->width, v = ((float)y + 0.5f) / (float)motion->height;
            if (right != 0 || down != 0)
                APPEND(capture->context, errors,
                       fabsf(green_at(now, u, v) - green_at(before, u - scale_x * right, v - scale_y * down)));
        }
    }
    if (errors.count < 100)
        fail_test("only %d pixels move", errors.count);
    qsort(errors.items, errors.count, sizeof(float), compare_floats);
    double total = 0;
    for (int i = 0; i < errors.count * 9 / 10; i++)
        total += errors.items[i];
    return total;
}

static void motion_warps_the_previous_target_to_the_next(void **state) {
    static const char *const movers[] = {"camera", "objects", "both"};
    for (int i = 0; i < COUNT_OF(movers); i++) {
        Capture capture = CAPTURE(*state, "--seed=5", "--frames=2", "--display=384x216", "--size=101x57",
                                  "--target-samples=4", "--jitter=0", "--speed=4", "--moving", movers[i]);
        assert_fits_best(warp_misfit, &capture);
    }
}

// Between each render pixel and a much finer target, where the pixel says that it was shaded.
static double jitter_misfit(const Capture *capture, float scale_x, float scale_y) {
    const Tensor *target = image(capture, 0, "target");
    double total = 0;
    for (int frame = 0; frame < capture->samples->count; frame++) {
        const Tensor *color = image(capture, frame, "lr_color");
        float right = 0.5f + scale_x * jitter(capture, frame, 0), down = 0.5f + scale_y * jitter(capture, frame, 1);
        for (int y = 0; y < color->height; y++)
            for (int x = 0; x < color->width; x++)
                total +=
                    fabsf(fminf(texel(color, 1, x, y), 1) - green_at(target, ((float)x + right) / (float)color->width,
                                                                     ((float)y + down) / (float)color->height));
    }
    return total;
}

static void jitter_says_where_each_pixel_was_shaded(void **state) {
    Capture capture = CAPTURE(*state, "--seed=5", "--frames=6", "--display=384x216", "--target-samples=4",
                              "--size=25x14", "--moving=nothing");
    assert_fits_best(jitter_misfit, &capture);
    const Tensor *motion = image(&capture, 5, "motion"), still = tensor_create(*state, 2, 25, 14);
    assert_true(mean_difference(motion, &still) == 0);
}

// The images.

static void both_sizes_see_one_surface(void **state) {
    // At a ratio of 3, a render pixel's centre is a display pixel's. The offset gives them the same texture filter.
    Capture capture = CAPTURE(*state, "--frames=1", "--display=96x54", "--size=32x18", "--jitter=0", "--mip-offset=0");
    static const char *const names[] = {"depth", "normal", "albedo", "brdf"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const Tensor *low = image(&capture, 0, arena_printf(*state, "lr_%s", names[i]));
        const Tensor *high = image(&capture, 0, arena_printf(*state, "hr_%s", names[i]));
        Tensor picked = resample_nearest(*state, high, 32, 18), black = tensor_create(*state, low->channels, 32, 18);
        assert_int_equal(low->channels, i ? 3 : 1);
        assert_below(mean_difference(low, &picked), 1e-3);
        assert_below(0.1, mean_difference(low, &black));
        for (size_t at = 0; at < tensor_count(high); at++)
            assert_true(high->data[at] >= 0 && high->data[at] <= 1);
    }
    // The nearest ground is at the bottom, and faces up.
    assert_below(0.9, texel(image(&capture, 0, "hr_normal"), 1, 48, 53));
    assert_below(texel(image(&capture, 0, "hr_depth"), 0, 48, 53), texel(image(&capture, 0, "hr_depth"), 0, 48, 0));
}

static void a_seed_decides_the_scene(void **state) {
    const Tensor *targets[3];
    for (int i = 0; i < 3; i++) {
        Capture capture = CAPTURE(*state, "--frames=1", "--display=64x36", i < 2 ? "--seed=1" : "--seed=2");
        targets[i] = image(&capture, 0, "target");
    }
    assert_true(mean_difference(targets[0], targets[1]) == 0);
    assert_below(0.05, mean_difference(targets[0], targets[2]));
    float brightest = 0;
    for (size_t i = 0; i < tensor_count(targets[0]); i++)
        brightest = fmaxf(brightest, targets[0]->data[i]);
    assert_below(4, brightest);
}

static void more_paths_converge(void **state) {
    double noise[2];
    const Tensor *colors[2];
    for (int i = 0; i < 2; i++) {
        Capture capture = CAPTURE(*state, "--path-trace", "--frames=2", "--display=32x18", "--size=32x18", "--jitter=0",
                                  "--moving=nothing", "--target-samples=1", i ? "--samples=400" : "--samples=1");
        colors[i] = image(&capture, 0, "lr_color");
        noise[i] = mean_difference(colors[i], image(&capture, 1, "lr_color"));
    }
    assert_below(0.02, noise[0]);
    assert_below(noise[1], noise[0] / 8);
    Tensor black = tensor_create(*state, 3, 32, 18);
    assert_float_equal(mean_difference(colors[0], &black) / mean_difference(colors[1], &black), 1, 0.1);
}

// With Kiln.

static void its_own_upscale_is_that_of_its_capture(void **state) {
    Capture capture = open_capture(*state, RUN(*state, "env", "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation",
                                               "build/renderer", temporary_folder(*state), "--frames=3",
                                               "--display=51x29", "--size=30x17", "--speed=5"));
    const char *last = path_beside(*state, capture.manifest, "last.exr");
    assert_exit(RUN_KILN(*state, "run", "models/upscaler.json", capture.manifest, "--device=cpu", "-o", last), 0);
    assert_below(mean_difference(read_tensor(*state, last), image(&capture, 2, "upscaled")), 1e-3);
}

static double psnr_at(const Json *report, int frame) {
    return json_float(json_get(&json_get(report, "scores")->items[frame], "psnr"));
}

static const Json *scores(const Capture *capture, const char *model, const char *option) {
    Context *context = capture->context;
    const char *path = arena_printf(context, "models/%s.json", model);
    const char *out = assert_exit(RUN_KILN(context, "run", path, capture->manifest, "--json", option), 0).out;
    return json_parse(context, "stdout", (Bytes){out, strlen(out)});
}

static void accumulation_converges_on_the_target(void **state) {
    Capture still = CAPTURE(*state, "--seed=5", "--frames=32", "--display=96x54", "--moving=nothing");
    const Json *accumulated = scores(&still, "taa", NULL);
    assert_below(psnr_at(accumulated, 0) + 1, psnr_at(accumulated, 3));
    assert_below(psnr_at(accumulated, 3) + 1, psnr_at(accumulated, 31));
    assert_below(psnr_at(scores(&still, "bilinear", NULL), 31) + 3, psnr_at(accumulated, 31));

    // The same frames, with the sign of each jitter flipped.
    Text flipped = {*state};
    text_printf(&flipped, "{\"color_space\": \"linear-hdr\", \"hr_width\": 96, \"hr_height\": 54, \"samples\": [");
    for (int frame = 0; frame < still.samples->count; frame++)
        text_printf(&flipped,
                    "{\"color\": \"lr_color/%06d.exr\", \"depth\": \"lr_depth/%06d.exr\", \"jitter\": [%g, %g],"
                    " \"motion\": \"motion/000000.exr\", \"target\": \"target/000000.exr\"},",
                    frame, frame, -jitter(&still, frame, 0), -jitter(&still, frame, 1));
    text_printf(&flipped, "]}");
    file_write(*state, still.manifest, flipped.data, flipped.length);
    assert_below(psnr_at(scores(&still, "taa", NULL), 31) + 3, psnr_at(accumulated, 31));
}

static void accumulation_follows_motion(void **state) {
    Capture moving = CAPTURE(*state, "--seed=5", "--frames=12", "--display=96x54", "--speed=3");
    double followed = psnr_at(scores(&moving, "taa", NULL), 11);
    assert_below(psnr_at(scores(&moving, "bilinear", NULL), 11), followed);
    assert_below(psnr_at(scores(&moving, "taa", "--set=motion_scale=-1,-1"), 11) + 1, followed);
}

// On the interpreter, which is quicker than compiling at these sizes.
static double mean_score(const Capture *capture, const char *model, const char *measure) {
    return json_float(json_get(scores(capture, model, "--device=cpu"), measure));
}

// Weights go stale silently if the pixel code around them changes. No model was trained on this scene, and at
// this size most of its detail is finer than a pixel, so the leads are smaller than in `./dev scores`.
static void the_trained_models_beat_their_baselines(void **state) {
    for (int i = 0; i < 2; i++) {
        Capture capture = CAPTURE(*state, "--seed=5", "--frames=10", "--display=128x72", "--target-samples=8",
                                  i ? "--moving=both" : "--moving=nothing");
        assert_below(mean_score(&capture, "taa", "psnr"), mean_score(&capture, "upscaler", "psnr"));
        assert_below(mean_score(&capture, "upscaler", "flicker"), mean_score(&capture, "taa", "flicker"));
    }
    Capture quarter = CAPTURE(*state, "--seed=5", "--frames=1", "--size=96x54", "--jitter=0", "--target-samples=8");
    assert_below(mean_score(&quarter, "bilinear", "psnr") + 2, mean_score(&quarter, "hnet-fast", "psnr"));
    Capture noisy = CAPTURE(*state, "--seed=5", "--frames=3", "--display=128x72", "--path-trace", "--jitter=0",
                            "--moving=nothing", "--target-samples=64");
    assert_below(2.5 * mean_score(&noisy, "denoiser", "mse"), mean_score(&noisy, "bilinear", "mse"));
}

// Whether anything moves within `reach` render pixels.
static bool moves_near(const Tensor *motion, int x, int y, int reach) {
    bool moves = false;
    for (int row = y - reach; row <= y + reach; row++)
        for (int column = x - reach; column <= x + reach; column++)
            moves |= texel(motion, 0, column, row) != 0;
    return moves;
}

static void assert_no_trail(Capture capture, const char *model) {
    const char *last = path_beside(capture.context, capture.manifest, "last.exr");
    assert_exit(RUN_KILN(capture.context, "run", model, capture.manifest, "-o", last), 0);
    const Tensor *result = read_tensor(capture.context, last), *now = image(&capture, 9, "target");
    const Tensor *before = image(&capture, 6, "target");
    const Tensor *moved = image(&capture, 6, "motion"), *moves = image(&capture, 9, "motion");
    // Where an object was three frames ago: the share of it that is left, by least squares.
    double left = 0, whole = 0;
    for (int y = 0; y < moves->height; y++) {
        for (int x = 0; x < moves->width; x++) {
            if (!moves_near(moved, x, y, 0) || moves_near(moves, x, y, 1))
                continue;
            float u = ((float)x + 0.5f) / (float)moves->width, v = ((float)y + 0.5f) / (float)moves->height;
            float ghost = green_at(before, u, v) - green_at(now, u, v);
            left += ghost * (green_at(result, u, v) - green_at(now, u, v));
            whole += ghost * ghost;
        }
    }
    assert_below(0.5, whole);
    assert_below(left / whole, 0.1); // with no defence, 0.95³ = 0.86
}

static void moving_objects_leave_no_trail(void **state) {
    Capture capture = CAPTURE(*state, "--seed=5", "--frames=10", "--display=192x108", "--moving=objects", "--speed=6",
                              "--target-samples=4");
    assert_no_trail(capture, "models/taa.json");
    assert_no_trail(capture, "models/upscaler.json");
}

// A face that turns into view has no history, though its motion leads to a place that passes the depth test.
static void spinning_objects_keep_their_rims(void **state) {
    Capture capture = CAPTURE(*state, "--seed=5", "--frames=24", "--display=192x108", "--moving=objects", "--speed=4",
                              "--target-samples=4", "--no-upscale");
    double accumulated = json_float(json_get(scores(&capture, "taa", NULL), "psnr"));
    assert_below(json_float(json_get(scores(&capture, "bilinear", NULL), "psnr")) + 1.85, accumulated);
}

static void mistakes_leave_the_capture_alone(void **state) {
    static const char *const cases[][2] = {
        {"--frames=0", "--frames takes a number from 1"},
        {"--seed=1.5", "a whole number"},
        {"--display=8", "such as 640x360"},
        {"--size=999x9", "larger than --display"},
        {"--moving=all", "camera, objects or both"},
        {"--jitter=nan", "from 0 to 0.5"},
        {"--samples=4", "needs --path-trace"},
        {"--sped=1", "--sped"},
        {"elsewhere", "give one folder"},
    };
    const char *folder = temporary_folder(*state), *manifest = write_text(*state, folder, "manifest.json", "earlier");
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_contains(assert_exit(RUN(*state, "build/renderer", folder, cases[i][0]), 2).err, cases[i][1]);
    assert_string_equal(file_read(*state, manifest, NOWHERE).data, "earlier");

    // A capture that stops half way has no manifest.
    write_text(*state, folder, "target", "a file in the way");
    Outcome outcome = RUN(*state, "build/renderer", folder, "--no-upscale", "--display=8x8");
    assert_contains(assert_exit(outcome, 2).err, "target/000000.exr");
    assert_false(path_exists(manifest));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(motion_warps_the_previous_target_to_the_next),
        CONTEXT_TEST(jitter_says_where_each_pixel_was_shaded),
        CONTEXT_TEST(both_sizes_see_one_surface),
        CONTEXT_TEST(a_seed_decides_the_scene),
        CONTEXT_TEST(more_paths_converge),
        CONTEXT_TEST(its_own_upscale_is_that_of_its_capture),
        CONTEXT_TEST(accumulation_converges_on_the_target),
        CONTEXT_TEST(accumulation_follows_motion),
        CONTEXT_TEST(the_trained_models_beat_their_baselines),
        CONTEXT_TEST(moving_objects_leave_no_trail),
        CONTEXT_TEST(spinning_objects_keep_their_rims),
        CONTEXT_TEST(mistakes_leave_the_capture_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
