// `kiln verify`: that it passes right kernels, and that it fails wrong ones and says where.
#include "backends/spirv.h"
#include "cli/checker.h"
#include "compiler/import/import.h"
#include "compiler/import/json.h"
#include "tests/tensors.h"

// Unfused, it has three kernels: `first` and `second` write buffers, and the last writes the output and the state.
static const char blend_model[] = "{\"version\": 1, \"weights\": {\"seed\": 1},"
                                  " \"code\": \"vec3 blend(image fresh, image history, float keep) {"
                                  "     return mix(read(fresh), read(history), valid(history) ? keep : 0.0); }\","
                                  " \"inputs\": [{\"name\": \"color\", \"channels\": 3}],"
                                  " \"parameters\": [{\"name\": \"keep\", \"default\": 0.5, \"range\": [0.2, 0.8]}],"
                                  " \"state\": [{\"name\": \"history\", \"of\": \"mixed\", \"channels\": 3}],"
                                  " \"layers\": [{\"name\": \"first\", \"type\": \"conv\", \"channels\": 4},"
                                  "   {\"name\": \"second\", \"type\": \"conv\", \"channels\": 3, \"size\": 1},"
                                  "   {\"name\": \"mixed\", \"type\": \"pixel\", \"function\": \"blend\","
                                  "    \"arguments\": [\"second\", \"history\", \"keep\"]}],"
                                  " \"outputs\": [{\"name\": \"mixed\"}]}";

static const char step_model[] =
    "{\"version\": 1, \"code\": \"float cut(image x) { return read(x) < 0.5 ? 1.0 : 2.0; }\","
    " \"inputs\": [{\"name\": \"x\", \"channels\": 1}],"
    " \"layers\": [{\"name\": \"y\", \"type\": \"pixel\", \"function\": \"cut\", \"arguments\": [\"x\"]}],"
    " \"outputs\": [{\"name\": \"y\"}]}";

enum { WIDTH = 130, HEIGHT = 70 };

typedef struct {
    Context *context;
    const char *folder;
    Program *program;
    Check check;
} Fixture;

static Fixture make_fixture(void **state, const char *model, const char *profile) {
    Context *context = *state;
    Fixture fixture = {context, temporary_folder(context)};
    const Graph *graph = import_model(context, write_text(context, fixture.folder, "model.json", model));
    Device *device = device_open(context, DEVICE_DEFAULT, true);
    fixture.program =
        compile_graph(context, graph, &(CompileOptions){device_profile(device, profile), .no_fuse = true});
    fixture.check = (Check){graph, fixture.program, device, .frames = 3};
    APPEND(context, fixture.check.sizes, (Dimensions){WIDTH, HEIGHT});
    return fixture;
}

// Puts `text` in place of the bytes from `from` to `to` of a dispatch's source.
static void edit_kernel(Fixture *fixture, int dispatch, const char *from, const char *to, const char *text) {
    kiln_plan *plan = &fixture->program->plan;
    uint32_t kernel = plan->dispatches[dispatch].kernel;
    const char *source = fixture->program->sources[TARGET_GLSL][kernel];
    const char *edited = arena_printf(fixture->context, "%.*s%s%s", (int)(from - source), source, text, to);
    Spirv spirv = spirv_compile(fixture->context, "edited", edited, (int)plan->requirements.vulkan_minor);
    kiln_kernel *kernels = COPY(fixture->context, kiln_kernel, plan->kernels, plan->kernel_count);
    kernels[kernel].spirv = spirv.words;
    kernels[kernel].spirv_words = spirv.count;
    plan->kernels = kernels;
}

static const char *source_of(const Fixture *fixture, int dispatch) {
    return fixture->program->sources[TARGET_GLSL][fixture->program->plan.dispatches[dispatch].kernel];
}

static const char *find(const char *text, const char *part) {
    assert_contains(text, part);
    return strstr(text, part);
}

// The last kernel runs `statement` in place of storing value `v` at pixel `p` of its output image `i`.
static void edit_output(Fixture *fixture, const char *statement) {
    int last = (int)fixture->program->plan.dispatch_count - 1;
    const char *body = find(source_of(fixture, last), "void main()");
    edit_kernel(fixture, last, body, body,
                arena_printf(fixture->context, "#define imageStore(i, p, v) %s\n", statement));
}

// Flips the sign of channel 2 at pixel (64, 33) of the buffer that a dispatch writes.
static void edit_buffer(Fixture *fixture, int dispatch) {
    const char *source = source_of(fixture, dispatch);
    const char *name = find(find(source, "writeonly buffer"), "{ uvec4 ") + strlen("{ uvec4 ");
    const char *store =
        find(find(source, "void main()"), arena_printf(fixture->context, " %.*s[", (int)strcspn(name, "["), name));
    const char *index = find(store, "[") + 1, *end = find(store, ";");
    edit_kernel(fixture, dispatch, end, end,
                arena_printf(fixture->context, " ^ uvec4(0, 0, (%.*s) == %d ? 0x80000000u : 0u, 0)",
                             (int)(find(store, "] = ") - index), index, 33 * WIDTH + 64));
}

#define STORE "imageStore(i, p, v)"
#define STORE_ADDING(amount) "imageStore(i, p, (v) + vec4(0, p.xy == ivec2(129, 41) ? " amount " : 0.0, 0, 0))"

static Verdict assert_check_fails(const Fixture *fixture, const char *part) {
    Verdict verdict = check_program(fixture->context, &fixture->check);
    assert_true(verdict.failures.count > 0);
    assert_contains(verdict.failures.items[0], part);
    return verdict;
}

static Verdict assert_check_passes(const Fixture *fixture) {
    Verdict verdict = check_program(fixture->context, &fixture->check);
    if (verdict.failures.count)
        fail_test("%s", verdict.failures.items[0]);
    assert_int_equal(verdict.frames, fixture->check.frames);
    return verdict;
}

static void assert_blamed(const Fixture *fixture, const Verdict *verdict, int dispatch, int x, int y, int channel) {
    const char *message = verdict->failures.items[verdict->failures.count - 1];
    assert_int_equal(verdict->culprit.dispatch, dispatch);
    assert_contains(message, arena_printf(fixture->context, "the first kernel that differs is '%s'",
                                          fixture->program->plan.dispatches[dispatch].name));
    assert_contains(message, arena_printf(fixture->context, "at pixel (%d, %d), channel %d", x, y, channel));
}

// Wrong kernels.

static void right_kernels_pass(void **state) {
    Fixture fixture = make_fixture(state, blend_model, "portable");
    edit_output(&fixture, STORE);
    Verdict verdict = assert_check_passes(&fixture);
    assert_true(verdict.tolerance == 1e-5);
    const ValueRole roles[] = {ROLE_OUTPUT, ROLE_STATE, ROLE_DRIFT};
    assert_int_equal(verdict.measurements.count, COUNT_OF(roles));
    for (int i = 0; i < COUNT_OF(roles); i++) {
        assert_int_equal(verdict.measurements.items[i].role, roles[i]);
        assert_int_equal(verdict.measurements.items[i].comparison.pixels, 3 * WIDTH * HEIGHT);
    }
}

// The error is too small to move the relative error past its tolerance.
static void assert_one_pixel_fails(void **state, const char *profile, const char *store, double tolerance) {
    Fixture fixture = make_fixture(state, blend_model, profile);
    edit_output(&fixture, store);
    Verdict verdict = assert_check_fails(&fixture, "frame 0, output 'mixed': 1 of 9100 pixels is wrong");
    assert_true(verdict.tolerance == tolerance);
    assert_true(verdict.measurements.items[0].comparison.relative_error < tolerance);
    assert_blamed(&fixture, &verdict, 2, 129, 41, 1);
}

static void one_wrong_pixel_fails(void **state) {
    assert_one_pixel_fails(state, "portable", STORE_ADDING("0.0003"), 1e-5);
    assert_one_pixel_fails(state, "fp16", STORE_ADDING("0.15"), 5e-3);
}

static void one_wrong_pixel_of_state_fails(void **state) {
    Fixture fixture = make_fixture(state, blend_model, "portable");
    // The state's image is an array, where the output's is not.
    edit_output(&fixture, "imageStore(i, p, (v) * vec4(1, 1, p.length() == 3 && p.xy == ivec2(64, 33) ? -1 : 1, 1))");
    Verdict verdict = assert_check_fails(&fixture, "frame 0, state 'mixed");
    assert_blamed(&fixture, &verdict, 2, 64, 33, 2);
}

static void one_unwritten_pixel_fails(void **state) {
    Fixture fixture = make_fixture(state, blend_model, "portable");
    edit_output(&fixture, "if (p.xy != ivec2(0, 69)) " STORE);
    Verdict verdict = assert_check_fails(&fixture, "is nan but should be");
    assert_blamed(&fixture, &verdict, 2, 0, 69, 0);
}

static void a_slight_error_everywhere_fails(void **state) {
    Fixture fixture = make_fixture(state, blend_model, "portable");
    edit_output(&fixture, "imageStore(i, p, (v) * 1.00003)");
    assert_check_fails(&fixture, "the relative error is 3.0");
}

// Only the third frame is large enough to hold the wrong pixel.
static void a_fault_in_a_later_frame_is_found(void **state) {
    Fixture fixture = make_fixture(state, blend_model, "portable");
    fixture.check.sizes.items[0] = (Dimensions){37, 23};
    APPEND(fixture.context, fixture.check.sizes, (Dimensions){20, 50});
    APPEND(fixture.context, fixture.check.sizes, (Dimensions){WIDTH, HEIGHT});
    edit_output(&fixture, STORE_ADDING("0.001"));
    Verdict verdict = assert_check_fails(&fixture, "frame 2, output");
    assert_blamed(&fixture, &verdict, 2, 129, 41, 1);
}

// The output is wrong too, but the kernels after the faulty one do what they should with what they read.
static void the_first_wrong_kernel_is_named(void **state) {
    for (int dispatch = 0; dispatch < 2; dispatch++) {
        Fixture fixture = make_fixture(state, blend_model, "portable");
        edit_buffer(&fixture, dispatch);
        Verdict verdict = assert_check_fails(&fixture, "frame 0, output 'mixed'");
        assert_blamed(&fixture, &verdict, dispatch, 64, 33, 2);
        assert_string_equal(graph_stage(fixture.check.graph, verdict.culprit.stage)->name,
                            dispatch ? "second" : "first");
    }
}

static void a_missing_barrier_fails(void **state) {
    Fixture fixture = make_fixture(state, blend_model, "portable");
    kiln_plan *plan = &fixture.program->plan;
    kiln_dispatch *dispatches = COPY(fixture.context, kiln_dispatch, plan->dispatches, plan->dispatch_count);
    dispatches[1].barrier = 0;
    plan->dispatches = dispatches;
    Verdict verdict = check_program(fixture.context, &fixture.check);
    assert_true(verdict.failures.count > 0);
    assert_contains(verdict.failures.items[verdict.failures.count - 1], "READ_AFTER_WRITE");
}

// Nothing but coopMatLoad reads these kernels' weights, which the validation layers can mistake for a write.
static void matrix_kernels_leave_the_layers_silent(void **state) {
    Fixture fixture = make_fixture(state,
                                   "{\"version\": 1, \"weights\": {\"seed\": 1},"
                                   " \"inputs\": [{\"name\": \"x\", \"channels\": 16}],"
                                   " \"layers\": [{\"name\": \"y\", \"type\": \"conv\", \"channels\": 16}],"
                                   " \"outputs\": [{\"name\": \"y\"}]}",
                                   NULL);
    if (!profile_has_matrix(device_profile(fixture.check.device, NULL)))
        skip();
    assert_contains(source_of(&fixture, 0), "coopMatLoad");
    fixture.check.frames = 1;
    assert_check_passes(&fixture);
}

// Thresholds.

// The kernel's threshold is `limit` rather than 0.5. The first `count` pixels are `value`, and the rest far below.
static Fixture step_fixture(void **state, const char *limit, int count, float value) {
    Fixture fixture = make_fixture(state, step_model, "portable");
    const char *half = find(find(source_of(&fixture, 0), "void main()"), "< 0.5");
    edit_kernel(&fixture, 0, half + 2, half + 5, limit);
    Tensor input = tensor_create(fixture.context, 1, 50, 40);
    for (int i = 0; i < count; i++)
        input.data[i] = value;
    Options *options = NEW(fixture.context, Options, 1);
    APPEND(fixture.context, options->inputs, write_tensor(fixture.context, fixture.folder, "x.npy", input));
    fixture.check.sequence = sequence_open(fixture.context, fixture.check.graph, options);
    fixture.check.frames = 1;
    return fixture;
}

static void pixels_on_a_threshold_are_counted_apart(void **state) {
    Fixture fixture = step_fixture(state, "0.5000001", 7, 0.5f);
    Comparison comparison = assert_check_passes(&fixture).measurements.items[0].comparison;
    assert_int_equal(comparison.apart, 7);
    assert_true(comparison.largest_error == 0);
}

static void too_many_on_a_threshold_fail(void **state) {
    Fixture fixture = step_fixture(state, "0.5000001", 41, 0.5f);
    assert_check_fails(&fixture, "41 of 2000 pixels differ on a threshold");
}

static void a_wrong_threshold_fails(void **state) {
    Fixture fixture = step_fixture(state, "0.501", 1, 0.5005f);
    assert_check_fails(&fixture, "1 of 2000 pixels is wrong");
}

static void a_threshold_excuses_only_the_other_branch(void **state) {
    Fixture fixture = step_fixture(state, "0.5", 1, 0.5f);
    edit_output(&fixture, "imageStore(i, p, (v) + (p.xy == ivec2(0) ? 5.0 : 0.0))");
    assert_check_fails(&fixture, "1 of 2000 pixels is wrong");
}

// The rules.

static void errors_are_measured(void **state) {
    Tensor reference = {2, 2, 1, FLOATS(0.6f, 0, 0, 0.8f)}, result = {2, 2, 1, FLOATS(0.6f, 0, 0.02f, 0.8f)};
    Comparison comparison = compare_tensors(*state, &result, &reference, (Tolerance){1e-3, 1});
    assert_float_equal(comparison.relative_error, 0.02, 1e-6);
    assert_float_equal(comparison.largest_error, 0.02, 1e-6);
    assert_float_equal(comparison.psnr, 40, 1e-4);
    assert_int_equal(comparison.identical, 1);
    assert_int_equal(comparison.wrong, 1);
    assert_int_equal(comparison.worst.channel, 1);

    Tensor zero = {1, 1, 1, FLOATS(0)}, tiny = {1, 1, 1, FLOATS(1e-20f)}, infinite = {1, 1, 1, FLOATS(INFINITY)};
    assert_null(compare_tensors(*state, &zero, &zero, (Tolerance){1e-5, 1}).fault);
    assert_non_null(compare_tensors(*state, &tiny, &zero, (Tolerance){1e-5, 1}).fault);
    assert_non_null(compare_tensors(*state, &infinite, &tiny, (Tolerance){1e-5, 1}).fault);
    assert_non_null(compare_tensors(*state, &tiny, &infinite, (Tolerance){1e-5, 1}).fault);
}

static double tolerance_of(Context *context, const char *expression, const char *format, const Program *program) {
    const char *model = arena_printf(context,
                                     "{\"version\": 1, \"code\": \"float f(image x) { return %s; }\","
                                     " \"inputs\": [{\"name\": \"x\", \"channels\": 1, \"format\": \"float16\"}],"
                                     " \"layers\": [{\"name\": \"y\", \"type\": \"pixel\", \"function\": \"f\","
                                     " \"arguments\": [\"x\"]}], \"outputs\": [{\"name\": \"y\", \"format\": \"%s\"}]}",
                                     expression, format);
    const char *path = write_text(context, temporary_folder(context), "model.json", model);
    return relative_tolerance(import_model(context, path), program);
}

static void tolerances_follow_the_precision(void **state) {
    const Program exact = {0}, filtering = {.uses_filtering = true}, half = {.uses_half = true};
    const char *plain = "read(x) * 0.3", *quantised = "round(read(x) * 100.0)";
    assert_true(tolerance_of(*state, plain, "float32", NULL) == 1e-5);
    assert_true(tolerance_of(*state, quantised, "unorm8", &exact) == 1e-5);
    assert_true(tolerance_of(*state, plain, "float32", &filtering) == 1e-3);
    assert_true(tolerance_of(*state, plain, "float16", &exact) == 1e-3);
    assert_true(tolerance_of(*state, plain, "unorm8", &half) == 5e-3);
    assert_true(tolerance_of(*state, quantised, "float32", &half) == 5e-3);
}

// The commands.

static const Json *parse(Context *context, Outcome outcome) {
    return json_parse(context, "stdout", (Bytes){outcome.out, strlen(outcome.out)});
}

static void the_authors_output_is_compared(void **state) {
    Context *context = *state;
    const char *folder = temporary_folder(context), *model = write_text(context, folder, "step.json", step_model);
    const char *input = write_tensor(context, folder, "x.npy", (Tensor){1, 3, 1, FLOATS(0.1f, 0.9f, 0.2f)});
    const char *right = write_tensor(context, folder, "right.npy", (Tensor){1, 3, 1, FLOATS(1, 2, 1)});
    const char *wrong = write_tensor(context, folder, "wrong.npy", (Tensor){1, 3, 1, FLOATS(1, 2, 2)});
    const char *small = write_tensor(context, folder, "small.npy", (Tensor){1, 2, 1, FLOATS(1, 2)});
    const char *const devices[] = {"cpu", "0"};
    for (int i = 0; i < COUNT_OF(devices); i++) {
#define EXPECT(file) RUN_KILN(context, "verify", model, input, "--expect", file, "--device", devices[i])
        assert_contains(assert_exit(EXPECT(right), 0).out, "passed");
        assert_contains(assert_exit(EXPECT(wrong), 1).out, "at pixel (2, 0), channel 0 is 1 but should be 2");
        assert_contains(assert_exit(EXPECT(small), 2).err, "the expected one is 2x1");
#undef EXPECT
    }
}

static void data_outside_its_range_fails(void **state) {
    Context *context = *state;
    const char *folder = temporary_folder(context), *model = write_text(context, folder, "step.json", step_model);
    const char *input = write_tensor(context, folder, "x.npy", (Tensor){1, 3, 1, FLOATS(0.1f, 7, NAN)});
    assert_contains(assert_exit(RUN_KILN(context, "verify", model, input), 1).out,
                    "input 'x' needs a range of 0 to 7, but the kernels were compiled for 0 to 1");
    assert_exit(RUN_KILN(context, "verify", model, input, "--range", "0:8"), 0);
    assert_exit(RUN_KILN(context, "verify", model, input, "--calibrate", input), 0);
    model = write_text(context, folder, "blend.json", blend_model);
    assert_contains(assert_exit(RUN_KILN(context, "verify", model, "--size", "9x7", "--set", "keep=0.9"), 0).err,
                    "warning: parameter 'keep' is 0.9, but the kernels were compiled for 0.2 to 0.8");
}

static void names_cannot_steer_the_terminal(void **state) {
    const char *model = write_text(*state, temporary_folder(*state), "step\033[2J.json", step_model);
    assert_contains(assert_exit(RUN_KILN(*state, "verify", model, "--size", "9x7"), 0).out, "step?[2J: spirv");
}

static void a_compiled_folder_is_checked_as_it_is(void **state) {
    Context *context = *state;
    const char *folder = temporary_folder(context), *model = write_text(context, folder, "blend.json", blend_model);
    const char *out = path_beside(context, model, "out");
    assert_exit(RUN_KILN(context, "compile", model, "-o", out, "--profile", "portable", "--no-fuse"), 0);
    const Json *report = parse(context, assert_exit(RUN_KILN(context, "verify", out, "--json", "--validate"), 0));
    assert_true(json_bool(json_get(report, "passed")));
    assert_string_equal(json_string(json_get(report, "profile")), "portable");
    assert_int_equal(json_get(report, "frames")->number, 4);
    assert_contains(assert_exit(RUN_KILN(context, "verify", out, "--profile", "fp16"), 2).err, "among these: portable");
    assert_contains(assert_exit(RUN_KILN(context, "verify", out, "--no-fuse"), 2).err, "checked as it is");
}

static void bad_usage_is_explained(void **state) {
    Context *context = *state;
    const char *model = write_text(context, temporary_folder(context), "step.json", step_model);
#define REFUSED(part, ...) assert_contains(assert_exit(RUN_KILN(context, __VA_ARGS__), 2).err, part)
    REFUSED("give --expect", "verify", model, "--device", "cpu");
    REFUSED("needs the input files", "verify", model, "--expect", "y.npy");
    REFUSED("there is no device 99", "verify", model, "--device", "99");
    REFUSED("--device takes cpu or a number", "verify", model, "--device", "gpu");
    REFUSED("there is no profile 'fast' among these: portable, fp16", "verify", model, "--profile", "fast");
    REFUSED("bench takes one size", "bench", model);
    REFUSED("needs a Vulkan device", "bench", model, "--size", "8x8", "--device", "cpu");
#undef REFUSED
}

static void bench_times_every_kernel(void **state) {
    Context *context = *state;
    const char *model = write_text(context, temporary_folder(context), "blend.json", blend_model);
    const Json *report = parse(context, assert_exit(RUN_KILN(context, "bench", model, "--size", "37x23", "--no-fuse",
                                                             "--profile", "portable", "--validate", "--json"),
                                                    0));
    const Json *kernels = json_get(report, "kernels");
    assert_int_equal(kernels->count, 3);
    for (int i = 0; i < kernels->count; i++)
        assert_int_equal(json_get(&kernels->items[i], "ms")->kind, JSON_NUMBER);
    double flops = json_get(report, "tflops")->number * json_get(report, "ms")->number * 1e9;
    assert_float_equal(flops, 2 * 37 * 23 * (3 * 4 * 9 + 4 * 3), 1);
}

static void devices_are_listed(void **state) {
    const Json *devices = parse(*state, assert_exit(RUN_KILN(*state, "devices", "--json"), 0));
    assert_true(devices->count > 0);
    assert_string_equal(json_string(json_get(devices->items, "profiles")->items), "portable");
}

static void only_running_needs_a_driver(void **state) {
#define WITHOUT_DRIVER(...) RUN(*state, "env", "VK_DRIVER_FILES=/nonexistent.json", "build/kiln", __VA_ARGS__)
    assert_exit(WITHOUT_DRIVER("inspect", "models/upscaler.json"), 0);
    assert_contains(assert_exit(WITHOUT_DRIVER("verify", "models/upscaler.json"), 2).err, "there is no Vulkan driver");
#undef WITHOUT_DRIVER
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(right_kernels_pass),
        CONTEXT_TEST(one_wrong_pixel_fails),
        CONTEXT_TEST(one_wrong_pixel_of_state_fails),
        CONTEXT_TEST(one_unwritten_pixel_fails),
        CONTEXT_TEST(a_slight_error_everywhere_fails),
        CONTEXT_TEST(a_fault_in_a_later_frame_is_found),
        CONTEXT_TEST(the_first_wrong_kernel_is_named),
        CONTEXT_TEST(a_missing_barrier_fails),
        CONTEXT_TEST(matrix_kernels_leave_the_layers_silent),
        CONTEXT_TEST(pixels_on_a_threshold_are_counted_apart),
        CONTEXT_TEST(too_many_on_a_threshold_fail),
        CONTEXT_TEST(a_wrong_threshold_fails),
        CONTEXT_TEST(a_threshold_excuses_only_the_other_branch),
        CONTEXT_TEST(errors_are_measured),
        CONTEXT_TEST(tolerances_follow_the_precision),
        CONTEXT_TEST(the_authors_output_is_compared),
        CONTEXT_TEST(data_outside_its_range_fails),
        CONTEXT_TEST(names_cannot_steer_the_terminal),
        CONTEXT_TEST(a_compiled_folder_is_checked_as_it_is),
        CONTEXT_TEST(bad_usage_is_explained),
        CONTEXT_TEST(bench_times_every_kernel),
        CONTEXT_TEST(devices_are_listed),
        CONTEXT_TEST(only_running_needs_a_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
