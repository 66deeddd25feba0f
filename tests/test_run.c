// `kiln run` as a user calls it: matching files to inputs, luma, alpha, ranges, sizes and sequences.
#include "cli/inputs.h"
#include "cli/model_options.h"
#include "compiler/import/json.h"
#include "tests/tensors.h"

typedef struct {
    Context *context;
    const char *folder, *model;
} Job;

// Single quotes stand for double ones.
static const char *write_json(const Job *job, const char *name, const char *text) {
    char *json = arena_printf(job->context, "%s", text);
    for (char *quote = strchr(json, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return write_text(job->context, job->folder, name, json);
}

static Job start(void **state, const char *members) {
    Job job = {*state, temporary_folder(*state)};
    job.model = write_json(&job, "model.json", arena_printf(*state, "{'version': 1, %s}", members));
    return job;
}

// One input `x`, repeated `factor` times on each axis.
static Job start_enlarger(void **state, int channels, int factor, const char *more) {
    return start(state, arena_printf(*state,
                                     "'inputs': [{'name': 'x', 'channels': %d%s}], 'outputs': [{'name': 'y'}],"
                                     "'layers': [{'name': 'y', 'type': 'upsample', 'factor': %d}]",
                                     channels, more, factor));
}

static const char *at(const Job *job, const char *name) {
    return arena_printf(job->context, "%s/%s", job->folder, name);
}

static const char *named(const Job *job, const char *name, const char *path) {
    return arena_printf(job->context, "%s=%s", name, path);
}

#define PUT(job, name, channels, width, height, ...) \
    write_tensor((job).context, (job).folder, name, (Tensor){channels, width, height, FLOATS(__VA_ARGS__)})
#define GET(job, name) read_tensor((job).context, at(&(job), name))
#define TRY(job, ...) RUN_KILN((job).context, "run", (job).model, "--device", "cpu", __VA_ARGS__)
// Runs the model into the file `name`, and reads that.
#define RESULT(job, name, ...) (assert_exit(TRY(job, "-o", at(&(job), name), __VA_ARGS__), 0), GET(job, name))
#define ASSERT_REFUSED(job, cause, ...) \
    assert_contains(assert_exit(TRY(job, "-o", at(&(job), "out.npy"), __VA_ARGS__), 2).err, cause)

static void one_channel_models_work_on_luma(void **state) {
    Job job = start_enlarger(state, 1, 1, "");
    const char *colour = PUT(job, "in.png", 4, 2, 1, 1, 0, 0, 0.4f, 0, 1, 0.2f, 1);
    ASSERT_NEAR(RESULT(job, "out.npy", colour), 1e-6f, 0.299f, 0.587f * 0.4f + 0.114f);
    ASSERT_VALUES(RESULT(job, "out.png", colour), 1, 0, 0, 0.4f, 0, 1, 0.2f, 1);
    ASSERT_VALUES(RESULT(job, "out.png", PUT(job, "grey.png", 3, 1, 1, 0.2f, 0.2f, 0.2f)), 0.2f);
}

static void alpha_is_resampled_in_place(void **state) {
    Job job = start_enlarger(state, 3, 2, "");
    Tensor ramp = tensor_create(*state, 4, 8, 1);
    for (int x = 0; x < 8; x++)
        tensor_row(&ramp, 3, 0)[x] = (float)x / 8;
    const Tensor *result = RESULT(job, "out.exr", write_tensor(*state, job.folder, "in.exr", ramp));
    assert_int_equal(result->channels, 4);
    for (int x = 3; x < 13; x++)
        assert_float_equal(tensor_row(result, 3, 1)[x], ((float)x - 0.5f) / 16, 1e-6);
}

static void chroma_follows_a_model_that_crops(void **state) {
    Job job =
        start(state, "'inputs': [{'name': 'x', 'channels': 1}], 'outputs': [{'name': 'y'}],"
                     "'weights': 'taps.bin', 'layers': [{'name': 'y', 'type': 'conv', 'channels': 1, 'size': [3, 1],"
                     "                                   'padding': 0, 'bias': false}]");
    write_bytes(*state, job.folder, "taps.bin", FLOATS(0, 1, 0), 3 * sizeof(float));
    const char *input = PUT(job, "in.png", 3, 4, 1, 1, 0, 0.2f, 0, 0, 1, 0.4f, 0, 0, 0, 1, 1);
    ASSERT_VALUES(RESULT(job, "out.png", input), 0, 0.2f, 1, 0.4f, 0, 1);
}

static void channels_are_fitted_or_refused(void **state) {
    Job four = start_enlarger(state, 4, 1, ""), two = start_enlarger(state, 2, 1, "");
    ASSERT_VALUES(RESULT(four, "out.npy", PUT(four, "in.png", 1, 1, 1, 0.4f)), 0.4f, 0.4f, 0.4f, 1);
    ASSERT_VALUES(RESULT(two, "out.npy", PUT(two, "in.exr", 4, 1, 1, -1, 2, 0, 1)), -1, 2);
    ASSERT_REFUSED(two, "input 'x' has 2 channels, but this image has 1", at(&four, "in.png"));
    ASSERT_REFUSED(two, "read as NCHW this array is 1x1 with 3", PUT(two, "in.npy", 3, 1, 1, 1, 2, 3));
}

static void byte_ranges_scale_pictures(void **state) {
    Job declared = start_enlarger(state, 1, 1, ", 'range': [0, 255]"), plain = start_enlarger(state, 1, 1, "");
    const char *picture = PUT(plain, "in.png", 1, 2, 1, 0.2f, 1);
    ASSERT_VALUES(RESULT(declared, "out.npy", picture), 51, 255);
    ASSERT_VALUES(RESULT(declared, "out.png", picture), 0.2f, 1);
    ASSERT_VALUES(RESULT(plain, "out.npy", picture, "--range", "0:255"), 51, 255);
    ASSERT_VALUES(RESULT(declared, "out.png", PUT(plain, "in.npy", 1, 1, 1, 102)), 0.4f);
    assert_contains(assert_exit(TRY(plain, at(&plain, "in.npy"), "-o", picture), 0).err, "add --range 0:255");
}

static void linear_converts_srgb(void **state) {
    Job job = start_enlarger(state, 1, 1, "");
    ASSERT_NEAR(RESULT(job, "out.exr", PUT(job, "in.png", 1, 2, 1, 5 / 255.0f, 0.4f), "--linear"), 1e-6f, 0.0015176f,
                0.1328683f);
    ASSERT_VALUES(RESULT(job, "out.png", PUT(job, "in.exr", 1, 1, 1, 0.18f), "--linear"), 118 / 255.0f);
}

static void data_is_rounded_to_the_format(void **state) {
    Job half = start_enlarger(state, 1, 1, ", 'format': 'float16'");
    Job bytes = start_enlarger(state, 1, 1, ", 'format': 'unorm8'");
    const char *input = PUT(half, "in.npy", 1, 4, 1, 0.2001f, 2049, -1e9f, NAN);
    ASSERT_VALUES(RESULT(half, "out.exr", input), 1639 / 8192.0f, 2048, -65504, 0);
    ASSERT_VALUES(RESULT(bytes, "out.npy", input), 0.2f, 1, 0, 0);
}

static void infinite_pixels_do_not_spread(void **state) {
    Job job = start_enlarger(state, 1, 2, "");
    const Tensor *result = RESULT(job, "out.exr", PUT(job, "in.exr", 4, 2, 1, INFINITY, 1, 0, 0, NAN, 0, NAN, 1));
    assert_int_equal(result->channels, 4);
    for (size_t i = 0; i < tensor_count(result); i++)
        assert_true(fabsf(result->data[i]) < 2);
}

static void ranges_widen_to_finite_data(void **state) {
    Job job = start_enlarger(state, 1, 1, "");
    Options options = {.model = job.model};
    APPEND(*state, options.calibration, named(&job, "x", PUT(job, "low.npy", 1, 2, 1, -3, -INFINITY)));
    APPEND(*state, options.inputs, PUT(job, "high.exr", 1, 3, 1, 40, NAN, INFINITY));
    Graph *graph = options_import_model(*state, &options);
    const Tensor range = {1, 2, 1, graph->inputs.items[0].range};
    ASSERT_VALUES(&range, -3, 1);
    assert_int_equal(sequence_survey(sequence_open(*state, graph, &options), graph, false).render[0], 3);
    ASSERT_VALUES(&range, -3, 40);
}

static Job start_pair(void **state) {
    return start(state, "'inputs': [{'name': 'fine', 'channels': 1},"
                        "           {'name': 'coarse', 'channels': 1, 'grid': {'of': 'render', 'divide': [2, 1]}}],"
                        "'layers': [], 'outputs': [{'name': 'a', 'of': 'fine'}, {'name': 'b', 'of': 'coarse'}]");
}

static void files_go_in_order_or_by_name(void **state) {
    Job job = start_pair(state);
    const char *fine = PUT(job, "gain=2.npy", 1, 3, 1, 1, 2, 3), *coarse = PUT(job, "b.npy", 1, 1, 1, 4);
    ASSERT_VALUES(RESULT(job, "a1.npy", fine, coarse, "-o", at(&job, "b1.npy")), 1, 2, 3);
    ASSERT_VALUES(GET(job, "b1.npy"), 4);
    ASSERT_VALUES(RESULT(job, "b2.npy", coarse, named(&job, "fine", fine), "-o", named(&job, "a", at(&job, "a2.npy"))),
                  4);
    ASSERT_VALUES(GET(job, "a2.npy"), 1, 2, 3);
}

static void mistakes_leave_the_output_alone(void **state) {
    Job job = start_pair(state);
    const char *wide = PUT(job, "wide.npy", 1, 2, 1, 1, 2), *one = PUT(job, "out.npy", 1, 1, 1, 7);
    ASSERT_REFUSED(job, "no file is given for the model's input 'coarse'", wide);
    ASSERT_REFUSED(job, "no input left for", wide, one, one);
    ASSERT_REFUSED(job, "no input 'corse'; its inputs are 'fine', 'coarse'", wide, named(&job, "corse", one));
    ASSERT_REFUSED(job, "'fine' is given twice", named(&job, "fine", wide), named(&job, "fine", wide));
    ASSERT_REFUSED(job, "is 2x1, but input 'coarse' must be 1x1 when the render size is 2x1", wide, wide);
    ASSERT_REFUSED(job, "choose with FILE:CHANNEL", wide, PUT(job, "red.png", 3, 1, 1, 1, 0, 0));
    ASSERT_REFUSED(job, "must end in .png", wide, one, "-o", at(&job, "b.gif"));
    ASSERT_REFUSED(job, "its folder does not exist", wide, one, "-o", at(&job, "none/b.npy"));
    ASSERT_REFUSED(job, "two outputs", wide, one, "-o", one);
    ASSERT_REFUSED(job, "it has no parameters", wide, one, "--set", "gain=1");
    ASSERT_VALUES(GET(job, "out.npy"), 7);
}

// At the display size, adds gain.x * color + gain.y * depth to its last output.
static Job start_accumulator(void **state) {
    Job job = start(state, "'inputs': [{'name': 'color', 'channels': 1}, {'name': 'depth', 'channels': 1}],"
                           "'parameters': [{'name': 'gain', 'default': [1, 0]}],"
                           "'state': [{'name': 'old', 'of': 'sum', 'channels': 1, 'grid': 'display'}],"
                           "'code': 'float add(image c, image d, image old, vec2 gain) { ivec2 p = ivec2(0, 0);"
                           "  return gain.x * fetch(c, p) + gain.y * fetch(d, p) + fetch(old, p); }',"
                           "'layers': [{'name': 'sum', 'type': 'pixel', 'function': 'add', 'grid': 'display',"
                           "            'arguments': ['color', 'depth', 'old', 'gain']}],"
                           "'outputs': [{'name': 'sum'}]");
    PUT(job, "1.npy", 1, 1, 1, 1);
    PUT(job, "2.exr", 1, 2, 1, 10, 20);
    PUT(job, "nan.npy", 1, 1, 1, NAN);
    return job;
}

static void still_inputs_repeat(void **state) {
    Job job = start_accumulator(state);
    const char *one = at(&job, "1.npy");
    ASSERT_VALUES(RESULT(job, "out.npy", one, one, "--display", "2x1", "--frames", "3", "--set", "gain=2,3"), 15, 15);
    ASSERT_REFUSED(job, "--display WxH", one, one);
    ASSERT_REFUSED(job, "'gain' takes 2 finite numbers", one, one, "--set", "gain=2");
    ASSERT_REFUSED(job, "'gain' takes 2 finite numbers", one, one, "--set", "gain=2,nan");
}

static const char *write_capture(const Job *job) {
    return write_json(
        job, "capture.json",
        "{'scene': 'Test', 'frame_count': 4, 'hr_width': 2, 'hr_height': 1, 'lr_width': 1, 'lr_height': 1,"
        " 'motion_convention': 'uv_current_minus_previous', 'samples': ["
        "  {'frame': 0, 'lr_color': 'nan.npy', 'hr_depth': '2.exr', 'unused': 'x', 'gain': [1, 1], 'jitter': [0, 0]},"
        "  {'color': '2.exr', 'depth': '2.exr', 'lr_width': 2, 'hr_width': 3},"
        "  {'color': '1.npy', 'depth': '1.npy', 'reset': true},"
        "  {'color': '1.npy', 'depth': '1.npy'},]}");
}

static void assert_capture_played(const Job *job) {
    ASSERT_VALUES(GET(*job, "f00.npy"), 20, 20);
    ASSERT_VALUES(GET(*job, "f01.npy"), 30, 30, 30);
    ASSERT_VALUES(GET(*job, "f02.npy"), 1, 1);
    ASSERT_VALUES(GET(*job, "f03.npy"), 2, 2);
}

static void manifests_give_each_frame(void **state) {
    Job job = start_accumulator(state);
    const char *capture = write_capture(&job);
    assert_exit(TRY(job, capture, "-o", at(&job, "f%02d.npy")), 0);
    assert_capture_played(&job);
    ASSERT_VALUES(RESULT(job, "out.npy", capture, "--frames", "2", "--set", "gain=0,2"), 60, 60, 60);
    ASSERT_REFUSED(job, "lists only 4", capture, "--frames", "5");
}

static void a_device_plays_a_manifest(void **state) {
    Job job = start_accumulator(state);
    assert_exit(RUN_KILN(*state, "run", job.model, write_capture(&job), "-o", at(&job, "f%02d.npy"), "--validate"), 0);
    assert_capture_played(&job);
}

static void a_device_takes_data_beyond_the_range(void **state) {
    Job job = start(state, "'inputs': [{'name': 'x', 'channels': 1}], 'outputs': [{'name': 'y'}], 'weights': 'w.bin',"
                           "'layers': [{'name': 'y', 'type': 'conv', 'channels': 1, 'size': 1, 'bias': false}]");
    write_bytes(*state, job.folder, "w.bin", FLOATS(2), sizeof(float));
    const char *input = PUT(job, "in.exr", 1, 3, 1, 1e6f, INFINITY, 1);
    assert_exit(RUN_KILN(*state, "run", job.model, input, "-o", at(&job, "out.npy"), "--profile", "fp16"), 0);
    ASSERT_VALUES(GET(job, "out.npy"), 2e6f, 0, 2);
    assert_exit(RUN_KILN(*state, "run", job.model, input, "-o", at(&job, "out.npy"), "--device", "gpu"), 2);
}

static void bad_manifests_are_refused(void **state) {
    static const char *const cases[][3] = {
        {"'version': 2,", "'depth': '1.npy'", "version"},
        {"'frame_count': 2,", "'depth': '1.npy'", "'frame_count' is 2, but 'samples' lists 1"},
        {"'jitter_units': 'uv',", "'depth': '1.npy'", "texel_lr_px"},
        {"'lr_width': 5,", "'depth': '1.npy'", "input 'color' must be 5x1"},
        {"", "'dept': '1.npy'", "no file for input 'depth'"},
        {"", "'hr_depth': '1.npy'", "give 'lr_width' and 'lr_height'"},
        {"", "'depth': '1.npy', 'gian': [1, 1]", "no parameter 'gian'"},
        {"", "'depth': '1.npy', 'gain': 1", "'gain' takes 2 numbers"},
        {"", "'depth': 'gone.npy'", "gone.npy: error: cannot read"},
    };
    Job job = start_accumulator(state);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *text = arena_printf(*state, "{%s 'samples': [{'color': '1.npy', %s}]}", cases[i][0], cases[i][1]);
        ASSERT_REFUSED(job, cases[i][2], write_json(&job, "bad.json", text), "--display", "1x1");
    }
}

// Frames of 11x11 flat grey through a model that changes nothing.
static Job start_scored(void **state, const char *more) {
    Job job = start_enlarger(state, 1, 1, more);
    for (int tenths = 0; tenths <= 20; tenths++) {
        Tensor flat = tensor_create(*state, 1, 11, 11);
        for (size_t i = 0; i < tensor_count(&flat); i++)
            flat.data[i] = (float)tenths / 10;
        write_tensor(*state, job.folder, arena_printf(*state, "%d.exr", tenths), flat);
    }
    return job;
}

static const Json *scores_of(const Job *job, const char *manifest) {
    const char *out = assert_exit(TRY(*job, write_json(job, "capture.json", manifest), "--json"), 0).out;
    return json_parse(job->context, "stdout", (Bytes){out, strlen(out)});
}

#define ASSERT_MEASURE(object, key, expected) assert_float_equal(json_float(json_get(object, key)), expected, 1e-3)

static void targets_are_scored(void **state) {
    Job job = start_scored(state, "");
    const Json *report = scores_of(&job, "{'samples': [{'x': '5.exr', 'target': '4.exr'},"
                                         "             {'x': '1.exr', 'target': '3.exr'},"
                                         "             {'x': '20.exr', 'target': '10.exr', 'reset': true},"
                                         "             {'x': '0.exr'},"
                                         "             {'x': '4.exr', 'target': '5.exr'}]}");
    const Json *scores = json_get(report, "scores");
    assert_int_equal(scores->count, 4);
    ASSERT_MEASURE(&scores->items[0], "psnr", 20);
    ASSERT_MEASURE(&scores->items[0], "ssim", 0.4001 / 0.4101);
    ASSERT_MEASURE(&scores->items[1], "flicker", 0.3 * 255);
    ASSERT_MEASURE(&scores->items[2], "mse", 0); // both are white on a display
    ASSERT_MEASURE(&scores->items[3], "frame", 4);
    for (int i = 0; i < 4; i++)
        assert_int_equal(json_get(&scores->items[i], "flicker")->kind, i == 1 ? JSON_NUMBER : JSON_NULL);
    ASSERT_MEASURE(report, "psnr", -10 * log10(0.06 / 4));
    ASSERT_MEASURE(report, "flicker", 0.3 * 255);
    assert_contains(assert_exit(TRY(job, at(&job, "capture.json")), 0).out,
                    "frame 4         20.00 dB  0.9756        -");
}

static void linear_captures_are_shown_as_srgb(void **state) {
    const char *manifest = "{'color_space': 'linear-hdr', 'samples': [{'x': '2.exr', 'target': '1.exr'}]}";
    const float tenth = 0.3491902f, fifth = 0.4845292f; // in sRGB
    static const char *const ranges[] = {", 'range': [0, 100]", "", ", 'range': [0, 255]"};
    const float given[] = {0.2f, fifth, 255 * fifth};
    for (int i = 0; i < COUNT_OF(ranges); i++) {
        Job job = start_scored(state, ranges[i]);
        ASSERT_MEASURE(scores_of(&job, manifest), "psnr", -20 * log10f(fifth - tenth));
        const char *capture = at(&job, "capture.json");
        assert_float_equal(RESULT(job, "out.npy", capture)->data[0], given[i], 1e-4);
        assert_float_equal(RESULT(job, "out.exr", capture)->data[0], 0.2f, 1e-6);
        assert_float_equal(RESULT(job, "out.png", capture)->data[0], 124 / 255.0f, 0);
        assert_float_equal(RESULT(job, "out.npy", capture, "--linear")->data[0], 0.2f, 0);
    }
}

static void a_bad_frame_stops_the_run_before_it_starts(void **state) {
    static const char *const cases[][2] = {
        {"'x': 'gone.exr'", "gone.exr: error: cannot read"},
        {"'x': 'small.exr'", "small.exr: error: the image is 1x1, but input 'x' must be 11x11"},
        {"'x': '1.exr', 'target': 'gone.exr'", "gone.exr: error: cannot read"},
        {"'x': '1.exr', 'target': 'small.exr'", "small.exr: error: the target of frame 1 is 1x1"},
    };
    Job job = start_scored(state, "");
    PUT(job, "small.exr", 1, 1, 1, 0);
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        const char *capture =
            write_json(&job, "bad.json",
                       arena_printf(*state, "{'lr_width': 11, 'lr_height': 11, 'samples': [{'x': '0.exr'}, {%s}]}",
                                    cases[i / 2][0]));
        Outcome outcome =
            RUN_KILN(*state, "run", job.model, capture, "-o", at(&job, "f%d.npy"), "--device", i % 2 ? "0" : "cpu");
        assert_contains(assert_exit(outcome, 2).err, cases[i / 2][1]);
        assert_false(path_exists(at(&job, "f0.npy")));
    }
}

static double psnr(const Tensor *picture, const Tensor *reference) {
    size_t count = (size_t)3 * reference->width * reference->height;
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += pow(picture->data[i] - reference->data[i], 2);
    return -10 * log10(sum / (double)count);
}

static void shared_denoiser_denoises(void **state) {
    Job job = {*state, temporary_folder(*state), shared_path(*state, "models/oidn_rt_hdr_alb.onnx")};
    const char *noisy = shared_path(*state, "images/spheres_spp4.png");
    const Tensor *reference = read_tensor(*state, shared_path(*state, "images/spheres_reference.png"));
    const Tensor *clean = RESULT(job, "out.png", noisy, shared_path(*state, "images/spheres_albedo.png"));
    assert_float_equal(psnr(read_tensor(*state, noisy), reference), 23.2, 0.05);
    assert_float_equal(psnr(clean, reference), 30.0, 0.05);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(one_channel_models_work_on_luma),
        CONTEXT_TEST(alpha_is_resampled_in_place),
        CONTEXT_TEST(chroma_follows_a_model_that_crops),
        CONTEXT_TEST(channels_are_fitted_or_refused),
        CONTEXT_TEST(byte_ranges_scale_pictures),
        CONTEXT_TEST(linear_converts_srgb),
        CONTEXT_TEST(data_is_rounded_to_the_format),
        CONTEXT_TEST(infinite_pixels_do_not_spread),
        CONTEXT_TEST(ranges_widen_to_finite_data),
        CONTEXT_TEST(files_go_in_order_or_by_name),
        CONTEXT_TEST(mistakes_leave_the_output_alone),
        CONTEXT_TEST(still_inputs_repeat),
        CONTEXT_TEST(manifests_give_each_frame),
        CONTEXT_TEST(a_device_plays_a_manifest),
        CONTEXT_TEST(a_device_takes_data_beyond_the_range),
        CONTEXT_TEST(bad_manifests_are_refused),
        CONTEXT_TEST(targets_are_scored),
        CONTEXT_TEST(linear_captures_are_shown_as_srgb),
        CONTEXT_TEST(a_bad_frame_stops_the_run_before_it_starts),
        CONTEXT_TEST(shared_denoiser_denoises),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
